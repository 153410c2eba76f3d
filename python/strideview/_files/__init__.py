"""Opens checkpoints. The core reads safetensors and GGUF, and this package the others."""

import contextlib
import copy as copying
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from strideview import _native
from strideview._errors import FormatError, LayoutError
from strideview._files import archives, npy, pytorch
from strideview._native import Encoded, View

START = 64
"""The bytes that tell a file's format."""

Entry = View | Encoded | npy.Deflated | pytorch.Stored | str
"""A string says why there is no view."""


class Tensors(Mapping[str, View]):
    """What `load` gives: a checkpoint's views by name, in its files' order, and its `metadata`.

    A tensor that cannot be a view is listed, and looking it up raises FormatError. So does looking
    up one that an index lists but no shard has, which is not listed here.
    """

    def __init__(
        self,
        views: Mapping[str, Entry],
        metadata: dict[str, Any],
        _path: str = "",
        _copies: bool = False,
        _absent: Sequence[str] = (),
    ) -> None:
        self._views, self._path, self._copies = dict(views), _path, _copies
        self._folder = os.path.dirname(os.path.abspath(_path)) if _path else None
        self.metadata, self._absent = metadata, list(_absent)

    def __getitem__(self, name: str) -> View:
        if name not in self._views and name in self._absent:
            raise FormatError(
                f"{self._path!r} lists tensor {name!r}, but no shard has it. It may be tied to "
                "another."
            )
        entry: Any = self._entry(name)
        if isinstance(entry, View | Encoded):
            if not self._copies:
                return entry  # type: ignore[return-value]
            npy.verify(entry)
            return copying.deepcopy(entry)  # type: ignore[return-value]
        with _naming(self._path):
            if isinstance(entry, str):
                raise FormatError(entry)
            inflated: View = entry.load()
            return inflated

    def _entry(self, name: str) -> Entry:
        """With its view made, if that costs no memory."""
        if isinstance(entry := self._views[name], pytorch.Stored) and entry.is_mapped:
            with _naming(self._path):
                entry = self._views[name] = entry.load()
        return entry

    @functools.cached_property
    def weights(self) -> Mapping[str, View | Encoded]:
        """What the model had before it was quantised, by its names and in its shapes.

        A quantised weight and its companions are one Encoded, whose scheme is in the config.json
        beside the checkpoint. The scales of activations are left out, and all else is the same.
        """
        entries = {name: self._entry(name) for name in self}
        if any("scale" in name or "absmax" in name for name in self):
            # Compressed codes are only recognised, with their scales, once they are inflated.
            entries |= {n: self[n] for n, it in entries.items() if not isinstance(it, View | str)}
        views = {name: it for name, it in entries.items() if isinstance(it, View)}
        shapes = [
            (key, value)
            for key, value in self.metadata.items()
            if key.startswith("comfy.gguf.orig_shape.") and isinstance(value, list)
            if all(type(length) is int for length in value)
        ]
        with _naming(self._path):
            found = _native.weights(self._folder, views, shapes)
        others = {name: it for name, it in entries.items() if name not in views}
        weights = Tensors(
            {**found, **others}, self.metadata, self._path, self._copies, self._absent
        )
        vars(weights)["weights"] = weights
        return weights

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
        nbytes = sum(map(stored_bytes, self._views.values()))
        return f"<strideview tensors: {len(self)}, {nbytes} bytes>"


def stored_bytes(entry: Entry) -> int:
    if isinstance(entry, Encoded):
        return sum(part.nbytes for part in entry.parts.values())
    return 0 if isinstance(entry, str) else entry.nbytes


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise FormatError(f"cannot load {path!r}: {error}") from None


