"""Batches beside NumPy, PyTorch and OpenCV.  python benches/batches.py [part of a name]"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from method import Call, floors, optional, over_floor, print_table, race, random_array

import strideview as sv

torch, cv2 = optional("torch"), optional("cv2")
rng = np.random.default_rng(0)

Case = tuple[Any, dict[str, Call]]
"""The output, and the calls that write it. The first is strideview's."""

NEW = "into new memory"


def tensors(*arrays: Any) -> list[Any]:
    return [torch.from_numpy(array) for array in arrays] if torch else [None] * len(arrays)


def join(name: str, shapes: list[tuple[int, ...]], dtype: str, axis: int) -> Case:
    arrays = [random_array(shape, dtype, i % 4) for i, shape in enumerate(shapes)]
    ours, numpys = getattr(sv, name), getattr(np, name)
    out = numpys(arrays, axis)
    result, *sources = tensors(out, *arrays)
    calls: dict[str, Call] = {
        "strideview": lambda: ours(arrays, axis, out=out),
        NEW: lambda: ours(arrays, axis),
        "NumPy": lambda: numpys(arrays, axis, out=out),
        "PyTorch": lambda: getattr(torch, name)(sources, axis, out=result),
    }
    if axis == -1 and out.ndim == 3 and len(arrays) <= 4:
        calls["OpenCV"] = lambda: cv2.merge(arrays, out)
    return out, calls


def crops(count: int, side: int, dtype: str) -> Case:
    photo = random_array((1080, 1920, 3), "uint8")
    corners = rng.integers(0, [1080 - side, 1920 - side], (count, 2))
    arrays = [photo[y : y + side, x : x + side] for y, x in corners]
    out = np.empty((count, 3, side, side), dtype)
    scale, bias = np.float32([0.5, 0.25, 0.125]), np.float32([-1, -2, -3])
    nhwc, (result, a, b, *sources) = out.transpose(0, 2, 3, 1), tensors(out, scale, bias, *arrays)

    def numpy() -> None:
        np.stack(arrays, out=nhwc)
        np.add(np.multiply(out, scale[:, None, None], out), bias[:, None, None], out)

    def pytorch() -> None:
        result.copy_(torch.stack(sources).permute(0, 3, 1, 2))
        result.mul_(a[:, None, None]).add_(b[:, None, None])

    return out, {
        "strideview": lambda: sv.stack(arrays, out=nhwc, scale=scale, bias=bias),
        "NumPy": numpy,
        "PyTorch": pytorch,
    }


def ragged(count: int, longest: int, dtype: str, axis: int) -> Case:
    arrays = [rng.integers(1, 99, n).astype(dtype) for n in rng.integers(16, longest + 1, count)]
    out = sv.stack(arrays, axis, pad=0).numpy()
    rows, (result, *sources) = out.T if axis else out, tensors(out, *arrays)

    def numpy() -> None:
        out.fill(0)
        for row, array in zip(rows, arrays, strict=True):
            row[: len(array)] = array

    return out, {
        "strideview": lambda: sv.stack(arrays, axis, pad=0, out=out),
        NEW: lambda: sv.stack(arrays, axis, pad=0),
        "NumPy": numpy,
        "PyTorch": lambda: result.copy_(torch.nn.utils.rnn.pad_sequence(sources, not axis)),
    }


def take(count: int, shape: tuple[int, ...], dtype: str, axis: int = 0, to: str = "") -> Case:
    x, indices = random_array(shape, dtype), rng.integers(0, shape[axis], count)
    out = x.take(indices, axis).astype(to or dtype)
    result, table, picks = tensors(out, x, indices)
    calls: dict[str, Call] = {
        "strideview": lambda: sv.take(x, indices, axis, out=out),
        NEW: lambda: sv.take(x, indices, axis, dtype=out.dtype if to else None),
        # NumPy buffers `out` unless the mode is this one.
        "NumPy": lambda: x.take(indices, axis, out, "clip"),
        "PyTorch": lambda: torch.index_select(table, axis, picks, out=result),
    }
    if to:
        calls["NumPy"] = lambda: np.copyto(out, x.take(indices, axis))
        calls["PyTorch"] = lambda: result.copy_(torch.index_select(table, axis, picks))
    return out, calls


def assign(count: int, shape: tuple[int, ...], dtype: str) -> Case:
    x, rows = random_array(shape, dtype), random_array((count, *shape[1:]), dtype)
    indices, view = rng.permutation(shape[0])[:count], sv.view(x)
    table, picks, source = tensors(x, indices, rows)
    return rows, {
        "strideview": lambda: view.__setitem__(indices, rows),
        "NumPy": lambda: x.__setitem__(indices, rows),
        "PyTorch": lambda: table.index_copy_(0, picks, source),
    }


def pad(shape: tuple[int, ...], dtype: str, width: int, mode: Any) -> Case:
    x, widths = random_array(shape, dtype), [(width, width)] * 2 + [(0, 0)] * (len(shape) - 2)
    out = np.pad(x, widths, mode)
    border = {"constant": 0, "edge": 1, "reflect": 4}[mode]
    return out, {
        "strideview": lambda: sv.pad(x, widths, mode, out=out),
        NEW: lambda: sv.pad(x, widths, mode),
        "NumPy": lambda: np.pad(x, widths, mode),
        "OpenCV": lambda: cv2.copyMakeBorder(x, *[width] * 4, border, out),
    }


