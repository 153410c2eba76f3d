"""Opens checkpoints. The core reads safetensors and GGUF, and `_npy` NumPy's files."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

from strideview import _native, _npy
from strideview._errors import FormatError, LayoutError
from strideview._native import View

Entry = View | _npy.Deflated | str
"""A string says why there is no view."""


class Tensors(Mapping[str, View]):
    """What `load` gives: a checkpoint's views by name, in its files' order, and its `metadata`.

    A tensor of an unknown type is listed last, and looking it up raises FormatError.
    """

    def __init__(
        self,
        views: Mapping[str, Entry],
        metadata: dict[str, Any],
        _path: str = "",
        _copies: bool = False,
    ) -> None:
        self._views, self._path, self._copies = views, _path, _copies
        self.metadata = metadata

    def __getitem__(self, name: str) -> View:
        if isinstance(entry := self._views[name], View):
            return entry.copy() if self._copies else entry
        with _naming(self._path):
            if isinstance(entry, str):
                raise FormatError(entry)
            return entry.inflate()

    def __contains__(self, name: object) -> bool:
        return name in self._views

    def __iter__(self) -> Iterator[str]:
        return iter(self._views)

    def __len__(self) -> int:
        return len(self._views)

    def __repr__(self) -> str:
        nbytes = sum(entry.nbytes for entry in self._views.values() if not isinstance(entry, str))
        return f"<strideview tensors: {len(self)}, {nbytes} bytes>"


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise FormatError(f"cannot load {path!r}: {error}") from None


def load(
    path: str | bytes | os.PathLike[Any], mode: str = "r", *, copy: bool | None = False
) -> Tensors:
    """Map a checkpoint, and read only its headers.

    `path` is a safetensors, GGUF, .npy or .npz file, told by its content; an index of shards; the
    first part of a split GGUF; or a folder with one of those. Returns a read-only mapping of names
    to views, with `metadata`. A .npy file has one entry, "arr_0". `mode` is "r", "r+" or "c", as
    for map_file. copy=None inflates a compressed member each time that it is looked up, and
    copy=True makes every lookup a copy.
    """
    if mode == "w+":
        raise LayoutError("load's mode must be 'r', 'r+' or 'c', not 'w+'")
    path = _native.find_checkpoint(path)
    whole = _native.map_file(path, mode=mode)
    start = whole[:6].tobytes()
    views: Mapping[str, Entry]
    metadata: dict[str, Any] = {}
    with _naming(path):
        if start == _npy.MAGIC:
            views = {"arr_0": _npy.read_npy(whole)}
        elif start[:4] not in _npy.ZIP_MAGICS or whole[4:9].tobytes() == b"\0\0\0\0{":
            views, metadata = _native.read_tensors(path, whole, mode)
        elif mode == "r+":
            raise FormatError("writing to a zip archive would break its checksums. Use mode 'c'.")
        else:
            views = _npy.read_npz(whole, copy is None or copy)
    return Tensors(views, metadata, path, bool(copy))
