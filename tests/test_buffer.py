"""The buffer protocol, against CPython's own exporter, and the lifetime of what was exported."""

import ctypes
import gc
import hashlib
import weakref

import numpy as np
import pytest
from support import NUMBERS, run

import strideview as sv


class Buffer(ctypes.Structure):
    _fields_ = (
        *[(name, ctypes.c_void_p) for name in ("buf", "obj")],
        *[(name, ctypes.c_ssize_t) for name in ("len", "itemsize")],
        *[(name, ctypes.c_int) for name in ("readonly", "ndim")],
        ("format", ctypes.c_char_p),
        *[(name, ctypes.POINTER(ctypes.c_ssize_t)) for name in ("shape", "strides", "suboffsets")],
        ("internal", ctypes.c_void_p),
    )


def request(exporter, flags):
    buffer = Buffer(obj=1)
    try:
        ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(exporter), ctypes.byref(buffer), flags)
    except BufferError:
        return "refused", buffer.obj
    tables = [
        table[: buffer.ndim] if table else None
        for table in (buffer.shape, buffer.strides, buffer.suboffsets)
    ]
    fields = [getattr(buffer, name) for name in ("buf", "len", "itemsize", "readonly", "ndim")]
    answer = (*fields, buffer.format, *tables, buffer.obj == id(exporter))
    ctypes.pythonapi.PyBuffer_Release(ctypes.byref(buffer))
    return answer


BASE = np.arange(24, dtype="int32").reshape(2, 3, 4)
ARRAYS = [BASE, BASE.T, BASE[:, ::2], BASE[::-1], BASE[0, 0], BASE[0, 0, ::2], BASE[0, 0, 0, ...]]
STRUCTURES = [0, 0x8, 0x18, 0x38, 0x58, 0x98, 0x118]


@pytest.mark.parametrize("readonly", [False, True])
@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: str(array.strides))
def test_every_request_gets_cpythons_answer(array, readonly):
    view = sv.view(array, readonly=readonly)
    oracle = memoryview(array).toreadonly() if readonly else memoryview(array)
    for flags in (base | extra for base in STRUCTURES for extra in (0, 1, 4, 5)):
        assert request(view, flags) == request(oracle, flags), hex(flags)


@pytest.mark.parametrize("dtype", [*NUMBERS, ">i8", ">f2", ">c8", "S3", "i1,f4"])
def test_formats_are_numpys(dtype):
    array = np.zeros(3, dtype)
    assert memoryview(sv.view(array)).format == memoryview(array).format


def test_an_empty_view_exports_a_pointer_and_no_bytes():
    address, length, *_ = request(sv.zeros((0, 3)), 0x11C)
    assert address and length == 0


def test_byte_consumers_take_contiguous_views_only():
    view = sv.view(BASE)
    assert hashlib.sha1(view).digest() == hashlib.sha1(BASE).digest()
    assert bytes(view.T) == BASE.T.tobytes()
    with pytest.raises(BufferError, match="not C-contiguous"):
        hashlib.sha1(view.T)


def test_numpy_copies_only_when_asked():
    view = sv.view(BASE)[:, ::-1]
    for shared in (view.numpy(), view.numpy(copy=None), np.array(view, copy=False)):
        assert np.shares_memory(shared, BASE) and shared.flags.writeable
    for copied in (view.numpy(copy=True), view.__array__(copy=True), view.__array__("f8")):
        assert not np.shares_memory(copied, BASE) and (copied == BASE[:, ::-1]).all()
    with pytest.raises(sv.NeedsCopyError):
        view.__array__("f8", copy=False)


@pytest.mark.parametrize(
    "make",
    [
        "sv.zeros(1 << 20, 'int64')",
        "sv.zeros(1 << 20, 'int64', memory='shared')",
        "sv.map_file(sys.argv[1], 'int64', mode='r+')",
        "sv.view(mmap.mmap(-1, 8 << 20), 'int64')",
        "sv.zeros(1 << 20, 'int64').map('w')",
    ],
)
def test_a_consumer_that_keeps_only_a_reference_keeps_the_memory(make, tmp_path):
    (tmp_path / "file").write_bytes(bytes(8 << 20))
    code = f"""
        import mmap
        view = {make}
        view[:8] = range(8)
        array = np.ndarray((8,), "i8", buffer=view)
        getattr(view, "unmap", int)()
        del view
        gc.collect()
        print(array.sum())
    """
    assert run(code, tmp_path / "file") == "28"


def test_a_wrapped_buffer_cannot_be_resized_until_its_last_view_dies():
    data = bytearray(8)
    outer = memoryview(data)
    array = sv.view(outer)[2:].numpy()
    outer.release()
    with pytest.raises(BufferError):
        data.clear()
    del array
    data.clear()


@pytest.mark.parametrize("wrap", [sv.view, lambda x: sv.view(memoryview(x))[1:].map().T])
def test_a_cycle_through_the_wrapped_object_is_collected(wrap):
    class Owner(bytearray):
        pass

    owner = Owner(8)
    owner.views = [wrap(owner), sv.view(owner)]
    assert owner.views[0].memory.backend is owner
    alive = weakref.ref(owner)
    gc.collect()
    assert len(owner.views) == 2
    del owner
    gc.collect()
    assert alive() is None


def test_wrapping_in_circles_builds_no_chain():
    code = """
        for view in sv.view(np.zeros(3)), sv.zeros(3), sv.zeros(3).map():
            for _ in range(100_000):
                view = sv.view(memoryview(view))
            del view
        print(sv.lease_stats().leases)
    """
    assert run(code) == "0"


def test_the_interpreter_exits_with_live_exports_and_running_copies():
    code = """
        import threading
        view = sv.zeros((2000, 2000), memory="shared")
        keep = [view[:9].map("w").numpy(), memoryview(view), sv.view(bytearray(9)).map()]
        def copy():
            while True:
                view[9:].T.copy()
        threading.Thread(target=copy, daemon=True).start()
        print("done")
    """
    assert run(code) == "done"


@pytest.mark.parametrize("call", ["view[...] = [1, 2]", "sv.lease_stats()", "view[2]"])
def test_a_daemon_thread_inside_the_library_does_not_abort_the_exit(call):
    code = f"""
        import contextlib, threading, time
        view = sv.zeros(2)
        def work():
            while True:
                with contextlib.suppress(IndexError):
                    {call}
        for _ in range(4):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.05)
        print("done")
    """
    assert run(code) == "done"


def test_nor_does_one_that_is_importing_a_part_of_the_library():
    code = """
        import threading, time
        class Slow:
            def find_spec(self, name, *_):
                inside.set()
                while True:
                    time.sleep(0.001)
        class Late:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        view, inside, late = sv.zeros(2), threading.Event(), [Late()]
        sys.modules.pop("strideview._values", None)
        sys.meta_path.insert(0, Slow())
        threading.Thread(target=view.tolist, daemon=True).start()
        # Only the last collection frees it, and that keeps the process alive as the thread ends.
        late.append(late)
        gc.disable()
        del late
        print(inside.wait(60))
    """
    assert run(code) == "True"


def test_long_chains_and_cycles_of_lenders_are_freed():
    code = """
        import pickle
        view = sv.view(np.zeros(3))
        for _ in range(50_000):
            view = sv.view(np.from_dlpack(view))
        buffer = memoryview(bytearray(8))
        cycle = [sv.view(pickle.PickleBuffer(buffer))]
        cycle.append(cycle)
        del view, buffer, cycle
        gc.collect()
        print("done")
    """
    assert run(code) == "done"
