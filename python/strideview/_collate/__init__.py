"""Turns a list of samples into a batch, for PyTorch's DataLoader."""

import contextlib
import copy
import functools
import multiprocessing
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any, Literal

import numpy as np

from strideview._collate.fields import batch_of
from strideview._errors import Error, LayoutError
from strideview._frameworks import sharing
from strideview._native import Arena, View

Path = tuple[Any, ...]
Options = Mapping[Any, Mapping[str, Any] | None]
REFUSALS = (Error, TypeError, ValueError, BufferError, OverflowError)

MOST_REFERENCES = 256
"""The tensors of a batch that go by reference. An arena can have only 4,094 on their way."""


_arena: Callable[[], Arena] = functools.cache(Arena)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_arena.cache_clear)  # type: ignore[attr-defined]


def collate(
    samples: Sequence[Any],
    options: Options | None = None,
    *,
    to: Literal["view", "torch"] = "view",
) -> Any:
    """Stack a list of samples field by field, as PyTorch's default_collate does.

    Arrays, tensors, views and numbers are stacked into views, or into tensors with to="torch", and
    strings are left as they are. In a worker process the batch is recycled shared memory, so it
    reaches the trainer with no copy.

    `options` maps a field to keywords of `stack`, or of `resize` if it has a `size`; to `axes`, a
    permutation for each sample; and to `mask`, the name of a new field that is 1 where this one is
    not padding. None leaves a field as a list. A field is a key at any depth, a position in the
    sample, or a tuple that is its whole path.
    """
    if to not in ("view", "torch"):
        raise LayoutError(f"to must be 'view' or 'torch', not {to!r}")
    if not len(samples):
        raise LayoutError("there must be at least one sample to collate")
    walk = (_ToViews if to == "view" else _ToTensors)(options or {})
    batch = walk.collate(samples, ())
    if walk.unused:
        raise LayoutError(
            f"options names {walk.unused.pop()!r}, but the samples have no such field to stack"
        )
    return batch


class _ToViews:
    def __init__(self, options: Options) -> None:
        self.options, self.unused = options, set(options)
        self.memory = _arena() if multiprocessing.parent_process() else None

    def keys(self, path: Path) -> list[Any]:
        """Those of `options` that name this field, best first."""
        is_named = len(path) == 1 or (path and not isinstance(path[-1], int))
        return [key for key in ((path, path[-1]) if is_named else (path,)) if key in self.options]

    def collate(
        self, fields: Sequence[Any], path: Path, beside: dict[Any, Any] | None = None
    ) -> Any:
        """A mask is added to `beside`: the batch of the mapping that the field is in, if any."""
        for key in self.keys(path)[:1]:
            keywords = self.options[key]
            # A list that has options, such as one of tokens to pad, is an array.
            if keywords is None or not isinstance(fields[0], str | bytes | Mapping):
                self.unused.discard(key)
                if keywords is None:
                    return list(fields)
                return self.stack(fields, path, dict(keywords), beside)
        return self.plain(fields, path)

    def plain(self, fields: Sequence[Any], path: Path) -> Any:
        """A field with no options."""
        if isinstance(first := fields[0], str | bytes):
            return list(fields)
        if isinstance(first, Mapping):
            _check(fields, path, lambda it: isinstance(it, Mapping) and it.keys() == first.keys())
            return self.mapping(fields, path)
        if isinstance(first, Sequence):
            _check(fields, path, lambda it: isinstance(it, Sequence) and len(it) == len(first))
            return self.sequence(fields, path)
        return self.stack(fields, path, {})

    def mapping(self, fields: Sequence[Any], path: Path) -> Any:
        batch = dict.fromkeys(first := fields[0])
        for key in first:
            batch[key] = self.collate([field[key] for field in fields], (*path, key), batch)
        with contextlib.suppress(TypeError):
            if not isinstance(first, MutableMapping):
                return type(first)(batch)
            same = copy.copy(first)
            same.update(batch)
            return same
        return batch

    def sequence(self, fields: Sequence[Any], path: Path) -> Any:
        names = getattr(first := fields[0], "_fields", ())
        labels = [
            name if {name, (*path, name)} & self.options.keys() else i
            for i, name in enumerate(names)
        ] or range(len(first))
        columns = [
            self.collate(column, (*path, i))
            for i, column in zip(labels, zip(*fields, strict=True), strict=True)
        ]
        return type(first)(*columns) if names else columns

    def stack(
        self,
        fields: Sequence[Any],
        path: Path,
        keywords: dict[str, Any],
        beside: dict[Any, Any] | None = None,
    ) -> Any:
        if "out" not in keywords:
            keywords.setdefault("memory", self.memory)
        with _naming(path):
            if (name := keywords.get("mask")) is not None:
                _check_mask(name, beside)
            batch, mask = batch_of(fields, keywords)
            if mask is not None and beside is not None:
                beside[name] = self.finished(mask)
            return self.finished(batch)

    def finished(self, batch: View) -> Any:
        return batch


