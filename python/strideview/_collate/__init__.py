"""Turns a list of samples into a batch, for PyTorch's DataLoader. It never imports PyTorch."""

import copy
import functools
import multiprocessing
import os
import re
import sys
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from strideview._collate import exactness
from strideview._errors import Error, LayoutError
from strideview._native import Arena, Encoded, View, stack, view

Path = tuple[Any, ...]
Options = Mapping[Any, Mapping[str, Any]]


_arena: Callable[[], Arena] = functools.cache(Arena)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_arena.cache_clear)  # type: ignore[attr-defined]


def collate(samples: Sequence[Any], options: Options | None = None) -> Any:
    """Stack a list of samples field by field, as PyTorch's default_collate does, into views.

    Arrays, tensors, views and numbers are stacked, and strings are left as lists. In a worker
    process the views are recycled shared memory, so they reach the trainer with no copy.

    `options` maps a field to keywords of `stack`, and to `axes`, a permutation for each sample. A
    field is a key at any depth, a position in the sample, or a tuple that is its whole path.
    """
    if not len(samples):
        raise LayoutError("there must be at least one sample to collate")
    walk = _Walk(options or {})
    batch = walk.collate(samples, ())
    if walk.unused:
        raise LayoutError(
            f"options names {walk.unused.pop()!r}, but the samples have no such field"
        )
    return batch


class _Walk:
    def __init__(self, options: Options) -> None:
        self.options, self.unused = options, set(options)
        self.memory = _arena() if multiprocessing.parent_process() else None

    def keywords(self, path: Path) -> dict[str, Any]:
        is_named = len(path) == 1 or (path and not isinstance(path[-1], int))
        for key in (path, path[-1]) if is_named else (path,):
            if key in self.options:
                self.unused.discard(key)
                return dict(self.options[key])
        return {}

    def collate(self, fields: Sequence[Any], path: Path) -> Any:
        first = fields[0]
        if isinstance(first, str | bytes):
            return list(fields)
        if isinstance(first, Mapping):
            self.check_alike(
                fields,
                path,
                lambda field: isinstance(field, Mapping) and field.keys() == first.keys(),
            )
            return _like(
                first, {key: self.collate([f[key] for f in fields], (*path, key)) for key in first}
            )
        # A list that has options, such as one of tokens to pad, is an array.
        if (keywords := self.keywords(path)) or not isinstance(first, Sequence):
            return self.stack(fields, path, keywords)
        self.check_alike(
            fields, path, lambda field: isinstance(field, Sequence) and len(field) == len(first)
        )
        names = getattr(first, "_fields", ())
        labels = [
            name if {name, (*path, name)} & self.options.keys() else i
            for i, name in enumerate(names)
        ] or range(len(first))
        columns = [
            self.collate(column, (*path, i))
            for i, column in zip(labels, zip(*fields, strict=True), strict=True)
        ]
        return type(first)(*columns) if names else columns

    def check_alike(self, fields: Sequence[Any], path: Path, is_alike: Any) -> None:
        for number, field in enumerate(fields):
            if not is_alike(field):
                raise LayoutError(
                    f"{_where(path)}: sample {number} differs from sample 0 in keys or length"
                )

    def stack(self, fields: Sequence[Any], path: Path, keywords: dict[str, Any]) -> View:
        if "out" not in keywords:
            keywords.setdefault("memory", self.memory)
        try:
            exactness.check(fields)
            if (axes := keywords.pop("axes", None)) is not None:
                fields = [_permuted(field, axes) for field in fields]
            # NumPy makes floats of an empty list, which would spread to the others' tokens.
            is_empty = [isinstance(field, list | tuple) and not field for field in fields]
            if any(is_empty) and not all(is_empty):
                fields = [
                    np.zeros(0, bool) if empty else field
                    for field, empty in zip(fields, is_empty, strict=True)
                ]
            batch = stack(fields, **keywords)
            exactness.check_kept(fields, batch, keywords)
            return batch
        except (Error, TypeError, ValueError, BufferError, OverflowError) as error:
            if len(error.args) == 1:
                cause = re.sub(r"\bsource (?=\d)", "sample ", str(error.args[0]))
                error.args = (f"{_where(path)}: {cause}",)
            raise


def _where(path: Path) -> str:
    return "cannot collate the samples" + "".join(f"[{key!r}]" for key in path)


def _permuted(field: Any, axes: Sequence[int]) -> Any:
    if hasattr(field, "permute"):
        return field.permute(*axes)
    return (field if isinstance(field, np.ndarray | Encoded) else view(field)).transpose(axes)


def _like(sample: Mapping[Any, Any], batch: dict[Any, Any]) -> Any:
    """`batch` as the sample's kind of mapping, where that can be made."""
    try:
        if isinstance(sample, MutableMapping):
            same = copy.copy(sample)
            same.update(batch)
            return same
        return type(sample)(batch)  # type: ignore[call-arg]
    except TypeError:
        return batch
