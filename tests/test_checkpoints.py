"""Checkpoints of several files, .npz, conversion, and files that are not in memory."""

import contextlib
import io
import json
import mmap
import os
import struct
import subprocess
import sys
import time
import zipfile

import gguf
import ml_dtypes
import numpy as np
import pytest
from support import IS_LINUX, WINDOWS, child, convert, needs_links, needs_rlimits, python, run

import strideview as sv

INDEX, FIRST, SECOND = (
    "model.safetensors.index.json",
    *(f"model-0000{n}-of-00003.safetensors" for n in (1, 2)),
)


def tensors(value=1):
    return {name: np.full((10, 25), value, "f4") for name in "abc"} | {"steps": np.arange(0)}


def values(path, **options):
    return {name: view.tolist() for name, view in sv.load(path, **options).items()}


def listed(arrays):
    return {name: array.tolist() for name, array in arrays.items()}


@pytest.fixture
def folder(tmp_path):
    sv.save(path := tmp_path / "моя модель", tensors(), {"note": "é"}, max_shard_size="1.2 kB")
    return path


@needs_links
def test_shards_load_through_links_and_a_save_replaces_only_those(folder, tmp_path):
    (cache := tmp_path / "snapshot").mkdir()
    for file in folder.iterdir():
        (cache / file.name).symlink_to(file)
    assert values(cache) == listed(tensors())
    sv.save(cache, tensors(2), max_shard_size=1000)
    assert (values(cache), values(folder)) == (listed(tensors(2)), listed(tensors()))


def test_shards_load_by_folder_and_by_index(folder, monkeypatch):
    index = json.loads((folder / INDEX).read_text())
    assert index["metadata"] == {"total_size": 3000} and index["weight_map"]["b"] == SECOND
    for path in (folder, folder / INDEX, os.fsencode(folder)):
        assert values(path) == listed(tensors())
    assert sv.load(folder).metadata == {"format": "pt", "note": "é"}
    # As an editor on Windows saves it.
    (folder / INDEX).write_text(json.dumps(index, indent=1), "utf-8-sig", newline="\r\n")
    monkeypatch.chdir(folder)
    assert values(INDEX) == listed(tensors()) and list(sv.load(SECOND)) == ["b"]


def reindex(folder, **changes):
    index = json.loads((folder / INDEX).read_text())
    index["weight_map"] = {k: v for k, v in (index["weight_map"] | changes).items() if v}
    (folder / INDEX).write_text(json.dumps(index))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / SECOND).unlink(), f"{SECOND}' is missing"),
        (lambda f: os.truncate(f / SECOND, 500), f"{SECOND}': it is truncated"),
        (lambda f: (f / INDEX).unlink(), "has the shard .* but no"),
        (lambda f: os.truncate(f / INDEX, 70), f"{INDEX}.*not valid"),
        (lambda f: (f / INDEX).write_text("{}"), "no weight_map"),
        (lambda f: (f / INDEX).write_text('{"a":' + "[" * 100_000), "not valid"),
        (lambda f: reindex(f, b=None), f"{SECOND}' is beside it"),
        (lambda f: reindex(f, b=f"../{f.name}/{SECOND}"), "not a file in its folder"),
        (lambda f: reindex(f, b=str(f / SECOND)), "not a file in its folder"),
        (lambda f: reindex(f, b=3), "not a file in its folder"),
        (
            lambda f: sv.save(f / "model.safetensors", {}),
            f"several checkpoints: '{INDEX}', 'model.safetensors'",
        ),
        (lambda f: [file.unlink() for file in f.iterdir()], "it has no safetensors"),
    ],
)
def test_a_damaged_checkpoint_is_refused_by_name(folder, damage, message):
    damage(folder)
    with pytest.raises(sv.FormatError, match=message):
        sv.load(folder)


