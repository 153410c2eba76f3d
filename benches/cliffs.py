"""Each kind of layout change from 1 to 128 MB, hot and cold, so that a cliff can be seen."""

import argparse
import functools
import itertools
import math
import os
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import method
import numpy as np
from method import Call

import strideview as sv

SIZES = [round(128e6 ** (i / 12) * 1e6 ** (1 - i / 12)) for i in range(13)]
FRAMES_AND_WEIGHTS = (3e6, 40e6)


def copying(out: sv.View, src: sv.View) -> Call:
    return functools.partial(sv.copyto, out, src)


def normalising(out: sv.View, src: sv.View) -> Call:
    return functools.partial(sv.copyto, out, src, scale=1 / 255, bias=-0.5)


def stacking(out: sv.View, src: sv.View) -> Call:
    return functools.partial(sv.stack, list(src), out=out)


def taking(out: sv.View, src: sv.View) -> Call:
    return functools.partial(
        sv.take, src, np.random.default_rng(0).permutation(len(src)), 0, out=out
    )


class Kind(NamedTuple):
    """`source.transpose(axes)[index]` as `to`. A float in `shape` is a length that grows in that
    proportion."""

    dtype: str
    shape: tuple[float, ...]
    axes: tuple[int, ...]
    index: Any = ...
    to: str | None = None
    job: Callable[[sv.View, sv.View], Call] = copying

    def sized(self, nbytes: int) -> tuple[int, ...]:
        """The shape whose result has about `nbytes`."""
        left = nbytes / sv.DType(self.to or self.dtype).itemsize / math.prod(self.shape)
        lens, growing = [], sum(isinstance(n, float) for n in self.shape)
        for n in self.shape:
            lens.append(max(1, round(n * left ** (1 / growing))) if isinstance(n, float) else n)
            left, growing = left * n / lens[-1], growing - isinstance(n, float)
        return tuple(int(n) for n in lens)


MIRROR = np.s_[:, ::-1]
LAYOUTS = {
    "transpose, bytes": Kind("uint8", (3.0, 4.0), (1, 0)),
    "transpose, 16-bit": Kind("int16", (3.0, 8.0), (1, 0)),
    "transpose, 32-bit": Kind("float32", (1.0, 1.0), (1, 0)),
    "transpose, 64-bit": Kind("float64", (5.0, 4.0), (1, 0)),
    "transpose, rows of 16 KiB": Kind("float32", (1.0, 4096), (1, 0)),
    "transpose, to rows of 8 KiB": Kind("int16", (4096, 1.0), (1, 0)),
    "rotate RGB": Kind("uint8", (9.0, 16.0, 3), (1, 0, 2), MIRROR),
    "mirror RGB": Kind("uint8", (9.0, 16.0, 3), (0, 1, 2), MIRROR),
    "HWC to CHW": Kind("uint8", (9.0, 16.0, 3), (2, 0, 1)),
    "CHW to HWC, 16-bit": Kind("uint16", (3, 3.0, 4.0), (1, 2, 0)),
    "NCHW to NHWC": Kind("float32", (1.0, 96, 48, 48), (0, 2, 3, 1)),
    "attention heads": Kind("float16", (2, 1.0, 16, 64), (0, 2, 1, 3)),
    "attention keys": Kind("float16", (4, 1.0, 8, 128), (0, 2, 3, 1)),
    "volume, C to F": Kind("float32", (5.0, 6.0, 5.0), (2, 1, 0)),
}
JOBS = {
    "normalise to CHW": Kind("uint8", (9.0, 16.0, 3), (2, 0, 1), to="float32", job=normalising),
    "cast to bfloat16": Kind("float32", (1.0, 1.0), (0, 1), to="bfloat16"),
    "cast to float32, transposed": Kind("float16", (1.0, 1.0), (1, 0), to="float32"),
    "stack": Kind("uint8", (1.0, 224, 224, 3), (0, 1, 2, 3), job=stacking),
    "stack, to CHW": Kind("uint8", (1.0, 224, 224, 3), (0, 3, 1, 2), job=stacking),
    "stack, transposed": Kind("float32", (4, 1.0, 1.0), (0, 2, 1), job=stacking),
    "take rows": Kind("float32", (1.0, 768), (0, 1), job=taking),
}
GROUPS = {"Layout changes": LAYOUTS, "Conversions and batches": JOBS}


@functools.cache
def pool(side: str) -> Any:
    """Memory for enough sources, or enough results, to rotate through."""
    largest = 2 * SIZES[-1] + (1 << 20)
    return method.random_array([method.sets_for_cold(largest) * largest], "uint8") & 0x3F


def carved(side: str, number: int, shape: tuple[int, ...], dtype: str) -> sv.View:
    pages = math.prod(shape) * sv.DType(dtype).itemsize // 4096 + 1
    return sv.view(pool(side), dtype, shape, offset=number * pages * 4096)


def call_of(kind: Kind, nbytes: int, number: int = 0) -> tuple[Call, sv.View, sv.View]:
    src = carved("source", number, kind.sized(nbytes), kind.dtype).transpose(kind.axes)[kind.index]
    out = carved("result", number, src.shape, kind.to or kind.dtype)
    return kind.job(out, src), out, src


