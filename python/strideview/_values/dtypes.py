"""Translates other libraries' dtypes. The native module handles the common cases by itself."""

import ast
import contextlib
import importlib
from typing import Any

import numpy as np

from strideview import _native
from strideview._errors import DTypeError

MAX_DEPTH = 32
"""Records nest at most this deep."""

Described = tuple[str, bool] | _native.DType

recent: dict[int, tuple[np.dtype[Any], Described, int, tuple[Any, ...]]] = {}
"""The last NumPy dtypes described, by id. Each has its size then, and its records and names."""
MAX_RECENT = 256


def describe(spec: Any) -> Described:
    """A name that the core knows and whether its bytes are swapped, or an opaque DType."""
    if type(spec).__module__ == "torch":
        return str(spec).removeprefix("torch."), False
    if isinstance(spec, str) and spec in ("<bfloat16", ">bfloat16"):
        return "bfloat16", not np.dtype(spec[0] + "u2").isnative
    if isinstance(spec, str) and spec.startswith(
        ("float4_", "float6_", "float8_", "int2", "int4", "uint4")
    ):
        spec = getattr(_ml_dtypes(spec), spec, spec)
    try:
        dtype = np.dtype(spec)
    except (TypeError, ValueError, SyntaxError, OverflowError, RecursionError) as error:
        raise DTypeError(f"unknown dtype {spec!r}") from error
    if dtype.subdtype:
        raise DTypeError(f"{dtype} is an array type. Use {dtype.base} with more axes.")
    records: list[Any] = []
    described = _describe(dtype, 0, records)
    if dtype is spec:
        if len(recent) >= MAX_RECENT:
            recent.clear()
        recent[id(dtype)] = dtype, described, dtype.itemsize, tuple(records)
    return described


def _describe(dtype: np.dtype[Any], depth: int, records: list[Any]) -> Described:
    if depth > MAX_DEPTH:
        raise DTypeError(f"records nest at most {MAX_DEPTH} deep")
    if dtype.names is None and _native.is_scalar(dtype.name):
        return dtype.name, not dtype.isnative
    fields = []
    if dtype.names is not None:
        records.append((dtype, dtype.names))
    table: Any = dtype.fields
    for name in dtype.names or ():
        field, offset = table[name][:2]
        shape: tuple[int, ...] = ()
        while field.subdtype:
            field, shape = field.base, shape + field.shape
        if field.itemsize:
            inner = _describe(field, depth + 1, records)
            fields.append((name, field if isinstance(inner, tuple) else inner, offset, shape))
    return _native.describe_opaque(dtype, fields)


def _ml_dtypes(name: str) -> Any:
    try:
        return importlib.import_module("ml_dtypes")
    except ImportError as error:
        raise DTypeError(
            f"NumPy has {name} only through ml_dtypes. Install that, or use .copy(dtype='float32')."
        ) from error


def scalar(name: str, swapped: bool) -> np.dtype[Any]:
    """The NumPy dtype of one of the core's scalars."""
    dtype: np.dtype[Any] = np.dtype(getattr(np if hasattr(np, name) else _ml_dtypes(name), name))
    return dtype.newbyteorder() if swapped else dtype


def resolved(source: np.dtype[Any], spec: Any) -> Any:
    """`spec`, with any length or unit that it leaves open taken from a cast of `source`."""
    try:
        return np.empty(0, source).astype(spec).dtype
    except (TypeError, ValueError, OverflowError, SyntaxError):
        return spec


def common(dtypes: list[np.dtype[Any]]) -> np.dtype[Any]:
    """The type that NumPy joins sources of these types as."""
    with contextlib.suppress(TypeError):
        return np.result_type(*dtypes)
    for number, dtype in enumerate(dtypes):
        try:
            np.promote_types(dtypes[0], dtype)
        except TypeError:
            message = f"source {number} is {dtype}, and has no type in common with {dtypes[0]}"
            raise DTypeError(message) from None
    raise DTypeError(f"the sources have no type in common: {set(map(str, dtypes))}")


def from_name(name: str) -> np.dtype[Any]:
    """The dtype that prints as `name`."""
    dtype: np.dtype[Any] = np.dtype(ast.literal_eval(name) if name[0] in "[{(" else name)
    return dtype


def of_buffer(exporter: Any) -> np.dtype[Any]:
    """The dtype of a buffer whose format is not a plain number."""
    with memoryview(exporter) as buffer:
        try:
            return np.asarray(buffer).dtype
        except (ValueError, NotImplementedError, RuntimeError, TypeError) as error:
            raise DTypeError(f"unknown buffer format {buffer.format!r}") from error


def buffer_format(dtype: np.dtype[Any]) -> str | None:
    """The buffer format of an opaque dtype, if NumPy reads that back as the same dtype."""
    try:
        buffer = np.empty(0, dtype).data
        return buffer.format if np.asarray(buffer).dtype == dtype else None
    except (ValueError, NotImplementedError, RuntimeError):
        return None
