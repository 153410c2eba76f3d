"""An item is a value, and arrives whatever its sender and its receiver go through."""

import gc
import multiprocessing as mp
import os
import pickle
import queue
import threading
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from support import (
    CAN_FORK,
    CONTEXT,
    START_METHODS,
    WINDOWS,
    child,
    descriptors,
    eventually,
    needs_fork,
    run,
)

import strideview as sv

MB = 1 << 20
WRAPS = {"bare": (lambda x: x, lambda x: x), "nested": (lambda x: {"x": x}, lambda x: x["x"])}


@pytest.mark.parametrize("size", [1, 1 << 16])
@pytest.mark.parametrize(("wrap", "unwrap"), WRAPS.values(), ids=WRAPS)
@pytest.mark.parametrize("origin", ["heap", "arena"])
def test_an_array_that_came_from_get_is_put_as_a_snapshot(size, wrap, unwrap, origin):
    q = sv.Queue()
    q.put(wrap(sv.zeros(size, memory=q.arena if origin == "arena" else origin).numpy()))
    x = unwrap(q.get())
    for _ in range(3):
        x += 1
        q.put(wrap(x[:]))
    assert [unwrap(q.get())[-1] for _ in range(3)] == [1, 2, 3]


@pytest.mark.parametrize("shape", [(2, 3, 4), (30, 40, 50)])
def test_the_order_of_axes_in_memory_is_kept(shape, rng):
    q, whole = sv.Queue(), rng.random(shape)
    for array in (whole.T, whole.transpose(1, 2, 0), whole[:, ::-2].transpose(2, 0, 1)):
        for item in (array, [array], sv.view(array)):
            q.put(item)
            got = q.get()[0] if isinstance(item, list) else q.get()
            assert np.array_equal(got, array) and got.strides == array.copy("K").strides


@needs_fork
@pytest.mark.parametrize("size", [10, 1 << 16])
def test_after_a_fork_each_side_has_its_own_array(size):
    q, (reader, writer) = sv.Queue(), os.pipe()
    q.put(np.zeros(size))
    x = q.get()
    if not (pid := os.fork()):
        os.read(reader, 1)
        is_intact = not x.any()
        x[:] = 2
        os._exit(0 if is_intact else 1)
    x[0] = 1
    os.write(writer, b"x")
    assert os.waitpid(pid, 0)[1] == 0 and x.sum() == 1
    # Its block then carries other items as before.
    del x
    for value in range(3, 9):
        with CONTEXT.Pool(1) as pool:
            pool.apply(put_full, (q, size, value))
        assert (q.get() == value).all()


def put_full(q, size, value):
    q.put(np.full(size, float(value)))


def put_and_exit(q, inherited, closes):
    own = sv.zeros((300, 1000), "i4", memory="shared")
    own[7:] = 5
    q.put({"batch": sv.collate([np.arange(9000)] * 2), "rows": [own[9, ::-1], own[5:9].T]})
    q.put(inherited)
    if closes:
        q.close()


@pytest.mark.parametrize("method", START_METHODS)
@pytest.mark.parametrize("closes", [False, True])
def test_shared_views_outlive_a_sender_that_exits(method, closes):
    q, ours = sv.Queue(nbytes=1 << 16), sv.zeros(3, memory="shared")
    worker = mp.get_context(method).Process(target=put_and_exit, args=(q, ours, closes))
    worker.start()
    worker.join()
    item, back = q.get_nowait(), q.get_nowait()
    assert item["batch"].tolist() == [list(range(9000))] * 2 and sv.shares_memory(back, ours)
    assert item["rows"][0].tolist() == [5] * 1000 and item["rows"][1][0].tolist() == [0, 0, 5, 5]
    del item
    assert q.arena.used == 0


def relay(source, target):
    target.put(source.get())


def add_one(q):
    q.get(timeout=60).numpy()[:] += 1


def test_a_view_stays_a_reference_to_its_makers_memory_after_a_relay_has_gone():
    spawn, first, second = mp.get_context("spawn"), sv.Queue(), sv.Queue()
    first.put(view := sv.zeros(2, memory="shared"))
    for target, args in [(relay, (first, second)), (add_one, (second,))]:
        (worker := spawn.Process(target=target, args=args)).start()
        worker.join()
    assert view.tolist() == [1, 1]


@pytest.mark.skipif(WINDOWS, reason="Windows has no setitimer")
@pytest.mark.parametrize("end", ["q", "topic.subscribe(300)"])
def test_a_signal_handler_that_raises_during_get_loses_nothing(end):
    code = f"""
        import signal
        class Late(Exception): pass
        def handle(*_):
            global is_armed
            was_armed, is_armed = is_armed, False
            if was_armed: raise Late
        q, topic, got, late, is_armed = sv.Queue(), sv.Topic(), [], 0, False
        end = {end}
        signal.signal(signal.SIGALRM, handle)
        for i in range(200):
            item = i, [np.ones(1) for _ in range(300)] if i % 2 else list(map(str, range(20_000)))
            q.put(item), topic.publish(item)
        while len(got) < 200:
            try:
                is_armed = len(got) >= late
                signal.setitimer(signal.ITIMER_REAL, 1e-4)
                item = end.get_nowait()
                is_armed = False
                got.append(item[0])
            except Late:
                late += 1
        print(got == list(range(200)), late > 10)
    """
    assert run(code) == "True True"


