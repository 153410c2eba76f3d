"""Seeded copies of shapes that are in no table, from 1 KB to 1 GB, to find the cliffs."""

import argparse
import functools
import math
import time
from typing import Any

import method
import numpy as np
from method import Call

import strideview as sv

DTYPES = ["u1", "u1", "i2", "f4", "f4", "f8", "c16"]


def random_case(rng: np.random.Generator, nbytes: int, powers_of_two: bool) -> tuple[str, Any]:
    """A view of about `nbytes`, with a description from which it can be made again."""

    def fit(length: float) -> int:
        return 1 << round(math.log2(length)) if powers_of_two else max(1, round(length))

    dtype, rank = np.dtype(rng.choice(DTYPES)), int(rng.integers(2, 9))
    # Half are images: one of their outer axes has 2 to 8 channels.
    channels = [fit(rng.integers(2, 9))] if rng.random() < 0.5 else []
    weights = rng.dirichlet([4] * (rank - len(channels)))
    left, lens = nbytes / dtype.itemsize / math.prod(channels), []
    for i, weight in enumerate(weights):
        lens.append(fit(left ** (weight / weights[i:].sum())))
        left = max(1, left / lens[-1])
    lens = [*lens, *channels] if rng.random() < 0.7 else [*channels, *lens]
    shape, index = [], []
    odd = rng.integers(rank, size=rng.integers(3))
    for axis, length in enumerate(lens):
        kind = rng.choice(["crop", "flip", "step"]) if axis in odd else "whole"
        kind = "flip" if kind == "step" and nbytes > 1 << 28 else kind
        shape.append({"crop": length + 1 + length // 16, "step": 2 * length}.get(kind, length))
        cuts = {"crop": np.s_[1 : length + 1], "flip": np.s_[::-1], "step": np.s_[::2]}
        index.append(cuts.get(kind, np.s_[:]))
    axes = rng.permutation(rank).tolist() if rng.random() < 0.8 else list(range(rank))
    start = int(rng.choice([0, 0, 1, dtype.itemsize]))
    memory = method.random_array([start + math.prod(shape) * dtype.itemsize], "u1") & 0x3F
    view = np.ndarray(shape, dtype, memory, start)[tuple(index)].transpose(axes)
    return f"{dtype} {view.shape}, strides {view.strides}, start {start}", view


@functools.cache
def others(large: bool) -> list[tuple[sv.View, sv.View]]:
    """More geometries than a thread remembers. Only large ones push out what trials have found."""
    rows = 20_000 if large else 32
    ends = [sv.zeros((64, rows), "u1") for _ in "ab"]
    return [(ends[0][:n].reshape(rows, n), ends[1][:n].T) for n in range(33, 65)]


def first_copy(call: Call, large: bool) -> float:
    """The call's best time when other copies have made strideview forget its geometry."""
    best = math.inf
    for _ in range(5):
        for pair in others(large):
            sv.copyto(*pair)
        start = time.perf_counter()
        call()
        best = min(best, time.perf_counter() - start)
    return best


def cold(view: Any) -> dict[str, float]:
    """Times over the floor, when all rotate through many buffers."""

    def calls() -> dict[str, Call]:
        offset, out = view.ctypes.data - view.base.ctypes.data, np.ones(view.shape, view.dtype)
        src = np.ndarray(view.shape, view.dtype, view.base.copy(), offset, view.strides)
        ours = functools.partial(sv.copyto, sv.view(out), sv.view(src))
        return {"cold": ours, "NumPy, cold": functools.partial(np.copyto, out, src)}

    sets = [calls() for _ in range(method.sets_for_cold(view.base.nbytes + view.nbytes))]
    every = method.floors(view.nbytes, cold=True) | method.in_rotation(sets)
    return method.over_floor(method.race(every, 3, 0.01, 0.015))


def measure(view: Any) -> dict[str, float]:
    out = np.ones(view.shape, view.dtype)
    dst, src = sv.view(out), sv.view(view)
    calls = {"strideview": lambda: sv.copyto(dst, src), "NumPy": lambda: np.copyto(out, view)}
    sv.copyto(dst, src)
    if not np.array_equal(out, view):
        raise SystemExit("strideview gave a wrong result")
    floors = method.floors(out.nbytes)
    if out.nbytes > 1 << 19:
        times = method.race(floors | calls, 5, 0.004, 0.015)
    else:
        # Small cases take many short turns, since the machine's speed changes within milliseconds.
        # PyTorch goes apart, as its idle threads would spin through the others' turns.
        alone = {"floor, one thread": floors.pop("floor, one thread")}
        times = method.race(floors, 5, 0.001, 0)
        time.sleep(0.02)
        times |= method.race(alone | calls, 30, 0.0007, 0)
    times["first"] = first_copy(calls["strideview"], out.nbytes >= 1 << 19)
    return method.over_floor(times)


def summary(ratios: list[dict[str, float]]) -> dict[str, float]:
    def mean(name: str) -> float:
        return method.geometric_mean(ratio[name] for ratio in ratios if name in ratio)

    return {
        "strideview": mean("strideview"),
        "worst": max(ratio["strideview"] for ratio in ratios),
        "first copy": mean("first"),
        "NumPy": mean("NumPy"),
        "worst against NumPy": max(ratio["strideview"] / ratio["NumPy"] for ratio in ratios),
    } | {name: mean(name) for name in ("cold", "NumPy, cold") if name in ratios[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=40, help="for each size up to 16 MB")
    parser.add_argument("--largest", type=int, default=30, help="as a power of two")
    parser.add_argument("--worst", type=int, default=5, help="how many of the worst to list")
    args = parser.parse_args()
    sizes = [(power, False) for power in range(10, args.largest + 1, 2)]
    sizes += [(power, True) for power in (16, 20, 26) if power <= args.largest]
    rows, cases = {}, {}
    for done, (power, powers_of_two) in enumerate(sizes):
        size = f"{1 << power % 10} {'KMG'[power // 10 - 1]}B" + ", powers of two" * powers_of_two
        method.progress(done, len(sizes), size)
        ratios = []
        for case in range(max(2, args.cases >> max(0, power - 25))):
            rng = np.random.default_rng([args.seed, power, case])
            name, view = random_case(rng, 1 << power, powers_of_two)
            is_cold = 20 <= power <= 28 and case < args.cases / 4
            ratios.append(measure(view) | (cold(view) if is_cold else {}))
            cases[f"{size}: {name}"] = ratios[-1]
        rows[size] = summary(ratios)
    method.print_table("Size", rows)
    for title, key in [
        ("Worst against the floor", lambda row: row["strideview"]),
        ("Worst against NumPy", lambda row: row["strideview"] / row["NumPy"]),
    ]:
        worst = sorted(cases, key=lambda name: -key(cases[name]))[: args.worst]
        method.print_table(title, {name: cases[name] for name in worst})


if __name__ == "__main__":
    main()
