"""Publishes a video's YUV frames to a fast and a slow subscriber, which prepare a model's input.

On the way, it kills and restarts the publisher.

python docs/examples/camera.py [your video]
"""

import io
import itertools
import multiprocessing as mp
import os
import sys
import time

import av
import numpy as np

import strideview as sv


def sample() -> io.BytesIO:
    """A second of video that fades in."""
    with av.open(video := io.BytesIO(), "w", "avi") as container:
        stream = container.add_stream("mpeg4", 30, width=640, height=480)
        for step in range(30):
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(np.full((480, 640, 3), 8 * step, "u1")))
            )
        container.mux(stream.encode())
    return io.BytesIO(video.getvalue())


def checksum(pixels: sv.Encoded | sv.View) -> int:
    return int(pixels[::8, ::8].copy().numpy().sum())


def prepare(pixels: sv.Encoded | sv.View) -> str:
    """A letterbox for a detector, and then a crop of each thing that it might have found."""
    inputs = dict(channels_first=True, dtype="float32", scale=1 / 255)
    whole = sv.resize(pixels, (640, 640), like="opencv", fit="contain", fill=114, **inputs)
    top, left, height, _ = sv.placement(pixels.shape[:2], (640, 640), "contain")
    found = np.array([[250, 200, 400, 300], [280, 330, 380, 440]])
    boxes = (found - [top, left, top, left]).clip(0) * len(pixels) // height
    crops = [pixels[a:c, b:d] for a, b, c, d in boxes]
    batch = sv.resize([crop for crop in crops if crop.size] or [pixels], (128, 64), **inputs)
    return f"{whole.shape} and {batch.shape} from {pixels!r}"


def publish(name: str, path: str | None) -> None:
    with sv.Topic(name=name) as topic:
        while True:
            for frame in av.open(path or sample()).decode(video=0):
                pixels = sv.frame(frame)
                topic.publish({"from": os.getpid(), "pixels": pixels, "sum": checksum(pixels)})
                time.sleep(0.005)


def watch(name: str, who: str, depth: int, delay: float, reports: sv.Queue) -> None:
    with sv.Topic(name=name).subscribe(depth) as frames:
        publishers = set()
        for count in itertools.count(1):
            item = frames.get(timeout=60)
            time.sleep(delay)
            assert checksum(item["pixels"]) == item["sum"]
            prepared = prepare(item["pixels"])
            publishers.add(item["from"])
            if count == 5:
                reports.put(f"{who}: {prepared}")
            if len(publishers) == 2:
                return reports.put(
                    f"{who}: {count} whole frames from 2 publishers, {frames.dropped} dropped"
                )


if __name__ == "__main__":
    name, path, reports = f"camera {os.getpid()}", [*sys.argv[1:], None][0], sv.Queue()
    spawn = mp.get_context("spawn")
    for subscriber in [("fast", 1000, 0), ("slow", 1, 0.1)]:
        spawn.Process(target=watch, args=(name, *subscriber, reports)).start()
    for _ in range(2):
        publisher = spawn.Process(target=publish, args=(name, path), daemon=True)
        publisher.start()
        print(*sorted(reports.get(timeout=60) for _ in range(2)), sep="\n")
        publisher.kill()
