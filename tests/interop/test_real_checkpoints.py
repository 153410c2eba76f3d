"""A real model from the Hugging Face hub, converted and then run by transformers."""

import json
import shutil
import subprocess
import sysconfig

import accelerate.utils
import diffusers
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
    assert accelerate.utils.load_state_dict(str(tmp_path / "a.safetensors")).keys() == back.keys()
    assert len(back) == 8 and all(
        np.array_equal(back[name], array) for name, array in expected.items()
    )


def small_gpt2(seed):
    torch.manual_seed(seed)
    config = transformers.GPT2Config(vocab_size=99, n_positions=16, n_embd=32, n_layer=2, n_head=2)
    return transformers.GPT2LMHeadModel(config)


def assert_same(tensors, model):
    state = model.state_dict()
    assert len(tensors) > 20 and all(torch.equal(v.torch(), state[k]) for k, v in tensors.items())


@pytest.mark.parametrize("size", ["20KB", "1GB"])
def test_transformers_variants_load_and_convert(tmp_path, size):
    plain, half, folder = small_gpt2(0), small_gpt2(1).half(), tmp_path / "both"
    half.save_pretrained(folder, variant="fp16", max_shard_size=size)
    assert_same(sv.load(folder), half)
    plain.save_pretrained(tmp_path / "plain", max_shard_size=size)
    shutil.copytree(tmp_path / "plain", folder, dirs_exist_ok=True)
    assert_same(sv.load(folder), plain)
    assert_same(sv.load(folder, variant="fp16"), half)

    load = transformers.AutoModelForCausalLM.from_pretrained
    convert(folder, tmp_path / "out", "--variant", "fp16")
    shutil.copy(folder / "config.json", tmp_path / "out")
    assert_same(sv.load(folder, variant="fp16"), load(tmp_path / "out", dtype="float16"))
    convert(folder, folder, "--variant", "fp16", "--force", "--max-shard-size", "30KB")
    assert_same(sv.load(folder, variant="fp16"), load(folder, variant="fp16", dtype="float16"))
    assert_same(sv.load(folder), plain)


def test_an_index_that_is_out_of_step_loads_as_in_transformers(tmp_path):
    small_gpt2(0).save_pretrained(tmp_path, max_shard_size="20KB")
    index = json.loads((path := tmp_path / "model.safetensors.index.json").read_text())
    where = index["weight_map"]
    where["lm_head.weight"] = where["transformer.wte.weight"]
    del where["transformer.ln_f.bias"]
    path.write_text(json.dumps(index))
    model = sv.load(tmp_path)
    assert "transformer.ln_f.bias" in model and "lm_head.weight" not in model
    assert_same(model, transformers.AutoModelForCausalLM.from_pretrained(tmp_path))


@pytest.mark.parametrize("size", ["20KB", "1GB"])
def test_diffusers_loads_what_was_saved_or_converted_into_its_folder(tmp_path, size):
    def vae(seed):
        torch.manual_seed(seed)
        return diffusers.AutoencoderKL(block_out_channels=(32,), norm_num_groups=4)

    old, new, other = vae(0), vae(1), vae(2)
    old.save_pretrained(folder := tmp_path / "vae")
    other.save_pretrained(tmp_path / "other")
    sv.save(folder, new.state_dict(), max_shard_size=size)
    assert_same(sv.load(folder), new)
    assert_same(sv.load(folder), diffusers.AutoencoderKL.from_pretrained(folder))
    convert(tmp_path / "other", folder, "--max-shard-size", size, "--force")
    assert_same(sv.load(tmp_path / "other"), diffusers.AutoencoderKL.from_pretrained(folder))
