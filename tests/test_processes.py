"""Shared memory, handles, and leases across processes."""

import concurrent.futures
import contextlib
import gc
import multiprocessing
import os
import pickle
import random
import time
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from support import (
    CAN_FORK,
    CONTEXT,
    START_METHODS,
    byte_set,
    child,
    descriptors,
    needs_fork,
    needs_memfds,
    random_view,
    run,
)

import strideview as sv

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(params=START_METHODS)
def context(request):
    return multiprocessing.get_context(request.param)


@pytest.fixture(autouse=True)
def nothing_is_left():
    gc.collect()
    before = len(descriptors())
    yield
    deadline = time.monotonic() + 10
    while len(descriptors()) > before and time.monotonic() < deadline:
        gc.collect()
    assert len(descriptors()) <= before


def paint(tile, value):
    with tile.map("w") as window:
        np.asarray(window)[...] = value
    return tile


def make(value):
    return paint(sv.zeros(3, "int32", memory="shared"), value)[::-1]


def relay(inbox, outbox):
    outbox.put((paint(inbox.get(), 7), make(8)))


def test_pool_workers_write_tiles_and_return_views(context):
    image = sv.zeros((6, 8), "int32", memory="shared")
    with context.Pool(2, maxtasksperchild=1) as pool:
        tiles = pool.starmap(paint, [(t, i) for i, t in enumerate(image.tiles((3, 4)))], 2)
        made = pool.map(make, [5, 6], 1)
    assert image[::3, ::4].tolist() == [[0, 1], [2, 3]]
    assert all(tile.memory == image.memory for tile in tiles)
    assert [view.tolist() for view in made] == [[5] * 3, [6] * 3] and not made[0].readonly


def test_an_executor_takes_shared_memory_and_files(context, tmp_path):
    (tmp_path / "file").write_bytes(bytes(4))
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        pool.submit(paint, sv.map_file(tmp_path / "file", mode="r+")[1:3], 9).result()
        made = pool.submit(make, 4).result()
        for lost in (sv.zeros(2), sv.map_file(tmp_path / "file", mode="c"), made.as_readonly()):
            assert pool.submit(sv.View.tolist, lost).result() == lost.tolist()
            with pytest.raises(sv.ReadOnlyError):
                pool.submit(paint, lost, 1).result()
    assert (tmp_path / "file").read_bytes() == b"\0\t\t\0" and made.tolist() == [4] * 3


def test_a_queue_holds_memory_that_its_sender_dropped_or_exited_on(context):
    inbox, outbox = context.Queue(), context.Queue()
    inbox.put(sv.zeros(2, "int8", memory="shared"))
    process = context.Process(target=relay, args=(inbox, outbox))
    process.start()
    while outbox.empty():
        time.sleep(0.01)
    process.join(0.2)
    assert [view.tolist() for view in outbox.get()] == [[7] * 2, [8] * 3]
    process.join()
    assert process.exitcode == 0


def test_a_shared_view_travels_in_a_few_hundred_bytes():
    view = sv.zeros((1000, 1000), memory="shared")[::-1, 5:]
    message = ForkingPickler.dumps(view)
    assert len(message) < 500 > len(pickle.dumps(view.handle()))
    assert pickle.loads(message).data_ptr == view.data_ptr


@needs_fork
def test_4000_tiles_need_few_descriptors():
    code = """
        import multiprocessing, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        def paint(tile):
            tile.fill(1)
            return tile
        with multiprocessing.get_context("fork").Pool(2) as pool:
            image = sv.zeros((400, 1000), "uint8", memory="shared")
            kept = [pool.map(paint, image.tiles((10, 10)), chunk) for chunk in (1, 4000)]
        windows = [tile.map("w") for tile in kept[0]]
        print(len(windows), image.numpy().sum())
    """
    assert run(code) == "4000 400000"


def hold(views, mode, pipe):
    windows = [view.map(mode) for view in views]
    pipe.send(len(windows))
    time.sleep(60)


@contextlib.contextmanager
def held_elsewhere(views, mode="w"):
    ours, theirs = CONTEXT.Pipe()
    with child(hold, views, mode, theirs) as process:
        assert ours.poll(60)
        yield process


