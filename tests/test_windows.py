"""Leases within one process."""

import copy
import gc
import os
import pickle
import threading

import numpy as np
import pytest
from support import byte_set, random_view, run

import strideview as sv


@pytest.mark.parametrize("memory", ["heap", "shared"])
def test_leases_are_granted_exactly_when_brute_force_allows(rng, memory):
    base, held, refused = sv.zeros(400, "uint8", memory=memory), [], 0
    for _ in range(4000):
        mode = str(rng.choice(["r", "w"]))
        view = random_view(rng, base, writable=mode == "w")
        wanted = set(byte_set(view))
        against = [w.layout for w, m, taken in held if "w" in (m, mode) and taken & wanted]
        assert sorted(map(repr, against)) == sorted(repr(c.layout) for c in view.conflicts(mode))
        try:
            held.append((view.map(mode), mode, wanted))
            assert not against
        except sv.AliasError as error:
            refused += 1
            assert len(error.conflicts) == len(against) > 0
        if len(held) > rng.integers(40):
            held.pop(rng.integers(len(held)))[0].unmap()
        assert sv.lease_stats().leases == len(held)
    assert 500 < refused < 3500


def test_tiles_of_any_grid_are_found_among_many(rng):
    image = sv.view(np.zeros((3, 90, 101), "int16")[:, :, 1:])
    windows = [tile.map("w") for tile in image.tiles((3, 4, 7))]
    for _ in range(500):
        (y, x), (h, w) = rng.integers(85, size=2), rng.integers(1, 12, size=2)
        part = image[rng.integers(3), y : y + h, x : x + w]
        assert len(part.conflicts("r")) == sum(sv.shares_memory(part, w) for w in windows)


def test_disjoint_writers_are_granted_and_a_crossing_one_is_told_who_holds_what():
    image = sv.zeros((10, 10), "uint8")
    with image[:, ::3].map("w"), image[:, 1::3].map("w") as second:
        assert sv.lease_stats() == type(sv.lease_stats())(leases=2, memories=1)
        with pytest.raises(sv.AliasError, match=f"process {os.getpid()}") as caught:
            image[2, 1:3].map()
        [conflict] = pickle.loads(pickle.dumps(caught.value)).conflicts
        assert (conflict.layout, conflict.mode, conflict.pid) == (second.layout, "w", os.getpid())
        assert (conflict.span, conflict.partial) == ((21, 23), False)


def test_a_writer_is_refused_until_the_last_reader_lets_go():
    array = np.zeros(4)
    first, second = sv.view(array).map(), sv.view(array).map()
    first.unmap()
    first.unmap()
    with pytest.raises(sv.AliasError):
        sv.view(array).map("w")
    second.unmap()
    assert not sv.view(array).map("w").closed


def test_the_librarys_own_access_respects_windows():
    view, other = sv.zeros(4), sv.zeros(4)
    reads = [view.tolist, view.tobytes, view.copy, lambda: view[0], lambda: sv.copyto(other, view)]
    reads += [lambda: pickle.dumps(view, 5), lambda: sv.copyto(other, 1, scale=view)]
    writes = [lambda: view.fill(1), lambda: sv.copyto(view.numpy(), other)]
    for mode, refused in (("w", reads + writes), ("r", writes)):
        with view[:1].map(mode):
            for access in reads + writes:
                if access in refused:
                    with pytest.raises(sv.AliasError):
                        access()
                else:
                    access()
            view[1:].fill(2)
    assert view.tolist() == [0, 2, 2, 2]


@pytest.mark.parametrize("make", [sv.zeros, lambda n: sv.view(np.zeros(n))])
def test_what_comes_from_a_window_is_inside_its_lease(make):
    view = make(6)
    with view.map("w") as window:
        tricked = np.lib.stride_tricks.as_strided(np.asarray(window)[4:], (1,), (8,))
        parts = window[:1], np.asarray(window)[1:2], window.numpy()[2:3], memoryview(window)[3:4]
        for value, part in enumerate([*parts, tricked], 1):
            sv.copyto(part, value)
    assert view.tolist() == [1, 2, 3, 4, 5, 0]


def test_windows_nest():
    view = sv.zeros(6)
    with view.map("w") as outer:
        left, right = outer[:3].map("w"), outer[3:].map("r")
        inner = left[1:].map("w")
        for refused in (outer[2:4].map, outer.tolist, left.tolist, lambda: outer[3:].fill(1)):
            with pytest.raises(sv.AliasError):
                refused()
        with pytest.raises(sv.ReadOnlyError, match="mapped 'r'"):
            right.map("w")
        inner.fill(5)
        assert sv.lease_stats().leases == 4
    assert left.closed and right.closed and inner.closed and sv.lease_stats().leases == 0
    assert view.tolist() == [0, 5, 5, 0, 0, 0]