def measure(kind: Kind, nbytes: int, cold: bool, rounds: int) -> tuple[float, float]:
    """The job's seconds, and those as a multiple of the floor."""
    call, out, src = call_of(kind, nbytes)
    call()
    if kind.job in (copying, stacking) and not kind.to:
        np.testing.assert_array_equal(out.numpy()[::17], src.numpy()[::17])
    sets = range(method.sets_for_cold(2 * out.nbytes) if cold else 1)

    def calls(number: int) -> dict[str, Call]:
        ends = (
            carved(side, number, (out.nbytes,), "uint8").numpy() for side in ("result", "source")
        )
        return method.plain_copies(*ends) | {"ours": call_of(kind, nbytes, number)[0]}

    times = method.race(method.in_rotation([calls(n) for n in sets]), rounds, of=statistics.median)
    return times["ours"], method.over_floor(times)["ours"]


def saving(nbytes: int, folder: Path, rounds: int) -> dict[str, float]:
    """Saving a matrix as it is, transposed, and cast, as multiples of writing its bytes."""
    matrix = carved("source", 0, LAYOUTS["transpose, 32-bit"].sized(nbytes), "float32")
    path = folder / "matrix.safetensors"

    def write() -> None:
        with open(folder / "plain", "wb") as file:
            file.write(matrix)
            file.flush()
            os.fsync(file.fileno())

    calls = {
        "floor": write,
        "save": lambda: sv.save(path, {"a": matrix}),
        "save, transposed": lambda: sv.save(path, {"a": matrix.T}),
        "save as bfloat16": lambda: sv.save(path, {"a": matrix}, dtype="bfloat16"),
    }
    return method.over_floor(method.race(calls, rounds, pause=0, of=statistics.median))


Table = dict[str, dict[int, float]]


def report(title: str, ratios: Table, seconds: Table) -> None:
    rows = {k: {f"{n / 1e6:.3g}": x for n, x in row.items()} for k, row in ratios.items()}
    method.print_table(f"{title}, by MB", rows)
    low, high = FRAMES_AND_WEIGHTS
    cases = [(x, k, n) for k, row in ratios.items() for n, x in row.items() if low <= n <= high]
    mean, (worst, kind, nbytes) = method.geometric_mean(x for x, _, _ in cases), max(cases)
    print(f"\nFrom 3 to 40 MB the mean is {mean:.2f}, and the worst {worst:.2f}", end=" ")
    print(f"({kind}, {nbytes / 1e6:.2g} MB).")
    for kind, row in seconds.items():
        for (nbytes, took), (_, larger) in itertools.pairwise(row.items()):
            if took > larger:
                print(
                    f"{kind}: {nbytes / 1e6:.2g} MB takes {took / larger:.2f} times the next size."
                )


def draw(tables: dict[str, Table], path: str) -> None:
    plt = method.pyplot()
    kinds = list(tables["hot"])
    figure, grid = plt.subplots(
        -(-len(kinds) // 4), 4, figsize=(9, 9), sharex=True, sharey=True, layout="constrained"
    )
    for axes, kind in itertools.zip_longest(grid.flat, kinds):
        if kind is None:
            axes.set_visible(False)
            continue
        for name, table in tables.items():
            axes.plot([n / 1e6 for n in table[kind]], table[kind].values(), ".-", label=name)
        axes.axhline(1, color="grey", linewidth=1)
        axes.set(title=kind, xscale="log", ylim=(0, 6))
        axes.set_xticks([1, 10, 100], ["1", "10", "100"])
        axes.grid(alpha=0.3)
    figure.legend(
        handles=grid.flat[0].lines[:2], loc="outside upper center", ncols=2, frameon=False
    )
    figure.supxlabel("MB written")
    figure.supylabel("time, as a multiple of a plain copy (lower is better)")
    method.save_chart(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only kinds whose names contain one of these")
    parser.add_argument("--chart", help="draw the tables to this file")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    def is_wanted(name: str) -> bool:
        return any(part in name for part in args.names or [""])

    tables: dict[str, Table] = {"hot": {}, "cold": {}}
    for (title, group), state in itertools.product(GROUPS.items(), tables):
        kinds = {name: kind for name, kind in group.items() if is_wanted(name)}
        ratios: Table = {name: {} for name in kinds}
        seconds: Table = {name: {} for name in kinds}
        for done, (name, kind) in enumerate(kinds.items()):
            method.progress(done, len(kinds), f"{name}, {state}")
            for n in SIZES:
                seconds[name][n], ratios[name][n] = measure(kind, n, state == "cold", args.rounds)
        if kinds:
            report(f"{title}, {state}", ratios, seconds)
        tables[state] |= ratios
    if is_wanted("save"):
        with tempfile.TemporaryDirectory() as folder:
            columns = {n: saving(n, Path(folder), args.rounds) for n in SIZES}
        saves = {name: {n: columns[n][name] for n in SIZES} for name in columns[SIZES[0]]}
        report("Saving", saves, {})
    if args.chart:
        draw(tables, args.chart)


if __name__ == "__main__":
    main()
