"""The ways across the bus: that each gives NumPy's bytes, and what it asks of the driver."""

import runpy
import sys

import numpy as np
import pytest
from driver import IS_MOCK, counted, host, moved, needs_mock
from support import ROOT

import strideview as sv

PARTS = {
    "whole": np.s_[...],
    "padded rows": np.s_[:, :, :1001],
    "a crop of each": np.s_[:, 3:-5, 7:900],
    "upside down": np.s_[:, ::-1, 1:],
    "short rows": np.s_[..., :2],
    "every other": np.s_[::-1, :, ::2],
}


@pytest.mark.parametrize("memory", ["heap", "pinned"])
@pytest.mark.parametrize("part", PARTS)
def test_large_copies_cross_in_pieces_with_numpys_bytes(rng, memory, part):
    frames = rng.integers(256, size=(3, 401, 1024, 3), dtype="u1")
    values = frames[PARTS[part]]
    whole, view = moved(frames, values, memory)
    there = view.copy(memory="cuda")
    assert (host(there) == values).all()
    whole.fill(0)
    view[...] = there
    expected = np.zeros_like(frames)
    expected[PARTS[part]] = values
    assert (whole.numpy() == expected).all()


def test_an_item_may_be_larger_than_a_staging_buffer(rng):
    items = np.frombuffer(rng.bytes(27 << 20), f"V{9 << 20}")[::-2]
    there = sv.view(items)[::-1].copy(memory="cuda")
    assert there.tobytes() == items[::-1].tobytes()


def test_a_rearranged_copy_needs_no_temporary_of_its_own_size(rng):
    matrix = rng.integers(1 << 62, size=(1100, 4100, 1)).repeat(2, 2).view("V16")[..., 0]
    there, back = sv.empty(matrix.T.shape, "V16", memory="cuda"), np.zeros_like(matrix)
    there[...] = matrix.T
    sv.copyto(back, there.T)
    assert back.tobytes() == matrix.tobytes()
    assert there[-1].tobytes() == matrix[:, -1].tobytes()
    if IS_MOCK:
        assert counted(lambda: sv.copyto(there, matrix.T)).launches == 2


@needs_mock
def test_a_frames_loop_allocates_nothing_and_waits_once_before_and_once_after():
    frames = sv.zeros((2, 300, 700, 3), "uint8", memory="pinned")
    batch = sv.empty((2, 3, 300, 700), "float16", memory="cuda")
    frames.numpy().fill(4)
    means = np.array([1, 2, 3], "f4").reshape(3, 1, 1)

    def step():
        sv.copyto(batch, frames.transpose(0, 3, 1, 2), scale=1 / 4, bias=means)

    step()
    counts = counted(step)
    assert (counts.allocations, counts.copies, counts.launches) == (0, 1, 1)
    assert (counts.bus_bytes, counts.pageable_bytes) == (frames.nbytes, 0)
    assert counts.waits == 2
    assert batch[1, :, 5, 5].tolist() == [2, 3, 4]
    counts = counted(lambda: batch[0].fill(7))
    assert (counts.waits, counts.copies, counts.launches) == (2, 0, 1)


@needs_mock
def test_padded_rows_cross_by_pitched_copies():
    frames = sv.zeros((4, 50, 1100), "uint8", memory="pinned", row_align=256)
    for options in ({}, {"row_align": 512}):
        there = sv.zeros(frames.shape, "uint8", memory="cuda", **options)
        for ends in [(there, frames), (frames, there)]:
            counts = counted(lambda ends=ends: sv.copyto(*ends))
            assert (counts.copies, counts.launches, counts.allocations) == (1, 0, 0)
            assert (counts.bus_bytes, counts.pageable_bytes) == (frames.nbytes, 0)


@needs_mock
def test_devices_copy_to_each_other_directly():
    view = sv.view(np.arange(600)).copy(memory="cuda:0")
    counts = counted(lambda: view.copy(memory="cuda:1")[::2].copy(memory="cuda:0"))
    assert (counts.copies, counts.bus_bytes, counts.indirect_bytes) == (2, 0, 0)


