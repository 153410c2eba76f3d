"""Copies on a CUDA device, and to and from it, beside PyTorch, CuPy and JAX if they are installed.

Every call returns once the device has finished, as strideview's do. Every result is checked.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import copies
import method
import numpy as np
from method import Call
from workloads import OTHERS, WORKLOADS, Workload

import strideview as sv

torch = method.optional("torch")
torch = torch if torch and torch.cuda.is_available() else None


def finished(call: Call) -> Call:
    return lambda: (call(), torch.cuda.synchronize())[0]


def on_host(array: Any) -> Any:
    return sv.view(array).numpy(copy=True)


def contenders(workload: Workload, source: sv.View, src: sv.View, out: sv.View) -> dict[str, Call]:
    """Each returns its result, or None if that is in `out`."""
    calls: dict[str, Call] = {"copyto": lambda: sv.copyto(out, src), "copy()": src.copy}
    if not torch:
        return calls
    if min(src.strides) >= 0:
        tensors = out.torch(), src.torch()
        calls["PyTorch copy_"] = finished(lambda: tensors[0].copy_(tensors[1]))
        calls["contiguous()"] = finished(tensors[1].contiguous)
    if cupy := method.optional("cupy"):
        arrays = out.cupy(), src.cupy()
        calls["CuPy"] = finished(lambda: cupy.copyto(*arrays))
    if jax := method.optional("jax"):
        jax.config.update("jax_enable_x64", True)
        batched = SimpleNamespace(name=workload.name, select=jax.vmap(workload.select))
        calls["JAX"] = copies.jitted(jax, batched, source.jax(), out.jax())
    return calls


def rearrange(workload: Workload, nbytes: int) -> dict[str, float]:
    one = method.random_array(workload.shape, workload.dtype)
    expected = workload.select(one)
    batch = max(1, round(nbytes / expected.nbytes))
    source = sv.view(one).broadcast_to((batch, *one.shape)).copy(memory="cuda")
    src = sv.view(
        source,
        one.dtype,
        (batch, *expected.shape),
        strides=(one.nbytes, *expected.strides),
        offset=expected.ctypes.data - one.ctypes.data,
    )
    out, plain = (sv.zeros(src.shape, one.dtype, memory="cuda") for _ in "ab")
    calls = contenders(workload, source, src, out)
    for name, call in calls.items():
        out.fill(0)
        result = call()
        if not np.array_equal(on_host(sv.view(out if result is None else result)[-1]), expected):
            raise SystemExit(f"{name} gave a wrong result for {workload.name}")
    # Between two packed views this is one call of the driver's own copy.
    floor = {"floor": lambda: sv.copyto(out, plain)}
    return method.over_floor(method.race(floor | calls, rounds=3, turn=0.01, pause=0))


class Job(NamedTuple):
    """Both calls return their result. The second is given `operands` as tensors."""

    name: str
    operands: list[sv.View]
    ours: Callable[..., Any]
    theirs: Callable[..., Any]


def into(out: sv.View, src: sv.View, **options: Any) -> sv.View:
    sv.copyto(out, src, **options)
    return out


def assignment(name: str, out: sv.View, src: sv.View) -> Job:
    return Job(name, [out, src], into, lambda out, src: out.copy_(src, non_blocking=True))


def random(shape: tuple[int, ...], dtype: str, memory: str = "heap") -> sv.View:
    return sv.view(method.random_array(shape, "uint8")).copy(dtype=dtype, memory=memory)


def casts(shrink: int) -> Iterator[Job]:
    weights = (8192 // shrink, 8191 // shrink)
    for source, target in [
        ("float32", "bfloat16"),
        ("float16", "float32"),
        ("bfloat16", "float8_e4m3fn"),
        ("float8_e4m3fn", "bfloat16"),
        ("int64", "int32"),
    ]:
        src, out = random(weights, source, "cuda"), sv.empty(weights, target, memory="cuda")
        yield assignment(f"{source} to {target}", out, src)
    out = sv.empty(weights[::-1], "bfloat16", memory="cuda")
    yield assignment("float32 to bfloat16, transposed", out, random(weights, "float32", "cuda").T)
    frames = random((32, 1080 // shrink, 1920 // shrink, 3), "uint8", "cuda").transpose(0, 3, 1, 2)
    yield Job(
        "32 frames to planar float16, scaled",
        [sv.empty(frames.shape, "float16", memory="cuda"), frames],
        lambda out, src: into(out, src, scale=1 / 256),
        lambda out, src: torch.mul(src, 1 / 256, out=out),
    )


def crossings(shrink: int) -> Iterator[Job]:
    shape = (8, 1080 // shrink, 1920 // shrink, 3)
    there, planes = random(shape, "uint8", "cuda"), (8, 3, *shape[1:3])
    for memory in ("pinned", "heap"):
        here = random(shape, "uint8", memory)
        padded = random((*shape[:2], shape[2] + 64, 3), "uint8", memory)[:, :, : shape[2]]
        yield assignment(f"8 frames, from {memory}", there, here)
        yield assignment(f"8 frames, to {memory}", here, there)
        yield assignment(f"with padded rows, from {memory}", there, padded)
        yield assignment(f"with padded rows, to {memory}", padded, there)
        yield Job(
            f"to planar float16, scaled, from {memory}",
            [sv.empty(planes, "float16", memory="cuda"), here.transpose(0, 3, 1, 2)],
            lambda out, src: into(out, src, scale=1 / 256),
            lambda out, src: torch.mul(src.cuda(non_blocking=True), 1 / 256, out=out),
        )
    for name, nbytes in [("4 KB", 4000), ("4 MB", 4 * 10**6), ("1 GB", 10**9 // shrink**3)]:
        here, there = random((nbytes,), "uint8"), random((nbytes,), "uint8", "cuda")
        yield assignment(f"{name}, from heap", there, here)
        yield assignment(f"{name}, to heap", here, there)
    images = [random((224, 224, 3), "uint8") for _ in range(256 // shrink)]
    yield Job(
        "stack 256 images from heap as float16",
        images,
        lambda *all: sv.stack(all, dtype="float16", scale=1 / 256, memory="cuda"),
        lambda *all: torch.stack(all).cuda().half().mul_(1 / 256),
    )


def milliseconds(job: Job) -> dict[str, float]:
    calls: dict[str, Call] = {"strideview": lambda: job.ours(*job.operands)}
    ours = sv.view(calls["strideview"]()).tobytes()
    if torch:
        tensors = [operand.torch() for operand in job.operands]
        calls["PyTorch"] = finished(lambda: job.theirs(*tensors))
        sv.view(calls["strideview"]()).fill(0)
        if sv.view(calls["PyTorch"]()).tobytes() != ours:
            raise SystemExit(f"strideview and PyTorch disagree on {job.name}")
    return {name: 1000 * took for name, took in method.race(calls, rounds=3).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only cases whose names contain one of these")
    parser.add_argument("--megabytes", type=int, default=500, help="about how large a batch is")
    parser.add_argument("--shrink", type=int, default=1, help="divides the other cases' sides")
    args = parser.parse_args()

    def measure(workload: Workload) -> dict[str, float]:
        return rearrange(workload, args.megabytes * 10**6)

    for title, workloads in [("Workload", WORKLOADS), ("Other shapes", OTHERS)]:
        method.print_table(title, copies.table(workloads, args.names, measure))
    for title, jobs in [("On the device, ms", casts), ("Across the bus, ms", crossings)]:
        chosen = (j for j in jobs(args.shrink) if any(n in j.name for n in args.names or [""]))
        method.print_table(title, {job.name: milliseconds(job) for job in chosen}, digits=3)


if __name__ == "__main__":
    main()