def snapshot_of(path: Any) -> Any:
    """`path`, or if that is a model's folder in the Hugging Face cache, its current files."""
    folder = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
    snapshots = os.path.join(folder, "snapshots")
    is_cache = os.path.basename(os.path.normpath(folder)).startswith("models--")
    if not (is_cache and os.path.isdir(snapshots)):
        return path
    names = sorted(os.listdir(snapshots))
    with contextlib.suppress(FileNotFoundError), open(os.path.join(folder, "refs/main")) as main:
        names = [name] if (name := main.read(100).strip()) in names else names
    if len(names) != 1:
        raise FormatError(f"cannot load {folder!r}: give one of the folders in {snapshots!r}")
    return os.path.join(snapshots, names[0])


def load(
    path: str | bytes | os.PathLike[Any],
    mode: str = "r",
    *,
    copy: bool | None = False,
    variant: str | None = None,
) -> Tensors:
    """Map a checkpoint, and read only its headers.

    `path` is a safetensors, GGUF, PyTorch, .npy or .npz file, told by its content; an index of
    shards; the first part of a split GGUF; or a folder with one of those. Returns a read-only
    mapping of names to views, with `metadata` and `weights`. Nothing in a PyTorch file is run, and
    its nested names are joined by dots. A lone array is "arr_0". `mode` is "r", "r+" or "c", as for
    map_file. copy=None inflates a compressed member each time that it is looked up, and copy=True
    makes every lookup a copy. `variant` chooses among a folder's checkpoints, as in transformers.
    """
    if mode == "w+":
        raise LayoutError("load's mode must be 'r', 'r+' or 'c', not 'w+'")
    path = _native.find_checkpoint(snapshot_of(path), variant)
    with _naming(path):
        views, metadata, absent = _read(path, mode, copy is None or copy)
    return Tensors(views, metadata, path, bool(copy), absent)


Contents = tuple[Mapping[str, Entry], dict[str, Any], list[str]]
"""The tensors, the metadata, and the names that an index lists in vain."""


def _read(path: str, mode: str, may_inflate: bool, is_shard: bool = False) -> Contents:
    whole = _native.map_file(path, mode=mode)
    kind = _native.format_of(whole[:START].tobytes())
    if kind == "npy":
        return {"arr_0": npy.read_npy(whole)}, {}, []
    if kind == "pkl":
        return *pytorch.read_legacy(whole), []
    if kind == "npz":
        if mode == "r+":
            raise FormatError("writing to a zip archive would break its checksums. Use mode 'c'.")
        if (root := pytorch.root_of(archive := archives.directory(whole))) is not None:
            return *pytorch.read_zip(whole, archive, root, may_inflate), []
        # A write in mode "c" is no damage, so the checksums are of the file itself.
        checksums = npy.Checksums(path, whole if mode == "r" else _native.map_file(path))
        return npy.read_npz(whole, archive, may_inflate, checksums), {}, []
    if kind == "json" and not is_shard and is_pytorchs(path):
        return _read_shards(path, _native.read_index(whole) or {}, mode, may_inflate)
    return _native.read_tensors(path, whole, mode)


def is_pytorchs(path: str) -> bool:
    """By its name."""
    name = _native.name_of_file(os.path.basename(path))
    return name is not None and name[3]


def _read_shards(path: str, index: dict[str, list[str]], mode: str, may_inflate: bool) -> Contents:
    """As for safetensors, the index only decides between two tensors of one name."""
    views: dict[str, Entry] = {}
    metadata: dict[str, Any] = {}
    for shard, listed in index.items():
        try:
            own, values, _ = _read(
                os.path.join(os.path.dirname(path), shard), mode, may_inflate, True
            )
        except FileNotFoundError:
            raise FormatError(f"its shard {shard!r} is missing") from None
        except FormatError as error:
            raise FormatError(f"its shard {shard!r}: {error}") from None
        names = set(listed)
        views |= {name: it for name, it in own.items() if name in names or name not in views}
        metadata = values | metadata
    return (
        views,
        metadata,
        [name for names in index.values() for name in names if name not in views],
    )