@needs_mock
@pytest.mark.parametrize("ends", [("f4", "float8_e4m3fn"), ("float8_e5m2", "bfloat16")])
def test_float8_is_cast_on_the_device(ends):
    view = sv.zeros((40, 50), ends[0], memory="cuda")
    assert counted(lambda: view.T.copy(dtype=ends[1])).bus_bytes == 0


@pytest.mark.parametrize(("source", "target"), [("u1", "f4"), ("f8", "f2")])
def test_a_batch_crosses_once_in_the_narrower_type(rng, source, target):
    images = [rng.integers(99, size=(n, 30)).astype(source) for n in (20, 20, 13)]
    to = {"memory": "cuda", "dtype": target, "scale": 2}
    ragged = [
        np.pad(2 * a.astype("f8"), [(0, 20 - len(a)), (0, 0)], constant_values=-0.5) for a in images
    ]
    for make, expected in [
        (lambda: sv.stack(images[:2], **to), 2 * np.stack(images[:2])),
        (lambda: sv.stack(images, 1, pad=-0.5, **to), np.stack(ragged, 1)),
        (lambda: sv.concatenate(images, **to), 2 * np.concatenate(images)),
        (lambda: sv.concatenate(images, 1, pad=-0.5, **to), np.concatenate(ragged, 1)),
        (lambda: sv.pad(images[0], 2, "edge", **to), 2 * np.pad(images[0], 2, "edge")),
        (lambda: sv.pad(images[0], (1, 2), **to), 2 * np.pad(images[0], (1, 2))),
    ]:
        assert make().tolist() == expected.tolist()
        if IS_MOCK:
            counts, narrower = counted(make), min(np.dtype(t).itemsize for t in (source, target))
            assert counts.copies == 1 and counts.bus_bytes <= narrower * expected.size


@needs_mock
@pytest.mark.parametrize(("source", "target"), [(">i2", "f4"), ("f4", "c8")])
def test_a_batch_that_only_the_host_can_cast_crosses_once_too(source, target):
    arrays = [np.ones((n, 200), source) for n in (3, 5, 4)]
    assert counted(lambda: sv.stack(arrays, pad=0, dtype=target, memory="cuda")).copies == 1


@needs_mock
def test_the_sources_of_a_batch_share_a_temporary():
    views, out = (
        list(sv.zeros((40, 999), "u1", memory="cuda:1")),
        sv.zeros((40, 999), memory="cuda"),
    )
    assert counted(lambda: sv.stack(views, out=out)).allocations <= 1


@needs_mock
def test_a_batch_of_device_sources_waits_twice_and_stays_there():
    views = list(sv.zeros((50, 9, 9), "uint8", memory="cuda"))
    for make in (lambda: sv.stack(views), lambda: sv.pad(views[0], 2)):
        counts = counted(make)
        assert (counts.waits, counts.bus_bytes) == (2, 0)


def test_the_benchmark_runs(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benches")
    if IS_MOCK:
        monkeypatch.setitem(sys.modules, "torch", None)
    names = ["in cache", "scaled", "4 KB"]
    monkeypatch.setattr(sys, "argv", ["gpu.py", *names, "--megabytes=0", "--shrink=40"])
    runpy.run_path(ROOT / "benches/gpu.py", run_name="__main__")
    assert capsys.readouterr().out.count(" | ") > 10


def test_frames_are_decoded_and_resized_on_the_host_and_then_cross(rng):
    planes = sv.planes(rng.integers(256, size=9000, dtype="u1"), "nv12", 100, 60)
    frame = sv.frame(planes, "nv12", matrix="bt709")
    keywords = dict(dtype="f4", scale=[1, 2, 3], fit="contain", fill=7, channels_first=True)
    for make in [
        lambda **where: sv.resize([frame, frame[::2]], (32, 32), **keywords, **where),
        lambda **where: frame.T.copy(dtype="f4", **where),
        lambda **where: sv.pad(frame, 1, **where),
        lambda **where: sv.stack([frame], **where),
    ]:
        assert (host(make(memory="cuda")) == make().numpy()).all()
    with pytest.raises(sv.NotHostError, match="image 1"):
        sv.resize([frame, frame.copy(memory="cuda")], (8, 8))
    with pytest.raises(sv.NotHostError, match="'uv'"):
        sv.frame([planes[0], planes[1].copy(memory="cuda")], "nv12", matrix="bt709")
