"""NVIDIA's driver if this machine has a GPU, and otherwise a mock of it, loaded in its place."""

import contextlib
import ctypes
import shutil
import subprocess
import tempfile

import numpy as np
import pytest
from support import ROOT

import strideview as sv


def real():
    with contextlib.suppress(OSError):
        library = ctypes.CDLL("libcuda.so.1")
        return library if library.cuInit(0) == 0 else None


def mock():
    if not shutil.which("g++"):
        pytest.skip("there is no GPU, and no g++ for the mock driver", allow_module_level=True)
    flags = "-std=c++17 -O1 -shared -fPIC -fno-strict-aliasing -ffp-contract=off"
    flags += " -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error"
    # The name is the first that strideview asks the loader for.
    flags += " -Wl,-soname,libcuda.so -Wl,-Bsymbolic"
    include, source = ROOT / "rust/core/src/raw/cuda", ROOT / "tests/cuda/mock_driver.cpp"
    with tempfile.NamedTemporaryFile(suffix=".so") as built:
        subprocess.run(
            ["g++", *flags.split(), f"-I{include}", source, "-o", built.name], check=True
        )
        return ctypes.CDLL(built.name)


CUDA = real() or mock()
IS_MOCK = hasattr(CUDA, "mock_last_launch")
needs_gpu = pytest.mark.skipif(IS_MOCK, reason="this machine has no CUDA GPU")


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


def fill_later(view, value):
    """Queues a fill on a stream that the default one does not wait for."""
    address, nbytes = ctypes.c_uint64(view.data_ptr), ctypes.c_uint64(view.nbytes)
    with current():
        call("cuMemsetD8Async", address, value, nbytes, result("cuStreamCreate", 1))


def fetched(address, nbytes):
    """Device bytes, read on the default stream without strideview's help."""
    out = np.zeros(nbytes, "u1")
    with current():
        call("cuMemcpy", *map(ctypes.c_uint64, (out.ctypes.data, address, nbytes)))
        call("cuCtxSynchronize")
    return out


def moved(memory, array, where="cuda"):
    """As `support.twin`, in another kind of memory."""
    other = sv.view(memory).copy(memory=where)
    offset = array.ctypes.data - memory.ctypes.data if array.size else 0
    return other, sv.view(other, array.dtype, array.shape, strides=array.strides, offset=offset)


def host(view):
    return view.numpy(copy=True)
