"""PyTorch's files: a pickle that describes tensors, and the bytes of their storages.

A zip file has the pickle as `ROOT/data.pkl`, and each storage as `ROOT/data/KEY`. A legacy file is
five pickles, and then each storage after its count of elements. Opening a zip file does not touch
its storages, so a tensor's view is made when it is first looked up.
"""

import contextlib
import functools
import math
import zipfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from strideview import _native
from strideview._errors import DTypeError, FormatError, LayoutError
from strideview._files import archives, pickles
from strideview._files.pickles import Call
from strideview._native import DType, View

MAGIC = 0x1950A86A20F9469CFC6C
MAX_PICKLE = 1 << 30

STORAGES = {
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "Untyped": "uint8",
    "QInt8": "int8",
    "QInt32": "int32",
    "QUInt8": "uint8",
    "QUInt4x2": "uint8",
    "QUInt2x4": "uint8",
}
STRIDED = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3")
REFUSED = {"sparse": "sparse", "qtensor": "quantised by PyTorch", "meta": "on the meta device"}


class Stored(NamedTuple):
    """A tensor that has been checked to lie in its storage. Strides and the offset count bytes."""

    data: Callable[[], View]
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    offset: int
    is_mapped: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.block_bytes // self.dtype.block_size

    def load(self) -> View:
        try:
            offset = self.offset if all(self.shape) else 0
            return _native.view(
                self.data(), self.dtype, self.shape, strides=self.strides, offset=offset
            )
        except LayoutError as error:
            raise FormatError(f"a tensor does not fit its bytes: {error}") from None


class Contents(NamedTuple):
    entries: dict[str, Stored | str]
    metadata: dict[str, Any]


@functools.lru_cache(256)
def _dtype(name: str, is_big_endian: bool) -> DType | None:
    """Of a storage's class, or of a dtype, by PyTorch's name."""
    own = name.rpartition(".")[2]
    own = STORAGES.get(own.removesuffix("Storage"), own)
    with contextlib.suppress(DTypeError):
        if _native.is_scalar(own) or own == "float4_e2m1fn_x2":
            dtype = DType(own)
            if not is_big_endian or dtype.block_bytes == 1:
                return dtype
            return None if own == "bfloat16" else DType(dtype.dtype.newbyteorder(">"))
    return None


def _size(storage: Call) -> tuple[str, int, int]:
    """A storage's key, its elements and its bytes."""
    kind, key, _, count = storage.args[:4]
    if not (dtype := _dtype(pickles.name_of(kind), False)):
        raise FormatError(f"it has a storage of the unknown type {pickles.name_of(kind)}")
    if not isinstance(key, str) or type(count) is not int or not 0 <= count < 2**63:
        raise FormatError("its pickle gives a storage no key, or no size")
    return key, count, count * dtype.block_bytes


def _counts(values: Any) -> tuple[int, ...]:
    values = values.args[0] if isinstance(values, Call) else values
    if len(values) > 64 or not all(type(it) is int and 0 <= it < 2**63 for it in values):
        raise FormatError("its shape, strides or offset are not counts, or are of over 64 axes")
    return tuple(values)


class _File(NamedTuple):
    # For each key, its bytes, what gives them, and whether that maps them.
    storages: dict[str, tuple[int, Callable[[], View], bool]]
    is_big_endian: bool = False

    def contents(self, root: Any) -> Contents:
        found, entries = pickles.Flattened(root), {}
        for name, call in found.tensors.items():
            try:
                entry = _array(call) if call.name in pickles.ARRAYS else self.tensor(call)
            except FormatError as error:
                raise FormatError(f"tensor {name!r}: {error}") from None
            entries[name] = f"tensor {name!r} {entry}" if isinstance(entry, str) else entry
        return Contents(entries, found.metadata)

    def tensor(self, call: Call) -> Stored | str:
        kind, args = call.name.removeprefix("torch._utils."), call.args
        if kind == "storage":
            args = call, 0, (args[3],), (1,)
        elif kind not in STRIDED:
            words = [it for word, it in REFUSED.items() if word in kind] or [f"made by {kind}"]
            return f"is {words[0]}, so it is not strided values"
        is_typed, storage = kind == STRIDED[2], args[0]
        if pickles.name_of(storage) != "storage":
            raise FormatError("it has no storage")
        name = pickles.name_of(args[6] if is_typed else storage.args[0])
        if not (dtype := _dtype(name, self.is_big_endian)):
            return f"is {'big-endian ' * self.is_big_endian}{name}, which no view can be"
        for flags in args[6 + is_typed : 7 + is_typed]:
            if flags and (flags.get("neg") or flags.get("conj")):
                return "has a pending sign: it was saved before resolve_neg() or resolve_conj()"
        (offset,), shape, strides = _counts(args[1:2]), _counts(args[2]), _counts(args[3])
        if len(storage.args) > 4 and storage.args[4]:
            # The oldest files have storages that are parts of others.
            offset += _counts(storage.args[4][1:2])[0]
        (nbytes, data, is_mapped), size = self.storages[storage.args[1]], dtype.block_bytes
        last = offset + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
        if (all(shape) and (last + 1) * size > nbytes) or math.prod(
            n or 1 for n in shape
        ) * size >= 2**62:
            raise FormatError(
                f"shape {shape} with strides {strides} at offset {offset} leaves its storage "
                f"of {nbytes} bytes"
            )
        # An axis of length 1 may have any stride.
        strides = tuple(
            step * size if n > 1 or step < nbytes else 0
            for n, step in zip(shape, strides, strict=True)
        )
        if dtype.block_size > 1:
            shape = (*shape[:-1], (shape[-1] if shape else 1) * dtype.block_size)
        return Stored(data, dtype, shape, strides or None, offset * size, is_mapped)


