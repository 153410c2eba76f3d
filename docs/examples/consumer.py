"""Starts a producer written in Rust, and takes its frames from a queue that both know by name."""

import os
import pathlib
import subprocess

import strideview as sv

name = f"camera {os.getpid()}"
with sv.Queue(4, name=name) as queue:
    command = [
        "cargo",
        "run",
        "--quiet",
        "--locked",
        "-p",
        "strideview",
        "--example",
        "producer",
        "--",
        name,
    ]
    with subprocess.Popen(command, cwd=pathlib.Path(__file__).parent) as producer:
        # The first wait includes compiling it.
        values = [int(queue.get(timeout=500).numpy().max()) for _ in range(100)]
    print(f"100 frames from Rust, in order: {values == list(range(100))}")
    print(f"they passed through {queue.arena.nbytes >> 20} MiB of shared memory")
