"""Casts that would spoil a checkpoint, and saving as NumPy's files."""

import os
import zipfile

import ml_dtypes
import numpy as np
import pytest
from support import contents, convert, scattered

import strideview as sv

FP8, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16


def dtypes(path):
    return {name: view.dtype.name for name, view in sv.load(path).items()}


@pytest.mark.parametrize(
    ("dtype", "value", "source"),
    [
        ("float16", 1e6, "f4"),
        ("float16", -65520, "f8"),
        ("float16", 1e5, BF16),
        ("bfloat16", 3.4e38, "f4"),
        ("float32", 1e300, ">f8"),
        ("float8_e4m3fn", 500, "f2"),
        ("float8_e5m2", 1e5, "f4"),
    ],
)
@pytest.mark.parametrize("where", [0, 1_500_001, -1])
def test_an_overflow_is_refused_and_the_old_file_stays(tmp_path, dtype, value, source, where):
    (big := np.ones(3_000_003, source))[where] = value
    sv.save(path := tmp_path / "a.safetensors", {"big": big, "fine": np.ones(2)})
    before = contents(tmp_path)
    with pytest.raises(OverflowError, match=rf"'big' to {dtype}.*keep"):
        sv.save(path, sv.load(path), dtype=dtype)
    assert contents(tmp_path) == before
    sv.save(path, sv.load(path), dtype=dtype, keep="b?g")
    assert sv.load(path)["big"][where] == big[where] and dtypes(path)["fine"] == dtype


def test_decoded_blocks_overflow_too(tmp_path):
    block = sv.view(np.float16(1000).tobytes() + bytes([127] * 32), "q8_0", (1, 32))
    with pytest.raises(OverflowError, match="'q'"):
        sv.save(tmp_path / "a", {"q": block}, dtype="float16")


def test_a_tensor_may_lose_some_small_values_but_not_all(tmp_path):
    path, tiny = tmp_path / "a.safetensors", np.zeros(5_000_000, "f4")
    sv.save(path, {"zeros": -tiny, "none": tiny[:0]}, dtype="float16")
    tiny[-7] = -1e-9
    for given in (tiny, tiny[::-1], np.float64(1e-300)):
        with pytest.raises(OverflowError, match=r"'eps'.*zero.*keep"):
            sv.save(path, {"eps": given}, dtype="float16")
    tiny[3] = 1
    for given in (tiny, tiny[::-1]):
        sv.save(path, {"eps": given}, dtype="float16")
        assert np.count_nonzero(sv.load(path)["eps"]) == 1


SCHEMES = {
    "fp8 blocks": {"l.weight": FP8, "l.weight_scale_inv": "f4"},
    "fp8 experts": {"e.down_proj": FP8, "e.down_proj_scale_inv": "f4"},
    "deepseek": {"l.weight": FP8, "l.scale": "f4"},
    "comfy": {"l.weight": FP8, "l.scale_weight": "f4"},
    "gptq and awq": {"l.qweight": "i4", "l.scales": "f2"},
    "nvfp4": {"l.weight": "u1", "l.weight_scale": FP8},
    "compressed": {"l.weight_packed": "i4", "l.weight_global_scale": "f4"},
    "mxfp4": {"e.up_blocks": "u1", "e.up_scales": "u1"},
    "bitsandbytes": {"l.weight": "u1", "l.weight.absmax": "f4"},
    "llm.int8": {"l.weight": "i1", "l.SCB": "f4"},
    "mlx": {"l.weight": "u4", "l.scales": "f2"},
    "torchao": {"l._weight_qdata": FP8, "l._weight_scale": "f4"},
    "modelopt": {"l.weight": FP8, "l.weight_quantizer._scale": "f4"},
    "fused": {"a.v_proj": FP8, "a.v_proj_scale": "f4"},
    "bare": {"weight": "i1", "scale": "f4"},
}


@pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
def test_codes_are_not_cast_apart_from_their_scale(tmp_path, scheme):
    given = {name: np.ones(64, dtype) for name, dtype in scheme.items()} | {"n": np.ones(2)}
    codes, scale = scheme
    with pytest.raises(sv.FormatError, match=f"'{codes}' is .* and '{scale}' is their scale"):
        sv.save(path := tmp_path / "a.safetensors", given, dtype="bfloat16")
    sv.save(path, given, dtype="bfloat16", keep=list(scheme))
    assert dtypes(path) == {k: np.dtype(v).name for k, v in (scheme | {"n": BF16}).items()}


