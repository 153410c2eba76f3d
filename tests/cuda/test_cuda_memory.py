"""CUDA memory's life, leases and windows, and the two protocols that carry it."""

import copy
import ctypes
import gc
import importlib.util
import os
import pickle
import re
import subprocess
import sys
import threading
import time
import weakref

import ml_dtypes
import numpy as np
import pytest
from driver import (
    DEVICES,
    IS_MOCK,
    borrowed,
    current,
    fetched,
    free_bytes,
    host,
    needs_mock,
    result,
)
from support import ROOT
from test_backends import Store

import strideview as sv


@pytest.fixture
def matrix():
    return sv.view(np.arange(48, dtype="f4").reshape(6, 8)).copy(memory="cuda")


class Tensor:
    """Shows only DLPack, and notes the stream that it is asked to wait for."""

    def __init__(self, view):
        self.view = view

    def __dlpack__(self, **options):
        self.stream = options["stream"]
        return self.view.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.view.__dlpack_device__()


class Array:
    """Shows only the CUDA array interface."""

    def __init__(self, view, **changes):
        self.view, self.__cuda_array_interface__ = view, view.__cuda_array_interface__ | changes


def test_geometry_and_aliasing_need_no_transfer(matrix):
    memory = matrix.memory
    assert (memory.kind, memory.host_visible, memory.nbytes) == ("cuda", False, 192)
    assert matrix.data_ptr % 64 == 0 and matrix.aligned
    assert matrix[2:, ::-1].reinterpret("int32").data_ptr == matrix.data_ptr + 92
    assert not sv.shares_memory(matrix[:, ::2], matrix[:, 1::2])
    assert sv.overlap(matrix[1], matrix[:, 2]).index_a == (2,)
    assert not sv.shares_memory(matrix, matrix.copy())
    for access in (np.asarray, memoryview, sv.View.numpy):
        with pytest.raises(sv.NotHostError):
            access(matrix)


def test_copies_stay_on_the_device_and_pickles_leave_it(matrix):
    assert matrix.copy().memory.kind == copy.deepcopy(matrix).memory.kind == "cuda"
    assert matrix.copy(memory="pinned").memory.kind == "pinned"
    for protocol in (2, 5):
        loaded = pickle.loads(pickle.dumps(matrix.T, protocol))
        assert (loaded.numpy() == host(matrix).T).all()


def test_a_window_writes_back_its_own_elements_alone(matrix):
    expected = host(matrix)
    with matrix[:, ::2].map("w") as even, matrix[:, 1::2].map("w") as odd:
        np.asarray(even)[...] *= -1
        np.asarray(odd)[0] = 100
        with pytest.raises(sv.AliasError):
            matrix[0].fill(0)
    expected[:, ::2] *= -1
    expected[0, 1::2] = 100
    assert (host(matrix) == expected).all()


def test_a_lease_alone_stays_on_the_device(matrix):
    with matrix[1:].map("w", host=False) as window:
        assert window.data_ptr == matrix.data_ptr + 32
        window.fill(5)
        with pytest.raises(sv.AliasError):
            sv.view(Tensor(matrix)).copy()
    assert matrix[:2, 0].tolist() == [0, 5]
    with pytest.raises(sv.ClosedError):
        window.__dlpack__()


def test_a_device_and_a_foreign_backend_copy_to_each_other(matrix):
    remote = sv.from_backend(Store(bytes(192)), "float32", (8, 6))
    remote[...] = matrix.T
    matrix[::-1] = remote.T
    assert matrix[:, 0].tolist() == [40, 32, 24, 16, 8, 0]


@pytest.mark.parametrize("producer", [Tensor, Array])
def test_both_protocols_share_the_memory(matrix, producer):
    for part in (matrix, matrix.T[::2], matrix[1, 1, ...], matrix[::-1][:1], matrix.as_readonly()):
        other = sv.view(producer(part))
        assert (other.data_ptr, other.readonly) == (part.data_ptr, part.readonly)
        assert other.memory == matrix.memory and other.tolist() == part.tolist()
    assert sv.view(producer(matrix[:0])).copy().shape == (0, 8)
    for refused in (matrix[::-1], sv.view(matrix, "float32", 3, offset=1)):
        with pytest.raises(BufferError):
            sv.view(producer(refused))


def test_the_interface_says_only_what_is_true(matrix):
    assert matrix.T.__cuda_array_interface__ == {
        "version": 3,
        "data": (matrix.data_ptr, False),
        "typestr": "<f4",
        "shape": (8, 6),
        "strides": (4, 32),
        "stream": None,
    }
    others = ["bfloat16", ml_dtypes.int4]
    for view in (sv.zeros(3), sv.zeros(3, memory="pinned"), *map(matrix.reinterpret, others)):
        assert not hasattr(view, "__cuda_array_interface__")
    backwards = Array(matrix, data=(matrix.data_ptr + 160, False), strides=(-32, 4))
    assert sv.view(backwards).tolist() == matrix[::-1].tolist()
    for changes, error in [
        ({"mask": matrix}, BufferError),
        ({"data": (4096, False)}, sv.DeviceError),
        ({"shape": (-1, 8)}, sv.LayoutError),
        ({"typestr": "|O"}, sv.DTypeError),
    ]:
        with pytest.raises(error):
            sv.view(Array(matrix, **changes))


