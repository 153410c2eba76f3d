"""The 24 workloads on a CUDA device, beside a plain copy there, PyTorch, CuPy and JAX."""

import argparse
import os
from typing import Any

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import copies
import method
import numpy as np
from method import Call
from workloads import Workload

import strideview as sv


def contenders(workload: Workload, source: sv.View, src: sv.View, out: sv.View) -> dict[str, Call]:
    """Each returns once the device has finished, as strideview's copies do."""
    calls: dict[str, Call] = {"strideview": lambda: sv.copyto(out, src)}
    if (torch := method.optional("torch")) and min(src.strides) >= 0:
        tensors = out.torch(), src.torch()
        calls["PyTorch"] = lambda: (tensors[0].copy_(tensors[1]), torch.cuda.synchronize())
    if cupy := method.optional("cupy"):
        arrays = out.cupy(), src.cupy()
        calls["CuPy"] = lambda: (cupy.copyto(*arrays), cupy.cuda.Device().synchronize())
    if jax := method.optional("jax"):
        jax.config.update("jax_enable_x64", True)
        calls["JAX"] = copies.jitted(jax, jax.vmap(workload.select), source.jax(), out.jax())
    return calls


def measure(workload: Workload, nbytes: int) -> dict[str, float]:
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
        result: Any = call()
        last = np.asarray(result[-1]) if name == "JAX" else out[-1].numpy(copy=True)
        if not np.array_equal(last, expected):
            raise SystemExit(f"{name} gave a wrong result for {workload.name}")
    # Between two packed views this is one call of the driver's own copy.
    floor = {"floor": lambda: sv.copyto(out, plain)}
    return method.over_floor(method.race(floor | calls, pause=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only workloads whose names contain one of these")
    parser.add_argument("--megabytes", type=int, default=500, help="about how large a batch is")
    args = parser.parse_args()
    method.print_table(
        "Workload", copies.table(args.names, lambda w: measure(w, args.megabytes * 10**6))
    )


if __name__ == "__main__":
    main()
