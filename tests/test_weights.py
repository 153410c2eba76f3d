"""`Tensors.weights`. tests/interop checks each scheme's values against its own library."""

import json
import os
import pickle

import gguf
import ml_dtypes
import numpy as np
import pytest
from quantised import NAMES, saved, schemes
from support import python, random_slice, run, scattered, twin

import strideview as sv

FP8 = ml_dtypes.float8_e4m3fn


def check_selections(rng, whole, count=30):
    values = whole.copy(dtype="f4").numpy()
    for _ in range(count):
        kinds = [lambda n: random_slice(rng, n)] * 4 + [
            lambda n: int(rng.integers(n)),
            lambda _: np.s_[::70],
        ]
        index = (*(kinds[rng.integers(6)](n) for n in values.shape), ...)
        ours, theirs = whole[index], values[index]
        ours, theirs = (ours.T, theirs.T) if rng.random() < 0.3 else (ours, theirs)
        dtype = [ml_dtypes.bfloat16, "f2", "f4", "f8"][rng.integers(4)]
        assert (
            pickle.loads(pickle.dumps(ours)).copy(dtype=dtype).tobytes()
            == theirs.astype(dtype).tobytes()
        )
        memory, out = scattered(rng, theirs.shape, dtype)
        expected, same = twin(memory, out)
        same[...] = theirs
        sv.copyto(out, ours, casting="unsafe")
        np.testing.assert_array_equal(memory, expected)


@pytest.mark.parametrize("name", NAMES)
def test_random_slices_are_those_of_the_whole_rounded_once(rng, name, tmp_path):
    model = saved(tmp_path, *schemes(rng, 160, 352)[name])
    (weight,) = model.weights.values()
    assert list(model.weights) == ["l.weight"] and weight.shape[-2:] == (160, 352)
    assert weight.dtype == "bfloat16" and len(weight.parts) == len(model)
    check_selections(rng, weight)
    values, order = weight.copy(dtype="f4").numpy(), rng.integers(0, 160, 9)
    plain = values.astype(ml_dtypes.bfloat16)
    for ours, theirs in [
        (sv.stack([plain, weight], -1, dtype="f4"), np.stack([plain.astype("f4"), values], -1)),
        (sv.take(weight, order, -2, dtype="f4"), values.take(order, -2)),
        (
            sv.concatenate([weight, weight], -1, dtype="f4", scale=2),
            np.concatenate([2 * values] * 2, -1),
        ),
    ]:
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("name", NAMES)
def test_large_weights_equal_their_rows_one_by_one(rng, name, tmp_path):
    (weight,) = saved(tmp_path, *schemes(rng, 288, 8448)[name]).weights.values()
    weight = weight[0] if weight.ndim == 3 else weight
    assert weight.copy().tobytes() == b"".join(row.copy().tobytes() for row in weight)


@pytest.mark.skipif("STRIDEVIEW_SIMD" in os.environ, reason="it sets the variable itself")
def test_every_instruction_set_gives_the_same_bits(tmp_path):
    code = """
        import hashlib, pathlib, quantised
        digest = hashlib.sha256()
        for i, own in enumerate(quantised.schemes(np.random.default_rng(1), 96, 416).values()):
            weight = quantised.saved(pathlib.Path(sys.argv[1], str(i)), *own).weights["l.weight"]
            for dtype in ("float32", "float16", "bfloat16"):
                digest.update(weight.copy(dtype=dtype).tobytes())
                digest.update(weight[..., 5:].copy(dtype=dtype).tobytes())
        print(digest.hexdigest())
    """
    assert (
        len({run(code, tmp_path, STRIDEVIEW_SIMD=it) for it in ("scalar", "sse2", "avx2", "")}) == 1
    )


