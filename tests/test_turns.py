"""Waiters are served in turn, and standing back for them never deadlocks."""

import contextlib
import multiprocessing
import os
import signal
import threading
import time

import pytest

import strideview as sv

FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(params=[threading.Thread, FORK.Process], ids=["threads", "processes"])
def running(request):
    """Runs functions beside the test. Each is given an event that is set when the test ends."""

    @contextlib.contextmanager
    def running(*works):
        done = FORK.Event()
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


@pytest.mark.parametrize(("modes", "wanted"), [("rrr", "w"), ("w", "w"), ("w", "r"), ("ww", "r")])
def test_a_waiter_gets_in_between_others_that_loop(running, view, modes, wanted):
    rounds = FORK.RawValue("q")

    def loop(mode):
        def work(done):
            while not done.is_set():
                with view.map(mode, timeout=None):
                    rounds.value += 1
                    time.sleep(0.01)

        return work

    with running(*map(loop, modes)):
        for _ in range(5):
            before = rounds.value
            while rounds.value < before + 4:
                time.sleep(0.001)
            before = rounds.value
            with view.map(wanted, timeout=6):
                assert rounds.value - before < 30


def test_waiters_are_served_in_the_order_that_they_came(running, view):
    came, order = FORK.Semaphore(0), sv.zeros(5, "int64", memory="shared")

    def waiter(number):
        def work(_):
            came.release()
            with view.map("w", timeout=None):
                order[0] += 1
                order[order[0]] = number

        return work

    with contextlib.ExitStack() as stack, view.map("w"):
        for number in (1, 2, 3, 4):
            stack.enter_context(running(waiter(number)))
            came.acquire()
            time.sleep(0.2)
    assert order.tolist() == [4, 1, 2, 3, 4]


def test_a_holder_and_those_it_waits_for_can_read_again_past_a_waiter(running, view):
    def write(_):
        with view.map("w", timeout=None) as window:
            window.fill(1)

    def read_too(timeout):
        with view.map("r", timeout=timeout) as window:
            seen.append(window[0])

    seen, held = [], view.map("r")
    with running(write), held:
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
        waiter = FORK.Process(target=lambda: view.map("w", timeout=None))
        waiter.start()
        time.sleep(0.1)
        waiter.kill()
        waiter.join()
        with pytest.raises(sv.AliasError):
            view.map("w", timeout=0.05)
    with view.map("w", timeout=None) as window:
        assert not window.closed


def test_windows_of_another_process_are_seen_as_they_come_and_go(rng):
    cells, (ours, theirs) = sv.zeros(3000, "uint8", memory="shared"), FORK.Pipe()

    def toggle():
        held = {}
        while numbers := theirs.recv():
            for i in numbers:
                if held.pop(i, None) is None:
                    held[i] = cells[i : i + 1].map("w")
            theirs.send(None)

    (holder := FORK.Process(target=toggle, daemon=True)).start()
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


def test_a_copy_waits_for_the_writers_of_both_of_its_segments():
    def stop_in_the_middle_of_a_fill(view):
        (writer := FORK.Process(target=view.fill, args=[1], daemon=True)).start()
        while not view.numpy()[0]:
            pass
        os.kill(writer.pid, signal.SIGSTOP)
        return writer

    # Two segments that have been used alike have leases with the same numbers.
    out, source = (sv.zeros(200 << 20, "uint8", memory="shared") for _ in range(2))
    writers = [*map(stop_in_the_middle_of_a_fill, [out, source])]
    (copier := threading.Thread(target=sv.copyto, args=[out, source])).start()
    for writer in writers:
        copier.join(0.5)
        os.kill(writer.pid, signal.SIGCONT)
        writer.join()
    copier.join()
    assert out.numpy().all()
