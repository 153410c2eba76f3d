"""`aget`, `aput`, `async for` and `sv.wait`."""

import asyncio
import collections
import contextlib
import ctypes
import dataclasses
import gc
import os
import queue
import random
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import (
    CAN_FORK,
    CONTEXT,
    EMULATED,
    IS_LINUX,
    WINDOWS,
    child,
    eventually,
    example,
    needs_fork,
    run,
)

import strideview as sv

LOOPS = {"default": asyncio.new_event_loop}
if WINDOWS:
    LOOPS["selector"] = asyncio.SelectorEventLoop
with contextlib.suppress(ImportError):
    import uvloop

    LOOPS["uvloop"] = uvloop.new_event_loop

ROUNDS = 3000 if CAN_FORK else 200


def complete(coroutine, new_loop=None):
    with asyncio.Runner(loop_factory=new_loop) as runner:
        return runner.run(asyncio.wait_for(coroutine, 100))


@pytest.fixture(params=LOOPS)
def go(request):
    return lambda coroutine: complete(coroutine, LOOPS[request.param])


def open_files():
    return len(os.listdir("/proc/self/fd"))


async def asleep(*coroutines):
    """Tasks that have had the time to stop spinning."""
    tasks = list(map(asyncio.ensure_future, coroutines))
    await asyncio.sleep(0.02)
    assert not any(task.done() for task in tasks)
    return tasks


def double(there, back):
    while (item := there.get()) is not None:
        time.sleep(0.002 * (item[0] % 2))
        back.put(2 * item)


def test_items_go_to_another_process_and_back(go):
    there, back = sv.Queue(1), sv.Queue(1)

    async def main():
        async def send():
            for number in range(60):
                await there.aput(np.full(3, number))
            await there.aput(None)

        sending = asyncio.create_task(send())
        got = [(await back.aget()).tolist() for _ in range(60)]
        await sending
        return got

    with child(double, there, back):
        assert go(main()) == [[2 * number] * 3 for number in range(60)]


def test_a_wait_that_is_cancelled_as_its_turn_comes_has_done_nothing(go):
    async def main(q):
        for turns in range(6):
            first, second = await asleep(q.aget(), q.aget())
            q.put(turns)
            time.sleep(0.005)
            for _ in range(turns):
                await asyncio.sleep(0)
            if first.cancel():
                assert await second == turns
            else:
                assert first.result() == turns and second.cancel()
            await asyncio.wait([first, second])
        q.put("first")
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.01):
                await q.aput("second")
        assert q.get() == "first" and q.empty()

    go(main(sv.Queue(1)))


def test_waiters_are_served_in_their_order(go):
    async def main(q):
        getters = await asleep(*(q.aget() for _ in range(50)))
        await asyncio.gather(*(q.aput(number) for number in range(50)))
        return await asyncio.gather(*getters)

    assert go(main(sv.Queue(2))) == list(range(50))


def test_a_task_that_was_just_served_goes_to_the_back(go):
    async def main(q):
        async def work(name):
            return [(name, await q.aget()) for _ in range(2)]

        workers = await asleep(*map(work, "abc"))
        for number in range(6):
            q.put(number)
        return await asyncio.gather(*workers)

    assert go(main(sv.Queue())) == [[(name, i), (name, i + 3)] for i, name in enumerate("abc")]


def test_a_put_that_waits_pickles_once_and_lets_go_if_it_is_cancelled():
    class Counted:
        pickles = 0

        def __reduce__(self):
            self.pickles += 1
            return int, ()

    async def main(q, counted, frame):
        inner = sv.Queue(name=(name := str(uuid.uuid4())))
        inner.put("held")
        q.put(frame)
        (task,) = await asleep(q.aput((counted, inner, frame)))
        for number in range(5):
            sv.empty(1, memory=q.arena).fill(number)
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        inner.close()
        assert counted.pickles == 1 and sv.Queue(name=name).empty()

    complete(main(sv.Queue(nbytes=1 << 20), Counted(), np.ones(600_000, "u1")))