def test_the_shards_decide_which_tensors_there_are(folder):
    reindex(folder, tied=FIRST, steps=None, a=SECOND, b=FIRST)
    model = sv.load(folder)
    assert values(folder) == listed(tensors()) and "tied" not in model and not model.get("tied")
    with pytest.raises(sv.FormatError, match="'tied', but no shard"):
        model["tied"]
    # Of two tensors of one name, the index tells which is meant.
    sv.save(folder / SECOND, {"b": tensors()["b"], "c": np.zeros(1)})
    assert values(folder) == listed(tensors())
    reindex(folder, c=None, steps="model-00003-of-00003.safetensors")
    with pytest.raises(sv.FormatError, match=r"does not say which .* 'c'"):
        sv.load(folder)


@pytest.mark.parametrize(
    "files",
    [
        ["model.fp16.safetensors"],
        ["model.fp16-00001-of-00001.safetensors", "model.safetensors.index.fp16.json"],
        ["model-00001-of-00001.fp16.safetensors", "model.safetensors.fp16.index.json"],
    ],
)
@pytest.mark.parametrize("shard_size", [1000, 9000])
def test_a_variant_loads_alone_or_when_chosen(tmp_path, files, shard_size):
    sv.save(tmp_path / files[0], tensors(16))
    for index in files[1:]:
        (tmp_path / index).write_text(json.dumps({"weight_map": dict.fromkeys("abc", files[0])}))
    assert values(tmp_path) == listed(tensors(16))
    for _ in range(2):
        sv.save(tmp_path, tensors(32), max_shard_size=shard_size)
    assert values(tmp_path) == listed(tensors(32))
    assert values(tmp_path, variant="fp16") == listed(tensors(16))
    with pytest.raises(sv.FormatError, match=r"no variant 'bf16'.*fp16"):
        sv.load(tmp_path, variant="bf16")
    with pytest.raises(sv.FormatError, match="variant 'bf16'"):
        sv.load(tmp_path / files[-1], variant="bf16")


def test_saving_again_replaces_the_checkpoint_and_nothing_else(folder):
    (folder / "config.json").write_text("{}")
    for size, count in [("2KiB", 3), ("1GB", 1), (1, 5), (10**30, 1)]:
        sv.save(folder, sv.load(folder), max_shard_size=size)
        assert len(os.listdir(folder)) == 1 + count and values(folder) == listed(tensors())
    for size in ("2 parsecs", 0, -1):
        with pytest.raises(sv.LayoutError):
            sv.save(folder, {}, max_shard_size=size)


@pytest.mark.parametrize(
    "names",
    [
        ["model.safetensors"] * 2,
        [f"model.safetensors-0000{n}-of-00002.safetensors" for n in (1, 2)],
        ["embeddings.safetensors", "layers.safetensors"],
    ],
)
def test_other_tools_folders_load_and_are_replaced_with_their_permissions(tmp_path, names):
    where = dict(zip("ab", names, strict=True))
    for file in names:
        sv.save(tmp_path / file, {name: np.ones(2) for name in where if where[name] == file})
        (tmp_path / file).chmod(0o600)
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": where}))
    for size, count in [(1, 3), (99, 1)]:
        sv.save(tmp_path, sv.load(tmp_path), max_shard_size=size)
        assert values(tmp_path) == {"a": [1, 1], "b": [1, 1]}
        modes = [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()]
        assert modes == [0o666 if WINDOWS else 0o600] * count


