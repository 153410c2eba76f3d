"""Asks objects that have no buffer for their memory."""

from typing import Any

import numpy as np

from strideview._errors import NeedsCopyError


def show(source: Any) -> object:
    """A DLPack capsule or an ndarray of the object's memory, or None if it has none to show."""
    if type(source).__name__ == "PyCapsule":
        return source
    if isinstance(source, np.generic):
        array = np.asarray(source)
        # It may be a copy, in which a write would be lost.
        array.flags.writeable = False
        return array
    if hasattr(type(source), "__dlpack__"):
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
    try:
        return tensor.__dlpack__(max_version=(1, 1), copy=False)
    except TypeError:
        return tensor.__dlpack__()


class _Interface:
    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__ = interface
        self.owner = owner


def owner(lender: object) -> object:
    """The object behind an array that `show` made of an interface; any other lender is itself."""
    base = lender.base if isinstance(lender, np.ndarray) else None
    return getattr(base.owner, "_backend", base.owner) if isinstance(base, _Interface) else lender
