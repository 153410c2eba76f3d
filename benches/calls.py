"""What small calls cost from Python, beside NumPy's."""

import timeit

import method
import numpy as np

import strideview as sv

# Each is strideview's statement and NumPy's.
GEOMETRY = {
    "slicing, `[1:30, ::2, 5]`": ("v[1:30, ::2, 5]", "a[1:30, ::2, 5]"),
    "indexing, `[3]`": ("v[3]", "a[3]"),
    "transpose": ("v.transpose(2, 0, 1)", "a.transpose(2, 0, 1)"),
    "reshape": ("v.reshape(8192, 256)", "a.reshape(8192, 256)"),
    "reinterpret": ("v.reinterpret('int32')", "a.view('int32')"),
    "`shares_memory`": ("sv.shares_memory(v_left, v_right)", "np.shares_memory(left, right)"),
}
OTHERS = {
    "`shares_memory` of ndarrays": (
        "sv.shares_memory(left, right)",
        "np.shares_memory(left, right)",
    ),
    "broadcast": ("v.broadcast_to((2, 64, 128, 256))", "np.broadcast_to(a, (2, 64, 128, 256))"),
    "8 x 8 transposed `copyto`": ("sv.copyto(v_out, v_small)", "np.copyto(out, small)"),
    "`map` and `unmap`, against slicing": ("tile.map('w').unmap()", "a[1:30, ::2, 5]"),
}


def nanoseconds(statements: list[str], names: dict[str, object]) -> list[float]:
    timers = [timeit.Timer(statement, globals=names) for statement in statements]
    rounds = [[timer.timeit(5000) / 5000 * 1e9 for timer in timers] for _ in range(40)]
    return [min(times) for times in zip(*rounds, strict=True)]


def compared(ours: float, theirs: float) -> dict[str, float]:
    return {"strideview, ns": ours, "NumPy, ns": theirs, "% of NumPy": 100 * ours / theirs}


def main() -> None:
    a = np.zeros((64, 128, 256), "float32")
    arrays = {"left": a[:, :, :128], "right": a[:, :, 128:]}
    arrays |= {"out": np.zeros((8, 8), "float32"), "small": np.zeros((8, 8), "float32").T}
    tiles = sv.zeros((1616, 1600), "uint8").tiles((16, 16))
    names: dict[str, object] = {f"v_{name}": sv.view(array) for name, array in arrays.items()}
    names |= arrays | {"np": np, "sv": sv, "a": a, "v": sv.view(a), "tile": tiles.pop(5050)}
    rows = {}
    for name, pair in (GEOMETRY | OTHERS).items():
        rows[name] = compared(*nanoseconds(list(pair), names))
    mean = method.geometric_mean(rows[name]["% of NumPy"] for name in GEOMETRY)
    rows[f"**geometric mean** of the first {len(GEOMETRY)}"] = {"% of NumPy": mean}
    if einops := method.optional("einops"):
        call = "'b (h p) w -> b p h w', p=2)"
        ours, theirs = nanoseconds(
            [f"v.rearrange({call}", f"rearrange(a, {call}"], names | vars(einops)
        )
        rows["`rearrange`, against einops"] = compared(ours, theirs)
    if torch := method.optional("torch"):
        pair = ["sv.view(tensor)", "np.from_dlpack(tensor)"]
        times = nanoseconds(pair, names | {"tensor": torch.ones(64)})
        rows["viewing a tensor, against `np.from_dlpack`"] = compared(*times)
    windows = [tile.map("w") for tile in tiles[:10_000]]
    [crowded] = nanoseconds(["tile.map('w').unmap()"], names)
    rows[f"`map` and `unmap` among {len(windows):,} tile leases"] = {"strideview, ns": crowded}
    method.print_table("Call", rows, digits=0)


if __name__ == "__main__":
    main()
