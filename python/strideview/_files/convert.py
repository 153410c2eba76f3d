"""`strideview convert`."""

import json
import os
import sys
from typing import Any

from strideview import _native
from strideview._errors import FormatError
from strideview._files import START, load, npy_writing, saving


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


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(map(repr, names[:3])) + more


def _is_named_as_file(target: str) -> bool:
    return _native.format_named(target) in ("safetensors", "npy", "npz")


def _check_is_checkpoint(target: str) -> None:
    """Even `--force` replaces a file only with one of the format that it has, or is named for."""
    if _is_named_as_file(target) or not os.path.isfile(target):
        return
    with open(target, "rb") as file:
        start = file.read(START)
    if start and _native.format_of(start) != "safetensors":
        raise FormatError(f"cannot replace {target!r}: it is not a safetensors file")


def convert(
    source: str,
    target: str,
    dtype: str | None,
    keep: list[str],
    cast_all: bool,
    variant: str | None,
    max_shard_size: str | None,
    force: bool,
) -> None:
    first = _native.find_checkpoint(source, variant)
    tensors = load(first, copy=None)
    is_folder = (
        max_shard_size is not None
        or os.path.isdir(target)
        or target.endswith((os.sep, "/"))
        or (os.path.isdir(source) and not (_is_named_as_file(target) or os.path.isfile(target)))
    )
    if not is_folder:
        _check_is_checkpoint(target)
    notes = [f"--keep {it!r} matches no tensor" for it in keep if not saving.matching(tensors, it)]
    if tensors._absent:
        notes.append(f"the index lists {_some(tensors._absent)}, which no shard has")
    metadata = {k: as_text(v) for k, v in tensors.metadata.items() if not k.startswith("split.")}
    if is_folder or not npy_writing.container(target):
        # accelerate and transformers refuse metadata that does not have it.
        metadata.setdefault("format", "pt")
    elif metadata:
        if os.path.exists(target) and os.path.samefile(first, target):
            raise FormatError(f"cannot replace {target!r}: its metadata would be lost")
        notes.append(f"NumPy's files have no metadata, so {_some(list(metadata))} is left out")
        metadata = {}
    options = saving.Options(
        dtype,
        saving.matching(tensors, keep),
        saving.byte_count(max_shard_size or sys.maxsize) if is_folder else None,
        show_progress if sys.stderr.isatty() else None,
        spares_wide=not cast_all,
        existing="replace link" if force else "refuse",
        source=first,
    )
    try:
        spared = saving.write(target, tensors, metadata, options)
    except FileExistsError as error:
        if force or (is_folder and not os.path.isdir(target)):
            raise
        raise FileExistsError(f"{error.strerror}. Pass --force to replace it.") from None
    except OverflowError as error:
        raise OverflowError(str(error).replace(" in keep ", " in --keep ")) from None
    finally:
        print(end="\n" if options.progress else "", file=sys.stderr)
    if spared:
        notes.append(
            f"kept {_some(spared)} wide, as the source does among narrower weights. "
            "Pass --cast-all to cast them."
        )
    for note in notes:
        print(f"strideview: {note}", file=sys.stderr)
