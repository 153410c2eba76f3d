"""Generators and oracles that several test files share."""

import contextlib
import ctypes
import doctest
import multiprocessing
import os
import pathlib
import re
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest
from probes import WINDOWS

import strideview as sv

ROOT = pathlib.Path(__file__).parent.parent
NUMBERS = "? u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8 c8 c16".split()  # noqa: SIM905

WINE = WINDOWS and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")
# .ci/macos sets the variable, for its build of macOS's code.
IS_LINUX = sys.platform == "linux" and "STRIDEVIEW_TEST_AS_MACOS" not in os.environ
# Whether shared memory is files in a folder. On Linux it is a setting, which `make test` tries.
IN_FOLDER = not IS_LINUX or "STRIDEVIEW_SHARED_DIR" in os.environ
# .ci/arm sets this one.
EMULATED = "STRIDEVIEW_TEST_EMULATED" in os.environ

CAN_FORK = not (WINDOWS or EMULATED)
# The quickest way to start a process.
CONTEXT = multiprocessing.get_context("fork" if CAN_FORK else "spawn")
START_METHODS = [m for m in multiprocessing.get_all_start_methods() if CAN_FORK or m != "fork"]

needs_fork = pytest.mark.skipif(
    not CAN_FORK,
    reason="Windows has no fork, and qemu-user aborts if a forked child starts a thread",
)
needs_rlimits = pytest.mark.skipif(WINDOWS, reason="Windows has no setrlimit")
needs_memory_limits = pytest.mark.skipif(
    sys.platform != "linux" or EMULATED,
    reason="only Linux enforces RLIMIT_AS and RLIMIT_DATA, and qemu-user does not pass them on",
)
needs_memfds = pytest.mark.skipif(IN_FOLDER, reason="shared memory is in a folder")
needs_fault_counts = pytest.mark.skipif(WINE, reason="Wine counts no page faults")
needs_links = pytest.mark.skipif(WINE, reason="Wine makes no symbolic links")
needs_root = pytest.mark.skipif(
    WINDOWS or os.geteuid() != 0, reason="only root, on Unix, can become another user"
)


def _can_unshare():
    command = "unshare --user --map-root-user --pid --fork --mount-proc true"
    return (
        CAN_FORK
        and IS_LINUX
        and not subprocess.run(command, shell=True, capture_output=True).returncode
    )


needs_namespaces = pytest.mark.skipif(
    not _can_unshare(), reason="unshare cannot make namespaces here"
)


def python(*args, timeout=120, **env):
    done = subprocess.run(
        [sys.executable, *map(str, args)],
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        env=os.environ | {"PYTHONIOENCODING": "utf-8"} | env,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def convert(*args, fails=False):
    """Runs `strideview convert`, and returns what it has said."""
    command = [sys.executable, "-m", "strideview", "convert", *map(str, args)]
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"}
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=environment)
    assert done.returncode == fails and "Traceback" not in done.stderr, done.stderr
    return done.stderr


def contents(folder):
    """Every file under a folder, hidden ones too."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def run(code, *args, **options):
    """Runs what would crash or hang if it regressed in a process of its own; returns its output."""
    prelude = "import gc, os, sys, numpy as np, strideview as sv\n"
    prelude += f"sys.path.append({str(ROOT / 'tests')!r}); import probes\n"
    return python("-c", prelude + textwrap.dedent(code), *args, **options)


@contextlib.contextmanager
def child(target, *args):
    """Runs a function in another process, which is killed at the end."""
    process = CONTEXT.Process(target=target, args=args, daemon=True)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def eventually(is_so):
    """For what a thread or another process does soon."""
    deadline = time.monotonic() + 30
    while not (result := is_so()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return result


def run_page(page):
    """Runs the examples of a page of the manual, and gives the names that they leave."""
    code = "\n".join(re.findall(r"```pycon\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    test = doctest.DocTestParser().get_doctest(code, {}, page.name, str(page), 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(test, clear_globs=False).failed == 0
    return test.globs


def example(name, *args):
    return python(ROOT / "docs/examples" / name, *args, timeout=600)


def random_shape(rng, most):
    shape = []
    for _ in range(rng.integers(6)):
        length = min(most, rng.choice([rng.integers(1, 5), rng.integers(2, 40), rng.integers(300)]))
        shape.append(int(length))
        most = max(1, most // max(1, length))
    return tuple(int(n) for n in rng.permutation(shape))


def random_slice(rng, length):
    start, stop = (rng.choice([None, int(rng.integers(-length - 2, length + 3))]) for _ in "ab")
    return slice(start, stop, rng.choice([None, None, 1, 2, 3, -1, -2]))


def scattered(rng, shape, dtype):
    """Random bytes, and a permuted, stepped, flipped, padded and misaligned array within them."""
    dtype = np.dtype(dtype)
    strides, stride = [0] * len(shape), dtype.itemsize
    for axis in rng.permutation(len(shape)):
        stride = int(rng.choice([stride] * 6 + [2 * stride, stride + dtype.itemsize, stride + 1]))
        strides[axis] = -stride if rng.random() < 0.2 else stride
        stride *= max(1, shape[axis])
    offset = int(rng.integers(64, 80))
    offset += sum(-s * max(0, n - 1) for n, s in zip(shape, strides, strict=True) if s < 0)
    memory = np.frombuffer(bytearray(rng.bytes(stride + 160)), np.uint8)
    return memory, np.ndarray(shape, dtype, memory, offset, strides)


def twin(memory, array):
    """A copy of `memory`, and the same array within the copy."""
    other = memory.copy()
    offset = array.ctypes.data - memory.ctypes.data if array.size else 0
    return other, np.ndarray(array.shape, array.dtype, other, offset, array.strides)


def byte_set(view):
    """The address of every byte of every element, with repeats: the brute-force oracle."""
    at = np.array(view.data_ptr)
    for length, stride in zip((*view.shape, view.itemsize), (*view.strides, 1), strict=True):
        at = at[..., None] + np.arange(length) * stride
    return at.ravel().tolist()


def random_view(rng, memory, writable=False):
    """A small view, with any strides, that fits in the bytes of `memory`."""
    while True:
        ndim = rng.integers(4)
        shape, strides = rng.integers(1, 6, ndim), rng.integers(-24, 25, ndim)
        dtype, offset = f"V{rng.choice([1, 1, 2, 3, 4, 8])}", rng.integers(memory.nbytes)
        try:
            view = sv.view(memory, dtype, shape, strides=strides, offset=offset)
        except sv.LayoutError:
            continue
        if not (writable and view.readonly):
            return view


def shared_files():
    """The files of shared memory, on a system that keeps it in a folder."""
    return sorted(pathlib.Path(os.environ["STRIDEVIEW_SHARED_DIR"]).glob("*/*"))


def descriptors():
    """What this process has open or mapped of the library's segments, or else all their files."""
    if IN_FOLDER:
        # Looking for a name removes what the dead have left.
        with pytest.raises(FileNotFoundError):
            sv.shared("a name that nobody holds")
        return shared_files()
    links = []
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            links.append(os.readlink(f"/proc/self/fd/{fd}"))
    with open("/proc/self/maps") as maps:
        return [line for line in (*links, *maps) if "memfd:strideview" in line]
