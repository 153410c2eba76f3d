"""Fused casts, and relayouts by name."""

from typing import Any

import method
import numpy as np
from method import Call

import strideview as sv

SCALE = np.array([0.0171, 0.0175, 0.0174], "float32")[:, None, None]
BIAS = np.array([-2.12, -2.04, -1.8], "float32")[:, None, None]


def fused(source: Any, dtype: str, scaled: bool) -> dict[str, float]:
    out = np.ones(source.shape, dtype)
    dst, src = sv.view(out), sv.view(source)
    factors = {"scale": sv.view(SCALE), "bias": sv.view(BIAS)} if scaled else {}

    def with_numpy() -> None:
        np.copyto(out, source * SCALE + BIAS if scaled else source, casting="unsafe")

    with_numpy()
    expected = out.tobytes()
    out.fill(1)
    sv.copyto(dst, src, **factors)
    if out.tobytes() != expected:
        raise SystemExit(f"strideview gave a wrong result for {dtype}")
    calls = {"strideview": lambda: sv.copyto(dst, src, **factors), "NumPy": with_numpy}
    return method.over_floor(method.race(method.floors(out.nbytes) | calls, rounds=4))


def against_copyto(named: Call, plain: Call, with_numpy: Call) -> dict[str, float]:
    calls = {"floor": plain, "`copy_from`": named, "NumPy": with_numpy}
    return method.over_floor(method.race(calls, rounds=9))


def blocked_channels() -> dict[str, float]:
    source = method.random_array((16, 64, 56, 56), "float32")
    blocks = source.reshape(16, 4, 16, 56, 56).transpose(0, 1, 3, 4, 2)
    out = np.ones(blocks.shape, "float32")
    src = sv.NamedView(source, "N, C, H, W")
    dst = sv.NamedView(out, sv.AxisMap("N, C / 16, H, W, C % 16", **src.axis_map.sizes))
    dst.copy_from(src)
    if not np.array_equal(out, blocks):
        raise SystemExit("strideview gave a wrong result for NCHW16c")
    pair = sv.view(out), sv.view(blocks)
    return against_copyto(
        lambda: dst.copy_from(src), lambda: sv.copyto(*pair), lambda: np.copyto(out, blocks)
    )


def ragged_tiles(dtype: str) -> dict[str, dict[str, float]]:
    """The plain copy moves the 33 whole bands of tiles, and then the ragged one."""
    image, out = method.random_array((1080, 1920), dtype), np.zeros((34, 60, 32, 32), dtype)
    rows, text = sv.NamedView(image, "H, W"), "H # 1088 / 32, W / 32, H # 1088 % 32, W % 32"
    tiles = sv.NamedView(out, sv.AxisMap(text, H=1080, W=1920))

    def padded() -> Any:
        return np.pad(image, ((0, 8), (0, 0))).reshape(34, 32, 60, 32).swapaxes(1, 2)

    tiles.copy_from(rows)
    if not np.array_equal(out, padded()):
        raise SystemExit("strideview gave a wrong result for ragged tiles")
    bands = sv.view(out).swapaxes(1, 2)
    pairs = [
        (bands[:33], sv.view(image[:1056]).reshape(33, 32, 60, 32)),
        (bands[33, :24], sv.view(image[1056:]).reshape(24, 60, 32)),
    ]
    return {
        f"{dtype} 1080 x 1920 to ragged 32 x 32 tiles": against_copyto(
            lambda: tiles.copy_from(rows),
            lambda: [sv.copyto(a, b) for a, b in pairs],
            lambda: np.copyto(out, padded()),
        ),
        f"{dtype} tiles back to rows": against_copyto(
            lambda: rows.copy_from(tiles),
            lambda: [sv.copyto(b, a) for a, b in pairs],
            lambda: np.copyto(image, out.swapaxes(1, 2).reshape(1088, 1920)[:1080]),
        ),
    }


def main() -> None:
    halves = ["float16", *["bfloat16"] * bool(method.optional("ml_dtypes"))]
    frames = method.random_array((8, 1080, 1920, 3), "uint8").transpose(0, 3, 1, 2)
    rows = {
        f"uint8 NHWC to normalised {t} NCHW": fused(frames, t, True) for t in ["float32", *halves]
    }
    for half in halves:
        for source, target in (("float32", half), (half, "float32")):
            matrix = method.random_array((4096, 4096), source).T
            rows[f"{source} to {target}, transposed"] = fused(matrix, target, False)
    method.print_table("Fused conversion", rows)
    rows = {"float32 NCHW to NCHW16c": blocked_channels()}
    method.print_table(
        "Against a plain `copyto`", rows | ragged_tiles("uint8") | ragged_tiles("float32")
    )


if __name__ == "__main__":
    main()