@pytest.mark.parametrize("format", ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"])
def test_every_float8_code_with_a_single_scale_needs_no_config(format, tmp_path):
    codes, scale = (
        np.arange(256, dtype="u1").view(getattr(ml_dtypes, format)).reshape(4, 64),
        np.float32(0.3),
    )
    model = saved(
        tmp_path, None, dict(weight=codes, weight_scale=scale, input_scale=scale, bias=scale)
    )
    assert list(model.weights) == [name for name in model if name in ("l.weight", "l.bias")]
    assert model.weights["l.bias"] is model["l.bias"] and model["l.weight"].dtype == format
    np.testing.assert_array_equal(
        model.weights["l.weight"].copy(dtype="f4"), codes.astype("f4") * scale
    )


def test_ragged_blocks_of_experts_with_powers_of_two_for_scales(rng, tmp_path):
    codes, powers = (
        rng.normal(0, 9, (3, 50, 70)).astype(FP8),
        rng.integers(120, 130, (3, 4, 3), "u1"),
    )
    config = {"quant_method": "fp8", "weight_block_size": [16, 24]}
    model = saved(
        tmp_path,
        config,
        dict(up_proj=codes, up_proj_scale_inv=powers),
        torch_dtype="float16",
        limit=np.inf,
    )
    weight = model.weights["l.up_proj"]
    assert repr(weight) == "<strideview.Encoded float16 (3, 50, 70), fp8 8-bit by 16x24>"
    scales = (2.0 ** (powers - 127.0)).repeat(16, 1).repeat(24, 2)[:, :50, :70]
    np.testing.assert_array_equal(weight.copy(dtype="f4"), codes.astype("f4") * scales)
    check_selections(rng, weight)


def test_a_value_that_no_code_has_is_no_overflow_and_one_that_a_code_has_is(rng, tmp_path):
    config, tensors = schemes(rng, 32, 128)["compressed-tensors 4-bit"]
    tensors["weight_scale"][...], tensors["weight_packed"].view("u1")[...] = 30_000, 0x99
    sv.save(tmp_path / "a.safetensors", saved(tmp_path / "a", config, tensors), dtype="float16")
    assert (sv.load(tmp_path / "a.safetensors")["l.weight"].numpy() == 30_000).all()
    tensors["weight_packed"][9, 9] = 0
    with pytest.raises(OverflowError, match=r"l\.weight"):
        sv.save(tmp_path / "b.safetensors", saved(tmp_path / "b", config, tensors), dtype="float16")


@pytest.mark.parametrize("name", NAMES)
def test_a_missing_config_or_a_tensor_that_disagrees_is_refused(rng, name, tmp_path):
    config, tensors = schemes(rng, 160, 352)[name]
    with pytest.raises(sv.FormatError, match=r"config\.json"):
        dict(saved(tmp_path / "bare", None, tensors).weights)
    for i, (part, tensor) in enumerate(tensors.items()):
        if np.ndim(tensor):
            wrong = tensors | {part: tensor[..., 1:] if tensor.shape[-1] > 1 else tensor[1:]}
            # Nothing else gives the length of a row that may end within a group or a word.
            if part != "g_idx" and not (part == "weight" and "8" in name):
                with pytest.raises(sv.FormatError, match=r"l\.weight"):
                    dict(saved(tmp_path / str(i), config, wrong).weights)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("gptq 4-bit", {"bits": 8}, "gptq 8-bit by 128, but its q"),
        ("gptq 4-bit", {"group_size": 32}, "by 32, but its scales has shape"),
        ("gptq 4-bit", {"bits": 0}, "0-bit"),
        ("gptq 4-bit", {"checkpoint_format": "marlin"}, "gptq marlin"),
        ("awq", {"version": "gemv"}, "awq gemv"),
        ("awq", {"quant_method": "hqq"}, "hqq"),
        ("awq", {"quant_method": "gptq", "version": ""}, "gptq 4-bit by 128, but"),
        (
            "fp8 by block",
            {"weight_block_size": [64, 128]},
            "64x128, but its weight_scale_inv has shape",
        ),
        ("fp8 by block", {"weight_block_size": [0, 128]}, "block size"),
        ("fp8 by block", {"weight_block_size": None}, "weight_scale_inv has shape"),
        ("bitsandbytes", {"load_in_8bit": True}, "bitsandbytes 8-bit"),
        ("int8", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24"),
        ("int8", {"transform_config": {"config_groups": {"R1": {}}}}, "transforms"),
    ],
)
def test_a_config_that_disagrees_or_is_unknown_is_named(rng, name, change, words, tmp_path):
    config, tensors = schemes(rng, 160, 352)[name]
    model = saved(tmp_path, config | change, tensors)
    with pytest.raises(sv.FormatError, match=words):
        sv.save(tmp_path / "out.safetensors", model, dtype="bfloat16")
    assert sorted(os.listdir(tmp_path)) == ["config.json", "model.safetensors"]