FAILURES = []


def fail_once_each():
    if FAILURES:
        raise FAILURES.pop()
    return "whole"


class Fragile:
    def __reduce__(self):
        return fail_once_each, ()


def test_an_item_waits_out_a_lack_of_memory_and_one_that_cannot_be_unpickled_raises_once():
    q = sv.Queue()
    for item in ([Fragile(), np.ones(9000)], Fragile(), "last"):
        q.put(item)
    for error in (MemoryError, KeyboardInterrupt):
        FAILURES.append(error)
        with pytest.raises(error):
            q.get()
        assert q.qsize() == 3
    assert q.get_nowait()[0] == "whole"
    FAILURES.append(ImportError)
    with pytest.raises(ImportError):
        q.get()
    assert q.get_nowait() == "last" and q.empty()


@needs_fork
@pytest.mark.parametrize("hide", ["os.setuid(65534)", "ctypes.CDLL(None).unshare(0x10000000)"])
def test_a_child_that_cannot_see_its_parent_is_not_the_last_holder(hide):
    if "setuid" in hide and os.geteuid():
        pytest.skip("only root can become another user")
    code = f"""
        import ctypes
        q, view = sv.Queue(), sv.zeros(2, memory="shared")
        for i in range(100):
            q.put(i)
        if not (pid := os.fork()):
            {hide}
            q.put(view)
            q.close()
            os._exit(0)
        print(os.waitpid(pid, 0)[1], q.qsize())
    """
    assert run(code, OPENBLAS_NUM_THREADS="1") == "0 101"


@needs_fork
def test_a_daemon_that_closes_all_descriptors_keeps_its_arrays_and_its_own_files(tmp_path):
    code = """
        import time
        q, mapped = sv.Queue(name=sys.argv[1]), sv.map_file(sys.argv[1] + "/m", shape=9, mode="w+")
        q.put(np.full(1 << 16, 7))
        block, step = sv.empty(1 << 16, "i8", memory=q.arena), sv.zeros(1, memory="shared").numpy()
        block.fill(7)
        live = [q.get(), block.numpy()]
        sv.empty(1 << 20, memory=q.arena)
        def reach(value):
            while step[0] < value: time.sleep(0.001)
        if not (pid := os.fork()):
            os.closerange(3, 4096)
            files = [open(f"{sys.argv[1]}/{i}", "w+b", 0) for i in range(40)]
            for file in files:
                file.write(b"x" * (1 << 21))
            step[0] = 1
            reach(2)
            calls = q.arena.trim, lambda: q.put(np.ones(1 << 22)), lambda: q.put(1), block.handle
            more = mapped.handle, lambda: np.from_dlpack(mapped), lambda: block.fill(7)
            for call in (*calls, *more):
                try:
                    call()
                except sv.ClosedError:
                    pass
                except sv.NeedsCopyError:
                    assert call == mapped.handle, "only macOS, which can no longer find its path"
            is_intact = all((array == 7).all() for array in live)
            del q, calls, call, block, live, mapped
            for file in files:
                file.seek(0)
                is_intact &= file.read() == b"x" * (1 << 21)
            os._exit(0 if is_intact else 1)
        reach(1)
        del block, live
        for _ in range(3):
            q.arena.trim()
            for view in [sv.empty(1 << 16, "i8", memory=q.arena) for _ in range(4)]:
                view.fill(0)
        step[0] = 2
        print(os.waitpid(pid, 0)[1])
    """
    assert run(code, tmp_path, timeout=60) == "0"


def make_batches(pipe):
    for _ in range(6):
        pipe.send(sv.collate([(np.ones(MB, "u1"), 1)] * 4))
    pipe.recv()


def arena_pages():
    """What the files of all arenas take."""
    sizes = {}
    for fd in os.listdir("/proc/self/fd"):
        if os.path.exists(link := f"/proc/self/fd/{fd}") and "strideview" in os.readlink(link):
            sizes[os.stat(link).st_ino] = os.stat(link).st_blocks * 512
    return sum(sizes.values())


@pytest.mark.skipif(not CAN_FORK or not os.path.isdir("/proc/self"), reason="it looks in /proc")
def test_what_is_kept_holds_only_its_own_pages():
    before, kept, (ours, theirs) = arena_pages(), [], mp.Pipe()
    for _ in range(3):
        (worker := CONTEXT.Process(target=make_batches, args=(theirs,))).start()
        batches = [ours.recv() for _ in range(6)]
        kept += [labels.numpy() for _, labels in batches]
        ours.send(None)
        worker.join()
    with sv.Queue() as q:
        for _ in range(9):
            q.put(np.ones(MB if q.qsize() else 1 << 16, "u1"))
        kept += [q.get() for _ in range(9)][:1]
    del batches
    # Of 81 MB. On a disk, a write may bring in the pages around it.
    assert eventually(lambda: arena_pages() - before <= 8 * MB)
    assert all(array.all() for array in kept)


