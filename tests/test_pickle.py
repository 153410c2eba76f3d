"""Pickling by value."""

import copy
import io
import pickle
import pickletools

import numpy as np
import pytest
from support import child

import strideview as sv

ARRAY = np.arange(24, dtype=">i2").reshape(2, 3, 4)


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize(
    "array", [ARRAY, ARRAY.T, ARRAY[::-1, ::2], ARRAY[:0], ARRAY[0, 0, 0, ...], np.ones(2, "U2,f4")]
)
def test_a_view_round_trips_by_value(array, protocol):
    for readonly in (False, True):
        loaded = pickle.loads(pickle.dumps(sv.view(array, readonly=readonly), protocol))
        np.testing.assert_array_equal(loaded.numpy(), array, strict=True)
        assert loaded.readonly == readonly and not sv.shares_memory(loaded, array)


@pytest.mark.parametrize("array", [ARRAY, ARRAY.T])
def test_protocol_5_goes_out_of_band_with_no_copy(array):
    buffers = []
    message = pickle.dumps(sv.view(array), 5, buffer_callback=buffers.append)
    assert pickle.loads(message, buffers=buffers).data_ptr == array.ctypes.data
    stored = pickle.loads(message, buffers=[bytes(buffers[0])])
    assert stored.readonly and stored.tolist() == array.tolist()


@pytest.mark.parametrize("protocol", [4, 5])
def test_a_shared_view_loads_read_only(protocol):
    loaded = pickle.loads(pickle.dumps(sv.zeros(2, memory="shared"), protocol))
    assert loaded.readonly and loaded.memory.kind != "shared"


def test_the_copy_module_copies():
    view = sv.zeros(2, memory="shared")
    for other in (copy.copy(view), copy.deepcopy(view)):
        other.fill(1)
    assert view.tolist() == [0, 0]


def test_values_round_trip():
    blocks = sv.zeros((2, 64), "q4_0")
    for value in (blocks.dtype, blocks.layout, sv.DType("i1,f4"), sv.Layout(3, 2, -4, 8)):
        assert pickle.loads(pickle.dumps(value)) == value


# sv.view(np.array([[1, 2], [3, 4]], "<i2").T), as version 1 wrote it. Never regenerate this.
VERSION_1 = (
    b"cstrideview._pickling\nrestore\np0\n(I1\nVview\np1\ng0\n(I1\nVdtype\np2\nV"
    b"int16\np3\ntp4\nRp5\n(I2\nI2\ntp6\nI01\nc_codecs\nencode\np7\n(V\x01\\u0000\x02\\u0"
    b"000\x03\\u0000\x04\\u0000\np8\nVlatin1\np9\ntp10\nRp11\nI00\nI00\ntp12\nRp13\n."
)


def test_version_1_loads():
    assert pickle.loads(VERSION_1).tolist() == [[1, 3], [2, 4]]


def test_the_modules_that_stored_pickles_name_still_have_those_names():
    modules = {
        "_reports": ["Conflict", "LeaseStats", "Overlap"],
        "_processes": ["Handle", "attach"],
        "_files": ["Tensors", "load"],
        "_collate": ["collate"],
        "_backends": ["from_backend"],
    }
    for module, names in modules.items():
        for name in names:
            assert pickle.loads(f"cstrideview.{module}\n{name}\n.".encode()) is getattr(sv, name)


def test_a_newer_version_is_named():
    with pytest.raises(sv.FormatError, match="version 2"):
        pickle.loads(VERSION_1.replace(b"I1\n", b"I2\n", 1))


def fill_for_ever(view):
    while True:
        view.fill(view[0] + 1)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("dumps", [pickle.dumps, pickle._dumps])
def test_a_pickle_is_whole_while_another_process_writes(dumps):
    view, seen = sv.zeros(1 << 20, "int32", memory="shared"), set()
    with child(fill_for_ever, view) as filler:
        while len(seen) < 30:
            loaded = pickle.loads(dumps(view, 5)).numpy()
            assert loaded.min() == loaded.max() and filler.is_alive()
            seen.add(loaded[0])


def test_the_lease_ends_with_the_views_own_part_of_a_pickle_and_adds_nothing_to_it():
    view, leases = sv.zeros(1 << 17), []

    class Later:
        def __reduce__(self):
            leases.append(sv.lease_stats().leases)
            return int, ()

    class Meddler(io.BytesIO):
        def write(self, data):
            view.fill(1)
            return super().write(data)

    pickle.dump([view, Later()], io.BytesIO(), 5)
    assert leases == [0]
    # A thread does not wait for its own pickle.
    pickle.dump(view, file := Meddler(), 5)
    assert not any("APPEND" in op.name for op, *_ in pickletools.genops(file.getvalue()))
    with view.map("w"), pytest.raises(sv.AliasError):
        pickle.dumps(view, 5)


@pytest.mark.parametrize("dump", [pickle.dump, pickle._dump])
def test_a_failed_pickle_keeps_no_lease(dump):
    class Full:
        def write(self, data):
            if memoryview(data).nbytes > 1000:
                raise OSError("no space left")

    with pytest.raises(OSError) as kept:
        dump(sv.zeros(1 << 17), Full(), 5)
    assert kept.value and sv.lease_stats().leases == 0
