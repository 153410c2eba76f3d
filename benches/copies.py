"""The workloads beside a plain copy, NumPy, and whichever other peers are installed."""

import argparse
import os
from collections.abc import Callable
from typing import Any

# They would change which kernels OpenBLAS, and so NumPy, loads.
for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(name, None)

import method  # noqa: E402
import numpy as np  # noqa: E402
from method import Call  # noqa: E402
from workloads import OTHERS, WORKLOADS, Workload  # noqa: E402

import strideview as sv  # noqa: E402

PEERS = ["NumPy", "PyTorch", "OpenCV", "JAX"]
COMPILED: dict[str, Any] = {}


def jitted(jax: Any, workload: Workload, source: Any, out: Any) -> Call:
    """The workload compiled by JAX, writing over its last result."""
    jax.config.update("jax_enable_x64", True)
    new = jax.jit(lambda x, _: workload.select(x), donate_argnums=1, keep_unused=True)
    compiled = COMPILED.setdefault(workload.name, new)
    array, result = jax.numpy.array(source), [jax.numpy.array(out)]

    def call() -> Any:
        result[0] = compiled(array, result[0]).block_until_ready()
        return result[0]

    return call


def contenders(workload: Workload, source: Any, out: Any, peers: bool) -> dict[str, Call]:
    view = workload.select(source)
    dst, src = sv.view(out), sv.view(view)
    calls: dict[str, Call] = {"strideview": lambda: sv.copyto(dst, src)}
    calls["one thread"] = method.on_one_thread(calls["strideview"])
    calls["`v.copy()`"] = src.copy
    if not peers:
        return calls
    calls["NumPy"] = lambda: np.copyto(out, view)
    if (torch := method.optional("torch")) and min(view.strides) >= 0:
        tensors = torch.from_numpy(out), torch.from_numpy(view)
        calls["PyTorch"] = lambda: tensors[0].copy_(tensors[1])
    if (cv2 := method.optional("cv2")) and (opencv := workload.opencv):
        calls["OpenCV"] = lambda: opencv(cv2, source, out)
    if jax := method.optional("jax"):
        calls["JAX"] = jitted(jax, workload, source, out)
    return calls


def measure(workload: Workload, peers: bool, cold: bool, rounds: int) -> dict[str, float]:
    source = method.random_array(workload.shape, workload.dtype)
    expected = np.ascontiguousarray(workload.select(source))
    out = np.empty_like(expected)
    calls = contenders(workload, source, out, peers)
    for name, call in calls.items():
        out.fill(0)
        result = call()
        if not np.array_equal(result if name in ("JAX", "`v.copy()`") else out, expected):
            raise SystemExit(f"{name} gave a wrong result for {workload.name}")
    if cold:
        more = range(method.sets_for_cold(source.nbytes + out.nbytes) - 1)
        sets = [calls, *(contenders(workload, source.copy(), out.copy(), peers) for _ in more)]
        calls = method.in_rotation(sets)
    ratios = method.over_floor(method.race(method.floors(out.nbytes, cold) | calls, rounds))
    if peers:
        ratios["best peer"] = min(ratios[name] for name in PEERS if name in ratios)
    return ratios


def table(
    workloads: list[Workload], names: list[str], ratios: Callable[[Workload], dict[str, float]]
) -> dict[str, dict[str, float]]:
    """A row for each workload whose name contains one of `names`, and one of means."""
    chosen = [w for w in workloads if any(name in w.name for name in names or [""])]
    rows = {}
    for done, workload in enumerate(chosen):
        method.progress(done, len(chosen), workload.name)
        rows[workload.name] = ratios(workload)
    columns = dict.fromkeys(name for row in rows.values() for name in row)
    rows["**geometric mean**"] = {
        name: method.geometric_mean(row[name] for row in rows.values() if name in row)
        for name in columns
    }
    return rows


def draw(rows: dict[str, dict[str, float]], path: str) -> None:
    figure, axes = method.pyplot().subplots(figsize=(8, 10), layout="constrained")
    styles = {"NumPy": "s", "PyTorch": "^", "OpenCV": "D", "JAX": "v", "strideview": "o"}
    for name, marker in styles.items():
        points = [(row[name], y) for y, row in enumerate(rows.values()) if name in row]
        style = {"color": "black", "s": 40} if name == "strideview" else {"alpha": 0.7, "s": 24}
        if points:
            axes.scatter(*zip(*points, strict=True), marker=marker, label=name, zorder=2, **style)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xscale="log", xlabel="time, as a multiple of a plain copy (lower is better)")
    ticks = [0.5, 1, 2, 5, 10, 20, 50, 100]
    axes.set_xticks(ticks, map(str, ticks))
    axes.set_yticks(range(len(rows)), [name.strip("*") for name in rows])
    axes.invert_yaxis()
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    method.save_chart(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only workloads whose names contain one of these")
    parser.add_argument("--chart", help="draw the table to this file")
    parser.add_argument(
        "--no-peers", action="store_true", help="time only strideview and the floor"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cold", action="store_true", help="rotate through many buffers")
    args = parser.parse_args()
    workloads = WORKLOADS + OTHERS
    rows = table(
        workloads,
        args.names,
        lambda w: measure(w, not args.no_peers, args.cold, args.rounds),
    )
    method.print_table("Cold" if args.cold else "Hot", rows)
    if args.chart:
        draw(rows, args.chart)


if __name__ == "__main__":
    main()
