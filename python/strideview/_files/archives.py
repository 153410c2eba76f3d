"""Zip archives that are mapped, as an .npz and PyTorch's files are."""

import contextlib
import copy
import io
import struct
import zipfile
import zlib
from collections.abc import Iterator

from strideview import _native
from strideview._errors import DTypeError, FormatError
from strideview._native import View

MAX_INFLATION = 1032
"""The most that deflate can shrink anything by."""

INFLATED_AT_ONCE = 1 << 20
COMPRESSED = "it is compressed, so it cannot be mapped. Pass copy=None to inflate it."


class Reader(io.RawIOBase):
    """A view's bytes as a file."""

    def __init__(self, whole: View) -> None:
        self.whole, self.at = whole, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0, /) -> int:
        if (at := offset + (0, self.at, len(self.whole))[whence]) < 0:
            raise OSError("a position is before the start of the file")
        self.at = at
        return at

    def read(self, size: int = -1, /) -> bytes:
        data: bytes = self.whole[self.at : None if size < 0 else self.at + size].tobytes()
        self.at += len(data)
        return data


@contextlib.contextmanager
def blaming(what: str) -> Iterator[None]:
    try:
        yield
    except (
        zipfile.BadZipFile,
        zlib.error,
        struct.error,
        EOFError,
        OSError,
        ValueError,
        RuntimeError,
        DTypeError,
    ) as error:
        raise FormatError(f"{what}: {str(error) or 'it is truncated'}") from None


def directory(whole: View) -> zipfile.ZipFile:
    with blaming("it is truncated, or is not a whole zip archive"):
        return zipfile.ZipFile(Reader(whole))


def is_stored(info: zipfile.ZipInfo, room: int) -> bool:
    """Whether a member is not compressed. Its bytes, which have at most `room`, must hold it."""
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise FormatError("it is compressed by a method other than deflate")
    stored, room = info.compress_type == zipfile.ZIP_STORED, min(room, info.compress_size)
    if info.file_size > room * (1 if stored else MAX_INFLATION):
        raise FormatError(f"it is truncated, or lies: {room} bytes cannot hold {info.file_size}")
    return stored


def start_of(whole: View, info: zipfile.ZipInfo) -> int:
    """Where a member's bytes are, which only its own header says."""
    header = whole[max(info.header_offset, 0) :][:30].tobytes()
    if len(header) < 30 or not header.startswith(b"PK\x03\x04"):
        raise FormatError("it is damaged: a member's header is not where the directory says")
    return info.header_offset + 30 + int(sum(struct.unpack_from("<HH", header, 26)))


def inflated(archive: zipfile.ZipFile, info: zipfile.ZipInfo, skipped: int = 0) -> View:
    # zipfile stops at the declared size. With room for one more byte, it shows what follows.
    roomier, done = copy.copy(info), 0
    roomier.file_size += 1
    with blaming(f"its member {info.filename!r}"), archive.open(roomier) as member:
        member.read(skipped)
        whole = _native.empty(info.file_size - skipped, "uint8")
        while chunk := member.read(min(INFLATED_AT_ONCE, len(whole) - done)):
            whole[done : done + len(chunk)] = chunk
            done += len(chunk)
        if done < len(whole) or member.read(1):
            raise FormatError(f"it does not inflate to the {info.file_size} bytes declared")
        return whole


def data(whole: View, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> View:
    """A member's bytes: mapped if they can be."""
    if not is_stored(info, len(whole)):
        return inflated(archive, info)
    own: View = whole[start_of(whole, info) :][: info.file_size]
    return own
