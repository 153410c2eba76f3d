"""How costs grow from n to 10 n, and how long Ctrl-C and a waiter wait."""

import multiprocessing
import signal
import tempfile
import time
import timeit
from collections.abc import Callable
from typing import Any

import method

import strideview as sv

FORK = multiprocessing.get_context("fork")


def timed(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=3))


def beside_windows(n: int) -> float:
    """One read, while another process holds n windows elsewhere on the memory."""
    image, (ours, theirs) = sv.zeros((n + 1, 64), "uint8", memory="shared"), FORK.Pipe()

    def hold() -> None:
        windows = [row.map("w") for row in image[1:]]
        theirs.send(len(windows))
        theirs.recv()

    (holder := FORK.Process(target=hold)).start()
    ours.recv()
    took = min(timeit.repeat(lambda: image[0, 3], number=100, repeat=20)) / 100
    ours.send(None)
    holder.join()
    return took


def readers(n: int) -> float:
    view = sv.zeros((64, 64))
    return timed(lambda: [view.map("r") for _ in range(n)])


def columns(n: int) -> float:
    matrix = sv.zeros((60, n), "uint8")
    return timed(lambda: [matrix[:: 2 + i % 2, i].map("w") for i in range(n)])


def shared_tiles(n: int) -> float:
    tiles = sv.zeros((n // 4, 160), "uint8", memory="shared").tiles((4, 10))
    return timed(lambda: [tile.map("w") for tile in tiles])


def tensors(n: int) -> float:
    rows = {str(i): row for i, row in enumerate(sv.zeros((n, 4), memory="shared"))}
    with tempfile.TemporaryDirectory() as folder:
        return timed(lambda: sv.save(f"{folder}/rows", rows))


GROWTH = {
    "one read beside another process's n windows": (beside_windows, 1600),
    "n readers of one view": (readers, 2000),
    "n disjoint columns, with two row steps": (columns, 1000),
    "n tiles of shared memory": (shared_tiles, 1600),
    "`save` of n rows of shared memory": (tensors, 2000),
}


def interruption(work: Callable[[], object]) -> float:
    """From a signal that comes 0.3 s into the work, until its exception is caught."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    due = time.perf_counter() + 0.3
    try:
        work()
        signal.pause()
    except KeyboardInterrupt:
        return time.perf_counter() - due
    raise AssertionError("the signal never came")


def turn(modes: str) -> float:
    """A writer's longest wait behind processes that loop over windows of 10 ms."""
    view, done = sv.zeros(8, memory="shared"), FORK.Event()

    def loop(mode: str) -> None:
        while not done.is_set():
            with view.map(mode, timeout=None):
                time.sleep(0.01)

    others = [FORK.Process(target=loop, args=[mode], daemon=True) for mode in modes]
    for other in others:
        other.start()
    waits = timeit.repeat(
        lambda: view.map("w", timeout=None).unmap(), lambda: time.sleep(0.05), number=1, repeat=20
    )
    done.set()
    return max(waits)


def main() -> None:
    rows = {}
    for name, (cost, n) in GROWTH.items():
        few, many = 1e6 * cost(n), 1e6 * cost(10 * n)
        rows[f"{name}, n = {n:,}"] = {"n, µs": few, "10 n, µs": many, "ratio": many / few}
    method.print_table("Work", rows, digits=1)

    big: Any = sv.zeros((1 << 16, 1 << 16), "uint8")
    waits = {
        "a writer behind two looping readers": turn("rr"),
        "behind a looping writer": turn("w"),
    }
    with tempfile.TemporaryDirectory() as folder:
        waits["Ctrl-C in a `save` of 4 GiB"] = interruption(
            lambda: sv.save(f"{folder}/a", {"a": big})
        )
    waits["in a `fill`"] = interruption(lambda: big.fill(1))
    waits["in `tiles`, of 16 million"] = interruption(lambda: big.tiles((16, 16)))
    method.print_table("Wait", {name: {"ms": 1e3 * wait} for name, wait in waits.items()}, digits=0)


if __name__ == "__main__":
    main()
