"""Casts of block types, against the gguf package, ml_dtypes and the formats' definitions."""

import os
import warnings

import gguf
import ml_dtypes
import numpy as np
import pytest
from support import python, scattered, twin

import strideview as sv

FLOATS = ["f4", "f2", ml_dtypes.bfloat16, "f8", ">f4"]


def half(raw):
    return raw[:, :2].copy().view("<f2").astype("f4")


def fields(raw, width):
    """Each row's fields of that many bits, the lowest first."""
    bits = np.unpackbits(raw, 1, bitorder="little").reshape(len(raw), -1, width)
    return np.packbits(bits, 2, bitorder="little")[..., 0]


ORACLES = {
    kind.name.lower(): lambda raw, kind=kind: gguf.dequantize(raw, kind)
    for kind in gguf.quants._type_traits
    if kind.name != "BF16"
} | {
    "q8_1": lambda raw: half(raw) * raw[:, 4:].view("i1"),
    "q8_k": lambda raw: raw[:, :4].copy().view("<f4") * raw[:, 4:260].view("i1"),
    "q1_0": lambda raw: np.where(fields(raw[:, 2:], 1), half(raw), -half(raw)),
    "q2_0": lambda raw: half(raw) * (fields(raw[:, 2:], 2).view("i1") - 1),
    "float4_e2m1fn_x2": lambda raw: fields(raw, 4).view(ml_dtypes.float4_e2m1fn).astype("f4"),
    "float6_e2m3fn_x4": lambda raw: fields(raw, 6).view(ml_dtypes.float6_e2m3fn).astype("f4"),
    "float6_e3m2fn_x4": lambda raw: fields(raw, 6).view(ml_dtypes.float6_e3m2fn).astype("f4"),
}


@pytest.fixture(autouse=True)
def overflow_is_expected():
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        yield


def blocks(rng, name, shape, tame=False):
    """Random blocks with `shape` counting them, and their values. Many scales are extreme."""
    size = sv.DType(name).block_bytes
    raw = rng.integers(0, 256, (int(np.prod(shape)), size), "u1")
    extreme = rng.random(raw.shape) < (rng.random((len(raw), 1)) < 0.3)
    raw[extreme] = rng.choice([0, 0, 1, 0x7B, 0x7C, 0x7F, 0x80, 0xFC, 0xFF], extreme.sum())
    if tame:
        raw[~(np.abs(ORACLES[name](raw)) < 1e6).all(1)] = 0
    return sv.view(raw.reshape(*shape[:-1], -1)).reinterpret(name), ORACLES[name](raw).reshape(
        *shape[:-1], -1
    )


def same_bits(ours, theirs):
    """A NaN's sign and payload depend on the CPU."""
    ours, theirs = (np.where(a == a, a, 7).astype(a.dtype) for a in (np.asarray(ours), theirs))
    return ours.shape == theirs.shape and ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize("name", ORACLES)
def test_random_blocks_decode_to_the_oracles_bits(rng, name):
    for shape in [(1,), (3, 7), (2, 5, 1), (23, 301)]:
        view, values = blocks(rng, name, shape)
        for dtype in FLOATS:
            assert same_bits(view.copy(dtype=dtype).numpy(), values.astype(dtype)), (shape, dtype)


@pytest.mark.parametrize("name", ["q4_0", "q6_k", "nvfp4", "float6_e2m3fn_x4"])
def test_random_layouts_are_written_and_nothing_else(rng, name):
    for case in range(40):
        view, values = blocks(rng, name, rng.integers(1, 12, rng.integers(1, 4)), tame=True)
        if view.ndim > 1:
            key = np.s_[
                :: rng.choice([1, 2, -1]), ..., view.dtype.block_size * (view.shape[-1] > 256) :
            ]
            view, values = view[key], values[key]
        memory, out = scattered(rng, (2,) * (case % 3 == 0) + view.shape, FLOATS[case % 5])
        wanted, model = twin(memory, out)
        scale = (
            {"scale": np.float32(0.5) ** rng.integers(3, size=view.shape[-1])}
            if case % 4 == 0
            else {}
        )
        sv.copyto(out, view, **scale)
        model[...] = values * scale.get("scale", np.float32(1))
        assert np.array_equal(memory, wanted)


def test_random_blocks_large_enough_to_be_streamed(rng):
    view, values = blocks(rng, "q5_k", (1, 16))
    for dtype in ("f4", "f2"):
        for start in (0, 3, 8):
            out = np.empty(3000 * 4096 + 8, dtype)[start:][: 3000 * 4096].reshape(3000, 4096)
            sv.copyto(out, view)
            assert same_bits(out[::499], np.broadcast_to(values.astype(dtype), (7, 4096)))


@pytest.mark.skipif("STRIDEVIEW_SIMD" in os.environ, reason="this is one of those runs")
@pytest.mark.parametrize("simd", ["scalar", "sse2", "avx2"])
@pytest.mark.exhaustive
def test_each_instruction_set_passes_the_tests_above(simd):
    python(
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        __file__,
        "-k",
        "test_random",
        timeout=900,
        STRIDEVIEW_SIMD=simd,
    )


def test_batches_dequantise(rng):
    (a, x), (b, y) = (
        blocks(rng, "q4_0", (300, 8), tame=True),
        blocks(rng, "q6_k", (300, 1), tame=True),
    )
    order, f4 = rng.integers(0, 300, (40, 2)), {"dtype": "f4"}
    out = sv.zeros((300, 256), "f4")
    out[order[:, 0]] = a[0]
    for ours, theirs in [
        (sv.take(a, order, 0, **f4), x[order]),
        (sv.take(b, order, 0, scale=2, **f4), y[order] * 2),
        (sv.stack([a, a[::-1]], -1, **f4), np.stack([x, x[::-1]], -1)),
        (sv.concatenate([a[:, :32], b, x], 1, **f4), np.hstack([x[:, :32], y, x])),
        (sv.concatenate([a[:, :32], a], None, **f4), np.concatenate([x[:, :32], x], None)),
        (
            sv.stack([a[0], a[1, :64]], pad=9, **f4),
            np.stack([x[0], np.pad(x[1, :64], (0, 192), constant_values=9)]),
        ),
        (sv.pad(b, 3, **f4), np.pad(y, 3)),
        (sv.pad(b, 3, "reflect", **f4), np.pad(y, 3, "reflect")),
        (sv.pad(b, 3, "wrap", scale=2, **f4), np.pad(y, 3, "wrap") * 2),
        (out[order[0, 0]], x[0]),
    ]:
        assert same_bits(ours.numpy(), theirs)


def test_nothing_casts_to_blocks_and_blocks_cast_only_to_floats():
    q = sv.zeros((2, 32), "q8_0")
    for call in (
        lambda: q.copy(dtype="i4"),
        lambda: q.copy(dtype="q4_0"),
        lambda: sv.zeros(32).copy(dtype="q8_0"),
    ):
        with pytest.raises(sv.DTypeError):
            call()
    with pytest.raises(sv.DTypeError):
        sv.copyto(np.zeros((2, 32), "f2"), q, casting="safe")
    with pytest.raises(sv.LayoutError):
        sv.zeros((2, 32)).__setitem__(np.s_[:, range(32)], q)