@pytest.mark.parametrize("kind", ["queue", "subscription"])
def test_iteration_ends_when_this_end_is_closed_and_other_waits_raise(go, kind):
    topic = sv.Topic()
    end = sv.Queue() if kind == "queue" else topic.subscribe(8)
    send = end.put if kind == "queue" else topic.publish

    async def gather():
        return [item async for item in end]

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(end), 0.01)
        for number in range(3):
            send(number)
        (loop,) = await asleep(gather())
        (other,) = await asleep(end.aget())
        await asyncio.to_thread(end.close)
        with pytest.raises(sv.ClosedError):
            await other
        return await loop, await gather()

    assert go(main()) == ([0, 1, 2], [])


def test_closing_wakes_a_put_and_frees_the_name(go):
    q = sv.Queue(1, name=(name := str(uuid.uuid4())))
    q.put(1)

    async def main():
        (task,) = await asleep(q.aput(2))
        q.close()
        with pytest.raises(sv.ClosedError):
            await task

    go(main())
    assert sv.Queue(name=name).empty()


def test_a_queue_that_is_never_empty_lets_other_tasks_run(go):
    async def main(q):
        q.put(0)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.02):
                async for item in q:
                    q.put(item)
        assert q.qsize() == 1

    go(main(sv.Queue()))


def test_errors_are_puts_and_gets_and_a_subclass_is_used(go):
    @dataclasses.dataclass
    class Tagged(sv.Queue):
        tag: str

        def __post_init__(self):
            super().__init__(nbytes=1 << 16)

        def get(self, block=True, timeout=None):
            return self.tag, super().get(block, timeout)

    async def main(q):
        with pytest.raises(TypeError, match="pickle"):
            await q.aput(threading.Lock())
        with pytest.raises(MemoryError):
            await q.aput(np.zeros(1 << 20))
        await q.aput(1)
        return await q.aget()

    assert go(main(Tagged("a"))) == ("a", 1)


def hold(q, taken):
    kept = q.get()
    taken.set()
    time.sleep(100)
    del kept


def test_a_put_waits_quietly_for_bytes_and_gets_those_of_a_holder_that_is_killed():
    class Counted(sv.Queue):
        attempts = 0

        def put(self, *args):
            self.attempts += 1
            super().put(*args)

    plain = sv.Queue(name=(name := str(uuid.uuid4())), nbytes=1 << 20)
    q, frame, taken = Counted(name=name), np.ones(600_000, "u1"), CONTEXT.Event()

    async def main(holder):
        (task,) = await asleep(q.aput(frame))
        q.attempts = 0
        await asyncio.sleep(0.3)
        assert q.attempts < 8 and not task.done()
        holder.kill()
        await task

    plain.put(frame)
    (holder := CONTEXT.Process(target=hold, args=(plain, taken))).start()
    assert taken.wait(60)
    complete(main(holder))
    holder.join()
    assert q.qsize() == 1


MANY = """
    import asyncio, os, time
    def threads():
        return len(os.listdir("/proc/self/task"))
    async def main():
        queues, before = [sv.Queue() for _ in range(150)], threads()
        tasks = [asyncio.create_task(q.aget()) for q in queues for _ in range(4)]
        await asyncio.sleep(0.3)
        print(threads() - before)
        for number, q in enumerate(queues):
            for _ in range(4):
                q.put(number)
        assert await asyncio.gather(*tasks) == [number // 4 for number in range(600)]
        while threads() > before:
            await asyncio.sleep(0.05)
    asyncio.run(main())
"""

# A filter that gives ENOSYS for futex_waitv, as Linux before 5.16 does.
NO_WAITV = """
    import ctypes, struct
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 449), (6, 0, 0, 0x50026), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program, libc = struct.pack("HP", 4, ctypes.addressof(code)), ctypes.CDLL(None)
    assert libc.prctl(38, 1, 0, 0, 0) == libc.prctl(22, 2, program, 0, 0) == 0
"""


