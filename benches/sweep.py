"""Seeded copies of shapes that are in no table, from 1 KB to 1 GB, to find the cliffs."""

import argparse
import math
from typing import Any

import method
import numpy as np

import strideview as sv

DTYPES = ["u1", "u1", "i2", "f4", "f4", "f8", "c16"]


def random_case(rng: np.random.Generator, nbytes: int) -> tuple[str, Any]:
    """A view of about `nbytes`, with a description from which it can be made again."""
    dtype, rank = np.dtype(rng.choice(DTYPES)), int(rng.integers(2, 9))
    # Half are images: one of their outer axes has 2 to 8 channels.
    channels = [int(rng.integers(2, 9))] if rng.random() < 0.5 else []
    weights = rng.dirichlet([4] * (rank - len(channels)))
    left, lens = nbytes / dtype.itemsize / math.prod(channels), []
    for i, weight in enumerate(weights):
        lens.append(max(1, round(left ** (weight / weights[i:].sum()))))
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


def measure(view: Any) -> dict[str, float]:
    out = np.ones(view.shape, view.dtype)
    dst, src = sv.view(out), sv.view(view)
    calls = {"strideview": lambda: sv.copyto(dst, src), "NumPy": lambda: np.copyto(out, view)}
    sv.copyto(dst, src)
    if not np.array_equal(out, view):
        raise SystemExit("strideview gave a wrong result")
    large = out.nbytes > 1 << 18
    floors = method.floors(out.nbytes)
    # Small cases take many short turns, since the machine's speed changes within milliseconds.
    turns = (5, 0.004, 0.015) if large else (30, 0.0007, 0)
    return method.over_floor(method.race(floors | calls, *turns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=40, help="for each size up to 16 MB")
    parser.add_argument("--largest", type=int, default=30, help="as a power of two")
    parser.add_argument("--worst", type=int, default=5, help="how many of the worst to list")
    args = parser.parse_args()
    powers, rows, cases = range(10, args.largest + 1, 2), {}, {}
    for done, power in enumerate(powers):
        size = f"{1 << power % 10} {'KMG'[power // 10 - 1]}B"
        method.progress(done, len(powers), size)
        ratios = []
        for case in range(max(2, args.cases >> max(0, power - 25))):
            name, view = random_case(np.random.default_rng([args.seed, power, case]), 1 << power)
            ratios.append(measure(view))
            cases[f"{size}: {name}"] = ratios[-1]
        ours = [ratio["strideview"] for ratio in ratios]
        rows[size] = {
            "strideview": method.geometric_mean(ours),
            "worst": max(ours),
            "NumPy": method.geometric_mean(ratio["NumPy"] for ratio in ratios),
            "worst against NumPy": max(r["strideview"] / r["NumPy"] for r in ratios),
        }
    method.print_table("Size", rows)
    for title, key in [
        ("Worst against the floor", lambda row: row["strideview"]),
        ("Worst against NumPy", lambda row: row["strideview"] / row["NumPy"]),
    ]:
        worst = sorted(cases, key=lambda name: -key(cases[name]))[: args.worst]
        method.print_table(title, {name: cases[name] for name in worst})


if __name__ == "__main__":
    main()