def test_dlpack_names_the_device_and_copies_to_the_host_only_when_asked(matrix):
    tensor = Tensor(matrix)
    assert sv.view(tensor).__dlpack_device__() == (2, 0) and tensor.stream == 1
    assert (np.from_dlpack(matrix, device="cpu", copy=True) == host(matrix)).all()
    with pytest.raises(BufferError, match="not on the CPU"):
        matrix.__dlpack__(dl_device=(1, 0), max_version=(1, 0))
    with pytest.raises(sv.LayoutError, match="stream"):
        matrix.__dlpack__(stream=0)
    assert sv.view(matrix[::-1].__dlpack__(max_version=(1, 0), copy=True)).memory.kind == "cuda"


def test_an_import_keeps_its_producer_alive(matrix):
    # Another library's allocation.
    with current():
        address = result("cuMemAlloc_v2", ctypes.c_uint64(192)).value
    producer = Array(matrix, data=(address, False))
    alive, view = weakref.ref(producer), sv.view(producer)
    del producer
    view[...] = matrix
    assert alive() is view.memory.backend and view.memory.kind == "cuda"
    assert fetched(address, 192).tobytes() == matrix.tobytes()
    with view[0].map("w", host=False), pytest.raises(sv.AliasError):
        sv.view(alive()).fill(0)
    del view
    gc.collect()
    assert alive() is None


def test_memory_of_another_context_is_refused(matrix):
    result("cuCtxCreate_v2", 0, 0)
    address = result("cuMemAlloc_v2", ctypes.c_uint64(192)).value
    result("cuCtxPopCurrent_v2")
    with pytest.raises(sv.DeviceError, match="primary context"):
        sv.view(Array(matrix, data=(address, False)))


def test_managed_memory_is_found_on_its_own_device():
    with current(DEVICES - 1):
        address = result("cuMemAllocManaged", ctypes.c_uint64(64), 1).value
    capsule = borrowed(address, 64).__dlpack__(max_version=(1, 0))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    # The device's type and number, as DLPack has them for all managed memory.
    (ctypes.c_int32 * 2).from_address(tensor + 40)[:] = 13, 0
    view = sv.view(capsule)
    view[::2] = 3
    assert view.__dlpack_device__() == (2, DEVICES - 1) and view[2] == 3


@needs_mock
def test_the_driver_is_taken_before_the_toolkits_stub(tmp_path):
    (tmp_path / "stub.c").write_text("int cuInit(unsigned flags) { return 34; }")
    subprocess.run(["gcc", "-shared", "stub.c", "-o", "libcuda.so"], cwd=tmp_path, check=True)
    code = "import driver, strideview as sv; print(sv.zeros(2, 'u1', memory='cuda').tolist())"
    paths = {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | paths)
    assert printed.strip() == b"[0, 0]"


def test_memory_is_given_back_and_too_much_is_an_error():
    def churn():
        view = sv.zeros((2048, 2048), "uint8", memory="cuda")
        view[...] = np.ones((2048, 2048), "u1").T
        view[:5].fill(2)
        view.__dlpack__()

    def once_spares_have_gone():
        time.sleep(1.3)
        return free_bytes()

    churn()
    before = once_spares_have_gone()
    for _ in range(3):
        churn()
    assert once_spares_have_gone() >= before
    with pytest.raises(MemoryError, match="CUDA device 0"):
        sv.zeros(1 << 50, "uint8", memory="cuda")


def test_devices_are_chosen_by_number_or_by_the_current_context():
    last = DEVICES - 1
    assert sv.zeros(1, memory=f"cuda:{last}").copy().__dlpack_device__() == (2, last)
    assert sv.view(Tensor(sv.zeros(0, memory=f"cuda:{last}"))).__dlpack_device__() == (2, last)
    with current(last):
        assert sv.zeros(1, memory="cuda").__dlpack_device__() == (2, last)
    for name in (f"cuda:{DEVICES}", "cuda:9999"):
        with pytest.raises(sv.DeviceError, match=name[5:]):
            sv.zeros(1, memory=name)
    with pytest.raises(sv.LayoutError):
        sv.zeros(1, memory="cuda:-1")


def test_the_manuals_example_runs():
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/cuda.md").read_text(), re.DOTALL)
    if IS_MOCK:
        code = code.replace("1080, 1920", "20, 32").replace("batch.torch()", "batch")
    elif not importlib.util.find_spec("torch"):
        pytest.skip("it needs PyTorch")
    names = {"np": np, "sv": sv}
    exec(code, names)
    assert names["corner"].closed and names["batch"][0, 0, 0, 0] == 0


def test_threads_share_a_device():
    view = sv.zeros((8, 5000), "int32", memory="cuda")

    def count(row):
        for _ in range(20):
            with row[::-1].map("w") as window:
                np.asarray(window)[...] += 1

    threads = [threading.Thread(target=count, args=[row]) for row in view]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert (host(view) == 20).all()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_refused_and_frees_nothing(matrix):
    views = [matrix.copy(), matrix.copy(memory="pinned")]
    if (child := os.fork()) == 0:
        refused = 0
        for use in (views[0].tolist, views[0].__dlpack__, lambda: sv.zeros(1, memory="cuda")):
            try:
                use()
            except sv.DeviceError as error:
                refused += "spawn" in str(error)
        refused += views[1][0, 1] == 1
        views.clear()
        os._exit(refused)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 4
    assert views[0].tolist() == matrix.tolist()
