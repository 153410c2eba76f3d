"""stack, concatenate, take, pad and indexed assignment, against NumPy.

Outputs lie among random bytes, which must come through unchanged.
"""

import os
import threading

import numpy as np
import pytest
from support import NUMBERS, python, random_shape, scattered, twin

import strideview as sv

CARRIED = ["u1", "u1", "i2", "i4", "i8", "V3", "V16", "V7", ">i4"]
BORDERS = ["constant", "edge", "reflect", "symmetric", "wrap"]


def values(rng, shape, dtype):
    """An array in C order or any other. Its values survive every cast."""
    _memory, array = scattered(rng, shape, dtype)
    if array.dtype.kind != "V":
        array[...] = rng.integers(0, 2 if array.dtype == bool else 100, shape)
    return array.copy() if rng.random() < 0.5 else array


def some_shape(rng, case):
    return random_shape(rng, [60, 3000, 3000, 40_000, 400_000][case % 5])


class Conversion:
    """Random types for the sources and the result, and perhaps a scale and a bias."""

    def __init__(self, rng):
        self.rng, self.kind = rng, rng.choice(["none", "none", "cast", "mixed", "scale"])
        self.source = self.result = rng.choice(CARRIED)
        if self.kind != "none":
            self.source = rng.choice(NUMBERS[:-2])
            self.result = rng.choice(["f4", "f8", ">f4"] if self.kind == "scale" else NUMBERS[1:])

    def array(self, shape):
        is_other = self.kind == "mixed" or (self.kind == "scale" and self.rng.random() < 0.1)
        return values(self.rng, shape, self.rng.choice(NUMBERS[:-2]) if is_other else self.source)

    def check(self, call, expected, padded=None, value=None):
        """`call` takes the common keywords. `padded` marks the places that must hold `value`."""
        rng, keywords = self.rng, {"casting": "unsafe"}
        if self.kind == "scale":
            for name in ("scale", "bias"):
                shape = [n if rng.random() < 0.4 else 1 for n in expected.shape]
                keywords[name] = values(rng, shape[rng.integers(len(shape) + 1) :], "f4")
            expected = expected.astype("f8") * keywords["scale"] + keywords["bias"]
        expected = np.array(expected, self.result)
        if padded is not None:
            expected[padded] = value
        if rng.random() < 0.4:
            result = call(dtype=self.result, **keywords)
            assert result.c_contiguous and (result.shape, result.dtype) == (
                expected.shape,
                self.result,
            )
            assert result.tobytes() == expected.tobytes()
            return
        memory, out = scattered(rng, expected.shape, self.result)
        wanted, model = twin(memory, out)
        model[...] = expected
        assert call(out=out, **keywords).shape == out.shape
        assert np.array_equal(memory, wanted)

    def padding(self):
        return np.void(b"\x07" * int(self.result[1:])) if self.result[0] == "V" else 101


