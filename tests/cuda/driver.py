"""NVIDIA's driver if this machine has a GPU, and otherwise a mock of it, loaded in its place."""

import contextlib
import ctypes
import shutil
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT

import strideview as sv


def real():
    # Another process asks, since a driver with no GPU would keep its name from the mock.
    ask = "import ctypes, sys; sys.exit(ctypes.CDLL('libcuda.so.1').cuInit(0) != 0)"
    if subprocess.run([sys.executable, "-c", ask], capture_output=True).returncode == 0:
        library = ctypes.CDLL("libcuda.so.1")
        return library if library.cuInit(0) == 0 else None


def mock():
    if not shutil.which("g++"):
        pytest.skip("there is no GPU, and no g++ for the mock driver", allow_module_level=True)
    flags = "-std=c++17 -O1 -shared -fPIC -fno-strict-aliasing -ffp-contract=off"
    flags += " -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error"
    # The loader then gives it to whoever asks for the driver.
    flags += " -Wl,-soname,libcuda.so.1 -Wl,-Bsymbolic"
    include, source = ROOT / "rust/core/src/raw/cuda", ROOT / "tests/cuda/mock_driver.cpp"
    with tempfile.NamedTemporaryFile(suffix=".so") as built:
        subprocess.run(
            ["g++", *flags.split(), f"-I{include}", source, "-o", built.name], check=True
        )
        return ctypes.CDLL(built.name)


CUDA = real() or mock()
IS_MOCK = hasattr(CUDA, "mock_last_launch")
needs_gpu = pytest.mark.skipif(IS_MOCK, reason="this machine has no CUDA GPU")
needs_mock = pytest.mark.skipif(not IS_MOCK, reason="only the mock driver counts its calls")
COUNTS = [
    "waits",
    "allocations",
    "launches",
    "copies",
    "bus_bytes",
    "pageable_bytes",
    "indirect_bytes",
]


def counted(work):
    """What the mock was asked for while `work` ran."""
    counts = (ctypes.c_uint64 * len(COUNTS)).in_dll(CUDA, "mock_counts")
    counts[:] = [0] * len(COUNTS)
    work()
    return SimpleNamespace(**dict(zip(COUNTS, counts, strict=True)))


def call(name, *arguments):
    assert CUDA[name](*arguments) == 0, name


def result(name, *arguments, kind=ctypes.c_int64):
    value = kind()
    call(name, ctypes.byref(value), *arguments)
    return value


DEVICES = result("cuDeviceGetCount", kind=ctypes.c_int).value


@contextlib.contextmanager
def current(device=0):
    call("cuCtxPushCurrent_v2", result("cuDevicePrimaryCtxRetain", device))
    try:
        yield
    finally:
        result("cuCtxPopCurrent_v2")


def free_bytes():
    with current():
        return result("cuMemGetInfo_v2", ctypes.byref(ctypes.c_uint64())).value


def later(name, *arguments, device=0):
    """Queues a call on a stream that the default one does not wait for, behind other work."""
    with current(device):
        stream = result("cuStreamCreate", 1)
        # The mock does nothing until it is waited for. A GPU is held up for 50 ms.
        if not IS_MOCK:
            call("cuLaunchHostFunc", stream, ctypes.CDLL(None).usleep, ctypes.c_uint64(50_000))
        call(name, *map(ctypes.c_uint64, arguments), stream)


def fill_later(view, value):
    later("cuMemsetD8Async", view.data_ptr, value, view.nbytes)


def copy_later(dst, src, device=0):
    later("cuMemcpyAsync", dst.data_ptr, src.data_ptr, src.nbytes, device=device)


@contextlib.contextmanager
def capturing():
    """Captures a graph in the strictest mode, and checks that nothing spoiled it."""
    with current():
        stream = result("cuStreamCreate", 1)
        call("cuStreamBeginCapture_v2", stream, 0)
        try:
            yield
        finally:
            call("cuStreamEndCapture", stream, ctypes.byref(ctypes.c_int64()))


def fetched(address, nbytes):
    """Device bytes, read on the default stream without strideview's help."""
    out = np.zeros(nbytes, "u1")
    with current():
        call("cuMemcpy", *map(ctypes.c_uint64, (out.ctypes.data, address, nbytes)))
    return out


def borrowed(address, nbytes):
    """A view of another library's bytes."""
    interface = {"version": 3, "data": (address, False), "typestr": "|u1", "shape": (nbytes,)}
    return sv.view(SimpleNamespace(__cuda_array_interface__=interface))


def moved(memory, array, where="cuda"):
    """As `support.twin`, in another kind of memory."""
    other = sv.view(memory).copy(memory=where)
    offset = array.ctypes.data - memory.ctypes.data if array.size else 0
    return other, sv.view(other, array.dtype, array.shape, strides=array.strides, offset=offset)


def host(view):
    return view.numpy(copy=True)
