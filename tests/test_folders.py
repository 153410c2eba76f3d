"""`strideview convert` of a model's whole folder."""

import json
import os

import numpy as np
import pytest
from quantised import saved, schemes
from support import contents, convert, needs_links
from test_hostile_pickles import tensor, write

import strideview as sv
from strideview._files.progress import Bar

W = {"w": np.ones((2, 2), "f4")}


@pytest.fixture
def folder(rng, tmp_path):
    source = tmp_path / "source"
    saved(source, *schemes(rng, 32, 128)["gptq 4-bit"], torch_dtype="float16", name="é")
    for name in ("unet", "dense", "onnx", ".git"):
        (source / name).mkdir()
    sv.save(source / "unet/diffusion_pytorch_model.safetensors", W)
    sv.save(source / "unet/diffusion_pytorch_model.fp16.safetensors", {"w": 2 * W["w"]})
    for name in ("dense/pytorch_model.bin", "pytorch_model.bin", "head.pt"):
        write(source / name, tensor())
    for name in ("unet/config.json", "dense/config.json", "tokenizer.json", "quantize_config.json"):
        (source / name).write_text('{"size":  2}')
    for name in (".git/HEAD", ".gitattributes", "onnx/model.onnx", "tf_model.h5"):
        (source / name).write_text("other")
    return source


def test_every_checkpoint_is_converted_and_the_rest_copied_or_named(folder, tmp_path):
    said = convert(folder, out := tmp_path / "out", "--dtype", "bfloat16")
    before, after = contents(folder), contents(out)
    copied = ["unet/config.json", "dense/config.json", "tokenizer.json", "head.pt"]
    written = [
        "model.safetensors",
        "dense/model.safetensors",
        "unet/diffusion_pytorch_model.safetensors",
    ]
    assert set(after) == {"config.json", *copied, *written}
    assert all(after[name] == before[name] for name in copied)
    assert json.loads(after["config.json"]) == {"torch_dtype": "bfloat16", "name": "é"}
    for name in (
        ".git",
        "onnx",
        "tf_model.h5",
        "fp16",
        "'pytorch_model.bin",
        "quantize_config.json",
    ):
        assert name in said
    assert {name: it.tobytes() for name, it in sv.load(out).items()} == {
        "l.weight": sv.load(folder).weights["l.weight"].copy(dtype="bfloat16").tobytes()
    }
    assert sv.load(out / "dense")["arr_0"].dtype == "bfloat16"


def test_without_a_dtype_the_model_stays_quantised_and_a_variant_is_used_where_there_is_one(
    folder, tmp_path
):
    convert(folder, out := tmp_path / "out", "--variant", "fp16")
    assert (out / "config.json").read_bytes() == (folder / "config.json").read_bytes()
    assert set(sv.load(out)) == set(sv.load(folder)) and (out / "quantize_config.json").exists()
    assert sv.load(out / "unet")["w"][0, 0] == 2
    assert "no variant 'bf16'" in convert(
        folder, tmp_path / "other", "--variant", "bf16", fails=True
    )


@pytest.mark.parametrize("name", ["tokenizer.json", "unet/diffusion_pytorch_model.safetensors"])
def test_nothing_is_written_if_anything_is_in_the_way(folder, tmp_path, name):
    (out := tmp_path / "out/unet").mkdir(parents=True)
    (out.parent / name).write_text("mine")
    assert "--force" in convert(folder, out.parent, fails=True)
    assert contents(out.parent) == {name: b"mine"}


def test_nothing_is_written_if_any_checkpoint_is_bad(folder, tmp_path):
    (folder / "unet/diffusion_pytorch_model.safetensors").write_bytes(
        b"version https://git-lfs.github.com/"
    )
    assert "git lfs pull" in convert(folder, tmp_path / "out", fails=True)
    assert not (tmp_path / "out").exists()


@needs_links
def test_links_are_read_through_and_replaced_and_the_target_may_be_inside(folder, tmp_path):
    (blob := tmp_path / "blob").write_bytes(before := (folder / "config.json").read_bytes())
    (folder / "config.json").unlink()
    (folder / "config.json").symlink_to(blob)
    (folder / "unet/up").symlink_to(folder)
    for _ in range(2):
        convert(folder, folder / "out", "--dtype", "float32", "--force")
    assert "out" not in os.listdir(folder / "out") and not (folder / "out/config.json").is_symlink()
    convert(folder, folder, "--dtype", "float32", "--force")
    assert blob.read_bytes() == before and "quant" not in (folder / "config.json").read_text()
    assert list(sv.load(folder).weights) == ["l.weight"]


def test_the_bar_has_a_rate_and_the_time_left(capsys):
    bar = Bar()
    bar.start = bar.shown = bar.start - 100
    bar(2_000_000_000, 5_000_000_000)
    assert " ".join(capsys.readouterr().err.split()).endswith("40% of 5,000 MB, 20 MB/s, 2:30 left")