def test_convert_refuses_such_a_pair_too_and_only_with_a_dtype(tmp_path):
    sv.save(source := tmp_path / "a", {k: np.ones(9, v) for k, v in SCHEMES["fp8 blocks"].items()})
    for more in ([], ["--keep", "*_inv"], ["--cast-all"]):
        said = convert(source, tmp_path / "b", "--dtype", "bfloat16", *more, fails=True)
        assert "'l.weight'" in said and "'l.weight_scale_inv'" in said
    convert(source, tmp_path / "b")
    assert dtypes(tmp_path / "b") == dtypes(source)


def test_what_is_only_named_like_a_scale_is_cast(tmp_path):
    given = {"scale": "f4", "ids": "i4", "norm.scale": FP8, "l.weight": FP8, "l.input_scale": "f4"}
    given |= {"m.weight": "f2", "m.weight_scale": "f4", "logit_scale": "f4"}
    sv.save(tmp_path / "a", {k: np.ones(2, v) for k, v in given.items()}, dtype="bfloat16")
    assert dtypes(tmp_path / "a") == dict.fromkeys(given, "bfloat16") | {"ids": "int32"}


@pytest.mark.parametrize(
    ("weights", "flags", "expected"),
    [
        (BF16, [], ["float32", "float16"]),
        (BF16, ["--cast-all"], ["float16", "float16"]),
        ("f4", [], ["float16", "float16"]),
        ("f4", ["--keep", "*.bias", "--keep", "other"], ["float32", "float16"]),
    ],
)
def test_convert_leaves_what_was_kept_wide(tmp_path, weights, flags, expected):
    given = {"gate.bias": np.linspace(7, 7.01, 256, dtype="f4"), "w": np.ones(9000, weights)}
    sv.save(tmp_path / "a", given)
    said = convert(tmp_path / "a", tmp_path / "b", "--dtype", "float16", *flags)
    assert [dtypes(tmp_path / "b")[name] for name in given] == expected
    assert ("--cast-all" in said, "'other'" in said) == (
        not flags and weights is BF16,
        "other" in flags,
    )


def test_convert_names_its_own_flag_for_an_overflow(tmp_path):
    sv.save(tmp_path / "a", {"w": np.array([1e6])})
    assert "--keep" in convert(tmp_path / "a", tmp_path / "b", "--dtype", "float16", fails=True)


DTYPES = ["?", ">i2", "f4", "c16", "U3", "M8[s]", [("é中", "i1"), ("b", ">f4", 2)]]


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
def test_numpy_reads_what_is_saved_under_its_names(tmp_path, rng):
    given = {
        f"a/{n} é": scattered(rng, (3, 0 if n == 2 else 5), d)[1] for n, d in enumerate(DTYPES)
    }
    for array in given.values():
        array[...] = rng.integers(9, size=array.shape).astype(array.dtype)
    given |= {"long": rng.random((300_001, 5)).T, "0-d": np.array(3)}
    sv.save(archive := tmp_path / "w.NPZ", given)
    with np.load(archive) as theirs, zipfile.ZipFile(archive) as zipped:
        assert list(theirs) == list(given) and zipped.testzip() is None
        for name, array in given.items():
            sv.save(tmp_path / "w.npy", {name: array})
            assert np.array_equal(np.load(tmp_path / "w.npy"), array)
            assert np.array_equal(theirs[name], array)
    assert {view.offset % 64 for view in sv.load(archive).values()} == {0}
    sv.save(archive, {"long": sv.load(archive)["long"]}, dtype="float16")
    with np.load(archive) as theirs:
        assert np.array_equal(theirs["long"], given["long"].astype("f2"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["w.npy", "w.npz"])
def test_what_numpys_files_cannot_hold_is_refused(tmp_path, name):
    sv.save(path := tmp_path / name, {"a": np.ones(1)})
    before = contents(tmp_path)
    for error, arguments, options in [
        (sv.DTypeError, [{"a": np.ones(1, BF16)}], {}),
        (sv.DTypeError, [{"a": np.ones(1)}], {"dtype": "float8_e5m2"}),
        (sv.DTypeError, [{"a": sv.zeros(32, "q8_0")}], {}),
        (sv.FormatError, [{"a": np.ones(1)}, {"k": "v"}], {}),
        (sv.FormatError, [{"a": np.ones(1), "b\0": np.ones(1)}], {}),
        (OverflowError, [{"a": np.array([1e9])}], {"dtype": "float16"}),
    ]:
        with pytest.raises(error):
            sv.save(path, *arguments, **options)
    assert contents(tmp_path) == before and os.listdir(tmp_path) == [name]