def _array(call: Call) -> Stored | str:
    """NumPy keeps an array's bytes in the pickle itself."""
    if call.name.endswith("_frombuffer"):
        data, kind, shape, is_fortran = *call.args[:3], call.args[3] == "F"
    else:
        shape, kind, is_fortran, data = call.state[-4:]
    if not (dtype := pickles.numpy_dtype(kind)) or not dtype.itemsize:
        return "is a NumPy array of records, dates or objects"
    shape = _counts(shape)
    steps = [
        math.prod(shape[:i] if is_fortran else shape[i + 1 :]) * dtype.itemsize
        for i in range(len(shape))
    ]
    whole = functools.cache(lambda: _native.view(pickles.bytes_of(data)))
    return Stored(whole, DType(dtype), shape, tuple(steps) or None, 0, True)


@contextlib.contextmanager
def _understood() -> Iterator[None]:
    """A stand-in's arguments may be anything."""
    try:
        yield
    except FormatError:
        raise
    except (
        TypeError,
        ValueError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise FormatError(f"its pickle is not as PyTorch writes them: {str(error)[:200]}") from None


def root_of(archive: zipfile.ZipFile) -> str | None:
    """The folder in an archive that PyTorch wrote, if there is one."""
    for name in archive.namelist():
        if f"/{name}".endswith("/data.pkl") and not name.startswith("__MACOSX/"):
            return name.removesuffix("data.pkl")
    return None


def read_zip(whole: View, archive: zipfile.ZipFile, root: str, may_inflate: bool) -> Contents:
    members = {info.filename.removeprefix(root): info for info in archive.infolist()}
    if "constants.pkl" in members:
        raise FormatError("it is a TorchScript archive, which is a program. Save its state_dict().")

    # Tensors that share a compressed storage come one after another.
    @functools.lru_cache(1)
    def data(info: zipfile.ZipInfo, most: int = 2**63) -> View:
        if info.file_size > most:
            raise FormatError(f"its member {info.filename!r} has over {most} bytes, the limit")
        return archives.data(whole, archive, info)

    tree, named, _ = pickles.read(data(members["data.pkl"], MAX_PICKLE))
    order = data(members["byteorder"], 9).tobytes() if "byteorder" in members else b"little"
    file = _File({}, order == b"big")
    with _understood():
        for key, _, nbytes in map(_size, named):
            if not (info := members.get(f"data/{key}")):
                raise FormatError(f"its storage {key[:200]!r} is missing")
            is_mapped = archives.is_stored(info, len(whole))
            if nbytes != info.file_size:
                raise FormatError(
                    f"its storage {key!r} has {info.file_size} bytes, but its pickle says {nbytes}"
                )
            if not (is_mapped or may_inflate):
                raise FormatError(archives.COMPRESSED)
            file.storages[key] = nbytes, functools.partial(data, info), is_mapped
        return file.contents(tree)


def read_legacy(whole: View) -> Contents:
    at, parts = 0, []
    for _ in range(5):
        value, named, length = pickles.read(whole[at:])
        if not at and value != MAGIC:
            raise FormatError("it is a pickle, and not one of PyTorch's files")
        at += length
        parts.append((value, named))
    (tree, named), (keys, _), file = parts[3], parts[4], _File({})
    with _understood():
        sizes: dict[str, tuple[int, int]] = {}
        for key, *size in map(_size, named):
            if sizes.setdefault(key, (size[0], size[1]))[1] != size[1]:
                raise FormatError(f"its pickle gives storage {key[:200]!r} two sizes")
        if not all(isinstance(key, str) for key in keys) or sorted(keys) != sorted(sizes):
            raise FormatError("its list of storages is not that of its tensors")
        for key in keys:
            (count, nbytes), start = sizes[key], at + 8
            if (at := start + nbytes) > len(whole):
                raise FormatError(
                    f"it is truncated: storage {key[:200]!r} ends at byte {at} of {len(whole)}"
                )
            if (own := int.from_bytes(whole[start - 8 : start].tobytes(), "little")) != count:
                raise FormatError(
                    f"its storage {key[:200]!r} has {own} elements, but its pickle says {count}"
                )
            file.storages[key] = (
                nbytes,
                functools.partial(whole.__getitem__, slice(start, at)),
                True,
            )
        return file.contents(tree)
