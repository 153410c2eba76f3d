"""Queues and topics."""

import collections
import contextlib
import multiprocessing as mp
import os
import pickle
import queue
import random
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import probes
import pytest
from support import (
    CAN_FORK,
    CONTEXT,
    START_METHODS,
    child,
    descriptors,
    eventually,
    needs_fork,
    run,
)

import strideview as sv

MB = 1 << 20
KILLS = int(os.environ.get("STRIDEVIEW_TEST_KILLS", 1000 if CAN_FORK else 16))
RECORD = np.dtype([("a", "u1"), ("b", ">f4", 2)], align=True)


@pytest.fixture
def name():
    return f"../é {uuid.uuid4()}\0"


def test_a_queue_behaves_as_the_standard_librarys():
    with sv.Queue(2) as q:
        assert q.empty() and not q.full()
        q.put(None)
        q.put_nowait({"a": [1, b"x"]})
        assert q.full() and q.qsize() == 2
        for call in (lambda: q.put_nowait(3), lambda: q.put(3, timeout=0.01), lambda: q.put(3, 0)):
            with pytest.raises(queue.Full):
                call()
        assert (q.get(), q.get_nowait()) == (None, {"a": [1, b"x"]})
        for call in (q.get_nowait, lambda: q.get(timeout=0.01), lambda: q.get(True, -1)):
            with pytest.raises(queue.Empty):
                call()
        with pytest.raises((pickle.PicklingError, AttributeError)):
            q.put(lambda: 0)
        assert q.arena.used == 0
    for call in (q.get, q.qsize, lambda: q.put(1), lambda: q.arena, lambda: pickle.dumps(q)):
        with pytest.raises(sv.ClosedError):
            call()


def test_arrays_arrive_as_what_they_were_and_the_sender_may_reuse_them():
    q, base = sv.Queue(), np.arange(24.0).reshape(4, 6)
    arrays = [base, base.T, base[::-1, ::2], base.astype(">i2"), np.zeros((0, 3)), np.array(5)]
    arrays += [
        np.ones(3, RECORD),
        np.array(1, RECORD),
        np.array(["ab", "c"]),
        np.arange(3).astype("M8[s]"),
    ]
    others = [
        np.array([{}, 1]),
        np.ma.array([1, 2], mask=[0, 1]),
        np.float32(3),
        np.ones(2, np.longdouble),
    ]
    items = [*arrays, *map(sv.view, arrays), *others, sv.zeros((2, 32), "q4_0")]
    expected = [(type(item), item.dtype, item.shape, str(item)) for item in items[:-1]]
    for item in items:
        q.put(item)
    q.put({"all": items, "again": base})
    base[...] = -1
    singly, together = [q.get() for _ in items], q.get()
    for got in (singly, together["all"]):
        assert [(type(item), item.dtype, item.shape, str(item)) for item in got[:-1]] == expected
        assert got[-1].dtype == "q4_0" and got[0].flags.writeable and got[1].flags.f_contiguous
    assert together["again"] is together["all"][0]


def test_shared_views_and_the_arenas_arrays_go_by_reference():
    q = sv.Queue()
    own, other = sv.zeros(8, memory=q.arena), sv.zeros(8, memory="shared")
    block = sv.zeros(8, memory=sv.Arena())
    q.put([own[1:], own.numpy()[::2], other, block, other.numpy(), own.as_readonly()])
    *referring, copy, readonly = q.get()
    for item in (*referring, copy):
        item[0] += 1
    assert (own.tolist()[:2], other[0], block[0], readonly.readonly) == ([1, 1], 1, 1, True)


def test_a_deep_queue_keeps_its_order_and_its_memory_comes_back():
    q = sv.Queue()
    for count in (600, 10_000, 140_000, 10):
        for i in range(count):
            q.put(i)
        assert q.qsize() == count and [q.get() for _ in range(count)] == list(range(count))
    q.arena.trim()
    assert q.arena.nbytes == 0


