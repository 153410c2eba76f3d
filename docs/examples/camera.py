"""Publishes a video's frames to a fast and a slow subscriber, and kills and restarts the publisher.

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


def publish(name: str, path: str | None) -> None:
    with sv.Topic(name=name) as topic:
        while True:
            for frame in av.open(path or sample()).decode(video=0):
                rgb = frame.reformat(format="rgb24")
                (pixels,) = sv.planes(
                    rgb.planes[0], "rgb24", rgb.width, rgb.height, rgb.planes[0].line_size
                )
                topic.publish({"from": os.getpid(), "pixels": pixels, "sum": pixels.numpy().sum()})
                time.sleep(0.005)


def watch(name: str, who: str, depth: int, delay: float, reports: sv.Queue) -> None:
    with sv.Topic(name=name).subscribe(depth) as frames:
        publishers = set()
        for count in itertools.count(1):
            item = frames.get(timeout=60)
            time.sleep(delay)
            assert item["pixels"].numpy().sum() == item["sum"]
            publishers.add(item["from"])
            if count == 5:
                reports.put("watching")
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
