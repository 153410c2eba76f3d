"""python -m strideview info | ls FILE"""

import argparse
import sys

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
    tensors, rows, total = sv.load(path), [], 0
    for name in tensors:
        try:
            v = tensors[name]
            about, total = (v.dtype.name, str(v.shape), f"{v.nbytes:,}"), total + v.nbytes
        except sv.FormatError:
            about = "unknown", "?", "?"
        # A name is the file's text, so control characters in it are shown and not obeyed.
        rows.append((name if name.isprintable() else repr(name), *about))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, dtype, shape, size in rows:
        print(f"{name:{widths[0]}}  {dtype:{widths[1]}}  {shape:{widths[2]}}  {size:>{widths[3]}}")
    print(f"{len(rows)} tensors, {total:,} bytes")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m strideview")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="show the instruction set, threads and backends")
    commands.add_parser("ls", help="list a model file's tensors").add_argument("file")
    args = parser.parse_args()
    try:
        ls(args.file) if args.command == "ls" else info()
    except (sv.Error, OSError) as error:
        sys.exit(f"strideview: {error}")


if __name__ == "__main__":
    main()