def test_tiles_that_overlap_by_a_pixel_name_the_other_process():
    image = sv.zeros((8, 8), "uint8", memory="shared")
    with held_elsewhere([image[:4, :4]]) as holder:
        for access in (image[3:, 3:].map, image[3:, 3:].tolist):
            with pytest.raises(sv.AliasError, match=f"process {holder.pid} ") as caught:
                access()
            [conflict] = caught.value.conflicts
            assert (conflict.pid, conflict.layout) == (holder.pid, image[:4, :4].layout)
        image[:4, 4:].fill(1)
        assert sv.lease_stats().leases == 0
    assert not image.map("w").closed


def test_leases_of_another_process_are_as_exact_as_brute_force(rng):
    base = sv.zeros(300, "uint8", memory="shared")
    held = [random_view(rng, base) for _ in range(8)]
    with held_elsewhere(held, "r"):
        for view in (random_view(rng, base) for _ in range(1000)):
            expected = sum(bool({*byte_set(view)} & {*byte_set(other)}) for other in held)
            assert (len(view.conflicts("w")), view.conflicts("r")) == (expected, [])


def churn(view, started):
    started.release()
    while True:
        with view[random.randrange(4) :].map("w", timeout=None):
            pass
        with contextlib.suppress(sv.AliasError):
            view.fill(1)


def test_holders_killed_at_any_moment_leave_no_lease(rng):
    view = sv.zeros(8, memory="shared")
    for _ in range(60 if CAN_FORK else 6):
        started = CONTEXT.Semaphore(0)
        with child(churn, view, started), child(churn, view, started):
            assert started.acquire(timeout=60) and started.acquire(timeout=60)
            time.sleep(rng.random() * 0.01)
        assert not view.conflicts("w")
        view.map("w").unmap()


def count(counter, times):
    for _ in range(times):
        with counter.map("w", timeout=None) as window:
            value = window[0]
            time.sleep(0)
            window[0] = value + 1


def test_a_contended_counter_loses_no_update():
    counter = sv.zeros(1, "int64", memory="shared")
    with CONTEXT.Pool(4) as pool:
        pool.starmap(count, [(counter, 3000)] * 4, 1)
    assert counter[0] == 12000


def swap(a, b, value):
    for _ in range(200):
        a.fill(value)
        sv.copyto(b, a)
        seen = b.copy().numpy()
        assert seen.min() == seen.max()


def test_copies_in_opposite_directions_neither_deadlock_nor_tear():
    a, b = (sv.zeros(200_000, "int32", memory="shared") for _ in "ab")
    with CONTEXT.Pool(3) as pool:
        pool.starmap_async(swap, [(a, b, 1), (b, a, 2), (a, b, 3)], 1).get(60)


@needs_fork
def test_a_forked_child_inherits_windows_closed_and_releases_nothing():
    code = """
        shared, heap = sv.zeros(4, memory="shared"), sv.zeros(4)
        windows = [shared.map("w"), heap.map("w")]
        if os.fork() == 0:
            assert all(w.closed for w in windows) and sv.lease_stats().leases == 0
            windows[0].unmap()
            del windows
            heap.fill(1)
            print([conflict.pid for conflict in shared.conflicts()] == [os.getppid()])
            sys.exit()
        assert os.wait()[1] == 0
        print(len(shared.conflicts()), windows[1].tolist())
    """
    assert run(code).splitlines() == ["True", "1 [0.0, 0.0, 0.0, 0.0]"]


def test_an_unrelated_process_attaches_and_exits_without_harm():
    view = sv.zeros((2, 2), "int8", memory="shared")
    code = "import pickle; sv.attach(pickle.loads(bytes.fromhex(sys.argv[1]))).fill(3)"
    for part in (view[0], view[:, 1]):
        run(code, pickle.dumps(part.handle()).hex())
    assert view.tolist() == [[3, 3], [0, 3]]


def own(pipe):
    view = make(6)
    pipe.send(view.handle())
    pipe.send_bytes(ForkingPickler.dumps(make(7)))
    time.sleep(60)