def test_nesting_has_a_limit():
    window = sv.zeros(1)
    with pytest.raises(sv.LayoutError, match="256 deep"):
        for _ in range(300):
            window = window.map()


def test_nothing_derived_from_a_window_reaches_past_its_lease():
    frame = sv.zeros((4, 5), "uint8", row_align=8)
    with frame[1, 1:].map("w") as row:
        assert row[1:].byte_view(100).shape == (3,)
    with frame[1:3].map("w") as rows, pytest.raises(sv.LayoutError, match="gaps"):
        rows.byte_view()
    with frame[2:].map("w", nbytes=10**9) as rows:
        assert (rows.shape, rows.byte_view(100).shape) == ((2, 5), (16,))
        assert frame.byte_view(32)[-1:].conflicts() and not frame[:2].conflicts("w")
    with frame[2:].map("w", nbytes=1):
        assert frame[3].conflicts()


def test_after_unmap_access_raises_and_escaped_arrays_stay_valid():
    view = sv.zeros(4)
    with view.map("w") as window:
        derived, array = window[1:], np.asarray(window)
    assert window.closed and "closed" in repr(derived) and window.shape == (4,)
    uses = [np.asarray, memoryview, sv.view, sv.View.numpy, sv.View.tolist, sv.View.map]
    uses += [lambda w: w[0], lambda w: w.fill(1), lambda w: w.data_ptr, lambda w: w.T]
    for closed in (window, derived):
        for use in uses:
            with pytest.raises(sv.ClosedError):
                use(closed)
    sv.copyto(array, 3)
    assert view.tolist() == [3] * 4


def test_a_lease_lasts_until_all_derived_from_its_window_is_dropped():
    view = sv.zeros(4)
    array = np.asarray(view.map("w")[1:])
    gc.collect()
    assert view.conflicts()
    del array
    assert not view.conflicts()


def test_a_window_does_not_leave_its_process():
    with sv.zeros(2, memory="shared").map() as window:
        for send in (pickle.dumps, sv.View.handle):
            for view in (window, window[1:]):
                with pytest.raises(TypeError, match="window"):
                    send(view)
        assert copy.deepcopy(window).tolist() == [0, 0]


def test_a_timeout_waits_without_the_gil():
    view = sv.zeros(4)
    window = view.map("w")
    with pytest.raises(sv.AliasError):
        view.map(timeout=0.02)
    threading.Timer(0.02, window.unmap).start()
    assert not view.map("w", timeout=None).closed and window.closed


def test_a_wait_answers_ctrl_c():
    code = """
        view = sv.zeros(4)
        probes.signal_in(0.05)
        with view.map("w"):
            try:
                view.map(timeout=None)
            except KeyboardInterrupt:
                print(sv.lease_stats().leases)
    """
    assert run(code) == "1"


def test_short_leases_wait_for_each_other_so_no_read_is_torn():
    view, torn = sv.zeros((700, 700), "int32"), []

    def work(value):
        for _ in range(60):
            view.T.fill(value)
            seen = view.copy().numpy()
            torn.extend([1] * int(seen.min() != seen.max()))

    threads = [threading.Thread(target=work, args=(value,)) for value in range(4)]
    for method in (threading.Thread.start, threading.Thread.join):
        list(map(method, threads))
    assert not torn


def test_unmap_waits_for_a_copy_on_another_thread():
    view = sv.zeros((1500, 1500), "int32")

    def write(window, started):
        with pytest.raises(sv.ClosedError):
            for value in range(10**9):
                window.T.fill(value)
                started.set()

    for _ in range(20):
        window, started = view.map("w"), threading.Event()
        thread = threading.Thread(target=write, args=(window[...], started))
        thread.start()
        started.wait()
        window.unmap()
        last, first = view.numpy()[-1, -1], view.numpy()[0, 0]
        thread.join()
        assert first == last and (view.numpy() == last).all()


def test_an_exported_array_is_inside_the_lease_only_where_the_lease_has_its_bytes():
    image = sv.zeros((6, 8, 3), "uint8")
    with image[:, :4].map("w") as left, image[:, 4:].map("w"):
        array = np.asarray(left)
        for part in (array.T, array[::-2, 1:, 0], array.reshape(6, 12), array.diagonal()):
            assert sv.view(part).tolist() == part.tolist()
        with pytest.raises(sv.AliasError):
            sv.copyto(np.lib.stride_tricks.as_strided(array, (13,), (1,)), 9)
    assert not image.numpy().any()
