"""Makes the batch of one field, as its options say."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from strideview._collate import exactness
from strideview._errors import LayoutError
from strideview._native import Encoded, View, empty, resize, stack, view

RESIZES = {"size", "method", "like", "fit", "fill", "channels_first"}


def batch_of(fields: Sequence[Any], keywords: dict[str, Any]) -> tuple[View, View | None]:
    """The batch, and its mask if one is wanted."""
    exactness.check(fields)
    has_mask = keywords.pop("mask", None) is not None
    if (axes := keywords.pop("axes", None)) is not None:
        fields = [_permuted(field, axes) for field in fields]
    if RESIZES & keywords.keys():
        if has_mask:
            raise LayoutError("a mask goes with pad, and not with a resize")
        batch = resize(list(fields), **keywords)
    else:
        fields = _with_empty_arrays(fields, keywords.get("pad"))
        batch = stack(fields, **keywords)
    exactness.check_kept(fields, batch, keywords)
    return batch, _mask(fields, batch, keywords) if has_mask else None


def _with_empty_arrays(fields: Sequence[Any], pad: Any) -> Sequence[Any]:
    """To NumPy an empty list is one axis of floats. Here it takes after the other samples."""
    is_empty = [isinstance(field, list | tuple) and not field for field in fields]
    if not any(is_empty):
        return fields
    if all(is_empty):
        nothing = np.zeros(0, int if isinstance(pad, int) else float)
    else:
        nothing = np.zeros((0,) * max(1, stack([fields[is_empty.index(False)]]).ndim - 1), bool)
    return [nothing if empty else field for field, empty in zip(fields, is_empty, strict=True)]


def _permuted(field: Any, axes: Sequence[int]) -> Any:
    if hasattr(field, "permute"):
        return field.permute(*axes)
    if isinstance(field, list | tuple):
        return stack([field])[0].transpose(axes)
    return (field if isinstance(field, np.ndarray | Encoded) else view(field)).transpose(axes)


def _shape(field: Any) -> tuple[int, ...]:
    """Of a field that has been stacked, and so is regular."""
    if isinstance(field, list | tuple):
        return (len(field), *_shape(field[0])) if field else (0,)
    return tuple(np.shape(field))


def _mask(fields: Sequence[Any], batch: View, keywords: dict[str, Any]) -> View:
    shapes = [_shape(field) for field in fields]
    ones: Any = np.ones(np.max(shapes, 0).astype(int), np.int64)
    return stack(
        [ones[(*map(slice, shape), ...)] for shape in shapes],
        keywords.get("axis", 0),
        pad=0,
        side=keywords.get("side", "right"),
        out=empty(batch.shape, "int64", memory=keywords.get("memory") or "heap"),
    )
