"""load and save, on files built here. tests/interop has those of the formats' own libraries."""

import io
import json
import os
import pickle
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time

import numpy as np
import pytest
from support import IS_LINUX, WINDOWS, needs_links, needs_rlimits, python, run, scattered

import strideview as sv


@pytest.fixture
def path(tmp_path):
    return tmp_path / "modèle.any"


def safetensors(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype, shape, start, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def string(text):
    return struct.pack("<Q", len(text)) + text


def gguf(tensors=(), metadata=(), version=3, counts=None, data=b""):
    head = b"GGUF" + struct.pack("<IQQ", version, *(counts or (len(tensors), len(metadata))))
    head += b"".join(string(key) + value for key, value in metadata)
    for name, shape, kind, offset in tensors:
        head += string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)
    return head + bytes(-len(head) % 32) + data


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npy_header(text):
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(text)) + text


def npz():
    np.savez(file := io.BytesIO(), a=np.zeros(3))
    return file.getvalue()


def test_safetensors_may_be_misaligned_0d_empty_and_oddly_named(path):
    header = {
        "ü 重": entry("U8", [], 0, 1),
        "b": entry("I32", [2], 1, 9),
        "": entry("F16", [0, 3], 9, 9),
    }
    text = b" \n" + json.dumps(header | {"__metadata__": {"k": "v"}}).encode()
    path.write_bytes(safetensors(text.ljust(640), struct.pack("<B2i", 7, 8, 9)))
    loaded = sv.load(path)
    assert {name: view.tolist() for name, view in loaded.items()} == {
        "ü 重": 7,
        "b": [8, 9],
        "": [],
    }
    assert loaded.metadata == {"k": "v"} and loaded["b"].readonly and not loaded["b"].aligned
    with pytest.raises(TypeError):
        loaded["c"] = loaded["b"]
    sv.load(path, mode="r+")["b"][1] = 5
    assert path.read_bytes()[-4] == 5


@pytest.mark.parametrize("version", [2, 3])
def test_gguf_shapes_are_in_c_order(path, version):
    nested = struct.pack("<IIQIQ", 9, 9, 1, 8, 2) + string(b"a") + string(b"\xff")
    tensors = [(b"q", (64, 3), 8, 32), (b"f", (2,), 0, 0)]
    path.write_bytes(gguf(tensors, [(b"k", nested)], version, data=bytes(range(236))))
    loaded = sv.load(path)
    assert (loaded["q"].shape, loaded["q"].dtype, list(loaded)) == ((3, 64), "q8_0", ["q", "f"])
    assert loaded["q"].tobytes() == bytes(range(32, 236))
    assert loaded.metadata == {"k": [["a", b"\xff"]]}


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.filterwarnings("ignore:Stored array")
def test_npy_files_come_back_as_numpy_wrote_them(path, version):
    base = np.arange(24).reshape(2, 3, 4)
    arrays = [base, base.T, base.astype(">f4"), base[:0], np.array(1j), base.astype("M8[s]")]
    arrays.append(np.ones(3, [("é" if version < (3, 0) else "é重\\u", ">i2", 2), ("b", "U2")]))
    for array in arrays:
        path.write_bytes(npy(array, version))
        [(name, view)] = sv.load(path).items()
        np.testing.assert_array_equal(view.numpy(), array, strict=True)
        assert name == "arr_0" and view.f_contiguous == array.flags.f_contiguous
        del view  # Windows would refuse to rewrite the file.


GOOD = {
    "safetensors": safetensors({"a": entry("U8", [4], 0, 4)}, b"data"),
    "gguf": gguf(
        [(b"a", (4,), 24, 0)], [(b"k", struct.pack("<I", 8) + string(b"v"))], data=b"data"
    ),
    "npy": npy(np.arange(4, dtype="u1")),
}

