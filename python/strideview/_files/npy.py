"""NumPy's own files: .npy, whose header NumPy parses, and .npz, which is a zip archive of those."""

import io
import itertools
import math
import tokenize
import warnings
import weakref
import zipfile
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from strideview import _native
from strideview._errors import DTypeError, FormatError, LayoutError
from strideview._files import archives
from strideview._native import DType, View

MAGIC = b"\x93NUMPY"
MAX_HEADER = 1 << 18
"""Bytes: room for records of several thousand fields."""


class _PickleError(FormatError):
    """A valid array that cannot be loaded. The archive's other members can."""


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype[Any]
    start: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def over(self, data: View, offset: int) -> View:
        shape = self.shape[:: -1 if self.fortran else 1]
        try:
            rows = _native.view(data, self.dtype, shape, offset=offset)
        except (LayoutError, DTypeError) as error:
            raise FormatError(f"it is truncated, or its .npy header is wrong: {error}") from None
        return rows.T if self.fortran else rows


def read_npy(whole: View) -> View:
    header = _header(archives.Reader(whole).read, len(whole))
    return header.over(whole, header.start)


def _header(read: Callable[[int], bytes], size: int) -> Header:
    """Reads up to the data, of a file of `size` bytes."""
    if (lead := read(8))[:6] != MAGIC:
        raise FormatError("it is not a .npy file")
    if len(version := tuple(lead[6:])) == 2 and version not in ((1, 0), (2, 0), (3, 0)):
        raise FormatError(f"it is .npy version {version}; 1.0, 2.0 and 3.0 are known")
    start = 10 if version == (1, 0) else 12
    length = int.from_bytes(read(start - 8), "little")
    if start + length > size:
        raise FormatError(f"it is truncated: its .npy header ends at {start + length} of {size}")
    if length > MAX_HEADER:
        raise FormatError(f"its .npy header has {length} bytes; the limit is {MAX_HEADER}")
    header = Header(*_parse(read(length), version == (3, 0)), start + length)
    if header.dtype.hasobject:
        raise _PickleError("it holds an object array: a pickle, which could run code if loaded")
    return header


def _parse(text: bytes, utf8: bool) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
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


class Deflated:
    """A compressed member, of which only the header has been read."""

    is_mapped = False

    def __init__(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo, header: Header) -> None:
        self.archive, self.info, self.header = archive, info, header
        self.dtype, self.shape, self.nbytes = DType(header.dtype), header.shape, header.nbytes

    def load(self) -> View:
        return self.header.over(archives.inflated(self.archive, self.info, self.header.start), 0)


class Checksums(NamedTuple):
    """An archive whose stored members are checked only when all of one is about to be read."""

    path: str
    whole: View

    def defer(self, member: View, info: zipfile.ZipInfo, start: int) -> None:
        key = id(member)
        alive = weakref.ref(member, lambda _: _unverified.pop(key, None))
        _unverified[key] = alive, self, info, start

    def verify(self, info: zipfile.ZipInfo, start: int) -> None:
        data, crc = self.whole[start:][: info.file_size], 0
        for at in range(0, len(data), archives.INFLATED_AT_ONCE):
            crc = zlib.crc32(data[at : at + archives.INFLATED_AT_ONCE].numpy().data, crc)
        if crc != info.CRC:
            raise FormatError(
                f"cannot load {self.path!r}: its member {info.filename!r} is damaged: it does not "
                "match its CRC-32 checksum"
            )


_unverified: dict[int, tuple[object, Checksums, zipfile.ZipInfo, int]] = {}
"""By the id of each member's view, which takes its entry with it."""


def verify(tensor: object) -> None:
    """Raises if it is a damaged member of an archive."""
    if entry := _unverified.get(id(tensor)):
        entry[1].verify(*entry[2:])
        _unverified.pop(id(tensor), None)


def read_npz(
    whole: View, archive: zipfile.ZipFile, may_inflate: bool, checksums: Checksums
) -> dict[str, View | Deflated | str]:
    """A string says why a member has no view."""
    members: dict[str, View | Deflated | str] = {}
    spans = []
    for info in archive.infolist():
        name, what = info.filename.removesuffix(".npy"), f"its member {info.filename!r}"
        if info.filename.endswith("/") or name.startswith("__MACOSX/"):
            continue
        if name in members:
            raise FormatError(f"{what} is there twice")
        if name == info.filename:
            members[name] = f"{what} is not a .npy file"
            continue
        with archives.blaming(what):
            start = archives.start_of(whole, info)
            spans.append((info.header_offset, start + info.compress_size, what))
            try:
                member = _member(archive, info, whole[start:][: info.compress_size], may_inflate)
                members[name] = member
                if isinstance(member, View):
                    checksums.defer(member, info, start)
            except _PickleError as error:
                members[name] = f"{what}: {error}"
    # Shared bytes would make a write to one array change another, and a small file inflate hugely.
    for (_, end, first), (start, _, second) in itertools.pairwise(sorted(spans)):
        if end > start:
            raise FormatError(f"{first} overlaps {second}")
    return members


def _member(
    archive: zipfile.ZipFile, info: zipfile.ZipInfo, stored: View, may_inflate: bool
) -> View | Deflated:
    is_stored = archives.is_stored(info, len(stored))
    with archive.open(info) as member:
        header = _header(member.read, info.file_size)
    if (size := header.start + header.nbytes) != info.file_size or min(header.shape, default=0) < 0:
        raise FormatError(f"it has {info.file_size} bytes, but its .npy header needs {size}")
    if is_stored:
        return header.over(stored, header.start)
    if not may_inflate:
        raise FormatError(archives.COMPRESSED)
    return Deflated(archive, info, header)
