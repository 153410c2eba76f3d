"""Arenas: a block is reused when, and only when, nothing points at it."""

import gc
import multiprocessing as mp
import os
import pickle
import signal
import sys
import time
from multiprocessing.reduction import ForkingPickler

import numpy as np
import probes
import pytest
from support import (
    IN_FOLDER,
    START_METHODS,
    child,
    descriptors,
    needs_fork,
    run,
)

import strideview as sv

KB, MB = 1 << 10, 1 << 20


def marked(arena, value, nbytes=64 * KB):
    block = sv.empty(nbytes, "u1", memory=arena)
    block.fill(value)
    return block


def churn(arena):
    """Overwrites every block that may be reused."""
    for _ in range(3):
        blocks = [marked(arena, 0xEE) for _ in range(4)]
        del blocks
        arena.trim()


def test_a_block_is_shared_memory_and_is_reused_once_dropped():
    arena = sv.Arena()
    block = marked(arena, 7, 1000)
    address = block.data_ptr
    assert (block.memory.kind, block.memory.nbytes, arena.used, address % 64) == (
        "shared",
        1000,
        1000,
        0,
    )
    assert block.byte_view(5000).nbytes == 1000
    with pytest.raises(OSError, match="no descriptor"):
        block.memory.fileno()
    del block
    assert arena.used == 0
    again = [sv.zeros(1000, "u1", memory=arena) for _ in range(8)]
    assert address in [b.data_ptr for b in again] and not np.any(again)


def test_every_memory_argument_takes_one():
    arena, x = sv.Arena(), np.arange(6).reshape(2, 3)
    made = [
        sv.view(x).copy("F", memory=arena),
        sv.stack(x, memory=arena),
        sv.concatenate([x], memory=arena),
        sv.take(x, [0, 1], 0, memory=arena),
        sv.pad(x, 0, memory=arena),
    ]
    assert all(np.array_equal(v, x) for v in made) and arena.used == 5 * x.nbytes
    assert sv.zeros((0, 3), memory=arena).shape == (0, 3)


@pytest.mark.parametrize(
    ("hold", "read"),
    [
        (lambda v: v[5:], np.asarray),
        (np.asarray, np.asarray),
        (memoryview, np.asarray),
        (lambda v: np.ndarray(9, "u1", v), np.asarray),
        (lambda v: v.map("r"), np.asarray),
        (lambda v: v.__dlpack__(), lambda capsule: np.array(sv.view(capsule))),
        (ForkingPickler.dumps, lambda message: np.array(pickle.loads(message))),
    ],
)
def test_whatever_points_at_a_block_keeps_it(hold, read):
    arena = sv.Arena()
    held = hold(marked(arena, 7))
    churn(arena)
    assert (read(held) == 7).all()
    del held
    gc.collect()
    assert arena.used == 0


@needs_fork
def test_a_forked_child_keeps_what_it_inherited_until_it_dies():
    arena, (reader, writer) = sv.Arena(), mp.Pipe()
    block = marked(arena, 7)
    if not (pid := os.fork()):
        reader.recv()
        reader.send(bool((block.numpy() == 7).all()))
        time.sleep(60)
    del block
    churn(arena)
    writer.send(0)
    assert writer.recv() and arena.used == 64 * KB
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    assert arena.used == 0


@needs_fork
def test_a_child_forked_at_the_descriptor_limit_keeps_it_too():
    code = """
        import resource
        arena, (reader, writer) = sv.Arena(), os.pipe()
        block = sv.zeros(1 << 16, "u1", memory=arena)
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        try:
            while os.dup(0): pass
        except OSError:
            pass
        if not (pid := os.fork()):
            os.read(reader, 1)
            os._exit(int(block.numpy().any()))
        del block
        for _ in range(9):
            sv.empty(1 << 16, "u1", memory=arena).fill(1)
        os.write(writer, b"x")
        print(os.waitpid(pid, 0)[1])
    """
    assert run(code) == "0"


def keep(block, pipe):
    pipe.send(None)
    pipe.recv()
    pipe.send(bool((block.numpy() == 7).all()))
    time.sleep(60)


def test_a_process_keeps_what_it_was_given_until_it_is_killed():
    arena, (ours, theirs) = sv.Arena(), mp.Pipe()
    with child(keep, marked(arena, 7), theirs):
        ours.recv()
        churn(arena)
        ours.send(None)
        assert ours.recv() and arena.used == 64 * KB
    assert arena.used == 0


def test_a_stale_handle_never_opens_a_later_use():
    arena = sv.Arena()
    block = marked(arena, 7)
    handle = block.handle()
    assert sv.attach(handle).memory == block.memory
    del block
    later = marked(arena, 8)
    with pytest.raises(sv.ClosedError, match="reused"):
        sv.attach(handle)
    assert later[0] == 8


def test_a_full_arena_refuses_and_any_size_fits_once_it_is_empty():
    arena = sv.Arena(4 * MB)
    for size in (MB, 100, 4 * MB, 3000, 300 * KB, 4 * MB - 1, 2 * MB + 1, 64):
        blocks = []
        with pytest.raises(MemoryError, match="the arena is full"):
            while True:
                blocks.append(sv.empty(size, "u1", memory=arena))
        assert 2 * MB < len(blocks) * size <= arena.nbytes <= 4 * MB
        blocks.clear()
    arena.trim()
    assert arena.nbytes == 0
    for size, where in [(4 * MB + 1, arena), (1 << 43, sv.Arena()), (1 << 62, sv.Arena())]:
        with pytest.raises(MemoryError):
            sv.empty(size, "u1", memory=where)


