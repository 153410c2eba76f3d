"""Comparing and printing views, and objects whose values are not simply their memory."""

import contextlib
import itertools
import operator
from collections import deque

import ml_dtypes
import numpy as np
import pytest
from support import scattered

import strideview as sv

COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


@pytest.mark.parametrize("compare", COMPARISONS)
@pytest.mark.parametrize("dtype", ["i8", ">u2", "f4", ml_dtypes.bfloat16])
def test_comparisons_are_numpys(compare, dtype):
    array = np.array([[5, 7, 0], [0, 1, 5]], dtype)[:, ::-1]
    others = [
        0,
        5.0,
        True,
        np.int8(7),
        [0, 7, 1],
        (5,),
        range(3),
        deque([7]),
        np.arange(2)[:, None],
    ]
    with sv.view(array).map() as window:
        for view, other in itertools.product([sv.view(array), window], others):
            np.testing.assert_array_equal(compare(view, other), compare(array, other), strict=True)
            np.testing.assert_array_equal(compare(other, view), compare(other, array), strict=True)


def test_text_and_dates_compare_too():
    assert (sv.view(np.array(["a", "bc"])) == "bc").tolist() == [False, True]
    assert (sv.view(np.array([b"a", b"bc"])) != b"bc").tolist() == [True, False]
    days = sv.view(np.array(["2020-01-01", "2021-01-01"], "M8[D]"))
    assert (days > np.datetime64("2020-06")).tolist() == [False, True]


@pytest.mark.parametrize("compare", COMPARISONS)
def test_two_views_compare_by_their_values(compare):
    a, b = np.array([[1, np.nan, 3]]), np.array([[1], [3]], "u1")
    for left, right in [(a, b), (a, a), (a, a.copy())]:
        actual = compare(view := sv.view(left), view if right is left else sv.view(right))
        np.testing.assert_array_equal(actual, compare(left, right), strict=True)


def test_a_view_can_be_a_key():
    view = sv.view(bytearray(b"ab"))
    same = view[:]
    assert {view: 1, same: 2}[same] == 2 and [None, "x", view].index(view) == 2
    assert view == memoryview(b"ab")


@pytest.mark.parametrize(
    "value", [False, [False], [[0.5]], [0j], [""], ["a"], [1, 1], [[0], [0]], [], [[]], [np.nan]]
)
def test_truth_is_numpys(value):
    array = np.array(value)
    if array.size == 1:
        assert bool(sv.view(array)) is bool(array)
    else:
        with pytest.raises(ValueError, match="ambiguous"):
            bool(sv.view(array))


def test_a_comparison_takes_a_lease():
    view = sv.zeros(2)
    with view.map("w"), pytest.raises(sv.AliasError):
        view == 0  # noqa: B015


@pytest.mark.parametrize("options", [{}, {"threshold": 5, "edgeitems": 2}, {"precision": 2}])
@pytest.mark.parametrize("shape", [(), (0, 3), (4,), (1001,), (3, 2000), (40, 6, 7), (2,) * 11])
def test_print_shows_what_numpy_does(rng, shape, options):
    for dtype in ("?", ">i2", "f4", "c16", "i1,f4", "M8[D]"):
        array = scattered(rng, shape, dtype)[1]
        array[...] = rng.integers(-999, 999, shape).astype(dtype)
        with np.printoptions(**options):
            assert str(sv.view(array)) == f"{sv.view(array)}" == str(array)


def test_print_reads_only_what_it_shows_and_never_fails():
    row = sv.view(np.arange(2000))
    with row[3:-3].map("w"):
        assert str(row) == "[   0    1    2 ... 1997 1998 1999]"
    vast = row.broadcast_to((1 << 40, 2000))
    assert str(vast) == str(np.broadcast_to(np.arange(2000), vast.shape))
    with row.map("w") as window:
        assert str(row) == repr(row) and "1999" in str(window)
    assert str(sv.zeros(32, "q8_0")) == str(np.zeros(32, "f4"))
    for view in (window, sv.zeros(1 << 20, "q4_0")):
        assert str(view) == repr(view)


