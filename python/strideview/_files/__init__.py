"""Opens checkpoints. The core reads safetensors and GGUF, and `npy` NumPy's files."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from strideview import _native
from strideview._errors import FormatError, LayoutError
from strideview._files import npy
from strideview._native import View

START = 64
"""The bytes that tell a file's format."""

Entry = View | npy.Deflated | str
"""A string says why there is no view."""


class Tensors(Mapping[str, View]):
    """What `load` gives: a checkpoint's views by name, in its files' order, and its `metadata`.

    A tensor of an unknown type is listed last, and looking it up raises FormatError. So does
    looking up one that an index lists but no shard has, which is not listed here.
    """

    def __init__(
        self,
        views: Mapping[str, Entry],
        metadata: dict[str, Any],
        _path: str = "",
        _copies: bool = False,
        _absent: Sequence[str] = (),
    ) -> None:
        self._views, self._path, self._copies = views, _path, _copies
        self.metadata, self._absent = metadata, list(_absent)

    def __getitem__(self, name: str) -> View:
        if name not in self._views and name in self._absent:
            raise FormatError(
                f"{self._path!r} lists tensor {name!r}, but no shard has it. It may be tied to "
                "another."
            )
        if isinstance(entry := self._views[name], View):
            if self._copies:
                npy.verify(entry)
            return entry.copy() if self._copies else entry
        with _naming(self._path):
            if isinstance(entry, str):
                raise FormatError(entry)
            return entry.inflate()

    def get(self, name: str, default: Any = None, /) -> Any:
        """The tensor, or `default` if it is not listed."""
        return self[name] if name in self._views else default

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
    path: str | bytes | os.PathLike[Any],
    mode: str = "r",
    *,
    copy: bool | None = False,
    variant: str | None = None,
) -> Tensors:
    """Map a checkpoint, and read only its headers.

    `path` is a safetensors, GGUF, .npy or .npz file, told by its content; an index of shards; the
    first part of a split GGUF; or a folder with one of those. Returns a read-only mapping of names
    to views, with `metadata`. A .npy file has one entry, "arr_0". `mode` is "r", "r+" or "c", as
    for map_file. copy=None inflates a compressed member each time that it is looked up, and
    copy=True makes every lookup a copy. `variant` chooses among a folder's checkpoints, as in
    transformers.
    """
    if mode == "w+":
        raise LayoutError("load's mode must be 'r', 'r+' or 'c', not 'w+'")
    path = _native.find_checkpoint(path, variant)
    whole = _native.map_file(path, mode=mode)
    kind = _native.format_of(whole[:START].tobytes())
    views: Mapping[str, Entry]
    metadata: dict[str, Any] = {}
    absent: list[str] = []
    with _naming(path):
        if kind == "npy":
            views = {"arr_0": npy.read_npy(whole)}
        elif kind != "npz":
            views, metadata, absent = _native.read_tensors(path, whole, mode)
        elif mode == "r+":
            raise FormatError("writing to a zip archive would break its checksums. Use mode 'c'.")
        else:
            # A write in mode "c" is no damage, so the checksums are of the file itself.
            original = whole if mode == "r" else _native.map_file(path)
            views = npy.read_npz(whole, copy is None or copy, npy.Checksums(path, original))
    return Tensors(views, metadata, path, bool(copy), absent)
