"""Refuses sources whose stored numbers are not their values: masked arrays and palette images."""

import sys
from collections import deque
from typing import Any, NoReturn

from strideview._errors import DTypeError

NESTS = list, tuple, deque


def refuse() -> NoReturn:
    raise DTypeError(
        "the array has masked elements, and a view has no mask. Pass array.filled(), or "
        "array.data for the numbers under the mask."
    )


def check_palette(value: object) -> None:
    image: Any = getattr(sys.modules.get("PIL.Image"), "Image", ())
    if isinstance(value, image) and value.mode in ("P", "PA"):
        raise DTypeError(
            "the image holds indices into a palette, not pixels. Pass image.convert('RGB'), or "
            "np.asarray(image) for the indices."
        )


def _check(value: Any, masked: Any, image: Any) -> None:
    if isinstance(value, masked):
        mask = sys.modules["numpy.ma"].getmask(value)
        # A record's mask has a flag for each field.
        if any(mask.tobytes()) if mask.dtype.names else mask.any():
            refuse()
    elif isinstance(value, image):
        check_palette(value)
    elif isinstance(value, NESTS) and any(
        issubclass(kind, (NESTS, masked, image)) for kind in set(map(type, value))
    ):
        for item in value:
            _check(item, masked, image)


def check(value: object) -> None:
    """`value` is an array, or sequences that NumPy has found to be no deeper than an array."""
    # There is none of either until its module has been imported.
    masked = getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())
    image = getattr(sys.modules.get("PIL.Image"), "Image", ())
    if masked or image:
        _check(value, masked, image)
