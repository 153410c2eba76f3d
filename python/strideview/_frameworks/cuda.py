"""The CUDA array interface, in both directions."""

from typing import Any, NamedTuple

import numpy as np

from strideview._native import View

# Device memory, and managed memory.
DLPACK_DEVICES = (2, 13)
NUMPY_NUMBERS = {np.dtype(code).name for code in "?bhiqBHIQefdFD"}


class Interface(NamedTuple):
    address: int
    readonly: bool
    dtype: object
    shape: object
    strides: object
    owner: object


def described(interface: dict[str, Any], owner: object) -> Interface:
    """What `owner` says of itself. Its stream is not needed: every use waits for all streams."""
    if interface.get("mask") is not None:
        raise BufferError("cannot view a CUDA array that has a mask")
    try:
        (address, readonly), shape = interface["data"], interface["shape"]
        dtype = np.dtype(interface["typestr"])
    except KeyError as key:
        raise BufferError(f"the __cuda_array_interface__ has no {key}") from None
    if dtype.kind == "V" and "descr" in interface:
        fields = interface["descr"]
        dtype = dtype if fields == dtype.descr else np.lib.format.descr_to_dtype(fields)
    return Interface(address or 0, bool(readonly), dtype, shape, interface.get("strides"), owner)


def interface(view: View) -> dict[str, Any]:
    # Consumers test for the attribute, and then try DLPack or the buffer protocol.
    if view.memory.kind != "cuda":
        raise AttributeError(f"{view!r} has no __cuda_array_interface__: it is not on a device")
    if view.dtype.name not in NUMPY_NUMBERS:
        raise AttributeError(f"__cuda_array_interface__ has no name for {view.dtype}. Use DLPack.")
    if refusal := view._dlpack_refusal():
        raise BufferError(f"cannot export {view!r}: {refusal}. Use .copy().")
    return {
        "version": 3,
        "data": (view.data_ptr if view.size else 0, view.readonly),
        "typestr": view.dtype.dtype.str,
        "shape": view.shape,
        # Consumers look even at the stride of an axis that goes nowhere.
        "strides": None
        if view.c_contiguous
        else tuple(s if n > 1 else 0 for n, s in zip(view.shape, view.strides, strict=True)),
        "stream": None,
    }