class _ToTensors(_ToViews):
    """Where PyTorch has rules of its own, such as for mixed types, it is asked."""

    def __init__(self, options: Options) -> None:
        import torch
        from torch.utils.data._utils import collate

        super().__init__(options)
        self.torch, self.default, self.references = torch, collate.default_collate, 0
        self.rules = collate.default_collate_fn_map
        self.stackers = collate.collate_tensor_fn, collate.collate_numpy_array_fn

    def finished(self, batch: View) -> Any:
        self.references += 1
        tensor = batch.torch(copy=None)
        return tensor if self.references <= MOST_REFERENCES else self.by_value(tensor)

    def plain(self, fields: Sequence[Any], path: Path) -> Any:
        first = fields[0]
        if self.is_uniform(fields):
            try:
                return self.stack(fields, path, {})
            except REFUSALS as error:
                refusal = error
            # That it requires grad is no fault here, so PyTorch's reason is the better one.
            if getattr(first, "requires_grad", False):
                return self.default(fields)
            with contextlib.suppress(Exception):
                return self.default(fields)
            raise refusal
        if isinstance(first, tuple(self.rules)):
            # If PyTorch refuses, `stack` below takes the samples, or names the one at fault.
            with contextlib.suppress(RuntimeError, *REFUSALS):
                return self.by_value(self.default(fields))
        elif isinstance(first, Mapping):
            _check(fields, path, lambda it: len([it[key] for key in first]) == len(first))
            return self.mapping(fields, path)
        elif isinstance(first, Sequence):
            _check(fields, path, lambda it: len(it) == len(first))
            return _same_sequence(first, self.sequence(fields, path))
        return self.stack(fields, path, {})

    def is_uniform(self, fields: Sequence[Any]) -> bool:
        kind = type(first := fields[0])
        return (
            (kind is np.ndarray or (kind is self.torch.Tensor and first.is_cpu))
            and self.rules.get(kind) in self.stackers
            and all(type(field) is kind and field.dtype == first.dtype for field in fields)
        )

    def by_value(self, batch: Any) -> Any:
        if self.memory is not None and type(batch) is self.torch.Tensor and batch.is_cpu:
            sharing.send_by_value(self.torch, batch)
        return batch


def _check(fields: Sequence[Any], path: Path, is_alike: Callable[[Any], bool]) -> None:
    for number, field in enumerate(fields):
        with contextlib.suppress(TypeError, LookupError):
            if is_alike(field):
                continue
        is_list = isinstance(fields[0], list) and isinstance(field, list)
        hint = f". To pad it, pass {_option(path, 'pad=0')}." * is_list
        raise LayoutError(
            f"{_where(path)}: sample {number} differs from sample 0 in keys or length{hint}"
        )


def _check_mask(name: Any, beside: dict[Any, Any] | None) -> None:
    if not isinstance(name, str):
        raise TypeError(f"mask must be the name of a new field, not {name!r}")
    if beside is None:
        raise LayoutError(f"cannot add the mask {name!r}: only a field of a dict has one")
    if name in beside:
        raise LayoutError(
            f"cannot add the mask {name!r}: that field exists. Pad it too, with dict(pad=0)."
        )


def _same_sequence(sample: Sequence[Any], columns: Any) -> Any:
    """`columns` as the sample's kind of sequence, where that can be made. A tuple gives a list."""
    with contextlib.suppress(TypeError):
        if isinstance(sample, MutableSequence):
            same = copy.copy(sample)
            for i, column in enumerate(columns):
                same[i] = column
            return same
        if not isinstance(sample, tuple):
            return type(sample)(columns)  # type: ignore[call-arg]
    return columns


def _where(path: Path) -> str:
    keys = "".join(f"[{key!r}]" for key in path)
    return f"cannot collate the field {keys}" if path else "cannot collate the samples"


def _option(path: Path, keyword: str) -> str:
    return f"options={{{path[0] if len(path) == 1 else path!r}: dict({keyword})}}"


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except REFUSALS as error:
        if len(error.args) == 1:
            cause = re.sub(r"\b(source|image) (?=\d)", "sample ", str(error.args[0]))
            # The remedies that `stack` and `resize` give are not in collate's terms.
            sizes = f"Pass {_option(path, 'pad=0')}, or dict(size=(height, width)) to resize."
            cause = re.sub(r"Pass pad=.*", lambda _: sizes, cause)
            cause = re.sub(r"Use \.permute.*", "Add axes=(1, 2, 0) to its options.", cause)
            cause = re.sub(r"(?<=needs a size),.*", ". To only permute, use axes=(2, 0, 1).", cause)
            error.args = (f"{_where(path)}: {cause}",)
        raise
