"""Asks objects that have no buffer for their memory."""

import sys
from contextlib import nullcontext
from typing import Any

import numpy as np

from strideview import _cuda
from strideview._errors import NeedsCopyError


def show(source: Any) -> object:
    """The object's memory as a DLPack capsule, an ndarray or a `_cuda.Interface`, or None."""
    if type(source).__name__ == "PyCapsule":
        return source
    if isinstance(source, np.generic):
        array = np.asarray(source)
        # It may be a copy, in which a write would be lost.
        array.flags.writeable = False
        return array
    # DLPack has more types, but its producers differ on negative strides, which CuPy's arrays have.
    has_dlpack, strides = hasattr(type(source), "__dlpack__"), getattr(source, "strides", None)
    if has_dlpack and not (isinstance(strides, tuple) and min(strides, default=0) < 0):
        return _capsule(source)
    if (on_device := getattr(source, "__cuda_array_interface__", None)) is not None:
        return _cuda.described(on_device, source)
    if has_dlpack:
        return _capsule(source)
    # Pillow packs its pixels anew on each access, so this is the only one.
    interface = getattr(source, "__array_interface__", None)
    return None if interface is None else np.asarray(_Interface(interface, source))


def _capsule(tensor: Any) -> object:
    if getattr(tensor, "requires_grad", False):
        raise BufferError("cannot view a tensor that requires grad. Use tensor.detach().")
    # PyTorch negates and conjugates lazily, and exports the first without saying so.
    for state in ("neg", "conj"):
        if getattr(tensor, f"is_{state}", bool)():
            raise NeedsCopyError(
                f"the tensor's memory does not hold its values. Use tensor.resolve_{state}()."
            )
    kind, number = getattr(tensor, "__dlpack_device__", lambda: (1, 0))()
    if kind not in _cuda.DLPACK_DEVICES:
        return _exported(tensor)
    # PyTorch exports only from its current device.
    torch = sys.modules.get("torch")
    with torch.cuda.device(number) if torch and torch.is_tensor(tensor) else nullcontext():
        # The producer orders its work before the default stream, which every use waits for.
        return _exported(tensor, stream=1)


def _exported(tensor: Any, **stream: int) -> object:
    try:
        return tensor.__dlpack__(max_version=(1, 1), copy=False, **stream)
    except TypeError:
        return tensor.__dlpack__(**stream)


class _Interface:
    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__ = interface
        self.owner = owner


def owner(lender: object) -> object:
    """The object behind an array that `show` made of an interface; any other lender is itself."""
    base = lender.base if isinstance(lender, np.ndarray) else None
    return getattr(base.owner, "_backend", base.owner) if isinstance(base, _Interface) else lender
