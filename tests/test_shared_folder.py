"""Shared memory as files in a folder: on macOS and Windows, and on Linux if it is set to be."""

import os
import pickle
import time
from multiprocessing.reduction import ForkingPickler

import pytest
from support import CAN_FORK, CONTEXT, IS_LINUX, WINDOWS, child, run, shared_files

import strideview as sv


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("STRIDEVIEW_SHARED_DIR", str(tmp_path / "shared"))


def own(pipe):
    view = sv.zeros(3, "int8", memory="shared")
    view.fill(5)
    pipe.send(view.handle())
    time.sleep(60)


def test_the_last_holder_removes_the_files_and_until_then_a_handle_works():
    ours, theirs = CONTEXT.Pipe()
    with child(own, theirs):
        view = sv.attach(handle := ours.recv())
    assert [file.suffix for file in shared_files()] == [".card", ".data", ".ledger"]
    code = "import pickle; print(sv.attach(pickle.loads(bytes.fromhex(sys.argv[1]))).tolist())"
    assert run(code, pickle.dumps(handle).hex()) == "[5, 5, 5]"
    del view
    assert shared_files() == []


@pytest.mark.parametrize("next_use", ["attach", "allocate"])
def test_what_a_killed_holder_left_is_removed_and_never_revived(next_use):
    ours, theirs = CONTEXT.Pipe()
    with child(own, theirs):
        handle = ours.recv()
    assert len(shared_files()) == 3
    if next_use == "attach":
        with pytest.raises(sv.ClosedError, match="has exited"):
            sv.attach(handle)
    else:
        run("sv.zeros(1, memory='shared')")
    assert shared_files() == []


KEPT = []


def keep_for_ever():
    KEPT.append(sv.shared("name", 1 << 20))


def make_and_drop(pipe):
    views = [sv.zeros(1, memory="shared") for _ in range(40)]
    pipe.send(None)
    views.clear()


def test_a_removal_that_is_cut_short_is_finished_by_the_next_process():
    for _ in range(30 if CAN_FORK else 2):
        ours, theirs = CONTEXT.Pipe()
        with child(make_and_drop, theirs):
            ours.recv()
            time.sleep(0.0003)
    deadline = time.monotonic() + 30
    # So many are left to a thread.
    while time.monotonic() < deadline and shared_files():
        with pytest.raises(FileNotFoundError):
            sv.shared("a name that nobody holds")
    assert shared_files() == []


def test_a_sweep_spares_other_files_and_a_segment_that_is_being_made():
    view = sv.zeros(1, memory="shared")
    folder = shared_files()[0].parent
    del view
    spared = [folder / name for name in (f"3-{1:032}.card", f"3-{1:032}.txt", "a.data")]
    abandoned, orphan = folder / f"3-{2:032}.card", folder / f"3-{3:032}.data"
    for file in (*spared, abandoned, orphan):
        file.touch()
    os.utime(abandoned, (time.time() - 3600,) * 2)
    run("sv.zeros(1, memory='shared')")
    assert shared_files() == spared


def test_a_file_that_was_replaced_is_never_attached_and_travels_by_value(tmp_path):
    (path := tmp_path / "file").write_bytes(bytes(2))
    view = sv.map_file(path, mode="r+")
    handle = view.handle()
    sv.map_file(path, shape=2, mode="w+").fill(9)
    code = """
        import pickle
        try:
            sv.attach(pickle.loads(bytes.fromhex(sys.argv[1])))
        except sv.ClosedError as error:
            print(error)
    """
    assert "has been moved" in run(code, pickle.dumps(handle).hex())
    arrived = pickle.loads(ForkingPickler.dumps(view))
    # Linux can still reach it through its holder.
    assert IS_LINUX or (
        arrived.tolist() == [0, 0] and arrived.readonly and not sv.shares_memory(arrived, view)
    )


@pytest.mark.skipif(WINDOWS, reason="Windows has no modes")
def test_a_folder_that_others_can_enter_is_refused(tmp_path):
    sv.zeros(1, memory="shared")
    [folder] = (tmp_path / "shared").iterdir()
    folder.chmod(0o755)
    with pytest.raises(OSError, match="this user's alone"):
        sv.zeros(1, memory="shared")


@pytest.mark.parametrize("how", ["run", "child"])
def test_a_last_holder_that_exits_without_dropping_leaves_nothing(how):
    if how == "run":
        run("import ctypes; ctypes.pythonapi.Py_IncRef(ctypes.py_object(sv.Queue(name='q')))")
    else:
        (process := CONTEXT.Process(target=keep_for_ever)).start()
        process.join()
    assert shared_files() == []


def test_a_setting_that_is_no_folder_is_an_error(tmp_path):
    (tmp_path / "shared").touch()
    for call in (sv.Arena, sv.Queue, lambda: sv.shared("name", 1)):
        with pytest.raises(OSError, match="cannot"):
            call()
