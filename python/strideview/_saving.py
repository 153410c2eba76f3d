"""The parts of `save` that deal in text."""

import operator
import os
import re
import warnings
from fractions import Fraction
from typing import Any

from strideview._errors import LayoutError
from strideview._native import DType
from strideview._warnings import outside_level

SIZE = re.compile(r"\s*(\d{1,30}\.?\d{0,30})\s*(?:([KMGT])(i?))?B?\s*", re.IGNORECASE)

OTHER_SUFFIX = re.compile(
    r"\.(bin|ckpt|csv|gg(ml|uf)|gz|h5|hdf5?|joblib|json|keras|mat|msgpack|nc|np[yz]|onnx|parquet"
    r"|pb|pickle|pkl|pth?|raw|tar|tflite|txt|zarr|zip)$",
    re.IGNORECASE,
)


def check_suffix(path: str | bytes | os.PathLike[Any]) -> None:
    """Warns if other programs would take a safetensors file of this name for something else."""
    if suffix := OTHER_SUFFIX.search(os.fsdecode(path)):
        message = f"save writes safetensors, not {suffix[0]}. Name the file .safetensors."
        warnings.warn(message, RuntimeWarning, outside_level())


def byte_count(size: Any) -> int:
    """A number of bytes, or text such as "2GB" or "500MiB"."""
    if not isinstance(size, str):
        return int(size) if isinstance(size, float) and size.is_integer() else operator.index(size)
    if not (match := SIZE.fullmatch(size)):
        raise LayoutError(
            f"max_shard_size must be bytes, or such as '2GB' or '500MiB', not {size!r}"
        )
    number, prefix, binary = match.groups()
    power = " KMGT".index((prefix or " ").upper())
    return int(Fraction(number) * (1024 if binary else 1000) ** power)


def warn_of_overflow(name: str, dtype: Any) -> None:
    message = f"tensor {name!r} has finite values that are infinite or NaN as {DType(dtype)}"
    warnings.warn(message, RuntimeWarning, outside_level())
