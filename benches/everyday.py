"""Every public operation that NumPy also has, beside NumPy's, over sizes, dtypes and memories.

python benches/everyday.py [--all] [part of a name]
"""

import argparse
import os
import tempfile
import timeit
from collections.abc import Iterator
from typing import Any

import method
import numpy as np

import strideview as sv

# In each statement `x` and `y` are matrices, `flat` is `x` with one axis, `narrow` is `x` with four
# columns, and `xp` is the library. One statement serves both libraries unless there are two.
ANY_SIZE: dict[str, str | tuple[str, str]] = {
    "view an ndarray": ("sv.view(array)", "array.view()"),
    "slice": "x[1:, ::2]",
    "row": "x[1]",
    "transpose": "x.T",
    "swapaxes": "x.swapaxes(0, 1)",
    "moveaxis": ("x.moveaxis(0, 1)", "np.moveaxis(x, 0, 1)"),
    "flip": ("x.flip(0)", "np.flip(x, 0)"),
    "squeeze": "x.squeeze()",
    "reshape": "x.reshape(-1)",
    "diagonal": "x.diagonal()",
    "broadcast": ("x.broadcast_to((2, *x.shape))", "np.broadcast_to(x, (2, *x.shape))"),
    "shape and dtype": "x.shape, x.dtype",
    "shares_memory": "xp.shares_memory(x, y)",
    "read an element": "x[1, 1]",
    "write an element": "x[1, 1] = value",
    "ascontiguousarray of a contiguous ndarray": "xp.ascontiguousarray(array)",
}
BY_SIZE: dict[str, str | tuple[str, str]] = {
    "empty": "xp.empty(shape, dtype)",
    "zeros": "xp.zeros(shape, dtype)",
    "copy": "x.copy()",
    "copy transposed": "x.T.copy()",
    "copyto": "xp.copyto(y, x)",
    "copyto of ndarrays": "xp.copyto(other, array)",
    "assign": "y[...] = x",
    "assign a broadcast row": "y[...] = x[0]",
    "assign a broadcast column": "y[...] = x[:, :1]",
    "assign every other": "y[:, ::2] = x[:, ::2]",
    "assign reversed": "y[...] = x[::-1, ::-1]",
    "fill": "y[...] = value",
    "fill a column": "narrow[:, 0] = value",
    "fill three columns": "narrow[:, :3] = value",
    "shift": "flat[:-1] = flat[1:]",
    "shift rows": "x[1:, :-1] = x[:-1, 1:]",
    "flip in place": "x[...] = x[::-1]",
    "transpose in place": "x[...] = x.T",
    "tobytes": "x.tobytes()",
    "tobytes transposed": "x.T.tobytes()",
    "ascontiguousarray transposed": "xp.ascontiguousarray(array.T)",
    "stack": "xp.stack((array, other))",
    "concatenate": "xp.concatenate((array, other), 1)",
    "take": ("sv.take(x, picks, 0)", "x.take(picks, 0)"),
    "assign by indices": "y[picks] = x",
    "pad": "xp.pad(x, 1, 'edge')",
}
BY_ELEMENT: dict[str, str | tuple[str, str]] = {
    "tolist": "x.tolist()",
    "iterate over scalars": "for _ in flat: pass",
    "iterate over rows": "for _ in x: pass",
}
RECORD = np.dtype([("id", "i4"), ("x", "f4"), ("t", "f8")])
DTYPES = [np.dtype(name) for name in ("u1", "f4", "M8[ns]", RECORD)]
NUMBERS = ["?", "u1", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", ">f4", "M8[ns]"]
SIDES = [4, 32, 256, 2048]

Case = tuple[str, str, tuple[str, str], dict[str, Any], dict[str, Any]]
"""The operation, its setting, the two statements, and each one's names."""


def names(side: int, dtype: np.dtype[Any], memory: str, folder: str) -> list[dict[str, Any]]:
    shape = (side, side)
    array, other = (method.random_array(shape, "u1", seed).astype(dtype) for seed in (0, 1))
    if memory == "file":
        x, y = (sv.map_file(os.path.join(folder, n), dtype, shape, mode="w+") for n in "xy")
    else:
        x, y = (sv.zeros(shape, dtype, memory=memory) for _ in "xy")
    x[...], y[...] = array, other
    value = (1, 2.0, 3.0) if dtype.names else array[0, 0] if dtype.kind == "M" else 1
    shared = {"np": np, "sv": sv, "array": array, "other": other, "shape": shape, "dtype": dtype}
    shared |= {"value": value, "picks": np.random.default_rng(0).permutation(side)}
    return [
        shared | {"xp": xp, "x": x, "y": y, "flat": x.reshape(-1), "narrow": x.reshape(-1, 4)}
        for xp, x, y in [(sv, x, y), (np, x.numpy(), y.numpy())]
    ]


def cases(folder: str) -> Iterator[Case]:
    settings = [(dtype, "heap") for dtype in DTYPES]
    for dtype, memory in [*settings, (DTYPES[1], "shared"), (DTYPES[1], "file")]:
        for side in SIDES:
            ours, theirs = names(side, dtype, memory, folder)
            setting = f"{side} x {side} {'record' if dtype.names else dtype}, {memory}"
            table = BY_SIZE | (ANY_SIZE | BY_ELEMENT if side == SIDES[1] else {})
            for name, code in table.items():
                if memory == "heap" or "array" not in str(code):
                    pair = (code, code) if isinstance(code, str) else code
                    yield name, setting, pair, ours, theirs
    for source in NUMBERS:
        for target in NUMBERS:
            x = method.random_array([1 << 14], "u1").astype(source)
            y, code = np.zeros(x.shape, target), "xp.copyto(y, x, casting='unsafe')"
            if source[0] != "c" or target[0] == "c":
                ours = {"xp": sv, "x": sv.view(x), "y": sv.view(y)}
                setting = f"16,384 {x.dtype} to {y.dtype}"
                yield "cast", setting, (code, code), ours, {"xp": np, "x": x, "y": y}


def nanoseconds(pair: tuple[str, str], *spaces: dict[str, Any]) -> list[float]:
    timers = [timeit.Timer(code, globals=space) for code, space in zip(pair, spaces, strict=True)]
    once = [min(timer.repeat(2, 1)) for timer in timers]
    counts = [max(1, int(1e-3 / took)) for took in once]
    rounds = [
        [timer.timeit(count) / count * 1e9 for timer, count in zip(timers, counts, strict=True)]
        for _ in range(7 if max(once) < 5e-3 else 2)
    ]
    return [min(times) for times in zip(*rounds, strict=True)]


def is_behind(row: dict[str, float]) -> bool:
    return row["strideview, ns"] > max(1.2 * row["NumPy, ns"], row["NumPy, ns"] + 100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="", help="only cases whose names contain this")
    parser.add_argument("--all", action="store_true", help="list every case that is behind")
    args = parser.parse_args()
    found: dict[str, dict[str, dict[str, float]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, setting, pair, *spaces in cases(folder):
            if args.name in f"{name}: {setting}":
                ours, theirs = nanoseconds(pair, *spaces)
                row = {"strideview, ns": ours, "NumPy, ns": theirs, "%": 100 * ours / theirs}
                found.setdefault(name, {})[setting] = row
    listed = {}
    for name, rows in found.items():
        behind = sorted((s for s in rows if is_behind(rows[s])), key=lambda s: -rows[s]["%"])
        for setting in behind if args.all else behind[:1]:
            listed[f"{name} ({len(behind)} of {len(rows)}): {setting}"] = rows[setting]
    every = [row for rows in found.values() for row in rows.values()]
    method.print_table("Behind NumPy: the worst case of each operation", listed, 0)
    mean = method.geometric_mean(row["%"] for row in every)
    print(f"\n{sum(map(is_behind, every))} of {len(every)} are behind. The mean is {mean:.0f}%.")


if __name__ == "__main__":
    main()
