"""from_backend, with backends that record how they are used."""

import contextlib
import gc
import mmap
import os
import pickle
import sys
import threading
import time
import weakref

import numpy as np
import pytest
from support import IS_LINUX, needs_fork, python, run

import strideview as sv


class Store:
    """Lends a mapping that it closes at once, as a graphics driver does."""

    name = "store"

    def __init__(self, data):
        self.data, self.nbytes = bytearray(data), len(data)
        self.calls, self.open, self.failing, self.short = [], 0, None, 0

    @contextlib.contextmanager
    def map(self, offset, nbytes, mode):
        self.calls.append((offset, nbytes, mode))
        if mode == self.failing:
            raise ConnectionError("unplugged")
        self.open += 1
        try:
            assert self.open == 1
            with mmap.mmap(-1, nbytes - self.short) as lent:
                lent[:] = self.data[offset : offset + len(lent)]
                yield lent
                if mode == "w":
                    self.data[offset : offset + len(lent)] = lent
        finally:
            self.open -= 1


@pytest.fixture
def store():
    return Store(range(24))


@pytest.fixture
def view(store):
    return sv.from_backend(store, "uint8", (4, 6))


def test_geometry_and_leases_need_no_transfer(store, view):
    part = view.T[::-1].reinterpret("int8")
    assert sv.shares_memory(part, sv.from_backend(store)) and not sv.shares_memory(view[0], view[1])
    with part.map("w", host=False) as lease:
        for needs_host in (np.asarray, memoryview, sv.View.numpy, np.from_dlpack):
            with pytest.raises(sv.NotHostError, match="map"):
                needs_host(lease)
        assert sv.from_backend(store).conflicts()
    assert (store.calls, view.memory.host_visible, view.memory.backend) == ([], False, store)


def test_copies_open_their_own_access_to_the_bytes_they_need(store, view, tmp_path):
    model = np.arange(24, dtype="u1").reshape(4, 6)
    assert view[1, 2] == 8 and store.calls == [(8, 1, "r")]
    for target in (view, model):
        target[:, 1:] = target[:, :-1]
        target[::-2, 0] = [70, 80]
        target[2:2] = 1
        target[1, ::2].fill(9)
    sv.save(tmp_path / "file", {"a": view})
    copies = [view.copy(), view.numpy(copy=None), sv.ascontiguousarray(view), view]
    copies += [pickle.loads(pickle.dumps(view, 5)), sv.load(tmp_path / "file")["a"]]
    for copy in [*copies, sv.NamedView(view, "H, W").read().view]:
        assert copy.tolist() == model.tolist()
    assert store.data == model.tobytes()


def test_staged_windows_write_back_only_their_own_elements(store, view):
    with view[:, :3].map("w") as left, view[:, 3:].map("w") as right:
        assert store.open == 0 and sv.lease_stats().leases == 2
        escaped = np.asarray(left)
        escaped[0] += 100
        sv.copyto(np.asarray(right)[0], 7)
        with pytest.raises(sv.AliasError):
            view.tolist()
    assert list(store.data[:8]) == [100, 101, 102, 7, 7, 7, 6, 7] and escaped[0, 0] == 100
    with view[1:3, ::-2].map("w", nbytes=12) as padded:
        padded.byte_view(12)[-1] = 55
        padded[0, 0] = 44
    assert (store.data[18], store.data[11]) == (55, 44)


def test_a_window_is_written_back_once_however_it_ends(store, view):
    with view.map("w", host=False) as lease:
        inner = lease[0].map("w")
        inner.fill(1)
    assert inner.closed
    inner.unmap()
    view[1].map("w").fill(2)
    view[2].map("r").unmap()
    assert list(store.data[:13]) == [1] * 6 + [2] * 6 + [12]
    assert [call for call in store.calls if call[2] == "w"] == [(0, 6, "w"), (6, 6, "w")]


def test_a_failing_backend_gives_its_error_and_leaks_no_lease(store, view):
    window, store.failing = view.map("w"), "w"
    with pytest.raises(ConnectionError):
        window.unmap()
    assert window.closed and not view.conflicts("w")
    store.failing = "r"
    with pytest.raises(ConnectionError):
        view.map()
    store.failing, store.short = None, 1
    for access in (view.map, view.copy, lambda: view.fill(0)):
        with pytest.raises(sv.DeviceError, match=r"'store'.* 23 bytes.* 24"):
            access()
    store.short = 0
    assert view.tobytes() == bytes(range(24))
    with pytest.raises(sv.LayoutError, match="25 bytes"):
        sv.from_backend(store, "uint8", 25)
    with pytest.raises(TypeError, match="nbytes and map"):
        sv.from_backend(os)


def test_threads_take_turns(store, view):
    def work(row):
        for _ in range(200):
            row[...] = row[::-1].copy()

    threads = [threading.Thread(target=work, args=(row,)) for row in view]
    for method in (threading.Thread.start, threading.Thread.join):
        list(map(method, threads))
    assert (store.data, len(store.calls)) == (bytes(range(24)), 1600)


