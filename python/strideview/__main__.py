"""The `strideview` command."""

import argparse
import json
import os
import sys
import warnings
from typing import Any

import strideview as sv
from strideview import _native


def info() -> None:
    print(f"strideview       {sv.__version__}")
    print(f"instruction set  {_native.instruction_set()}")
    print(f"threads          {sv.get_num_threads()}")
    for memory in ("heap", "shared", "dmabuf", "cuda"):
        try:
            sv.zeros(1, memory=memory)
            print(f"{memory:<16} available")
        except (OSError, sv.DeviceError) as error:
            print(f"{memory:<16} missing: {error}")


def ls(path: str) -> None:
    rows, total = [], 0
    for name, entry in sv.load(path, copy=None)._views.items():
        about = "unknown", "?", "?"
        if not isinstance(entry, str):
            about, total = (
                (entry.dtype.name, str(entry.shape), f"{entry.nbytes:,}"),
                total + entry.nbytes,
            )
        # A name is the file's text, so control characters in it are shown and not obeyed.
        rows.append((name if name.isprintable() else repr(name), *about))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, dtype, shape, size in rows:
        print(f"{name:{widths[0]}}  {dtype:{widths[1]}}  {shape:{widths[2]}}  {size:>{widths[3]}}")
    print(f"{len(rows)} tensors, {total:,} bytes")


def as_text(value: Any) -> str:
    """A GGUF's metadata has numbers and lists, and that of safetensors only text."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if isinstance(value, str) else json.dumps(value, default=as_text)


def show_progress(done: int, total: int) -> None:
    part = done / total if total else 1
    print(
        f"\r[{'#' * int(40 * part):40}] {part:4.0%} of {total / 1e6:,.0f} MB",
        end="",
        file=sys.stderr,
    )


def convert(source: str, target: str, dtype: str | None, max_shard_size: str | int | None) -> None:
    tensors = sv.load(source, copy=None)
    metadata = {
        key: as_text(value)
        for key, value in tensors.metadata.items()
        if not key.startswith("split.")
    }
    if max_shard_size is None and (os.path.isdir(target) or target.endswith((os.sep, "/"))):
        max_shard_size = sys.maxsize
    progress = show_progress if sys.stderr.isatty() else None
    try:
        sv.save(
            target, tensors, metadata, dtype=dtype, max_shard_size=max_shard_size, progress=progress
        )
    finally:
        print(end="\n" if progress else "", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(prog="strideview")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="show the instruction set, threads and backends")
    commands.add_parser("ls", help="list a checkpoint's tensors").add_argument("path")
    converter = commands.add_parser("convert", help="write a checkpoint as safetensors")
    converter.add_argument("source", help="a file or a folder")
    converter.add_argument("target", help="a file, or with --max-shard-size a folder")
    converter.add_argument("--dtype", help="a float type for the float and quantised tensors")
    converter.add_argument("--max-shard-size", metavar="SIZE", help="such as 2GB or 500MiB")
    args = vars(parser.parse_args())
    command: Any = {"info": info, "ls": ls, "convert": convert}[args.pop("command")]
    warnings.formatwarning = lambda message, *_, **__: f"strideview: warning: {message}\n"
    try:
        command(**args)
    except BrokenPipeError:
        # As with `| head`. Python would complain again as it flushed.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (sv.Error, OSError, MemoryError) as error:
        sys.exit(f"strideview: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
