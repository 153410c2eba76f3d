"""Streams beside multiprocessing, torch.multiprocessing and iceoryx2.  python benches/streams.py"""

import asyncio
import ctypes
import multiprocessing
import os
import queue
import random
import resource
import statistics
import tempfile
import time
import timeit
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from method import optional, print_table

import strideview as sv

torch, iox2, uvloop = optional("torch"), optional("iceoryx2"), optional("uvloop")
FORK = multiprocessing.get_context("fork")
FRAMES = {"1 KB": 1 << 10, "VGA": 640 * 480 * 3, "1080p": 1920 * 1080 * 3, "4K": 3840 * 2160 * 3}


def median_time(step: Callable[[], object], seconds: float = 0.7) -> float:
    """In microseconds."""
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < 20:
        step()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def against(serve: Callable[[], None], step: Callable[[], object]) -> float:
    server = FORK.Process(target=serve)
    server.start()
    took = median_time(step)
    server.kill()
    server.join()
    return took


def round_trip(new_queue: Callable[[], Any], make: Callable[[Any], Any]) -> float:
    """Makes an item, sends it, and waits for a short answer."""
    there, back = new_queue(), new_queue()

    def serve() -> None:
        while True:
            there.get()
            back.put(1)

    return against(serve, lambda: (there.put(make(there)), back.get()))


def iceoryx(nbytes: int) -> float:
    """The same with both sides spinning."""

    def ends(sends: str, takes: str) -> tuple[Any, Any, Any]:
        node = iox2.NodeBuilder.new().create(iox2.ServiceType.Ipc)
        builders = (
            node.service_builder(iox2.ServiceName.new(f"{name} {key}")) for name in (sends, takes)
        )
        out, into = (
            b.publish_subscribe(iox2.Slice[ctypes.c_uint8]).open_or_create() for b in builders
        )
        return (
            node,
            out.publisher_builder().initial_max_slice_len(nbytes).create(),
            into.subscriber_builder().create(),
        )

    def serve() -> None:
        _node, publisher, subscriber = ends("back", "there")
        ready.set()
        while not done[0]:
            if sample := subscriber.receive():
                del sample
                publisher.loan_slice_uninit(1).assume_init().send()

    def step() -> None:
        publisher.loan_slice_uninit(nbytes).assume_init().send()
        while subscriber.receive() is None:
            pass

    iox2.set_log_level(iox2.LogLevel.Error)
    key, ready, done = f"{os.getpid()} {nbytes}", FORK.Event(), FORK.RawArray("b", 1)
    (server := FORK.Process(target=serve)).start()
    ready.wait()
    _node, publisher, subscriber = ends("there", "back")
    took, done[0] = median_time(step), 1
    server.join()
    return took


def frames(nbytes: int) -> dict[str, float]:
    array, out = np.ones(nbytes, "u1"), np.ones(nbytes, "u1")
    ways = {
        "arena": partial(round_trip, sv.Queue, lambda q: sv.empty(nbytes, "uint8", memory=q.arena))
    }
    ways |= {"iceoryx2, spinning": partial(iceoryx, nbytes)} if iox2 else {}
    turns = [{name: way() for name, way in ways.items()} for _ in range(4)]
    row = {name: min(turn[name] for turn in turns) for name in ways}
    row["ndarray"] = round_trip(sv.Queue, lambda _: array)
    row["one copy"] = median_time(lambda: np.copyto(out, array), 0.2)
    row["multiprocessing"] = round_trip(FORK.Queue, lambda _: array)
    if torch:
        row["torch.multiprocessing"] = round_trip(FORK.Queue, lambda _: torch.from_numpy(array))
    return row


