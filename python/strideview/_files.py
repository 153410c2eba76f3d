"""Opens model files. The core reads safetensors and GGUF headers, and NumPy its own."""

import io
import os
import re
import tokenize
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from strideview import _native
from strideview._errors import DTypeError, FormatError, LayoutError
from strideview._native import View
from strideview._warnings import outside_level

NPY_MAGIC = b"\x93NUMPY"
MAX_NPY_HEADER = 1 << 18
"""Bytes: room for records of several thousand fields."""

OTHER_SUFFIX = re.compile(
    r"\.(bin|ckpt|csv|gg(ml|uf)|gz|h5|hdf5?|joblib|json|keras|mat|msgpack|nc|np[yz]|onnx|parquet"
    r"|pb|pickle|pkl|pth?|raw|tar|tflite|txt|zarr|zip)$",
    re.IGNORECASE,
)


class Tensors(Mapping[str, View]):
    """What `load` gives: a file's views by name, in the file's order, and its `metadata`.

    A tensor of an unknown type is listed last, and looking it up raises FormatError.
    """

    def __init__(self, views: Mapping[str, View | str], metadata: dict[str, Any]) -> None:
        # A string says why there is no view.
        self._views = views
        self.metadata = metadata

    def __getitem__(self, name: str) -> View:
        if isinstance(view := self._views[name], str):
            raise FormatError(view)
        return view

    def __contains__(self, name: object) -> bool:
        return name in self._views

    def __iter__(self) -> Iterator[str]:
        return iter(self._views)

    def __len__(self) -> int:
        return len(self._views)

    def __repr__(self) -> str:
        nbytes = sum(v.nbytes for v in self._views.values() if isinstance(v, View))
        return f"<strideview tensors: {len(self)}, {nbytes} bytes>"


def check_suffix(path: str | bytes | os.PathLike[Any]) -> None:
    """Warns if other programs would take a safetensors file of this name for something else."""
    if suffix := OTHER_SUFFIX.search(os.fsdecode(path)):
        message = f"save writes safetensors, not {suffix[0]}. Name the file .safetensors."
        warnings.warn(message, RuntimeWarning, outside_level())


def load(path: str | bytes | os.PathLike[Any], mode: str = "r") -> Tensors:
    """Map a safetensors, GGUF or .npy file, told by its content, and read only its header.

    Returns a read-only mapping of names to views, with the file's `metadata`. A .npy file has one
    entry, "arr_0". `mode` is as for map_file.
    """
    whole = _native.map_file(path, mode=mode)
    try:
        if whole[: len(NPY_MAGIC)].tobytes() == NPY_MAGIC:
            return Tensors({"arr_0": _read_npy(whole)}, {})
        return Tensors(*_native.read_tensors(whole))
    except FormatError as error:
        raise FormatError(f"cannot load {os.fsdecode(path)!r}: {error}") from None


def _read_npy(whole: View) -> View:
    version = tuple(whole[6:8].tolist())
    if len(version) == 2 and version not in ((1, 0), (2, 0), (3, 0)):
        raise FormatError(f"it is .npy version {version}; 1.0, 2.0 and 3.0 are known")
    start = 10 if version == (1, 0) else 12
    length = int.from_bytes(whole[8:start].tobytes(), "little")
    if start + length > len(whole):
        raise FormatError(
            f"it is truncated: its .npy header ends at {start + length} of {len(whole)}"
        )
    if length > MAX_NPY_HEADER:
        raise FormatError(f"its .npy header has {length} bytes; the limit is {MAX_NPY_HEADER}")
    shape, fortran, dtype = _npy_header(whole[start : start + length].tobytes(), version == (3, 0))
    if dtype.hasobject:
        raise FormatError("it holds an object array: a pickle, which could run code if loaded")
    try:
        rows = _native.view(whole, dtype, shape[:: -1 if fortran else 1], offset=start + length)
    except (LayoutError, DTypeError) as error:
        raise FormatError(f"it is truncated, or its .npy header is wrong: {error}") from None
    return rows.T if fortran else rows


def _npy_header(text: bytes, utf8: bool) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        # NumPy's public reader takes Latin-1, in whose string literals an escape means the same.
        text = text.decode().encode("latin-1", "backslashreplace") if utf8 else text
        header = io.BytesIO(len(text).to_bytes(4, "little") + text)
        with warnings.catch_warnings(action="ignore"):
            return np.lib.format.read_array_header_2_0(header, max_header_size=len(text))
    except (
        *(ValueError, TypeError, IndexError, OverflowError),
        *(SyntaxError, tokenize.TokenError, RecursionError, MemoryError),
    ) as error:
        raise FormatError(f"its .npy header is not valid: {str(error)[:200]}") from None
