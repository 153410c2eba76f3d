"""DLPack, with NumPy as the other side, and a native consumer played by ctypes."""

import ctypes
import weakref

import numpy as np
import pytest
from support import NUMBERS, run

import strideview as sv


class Only:
    """Hides everything of a producer but DLPack."""

    def __init__(self, producer):
        self.producer = producer

    def __dlpack__(self, **options):
        return self.producer.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.producer.__dlpack_device__()


class Legacy(Only):
    def __dlpack__(self, stream=None):
        return self.producer.__dlpack__()


@pytest.mark.parametrize("dtype", NUMBERS)
def test_both_ways_share_memory(dtype):
    base = np.ones((4, 6), dtype)
    for array in (base, base.T[::2], base[:0], base[1, 1, ...], base[::-1][:1]):
        for producer in (Only, Legacy):
            for other in (
                np.from_dlpack(producer(sv.view(array))),
                sv.view(producer(array)).numpy(),
            ):
                np.testing.assert_array_equal(other, array, strict=True)
                assert not array.size or other.ctypes.data == array.ctypes.data
                assert not array.size or other.flags.writeable == (producer is Only)


def flags(capsule):
    pointer = ctypes.pythonapi.PyCapsule_GetPointer
    pointer.restype = ctypes.c_void_p
    return ctypes.c_uint64.from_address(
        pointer(ctypes.py_object(capsule), b"dltensor_versioned") + 24
    ).value


AWKWARD = {
    "negative": sv.view(np.arange(12.0).reshape(3, 4)[:, ::-1]),
    "aligned": sv.view(bytearray(range(17)), "int32", offset=1),
    "byte order": sv.view(np.arange(3, dtype=">i2")),
}


@pytest.mark.parametrize(("why", "view"), AWKWARD.items())
def test_what_would_abort_a_consumer_is_refused_or_flagged_as_a_copy(why, view):
    for source, copy in [(view, None), (view, False), (view.as_readonly(), False)]:
        with pytest.raises(BufferError, match=why):
            source.__dlpack__(max_version=(1, 0), copy=copy)
    for source, copy in [(view, True), (view.as_readonly(), None)]:
        assert flags(source.__dlpack__(max_version=(1, 0), copy=copy)) == 2
        assert np.from_dlpack(source, copy=copy).tolist() == view.tolist()


def test_read_only_is_flagged_or_refused():
    view = sv.zeros(3).as_readonly()
    assert flags(view.__dlpack__(max_version=(1, 3))) == 1 and sv.view(Only(view)).readonly
    with pytest.raises(BufferError, match="read-only"):
        view.__dlpack__()


def test_impossible_exports_are_buffer_errors():
    closed = sv.zeros(2).map()
    closed.unmap()
    for view in (sv.zeros(2, "U1"), sv.zeros(32, "q8_0"), closed):
        with pytest.raises(BufferError):
            view.__dlpack__(copy=True)
    for options in ({"stream": 1}, {"dl_device": (2, 0)}):
        with pytest.raises(BufferError):
            sv.zeros(2).__dlpack__(**options)


def test_a_capsule_holds_its_memory_until_it_or_its_consumer_dies():
    array = np.arange(3)
    alive, capsules = weakref.ref(array), [sv.view(array).__dlpack__() for _ in "ab"]
    view = sv.view(capsules[0])
    with pytest.raises(BufferError, match="has been used"):
        sv.view(capsules[0])
    del array, capsules
    assert view.tolist() == [0, 1, 2] and alive() is not None
    del view
    assert alive() is None


@pytest.mark.parametrize(
    "call", ["probes.on_a_native_thread(deleter, tensor)", "sv.view(Producer())"]
)
def test_the_deleter_is_safe_without_the_gil(call):
    code = f"""
        import ctypes, weakref
        api = ctypes.pythonapi
        api.PyCapsule_GetPointer.restype = ctypes.c_void_p
        array = np.arange(9)
        alive = weakref.ref(array)
        capsule = ctypes.py_object(sv.view(array).map("w").__dlpack__(max_version=(1, 0)))
        tensor = ctypes.c_void_p(api.PyCapsule_GetPointer(capsule, b"dltensor_versioned"))
        api.PyCapsule_SetName(capsule, used := b"used_dltensor_versioned")
        deleter = ctypes.c_void_p.from_address(tensor.value + 16)
        del array, capsule

        class Producer:
            def __dlpack__(self, **options):
                # As JAX does: inside a call from this library, it lets go of the GIL and deletes.
                ctypes.CFUNCTYPE(None, ctypes.c_void_p)(deleter.value)(tensor)
                return np.zeros(1).__dlpack__()

        print(alive() is None)
        {call}
        print(alive() is None, sv.lease_stats().leases)
    """
    assert run(code).splitlines() == ["False", "True 0"]


def test_a_write_to_an_export_of_a_file_opened_to_read_changes_nothing_else(tmp_path):
    (values := np.arange(1 << 14, dtype="i4").reshape(128, -1)).tofile(path := tmp_path / "a")
    part = sv.map_file(path, "i4", values.shape)[9:, 3::2].T
    first = np.from_dlpack(part)
    ctypes.memset(first.ctypes.data, 255, 4)
    assert first[0, 0] == -1 == sv.view(first)[0, 0] and sv.shares_memory(first, part)
    for other in (part, np.from_dlpack(part), np.fromfile(path, "i4").reshape(128, -1)[9:, 3::2].T):
        np.testing.assert_array_equal(other, values[9:, 3::2].T)


def test_more_columns_of_a_file_can_be_exported_than_a_process_can_have_mappings(tmp_path):
    (table := np.arange(20 * 70_000).reshape(20, -1)).tofile(path := tmp_path / "a")
    columns = [np.from_dlpack(column) for column in sv.map_file(path, "i8", table.shape).T]
    assert all(np.array_equal(columns[i], table[:, i]) for i in (0, 8000, 9000, -1))
    assert columns[-1].strides == (8,)
