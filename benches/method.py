"""How everything here is timed: in turns, within one run, keeping the best."""

import importlib
import itertools
import math
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import strideview as sv

Call = Callable[[], object]


def optional(name: str) -> Any:
    """A peer's module, or None if it is not installed."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def random_array(shape: Sequence[int], dtype: Any, seed: int = 0) -> Any:
    """Random finite values, with every page touched."""
    size = math.prod(shape)
    block = np.random.default_rng(seed).integers(0, 251, min(size, 1_000_003)).astype(dtype)
    return np.resize(block, size).reshape(shape).copy()


def race(
    calls: dict[str, Call],
    rounds: int = 5,
    turn: float = 0.03,
    pause: float = 0.02,
    of: Callable[[list[float]], float] = min,
) -> dict[str, float]:
    """Each call's seconds in its best turn, where a turn's figure is `of` its times.

    The pause lets idle threads stop spinning.
    """
    best = dict.fromkeys(calls, math.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(pause)
            end, repeats, times = time.perf_counter() + turn, 1, []
            while (start := time.perf_counter()) < end:
                for _ in range(repeats):
                    call()
                took = time.perf_counter() - start
                times.append(took / repeats)
                # Quick calls are timed in batches, so that the clock's own cost drops out.
                repeats *= 2 if took < 1e-4 else 1
            best[name] = min(best[name], of(times))
    return best


def sets_for_cold(nbytes: int) -> int:
    """How many sets of buffers, of `nbytes` each, take five times the last cache. At least two."""
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    last = max((int(size.read_text().strip("K\n")) << 10 for size in sizes), default=32 << 20)
    return max(2, math.ceil(5 * last / nbytes))


def in_rotation(sets: Sequence[dict[str, Call]]) -> dict[str, Call]:
    """Calls that each go on to the next set's. They share a turn, so none finds a warm one."""
    turns = itertools.cycle(sets)
    return {name: lambda name=name: next(turns)[name]() for name in sets[0]}


def floors(nbytes: int, cold: bool = False) -> dict[str, Call]:
    """Plain copies of that many bytes: on one thread, and on all if PyTorch is installed."""
    if cold:
        return in_rotation([floors(nbytes) for _ in range(sets_for_cold(2 * nbytes))])
    # Both start where NumPy's large arrays do in a page. At some other distances `memcpy` is five
    # times slower, which would flatter every contender.
    memories = random_array([nbytes + 4096], "uint8"), np.ones(nbytes + 4096, "uint8")
    src, out = (memory[(16 - memory.ctypes.data) % 4096 :][:nbytes] for memory in memories)
    return plain_copies(out, src)


def plain_copies(out: Any, src: Any) -> dict[str, Call]:
    calls: dict[str, Call] = {"floor, one thread": lambda: np.copyto(out, src)}
    if torch := optional("torch"):
        word = torch.int32 if out.nbytes % 4 == 0 else torch.uint8
        tensors = [torch.from_numpy(array).view(word) for array in (out, src)]
        calls["floor, all threads"] = lambda: tensors[0].copy_(tensors[1])
    return calls


def over_floor(times: dict[str, float]) -> dict[str, float]:
    """The other times as multiples of the fastest floor."""
    floor = min(took for name, took in times.items() if name.startswith("floor"))
    return {name: took / floor for name, took in times.items() if not name.startswith("floor")}


def on_one_thread(call: Call) -> Call:
    threads = sv.get_num_threads()

    def limited() -> None:
        sv.set_num_threads(1)
        call()
        sv.set_num_threads(threads)

    return limited


def progress(done: int, total: int, what: str) -> None:
    print(f"[{done + 1}/{total}] {what}", file=sys.stderr, flush=True)


def geometric_mean(values: Iterable[float]) -> float:
    logs = [math.log(value) for value in values]
    return math.exp(sum(logs) / len(logs))


def print_table(title: str, rows: dict[str, dict[str, float]], digits: int = 2) -> None:
    """Prints Markdown, with a blank where a contender cannot do the job."""
    columns = list(dict.fromkeys(name for row in rows.values() for name in row))
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for name, row in rows.items():
        cells = (f"{row[column]:.{digits}f}" if column in row else "" for column in columns)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def pyplot() -> Any:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    return plt


def save_chart(figure: Any, path: str) -> None:
    figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)