@pytest.mark.skipif(not IS_LINUX or EMULATED, reason="it counts Linux's threads")
def test_waiters_share_threads_which_end_when_they_are_idle():
    libc = ctypes.CDLL(None, use_errno=True)
    has_waitv = libc.syscall(449, 0, 0, 0, 0, 0) < 0 and ctypes.get_errno() == 22
    assert int(run(MANY)) == (2 if has_waitv else 150)
    if has_waitv:
        assert int(run(NO_WAITV + MANY)) == 150


def test_wait_lists_those_that_have_an_item_and_takes_none():
    topic, queues = sv.Topic(), [sv.Queue() for _ in range(140)]
    streams = [*queues, subscription := topic.subscribe()]
    assert sv.wait(streams, 0) == sv.wait(iter(streams), timeout=0.01) == sv.wait([], 0.01) == []
    with ThreadPoolExecutor(1) as pool:
        for send, end in [(queues[139].put, queues[139]), (topic.publish, subscription)]:
            waiting = pool.submit(sv.wait, streams)
            time.sleep(0.02)
            send("item")
            assert waiting.result(60) == [end] and end.get_nowait() == "item"
        waiting = pool.submit(sv.wait, streams)
        time.sleep(0.02)
        queues[7].close()
        assert isinstance(waiting.exception(60), sv.ClosedError)
    queues[0].put(1), topic.publish(2)
    assert sv.wait([subscription, queues[1], queues[0]]) == [subscription, queues[0]]
    for wrong, error in [([topic], TypeError), ([], sv.LayoutError), (streams, sv.ClosedError)]:
        with pytest.raises(error):
            sv.wait(wrong)


@needs_fork
def test_wait_answers_ctrl_c_and_a_child_waits_for_itself():
    code = """
        import asyncio, os, signal
        q, subscription = sv.Queue(), sv.Topic().subscribe()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            sv.wait([q])
        except KeyboardInterrupt:
            print("interrupted")
        async def main():
            task = asyncio.create_task(q.aget())
            await asyncio.sleep(0.02)
            if not os.fork():
                async def child(own):
                    asyncio.get_running_loop().call_later(0.02, own.put, "from the child")
                    try:
                        await anext(subscription)
                    except sv.ClosedError:
                        await q.aput(await own.aget())
                signal.set_wakeup_fd(-1)
                asyncio.run(child(sv.Queue()))
                os._exit(0)
            print(await task)
        asyncio.run(main())
    """
    said = run(code, PYTHONWARNINGS="ignore::DeprecationWarning")
    assert said.splitlines() == ["interrupted", "from the child"]


def test_a_process_exits_cleanly_with_tasks_asleep():
    code = """
        import asyncio, threading, time
        q = sv.Queue()
        threading.Thread(target=asyncio.run, args=(q.aget(),), daemon=True).start()
        threading.Thread(target=sv.wait, args=([q],), daemon=True).start()
        time.sleep(0.05)
        print("done")
    """
    assert run(code) == "done"


@pytest.mark.skipif(not IS_LINUX, reason="it counts Linux's descriptors")
def test_a_loop_leaves_no_descriptor(go):
    async def main():
        with sv.Queue() as q:
            first, second = await asleep(q.aget(), q.aget())
            q.put(1)
            assert await first == 1 and second.cancel()

    go(main())
    gc.collect()
    before = open_files()
    gc.disable()
    try:
        for _ in range(5):
            go(main())
        # The watcher may still be returning from its write to the last loop's socket.
        assert eventually(lambda: open_files() <= before)
    finally:
        gc.enable()


def produce(q, who, counts):
    async def main(rng):
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(rng.choice([0, 1e-4, 1e-3, 1])):
                    await q.aput((who, counts[who]))
                    counts[who] += 1
            if rng.random() < 0.2:
                time.sleep(rng.random() * 1e-3)

    asyncio.run(main(random.Random(who)))


def wait_in_vain(name):
    """Whatever it had told the queue when it is killed, it has taken nothing."""
    while True:
        sv.wait([sv.Queue(name=name)])
        time.sleep(1e-4)


