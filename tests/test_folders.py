"""`strideview convert` of a model's whole folder."""

import json
import os
import pickle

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


def test_a_config_that_was_copied_beforehand_is_not_in_the_way(folder, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "config.json").write_bytes((folder / "config.json").read_bytes())
    convert(folder, out, "--dtype", "bfloat16")
    assert "quant" not in (out / "config.json").read_text()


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
    in_place = (folder, folder, "--dtype", "float32", "--force")
    assert "'pytorch_model.bin' may need 'config.json'" in convert(*in_place, fails=True)
    (folder / "pytorch_model.bin").unlink()
    assert "'quantize_config.json' no longer applies" in convert(*in_place)
    assert blob.read_bytes() == before and "quant" not in (folder / "config.json").read_text()
    assert list(sv.load(folder).weights) == ["l.weight"]


@needs_links
def test_a_linked_part_is_converted_as_well_as_the_part_that_it_names(folder, tmp_path):
    (folder / "a").symlink_to("unet")
    (folder / "z").symlink_to("unet")
    convert(folder, out := tmp_path / "out")
    assert contents(out / "a") == contents(out / "unet") == contents(out / "z") != {}


def test_pickles_in_a_subfolder_with_no_model_are_copied(folder, tmp_path):
    (folder / "voices").mkdir()
    write(folder / "voices/anna.pt", tensor())
    (folder / "voices/vocab.bin").write_bytes(pickle.dumps({"a": 1}))
    convert(folder, tmp_path / "out")
    assert contents(tmp_path / "out/voices") == contents(folder / "voices")


def test_a_part_is_never_written_over_another_part_of_the_source(tmp_path):
    (tmp_path / "m/m").mkdir(parents=True)
    sv.save(tmp_path / "m/model.safetensors", {"outer": W["w"]})
    sv.save(tmp_path / "m/m/model.safetensors", {"inner": W["w"]})
    before = contents(tmp_path)
    assert "a part of the source" in convert(tmp_path / "m", tmp_path, "--force", fails=True)
    assert contents(tmp_path) == before


def test_in_place_each_part_agrees_with_its_config_when_a_later_one_fails(rng, tmp_path):
    saved(tmp_path, *schemes(rng, 32, 128)["gptq 4-bit"])
    sv.save(tmp_path / "vae", {"w": np.float32([1e9])}, max_shard_size="1GB")
    assert "'w'" in convert(tmp_path, tmp_path, "--dtype", "float16", "--force", fails=True)
    assert list(sv.load(tmp_path)) == ["l.weight"]
    assert json.loads((tmp_path / "config.json").read_text()) == {}


def test_the_scales_that_are_left_out_are_named(rng, tmp_path):
    config, tensors = schemes(rng, 32, 128)["fp8 by block"]
    saved(tmp_path / "a", config, tensors | {"input_scale": np.float32(2)})
    said = convert(tmp_path / "a", tmp_path / "b", "--dtype", "bfloat16")
    assert "left out 'l.input_scale', which" in said


def test_a_models_folder_in_the_hubs_cache_stands_for_its_current_snapshot(tmp_path):
    cache = tmp_path / "models--someone--tiny"
    (cache / "snapshots").mkdir(parents=True)
    for name in ("old", "new"):
        sv.save(cache / "snapshots" / name, {name: W["w"]}, max_shard_size="1GB")
    assert "give one of the folders" in convert(cache, tmp_path / "out", fails=True)
    (cache / "refs").mkdir()
    (cache / "refs/main").write_text("new")
    convert(cache, tmp_path / "out", "--dtype", "bf16")
    assert list(contents(tmp_path / "out")) == ["model.safetensors"]
    assert list(sv.load(cache)) == ["new"] and sv.load(tmp_path / "out")["new"].dtype == "bfloat16"


def test_a_config_that_stays_behind_is_mentioned(folder, tmp_path):
    assert "For the config too" in convert(folder / "model.safetensors", f"{tmp_path}/out/")


def test_the_bar_has_a_rate_and_the_time_left(capsys):
    bar = Bar()
    bar.start = bar.shown = bar.start - 100
    bar(2_000_000_000, 5_000_000_000)
    assert " ".join(capsys.readouterr().err.split()).endswith("40% of 5,000 MB, 20 MB/s, 2:30 left")