HD, M = (1080, 1920), 1 << 20
LARGE: dict[str, Callable[[], Case]] = {
    "stack 64 crops to normalised float32 NCHW": lambda: crops(64, 224, "f4"),
    "stack 500 crops of 32 x 32 to normalised float16": lambda: crops(500, 32, "f2"),
    "stack 256 of uint8 (224, 224, 3)": lambda: join("stack", [(224, 224, 3)] * 256, "u1", 0),
    "stack 3 planes of uint8 1080p, axis -1": lambda: join("stack", [HD] * 3, "u1", -1),
    "stack 2 planes of int16 1080p, axis -1": lambda: join("stack", [HD] * 2, "i2", -1),
    "stack 32 of float32 (250000,), axis 1": lambda: join("stack", [(250_000,)] * 32, "f4", 1),
    "stack 1,000 of float64 (3000,), axis 1": lambda: join("stack", [(3000,)] * 1000, "f8", 1),
    "concatenate RGB and alpha, 1080p": lambda: join("concatenate", [(*HD, 3), (*HD, 1)], "u1", -1),
    "concatenate float32 columns: 3, 1 and 7": lambda: join(
        "concatenate", [(300_000, n) for n in (3, 1, 7)], "f4", 1
    ),
    "concatenate float16 heads, axis 1": lambda: join(
        "concatenate", [(32, 1000, 128), (32, 1, 128)], "f2", 1
    ),
    "pad 1,024 int64 sequences of 16 to 511": lambda: ragged(1024, 511, "i8", 0),
    "pad 256 float32 sequences of 16 to 4,000, axis 1": lambda: ragged(256, 4000, "f4", 1),
    "take 65,536 rows of float32 (1M, 128)": lambda: take(65_536, (M, 128), "f4"),
    "take 1M rows of float32 (8M, 8)": lambda: take(M, (8 * M, 8), "f4"),
    "take 1M of float32 (8M,)": lambda: take(M, (8 * M,), "f4"),
    "take 512 of uint8 (20000, 4, 84, 84)": lambda: take(512, (20_000, 4, 84, 84), "u1"),
    "take 8,192 rows of float16 (50000, 768) as float32": lambda: take(
        8192, (50_000, 768), "f2", to="f4"
    ),
    "take 1,024 columns of float16 (4096, 4096)": lambda: take(1024, (4096, 4096), "f2", 1),
    "assign 65,536 rows of float32 (1M, 128)": lambda: assign(65_536, (M, 128), "f4"),
    "reflect-pad 1080p RGB by 32": lambda: pad((*HD, 3), "u1", 32, "reflect"),
    "zero-pad float32 (2000, 2000) by 3": lambda: pad((2000, 2000), "f4", 3, "constant"),
}
SMALL: dict[str, Callable[[], Case]] = {
    "stack 3 of float32 (64,)": lambda: join("stack", [(64,)] * 3, "f4", 0),
    "concatenate 2 of float32 (64,)": lambda: join("concatenate", [(64,)] * 2, "f4", 0),
    "concatenate 16 of float32 (8, 8), axis 1": lambda: join("concatenate", [(8, 8)] * 16, "f4", 1),
    "take 8 rows of float32 (100, 16)": lambda: take(8, (100, 16), "f4"),
    "take 256 rows of float32 (10000, 64)": lambda: take(256, (10_000, 64), "f4"),
    "assign 8 rows of float32 (100, 16)": lambda: assign(8, (100, 16), "f4"),
    "edge-pad uint8 (28, 28) by 2": lambda: pad((28, 28), "u1", 2, "edge"),
}


def timed(
    cases: dict[str, Callable[[], Case]], floor: bool
) -> Iterator[tuple[str, dict[str, float]]]:
    missing = {name for name, module in [("PyTorch", torch), ("OpenCV", cv2)] if not module}
    for name, make in cases.items():
        if WANTED in name:
            out, calls = make()
            calls = {peer: call for peer, call in calls.items() if peer not in missing}
            calls["NumPy"]()
            expected = out.copy()
            calls["strideview"]()
            assert np.array_equal(out, expected), name
            yield name, race(calls | (floors(out.nbytes) if floor else {}))


def per_source(count: int, as_tensors: bool) -> dict[str, float]:
    arrays, out = [np.ones(64, "f4") for _ in range(count)], np.empty((count, 64), "f4")
    result, *sources = tensors(out, *arrays)
    calls: dict[str, Call] = {
        "strideview": lambda: sv.stack(sources if as_tensors else arrays, out=out)
    }
    if not as_tensors:
        calls["NumPy"] = lambda: np.stack(arrays, out=out)
    if torch:
        calls["PyTorch"] = lambda: torch.stack(sources, out=result)
    return {peer: 1e9 * took / count for peer, took in race(calls, 3).items()}


if __name__ == "__main__":
    WANTED = sys.argv[1] if len(sys.argv) > 1 else ""
    print_table("Times the floor", {name: over_floor(t) for name, t in timed(LARGE, True)})
    small = {
        name: {peer: 1e9 * t for peer, t in times.items()} for name, times in timed(SMALL, False)
    }
    print_table("Small batches, ns", small, 0)
    rows = {f"{count:,} ndarrays": (count, False) for count in (4096, 100_000, 1_000_000)}
    rows |= {"4,096 tensors": (4096, True)} if torch else {}
    rows = {name: row for name, row in rows.items() if WANTED in name}
    print_table(
        "Stacking float32 (64,), ns a source",
        {name: per_source(*row) for name, row in rows.items()},
        0,
    )