def test_mixed_sizes_neither_grow_it_without_end_nor_overlap(rng):
    arena, live, sizes, before = sv.Arena(), {}, [], len(descriptors())
    for step in range(30_000):
        slot = int(rng.integers(20))
        if slot in live:
            assert live[slot][0] == live[slot][-1] == slot
        live[slot] = sv.empty(int(2 ** rng.uniform(1, 20)), "u1", memory=arena)
        live[slot][0] = live[slot][-1] = slot
        if step % 10_000 == 9999:
            sizes.append(arena.nbytes)
    assert sizes[-1] < min(1.3 * sizes[0], 20 * MB) and len(descriptors()) <= before + 4


def test_many_blocks_cost_few_descriptors():
    arena = sv.Arena()
    before = len(descriptors())
    blocks = [sv.empty(5000, "u1", memory=arena) for _ in range(20_000)]
    assert len(descriptors()) <= before + 4 and arena.nbytes >= 5000 * len(blocks)


@pytest.mark.skipif(IN_FOLDER, reason="a page that has been written to the disk faults again")
@pytest.mark.memory
def test_a_steady_stream_costs_no_faults():
    arena = sv.Arena()
    marked(arena, 1, 4 * MB)
    faults = probes.page_faults()
    for _ in range(100):
        marked(arena, 1, 4 * MB)
    assert probes.page_faults() - faults < 1000


def allocate(arena):
    return marked(arena, 9)


def conflicts(block):
    return [(c.layout.offset, c.layout.shape) for c in block.conflicts("r")]


@pytest.mark.parametrize("method", START_METHODS)
def test_workers_allocate_and_see_windows_on_just_their_block(method):
    arena = sv.Arena()
    with mp.get_context(method).Pool(2) as pool:
        blocks = pool.map(allocate, [arena] * 6)
        assert len({b.data_ptr for b in blocks}) == 6 and np.all(np.equal(blocks, 9))
        with blocks[3][10:20].map("w"):
            assert pool.map(conflicts, blocks[2:5]) == [[], [(10, (10,))], []]
    del blocks
    assert arena.used == 0


def test_nothing_is_left_of_an_arena_that_nobody_holds():
    before = descriptors()
    block = marked(sv.Arena(), 1)
    assert block[0] == 1 and descriptors() != before
    del block
    assert descriptors() == before


@pytest.mark.skipif(sys.platform != "linux", reason="it finds the words in /proc")
def test_damage_to_the_shared_words_is_an_error_and_never_a_crash():
    code = """
        import ctypes, queue
        rng, errors = np.random.default_rng(0), set()
        for case in range(300):
            q = sv.Queue(nbytes=rng.choice([None, 1 << 20])) if case % 2 else sv.Topic()
            put = q.put_nowait if case % 2 else q.publish
            get = (q if case % 2 else q.subscribe(9)).get_nowait
            for size in (1, 5000, 100_000) * 2:
                put(np.ones(size, "u1"))
            get()
            marks = "memfd:strideview", os.environ.get("STRIDEVIEW_SHARED_DIR", "?")
            lines = [line for line in open("/proc/self/maps") if any(m in line for m in marks)]
            lines = [line for line in lines if " rw-s " in line]
            for start, end in ([int(n, 16) for n in line.split()[0].split("-")] for line in lines):
                resident = (ctypes.c_ubyte * ((end - start) // 4096))()
                ctypes.CDLL(None).mincore(*map(ctypes.c_size_t, (start, end - start)), resident)
                for page in np.flatnonzero(np.frombuffer(resident, "u1") & 1)[:30]:
                    raw = (ctypes.c_char * 4096).from_address(start + 4096 * int(page))
                    words = np.frombuffer(raw, "u8")
                    used = np.flatnonzero(words[:100])
                    for i in used[rng.random(len(used)) < 0.1]:
                        flipped = words[i] ^ np.uint64(1 << int(rng.integers(63)))
                        words[i] = rng.choice(np.uint64([0, 2**64 - 1, flipped]))
            steps = [get, lambda: put(np.ones(5000, "u1")), q.arena.trim, lambda: q.arena.used]
            for step in steps * 6:
                try:
                    result = step()
                    if isinstance(result, np.ndarray) and result.size < 1e7:
                        result.tobytes()
                except Exception as error:
                    errors.add(type(error).__name__)
            q = put = get = step = result = None
        print(*errors)
    """
    errors = set(run(code).split())
    assert "FormatError" in errors and "PanicException" not in errors


def test_pages_from_a_longer_use_or_a_dead_allocator_are_not_lost():
    arena = sv.Arena(8 * MB)
    sv.empty(8 * MB, "u1", memory=arena)
    shorter = marked(arena, 7, 5 * MB)
    assert marked(arena, 8, 3 * MB)[-1] == 8 and (shorter.numpy() == 7).all()
    arena = sv.Arena(200 * MB)
    with child(marked, arena, 1, 150 * MB):
        while arena.nbytes < 60 * MB:
            pass
    assert sv.empty(150 * MB, "u1", memory=arena).nbytes == 150 * MB
