"""Warns when a masked array's hidden elements would be read as data."""

import sys
import warnings
from collections import deque
from typing import Any

from strideview._warnings import outside_level

NESTS = list, tuple, deque


def warn() -> None:
    message = (
        "the mask is dropped, and masked elements are read as data. Pass array.filled(), "
        "or array.data if that is meant."
    )
    warnings.warn(message, RuntimeWarning, outside_level())


def _hides(value: Any, masked: type) -> bool:
    if isinstance(value, masked):
        mask = sys.modules["numpy.ma"].getmask(value)
        # A record's mask has a flag for each field.
        return any(mask.tobytes()) if mask.dtype.names else bool(mask.any())
    if not isinstance(value, NESTS):
        return False
    nests = any(issubclass(kind, (*NESTS, masked)) for kind in set(map(type, value)))
    return nests and any(_hides(item, masked) for item in value)


def check(value: object) -> None:
    """`value` is an array, or sequences that NumPy has found to be no deeper than an array."""
    # Nothing is masked until that module has been imported.
    masked = getattr(sys.modules.get("numpy.ma"), "MaskedArray", None)
    if masked and _hides(value, masked):
        warn()
