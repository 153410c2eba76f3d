"""Waiters are served in turn, and standing back for them never deadlocks."""

import contextlib
import threading
import time
from functools import partial

import probes
import pytest
from support import CONTEXT, child

import strideview as sv

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(params=[threading.Thread, CONTEXT.Process], ids=["threads", "processes"])
def running(request):
    """Runs functions beside the test. Each is given an event that is set when the test ends."""

    @contextlib.contextmanager
    def running(*works):
        done = CONTEXT.Event()
        workers = [request.param(target=work, args=[done], daemon=True) for work in works]
        for worker in workers:
            worker.start()
        try:
            yield
        finally:
            done.set()
            for worker in workers:
                worker.join()

    return running


@pytest.fixture
def view():
    return sv.zeros(8, "int64", memory="shared")


def loop(view, mode, rounds, came, done):
    came.release()
    while not done.is_set():
        with view.map(mode, timeout=None):
            rounds.value += 1
            time.sleep(0.01)


@pytest.mark.parametrize(("modes", "wanted"), [("rrr", "w"), ("w", "w"), ("w", "r"), ("ww", "r")])
def test_a_waiter_gets_in_between_others_that_loop(running, view, modes, wanted):
    rounds, came = CONTEXT.RawValue("q"), CONTEXT.Semaphore(0)
    with running(*(partial(loop, view, mode, rounds, came) for mode in modes)):
        assert all(came.acquire(timeout=60) for _ in modes)
        for _ in range(5):
            before = rounds.value
            while rounds.value < before + 4:
                time.sleep(0.001)
            before = rounds.value
            with view.map(wanted, timeout=6):
                assert rounds.value - before < 30


def waiter(view, order, number, came, _):
    came.release()
    with view.map("w", timeout=None):
        order[0] += 1
        order[order[0]] = number


def test_waiters_are_served_in_the_order_that_they_came(running, view):
    came, order = CONTEXT.Semaphore(0), sv.zeros(5, "int64", memory="shared")
    with contextlib.ExitStack() as stack, view.map("w"):
        for number in (1, 2, 3, 4):
            stack.enter_context(running(partial(waiter, view, order, number, came)))
            came.acquire()
            time.sleep(0.2)
    assert order.tolist() == [4, 1, 2, 3, 4]


def write(view, came, _):
    came.release()
    with view.map("w", timeout=None) as window:
        window.fill(1)


def test_a_holder_and_those_it_waits_for_can_read_again_past_a_waiter(running, view):
    def read_too(timeout):
        with view.map("r", timeout=timeout) as window:
            seen.append(window[0])

    seen, held, came = [], view.map("r"), CONTEXT.Semaphore(0)
    with running(partial(write, view, came)), held:
        assert came.acquire(timeout=60)
        time.sleep(0.1)
        read_too(None)
        with held[:2].map("r", timeout=None) as nested:
            seen.append(nested[0] + view[0])
        for timeout in (0, None):
            (helper := threading.Thread(target=read_too, args=[timeout])).start()
            helper.join()
    assert seen == [0] * 4 and view[0] == 1


def test_a_waiter_that_has_given_up_or_died_holds_nobody_back(view):
    with view[:4].map("r"):
        with child(write, view, came := CONTEXT.Semaphore(0), None):
            assert came.acquire(timeout=60)
            time.sleep(0.1)
        with pytest.raises(sv.AliasError):
            view.map("w", timeout=0.05)
    with view.map("w", timeout=None) as window:
        assert not window.closed


def toggle(cells, pipe):
    held = {}
    while numbers := pipe.recv():
        for i in numbers:
            if held.pop(i, None) is None:
                held[i] = cells[i : i + 1].map("w")
        pipe.send(None)


def test_windows_of_another_process_are_seen_as_they_come_and_go(rng):
    cells, (ours, theirs) = sv.zeros(3000, "uint8", memory="shared"), CONTEXT.Pipe()
    (holder := CONTEXT.Process(target=toggle, args=[cells, theirs], daemon=True)).start()
    taken = set()
    for count in (1, 2500, 40, 1500, 3, 3000, 700):
        ours.send(numbers := rng.permutation(3000)[:count].tolist())
        ours.recv()
        taken ^= set(numbers)
        part = slice(*sorted(rng.integers(3000, size=2).tolist()))
        found = sorted(conflict.layout.offset for conflict in cells[part].conflicts())
        assert found == sorted(taken.intersection(range(3000)[part]))
    assert len(cells.conflicts()) == len(taken)
    holder.kill()
    holder.join()
    assert cells.conflicts() == []


def fill(view):
    view.fill(1)


def test_a_copy_waits_for_the_writers_of_both_of_its_segments():
    def stop_in_the_middle_of_a_fill(view):
        (writer := CONTEXT.Process(target=fill, args=[view], daemon=True)).start()
        while not view.numpy()[0]:
            pass
        probes.stop(writer)
        return writer

    # Two segments that have been used alike have leases with the same numbers.
    out, source = (sv.zeros(200 << 20, "uint8", memory="shared") for _ in range(2))
    writers = [*map(stop_in_the_middle_of_a_fill, [out, source])]
    (copier := threading.Thread(target=sv.copyto, args=[out, source])).start()
    for writer in writers:
        copier.join(0.5)
        probes.resume(writer)
        writer.join()
    copier.join()
    assert out.numpy().all()