def test_modelopts_experts_are_decoded_or_refused_and_never_left_as_codes(tmp_path):
    config, codes = {"quant_method": "modelopt", "quant_algo": "FP8"}, np.full((2, 16, 32), 8, FP8)
    half = np.float32(0.5)
    tensors = dict(up_proj=codes, up_proj_weight_scale=half, up_proj_input_scale=half)
    ((name, weight),) = saved(tmp_path / "a", config, tensors).weights.items()
    assert name == "l.up_proj" and (weight.copy(dtype="f4").numpy() == 4).all()
    with pytest.raises(sv.FormatError, match="is their scale"):
        sv.save(tmp_path / "cast.safetensors", tensors, dtype="bfloat16")
    with pytest.raises(sv.FormatError, match="has no scale"):
        dict(saved(tmp_path / "b", config, dict(up_proj=codes, factor=half)).weights)
    # These are packed down their columns.
    tensors = dict(
        up_proj=codes.view("u1"),
        up_proj_weight_scale=np.ones((2, 2, 32), FP8),
        up_proj_weight_scale_2=half,
    )
    with pytest.raises(sv.FormatError, match="weight_scale has shape"):
        dict(saved(tmp_path / "c", config | {"quant_algo": "NVFP4"}, tensors).weights)


def test_the_scales_of_a_square_weights_columns_are_not_taken_for_its_rows(tmp_path):
    tensors = dict(up=np.ones((2, 4, 4), FP8), up_scale=np.ones((2, 1, 4), "f4"))
    with pytest.raises(sv.FormatError, match="has shape"):
        dict(saved(tmp_path, {"quant_method": "fbgemm_fp8"}, tensors).weights)


def test_awqs_scale_of_an_activation_is_refused_unless_it_changes_nothing(rng, tmp_path):
    config, tensors = schemes(rng, 32, 128)["awq"]
    ones = np.ones(128, "f2")
    assert list(saved(tmp_path, config, tensors | {"act.scales": ones}).weights) == ["l.weight"]
    with pytest.raises(sv.FormatError, match=r"'l\.act\.scales' scales an activation"):
        dict(saved(tmp_path, config, tensors | {"act.scales": 3 * ones}).weights)


def test_a_scale_stays_unless_it_is_a_decoded_models_for_activations(rng, tmp_path):
    scale = {"k_scale": np.float32([0.03])}
    cache_only = {"quant_method": "compressed-tensors", "config_groups": {}}
    assert "l.k_scale" in saved(tmp_path, cache_only, scale).weights
    for name, stays in [("bitsandbytes", True), ("awq", True), ("fp8 by block", False)]:
        config, tensors = schemes(rng, 32, 128)[name]
        assert ("l.k_scale" in saved(tmp_path, config, tensors | scale).weights) == stays


def test_compressed_codes_and_a_config_inside_anothers_are_found(rng, tmp_path):
    config, tensors = schemes(rng, 32, 128)["awq"]
    expected = saved(tmp_path / "plain", config, tensors).weights["l.weight"].copy().tobytes()
    np.savez_compressed(tmp_path / "a.npz", **{f"l.{name}": it for name, it in tensors.items()})
    (tmp_path / "config.json").write_text(
        json.dumps({"llm_config": {"quantization_config": config}})
    )
    assert sv.load(tmp_path / "a.npz", copy=None).weights["l.weight"].copy().tobytes() == expected


