"""What `save` and `convert` replace, and what they leave, on file systems of every temper."""

import errno
import json
import os
import subprocess
import sys

import gguf
import numpy as np
import pytest
from support import EMULATED, ROOT, WINDOWS, contents, convert, needs_fork, needs_links, run

import strideview as sv

SHARDS = [f"model-0000{n}-of-00003.safetensors" for n in (1, 2, 3)]


def tensors(value=1, names="abc"):
    return {name: np.full(250, value, "f4") for name in names}


def held(path):
    """The one value that a whole checkpoint has."""
    (value,) = {number for view in sv.load(path).values() for number in view.tolist()}
    assert list(sv.load(path)) == list("abc")
    return value


@pytest.fixture
def folder(tmp_path):
    sv.save(path := tmp_path / "f", tensors(), max_shard_size=1000)
    sv.save(path / "adapter_model.safetensors", tensors(names=["lora"]))
    (path / "config.json").write_text("{}")
    return path


def test_convert_replaces_nothing_without_force(folder, tmp_path):
    sv.save(other := tmp_path / "model.safetensors", tensors(2))
    before, adapter = contents(tmp_path), folder / "adapter_model.safetensors"
    for source, target in [(adapter, folder), (other, folder), (folder, folder), (folder, other)]:
        assert "--force" in convert(source, target, "--dtype", "float16", fails=True)
    assert contents(tmp_path) == before
    convert(other, folder, "--force")
    assert held(folder / "model.safetensors") == 2 and len(os.listdir(folder)) == 3


def test_even_with_force_it_deletes_nothing_that_it_has_not_read(folder):
    before = contents(folder)
    for force in ([], ["--force"]):
        for target in (folder, folder.with_name("other")):
            assert "one shard" in convert(folder / SHARDS[0], f"{target}/", *force, fails=True)
    sv.save(single := folder / "model.safetensors", tensors(2))
    assert "not part of" in convert(single, folder, "--force", fails=True)
    single.unlink()
    assert "safetensors" in convert(folder, folder / "out.gguf", fails=True)
    convert(folder / "adapter_model.safetensors", folder, "--force", "--dtype", "float16")
    changed = [name for name, data in contents(folder).items() if data != before[name]]
    assert changed == ["adapter_model.safetensors"] and contents(folder).keys() == before.keys()


@pytest.mark.parametrize("target", ["m.gguf", "config.json", "notes", "extensionless", "m.PT"])
def test_even_with_force_it_overwrites_no_file_of_another_format(tmp_path, target):
    writer = gguf.GGUFWriter(source := tmp_path / "m.gguf", "llama")
    writer.add_tensor("a", np.ones(3, "f4"))
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    (tmp_path / "extensionless").write_bytes(source.read_bytes())
    for name in ("config.json", "notes", "m.PT"):
        (tmp_path / name).write_text("{}")
    before = contents(tmp_path)
    assert "safetensors" in convert(source, tmp_path / target, "--force", fails=True)
    assert contents(tmp_path) == before
    convert(source, tmp_path / "m.safetensors")
    assert sv.load(tmp_path / "m.safetensors").metadata["format"] == "pt"


@needs_links
@pytest.mark.parametrize("blob", ["0a1b" * 16, "plain"])
def test_a_link_into_a_cache_is_replaced_and_not_written_through(tmp_path, blob):
    sv.save(tmp_path / blob, tensors())
    writes = [lambda link: convert(link, link, "--force", "--dtype", "float16")]
    if blob != "plain":
        writes += [
            lambda link: sv.save(link, tensors(2)),
            lambda link: sv.map_file(link, shape=9, mode="w+"),
        ]
    for number, write in enumerate(writes):
        (link := tmp_path / f"{number}.safetensors").symlink_to(blob)
        write(link)
        assert not link.is_symlink() and sv.load(tmp_path / blob)["a"].dtype == "float32"
        assert held(tmp_path / blob) == 1


@pytest.mark.parametrize("stem", ["diffusion_pytorch_model", "consolidated", "llama-3.2"])
def test_a_folder_keeps_its_stem(tmp_path, stem):
    (folder := tmp_path / "f").mkdir()
    sv.save(folder / f"{stem}.safetensors", tensors())
    for value, (size, count) in enumerate([(1000, 4), (2000, 3), (9000, 1)]):
        sv.save(folder, tensors(value), max_shard_size=size)
        convert(folder, out := tmp_path / str(size), "--max-shard-size", 1000)
        assert [name.startswith(stem) for name in os.listdir(folder)] == [True] * count
        assert [name.startswith(stem) for name in os.listdir(out)] == [True] * 4
        assert held(folder) == held(out) == value


@pytest.mark.parametrize("name", ["optimizer", "adapter_model", "model.ema"])
def test_a_sharded_save_leaves_a_file_of_something_else(tmp_path, name):
    sv.save(other := tmp_path / f"{name}.safetensors", tensors(names="xyz"))
    sv.save(tmp_path, tensors(2), max_shard_size=1000)
    assert list(sv.load(other)) == list("xyz") and held(tmp_path) == 2