@pytest.mark.parametrize("item", [np.ones(2), np.ones(9000), sv.zeros(2)], ids=lambda it: it.size)
def test_a_consumer_may_keep_any_number_of_items_without_using_up_the_arena(item):
    q, kept = sv.Queue(1000), []
    for _ in range(6000):
        q.put_nowait(item)
        kept.append(q.get())
    assert q.arena.used <= 4096 * item.nbytes and np.array_equal(kept[-1], item)


@pytest.mark.parametrize("make", [lambda: sv.zeros(9, memory="shared"), sv.Arena, sv.Queue])
def test_a_message_that_fails_holds_nothing(make):
    (q := sv.Queue(1)).put(None)
    before = descriptors()
    for send in (ForkingPickler.dumps, q.put_nowait):
        with pytest.raises((pickle.PicklingError, AttributeError)):
            send([make(), bytes(MB), lambda: 0])
    with pytest.raises(queue.Full):
        q.put_nowait([make()])
    gc.collect()
    assert eventually(lambda: {*descriptors()} <= {*before})


def put_columns(q):
    whole = sv.view(np.arange(1 << 18).reshape(-1, 64)).copy(memory="shared")
    for column in (7, 3, 63, 0):
        q.put(whole[column:, column])
    q.put(whole[-1])


def test_references_that_overlap_share_one_spare():
    q, expected = sv.Queue(), np.arange(1 << 18).reshape(-1, 64)
    (worker := CONTEXT.Process(target=put_columns, args=(q,))).start()
    worker.join()
    assert q.arena.nbytes < 1.1 * expected.nbytes
    for column in (7, 3, 63, 0):
        assert np.array_equal(q.get(), expected[column:, column])
    assert np.array_equal(q.get(), expected[-1])


def put_from_a_late_thread(q):
    def work():
        threading.main_thread().join()
        q.put(view := sv.zeros(2, memory="shared"))
        view.fill(7)

    threading.Thread(target=work).start()


def test_a_spare_is_made_only_once_the_senders_threads_have_ended():
    (worker := CONTEXT.Process(target=put_from_a_late_thread, args=(q := sv.Queue(),))).start()
    worker.join()
    assert q.get_nowait().tolist() == [7, 7]


@needs_fork
def test_a_child_does_not_hold_what_another_thread_was_putting():
    code = """
        import threading, time
        q, (reader, writer) = sv.Queue(), os.pipe()
        (thread := threading.Thread(target=q.put, args=(np.ones(100 << 20, "u1"),))).start()
        while not q.arena.used: time.sleep(0.0001)
        if not os.fork():
            os.read(reader, 1)
            os._exit(0)
        thread.join()
        q.get()
        print(q.arena.used)
        os.write(writer, b"x")
    """
    assert run(code, timeout=60) == "0"


@pytest.mark.skipif(not CAN_FORK or not os.path.isdir("/proc/self"), reason="it looks in /proc")
def test_a_child_does_not_keep_an_arena_whose_blocks_its_parent_has_dropped():
    before, (ours, theirs) = arena_pages(), mp.Pipe()
    with child(make_batches, theirs):
        for _ in range(6):
            ours.recv()
        with child(lambda: theirs.send(arena_pages())):
            assert ours.recv() - before < MB


def test_a_publish_that_cannot_fit_drops_nothing():
    topic = sv.Topic(nbytes=MB)
    with topic.subscribe(99) as subscription:
        held = sv.empty(600_000, "u1", memory=topic.arena)
        for i in range(50):
            topic.publish(i)
        with pytest.raises(MemoryError):
            topic.publish(np.ones(held.size, "u1"))
        assert (subscription.get(), subscription.dropped) == (0, 0)


def test_a_queue_can_be_published_any_number_of_times_to_an_idle_subscriber():
    topic, q = sv.Topic(), sv.Queue()
    with topic.subscribe() as subscription:
        for _ in range(5000):
            topic.publish({"reply": q})
        subscription.get()["reply"].put(1)
    assert q.get_nowait() == 1


class Counting(sv.Queue[int]):
    def __init__(self, label, *, most):
        super().__init__(most, ctx=CONTEXT)
        self.label = label

    def put(self, item, block=True, timeout=None):
        super().put((self.label, item), block, timeout)


def put_one(q):
    q.put_nowait(1)
    q.cancel_join_thread()
    q.close()
    q.join_thread()


@pytest.mark.parametrize("method", START_METHODS)
def test_a_subclass_travels_with_its_attributes(method):
    q = Counting("mine", most=1)
    (worker := mp.get_context(method).Process(target=put_one, args=(q,))).start()
    worker.join()
    assert worker.exitcode == 0 and q.full() and q.get() == ("mine", 1)
    assert sv.Topic[int].__origin__ is sv.Topic and sv.Subscription[int].__args__ == (int,)