def several(rng, shape):
    most = max(1, min(300, 600_000 // max(1, int(np.prod(shape)))))
    return range(min(most, rng.choice([1, 2, 3, 4, 7, 33, 300])))


def test_random_stacks(rng):
    for case in range(500):
        shape, types = some_shape(rng, case), Conversion(rng)
        arrays = [types.array(shape) for _ in several(rng, shape)]
        axis = int(rng.integers(-len(shape) - 1, len(shape) + 1))
        types.check(lambda **k: sv.stack(arrays, axis, **k), np.stack(arrays, axis))


def test_random_concatenations(rng):
    for case in range(500):
        shape, types = some_shape(rng, case) or (3,), Conversion(rng)
        axis = int(rng.integers(len(shape)))
        most = rng.choice([2, 5, shape[axis] + 2])
        shapes = [
            (*shape[:axis], rng.integers(most), *shape[axis + 1 :]) for _ in several(rng, shape)
        ]
        arrays, axis = [types.array(one) for one in shapes], None if case % 7 == 0 else axis
        types.check(lambda **k: sv.concatenate(arrays, axis, **k), np.concatenate(arrays, axis))


def test_random_joins_of_ragged_sources(rng):
    for case in range(400):
        shape, types = some_shape(rng, case) or (9,), Conversion(rng)
        stacks, varies = case % 2, rng.random(len(shape)) < 0.6
        axis = int(rng.integers(len(shape) + stacks))
        side = rng.choice(["left", "right"])
        shapes = [
            np.where(varies, rng.integers(np.add(shape, 1)), shape) for _ in several(rng, shape)
        ]
        arrays, slot = [types.array(tuple(one)) for one in shapes], np.max(shapes, 0)
        widths = [
            [
                (0, 0) if i == axis and not stacks else (n, 0) if side == "left" else (0, n)
                for i, n in enumerate(slot - one)
            ]
            for one in shapes
        ]
        theirs, ours = (np.stack, sv.stack) if stacks else (np.concatenate, sv.concatenate)
        masks = [
            np.pad(np.zeros(a.shape, bool), w, constant_values=True)
            for a, w in zip(arrays, widths, strict=True)
        ]
        filled = [np.zeros(mask.shape, a.dtype) for a, mask in zip(arrays, masks, strict=True)]
        for whole, mask, array in zip(filled, masks, arrays, strict=True):
            whole[~mask] = array.ravel()
        value = types.padding()
        types.check(
            lambda **k: ours(arrays, axis, pad=value, side=side, **k),
            theirs(filled, axis),
            theirs(masks, axis),
            value,
        )


def some_indices(rng, shape, axis, low, high):
    row = max(1, int(np.prod(shape)) // max(1, shape[axis]))
    count = random_shape(rng, max(1, 400_000 // row))[:3]
    if rng.random() < 0.1:
        return np.arange(shape[axis])[:: rng.choice([1, 2, -1, -3])]
    dtype = rng.choice(["i8", "i8", "i4", ">i8", "u8" if low == 0 else "i8", "i4"])
    indices = scattered(rng, count, dtype)[1]
    indices[...] = rng.integers(low, high, count)
    return indices


def test_random_takes(rng):
    for case in range(600):
        shape, types = some_shape(rng, case), Conversion(rng)
        shape = tuple(max(1, n) for n in shape) or (5,)
        x, axis = types.array(shape), int(rng.integers(len(shape)))
        mode, n = rng.choice(["raise", "raise", "wrap", "clip"]), shape[axis]
        reach = n if mode == "raise" else 3 * n
        indices = some_indices(rng, shape, axis, -reach * (case % 2), reach)
        expected = np.take(x, indices.astype("i8"), axis, mode=mode)
        types.check(
            lambda **k: sv.take(x, indices, axis, mode=mode, **k), np.asarray(expected, x.dtype)
        )


def test_random_assignments(rng):
    for case in range(500):
        shape, types = some_shape(rng, case), Conversion(rng)
        shape = tuple(max(1, n) for n in shape) or (5,)
        memory, x = scattered(rng, shape, types.result)
        wanted, model = twin(memory, x)
        axis = int(rng.integers(len(shape)))
        indices = some_indices(rng, shape, axis, -shape[axis] * (case % 2), shape[axis])
        key = (*[slice(None)] * axis, indices)
        picked = model[key].shape
        rows = types.array(tuple(n if rng.random() < 0.9 else 1 for n in picked))
        sv.view(x)[key] = rows
        # NumPy promises no order among equal indices, so the model takes the last of each.
        flat = indices.astype("i8").ravel() % shape[axis]
        last = len(flat) - 1 - np.unique(flat[::-1], return_index=True)[1]
        rows = np.broadcast_to(rows, picked).reshape(*shape[:axis], len(flat), *shape[axis + 1 :])
        model[(*key[:-1], flat[last])] = rows.take(last, axis)
        assert np.array_equal(memory, wanted)


def test_random_pads(rng):
    for case in range(500):
        shape, types, mode = some_shape(rng, case)[:4], Conversion(rng), rng.choice(BORDERS)
        shape = tuple(max(int(mode != "constant"), n) for n in shape) or (2,)
        most = [3 * n + 4 if np.prod(shape) < 100 else 4 for n in shape]
        x, widths = types.array(shape), [rng.integers(m, size=2).tolist() for m in most]
        # An axis at a time, by position, since NumPy pads no records.
        expected, padded = (
            x,
            np.pad(np.zeros(shape, bool), widths, constant_values=mode == "constant"),
        )
        if mode == "constant":
            expected = np.zeros(padded.shape, x.dtype)
            expected[~padded] = x.ravel()
        else:
            for axis, (n, pair) in enumerate(zip(shape, widths, strict=True)):
                expected = expected.take(np.pad(np.arange(n), pair, mode), axis)
        value = types.padding()
        given = {"constant_values": value} if mode == "constant" else {}
        types.check(lambda **k: sv.pad(x, widths, mode, **given, **k), expected, padded, value)


@pytest.mark.skipif("STRIDEVIEW_SIMD" in os.environ, reason="this is one of those runs")
@pytest.mark.parametrize(("simd", "threads"), [("scalar", "1"), ("sse2", "3"), ("avx2", "7")])
@pytest.mark.exhaustive
def test_each_instruction_set_passes_the_tests_above(simd, threads):
    arguments = (
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        __file__,
        "-k",
        "test_random or streamed",
    )
    python(*arguments, timeout=900, STRIDEVIEW_SIMD=simd, STRIDEVIEW_NUM_THREADS=threads)


def test_batches_large_enough_to_be_streamed(rng):
    table = rng.integers(0, 255, (9000, 5001), "u1")
    order = rng.permutation(len(table))
    for width in (300, 5001):
        rows, indices = table[:, :width], np.resize(order, 48_000_000 // width)
        assert np.array_equal(sv.take(rows, indices, 0), rows[indices])
    assert np.array_equal(sv.stack(list(table[order])), table[order])
    assert np.array_equal(sv.stack(list(table.reshape(3, -1)), -1), table.reshape(3, -1).T)
    assert np.array_equal(
        sv.stack(list(table[:3000]), dtype="f4", scale=2), table[:3000] * np.float32(2)
    )
    out = np.zeros_like(table)
    sv.view(out)[order] = table
    assert np.array_equal(out[order], table)


@pytest.mark.parametrize(
    "key",
    [
        np.s_[[1, 0]],
        np.s_[..., [2, 2, -1]],
        np.s_[1, [0, 2]],
        np.s_[1, :, [0, 3]],
        np.s_[:, 1, ..., [[0], [3]]],
        np.s_[[1, 0], None, 2],
        np.s_[None, ::-1, [0, 1], 1:3],
        np.s_[..., [1], 0],
        np.s_[:, (0, 2)],
        np.s_[:, range(2)],
        np.s_[[]],
        np.s_[np.array(1), np.array([2], "u1")],
    ],
    ids=str,
)
def test_an_array_goes_where_numpy_puts_it_among_other_entries(key):
    ours, theirs = np.zeros((2, 3, 4, 5)), np.zeros((2, 3, 4, 5))
    rows = np.arange(theirs[key].size).reshape(theirs[key].shape) + 1
    for value in (rows, rows.tolist() if rows.size else 1, 2.5, np.float32(3)):
        sv.view(ours)[key] = theirs[key] = value
        assert np.array_equal(ours, theirs)


def test_the_result_has_numpys_type():
    for a in [*NUMBERS, ">i2"]:
        for b in [*NUMBERS, ">i2"]:
            for arrays in ([np.ones(2, a), np.ones(2, b)], [np.ones(2, t) for t in (a, b, "f2")]):
                assert sv.stack(arrays).dtype == np.stack(arrays).dtype, (a, b)
    for arrays in (
        [[1, 2], [3.5, 4]],
        [1, 2, 3],
        np.eye(3),
        [np.array(["a"]), np.array(["bcd"])],
        [np.array([1], "M8[s]"), np.array([2], "M8[ms]")],
        [np.ma.array([1]), bytearray(b"a"), sv.zeros(1, "i2"), np.float32([2])],
    ):
        ours, theirs = sv.stack(arrays).numpy(), np.stack(arrays)
        assert ours.dtype == theirs.dtype and ours.tolist() == theirs.tolist()
    assert sv.concatenate([np.arange(12), [1]], dtype="U", casting="unsafe").tolist()[-2:] == [
        "11",
        "1",
    ]
    assert sv.take(np.array(["a", "bc"]), [1, 0]).tolist() == ["bc", "a"]
    with pytest.warns(np.exceptions.ComplexWarning):
        assert sv.stack([[1j + 2]], dtype="f4", casting="unsafe").tolist() == [[2]]


@pytest.mark.parametrize(
    "width", [2, (1, 2), [3], [[1, 2]], [[1], [2]], np.uint8(1), np.ones((2, 2), "i1")]
)
def test_widths_are_read_as_numpy_reads_them(width):
    x = np.arange(6).reshape(2, 3)
    assert np.array_equal(sv.pad(x, width, "wrap"), np.pad(x, np.array(width, int), "wrap"))
    assert np.array_equal(sv.pad(x, {-1: (1, 2), 0: 1}), np.pad(x, [(1, 1), (1, 2)]))


def test_slots_are_as_large_as_out_and_padding_is_not_scaled():
    out = np.zeros((2, 4), "f4")
    sv.stack([np.uint8([1]), np.uint8([2, 3])], pad=-1, scale=10, out=out)
    assert out.tolist() == [[10, -1, -1, -1], [20, 30, -1, -1]]
    with pytest.raises(sv.LayoutError, match=r"source 1, of shape \(5,\), does not fit"):
        sv.stack([[1], [1] * 5], pad=0, out=out)


def test_a_records_holes_are_never_written(rng):
    dtype = np.dtype(
        {"names": ["a", "b"], "formats": ["u1", "i4"], "offsets": [0, 8], "itemsize": 16}
    )
    for n in (3, 3000):
        x, order = scattered(rng, (n, 2), dtype)[1], rng.permutation(n)
        for call, expected in [
            (lambda out: sv.stack(list(x), out=out), x),
            (lambda out: sv.stack(list(x.T), 1, out=out), x),
            (lambda out: sv.take(x, order, 0, out=out), x[order]),
            (lambda out: sv.pad(x[1:], [(1, 0), (0, 0)], "wrap", out=out), x[[-1, *range(1, n)]]),
            (lambda out: sv.view(out).__setitem__(order, x), x[np.argsort(order)]),
        ]:
            memory, out = scattered(rng, x.shape, dtype)
            wanted, model = twin(memory, out)
            model["a"], model["b"] = expected["a"], expected["b"]
            call(out)
            assert np.array_equal(memory, wanted)


def test_blocks_are_joined_and_taken_whole(rng):
    raw = rng.integers(0, 255, (700, 8 * 18), "u1")
    blocks, order = sv.view(raw).reinterpret("q4_0"), rng.integers(0, 700, 900)
    assert sv.take(blocks, order, 0).tobytes() == raw[order].tobytes()
    assert sv.stack([blocks, blocks[::-1]], 1).tobytes() == np.stack([raw, raw[::-1]], 1).tobytes()
    assert (
        sv.concatenate([blocks, blocks[:, :32]], 1).tobytes()
        == np.hstack([raw, raw[:, :18]]).tobytes()
    )
    assert (
        sv.concatenate([blocks[::2], blocks], None).tobytes() == raw[::2].tobytes() + raw.tobytes()
    )
    for call in (
        lambda: sv.take(blocks, [0], 1),
        lambda: sv.stack([blocks] * 32, -1),
        lambda: sv.pad(blocks, 32, "edge"),
        lambda: sv.stack([blocks, blocks[1:]], pad=0),
    ):
        with pytest.raises((sv.LayoutError, sv.DTypeError), match="block"):
            call()


@pytest.mark.parametrize("memory", ["heap", "shared", "numpy"])
def test_sources_may_overlap_the_output(rng, memory):
    for n in (4, 600):
        before = rng.integers(0, 99, (n, n))
        v = sv.view(before.copy()) if memory == "numpy" else sv.view(before).copy(memory=memory)
        order, a = rng.permutation(n), v.numpy()
        for call, expected in [
            (lambda: sv.stack(list(a), 1, out=v), before.T),
            (lambda: sv.concatenate([v[1:], a[:1]], out=a), np.roll(before, -1, 0)),
            (lambda: sv.take(a, order, 1, out=v), before[:, order]),
            (lambda: sv.take(np.arange(99) + 1, a, out=a), before + 1),
            (
                lambda: sv.pad(v[2:], [(1, 1), (0, 0)], "edge", out=v),
                np.pad(before[2:], [(1, 1), (0, 0)], "edge"),
            ),
            (lambda: v.__setitem__(order, a), before[np.argsort(order)]),
        ]:
            v[...] = before
            call()
            assert np.array_equal(a, expected)


def test_two_mappings_of_one_file_overlap(tmp_path):
    np.arange(5000).tofile(tmp_path / "file")
    out, x = (sv.map_file(tmp_path / "file", "i8", mode=mode) for mode in ("r+", "c"))
    sv.concatenate([x[2500:], x[:2500]], out=out)
    assert np.array_equal(out, np.roll(np.arange(5000), 2500))


@pytest.mark.parametrize("memory", ["shared", "numpy"])
def test_only_a_window_on_a_picked_row_conflicts(memory):
    v = sv.zeros((10, 4), memory="shared") if memory == "shared" else sv.view(np.zeros((10, 4)))
    a = v.numpy()
    with v[3].map("w") as window:
        window[...] = 7
        v[[2, 4]] = 1
        assert sv.take(v, [4, 0, 2], 0).tolist() == sv.stack([a[4], v[0], a[2]]).tolist()
        assert sv.stack([window, window.numpy(), a[2]])[:, 0].tolist() == [7, 7, 1]
        for call, culprit in [
            (lambda: sv.take(a, [0, -7], 0), "read index 3, at position 1"),
            (lambda: sv.take(v, [1], 1), "read index 1, at position 0"),
            (lambda: v.__setitem__([0, 9, 3], 5), "write index 3, at position 2"),
            (lambda: sv.stack([a[0], a[9], a[3]]), "read source 2"),
            (lambda: sv.stack(a[:2] + 9, out=v[2:4]), "write shape"),
        ]:
            with pytest.raises(sv.AliasError, match=culprit) as raised:
                call()
            assert [c.pid for c in raised.value.conflicts] == [os.getpid()]
    assert a[:, 0].tolist() == [0, 0, 1, 7, 1, 0, 0, 0, 0, 0]


def test_a_batch_sees_all_of_its_sources_at_one_moment():
    whole, stop = sv.zeros((64, 4096), "i4"), threading.Event()

    def write():
        count = 0
        while not stop.is_set():
            whole[np.arange(64)[::-1] ^ 1] = (count := count + 1)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        for _ in range(100):
            for batch in (sv.stack(list(whole.numpy())), sv.take(whole, [63, 0, 9] * 9, 0)):
                assert len(np.unique(batch)) == 1
    finally:
        stop.set()
        writer.join()


def test_memory_behind_a_backend_takes_part():
    class Backend:
        name, nbytes, data = "bytes", 12, bytearray(range(12))

        def map(self, offset, nbytes, mode):
            return memoryview(self.data)[offset : offset + nbytes]

    v, a = sv.from_backend(Backend(), "u1", (3, 4)), np.arange(12).reshape(3, 4)
    assert sv.stack([v[2], a[0]]).tolist() == sv.take(v, [2, 0], 0).tolist() == a[[2, 0]].tolist()
    assert sv.pad(v, 1).tolist() == np.pad(a, 1).tolist()
    sv.take(v, [2, 0, 1], 0, out=v)
    v[[1]] = v[0]
    assert v.tolist() == a[[2, 2, 1]].tolist()


OUT, ROW = np.zeros((2, 3), "f4"), np.ones(3, "f4")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sv.stack([], out=OUT), sv.LayoutError, "at least one array"),
        (lambda: sv.stack(iter([ROW])), TypeError, "must be in a sequence"),
        (lambda: sv.stack({0: ROW}), TypeError, "must be in a sequence"),
        (
            lambda: sv.stack([ROW, ROW[1:]], out=OUT),
            sv.LayoutError,
            r"source 1 has shape \(2,\).*pad=",
        ),
        (lambda: sv.stack([ROW, OUT], pad=0), sv.LayoutError, r"source 1 has shape \(2, 3\)"),
        (lambda: sv.stack([ROW] * 3, out=OUT), sv.LayoutError, r"the result has \(3, 3\)"),
        (lambda: sv.stack([ROW, ROW * 1j], out=OUT), sv.DTypeError, "source 1: cannot cast"),
        (lambda: sv.stack([ROW, [None] * 3], out=OUT), sv.DTypeError, "source 1: .*objects"),
        (lambda: sv.stack([ROW, ROW.astype(object)], out=OUT), sv.DTypeError, "source 1: "),
        (lambda: sv.stack([ROW, np.zeros(3, "V4")]), sv.DTypeError, "source 1 is"),
        (lambda: sv.stack([ROW, ROW], 2), np.exceptions.AxisError, "axis 2"),
        (lambda: sv.stack([np.ones([1] * 64)]), sv.LayoutError, "65 axes"),
        (lambda: sv.stack([ROW, ROW], out=OUT, dtype="f4"), TypeError, "neither"),
        (lambda: sv.stack([ROW, ROW], out=OUT, scale=[1, 2]), sv.LayoutError, "scale and bias"),
        (lambda: sv.stack([[1]], scale=2), sv.DTypeError, "float destination"),
        (
            lambda: sv.stack([ROW, ROW], out=sv.view(OUT, readonly=True)),
            sv.ReadOnlyError,
            "read-only",
        ),
        (
            lambda: sv.stack([ROW, ROW], out=sv.view(OUT[0]).broadcast_to((2, 3))),
            sv.ReadOnlyError,
            "same bytes",
        ),
        (lambda: sv.stack([np.uint8([1]), np.uint8([])], pad=-1), OverflowError, "uint8"),
        (lambda: sv.concatenate([1, 2]), sv.LayoutError, "no axes"),
        (
            lambda: sv.concatenate([np.broadcast_to(np.uint8(1), 2**62)] * 5),
            sv.LayoutError,
            "overflows",
        ),
        (lambda: sv.take(OUT, [0]), sv.LayoutError, "needs an axis"),
        (lambda: sv.take(OUT + 1, [0, 2], 0, out=OUT), IndexError, "index 2, at position 1"),
        (lambda: sv.take(ROW, np.uint64([2**64 - 1])), IndexError, "index 18446744073709551615"),
        (lambda: sv.take(ROW, [0, 2**70]), IndexError, "position 1"),
        (lambda: sv.take(ROW, [0, 1.5]), sv.DTypeError, "position 1 has 1.5"),
        (lambda: sv.take(ROW, ROW), sv.DTypeError, "integers, not float32"),
        (lambda: sv.take(ROW, [True]), sv.DTypeError, "integers"),
        (lambda: sv.take(ROW[:0], [0], mode="wrap"), IndexError, "length 0"),
        (lambda: sv.take(ROW, [0], mode="fold"), sv.LayoutError, "'fold'"),
        (lambda: sv.view(OUT)[[0]], sv.NeedsCopyError, "sv.take"),
        (lambda: sv.view(OUT).__setitem__([0, -3], 1), IndexError, "index -3, at position 1"),
        (lambda: sv.view(OUT).__setitem__([0, 0.5], 1), IndexError, "position 1"),
        (lambda: sv.view(OUT).__setitem__([True, False], 1), sv.NeedsCopyError, "mask"),
        (lambda: sv.view(OUT).__setitem__(([0], [1]), 1), sv.NeedsCopyError, "one array"),
        (lambda: sv.view(OUT).__setitem__([0, 1], [1, 2]), sv.LayoutError, "broadcast"),
        (lambda: sv.pad(ROW, -1), sv.LayoutError, "negative"),
        (lambda: sv.pad(ROW, [(1, -1)]), sv.LayoutError, "negative"),
        (lambda: sv.pad(ROW, 1.5), sv.DTypeError, "integers"),
        (lambda: sv.pad(ROW, [1, 2, 3]), sv.LayoutError, "does not fit"),
        (lambda: sv.pad(ROW, 2**62), sv.LayoutError, "overflows"),
        (lambda: sv.pad(ROW, 1, "mean"), sv.LayoutError, "'mean'"),
        (lambda: sv.pad(ROW, 1, constant_values=(1, 2)), sv.LayoutError, "sequence"),
        (lambda: sv.pad(ROW[:0], 1, "edge"), sv.LayoutError, "is empty"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert not OUT.any()


def test_a_list_that_changes_during_the_call_is_read_as_it_was():
    class Meddler:
        def __array__(self, dtype=None, copy=None):
            arrays.clear()
            return np.full(100_000, 2.0)

    arrays = [np.ones(100_000), Meddler(), np.zeros(100_000)]
    assert sv.stack(arrays)[:, -1].tolist() == [1, 2, 0]


def test_a_masked_source_is_refused():
    with pytest.raises(sv.DTypeError, match=r"source 1: .*\.filled\(\)"):
        sv.stack([ROW, np.ma.array(ROW, mask=[0, 1, 0])])


def test_a_cast_that_numpy_makes_sees_only_the_picked_rows():
    assert sv.take(np.array(["1", "x"]), [0], dtype="i4", casting="unsafe").tolist() == [1]
    dates = sv.zeros((4, 2), "M8[s]")
    with dates[3].map("w"):
        assert sv.take(dates, [0], 0, dtype="M8[ms]").dtype == "M8[ms]"


def test_edges_of_numpys_rules():
    for x in (np.ones(2, "V7"), np.array(["a"]), np.ones(1, "M8[s]")):
        assert sv.pad(x, 1).tobytes()[: x.itemsize] == (
            np.array("0").tobytes() if x.dtype.kind == "U" else bytes(x.itemsize)
        )
    with pytest.raises(sv.LayoutError):
        sv.pad(ROW, 1, "edge", constant_values=3)
    v = sv.zeros(4)
    v[[0, 1]] = [[1, 2]]
    assert v.tolist() == [1, 2, 0, 0]


def test_many_windows_are_each_checked_exactly(rng):
    v, picked = sv.zeros((400, 3))[::-1], rng.permutation(200) * 2
    windows = [row.map("w") for row in v[1::2]]
    assert sv.take(v, picked, 0).shape == (200, 3)
    with pytest.raises(sv.AliasError, match="index 399, at position 200"):
        sv.take(v, [*picked, 399], 0)
    del windows
