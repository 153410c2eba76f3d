"""A real model from the Hugging Face hub, converted and then run by transformers."""

import shutil
import subprocess
import sysconfig

import gguf
import huggingface_hub
import numpy as np
import pytest
import torch
import transformers

import strideview as sv

MODEL = "distilbert/distilgpt2"


@pytest.fixture(scope="module")
def original():
    return huggingface_hub.snapshot_download(
        MODEL, allow_patterns=["config.json", "model.safetensors"]
    )


def convert(*args):
    subprocess.run([f"{sysconfig.get_path('scripts')}/strideview", "convert", *args], check=True)


def test_sharded_bfloat16_gives_the_logits_of_pytorchs_own_cast(original, tmp_path):
    shutil.copy(f"{original}/config.json", tmp_path)
    convert(original, tmp_path, "--dtype", "bfloat16", "--max-shard-size", "40MB")
    assert len(list(tmp_path.glob("model-*.safetensors"))) > 2
    load, tokens = transformers.AutoModelForCausalLM.from_pretrained, torch.arange(100, 140)[None]
    ours, theirs = load(tmp_path, dtype="bfloat16"), load(original).to(torch.bfloat16)
    assert torch.equal(ours(tokens).logits, theirs(tokens).logits)

    theirs.save_pretrained(tmp_path / "theirs", max_shard_size="40MB")
    shards, state = sv.load(tmp_path / "theirs"), theirs.state_dict()
    assert len(shards) > 70 and all(
        torch.equal(v.torch(), state[name]) for name, v in shards.items()
    )


def test_real_weights_quantised_by_gguf_convert_back_as_it_decodes_them(original, tmp_path):
    kinds = [
        gguf.GGMLQuantizationType[name]
        for name in ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "TQ1_0", "TQ2_0", "MXFP4")
    ]
    weights = [(name, v) for name, v in sv.load(original).items() if name.endswith("c_proj.weight")]
    writer, expected = gguf.GGUFWriter(tmp_path / "a.gguf", "gpt2"), {}
    for (name, view), kind in zip(weights, kinds, strict=False):
        raw = gguf.quantize(view.numpy(), kind)
        writer.add_tensor(name, raw, raw_dtype=kind)
        expected[name] = gguf.dequantize(raw, kind)
    for step in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        step()
    convert(tmp_path / "a.gguf", tmp_path / "a.safetensors", "--dtype", "float32")
    back = sv.load(tmp_path / "a.safetensors")
    assert len(back) == 8 and all(
        np.array_equal(back[name], array) for name, array in expected.items()
    )


def test_a_pytorch_zip_file_names_the_call_that_maps_it(tmp_path):
    torch.save({"a": torch.ones(3)}, tmp_path / "pytorch_model.bin")
    for path in (tmp_path, tmp_path / "pytorch_model.bin"):
        with pytest.raises(sv.FormatError, match=r"torch\.load\(mmap=True\)"):
            sv.load(path)
