"""Values that do not fit the type that they are given: NumPy's warnings, and Python's integers."""

import itertools
import os
import warnings
from array import array as typed

import ml_dtypes
import numpy as np
import pytest
from support import NUMBERS, python

import strideview as sv

EDGES = [0, 1, -1, 300, 65519, 65520, -7e4, 2.0**31, -(2.0**31), 1e19, 2e19, 3.4e38, 1e300]
EDGES += [1e-50, np.inf, -np.inf, np.nan]


def said(call, *args):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call(*args)
    return {str(it.message) for it in caught if it.category is RuntimeWarning}


def with_one(value, dtype, length):
    with np.errstate(all="ignore"):
        (array := np.ones(length, dtype))[length // 2] = np.array(value).astype(dtype)
    return array


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("length", [1, 200])
def test_casts_warn_of_what_they_lose(length):
    for source, target, value in itertools.product(NUMBERS, map(np.dtype, NUMBERS), EDGES):
        array = with_one(value, source, length)
        number, expected = array[length // 2].real.item(), set()
        if target.kind in "fc":
            with np.errstate(all="ignore"):
                is_lost = np.isfinite(number) and not np.isfinite(array.astype(target)).all()
            expected = {"overflow encountered in cast"} if is_lost else expected
        elif target.kind in "iu" and array.dtype.kind in "fc":
            # NumPy's own answer is the CPU's. On x86 it truncates to these, and then wraps.
            most = 2**31 if target.itemsize < 4 or target == "i4" else 2**63
            fits = -most <= number < (2**64 if target == "u8" else most)
            expected = expected if fits else {"invalid value encountered in cast"}
        assert said(lambda: sv.view(array).copy(dtype=target)) == expected, (source, target, value)  # noqa: B023


FLOAT8 = "e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0fnu".split()  # noqa: SIM905


@pytest.mark.parametrize("name", ["bfloat16", *(f"float8_{kind}" for kind in FLOAT8)])
def test_small_floats_warn_exactly_where_they_overflow(name):
    dtype = getattr(ml_dtypes, name)
    most = float(ml_dtypes.finfo(dtype).max)
    values = [*(most * np.linspace(0.99, 1.6, 245)), -2 * most, np.inf, np.nan]
    for source, value in itertools.product(["f4", "f8"], values):
        array = with_one(value, source, 99)
        with np.errstate(all="ignore"):
            is_lost = np.isfinite(array[49]) and not np.isfinite(
                array.astype(dtype).astype("f8")[49]
            )
        assert bool(said(lambda: sv.view(array).copy(dtype=name))) == is_lost, value  # noqa: B023


CALLS = {
    "copyto": lambda x, to: sv.copyto(np.empty(x.shape, to), x, casting="unsafe"),
    "transposed": lambda x, to: sv.copyto(np.empty(x.shape[::-1], to), x.T, casting="unsafe"),
    "assign": lambda x, to: sv.empty(x.shape, to).__setitem__(..., x),
    "put": lambda x, to: sv.empty(x.shape, to).__setitem__(np.arange(len(x)), x),
    "contiguous": sv.ascontiguousarray,
    "stack": lambda x, to: sv.stack(list(x), 1, dtype=to, casting="unsafe"),
    "ragged": lambda x, to: sv.stack([x[0, :1], *x], pad=0, dtype=to, casting="unsafe"),
    "take": lambda x, to: sv.take(x, np.arange(len(x))[::-1], 0, dtype=to, casting="unsafe"),
    "pad": lambda x, to: sv.pad(x, 1, "edge", dtype=to, casting="unsafe"),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("shape", [(3, 5), (300, 7), (1500, 1100)])
def test_every_operation_obeys_errstate_whichever_thread_casts(call, shape):
    clean = np.ones(shape, "f4")
    for (value, to), place in itertools.product([(1e9, "f2"), (np.nan, "i2")], [1, -1]):
        (spoilt := clean.copy())[place, place] = value
        with np.errstate(all="raise"):
            with pytest.raises(FloatingPointError, match="encountered in cast"):
                call(spoilt, to)
            # Nothing is left over, in the flags or in scratch.
            call(clean, to)
        with np.errstate(all="ignore"):
            assert not said(call, spoilt, to)


def test_scaling_decoding_and_long_copies_warn_at_the_callers_line():
    block = sv.view(np.float16(1000).tobytes() + bytes([127] * 32), "q8_0", (1, 32))
    long = sv.view(np.float32([1e9])).broadcast_to(1 << 26)
    for call in (
        lambda: sv.copyto(sv.empty(99, "f2"), np.ones(99, "u1"), scale=1e6),
        lambda: sv.copyto(sv.empty(99, "bfloat16"), np.ones(99, "u1"), bias=3.4e38),
        lambda: sv.copyto(sv.empty(99, "f4"), np.full(99, 9, "u1"), scale=1e38),
        lambda: block.copy(dtype="f2"),
        lambda: long.copy(dtype="f2"),
        lambda: sv.empty(9, "float8_e5m2").fill(1e9),
    ):
        with pytest.warns(RuntimeWarning, match="overflow") as caught:
            call()
        assert [it.filename for it in caught] == [__file__]


@pytest.mark.parametrize("simd", ["scalar", "sse2", "avx2"])
@pytest.mark.skipif("STRIDEVIEW_SIMD" in os.environ, reason="this is one of those runs")
@pytest.mark.exhaustive
def test_at_each_instruction_set(simd):
    arguments = "-m", "pytest", "-p", "no:cacheprovider", __file__, "-k", "warn"
    python(*arguments, timeout=900, STRIDEVIEW_SIMD=simd)


@pytest.mark.parametrize(
    "call",
    [
        lambda row, **to: sv.stack([[1, 2], row], **to),
        lambda row, **to: sv.stack([[1], tuple(row)], pad=0, casting="unsafe", **to),
        lambda row, **to: sv.stack(row, **to),
        lambda row, **to: sv.concatenate([np.ones((1, 2), "i1"), [row]], **to),
        lambda row, dtype: sv.concatenate([row], out=np.empty(2, dtype)),
        lambda row, **to: sv.take(row, [0, 1], **to),
        lambda row, **to: sv.pad(row, 1, **to),
        lambda row, dtype: sv.copyto(np.empty(2, dtype), row),
        lambda row, **to: sv.collate([[2], row], {(): {"pad": 0} | to}),
    ],
)
def test_python_integers_that_do_not_fit_are_refused(call):
    for row, dtype in [([50256, 1], "int16"), ([1, -129], "int8"), ([2**64, 1], "int64")]:
        with pytest.raises((OverflowError, sv.DTypeError) if 2**64 in row else OverflowError):
            call(row, dtype=dtype)
    call([32767, -32768], dtype="int16")


def test_large_python_integers_are_not_rounded():
    assert sv.stack([[2**63 + 1, 7]]).tolist() == [[2**63 + 1, 7]]
    assert sv.stack([2**63 + 1, 7], dtype="uint64", casting="unsafe").tolist() == [2**63 + 1, 7]
    assert sv.stack([2**53 + 1], dtype="float32").tolist() == [2**53]
    for sources in ([2**63 + 1, -7], [[2**63 + 1, -7]], [[2**53 + 1, 0.5]], [2**70], [10**5000]):
        with pytest.raises(OverflowError, match="source 0"):
            sv.stack(sources)


@pytest.mark.parametrize(
    ("samples", "options", "error", "which"),
    [
        ([7, 2**63 + 1], {}, OverflowError, 1),
        ([0.5, 2**53 + 1], {}, OverflowError, 1),
        ([np.uint64(2**63 + 1), np.int64(7)], {}, OverflowError, 0),
        ([np.array([1]), np.array([50256])], {"dtype": "int16"}, OverflowError, 1),
        ([[2], [50256, 1]], {"dtype": "int16", "pad": 0}, OverflowError, 1),
        ([[1], list(np.array([50256]))], {"dtype": "int16"}, OverflowError, 1),
        ([[[1]], [np.array([50256])]], {"dtype": "int16"}, OverflowError, 1),
        ([typed("i", [1]), typed("i", [50256])], {"dtype": "int16"}, OverflowError, 1),
        ([np.array([70_000], ">i8")], {"dtype": "int16"}, OverflowError, 0),
        ([[np.uint64(2**63 + 1), -7]], {"pad": 0}, OverflowError, 0),
        ([1, "2"], {}, sv.DTypeError, 1),
        ([float("nan"), "cat"], {}, sv.DTypeError, 1),
        ([[1], b"2"], {"pad": 0}, sv.DTypeError, 1),
        ([["a"], ["b", 2]], {"pad": ""}, sv.DTypeError, 1),
        ([np.array(["a"]), np.array([2])], {}, sv.DTypeError, 1),
        ([1, None], {}, sv.DTypeError, 1),
    ],
)
def test_collate_names_a_sample_whose_value_it_would_change(samples, options, error, which):
    with pytest.raises(error, match=rf"\['x'\]: sample {which}\b"):
        sv.collate([{"x": sample} for sample in samples], {"x": options} if options else None)


@pytest.mark.parametrize(
    "samples", [[True, 2, 0.5], [2**63 + 1, 2**63], [2**53, 0.5], ["a", 1], [np.int8(1), 2**40]]
)
def test_collate_keeps_true_values(samples):
    assert list(sv.collate(samples)) == samples
