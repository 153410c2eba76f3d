"""Sends a tensor that lies in our shared memory through `multiprocessing` by reference.

PyTorch would copy it to new shared memory of its own. It pickles a tensor as a storage and a
geometry, so only the storage needs a reducer, and any slice of the tensor travels as well.
"""

import ctypes
from multiprocessing.reduction import ForkingPickler
from typing import Any

from strideview._native import DType, View

SOURCE = "_strideview_source"
"""An attribute of a storage: the view that it was made of."""

BY_VALUE = "_strideview_by_value"
"""An attribute of a storage whose bytes go in the pickle."""


class _Reducer:
    def __init__(self, pytorchs: Any) -> None:
        self.pytorchs = pytorchs

    def __call__(self, storage: Any) -> Any:
        if hasattr(storage, BY_VALUE) and not storage.is_shared():
            return _copied, (ctypes.string_at(storage.data_ptr(), storage.nbytes()),)
        view = getattr(storage, SOURCE, None)
        # `share_memory_` moves a storage.
        if view is None or view.data_ptr != storage.data_ptr():
            return self.pytorchs(storage)
        bytes_ = view.memory._lay_out(DType("uint8"), (storage.nbytes(),), (1,), view.offset, False)
        return _storage, (bytes_,)


def _storage(view: View) -> Any:
    return view.torch().untyped_storage()


def _copied(data: bytes) -> Any:
    import torch

    return torch.UntypedStorage.from_buffer(data, dtype=torch.uint8)


def _install(torch: Any) -> None:
    reducer = ForkingPickler._extra_reducers.get(torch.UntypedStorage)  # type: ignore[attr-defined]
    if reducer and not isinstance(reducer, _Reducer):
        ForkingPickler.register(torch.UntypedStorage, _Reducer(reducer))


def send_by_value(torch: Any, tensor: Any) -> None:
    """For a small tensor on the host. PyTorch would make shared memory, and pass a descriptor."""
    if tensor.numel():
        _install(torch)
        setattr(tensor.untyped_storage(), BY_VALUE, True)


def mark(torch: Any, tensor: Any, view: View) -> None:
    """Call it for a new tensor over a view of shared memory."""
    if view.readonly or not (view.size and view.memory._has_handle):
        return
    try:
        view._check_travels()
    except TypeError:
        return
    _install(torch)
    setattr(tensor.untyped_storage(), SOURCE, view)
