"""PyTorch's files, built here so that they can lie. tests/interop has those that PyTorch wrote."""

import pickle
import struct
import zipfile

import numpy as np
import pytest
from support import needs_memory_limits, run

import strideview as sv


def text(words):
    return b"X" + struct.pack("<I", len(words)) + words.encode()


def plain(value):
    return pickle.dumps(value, 0)[:-1].replace(b"p0\n", b"")


def tensor(count=6, offset=0, shape=(2, 3), strides=(3, 1), key="0"):
    storage = (
        b"("
        + text("storage")
        + b"ctorch\nFloatStorage\n"
        + text(key)
        + text("cpu")
        + plain(count)
        + b"tQ"
    )
    return (
        b"ctorch._utils\n_rebuild_tensor_v2\n("
        + storage
        + b"".join(map(plain, [offset, shape, strides, False]))
        + b"}tR"
    )


def write(path, program):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a/data.pkl", b"\x80\x02" + program + b".")
        archive.writestr("a/data/0", np.arange(6, dtype="f4").tobytes())
    return path


def doubled(times, pair):
    """A few bytes that unfold to 2**times objects."""
    return b"K\x01" + (b"2" + pair) * times


HOSTILE = {
    "leaves its storage of 24 bytes": tensor(offset=1),
    "at offset 0 leaves": tensor(shape=(2**40, 2**40), strides=(0, 0)),
    "are not counts": tensor(strides=(-3, 1), offset=3),
    "has 24 bytes, but its pickle says 4000": tensor(count=1000),
    "storage '1' is missing": tensor(key="1"),
    "not as PyTorch writes": b"ctorch._utils\n_rebuild_tensor_v2\n)R",
    "cyclic": b"]2a",
    "contains itself": b"ccollections\nOrderedDict\n)Rq\x00K\x01h\x00s",
    "too deep: the limit": b"]" * 200_000 + b"a" * 199_999,
    "key that is too deep": b"})" + b"\x85" * 1_000_000 + b"Ns",
    "too deep or too large": b"}" + doubled(60, b"\x86") + b"Ns",
    "unfolds to over": doubled(60, b"\x86"),
    "numbers an object": b"Nr\xff\xff\xff\x7f",
    "bytes are asked for": b"\x96" + struct.pack("<Q", 1 << 40),
    "objects, which is the limit": b"\x8f" * 3_000_000,
    "opcode that is not read": b"\x82\x01",
    "takes more than it has made": b"R",
    "two things named 'a.b'": b"}"
    + text("a.b")
    + b"K\x01s"
    + text("a")
    + b"}"
    + text("b")
    + b"K\x02ss",
}


def test_a_handmade_file_loads(tmp_path):
    assert sv.load(write(tmp_path / "a.pt", tensor(strides=(1, 2))))["arr_0"].tolist() == [
        [0, 2, 4],
        [1, 3, 5],
    ]


@pytest.mark.memory
@needs_memory_limits
def test_each_is_refused_by_its_cause_in_little_memory_and_time(tmp_path):
    code = """
        import resource
        size = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        resource.setrlimit(resource.RLIMIT_AS, (size + (400 << 20),) * 2)
        for path in sys.argv[1:]:
            try:
                sv.load(path)
            except sv.FormatError as error:
                print(error)
    """
    paths = [write(tmp_path / f"{i}.pt", program) for i, program in enumerate(HOSTILE.values())]
    for words, line in zip(HOSTILE, run(code, *paths).splitlines(), strict=True):
        assert words in line


def test_nothing_that_it_names_is_imported_or_called(tmp_path):
    mark = tmp_path / "ran"
    calls = [
        b"cos\nmkdir\n" + text(str(mark)) + b"\x85R",
        b"cthis\ns\n",
        b"cbuiltins\nbytearray\n" + plain(1 << 60) + b"\x85R",
        b"(" + text(str(mark)) + b"ios\nmkdir\n",
    ]
    path = write(tmp_path / "a.pt", b"(" + b"".join(calls) + b"l")
    code = "print(*map(sv.load(sys.argv[1]).metadata.get, '0123'), 'this' in sys.modules)"
    assert run(code, path) == "os.mkdir this.s builtins.bytearray os.mkdir False"
    assert not mark.exists()


def test_damaged_files_give_views_or_a_format_error(rng, tmp_path):
    extra = pickle.dumps({"x": np.ones((2, 2)), "s": {1, 2}, "n": np.float32(1), "r": range(3)}, 2)[
        2:-1
    ]
    program = extra + text("t") + tensor() + b"s"
    path, outcomes = tmp_path / "a.pt", set()
    whole = write(path, program).read_bytes()
    for i in range(1500):
        data = bytearray(program if i % 3 else whole)
        for at in rng.integers(len(data), size=rng.integers(1, 3)):
            data[at : at + rng.integers(2)] = bytes(
                [rng.choice([rng.integers(256), rng.choice(data)])]
            )
        path = tmp_path / f"{i}.pt"
        write(path, bytes(data)) if i % 3 else path.write_bytes(
            data[: len(data) - (i % 30 == 0) * i // 9]
        )
        try:
            outcomes.add(len([view.tobytes() for view in sv.load(path, copy=None).values()]))
        except sv.FormatError:
            outcomes.add(None)
    assert {2, None} <= outcomes
