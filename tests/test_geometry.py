"""The operations that never copy, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import random_shape, random_slice, scattered

import strideview as sv


def random_index(rng, shape):
    entries = [
        int(rng.integers(-n - 1, n + 1)) if rng.random() < 0.2 else random_slice(rng, n)
        for n in shape[: rng.integers(len(shape) + 1)]
    ]
    for extra in (None, None):
        if rng.random() < 0.2:
            entries.insert(rng.integers(len(entries) + 1), extra)
    entries.insert(rng.integers(len(entries) + 1), ...)
    return tuple(entries)


def random_factors(rng, size):
    shape = []
    for _ in range(rng.integers(4)):
        shape.append(int(rng.choice([n for n in range(1, 13) if size % n == 0])))
        size //= shape[-1]
    return tuple(int(n) for n in rng.permutation([*shape, -1 if rng.random() < 0.3 else size]))


def random_operation(rng, a):
    """A method's name and arguments, which are sometimes bad, and NumPy's way to do the same."""

    def axis():
        return int(rng.integers(-a.ndim - 1, a.ndim + 1))

    def some_axes():
        return tuple(axis() for _ in range(rng.integers(3)))

    step, kind = int(rng.integers(1, 4)), str(rng.choice(["u1", "i2", "f4", "f8", "V3"]))

    def windows(a, size, axis, step):
        return sliding_window_view(a, size, axis)[
            (slice(None),) * (axis % a.ndim) + (slice(None, None, step),)
        ]

    choices = [
        ("__getitem__", (random_index(rng, a.shape),), np.ndarray.__getitem__),
        ("__getitem__", (random_index(rng, a.shape),), np.ndarray.__getitem__),
        ("transpose", (tuple(rng.permutation(a.ndim)),), np.transpose),
        ("transpose", (), np.transpose),
        ("swapaxes", (axis(), axis()), np.swapaxes),
        ("moveaxis", (some_axes(), some_axes()), np.moveaxis),
        (
            "flip",
            (some_axes(),),
            lambda a, axes: np.flip(
                a[..., None], [*np.lib.array_utils.normalize_axis_tuple(axes, a.ndim)]
            )[..., 0],
        ),
        ("squeeze", (some_axes() or None,), np.squeeze),
        ("expand_dims", (some_axes(),), np.expand_dims),
        ("diagonal", (int(rng.integers(-3, 4)), axis(), axis()), np.diagonal),
        ("broadcast_to", ((2, *(n if n != 1 else step for n in a.shape)),), np.broadcast_to),
        ("reshape", (random_factors(rng, a.size),), lambda a, shape: a.reshape(shape, copy=False)),
        ("reshape", (random_factors(rng, a.size),), lambda a, shape: a.reshape(shape, copy=False)),
        ("sliding_window", (int(rng.integers(1, 5)), axis(), step), windows),
        ("reinterpret", (kind,), np.ndarray.view),
    ]
    return choices[rng.integers(len(choices))]


def assert_same_elements(view, array):
    assert (view.shape, view.dtype, view.nbytes) == (array.shape, array.dtype, array.nbytes)
    flags = array.flags
    assert (view.c_contiguous, view.f_contiguous) == (flags.c_contiguous, flags.f_contiguous)
    if array.size:
        assert view.data_ptr == array.ctypes.data
        for length, ours, theirs in zip(array.shape, view.strides, array.strides, strict=True):
            assert length == 1 or ours == theirs
        assert view.aligned == flags.aligned
    assert view.tobytes() == array.tobytes()


def test_chains_of_operations_give_numpys_views_and_refusals(rng):
    done = set()
    for _ in range(2500):
        _, array = scattered(rng, random_shape(rng, 400), rng.choice(["u1", "i2", "f4", "c16"]))
        view = sv.view(array)
        for _ in range(6):
            name, args, oracle = random_operation(rng, array)
            try:
                expected = oracle(array, *args)
            except (ValueError, IndexError):
                with pytest.raises((sv.Error, IndexError)):
                    getattr(view, name)(*args)
                continue
            layout = getattr(view.layout, name)(*args)
            view, array = getattr(view, name)(*args), expected
            assert_same_elements(view, array)
            assert view.layout == layout
            done.add(name)
    assert len(done) == 12


def test_an_integer_on_every_axis_gives_a_python_scalar():
    for dtype in ["?", "u1", ">i2", "u8", "f2", "f4", ">f8", "c8", "U3", "M8[D]", "i2,f4"]:
        array = np.arange(6).reshape(2, 3).astype(dtype)
        for value in (sv.view(array)[1, np.int8(-1)], sv.view(array)[1:, 2:].item()):
            assert (value, type(value)) == (array.item(5), type(array.item(5)))
        assert sv.view(array).T.tolist() == array.T.tolist()
    assert sv.view(np.float32(2))[()] == 2.0
    assert sv.view(array)[1, 2, ...].shape == ()


@pytest.mark.parametrize("index", [[0], np.array([0]), True, np.True_, ((0, 1), 0), range(2)])
def test_lists_and_masks_need_a_copy(index):
    with pytest.raises(sv.NeedsCopyError, match=r"numpy\(\)"):
        sv.zeros((2, 2))[index]


def test_len_and_iteration_go_along_the_first_axis():
    view = sv.view(np.arange(6).reshape(3, 2))
    assert (len(view), [list(row) for row in view]) == (3, [[0, 1], [2, 3], [4, 5]])
    for operation in (len, iter):
        with pytest.raises(TypeError, match="0-d"):
            operation(view[0, 0, ...])


def test_split_matches_array_split(rng):
    array = rng.integers(99, size=(7, 10))[::-1]
    for axis in (0, -1):
        for n in range(1, 13):
            pairs = zip(sv.view(array).split(n, axis), np.array_split(array, n, axis), strict=True)
            for ours, theirs in pairs:
                assert_same_elements(ours, theirs)


def test_tiles_cover_each_element_once_in_c_order():
    view = sv.zeros((5, 7, 3), "int32")
    slices = view.tile_slices((2, 4))
    assert slices[:3] == [np.s_[0:2, 0:4], np.s_[0:2, 4:7], np.s_[2:4, 0:4]]
    for tile, index in zip(view.tiles((2, 4)), slices, strict=True):
        assert tile.layout == view[index].layout
        tile.numpy()[...] += 1
    assert (view.numpy() == 1).all()
    assert sv.zeros((0, 4)).tiles((2, 2)) == []


def test_byte_view_takes_in_gaps_and_clamps_to_the_memory():
    data = bytes(range(40))
    view = sv.view(data, "uint8", (4, 10))[2:0:-1, 3:5]
    assert view.byte_view().tobytes() == data[13:25]
    assert view.byte_view(4).tobytes() == data[13:17]
    assert view.byte_view(10**30).tobytes() == data[13:]
    assert view.layout.span == (13, 25)


def test_a_field_is_a_view():
    array = np.zeros(3, [("id", "u1"), ("at", "f4", (2,)), ("inner", [("x", ">i2")])])
    view = sv.view(array)
    view["at"][1] = [1.5, 2.5]
    view["inner"]["x"] = 7
    assert_same_elements(view["at"], array["at"])
    assert (array["at"][1].tolist(), array["inner"]["x"].tolist()) == ([1.5, 2.5], [7, 7, 7])
    with pytest.raises(sv.LayoutError, match="no field 'y'"):
        view["y"]


def test_views_that_repeat_a_byte_are_read_only_and_so_is_all_derived_from_them():
    base = sv.zeros(9, "int32")
    repeating = [
        base.broadcast_to((2, 9)),
        base.sliding_window(3),
        sv.view(base, "int32", (3, 3), strides=(4, 4)),
        sv.view(base, "int32", 3, strides=2),
    ]
    for view in repeating:
        assert view.readonly and view[:1].readonly and not view.numpy().flags.writeable
        with pytest.raises(sv.ReadOnlyError, match="same bytes"):
            view.fill(1)
    assert not base.sliding_window(3, step=3).readonly
    assert not base.broadcast_to((1, 9)).readonly
    assert base.as_readonly().reshape(3, 3).T.byte_view().readonly


def test_a_layout_is_a_value():
    layout = sv.Layout((2, 3), 4)
    assert (layout.strides, layout.span, layout[1, 1].offset) == ((12, 4), (0, 24), 16)
    assert layout == layout.T.T and hash(layout.T.T) == hash(layout) and layout != layout.T
    assert eval(repr(layout.flip()), vars(sv)) == layout.flip()
    assert layout.reinterpret(2).shape == (2, 6)


def test_pythons_conversions_use_values_and_not_bytes():
    view = sv.view(np.array([[49, 0]], "u1"))
    first, second = view[0, 0, ...], view[0, 1, ...]
    assert (int(first), float(first), complex(first), bool(second)) == (49, 49.0, 49, False)
    assert np.array([first, second]).tolist() == list(reversed(view[0, ::-1])) == [49, 0]
    assert 49 in view and 1 not in view
    with pytest.raises(TypeError, match="0-d"):
        int(view)
