"""What waits for work that another library has queued, and what may happen during a capture."""

import ctypes
import gc
import os
import pickle
import threading
import time

import numpy as np
import pytest
from driver import (
    DEVICES,
    borrowed,
    capturing,
    copy_later,
    current,
    fetched,
    fill_later,
    free_bytes,
    host,
    result,
)

import strideview as sv

SHAPE = (16, 16)


def written(write):
    out = np.zeros(SHAPE, "u1")
    write(sv.view(out))
    return out


def mapped(view):
    with view.map("r") as window:
        return np.array(window)


def saved(view, path):
    sv.save(path / "a.safetensors", {"a": view})
    return sv.load(path)["a"]


def relay(dst, src):
    sv.NamedView(dst, "H, W").copy_from(sv.NamedView(src, "W, H"))


READS = {
    "copy": lambda v, _: v.copy(),
    "strided copy": lambda v, _: v.T.copy(dtype="f4"),
    "tolist": lambda v, _: v.tolist(),
    "tobytes": lambda v, _: list(v.tobytes()),
    "element": lambda v, _: v[3, 4],
    "item": lambda v, _: v[:1, :1].item(),
    "iteration": lambda v, _: list(v[0]),
    "numpy": lambda v, _: v.numpy(copy=True),
    "ascontiguousarray": lambda v, _: sv.ascontiguousarray(v.T),
    "copyto": lambda v, _: written(lambda out: sv.copyto(out, v)),
    "scale": lambda v, _: sv.stack([np.ones(SHAPE, "f4")], scale=v),
    "bias": lambda v, _: sv.copyto(out := np.zeros(SHAPE, "f4"), out.copy(), bias=v) or out,
    "stack": lambda v, _: sv.stack([v, v]),
    "concatenate": lambda v, _: sv.concatenate([v, v.T]),
    "take": lambda v, _: sv.take(v, [1, 2], 0),
    "indices": lambda v, _: sv.take(np.arange(9), v, 0),
    "put": lambda v, _: written(lambda out: out.__setitem__(np.arange(16), v)),
    "pad": lambda v, _: sv.pad(v, 1, "edge"),
    "relayout": lambda v, _: written(lambda out: relay(out, v)),
    "window": lambda v, _: mapped(v),
    "save": saved,
    "pickle": lambda v, _: pickle.loads(pickle.dumps(v, 5)),
    "upload": lambda v, _: v.copy(memory="cuda"),
}

ONES = np.ones(SHAPE, "u1")
WRITES = {
    "fill": lambda v: v.fill(1),
    "element": lambda v: v.__setitem__((0, 0), 1),
    "copyto": lambda v: sv.copyto(v, ONES),
    "strided copyto": lambda v: sv.copyto(v.T, ONES),
    "stack": lambda v: sv.stack(list(ONES), out=v),
    "take": lambda v: sv.take(ONES, np.arange(16), 0, out=v),
    "put": lambda v: v.__setitem__([0], ONES[:1]),
    "pad": lambda v: sv.pad(ONES[2:, 2:], 1, "edge", out=v),
    "relayout": lambda v: relay(v, ONES),
}


@pytest.mark.parametrize("name", READS)
def test_reading_pinned_memory_waits_for_a_download_from_any_device(name, tmp_path):
    pinned, last = sv.zeros(SHAPE, "uint8", memory="pinned"), DEVICES - 1
    sevens = sv.view(7 * ONES).copy(memory=f"cuda:{last}")
    copy_later(pinned, sevens, last)
    values = READS[name](pinned, tmp_path)
    assert (np.array(values.tolist() if isinstance(values, sv.View) else values) == 7).all()


@pytest.mark.parametrize("name", WRITES)
def test_writing_pinned_memory_waits_for_an_upload(name):
    pinned = sv.zeros(SHAPE, "uint8", memory="pinned")
    there = sv.view(7 * ONES).copy(memory="cuda")
    copy_later(there, pinned)
    WRITES[name](pinned)
    assert not host(there).any() and pinned[0, 0] == 1


def test_work_on_other_streams_comes_first():
    view = sv.zeros(1 << 24, "uint8", memory="cuda")
    fill_later(view, 1)
    assert view[-1] == 1
    exports = [lambda: view.__dlpack__(stream=1), lambda: view.__cuda_array_interface__]
    for value, export in enumerate(exports, 2):
        fill_later(view, value)
        export()
        assert fetched(view.data_ptr + view.nbytes - 1, 1) == value


@pytest.mark.parametrize("nbytes", [100, 1 << 24])
def test_work_left_on_freed_memory_does_not_reach_its_next_owner(nbytes):
    for make in (sv.zeros(nbytes, "uint8").copy, lambda **to: sv.zeros(nbytes, "uint8", **to)):
        fill_later(view := sv.zeros(nbytes, "uint8", memory="cuda"), 4)
        address, view = view.data_ptr, None
        view = make(memory="cuda")
        assert view.data_ptr == address and not host(view).any()


def test_a_release_waits_for_the_device_and_leaves_a_capture_whole():
    own = sv.zeros(256, "uint8", memory="cuda")
    with current():
        address = result("cuMemAlloc_v2", ctypes.c_uint64(256)).value
    for value, elsewhere in [(1, False), (2, True)]:
        views = [borrowed(address, 256)]
        fill_later(views[0], value)
        with capturing():
            if elsewhere:
                (thread := threading.Thread(target=views.clear)).start()
                thread.join()
            views.clear()
        assert fetched(address, 1) == value

    views = [own.copy(memory="pinned")]
    views[0].fill(3)
    copy_later(own, views[0])
    with capturing():
        views.clear()
    assert fetched(own.data_ptr, 1) == 3


def test_the_host_may_use_pinned_memory_during_a_capture():
    pinned = sv.zeros(SHAPE, "uint8", memory="pinned")
    copy_later(pinned, sv.view(ONES).copy(memory="cuda"))
    with capturing():
        pinned[1:].fill(2)
    assert pinned[:3, 0].tolist() == [1, 2, 2]


def test_freeing_leaves_a_capture_whole():
    # More than are kept as spares, and one that a thread frees later.
    views = [sv.zeros(size, "uint8", memory="cuda") for size in [9] * 40 + [32 << 20]]
    [view.__dlpack__() for view in views]
    before = free_bytes()
    with capturing():
        views.clear()
        gc.collect()
        time.sleep(1.3)
    assert free_bytes() >= before + (32 << 20)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_shares_pinned_pages_and_so_copies_none():
    pinned = sv.zeros(1 << 20, "uint8", memory="pinned")
    array = pinned.numpy()
    if (child := os.fork()) == 0:
        try:
            pinned.fill(5)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert (array == 5).all() and (host(pinned.copy(memory="cuda")) == 5).all()