def test_a_full_arena_makes_put_wait_and_what_can_never_fit_is_refused():
    q, frame = sv.Queue(nbytes=3 * MB), np.ones(MB, "u1")
    q.put(frame)
    q.put(frame)
    with pytest.raises(queue.Full):
        q.put(frame, timeout=0.05)
    with pytest.raises(MemoryError, match="never fit"):
        q.put([frame.copy() for _ in range(3)])
    held = q.get()
    with pytest.raises(queue.Full):
        q.put_nowait(frame)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(q.put, np.full(2 * MB, 2, "u1"), timeout=20)
        del held
        q.get()
        waiting.result()
    assert (q.get() == 2).all() and q.empty() and q.arena.nbytes <= 3 * MB


def produce(q, who, count):
    for i in range(count):
        q.put((who, i, np.full(1 + i % 3000, i)))


def consume(q, results):
    seen = []
    while item := q.get(timeout=60):
        assert (item[2] == item[1]).all()
        seen.append(item[:2])
    results.put(seen)


@pytest.mark.parametrize("method", [*START_METHODS, "threads"])
def test_each_item_reaches_one_consumer_in_its_producers_order(method):
    start = threading.Thread if method == "threads" else mp.get_context(method).Process
    q, results = sv.Queue(50, nbytes=MB), sv.Queue()
    producers = [start(target=produce, args=(q, who, 3000)) for who in range(3)]
    consumers = [start(target=consume, args=(q, results)) for _ in range(3)]
    for worker in (*producers, *consumers):
        worker.start()
    for worker in producers:
        worker.join()
    for _ in consumers:
        q.put(None)
    lists = [results.get(timeout=60) for _ in consumers]
    for worker in consumers:
        worker.join()
    assert sorted(item for seen in lists for item in seen) == [
        (w, i) for w in range(3) for i in range(3000)
    ]
    assert all(sorted(seen, key=lambda item: item[0]) == sorted(seen) for seen in lists)
    assert q.arena.used == 0


def put_both_sorts(q):
    q.put([np.arange(5), sv.zeros(3, memory="shared")])
    time.sleep(60)


def test_an_item_outlives_its_producer_unless_it_is_in_other_memory():
    q = sv.Queue()
    with child(put_both_sorts, q):
        while q.empty():
            time.sleep(0.01)
    array, lost = q.get_nowait()
    assert array.tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(sv.ClosedError):
        lost.tolist()


@needs_fork
def test_an_item_waits_out_the_descriptor_limit():
    code = """
        import resource, time
        q = sv.Queue()
        if not (pid := os.fork()):
            q.put(sv.zeros(3, memory="shared"))
            time.sleep(30)
        while q.empty(): pass
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        taken = []
        try:
            while True: taken.append(os.dup(0))
        except OSError:
            pass
        for spare in (0, 2):
            try:
                q.get()
            except OSError as error:
                print(error.errno, q.qsize())
            os.close(taken.pop())
        for fd in taken: os.close(fd)
        print(q.get().tolist())
        os.kill(pid, 9)
    """
    assert run(code).splitlines() == ["24 1", "24 1", "[0.0, 0.0, 0.0]"]


def test_a_waiter_is_idle_and_answers_ctrl_c_and_close():
    code = """
        import queue, threading, time
        q, start = sv.Queue(), time.process_time()
        probes.signal_in(1)
        try:
            q.get()
        except KeyboardInterrupt:
            print(time.process_time() - start < 0.2)
        threading.Timer(0.1, q.close).start()
        try:
            q.get()
        except sv.ClosedError:
            print("closed")
    """
    assert run(code).split() == ["True", "closed"]


def answer(requests, replies):
    while True:
        replies.put(requests.get())


def test_a_sleeper_in_another_process_is_woken_at_once():
    requests, replies, waits = sv.Queue(), sv.Queue(), []
    with child(answer, requests, replies):
        for number in range(41):
            time.sleep(0.005)
            start = time.perf_counter()
            requests.put(number)
            assert replies.get(timeout=60) == number
            waits.append(time.perf_counter() - start)
    # Unwoken, it would look again after 50 ms.
    assert sorted(waits)[10] < 0.02