def test_no_item_is_lost_or_repeated_whatever_is_cancelled_closed_forked_or_killed():
    name, rng, done = str(uuid.uuid4()), random.Random(0), threading.Event()
    got, events, counts = [], collections.Counter(), CONTEXT.RawArray("q", 10_000)

    async def take(own):
        got.append(await own.aget())

    async def consume(rng):
        while not done.is_set():
            with sv.Queue(name=name) as own:
                for _ in range(rng.randrange(1, 12)):
                    tasks = [asyncio.create_task(take(own)) for _ in range(rng.randrange(1, 4))]
                    await asyncio.wait(tasks, timeout=rng.choice([0, 1e-4, 1e-3, 3e-3]))
                    if closes := rng.random() < 0.1:
                        own.close()
                    else:
                        events["cancelled"] += sum(task.cancel() for task in tasks)
                    for outcome in await asyncio.gather(*tasks, return_exceptions=True):
                        assert isinstance(outcome, asyncio.CancelledError | sv.ClosedError | None)
                    if closes:
                        events["closed"] += 1
                        break

    async def several(seed):
        await asyncio.gather(*(consume(random.Random(seed + i)) for i in range(3)))

    def select():
        while not done.is_set():
            with contextlib.suppress(queue.Empty):
                got.extend(ready.get_nowait() for ready in sv.wait([q], 0.002))

    def start(who):
        role = (wait_in_vain, (name,)) if who % 3 == 2 else (produce, (q, who, counts))
        (process := CONTEXT.Process(target=role[0], args=role[1])).start()
        return process

    gc.collect()
    before = open_files() if IS_LINUX else None
    with sv.Queue(3, name=name) as q, ThreadPoolExecutor() as pool:
        kinds = [None, *LOOPS.values()]
        threads = [pool.submit(complete, several(10 * i), kind) for i, kind in enumerate(kinds)]
        threads.append(pool.submit(select))
        processes, who = [start(who) for who in range(3)], 3
        try:
            while min(events["cancelled"], len(got), 10 * events["closed"]) < ROUNDS:
                time.sleep(rng.random() * (0.04 if CAN_FORK else 20))
                processes[who % 3].kill(), processes[who % 3].join(), processes[who % 3].close()
                processes[who % 3], who = start(who), who + 1
                assert not any(thread.done() and thread.result() is None for thread in threads)
        finally:
            for process in processes:
                process.kill(), process.join(), process.close()
            done.set()
        [thread.result() for thread in threads]
        got.extend(q.get() for _ in range(q.qsize()))
    assert len(set(got)) == len(got)
    by_producer = collections.Counter(who for who, _ in got)
    # A producer may have been killed between its last put and counting that.
    assert all(by_producer[i] - counts[i] in (0, 1) for i in range(who))
    assert all(number < by_producer[who] for who, number in got)
    if IS_LINUX:
        gc.collect()
        assert eventually(lambda: open_files() <= before)


def test_no_wake_is_missed_by_loops_that_answer_each_other():
    """Each that is missed takes half a second, which would add up to the time limit."""
    queues = [sv.Queue(1) for _ in range(3)]

    async def relay(source, target, rng):
        while (count := await source.aget()) is not None and count < ROUNDS:
            # Some are quick enough to be caught while spinning, and most are not.
            time.sleep(rng.random() * 4e-4)
            await target.aput(count + 1)
        await target.aput(None)
        return count

    queues[0].put(0)
    with ThreadPoolExecutor(3) as pool:
        relays = [relay(queues[i], queues[(i + 1) % 3], random.Random(i)) for i in range(3)]
        assert set(pool.map(complete, relays)) == {None, ROUNDS}


def test_the_example_server_goes_on_after_its_model_is_killed():
    assert example("server.py").splitlines() == [
        "at first: 50 right, 0 timed out",
        "with the model killed: 0 right, 50 timed out",
        "after a restart: 50 right, 0 timed out",
    ]