def test_damaged_configs_give_weights_or_a_format_error(rng, tmp_path):
    others = [None, -1, 0, 1, 3, 16, 2**63 - 1, 2**64, 1.5, "", "group", [], [1, 2**62], {}, True]

    def damaged(value):
        if not isinstance(value, dict) or not value:
            return others[rng.integers(len(others))]
        key = list(value)[rng.integers(len(value))]
        return value | {key: damaged(value[key])}

    outcomes = set()
    for i, (config, tensors) in enumerate(schemes(rng, 32, 160).values()):
        saved(folder := tmp_path / str(i), config, tensors)
        for _ in range(40):
            (folder / "config.json").write_text(
                json.dumps({"quantization_config": damaged(config)})
            )
            try:
                outcomes.add(sv.load(folder).weights["l.weight"].copy().shape[-1])
            except sv.FormatError:
                outcomes.add(None)
    assert outcomes == {160, None}


def test_a_group_out_of_range_is_refused_even_if_it_is_written_later(rng, tmp_path):
    saved(tmp_path, *schemes(rng, 32, 256)["gptq 4-bit, reordered"])
    model = sv.load(tmp_path, "c")
    weight = model.weights["l.weight"]
    model["l.g_idx"][7] = -1
    with pytest.raises(sv.FormatError, match="g_idx has -1"):
        weight.copy()


def test_comfyuis_tensors_get_their_recorded_shapes(rng, tmp_path):
    kind, writer = gguf.GGMLQuantizationType.Q8_0, gguf.GGUFWriter(tmp_path / "a.gguf", "sdxl")
    blocks = gguf.quantize(rng.normal(size=(45, 256)).astype("f4"), kind)
    shapes = {"conv": [40, 32, 3, 3], "rows": [2, 2, 5, 3, 192], "plain": [1, 1, 2, 3, 4]}
    for name, shape in shapes.items():
        writer.add_array(f"comfy.gguf.orig_shape.{name}", shape)
        writer.add_tensor(name, *([np.ones(24, "f4")] if name == "plain" else [blocks, None, kind]))
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    weights = sv.load(tmp_path / "a.gguf").weights
    assert {name: list(it.shape) for name, it in weights.items()} == shapes
    for name in ("conv", "rows"):
        expected = gguf.dequantize(blocks, kind).reshape(shapes[name])
        np.testing.assert_array_equal(weights[name].copy(dtype="f4"), expected)
    check_selections(rng, weights["conv"])


def test_ls_shows_encodings_true_shapes_and_a_summary(rng, tmp_path):
    config, tensors = schemes(rng, 64, 256)["awq"]
    saved(tmp_path, config, tensors | {"bias": np.zeros(64, "f2")})
    lines = [
        " ".join(line.split()) for line in python("-m", "strideview", "ls", tmp_path).splitlines()
    ]
    assert lines == [
        "l.weight awq 4-bit by 128 (64, 256) 8,512",
        "l.bias float16 (64,) 128",
        "awq 4-bit by 128: 1 tensors, 16,384 values, 8,512 bytes",
        "float16: 1 tensors, 64 values, 128 bytes",
        "2 tensors, 8,640 bytes",
    ]
    assert python("-m", "strideview", "--version") == f"strideview {sv.__version__}"


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_every_fp8_code_rounds_once_with_any_scale(rng, dtype, tmp_path):
    codes = np.tile(np.arange(272).astype("u1"), (4000, 1))
    codes[100:][codes[100:] % 128 == 127] = 0
    scales = np.ldexp(rng.uniform(-2, 2, (4000, 1)), rng.integers(-150, 126, (4000, 1))).astype(
        "f4"
    )
    scales[-3:, 0] = 0, np.inf, np.nan
    tensors = dict(weight=codes.view(FP8), weight_scale=scales)
    weight = saved(tmp_path, {"quant_method": "fp8"}, tensors).weights["l.weight"]
    with np.errstate(all="ignore"):
        expected = (codes.view(FP8).astype("f4") * scales).astype(dtype).astype("f4")
        ours = weight.copy(dtype=dtype).copy(dtype="f4").numpy()
    np.testing.assert_array_equal(ours, expected)
    assert (np.signbit(ours) == np.signbit(expected))[~np.isnan(ours)].all()
