"""`save`. The core writes safetensors, and `npy_writing` NumPy's files."""

import fnmatch
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from strideview import _native
from strideview._errors import FormatError, LayoutError
from strideview._files import Tensors, npy, npy_writing

Path = str | bytes | os.PathLike[Any]
Progress = Callable[[int, int], object]

SIZE = re.compile(r"\s*(\d{1,30}\.?\d{0,30})\s*(?:([KMGT])(i?))?B?\s*", re.IGNORECASE)


class Options(NamedTuple):
    """What `strideview::Save` is told."""

    dtype: object
    kept: set[str]
    max_shard_size: int | None
    progress: Progress | None
    spares_wide: bool = False
    existing: Literal["replace", "replace link", "refuse"] = "replace"
    source: Path | None = None


def save(
    path: Path,
    tensors: Mapping[str, Any],
    metadata: Mapping[str, str] | None = None,
    *,
    dtype: object = None,
    keep: str | Iterable[str] = (),
    max_shard_size: int | str | None = None,
    progress: Progress | None = None,
) -> None:
    """Write a mapping of names to views, of any strides, as safetensors, or as .npy or .npz.

    It reads all of them at one moment, streams through a few megabytes, and replaces what is at
    `path` only once the new checkpoint is whole. `metadata` maps strings to strings.

    `dtype` casts the float and block tensors, apart from those that match a glob in `keep`. Of a
    loaded checkpoint it saves the `weights`. If a cast would lose a tensor's values it raises
    OverflowError, and FormatError if it would part quantised codes from their scale. With
    `max_shard_size`, in bytes or as text such as "2GB", `path` is a folder and gets the files that
    transformers expects. `progress(done_bytes, total_bytes)` is called as it goes.
    """
    if not isinstance(tensors, Mapping):
        raise TypeError(f"save takes a mapping of names to arrays, not a {type(tensors).__name__}")
    keep = [keep] if isinstance(keep, str) else list(keep)
    if dtype is not None and isinstance(tensors, Tensors):
        tensors = weights_of(tensors, keep)
    options = Options(dtype, matching(tensors, keep), byte_count(max_shard_size), progress)
    write(path, tensors, metadata, options)


def weights_of(model: Tensors, keep: str | Iterable[str]) -> Mapping[str, Any]:
    """What a cast applies to. Codes that cannot be decoded can still be kept as they are."""
    try:
        return model.weights
    except FormatError:
        # A cast then refuses any codes and scale that are not both kept.
        if any(
            model[name].dtype.block_bytes == 1 or "int" in model[name].dtype.name
            for name in matching(model, keep)
        ):
            return model
        raise


def write(
    path: Path, tensors: Mapping[str, Any], metadata: Mapping[str, str] | None, options: Options
) -> list[str]:
    """Returns the tensors that `spares_wide` left as they were."""
    container = npy_writing.container(path) if options.max_shard_size is None else None
    if container and metadata:
        raise FormatError(
            f"cannot save {os.fsdecode(path)!r}: NumPy's files have no metadata. Leave it out, or "
            "name the file .safetensors."
        )
    items = list(tensors.items())
    for _, tensor in items:
        npy.verify(tensor)
    return _native.write_tensors(path, items, metadata, options, container)


def matching(names: Iterable[str], globs: str | Iterable[str]) -> set[str]:
    """A name matches itself, even if it has brackets."""
    patterns = [globs] if isinstance(globs, str) else list(globs)
    exact, wild = set(patterns), [glob for glob in patterns if re.search(r"[*?[]", glob)]
    return {
        name
        for name in names
        if name in exact or any(fnmatch.fnmatchcase(name, glob) for glob in wild)
    }


def byte_count(size: Any) -> int | None:
    """A number of bytes, or text such as "2GB" or "500MiB"."""
    if size is None:
        return None
    if not isinstance(size, str):
        return int(size) if isinstance(size, float) and size.is_integer() else operator.index(size)
    if not (match := SIZE.fullmatch(size)):
        raise LayoutError(
            f"max_shard_size must be bytes, or such as '2GB' or '500MiB', not {size!r}"
        )
    number, prefix, binary = match.groups()
    power = " KMGT".index((prefix or " ").upper())
    return int(Fraction(number) * (1024 if binary else 1000) ** power)
