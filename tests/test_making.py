"""Wrapping, allocating and mapping."""

import array
import ctypes
import mmap
import os

import numpy as np
import probes
import pytest
from support import NUMBERS, WINDOWS, run

import strideview as sv


class Point(ctypes.Structure):
    _fields_ = (("x", ctypes.c_int32), ("y", ctypes.c_float))


@pytest.mark.parametrize(
    "source",
    [
        b"bytes",
        bytearray(b"abc"),
        b"",
        array.array("d", [1, 2]),
        array.array("l", [1, 2]),
        memoryview(bytearray(range(24))).cast("h", (3, 4))[::-2],
        (ctypes.c_int16 * 2 * 3)((1, 2), (3, 4)),
        (ctypes.c_int32.__ctype_be__ * 2)(1, 2),
        (Point * 2)((1, 2.5)),
        ctypes.c_double(3),
        mmap.mmap(-1, 100),
    ],
    ids=lambda source: type(source).__name__,
)
def test_any_buffer_keeps_its_type_and_layout(source):
    view, expected = sv.view(source), np.asarray(memoryview(source))
    assert (view.dtype, view.shape) == (expected.dtype, expected.shape)
    assert view.readonly != expected.flags.writeable
    assert view.tolist() == expected.tolist()
    assert view.size == 0 or (view.data_ptr, view.strides) == (
        expected.ctypes.data,
        expected.strides,
    )


OPAQUE = ["S3", "U2", "V5", "M8[ns]", "m8[s]", "g", "i1,>f8", np.dtype("i1,f8", align=True)]


@pytest.mark.parametrize("dtype", [*NUMBERS, ">i4", ">c16", *OPAQUE], ids=str)
def test_every_numpy_dtype_comes_back_as_itself(dtype):
    original = np.zeros((2, 3), dtype)[:, ::-1]
    view = sv.view(original)
    assert view.dtype == original.dtype == view.dtype == view.dtype.name == sv.DType(dtype)
    assert hash(view.dtype) == hash(view.dtype.name)
    # Where a long double is a double, the two are one type here.
    kind = np.float64 if original.dtype == "f8" else original.dtype.type
    for back in (np.asarray(view), view.numpy(), np.asarray(sv.view(np.asarray(view)))):
        assert (back.dtype, back.dtype.type) == (original.dtype, kind)
        assert (back.ctypes.data, back.strides) == (original.ctypes.data, original.strides)


def test_dtypes_differ_from_other_things():
    assert sv.DType(float) == "f8" == sv.DType(np.float64) != "float32"
    for other in (None, 3, "nonsense", ">f8"):
        assert sv.DType("float64") != other


def test_bytes_can_be_laid_out_anew():
    data = np.arange(12, dtype="<i2").tobytes()
    assert sv.view(data, "<i2").tolist() == list(range(12))
    assert sv.view(data, "<i2", offset=20).tolist() == [10, 11]
    assert sv.view(data, "<i2", (2, 2), strides=(-8, 2), offset=8).tolist() == [[4, 5], [0, 1]]
    assert not sv.view(data, "<i2", 3, offset=1).aligned
    part = sv.view(sv.view(data)[4:], "<i2", 2, offset=2)
    assert (part.offset, part.tolist()) == (6, [3, 4])
    with pytest.raises(sv.LayoutError, match="needs 6 bytes, but there are 4"):
        sv.view(sv.view(data)[:4], "<i2", 3, offset=0)
    with pytest.raises(sv.DTypeError, match=r"reinterpret.*copy\(dtype="):
        sv.view(np.zeros(4), "float32")
    for awkward in (np.zeros(8)[::2], np.zeros((2, 2)).T):
        with pytest.raises(sv.NeedsCopyError, match="not contiguous"):
            sv.view(awkward, "uint8", 32)


def test_a_wrapped_arrays_memory_is_its_span_unless_the_library_made_it():
    whole = np.zeros(100, "u1")
    part = sv.view(whole[10:20][::-1])
    assert (part.memory.nbytes, part.offset, part.memory.kind) == (10, 9, "foreign")
    assert sv.view(part.numpy()[2:4]).memory.nbytes == 2
    own = sv.zeros(100, "uint8")
    by_address = (ctypes.c_uint8 * 10).from_address(own.data_ptr + 10)
    for inside in (sv.view(own.numpy()[10:20]), sv.view(by_address)):
        assert (inside.memory, inside.offset, inside.memory.backend) == (own.memory, 10, None)