BAD = [
    (b"", "empty"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS"),
    (npz()[:-9], "zip archive"),
    *[(pickle.dumps({"a": np.zeros(3)}, protocol), "pickle") for protocol in (2, 4, 5)],
    (npy(np.array([None])), "object array"),
    (b"\n<!DOCTYPE html><html></html>", "HTML"),
    (b'{"abcd":{"weight_map": {}}}', "JSON"),
    (b"just some text in a file", "not safetensors, GGUF, .npy or PyTorch's"),
    (struct.pack("<Q", 2**60) + b"{}", "limit"),
    (struct.pack("<Q", 99_999_999) + b"{}", "truncated"),
    (safetensors(b'{"a":' + b"[" * 100_000), "not valid"),
    (safetensors({"a": entry("F33", [1], 0, 4)}, b"data"), "F33"),
    (safetensors({"a": entry("U8", [2**40, 2**40], 0, 4)}, b"data"), "overflow"),
    (safetensors({"a": entry("U8", [2**50], 0, 2**50)}, b"data"), "truncated: tensor 'a'"),
    (safetensors({"a": entry("U8", [0, 2**62, 2**62], 0, 0)}), "overflow"),
    (safetensors({"a": entry("U8", [1] * 65, 0, 1)}, b"d"), "65 axes"),
    (safetensors({"a": entry("U8", [3], 0, 3), "b": entry("U8", [2], 2, 4)}, b"data"), "offset"),
    (GOOD["safetensors"] + b"more", "4 bytes after"),
    (gguf(version=1), "version 1"),
    (gguf(counts=(2**60, 0)), "tensors"),
    (gguf(counts=(0, 2**20)), "truncated"),
    (gguf(metadata=[(b"k", struct.pack("<IIQ", 9, 0, 2**50))]), "limit"),
    (gguf(metadata=[(b"k", struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 9999)]), "nest"),
    (gguf(metadata=[(b"general.alignment", struct.pack("<II", 4, 0))]), "alignment"),
    (gguf([(b"a", (33,), 8, 0)], data=bytes(99)), "blocks of 32"),
    (gguf([(b"a", (1,), 0, 2**64 - 8)]), "tensor 'a'"),
    (gguf([(b"a", (2,), 0, 0), (b"a", (2,), 0, 32)], data=bytes(64)), "repeats"),
    (gguf([(b"a", (9,), 0, 0), (b"b", (2,), 0, 32)], data=bytes(64)), "overlap"),
    (b"\x93NUMPY\4\0" + bytes(9), "version"),
    (npy_header(b" " * 300_000), "limit"),
    *[(npy_header(text), "not valid") for text in (b"(" * 9999, b"-" * 99_999 + b"1", b"{[]: 1}")],
    (npy_header(b"{'descr':'u1','fortran_order':False,'shape':(-1,)}"), "negative"),
    (npy_header(b"{'descr':(),'fortran_order':False,'shape':()}"), "not valid"),
]


@pytest.mark.parametrize(("content", "what"), BAD, ids=[what for _, what in BAD])
def test_a_file_that_is_something_else_or_lies_is_named(path, content, what):
    path.write_bytes(content)
    with pytest.raises(sv.FormatError, match=f"modèle.any': .*{what}"):
        sv.load(path)


@pytest.mark.parametrize("kind", GOOD)
def test_every_truncation_is_refused_and_no_corruption_crashes(path, kind, rng):
    good = GOOD[kind]
    for length in range(len(good)):
        path.write_bytes(good[:length])
        with pytest.raises(sv.FormatError, match="truncated"):
            sv.load(path)
    for _ in range(500):
        content = bytearray(good)
        content[rng.integers(len(good))] = rng.integers(256)
        path.write_bytes(content)
        try:
            assert all(len(view.tobytes()) == view.nbytes for view in sv.load(path).values())
        except sv.FormatError:
            continue


def test_save_writes_the_values_of_any_strides_aligned(path, rng):
    shapes = {"u1": (3, 5), ">i2": (2500, 1100), "f8": (), "?": (0, 2), "c8": (2, 3, 4)}
    arrays = {dtype: scattered(rng, shape, dtype)[1] for dtype, shape in shapes.items()}
    packed = sv.view(rng.bytes(12), "float4_e2m1fn_x2", (4, 6))[::-1, 2:]
    sv.save(path, arrays | {"packed": packed}, {'"\n': "</é>"})
    loaded = sv.load(path)
    for name, array in arrays.items():
        assert loaded[name].aligned and loaded[name].shape == array.shape
        assert loaded[name].tobytes() == array.astype(array.dtype.newbyteorder("<")).tobytes()
    assert (loaded["packed"].tobytes(), loaded.metadata) == (packed.tobytes(), {'"\n': "</é>"})
    sv.save(path, {})
    assert dict(sv.load(path)) == {}


def test_saving_over_a_mapped_file_keeps_its_views_and_leaves_nothing_else(path):
    sv.save(path, {"a": np.arange(6).reshape(2, 3)})
    kept = []
    for _ in range(3):
        kept.append(sv.load(path)["a"])
        sv.save(path, {"a": kept[-1].T})
    assert sv.load(path)["a"].tolist() == kept[1].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert kept[0].tolist() == kept[2].tolist() == [[0, 1, 2], [3, 4, 5]]
    del kept
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.skipif(WINDOWS, reason="Windows has no modes")
def test_saving_over_a_file_keeps_its_mode_and_links(path):
    path.touch()
    path.chmod(0o640)
    (link := path.with_name("link")).symlink_to(path)
    sv.save(link, {"a": np.ones(1)})
    assert list(sv.load(path)) == ["a"]
    assert path.stat().st_mode & 0o777 == 0o640 and link.is_symlink()


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path):
    path.write_bytes(b"old")
    busy = sv.zeros(2, "uint8")
    failures = [(sv.zeros(32, "q4_0"), sv.DTypeError), ([1], TypeError), (busy, sv.AliasError)]
    for bad, error in failures:
        with busy.map("w"), pytest.raises(error):
            sv.save(path, {"good": np.zeros(9), "bad": bad})
    with pytest.raises(sv.FormatError, match="__metadata__"):
        sv.save(path, {"__metadata__": busy})
    with pytest.raises(IsADirectoryError):
        sv.save(path.parent, {})
    assert path.read_bytes() == b"old" and os.listdir(path.parent) == [path.name]