def test_a_subscriber_gets_the_latest_items_since_it_subscribed():
    with sv.Topic() as topic:
        topic.publish(np.zeros(MB))
        assert topic.arena.used == 0
        latest, deep = topic.subscribe(), topic.subscribe(depth=3)
        with pytest.raises(queue.Empty):
            latest.get_nowait()
        for i in range(20_000):
            topic.publish({"i": i, "frame": np.full(100, i), "view": sv.zeros(1)})
        assert topic.arena.nbytes < 9 * MB and (latest.dropped, deep.dropped) == (19_999, 19_997)
    item = latest.get()
    assert item["i"] == item["frame"][0] == 19_999
    assert not item["frame"].flags.writeable and item["view"].readonly
    assert [deep.get()["i"] for _ in range(3)] == [
        19_997,
        19_998,
        19_999,
    ] and deep.dropped == 19_997
    with latest:
        with pytest.raises(queue.Empty):
            latest.get(timeout=0.01)
        with pytest.raises(TypeError):
            pickle.dumps(latest)
    for call in (latest.get, lambda: topic.publish(1), topic.subscribe):
        with pytest.raises(sv.ClosedError):
            call()


@pytest.mark.parametrize("in_place", [False, True])
def test_a_full_topic_drops_the_oldest_unread_items_and_counts_them(in_place):
    topic = sv.Topic(nbytes=5 * MB)
    with pytest.raises(sv.LayoutError):
        topic.subscribe(0)
    stalled, prompt = topic.subscribe(30), topic.subscribe(30)
    for i in range(50):
        frame = sv.empty(MB, "u1", memory=topic.arena if in_place else "heap").numpy()
        frame[:] = i
        topic.publish(frame)
        assert prompt.get_nowait()[-1] == i
    del frame
    assert (prompt.dropped, stalled.dropped) == (0, 46) and topic.arena.nbytes <= 5 * MB
    kept = [stalled.get_nowait() for _ in range(4)]
    assert [frame[0] for frame in kept] == [46, 47, 48, 49]
    with pytest.raises(MemoryError, match="still held"):
        topic.publish(np.ones(MB, "u1"))


def stamped(arena, who, number):
    """A frame that can be checked by itself: two words that say what it is, and then their sum."""
    frame = sv.empty(3 + number * 7919 % 9000, "i8", memory=arena).numpy()
    frame[:], frame[:2] = who + number, (who, number)
    return frame


def check(frame, last, faults):
    who, number = frame[:2].tolist()
    if number <= last.get(who, -1) or (frame[2:] != who + number).any():
        faults[0] = 1
    last[who] = number


def producer(stream, who, *_):
    send = stream.put if isinstance(stream, sv.Queue) else stream.publish
    for number in range(2000):
        with contextlib.suppress(MemoryError):
            send(stamped(stream.arena if number % 2 else "heap", who, number))
    time.sleep(600)


def consumer(stream, _, faults, delivered):
    end = stream if isinstance(stream, sv.Queue) else stream.subscribe(4)
    last, kept = {}, collections.deque(maxlen=3)
    while True:
        check(frame := end.get(), last, faults)
        delivered[frame[0], frame[1]] += 1
        kept.append(frame)
        check(kept[0], {}, faults)


def play(role, stream, who, faults, delivered, started):
    try:
        if started:
            started.release()
        role(stream, who, faults.numpy(), delivered.numpy())
    finally:
        faults.numpy()[0] = 2