@pytest.mark.parametrize("direct", [False, True])
def test_a_view_keeps_its_backend_alive_and_uses_a_buffer_directly(direct):
    store = Store(bytes(4))
    store.buffer = store.data if direct else None
    view, alive = sv.from_backend(store, "int16"), weakref.ref(store)
    view.fill(1)
    assert view.memory.host_visible == direct == (not store.calls) and view.memory.backend is store
    del store
    assert alive().data == b"\1\0\1\0"
    del view
    gc.collect()
    assert alive() is None


def test_missing_devices_are_named():
    code = """
        for memory in ("cuda", "cuda:0", "pinned"):
            try:
                sv.zeros(1, memory=memory)
            except sv.DeviceError as error:
                print(error)
    """
    assert run(code, CUDA_VISIBLE_DEVICES="").count("cannot") == 3
    if not IS_LINUX:
        with pytest.raises(OSError, match="only Linux has it"):
            sv.zeros(1, memory="dmabuf")
    elif os.path.exists("/dev/dma_heap/system"):
        assert sv.zeros(3, memory="dmabuf").tolist() == [0, 0, 0]
    else:
        with pytest.raises(OSError, match="/dev/dma_heap/system"):
            sv.zeros(1, memory="dmabuf")


def test_the_command_line_shows_backends_and_tensors(tmp_path):
    assert "shared           available" in python("-m", "strideview", "info")
    sv.save(tmp_path / "file", {"a\x1b[2J": np.zeros((2, 500), "f4")})
    lines = python("-m", "strideview", "ls", tmp_path / "file").splitlines()
    assert lines == [
        r"'a\x1b[2J'  float32  (2, 500)  4,000",
        "float32: 1 tensors, 1,000 values, 4,000 bytes",
        "1 tensors, 4,000 bytes",
    ]


def test_a_window_dropped_by_an_exception_is_written_back(store, view):
    def filled():
        window = view.map("w")
        window.fill(7)
        return window

    with pytest.raises(ZeroDivisionError):
        print(filled(), 1 / 0)
    assert store.data == b"\7" * 24


def test_a_dropped_window_reports_a_write_back_that_fails(store, view, monkeypatch):
    reports, window = [], view.map("w")
    monkeypatch.setattr(sys, "unraisablehook", lambda report: reports.append(str(report.exc_value)))
    store.map = lambda *_: 1 / 0
    del window
    assert len(reports) == 1 and "division by zero" in reports[0]


def test_a_window_dropped_during_a_transfer_is_written_back_after_it(store, view):
    windows, lend = [view[0].map("w")], store.map
    windows[0].fill(7)
    store.map = lambda *args: windows.clear() or lend(*args)
    assert view[1, 0] == 6 and store.data[:7] == b"\7" * 6 + b"\6"


def test_the_collector_does_not_take_a_backend_apart_before_its_write_back():
    store = Store(bytes(2))
    cycle, data = [store, sv.from_backend(store).map("w")], store.data
    cycle[1].fill(7)
    cycle.append(cycle)
    del store, cycle
    gc.collect()
    assert data == b"\7\7"


def test_unmap_waits_for_a_write_back_on_another_thread(store, view):
    lease, lend, begun = view.map("w", host=False), store.map, threading.Event()
    window = lease.map("w")
    window.fill(7)
    store.map = lambda *args: begun.set() or time.sleep(0.05) or lend(*args)
    threading.Thread(target=window.unmap).start()
    begun.wait()
    lease.unmap()
    assert store.data == b"\7" * 24


HOOKED = """
    import contextlib, threading, time
    class Hooked:
        name, nbytes, data, hooks = "hooked", 4, bytearray(b"abcd"), []
        @contextlib.contextmanager
        def map(self, offset, nbytes, mode):
            if self.hooks:
                self.hooks.pop()()
            yield memoryview(self.data)[offset : offset + nbytes]
    remote, inside = sv.from_backend(Hooked()), threading.Event()
    def in_a_slow_transfer(work):
        Hooked.hooks.append(lambda: (inside.set(), time.sleep(0.3)))
        threading.Thread(target=work).start()
        inside.wait()
"""


def test_a_save_and_a_copy_of_the_same_views_do_not_deadlock(tmp_path):
    code = """
    host = sv.zeros(4, "uint8")
    in_a_slow_transfer(lambda: sv.copyto(host, remote))
    sv.save(sys.argv[1], {"first": remote[::-1], "host": host[:0], "h": host, "last": remote[1:]})
    saved = sv.load(sys.argv[1])
    print(saved["first"].tobytes(), saved["last"].tobytes(), len(set(saved["h"])) in (1, 4))
    """
    assert run(HOOKED + code, tmp_path / "a", timeout=20) == "b'dcba' b'bcd' True"


@needs_fork
def test_a_child_forked_during_another_threads_transfer_can_make_its_own():
    code = """
    in_a_slow_transfer(remote.tolist)
    if not os.fork():
        os.write(1, remote.tobytes())
        os._exit(0)
    os.wait()
    """
    assert run(HOOKED + code, timeout=20) == "abcd"


@pytest.mark.parametrize("use", ["window.tolist", "window.map", "window.unmap"])
def test_code_that_interrupts_a_transfer_is_refused_its_bytes(use):
    code = f"""
    window = remote.map("w", host=False)
    Hooked.hooks.append({use})
    try:
        window.fill(1)
    except sv.DeviceError as error:
        print("in the middle" in str(error), window.tobytes())
    """
    assert run(HOOKED + code, timeout=20) == "True b'abcd'"
