"""`aget`, `aput` and `async for`.

An item is only ever taken or put by a plain call that does not wait, and its coroutine then returns
with no further `await`. So a cancelled one has done nothing. In between, it sleeps until a watch
writes to a socket that its loop reads.
"""

import asyncio
import contextlib
import itertools
import os
import queue
import socket
import weakref
from collections.abc import Callable
from time import perf_counter, sleep
from typing import Any

from strideview._errors import ClosedError
from strideview._native import Queue, Subscription, WakeupSocket
from strideview._processes.messages import PackedOnce

# As a blocking waiter does, a task spins before it sleeps, unless its last wait was long. It spins
# by letting the loop's other tasks run, and other processes: the one awaited may need this core.
SPIN = 0.0003
LONG_WAIT = 0.001

SLICE = 0.001
"""How long a task keeps the loop while it never has to wait, as behind a quicker producer."""

End = Queue[Any] | Subscription[Any]
NOTHING = object()
yield_core: Callable[[], None] = getattr(os, "sched_yield", lambda: sleep(0))


class _Line:
    """A loop's tasks that wait for one thing. Only the first watches, so an item wakes one task."""

    def __init__(self, stream: weakref.ref[End]) -> None:
        self.stream = stream
        """Its callback removes this line."""
        self.turn, self.tasks = asyncio.Lock(), 0
        self.spins, self.slice_ends = True, 0.0


class _Waiters:
    """The tasks of one loop. Only its callback for the socket holds this, so both close with it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.reader, writer = socket.socketpair()
        with writer:
            self.wakeup = WakeupSocket(writer)
        self.reader.setblocking(False)
        self.loop, self.numbers = loop, itertools.count()
        self.asleep: dict[int, asyncio.Future[None]] = {}
        self.lines: dict[tuple[int, bool], _Line] = {}
        try:
            loop.add_reader(self.reader.fileno(), self.answer)
        except NotImplementedError:
            self.listen()

    def __del__(self) -> None:
        if hasattr(self, "reader"):
            self.reader.close()

    def listen(self, last: asyncio.Future[bytes] | None = None) -> None:
        """Windows' loop has no `add_reader`, and `sock_recv` would leave a task pending at exit."""
        if last is None or (not last.cancelled() and last.result()):
            self.loop._proactor.recv(self.reader, 64).add_done_callback(self.listen)  # type: ignore[attr-defined]
            self.wake()

    def answer(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self.reader.recv(64)
        self.wake()

    def wake(self) -> None:
        for number in self.wakeup.take_due():
            if (woken := self.asleep.get(number)) and not woken.done():
                woken.set_result(None)

    def line(self, end: End, for_room: bool) -> _Line:
        # A subclass's instances may be equal, or have no hash.
        key, lines = (id(end), for_room), self.lines
        if key not in lines:
            lines[key] = _Line(weakref.ref(end, lambda _: lines.pop(key)))
        return lines[key]

    async def sleep(self, end: End, for_room: bool, attempt: Callable[[], Any]) -> Any:
        number = next(self.numbers)
        watch = end._watch(self.wakeup, number, for_room)
        try:
            if (result := attempt()) is NOTHING:
                self.asleep[number] = self.loop.create_future()
                await self.asleep[number]
            return result
        finally:
            self.asleep.pop(number, None)
            watch.cancel()


_by_loop: weakref.WeakValueDictionary[int, _Waiters] = weakref.WeakValueDictionary()


async def _until(end: End, for_room: bool, attempt: Callable[[], Any]) -> Any:
    loop = asyncio.get_running_loop()
    if (waiters := _by_loop.get(id(loop))) is None:
        waiters = _by_loop[id(loop)] = _Waiters(loop)
    line = waiters.line(end, for_room)
    may_go_on = not line.tasks and perf_counter() < line.slice_ends
    if may_go_on and (result := attempt()) is not NOTHING:
        return result
    line.tasks += 1
    try:
        async with line.turn:
            start = perf_counter()
            await asyncio.sleep(0)
            has_waited = False
            while (result := attempt()) is NOTHING:
                has_waited = True
                if line.spins and perf_counter() - start < SPIN:
                    yield_core()
                    await asyncio.sleep(0)
                elif (result := await waiters.sleep(end, for_room, attempt)) is not NOTHING:
                    break
            if has_waited:
                line.spins = perf_counter() - start < LONG_WAIT
            line.slice_ends = perf_counter() + SLICE
            return result
    finally:
        line.tasks -= 1


async def aget(end: End) -> Any:
    def attempt() -> Any:
        try:
            return end.get_nowait()
        except queue.Empty:
            return NOTHING

    return await _until(end, False, attempt)


async def aput(end: Queue[Any], item: Any) -> None:
    def attempt() -> Any:
        try:
            return once.call(end.put_nowait)
        except queue.Full:
            return NOTHING

    once = PackedOnce(item)
    try:
        await _until(end, True, attempt)
    except BaseException:
        once.unsend()
        raise


async def anext(end: End) -> Any:
    try:
        return await aget(end)
    except ClosedError:
        if end._is_closed():
            raise StopAsyncIteration from None
        raise
