"""Finds the samples whose values `collate` would change. `stack` has NumPy's rules, which may."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from strideview._errors import CastOverflowError, DTypeError, of_source
from strideview._native import DType, View, stack
from strideview._values import masks


def _leaves(value: Any) -> Iterator[Any]:
    """What is not a list or a tuple in it, at any depth that an array can have."""
    level = [value]
    for _ in range(65):
        nests = [item for item in level if isinstance(item, list | tuple)]
        yield from (item for item in level if not isinstance(item, list | tuple))
        if not (level := [item for nest in {id(it): it for it in nests}.values() for item in nest]):
            return


def _is_text(value: Any) -> bool:
    kind = getattr(getattr(value, "dtype", None), "kind", "")
    return isinstance(value, str | bytes) or kind in ("S", "U")


def check(fields: Sequence[Any]) -> None:
    """What can be seen before stacking. Sample 0 is not a string."""
    tensor: Any = getattr(sys.modules.get("torch"), "Tensor", ())
    for number, field in enumerate(fields):
        if type(field) is np.ndarray:
            continue
        if isinstance(field, str | bytes) and not _is_text(fields[0]):
            raise DTypeError(f"sample {number} is text, and sample 0 is not")
        if isinstance(field, tensor):
            if field.requires_grad and sys.modules["torch"].is_grad_enabled():
                raise BufferError(
                    f"sample {number} requires grad, and a batch has no graph. Use .detach()."
                )
        elif hasattr(field, "palette"):
            try:
                masks.check_palette(field)
            except DTypeError as error:
                raise of_source(error, number) from None


def check_kept(fields: Sequence[Any], batch: View, keywords: Mapping[str, Any]) -> None:
    """Python's integers have been checked already, but not those of any other kind."""
    name, is_chosen = batch.dtype.name, "dtype" in keywords or "out" in keywords
    if keywords.get("casting") == "unsafe":
        return
    if is_chosen and getattr(batch.dtype, "kind", "") in ("i", "u"):
        limits = np.iinfo(batch.dtype.dtype)
        for number, values in _other_integers(fields, batch.dtype):
            if not limits.min <= int(values.min()) <= int(values.max()) <= limits.max:
                raise CastOverflowError(f"sample {number} has integers that do not fit {name}")
    elif not is_chosen and name in ("float64", "complex128"):
        for number, values in _other_integers(fields, batch.dtype):
            large = values[(values > 2**53) | (values < -(2**53))].tolist()
            if any(float(value) != value for value in large):
                raise CastOverflowError(
                    f"sample {number} has integers that do not fit {name}, which others need"
                )
    elif not is_chosen and _is_text(batch):
        for number, field in enumerate(fields):
            if not all(map(_is_text, _leaves(field))):
                raise DTypeError(f"sample {number} has numbers, which would become text")


def _other_integers(fields: Sequence[Any], dtype: DType) -> Iterator[tuple[int, Any]]:
    """The samples that are integers of another type, which `dtype` may not hold."""
    # Nearly always the samples are of the batch's own type, or floats.
    types = [getattr(field, "dtype", type(field)) for field in fields]
    names = dtype.name, f"torch.{dtype.name}"
    is_plain = {
        id(it): it in (int, float, bool) if isinstance(it, type) else str(it) in names
        for it in {id(it): it for it in types}.values()
    }
    for number, field in enumerate(fields):
        if not is_plain[id(types[number])]:
            values = stack([field])
            if values.size and getattr(values.dtype, "kind", "") in ("i", "u"):
                yield number, values.copy(memory="heap").numpy()