@pytest.mark.parametrize("name", ["ema", "step_1000", "model-best"])
def test_a_sharded_save_leaves_a_snapshot_of_the_same_model(tmp_path, name):
    sv.save(other := tmp_path / f"{name}.safetensors", tensors())
    sv.save(tmp_path, tensors(2), max_shard_size=1000)
    assert (held(other), held(tmp_path)) == (1, 2)


def test_a_sharded_save_of_an_adapter_leaves_the_model_beside_it(folder):
    sv.save(folder, tensors(2, ["lora"]), max_shard_size=1000)
    assert held(folder) == 1 and sv.load(folder / "adapter_model.safetensors")["lora"][0] == 2


@pytest.mark.parametrize("name", ["w.gguf", "model.pt", "pytorch_model.BIN", "config.json"])
def test_save_refuses_another_formats_name(tmp_path, name):
    with pytest.raises(sv.FormatError, match=r"Name it \.safetensors"):
        sv.save(tmp_path / name, tensors())
    assert not os.listdir(tmp_path)


@pytest.mark.skipif(WINDOWS, reason="Windows locks no folder")
def test_a_lock_on_the_folder_is_not_in_the_way(folder):
    code = """
        import fcntl
        fcntl.flock(os.open(sys.argv[1], os.O_RDONLY), fcntl.LOCK_EX)
        sv.save(sys.argv[1], dict.fromkeys("abc", np.full(9, 2)), max_shard_size=99)
    """
    run(code, folder, timeout=60)
    assert held(folder) == 2


@needs_fork
def test_saves_under_a_timer_signal_take_turns(folder):
    code = """
        import signal
        def save(value):
            signal.signal(signal.SIGALRM, lambda *_: None)
            signal.setitimer(signal.ITIMER_REAL, 2e-4, 2e-4)
            sv.save(sys.argv[1], dict.fromkeys("abcdefgh", np.full(9, value)), max_shard_size=1)
        for _ in range(40):
            for value in range(3):
                if not os.fork():
                    save(value)
                    os._exit(0)
            assert [os.wait()[1] for _ in range(3)] == [0] * 3
            print(len({view[0] for view in sv.load(sys.argv[1]).values()}))
    """
    assert run(code, folder, OPENBLAS_NUM_THREADS="1").split() == ["1"] * 40


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """Saves the value 2 with `faulty_files.c` preloaded. It gives the exit code and the errors."""
    if sys.platform != "linux" or EMULATED or "LD_PRELOAD" in os.environ:
        pytest.skip("it preloads a library, on Linux")
    library = tmp_path_factory.mktemp("faulty") / "library.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/faulty_files.c"], check=True
    )
    code = """if True:
        import json, sys, numpy as np, strideview as sv
        tensors = dict.fromkeys("abc", np.full(250, 2, "f4"))
        sv.save(sys.argv[1], tensors, max_shard_size=json.loads(sys.argv[2]))
    """

    def save(path, size, **faults):
        command = [sys.executable, "-B", "-c", code, path, json.dumps(size)]
        environment = os.environ | faults | {"LD_PRELOAD": str(library)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
        return done.returncode, done.stderr

    return save


@pytest.mark.parametrize(
    "faults",
    [
        {"REFUSE": f"fchmod={errno.EPERM}"},
        {"REFUSE": f"fsync={errno.ENOTSUP}"},
        {"REFUSE": f"fsync={errno.EINVAL} flock={errno.ENOLCK} linkat={errno.EPERM}"},
        {"INTERRUPT": "1"},
    ],
    ids=str,
)
def test_it_saves_on_network_file_systems(folder, faulty, faults):
    (single := folder / "adapter_model.safetensors").chmod(0o600)
    before = contents(folder).keys()
    assert faulty(folder, 1000, **faults) == faulty(single, None, **faults) == (0, "")
    assert held(folder) == held(single) == 2 and contents(folder).keys() == before
    assert single.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("call", ["fsync", "rename"])
def test_a_failing_disk_is_an_error_and_the_old_checkpoint_stays(folder, faulty, call):
    before = contents(folder)
    for path, size in [(folder, 1000), (folder / "adapter_model.safetensors", None)]:
        assert "Input/output error" in faulty(path, size, REFUSE=f"{call}={errno.EIO}")[1]
    assert contents(folder) == before


@pytest.mark.parametrize("size", [1000, 2000])
def test_a_kill_at_any_step_leaves_a_whole_checkpoint(folder, faulty, size):
    before, seen = contents(folder), []
    while faulty(folder, size, KILL_AT=str(len(seen) + 1))[0]:
        seen.append(held(folder))
        sv.save(folder, tensors(), max_shard_size=1000)
        assert contents(folder) == before
    assert seen == sorted(seen) and set(seen) == {1, 2} and held(folder) == 2