def test_memory_outlives_its_killed_maker_and_what_was_in_transit_is_lost_loudly():
    ours, theirs = CONTEXT.Pipe()
    with child(own, theirs):
        handle = ours.recv()
        view, message = sv.attach(handle), ours.recv_bytes()
    assert view.tolist() == [6] * 3
    lost = pickle.loads(message)
    assert lost.shape == (3,)
    for use in (np.asarray, sv.View.tolist, sv.View.map, pickle.dumps, lambda v: v.fill(0)):
        with pytest.raises(sv.ClosedError, match="exited"):
            use(lost)
    del view
    with pytest.raises(sv.ClosedError):
        sv.attach(handle)


def test_a_stale_handle_never_opens_what_took_its_place():
    handle = sv.zeros(4, memory="shared").handle()
    successor = sv.zeros(4, memory="shared")
    with pytest.raises(sv.ClosedError, match="no longer holds"):
        sv.attach(handle)
    assert sv.attach(successor.handle()).data_ptr == successor.data_ptr


def test_a_full_lease_table_is_an_error_that_stops_no_copy():
    view = sv.zeros(20_000, "uint8", memory="shared")
    with held_elsewhere(view[:16_384].tiles(1)):
        with pytest.raises(sv.AliasError, match="table is full"):
            view[-1:].map()
        view[-1] = 5
        assert len(view.conflicts()) == 16_384
    assert view.map("w")[-1] == 5


def test_more_shared_memory_than_exists_is_refused_at_once():
    with pytest.raises(OSError, match=f"{2**50} bytes .* available"):
        sv.zeros(2**50, "uint8", memory="shared")


def test_a_segments_descriptor_maps_the_same_bytes():
    view = sv.zeros(3, "uint8", memory="shared")
    assert view.memory.fileno() == view.memory.fileno()
    assert sv.shares_memory(sv.from_fd(view.memory), view)


@needs_memfds
def test_a_segment_is_committed_and_cannot_be_shrunk():
    view = sv.zeros(3 << 20, "uint8", memory="shared")
    assert os.fstat(view.memory.fileno()).st_blocks * 512 >= view.nbytes
    with pytest.raises(PermissionError):
        os.ftruncate(view.memory.fileno(), 0)


def test_a_named_tile_of_shared_memory_goes_to_a_worker():
    image = sv.zeros((2, 4), "int8", memory="shared")
    with CONTEXT.Pool(1) as pool:
        back = pool.apply(paint, (sv.NamedView(image, "H, W").tile("W / 2", 1, 1), 3))
    assert image.tolist() == [[0, 0, 3, 3]] * 2 and back.window_base == 2


@pytest.mark.parametrize(
    "start",
    [
        "os.fork() or (send(), sys.exit())",
        "fork.Process(target=threading.Timer(0.1, send).start).start()",
    ],
)
@needs_fork
def test_bare_forks_and_late_threads_wait_for_their_receiver_too(start):
    code = f"""
        import multiprocessing, threading, time
        fork, (ours, theirs) = multiprocessing.get_context("fork"), multiprocessing.Pipe()
        def send():
            theirs.send(sv.zeros(2, "int8", memory="shared"))
        {start}
        ours.poll(None)
        time.sleep(0.3)
        print(ours.recv().tolist())
    """
    assert run(code) == "[0, 0]"


def test_the_refusal_to_write_a_view_that_came_by_value_names_shared_memory():
    with CONTEXT.Pool(1) as pool, pytest.raises(sv.ReadOnlyError, match='memory="shared"'):
        pool.apply(paint, [sv.zeros((2, 3)).T, 1])


def test_a_handle_of_the_first_ledger_format_is_refused_by_name():
    view = sv.zeros(1, memory="shared")
    handle = view.handle()
    older = sv.Handle((1).to_bytes(8, "little") + handle._token[8:96], handle._geometry)
    with pytest.raises(sv.ClosedError, match=r"older strideview.*version 1.*version 3"):
        sv.attach(pickle.loads(pickle.dumps(older)))