@pytest.mark.parametrize("memory", ["heap", "shared"])
@pytest.mark.parametrize("make", [sv.zeros, sv.empty])
def test_allocations_are_aligned_and_rows_can_be_padded(make, memory):
    for shape in [(), 0, 1, (3, 0, 2), (1000, 5000)]:
        view = make(shape, "int16", memory=memory, order="F")
        assert view.f_contiguous and view.data_ptr % 64 == 0 and not view.numpy().any()
        assert (view.memory.nbytes, view.memory.kind) == (view.nbytes, memory)
    assert make(2).dtype == "float64"
    image = make((5, 30, 3), "uint8", memory=memory, row_align=64)
    assert (image.strides, image.memory.nbytes) == ((128, 3, 1), 640)
    planes = make((2, 5, 30), "uint8", memory=memory, row_align=64, row_axis=-2)
    assert (planes.strides, planes.memory.nbytes) == ((320, 64, 1), 640)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "données.bin"
    path.write_bytes(bytes(range(64)))
    return path


def test_file_modes_are_np_memmaps(path):
    view = sv.map_file(path, "<u2", (2, 3), offset=5)
    assert view.tolist() == np.memmap(path, "<u2", "r", 5, (2, 3)).tolist()
    assert view.readonly and view.memory.kind == "file"
    sv.map_file(str(path), mode="c").fill(9)
    sv.map_file(os.fsencode(path), mode="r+")[1] = 99
    assert path.read_bytes()[:3] == b"\0c\2"
    del view
    path.write_bytes(b"")
    assert sv.map_file(path).shape == (0,)


def test_from_fd_duplicates_its_descriptor(path):
    with open(path, "r+b") as file:
        view = sv.from_fd(file.fileno(), "uint8", (2, 2), mode="r+", strides=(8, 1), offset=1)
    view.fill(255)
    assert path.read_bytes()[:11] == bytes([0, 255, 255, 3, 4, 5, 6, 7, 8, 255, 255])
    memfd = sv.view(b"abc").copy(memory="shared").memory
    assert sv.from_fd(memfd.fileno()).tobytes() == b"abc"


def test_files_that_cannot_be_mapped_say_why(path):
    if not WINDOWS:
        os.mkfifo(path.with_name("pipe"))
    with pytest.raises(FileNotFoundError, match="missing"):
        sv.map_file(path.with_name("missing"))
    with pytest.raises(IsADirectoryError):
        sv.map_file(path.parent)
    with pytest.raises(OSError, match="regular files"):
        sv.from_fd(os.pipe()[0]) if WINDOWS else sv.map_file(path.with_name("pipe"))
    with pytest.raises(OSError, match="Bad file descriptor"):
        sv.from_fd(-1)
    with open(path) as file, pytest.raises(PermissionError):
        sv.from_fd(file, mode="r+")
    with pytest.raises(sv.LayoutError, match="needs 65 bytes, but there are 64"):
        sv.map_file(path, shape=65)
    with pytest.raises(sv.LayoutError, match="63 bytes do not divide"):
        sv.map_file(path, "int16", offset=1)
    with pytest.raises(sv.LayoutError, match="not 'x"):
        sv.map_file(path, mode="x")


def test_a_consumer_that_ignores_read_only_cannot_crash_or_change_the_file(path):
    code = """
        import ctypes
        view = sv.map_file(sys.argv[1])
        ctypes.memset(view.data_ptr, 7, 64)
        print(view[3])
    """
    assert run(code, path) == "7"
    assert path.read_bytes() == bytes(range(64))


@pytest.mark.skipif(not WINDOWS, reason="only Windows counts private pages as they are mapped")
def test_a_file_beyond_the_commit_limit_is_read_but_not_lent_to_a_writer(tmp_path):
    with open(tmp_path / "sparse", "wb") as file:
        probes.make_sparse(file, 1 << 40)
    view = sv.map_file(tmp_path / "sparse")
    assert view[-1] == np.asarray(view)[5000] == 0
    assert not np.from_dlpack(view[5000:6000]).any()
    with pytest.raises(OSError, match="limit on committed memory"):
        view.__dlpack__(max_version=(1, 0))


def test_views_reach_past_four_gibibytes(tmp_path):
    with open(tmp_path / "sparse", "w+b") as file:
        probes.make_sparse(file, 5 << 30)
        view = sv.from_fd(file, "uint8", (5, 1 << 30), mode="r+")
        view[::-1, -1] = [1, 2, 3, 4, 5]
        file.seek((5 << 30) - 1)
        assert file.read() == b"\1"
        assert view.T[-1].copy(dtype="float32").tolist() == [5, 4, 3, 2, 1]
