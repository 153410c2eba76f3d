"""Asks objects that have no buffer for their memory."""

import re
import sys
from contextlib import nullcontext
from functools import partial
from typing import Any, cast

import numpy as np

from strideview._errors import DTypeError, NeedsCopyError
from strideview._frameworks import cuda, storages
from strideview._values import masks

# Why an object is wrapped, as the native module's `Purpose` numbers it.
KEEP, READ, WRITE, LOCATE, SHARE = range(5)

SUB_BYTE = re.compile(r"u?int[124]|float[46]_\w+")


def show(source: Any, purpose: int) -> object:
    """The object's memory, or None.

    It is a DLPack capsule, an ndarray, a `cuda.Interface` or a `storages.Export`.
    """
    if type(source).__name__ == "PyCapsule":
        return source
    if isinstance(source, np.generic):
        array = np.asarray(source)
        # It may be a copy, in which a write would be lost.
        array.flags.writeable = False
        return array
    if (torch := sys.modules.get("torch")) and isinstance(source, getattr(torch, "Tensor", ())):
        export = partial(_of_tensor, torch, source, purpose)
        if storages.is_old(torch) and torch._C._has_storage(source):
            return storages.unmoved(torch, cast(Any, source).untyped_storage(), export)
        return export()
    purpose = READ if purpose == SHARE else purpose
    if purpose == READ:
        masks.check_palette(source)
    # DLPack has more types, but its producers differ on negative strides, which CuPy's arrays have.
    has_dlpack, strides = hasattr(type(source), "__dlpack__"), getattr(source, "strides", None)
    if has_dlpack and not (isinstance(strides, tuple) and min(strides, default=0) < 0):
        return _of_producer(source, purpose)
    if (on_device := getattr(source, "__cuda_array_interface__", None)) is not None:
        return cuda.described(on_device, source)
    if has_dlpack:
        return _of_producer(source, purpose)
    # Pillow packs its pixels anew on each access, so this is the only one.
    if (interface := getattr(source, "__array_interface__", None)) is not None:
        if purpose in (KEEP, READ) and interface.get("mask") is not None:
            masks.refuse()
        return np.asarray(_Interface(interface, source))
    return _of_array_like(source, purpose) if hasattr(type(source), "__array__") else None


def _of_array_like(source: Any, purpose: int) -> object:
    if purpose == READ:
        # Its values may depend on the dtype that it is asked for, so it is converted like a list.
        return None
    # Many classes take `copy=False` and copy all the same. Only a second array shows that.
    first, second = _lent(source), _lent(source)
    if first is None or second is None or (first.size and first.ctypes.data != second.ctypes.data):
        raise NeedsCopyError(
            f"cannot view a {type(source).__name__}: it gives its values only as a copy. "
            "Use np.asarray first."
        )
    return first


def _lent(source: Any) -> Any:
    try:
        return np.asanyarray(source.__array__(copy=False))
    except TypeError:
        return np.asanyarray(source.__array__())
    except (ValueError, RuntimeError):
        return None


def _of_tensor(torch: Any, tensor: Any, purpose: int) -> object:
    # A subclass may refuse every call but DLPack's, as ReadOnlyTensorWrapper does.
    with torch._C.DisableTorchFunctionSubclass():
        # Reading needs no gradient, but a write would go unseen by autograd.
        if is_tracked := tensor.requires_grad:
            if purpose in (KEEP, WRITE):
                raise BufferError("cannot view a tensor that requires grad. Use tensor.detach().")
            tensor = tensor.detach()
        # PyTorch negates and conjugates lazily, and exports the first without saying so.
        if state := "neg" if tensor.is_neg() else "conj" if tensor.is_conj() else None:
            raise NeedsCopyError(
                f"the tensor's memory does not hold its values. Use tensor.resolve_{state}()."
            )
        if tensor.layout != torch.strided or tensor.is_nested:
            raise BufferError("cannot view a sparse or nested tensor. Make it dense first.")
        export, is_cpu, is_cuda = (
            storages.Export(torch, tensor, not is_tracked, purpose in (KEEP, SHARE)),
            tensor.is_cpu,
            tensor.is_cuda,
        )
    try:
        # PyTorch exports only from its current device.
        with torch.cuda.device(tensor.device) if is_cuda else nullcontext():
            export.capsule = _exported(tensor) if is_cpu else _capsule(tensor)
    except (RuntimeError, ValueError, TypeError, BufferError) as error:
        export.explain(error)
        # Older versions export no float8, whose bytes will do.
        if not str(tensor.dtype).startswith("torch.float8"):
            raise
        export.capsule, export.dtype = _capsule(tensor.view(torch.uint8)), tensor.dtype
    return export


def _of_producer(source: Any, purpose: int) -> object:
    dtype = getattr(source, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind == "V" and SUB_BYTE.fullmatch(dtype.name):
        if purpose == READ:
            return np.asarray(source)
        raise DTypeError(
            f"cannot view these {dtype} items: their owner packs several into a byte, and no "
            "stride can step over part of one. np.asarray gives a copy with a byte for each."
        )
    if getattr(source, "requires_grad", False):
        raise BufferError("cannot view a tensor that requires grad. Use tensor.detach().")
    return _capsule(source)


def _capsule(tensor: Any) -> object:
    kind, _ = getattr(tensor, "__dlpack_device__", lambda: (1, 0))()
    # The producer orders its work before the default stream, which every use waits for.
    return _exported(tensor, stream=1) if kind in cuda.DLPACK_DEVICES else _exported(tensor)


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