@needs_rlimits
def test_so_does_one_that_runs_out_of_room(path):
    path.write_bytes(b"old")
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        try:
            sv.save(sys.argv[1], {"a": np.zeros(9999)})
        except OSError as error:
            print(error)
    """
    assert "too large" in run(code, path)
    assert path.read_bytes() == b"old" and os.listdir(path.parent) == [path.name]


@pytest.mark.memory
def test_load_and_save_keep_resident_memory_small(path):
    code = """
        before = probes.peak_kib()
        sv.save(sys.argv[1], {"a": sv.zeros(1 << 14, "uint8").broadcast_to((1 << 13, 1 << 14)).T})
        assert sv.load(sys.argv[1])["a"][-1, -1] == 0
        print(probes.peak_kib() - before)
    """
    assert int(run(code, path)) < 16 << 10  # KiB, for a file of 128 MiB


def test_a_tensor_of_an_unknown_type_fails_alone_and_only_when_looked_up(path):
    # Some forks of ggml store 128 elements in 34 bytes as type 42.
    tensors = [(b"q2", (64, 2), 42, 0), (b"new", (4,), 99, 64), (b"fork", (128, 16), 42, 96)]
    path.write_bytes(gguf([*tensors, (b"f", (1,), 0, 640)], data=bytes(range(161)) * 4))
    loaded = sv.load(path)
    assert (loaded["q2"].dtype, loaded["q2"].shape) == ("q2_0", (2, 64))
    assert loaded["q2"].tobytes() == bytes(range(36)) and loaded["f"].nbytes == 4
    assert len(loaded) == 4 and "new" in loaded and "40 bytes" in repr(loaded)
    for name, why in {"new": "unknown GGML type 99", "fork": "fork of ggml"}.items():
        with pytest.raises(sv.FormatError, match=f"'{name}' .*{why}"):
            loaded[name]
    assert "4 tensors" in python("-m", "strideview", "ls", path)


@pytest.mark.parametrize("count", [2, 200])
@pytest.mark.parametrize("memory", ["heap", "shared"])
def test_save_shows_one_moment_of_all_tensors(path, memory, count):
    whole, done = sv.zeros((count, 400_000 // count), "int32", memory=memory), threading.Event()

    def fill():
        while not done.is_set():
            whole.fill(whole[0, 0] + 1)

    (filler := threading.Thread(target=fill)).start()
    try:
        for _ in range(30):
            sv.save(path, {str(i): row for i, row in enumerate(whole)})
            assert len({row[end] for row in sv.load(path).values() for end in (0, -1)}) == 1
    finally:
        done.set()
        filler.join()


@needs_links
def test_save_follows_links_that_lead_nowhere_yet(tmp_path):
    (tmp_path / "blobs").mkdir()
    (tmp_path / "first").symlink_to("blobs/second")
    (tmp_path / "blobs/second").symlink_to("target")
    sv.save(tmp_path / "first", {"a": np.ones(1)})
    assert (tmp_path / "first").is_symlink() and list(sv.load(tmp_path / "blobs/target")) == ["a"]
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match="cannot be resolved" if WINDOWS else "symbolic links"):
        sv.save(tmp_path / "loop", {})


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has links to nameless files")
def test_save_refuses_a_link_to_a_file_that_has_no_name(tmp_path):
    with tempfile.TemporaryFile(dir=tmp_path) as nameless, pytest.raises(FileNotFoundError):
        sv.save(f"/dev/fd/{nameless.fileno()}", {})


def test_bad_metadata_is_named_in_a_line(path):
    with pytest.raises(TypeError, match="'tokens' maps to a list") as error:
        sv.save(path, {}, {"name": "x", "tokens": ["token"] * 49_152})
    assert len(str(error.value)) < 200


@pytest.mark.skipif(not IS_LINUX, reason="only Linux has drafts with no name")
@pytest.mark.parametrize("how", [9, signal.SIGINT])
def test_a_save_that_is_stopped_leaves_the_old_file_and_nothing_else(path, how):
    path.write_bytes(b"old")
    # If the signal were answered only at the end, the file would pass its limit.
    code = """if True:
        import resource, signal, sys, strideview as sv
        signal.signal(signal.SIGINT, signal.default_int_handler)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 32, 1 << 32))
        sv.save(sys.argv[1], {"a": sv.zeros(1 << 12).broadcast_to((1 << 22, 1 << 12))})
    """
    with subprocess.Popen([sys.executable, "-c", code, path], stderr=subprocess.PIPE) as saver:
        while saver.poll() is None and written_by(saver.pid) < 1 << 24:
            time.sleep(0.001)
        saver.send_signal(how)
        assert b"too large" not in saver.stderr.read() and saver.wait() == -how
    assert path.read_bytes() == b"old" and os.listdir(path.parent) == [path.name]


def test_ctrl_c_and_the_next_save_leave_no_draft(path):
    path.write_bytes(b"old")
    code = """
        def report(done, total):
            if done and sys.argv[2] == "dies":
                os._exit(0)
            elif done and not armed:
                armed.append(probes.signal_in(0.001))
        armed, vast = [], sv.zeros(1 << 12).broadcast_to((1 << 18, 1 << 12))
        try:
            sv.save(sys.argv[1], {"a": vast}, progress=report)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run(code, path, "lives") == "interrupted" and os.listdir(path.parent) == [path.name]
    assert run(code, path, "dies") == "" and path.read_bytes() == b"old"
    sv.save(path, {})
    assert os.listdir(path.parent) == [path.name]


def written_by(pid):
    with open(f"/proc/{pid}/io") as counters:
        return int(dict(line.split(":") for line in counters)["wchar"])
