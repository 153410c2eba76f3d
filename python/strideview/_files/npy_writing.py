"""Writes .npy and .npz. Each container is given a file, and then every tensor's bytes in order."""

import os
import struct
import zipfile
from typing import IO, Any

import numpy as np

from strideview import _native
from strideview._errors import DTypeError, FormatError
from strideview._files.npy import MAGIC
from strideview._native import DType

Described = tuple[str, DType, tuple[int, ...]]

ALIGNMENT = 64
ZIP_HEADER = 30 + 20
"""The fixed part of a member's header, and its zip64 field."""
PADDING_FIELD = 0xD935


def _header(name: str, dtype: DType, shape: tuple[int, ...]) -> bytes:
    try:
        descr = np.lib.format.dtype_to_descr(dtype.dtype)
        is_known = dtype.kind != "f" or dtype.name[5:].isdigit()
        is_known = is_known and np.lib.format.descr_to_dtype(descr) == dtype.dtype
    except (DTypeError, AttributeError, TypeError):
        is_known = False
    if not is_known:
        raise DTypeError(
            f"NumPy's files have no type for {name!r}, which is {dtype}. Give the dtype float32, "
            "or name the file .safetensors."
        )
    text = repr({"descr": descr, "fortran_order": False, "shape": shape}).encode()
    version = 3 if not text.isascii() else 2 if len(text) + ALIGNMENT > 0xFFFF else 1
    width = 2 if version == 1 else 4
    text += b" " * (-(8 + width + len(text) + 1) % ALIGNMENT) + b"\n"
    return MAGIC + bytes([version, 0]) + len(text).to_bytes(width, "little") + text


class Npy:
    def __init__(self, file: IO[bytes], tensors: list[Described]) -> None:
        if len(tensors) != 1:
            raise FormatError(f"a .npy file holds one array, not {len(tensors)}. Name it .npz.")
        self.file = file
        file.write(_header(*tensors[0]))

    def write(self, _number: int, data: bytes) -> None:
        self.file.write(data)

    def close(self) -> None:
        pass


class Npz:
    """Its members are stored and aligned, so that they can be mapped."""

    member: IO[bytes] | None = None
    number = -1

    def __init__(self, file: IO[bytes], tensors: list[Described]) -> None:
        self.file, self.names = file, [name for name, *_ in tensors]
        self.headers = {number: _header(*tensor) for number, tensor in enumerate(tensors)}
        for name in self.names:
            if zipfile.ZipInfo(name).filename != name or len(name.encode()) > 0xFF00:
                raise FormatError(f"a zip archive cannot have a member named {name!r}")
        self.archive = zipfile.ZipFile(file, "w")

    def begin(self, number: int) -> IO[bytes]:
        if self.member:
            self.member.close()
        info = zipfile.ZipInfo(f"{self.names[number]}.npy")
        padding = -(self.file.tell() + ZIP_HEADER + len(info.filename.encode()) + 6) % ALIGNMENT
        info.extra = struct.pack("<HHH", PADDING_FIELD, 2 + padding, ALIGNMENT) + bytes(padding)
        self.member, self.number = self.archive.open(info, "w", force_zip64=True), number
        self.member.write(self.headers.pop(number))
        return self.member

    def write(self, number: int, data: bytes) -> None:
        (self.member if self.member and number == self.number else self.begin(number)).write(data)

    def close(self) -> None:
        # Those that are left have no elements.
        for number in list(self.headers):
            self.begin(number)
        if self.member:
            self.member.close()
        order = {f"{name}.npy": number for number, name in enumerate(self.names)}
        self.archive.filelist.sort(key=lambda info: order[info.filename])
        self.archive.close()


def container(path: str | bytes | os.PathLike[Any]) -> type[Npy | Npz] | None:
    kinds: dict[str | None, type[Npy | Npz]] = {"npy": Npy, "npz": Npz}
    return kinds.get(_native.format_named(path))
