"""The `strideview` command."""

import argparse
import collections
import math
import os
import sys
from typing import Any

import strideview as sv
from strideview import _native
from strideview._files import stored_bytes
from strideview._files.convert import convert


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


def ls(path: str, variant: str | None) -> None:
    model: Any = sv.load(path, copy=None, variant=variant)
    try:
        model = model.weights
    except sv.FormatError as error:
        print(f"strideview: {error}. Here are its tensors as they are stored.", file=sys.stderr)
    rows, kinds = [], collections.defaultdict(list)
    for name, entry in model._views.items():
        about = "unknown", "?", "?"
        if not isinstance(entry, str):
            kind = entry.encoding if isinstance(entry, sv.Encoded) else entry.dtype.name
            about = kind, str(entry.shape), f"{stored_bytes(entry):,}"
            kinds[kind].append((math.prod(entry.shape), stored_bytes(entry)))
        # A name is the file's text, so control characters in it are shown and not obeyed.
        rows.append((name if name.isprintable() else repr(name), *about))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, dtype, shape, size in rows:
        print(f"{name:{widths[0]}}  {dtype:{widths[1]}}  {shape:{widths[2]}}  {size:>{widths[3]}}")
    totals = {kind: (len(each), *map(sum, zip(*each, strict=True))) for kind, each in kinds.items()}
    for kind, (count, values, nbytes) in sorted(totals.items(), key=lambda it: -it[1][2]):
        print(f"{kind + ':':{widths[1] + 1}} {count} tensors, {values:,} values, {nbytes:,} bytes")
    print(f"{len(rows)} tensors, {sum(it[2] for it in totals.values()):,} bytes")


def main() -> None:
    parser = argparse.ArgumentParser(prog="strideview")
    parser.add_argument("--version", action="version", version=f"strideview {sv.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="show the instruction set, threads and backends")
    lister = commands.add_parser("ls", help="list a checkpoint's tensors")
    lister.add_argument("path")
    converter = commands.add_parser("convert", help="write a checkpoint or a folder as safetensors")
    converter.add_argument("source", help="a file or a folder")
    converter.add_argument("target", help="a folder, or a .safetensors, .npy or .npz file")
    converter.add_argument("--dtype", help="such as bfloat16, for the float and quantised tensors")
    converter.add_argument(
        "--keep", metavar="GLOB", action="append", default=[], help="tensors that are not cast"
    )
    converter.add_argument(
        "--cast-all", action="store_true", help="cast float32 tensors among narrower ones too"
    )
    for reader in (lister, converter):
        reader.add_argument("--variant", help="such as fp16, for model.fp16.safetensors")
    converter.add_argument("--force", action="store_true", help="replace an existing checkpoint")
    converter.add_argument("--max-shard-size", metavar="SIZE", help="such as 2GB or 500MiB")
    args = vars(parser.parse_args())
    command: Any = {"info": info, "ls": ls, "convert": convert}[args.pop("command")]
    try:
        command(**args)
    except BrokenPipeError:
        # As with `| head`. Python would complain again as it flushed.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (sv.Error, OSError, MemoryError, OverflowError) as error:
        sys.exit(f"strideview: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
