"""Small jobs on C-ordered arrays, which take shortcuts, must differ from the rest in nothing."""

import contextlib
import copy
import operator

import numpy as np
import pytest
from support import CONTEXT, NUMBERS

import strideview as sv


def filled(rng, shape, dtype):
    return rng.integers(0, 100, shape).astype(dtype)


def jobs(rng):
    """A random call, as a function of the library and of what makes its operands."""
    dtype, shape = rng.choice(NUMBERS), rng.integers(1, 5, rng.integers(1, 5)).tolist()
    axis = int(rng.integers(-len(shape), len(shape)))
    x, others = filled(rng, shape, dtype), [filled(rng, shape, dtype) for _ in range(3)]
    longer = np.concatenate(others, axis)
    picks = rng.integers(-(rng.random() < 0.2), shape[axis], rng.integers(1, 4, rng.integers(1, 3)))
    yield lambda xp, of, **out: xp.stack([of(one) for one in others], axis, **out)
    yield lambda xp, of, **out: xp.concatenate((of(x), of(longer), x), axis, **out)
    yield lambda xp, of, **out: xp.take(of(x), of(picks), axis, **out)


@pytest.mark.parametrize("of", [np.asarray, sv.view])
def test_batches_are_numpys(rng, of):
    for _ in range(300):
        for job in jobs(rng):
            expected = job(np, np.asarray)
            np.testing.assert_array_equal(job(sv, of).numpy(), expected, strict=True)
            guarded = np.full(expected.size + 2, 101, expected.dtype)
            out = guarded[1:-1].reshape(expected.shape)
            assert job(sv, of, out=of(out)).data_ptr == out.ctypes.data
            assert (out == expected).all() and (guarded[[0, -1]] == guarded.dtype.type(101)).all()


def test_assignments_are_numpys_even_if_they_overlap(rng):
    for _ in range(300):
        theirs = filled(rng, (12, 3), rng.choice(NUMBERS))
        ours, picks = theirs.copy(), rng.integers(0, 12, 4)
        a, b = (slice(start, start + 4) for start in rng.integers(0, 9, 2))
        for xp, x in [(np, theirs), (sv, sv.view(ours))]:
            x[picks] = x[a].copy()
            x[a] = x[b]
            x[picks] = x[a].copy() if xp is np else x[a]
            xp.take(x, picks, 0, out=x[b])
            x[:8] = (
                np.concatenate([x[b], x[a]])
                if xp is np
                else sv.concatenate([x[b], x[a]], out=x[:8])
            )
        assert ours.tobytes() == theirs.tobytes()


CALLS = {
    "copyto": lambda x, y: sv.copyto(y, x),
    "stack": lambda x, y: sv.stack([x[0], x[1]], out=y),
    "concatenate": lambda x, y: sv.concatenate([x[:1], x[1:]], out=y),
    "take": lambda x, y: sv.take(x, np.arange(2), 0, out=y),
    "put": lambda x, y: operator.setitem(sv.view(y), np.arange(2), x),
    "assign": lambda x, y: operator.setitem(sv.view(y), ..., sv.view(x)),
    "element": lambda x, y: operator.setitem(sv.view(y), (1, 1), sv.view(x)[1, 1]),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_windows_and_read_only_flags_are_honoured(call):
    x, y = np.ones((2, 2)), np.zeros((2, 2))
    for held, mode in [(x, "w"), (y, "r")]:
        with sv.view(held).map(mode), pytest.raises(sv.AliasError):
            call(x, y)
    with pytest.raises(sv.ReadOnlyError):
        call(x, sv.view(y, readonly=True))
    with sv.view(y).map("w") as window:
        closed = window[...]
    with pytest.raises(sv.ClosedError):
        call(x, closed)
    y.flags.writeable = False
    with pytest.raises(sv.ReadOnlyError):
        call(x, y)
    assert not y.any()


def hold(view, pipe):
    with view.map("w"):
        pipe.send(None)
        pipe.recv()


@contextlib.contextmanager
def held_by_another_process(view):
    ours, theirs = CONTEXT.Pipe()
    (child := CONTEXT.Process(target=hold, args=(view, theirs))).start()
    ours.recv()
    try:
        yield
    finally:
        ours.send(None)
        child.join()


def test_another_processs_window_is_honoured():
    shared = sv.zeros((2, 2), memory="shared")
    with held_by_another_process(shared[1, 1:]):
        shared[1, 0] = shared[0, 1] + 1
        for call in CALLS.values():
            for x in (shared, shared.numpy()):
                with pytest.raises(sv.AliasError):
                    call(x, np.zeros((2, 2)))
                with pytest.raises(sv.AliasError):
                    call(np.ones((2, 2)), x)
    assert shared.tolist() == [[0, 0], [1, 0]]


@pytest.mark.parametrize("dtype", NUMBERS)
def test_elements_are_read_and_written_as_numpys(rng, dtype):
    theirs = filled(rng, (4, 6), dtype)[::-1, ::2]
    ours = sv.zeros((6, 4), dtype).T[:, ::-2]
    for i, j in np.ndindex(4, 3):
        ours[i - 4, j] = theirs[i, j]
    assert [list(row) for row in ours] == theirs.tolist() and ours[-1, -3] == theirs[3, 0]
    for index in [(4, 0), (0, -4)]:
        with pytest.raises(IndexError):
            ours[index]
        with pytest.raises(IndexError):
            ours[index] = theirs[0, 0]


@pytest.mark.parametrize("align", [False, True])
def test_records_and_dates_are_written_as_numpys(align):
    dtype = np.dtype([("n", "u1"), ("t", "M8[s]"), ("s", "U3"), ("p", "f4", 2)], align=align)
    theirs = np.frombuffer(bytearray(3 * dtype.itemsize), dtype)
    ours = sv.zeros(3, dtype)
    for x in (theirs, ours):
        x[...] = (1, "2020-01-02", "long", 0.5)
        x[1] = (np.int8(2), np.datetime64("2021"), b"a", 7)
        x["t"][2] = np.datetime64("1999-12-31T01", "h")
        x[0] = theirs[1]
        with pytest.raises(OverflowError):
            x[2] = (256, 0, "", 0)
        with pytest.raises(ValueError, match="length 1"):
            x[2] = (1,)
    assert (ours == theirs).all() and list(ours["t"]) == theirs["t"].tolist()


def test_an_iterator_reads_each_element_when_it_comes_to_it():
    view = sv.zeros(2, "u1")
    items = iter(view)
    assert next(items) == 0
    view[1] = 7
    assert list(copy.copy(items)) == list(items) == [7] and list(items) == []


def test_a_record_whose_fields_are_renamed_is_described_anew():
    array = np.zeros(2, [("a", "u1"), ("b", [("c", "f4")])])
    assert sv.view(array)["b"]["c"].shape == (2,)
    array.dtype["b"].names = ("d",)
    assert sv.view(array)["b"]["d"].shape == (2,)
    array.dtype.names = ("b", "a")
    assert sv.view(array)["b"].dtype == "u1"