def crowd(new_queue: Callable[[int], Any], pairs: int, count: int = 40_000) -> float:
    """Microseconds a small message, with that many producers and as many consumers."""
    q, each = new_queue(64), range(count // pairs)
    roles = [lambda: [q.put(i) for i in each], lambda: [q.get() and None for _ in each]]
    workers, start = [FORK.Process(target=role) for role in roles * pairs], time.perf_counter()
    for step in ("start", "join"):
        for worker in workers:
            getattr(worker, step)()
    return 1e6 * (time.perf_counter() - start) / count


def per_batch(samples: Any, collate: Any, after: Callable[[Any], Any] = lambda it: it) -> float:
    """Milliseconds a batch of 64, with two persistent workers. Every page is read."""
    batches = torch.utils.data.DataLoader(
        samples, 64, num_workers=2, persistent_workers=True, collate_fn=collate
    )

    def epoch() -> float:
        start = time.perf_counter()
        for images, _ in batches:
            flat = after(images.torch() if isinstance(images, sv.View) else images).reshape(-1)
            flat[:: 4096 // flat.itemsize].sum()
        return 1e3 * (time.perf_counter() - start) / len(batches)

    return min(epoch() for _ in range(4))


def loaders() -> dict[str, dict[str, float]]:
    def normalised(batch: Any) -> Any:
        return batch.permute(0, 3, 1, 2).contiguous().float().div_(255)

    fused, rows = {0: dict(axes=(2, 0, 1), dtype="float32", scale=1 / 255)}, {}
    for name, options in [("uint8", None), ("float32", None), ("uint8 to normalised NCHW", fused)]:
        samples = [(np.ones((224, 224, 3), name.split()[0]), i) for i in range(64)] * 40
        ways = {to: partial(sv.collate, options=options, to=to) for to in ("torch", "view")}
        turns = [{to: per_batch(samples, way) for to, way in ways.items()} for _ in range(3)]
        rows[name] = {f'to="{to}"': min(turn[to] for turn in turns) for to in ways}
        rows[name]["default"] = per_batch(samples, None, *[normalised] * bool(options))
    return rows


class Photos:
    """Samples that are `transform` of what `read` gives for each file."""

    def __init__(self, files: list[Any], read: Any, transform: Any) -> None:
        self.files, self.read, self.transform = files, read, transform

    def __len__(self) -> int:
        return 10 * len(self.files)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(self.read(self.files[index % len(self.files)])), index


def imagenet(folder: str) -> dict[str, dict[str, float]]:
    """From JPEG files of about 500 x 375, through random crops and flips, to normalised batches."""
    from matplotlib.cbook import get_sample_data
    from PIL import Image
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    photo, files = Image.open(get_sample_data("grace_hopper.jpg", False)), []
    for i in range(64):
        files.append(f"{folder}/{i}.jpg")
        photo.resize((468 + i, 407 - i)).save(files[-1], quality=90)
    mean, deviation = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    factors = dict(
        scale=1 / (255 * deviation[:, None, None]), bias=(-mean / deviation)[:, None, None]
    )
    resize = dict(size=(224, 224), like="torch", channels_first=True, dtype="float32", **factors)

    def crop(image: Any) -> Any:
        """RandomResizedCrop's box, and a flip, as a view."""
        _, height, width = image.shape
        for _ in range(10):
            area, ratio = height * width * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
            h, w = round((area / ratio) ** 0.5), round((area * ratio) ** 0.5)
            if h <= height and w <= width:
                y, x = random.randint(0, height - h), random.randint(0, width - w)
                image = image.numpy()[:, y : y + h, x : x + w]
                break
        return np.asarray(image).transpose(1, 2, 0)[:, :: random.choice([1, -1])]

    steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToImage()]
    steps += [
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(mean.tolist(), deviation.tolist()),
    ]
    ways = {
        "collate": (decode_image, crop, partial(sv.collate, options={0: resize}, to="torch")),
        "torchvision": (decode_image, v2.Compose(steps), None),
        "torchvision with Pillow": (lambda it: Image.open(it).convert(), v2.Compose(steps), None),
    }
    rows: dict[str, dict[str, float]] = {"from JPEG files": {}, "once decoded": {}}
    for name, (read, transform, collate) in ways.items():
        decoded = Photos(list(map(read, files)), lambda it: it, transform)
        rows["from JPEG files"][name] = per_batch(Photos(files, read, transform), collate)
        rows["once decoded"][name] = per_batch(decoded, collate)
    return rows


def awaited(uses_pipe: bool, work: float, new_loop: Any = None) -> float:
    """Microseconds for a dict to go to another process's event loop and back, less its `work`."""

    def ends(inward: Any, outward: Any) -> tuple[Any, Any]:
        if not uses_pipe:
            return inward.aget, outward.aput
        # The quickest way to await a pipe: one reader for good, and writes that never wait.
        items: asyncio.Queue[Any] = asyncio.Queue()
        asyncio.get_running_loop().add_reader(inward, lambda: items.put_nowait(inward.recv()))

        async def put(item: Any) -> None:
            outward.send(item)

        return items.get, put

    async def serve() -> None:
        get, put = ends(there[0], back[1])
        while True:
            item, end = await get(), time.perf_counter() + work
            while time.perf_counter() < end:
                pass
            await put(item)

    async def ask() -> float:
        (get, put), times, end = ends(back[0], there[1]), [], time.perf_counter() + 1
        while (start := time.perf_counter()) < end:
            await put({"step": 1, "loss": 0.5})
            await get()
            times.append(time.perf_counter() - start - work)
        return 1e6 * statistics.median(times)

    def run(main: Any) -> Any:
        with asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(main())

    there, back = (FORK.Pipe(False) if uses_pipe else (sv.Queue(),) * 2 for _ in range(2))
    (server := FORK.Process(target=run, args=(serve,))).start()
    took = run(ask)
    server.kill()
    server.join()
    return took


def awaited_trips() -> dict[str, dict[str, float]]:
    loops = {"asyncio": None} | ({"uvloop": uvloop.new_event_loop} if uvloop else {})
    return {
        f"{name}, {when}": {"aget": awaited(False, work, new), "pipe": awaited(True, work, new)}
        for name, new in loops.items()
        for when, work in [("at once", 0), ("after 2 ms of work", 0.002)]
    }


async def idle_tasks(count: int) -> float:
    tasks = [asyncio.create_task(sv.Queue().aget()) for _ in range(count)]
    await asyncio.sleep(0.1)
    start = time.process_time()
    await asyncio.wait(tasks, timeout=3)
    return 100 * (time.process_time() - start) / 3


def soak(count: int = 1_000_000) -> None:
    q, sizes = (
        sv.Queue(8),
        (2 ** np.random.default_rng(0).uniform(4, 22, 10_000)).astype(int).tolist(),
    )

    def produce() -> None:
        for i in range(count):
            q.put(sv.empty(sizes[i % len(sizes)], "uint8", memory=q.arena))

    (producer := FORK.Process(target=produce)).start()
    rows = {}
    for part in range(1, 5):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(count // 4):
            q.get()[0]
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
        rows[f"{part * count // 4:,}"] = {
            "arena, MiB": q.arena.nbytes / 2**20,
            "descriptors": len(os.listdir("/proc/self/fd")),
            "page faults": faults,
        }
    producer.join()
    print_table("Messages of 16 B to 4 MB", rows, 0)


def stay(pipe: Any, count: int) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for _ in range(count):
        os.dup(0)
    pipe.send(None)
    time.sleep(600)


def opening(bystanders: int) -> dict[str, float]:
    """Microseconds to open and close a name, beside processes that have 1,000 descriptors each."""
    (ours, theirs), name = FORK.Pipe(), str(uuid.uuid4())

    def hold() -> None:
        with sv.Queue(name=name):
            stay(theirs, 0)

    others = [FORK.Process(target=stay, args=(theirs, 1000)) for _ in range(bystanders)]
    for process in (processes := [*others, FORK.Process(target=hold)]):
        process.start()
        ours.recv()
    row = {
        "held by another": median_time(lambda: sv.Queue(name=name).close()),
        "new": median_time(lambda: sv.Queue(name=f"{name} new").close()),
    }
    start = time.perf_counter()
    kept = [sv.Queue(name=f"{name} {i}") for i in range(500)]
    row["each of 500, kept"] = 1e6 * (time.perf_counter() - start) / len(kept)
    for process in processes:
        process.kill()
        process.join()
    return row


def rivals(count: int) -> float:
    """Milliseconds until that many processes, which create one name together, all have it."""
    name, barrier = str(uuid.uuid4()), FORK.Barrier(count + 1)

    def race() -> None:
        barrier.wait()
        with sv.Queue(name=name):
            barrier.wait()

    for process in (processes := [FORK.Process(target=race) for _ in range(count)]):
        process.start()
    while barrier.n_waiting < count:
        time.sleep(0.01)
    start = time.perf_counter()
    barrier.wait()
    barrier.wait()
    took = time.perf_counter() - start
    for process in processes:
        process.join()
    return 1e3 * took


def pasts() -> dict[str, dict[str, float]]:
    """Microseconds a 1080p frame, within one process. The mean shows rare stalls too."""
    frame = np.ones(FRAMES["1080p"], "u1")

    def cost(step: Callable[[], object]) -> dict[str, float]:
        times = timeit.repeat(step, number=1, repeat=320)[20:]
        return {"mean": 1e6 * statistics.mean(times), "slowest": 1e6 * max(times)}

    q, topic = sv.Queue(), sv.Topic(nbytes=16 * frame.nbytes)
    rows = {"a new queue": cost(lambda: (q.put(frame), q.get()))}
    for i in range(1_000_000):
        q.put(i)
    while not q.empty():
        q.get()
    q.arena.trim()
    rows["after it held a million items"] = cost(lambda: (q.put(frame), q.get()))
    kept = [q.put(np.ones(2)) or q.get() for _ in range(1_100_000)]
    rows[f"with {len(kept):,} arrays kept"] = cost(lambda: (q.put(frame), q.get()))
    subscriptions = []
    for count in (1, 1000):
        subscriptions += [topic.subscribe(8192) for _ in range(count - len(subscriptions))]
        rows[f"a full topic, {count:,} idle of depth 8,192"] = cost(lambda: topic.publish(frame))
    return rows


def idle() -> float:
    start = time.process_time()
    try:
        sv.Queue().get(timeout=3)
    except queue.Empty:
        return 100 * (time.process_time() - start) / 3
    raise AssertionError("an empty queue gave an item")


if __name__ == "__main__":
    print_table("Round trip, µs", {name: frames(nbytes) for name, nbytes in FRAMES.items()}, 1)
    queues = {"strideview": sv.Queue, "multiprocessing": FORK.Queue}
    small = {
        "a dict, round trip": {
            n: round_trip(new, lambda _: {"step": 1, "loss": 0.5}) for n, new in queues.items()
        }
    }
    for pairs in (1, 4):
        small[f"{2 * pairs} processes, a message"] = {
            n: crowd(new, pairs) for n, new in queues.items()
        }
    print_table("Small objects, µs", small, 1)
    print_table("An awaited round trip, µs", awaited_trips(), 0)
    if torch:
        print_table("DataLoader, ms a batch", loaders(), 1)
        with tempfile.TemporaryDirectory() as folder:
            print_table("An ImageNet-style loader, ms a batch", imagenet(folder), 1)
    soak()
    print_table("Opening a name, µs", {f"{n} bystanders": opening(n) for n in (0, 200)}, 0)
    print_table("Rivals for a name", {str(n): {"ms": rivals(n)} for n in (64, 128)}, 0)
    print_table("A 1080p frame, µs", pasts(), 0)
    print(f"\nAn idle waiter uses {idle():.2f}% of a core.")
    print(f"100 idle tasks, each with a queue, use {asyncio.run(idle_tasks(100)):.2f}% of a core.")