READERS = {
    "view": sv.view,
    "copyto": lambda x: sv.copyto(sv.zeros(2), x),
    "scale": lambda x: sv.copyto(sv.zeros(2), np.ones(2), scale=x),
    "assign": lambda x: sv.zeros(2).__setitem__(..., x),
    "assign a list": lambda x: sv.zeros((1, 1, 2)).__setitem__(..., [(x,)]),
    "copy a list": lambda x: sv.copyto(sv.zeros((1, 2)), [x]),
    "objects": lambda x: sv.copyto(sv.zeros(2), x.astype(object), casting="unsafe"),
    "contiguous": sv.ascontiguousarray,
    "contiguous list": lambda x: sv.ascontiguousarray([x]),
    "contiguous deque": lambda x: sv.ascontiguousarray(deque([x])),
    "read behind __array__": lambda x: sv.copyto(sv.zeros(2), Holder(x)),
    "contiguous objects": lambda x: sv.ascontiguousarray(x.astype(object), float),
    "collate": lambda x: sv.collate([x, x]),
    "take": lambda x: sv.take(x, [0]),
    "pad": lambda x: sv.pad(x, 1),
    "named": lambda x: sv.NamedView(x, "A"),
    "save": lambda x: sv.save("a.safetensors", {"a": x}),
    "behind __array__": lambda x: sv.view(Holder(x)),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_masked_elements_are_not_read_in_silence(read, tmp_path):
    hiding = np.ma.masked_equal([1.0, -9999.0], -9999.0)
    with contextlib.chdir(tmp_path):
        with pytest.raises(sv.DTypeError, match=r"\.filled\(\).*\.data"):
            read(hiding)
        read(np.ma.array([1.0, 2.0], mask=False))


@pytest.mark.filterwarnings("error")
def test_a_mask_is_no_concern_of_what_does_not_read():
    hiding = np.ma.masked_equal([1.0, -9999.0], -9999.0)
    sv.copyto(hiding, 3)
    assert hiding.data.tolist() == [3, 3] and sv.shares_memory(hiding, hiding[1:])
    with pytest.raises(sv.DTypeError):
        sv.view(np.ma.array([(1, 2)], "i1,i1", mask=[(0, 1)]))


class Holder:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


class Older(Holder):
    def __array__(self):
        return self.array[...]


class Careless(Holder):
    def __array__(self, dtype=None, copy=None):
        return self.array.copy()


class Honest(Holder):
    def __array__(self, dtype=None, copy=None):
        return np.array(self.array.tolist(), copy=copy)


@pytest.mark.parametrize("kind", [Holder, Older])
def test_an_object_with_only_dunder_array_is_viewed(kind):
    array = np.arange(6).reshape(2, 3).T
    sv.view(kind(array))[0] = -1
    sv.copyto(kind(array[1]), -2)
    assert array.tolist() == [[-1, -1], [-2, -2], [2, 5]] and sv.shares_memory(kind(array), array)


@pytest.mark.parametrize("kind", [Careless, Honest])
def test_one_that_gives_a_copy_can_be_read_but_not_viewed_or_written(kind):
    source, out = kind(np.arange(3)), sv.zeros(3)
    for call in (sv.view, lambda x: sv.copyto(x, 1)):
        with pytest.raises(sv.NeedsCopyError, match=kind.__name__):
            call(source)
    sv.copyto(out, source)
    assert out.tolist() == [0, 1, 2]
    out[...] = kind(np.array([4, 5.5, 6], object))
    assert out.tolist() == [4, 5.5, 6]


def test_the_array_interface_is_numpys_or_is_absent():
    array = np.arange(6, dtype=">i2").reshape(2, 3)
    for part in (array, array.T, array[:, ::-1]):
        assert sv.view(part).__array_interface__ == part.__array_interface__
    with sv.zeros(1).map() as window:
        assert window.__array_interface__["data"][1] is True
    for view in (window, sv.zeros(1, "bfloat16"), sv.zeros(32, "q4_0")):
        assert not hasattr(view, "__array_interface__")


def test_a_source_is_asked_for_the_destinations_dtype(tmp_path):
    class Exact:
        def __array__(self, dtype=None, copy=None):
            return np.array([2**60 + 1], dtype or float)

    out = sv.zeros(1, "int64")
    out[:] = Exact()
    assert out.tolist() == sv.ascontiguousarray(Exact(), "int64").tolist() == [2**60 + 1]
    sv.save(tmp_path / "a", {"a": Exact()})
    assert sv.load(tmp_path / "a")["a"].dtype == "float64"


@pytest.mark.parametrize("shape", [(300_001,), (2, 140_000), (70_000, 3)])
def test_long_lists_are_numpys(shape):
    array = np.arange(np.prod(shape)).reshape(shape)
    assert sv.view(array).tolist() == array.tolist()