def test_a_save_stays_in_its_folder_if_the_working_directory_changes(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    sv.save(folder.name, tensors(2), max_shard_size=1000, progress=lambda *_: os.chdir(folder))
    assert values(folder) == listed(tensors(2))


def test_a_folder_in_a_shards_place_is_refused_and_the_old_checkpoint_stays(folder):
    (obstacle := folder / "model-00009-of-00009.safetensors").mkdir()
    with pytest.raises(OSError, match="cannot save"):
        sv.save(folder, tensors(2), max_shard_size=2000)
    obstacle.rmdir()
    assert len(os.listdir(folder)) == 4 and values(folder) == listed(tensors())


def test_progress_is_reported_and_may_end_the_save(folder):
    calls, before, view = [], sorted(os.listdir(folder)), sv.zeros(3)
    sv.save(folder, tensors(), max_shard_size=1000, progress=lambda *args: calls.append(args))
    assert calls == [(done, 3000) for done in (0, 1000, 2000, 3000)]

    def interrupt(done, total):
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sv.save(folder, tensors(2), max_shard_size=2000, progress=interrupt)
    with pytest.raises(sv.DeviceError, match="own transfer"):
        sv.save(folder, {"v": view}, max_shard_size=9, progress=lambda *_: view.fill(1))
    assert sorted(os.listdir(folder)) == before and values(folder) == listed(tensors())


@needs_rlimits
def test_a_full_disk_loses_nothing(folder):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        for call in (
            lambda: sv.save(sys.argv[1], {"a": np.ones(9), "b": np.ones(9000)}, max_shard_size=99),
            lambda: sv.map_file(os.path.join(*sys.argv[1:]), shape=9000, mode="w+"),
        ):
            try:
                call()
            except OSError as error:
                print(error.errno)
    """
    assert run(code, folder, FIRST).split() == ["27", "27"]
    assert len(os.listdir(folder)) == 4 and values(folder) == listed(tensors())


def save_again_and_again(folder, first):
    for step in range(first, first + 10_000):
        sv.save(folder, tensors(step), max_shard_size=[1000, 1000, 2000, 9000][step % 4])


def test_kills_and_concurrent_saves_never_give_a_mixture(folder, rng):
    def whole():
        with contextlib.suppress(sv.FormatError, FileNotFoundError):
            got = values(folder)
            assert got == listed(tensors(got["a"][0][0]))
            return got["a"][0][0]

    for first in range(10_000, 60_000 if WINDOWS else 410_000, 10_000):
        with child(save_again_and_again, folder, first):
            # However slow the disk is, the kill falls among this child's saves.
            deadline = time.monotonic() + 60
            while (whole() or 0) < first:
                assert time.monotonic() < deadline
            for _ in range(rng.integers(60)):
                whole()
        whole()
    sv.save(folder, tensors(), max_shard_size=9000)
    assert os.listdir(folder) == ["model.safetensors"]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float8_e4m3fn"])
def test_save_casts_floats_and_blocks(tmp_path, rng, dtype):
    kind, weights = gguf.GGMLQuantizationType.Q8_0, rng.standard_normal((3000, 512), "f4")
    raw, path = gguf.quantize(weights, kind), tmp_path / "a.safetensors"
    given = {
        "w": weights.T,
        "q": sv.view(raw).reinterpret("q8_0"),
        "odd": np.array([np.inf, np.nan]),
    }
    sv.save(path, given | {"ids": np.arange(3)}, dtype=dtype)
    saved, numpy = sv.load(path), getattr(ml_dtypes, dtype, dtype)
    assert (saved["ids"].dtype, saved["odd"].dtype) == ("int64", dtype)
    assert saved["w"].tobytes() == weights.T.astype(numpy).tobytes()
    assert saved["q"].tobytes() == gguf.dequantize(raw, kind).astype(numpy).tobytes()
    with pytest.raises(sv.DTypeError):
        sv.save(path, given, dtype="int8")
    with pytest.raises(sv.DTypeError, match="Give a dtype"):
        sv.save(path, given)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((300_001, 50), (1, 0)), ((700_003, 3, 5), (2, 1, 0)), ((3, 200_001, 37), (0, 2, 1))],
)
def test_long_narrow_tensors_are_saved_transposed(tmp_path, rng, shape, axes):
    array, calls = rng.integers(0, 255, shape, "u1").transpose(axes)[..., ::-1], []
    given, path = {"a": array, "b": array[:2].astype("f4", order="K")}, tmp_path / "a.safetensors"
    sv.save(path, given, dtype="f2", progress=lambda *args: calls.append(args))
    saved = sv.load(path)
    assert (saved["a"] == array).all() and (saved["b"] == array[:2]).all()
    assert calls == sorted(calls) and calls[-1][0] == calls[-1][1]


@pytest.mark.memory
def test_a_cast_save_keeps_little_resident(tmp_path):
    code = """
        private = probes.private_kib
        weights = sv.zeros((1, 4096), "q4_k").broadcast_to((30_000, 4096))
        before, most = private(), []
        sv.save(sys.argv[1], {"w": weights}, dtype="f2", progress=lambda *_: most.append(private()))
        print(max(most) - before)
    """
    assert int(run(code, tmp_path / "a.safetensors")) < 24 << 10


@pytest.fixture
def split(tmp_path, rng):
    writer, kind = (
        gguf.GGUFWriter(tmp_path / "m.gguf", "llama", split_max_tensors=2, small_first_shard=True),
        gguf.GGMLQuantizationType.Q4_0,
    )
    writer.add_array("tokens", ["a", "é"])
    weights = {name: gguf.quantize(rng.standard_normal((2, 64), "f4"), kind) for name in "abc"}
    for name, raw in weights.items():
        writer.add_tensor(name, raw, raw_dtype=kind)
    for step in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        step()
    return sorted(tmp_path.iterdir()), {
        name: gguf.dequantize(raw, kind) for name, raw in weights.items()
    }


def test_a_split_gguf_converts_whole_from_the_command_line(split, tmp_path):
    parts, weights = split
    assert list(sv.load(parts[0])) == list(sv.load(tmp_path)) == ["a", "b", "c"]
    assert "3 tensors" in python("-m", "strideview", "ls", tmp_path)
    python(
        "-m",
        "strideview",
        "convert",
        parts[0],
        tmp_path / "out",
        "--dtype",
        "float32",
        "--max-shard-size",
        "600",
    )
    assert values(tmp_path / "out") == listed(weights)
    assert json.loads(sv.load(tmp_path / "out").metadata["tokens"]) == ["a", "é"]
    command = [sys.executable, "-m", "strideview", "convert", parts[0], tmp_path / "b.safetensors"]
    failed = subprocess.run(command, capture_output=True, text=True)
    assert failed.returncode == 1 and failed.stderr.splitlines()[-1].startswith(
        "strideview: safetensors has no type for 'a'"
    )


def test_a_split_gguf_is_never_given_in_part(split):
    (first, second, third), _ = split
    for damage, path, message in [
        (lambda: None, second, f"Load '{first.name}'"),
        (
            lambda: third.write_bytes(second.read_bytes()),
            first,
            f"{third.name}' does not say that it is part 3",
        ),
        (third.unlink, first, f"{third.name}' is missing"),
        (
            lambda: first.rename(first.with_name("x.gguf")),
            first.with_name("x.gguf"),
            "must be named",
        ),
    ]:
        damage()
        with pytest.raises(sv.FormatError, match=message):
            sv.load(path)


ARRAYS = {
    "w": np.arange(12.0).reshape(3, 4).T,
    "größe/1": np.array(3, ">i2"),
    "none/": np.ones((0, 2)),
    "text": np.array(["a"]),
}


def test_npz_members_are_mapped_or_inflated(tmp_path):
    np.savez(stored := tmp_path / "a.npz", **ARRAYS)
    assert values(tmp_path) == listed(ARRAYS) and sv.load(stored)["w"].memory.kind == "file"
    assert not sv.load(stored, copy=True)["w"].readonly
    with pytest.raises(sv.FormatError):
        sv.load(stored, "r+")
    np.savez_compressed(
        packed := tmp_path / "b.npz", **ARRAYS, big=np.arange(1 << 19), objects=np.array([{}])
    )
    with pytest.raises(sv.FormatError, match=r"b\.npz.*copy=None"):
        sv.load(packed)
    loaded = sv.load(packed, copy=None)
    assert all(
        np.array_equal(loaded[name], array)
        for name, array in (ARRAYS | {"big": np.arange(1 << 19)}).items()
    )
    with pytest.raises(sv.FormatError, match=r"b\.npz.*object array"):
        loaded["objects"]
    assert "6 tensors" in python("-m", "strideview", "ls", packed)


@pytest.mark.parametrize("mode", ["r", "c"])
def test_a_stored_members_checksum_is_checked_when_all_of_it_is_read(tmp_path, mode):
    np.savez(path := tmp_path / "a.npz", bad=np.zeros(1 << 19), good=np.ones(9000))
    (whole := sv.load(path, "c"))["good"][0] = 2
    sv.save(tmp_path / "changed", whole)
    sv.map_file(path, mode="r+")[3 << 20] = 1
    with pytest.raises(zipfile.BadZipFile):
        np.load(path)["bad"]
    for read in (
        lambda: sv.load(path, mode, copy=True)["bad"],
        lambda: sv.save(tmp_path / "b", {"renamed": sv.load(path, mode)["bad"]}),
    ):
        with pytest.raises(sv.FormatError, match=r"a\.npz.*'bad\.npy' is damaged"):
            read()
    assert "checksum" in convert(path, tmp_path / "b", fails=True) and not (tmp_path / "b").exists()
    assert sv.load(path, mode, copy=True)["good"][0] == 1


@pytest.mark.exhaustive
def test_an_archive_of_more_members_than_zip_without_zip64_has(tmp_path):
    np.savez(tmp_path / "a.npz", *[np.uint8(7)] * 66_000)
    assert sv.load(tmp_path / "a.npz")["arr_65999"].item() == 7


def test_an_archive_that_inflates_past_what_it_declares_is_refused(tmp_path):
    np.save(npy := io.BytesIO(), np.zeros(8, "u1"))
    with zipfile.ZipFile(path := tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", npy.getvalue() + bytes(20 << 20))
    with pytest.raises(sv.FormatError):
        sv.load(path, copy=None)
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 16, zipfile.crc32(npy.getvalue()))
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, len(npy.getvalue()))
    path.write_bytes(data)
    with pytest.raises(sv.FormatError, match=r"a\.npz"):
        sv.load(path, copy=None)["a"]


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_any_damage_to_an_archive_is_a_format_error(tmp_path, rng, write):
    write(whole := io.BytesIO(), **ARRAYS)
    refused = 0
    for case in range(1500):
        data = np.frombuffer(whole.getvalue(), "u1").copy()
        data[rng.integers(len(data), size=2)] = rng.choice([0, 1, 8, 255, rng.integers(256)], 2)
        data[: None if case % 9 else rng.integers(len(data))].tofile(
            path := tmp_path / f"{case}.npz"
        )
        try:
            [view.tobytes() for view in sv.load(path, copy=None).values()]
        except sv.FormatError as error:
            refused += path.name in str(error) or pytest.fail(str(error))
    assert refused > 500


def test_a_new_file_has_its_room_and_spares_views_of_the_old(tmp_path):
    (path := tmp_path / "a").write_bytes(b"old")
    old, new = sv.map_file(path), sv.map_file(path, "i4", (1000, 100), mode="w+", offset=8)
    assert path.stat().st_size == 400_008 and not np.any(new)
    assert WINDOWS or path.stat().st_blocks * 512 >= 400_008
    new[-1] = 5
    new.memory.flush()
    assert np.fromfile(path, "i4")[-1] == 5 and old.tobytes() == b"old"
    with pytest.raises(sv.LayoutError):
        sv.map_file(path, mode="w+")
    with pytest.raises(sv.LayoutError):
        sv.load(path, "w+")
    assert path.stat().st_size == 400_008 and sv.map_file(path, shape=0, mode="w+").size == 0


@pytest.mark.skipif(not IS_LINUX, reason="only on Linux is the disk asked for just those")
def test_sparse_reads_of_a_cold_file_fetch_only_their_pages(tmp_path, rng):
    table, rows = rng.integers(0, 255, (1 << 10, 64 << 10), "u1"), rng.integers(0, 1 << 18, 200)
    table.tofile(path := tmp_path / "a")

    def bytes_read():
        with open("/proc/self/io") as counts:
            return int(counts.read().split("read_bytes:")[1].split()[0])

    for read, expected, pages in [
        (lambda v: sv.take(v.reshape(-1, 256), rows, 0), table.reshape(-1, 256)[rows], 200),
        (lambda v: v[::-1, 8192:16384].copy(), table[::-1, 8192:16384], 2048),
    ]:
        with open(path) as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before = bytes_read()
        assert np.array_equal(read(sv.map_file(path, "u1", table.shape)), expected)
        if not (count := bytes_read() - before):
            pytest.skip("this file system keeps its files in memory")
        assert count <= 2 * pages * mmap.PAGESIZE