@pytest.mark.parametrize("kind", ["queue", "topic"])
@pytest.mark.kills
def test_killing_and_stopping_at_random_tears_repeats_and_blocks_nothing(kind):
    stream = sv.Queue(20, nbytes=4 * MB) if kind == "queue" else sv.Topic()
    views = sv.zeros(1, memory="shared"), sv.zeros((KILLS + 9, 2000), "u1", memory="shared")
    (faults, delivered), chance = (view.numpy() for view in views), random.Random(1)

    def start(role, who):
        # A process that is spawned would be killed long before it had begun.
        started = None if CAN_FORK else CONTEXT.Semaphore(0)
        process = CONTEXT.Process(target=play, args=(role, stream, who, *views, started))
        process.start()
        assert not started or started.acquire(timeout=60)
        return process

    def kill(process):
        process.kill()
        process.join()

    roles = [producer, producer, consumer, consumer]
    players = [start(role, who) for who, role in enumerate(roles)]
    try:
        for who in range(4, KILLS):
            time.sleep(chance.random() * 0.004)
            probes.stop(players[chance.randrange(4)])
            victim = chance.randrange(4)
            kill(players[victim])
            players[victim] = start(roles[victim], who)
        # With all four stopped wherever they were, a new pair still gets through.
        for player in players:
            probes.stop(player)
        players += [start(consumer, 0), start(producer, KILLS)]
        deadline = time.monotonic() + 30
        while not delivered[KILLS].any() and time.monotonic() < deadline:
            time.sleep(0.01)
    finally:
        for player in players:
            kill(player)
    assert faults[0] == 0 and delivered[KILLS].any() and delivered.sum() > KILLS
    if kind == "queue":
        assert delivered.max() == 1
        while not stream.empty():
            check(stream.get(), {}, faults)
    stream.arena.trim()
    assert (faults[0], stream.arena.used, stream.arena.nbytes) == (0, 0, 0)


def test_views_of_other_memory_have_one_ticket_an_item_and_end_with_the_queue():
    before, q, v = descriptors(), sv.Queue(), sv.zeros((5000, 1), memory="shared")
    q.put(list(v))
    assert len(q.get()) == 5000
    with pytest.raises(queue.Full):
        for _ in range(5000):
            q.put_nowait(v)
    assert q.qsize() == 4094
    del v
    q.close()
    assert eventually(lambda: descriptors() == before)


def take_when_told(q, pipe):
    pipe.send(None)
    pipe.recv()
    pipe.send(q.get_nowait().tolist())


def test_such_views_stay_in_a_queue_that_another_process_holds():
    q, (ours, theirs) = sv.Queue(), mp.Pipe()
    with child(take_when_told, q, theirs):
        ours.recv()
        q.put(sv.zeros(2, memory="shared"))
        q.close()
        ours.send(None)
        assert ours.poll(60) and ours.recv() == [0, 0]


def leave_a_deep_queue(name, pipe):
    q, start = sv.Queue(name=name), time.perf_counter()
    q.put(sv.zeros(2, memory="shared"))
    for i in range(100_000):
        q.put(i)
    pipe.send(time.perf_counter() - start)
    q.close()


def test_a_last_holder_that_is_leaving_spares_a_newcomers_items(name):
    ours, theirs = mp.Pipe()
    with child(leave_a_deep_queue, name, theirs) as holder:
        # This aims at the time when it discards its items. Any other must do as well.
        time.sleep(ours.recv() / 10)
        with sv.Queue(name=name) as q:
            q.put("new")
            holder.join(60)
            assert [q.get_nowait() for _ in range(q.qsize())][-1:] == ["new"]


@pytest.mark.exhaustive
def test_a_queue_that_was_as_deep_as_can_be_still_takes_any_size():
    q, tiny = sv.Queue(), sv.zeros((), "u1")
    with pytest.raises(queue.Full):
        while True:
            q.put_nowait(tiny)
    assert q.qsize() > 500_000
    while not q.empty():
        q.get()
    for size in (200, 3000, 1 << 20, 1):
        q.put_nowait("x" * size)
        assert len(q.get()) == size


def test_integers_arrive_as_they_were():
    numbers, q = [0, -1, 46, 2**31 - 1, -(2**31), 2**31, -(2**70), True], sv.Queue()
    for number in numbers:
        q.put(number)
    assert [repr(q.get()) for _ in numbers] == [repr(number) for number in numbers]
