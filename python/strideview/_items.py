"""Pickles the items of queues and topics, with their arrays left out to travel as views.

Each array becomes an out-of-band buffer of protocol 5, in whose place the receiver gets a view.
"""

import contextlib
import io
import pickle
import sys
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from strideview import _native
from strideview._errors import DTypeError
from strideview._native import DType, View

TABLES: Any = ForkingPickler
NUMBERS = "?bBhHiIlLqQefdFD"


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, for_many: bool) -> None:
        self.arrays: list[Any] = []
        stand_ins: dict[int, pickle.PickleBuffer] = {}
        self.stand_ins, self.for_many = stand_ins, for_many
        # A pipe's end, and whatever else multiprocessing can pass, goes to one receiver.
        if not for_many:
            self.dispatch_table = TABLES._copyreg_dispatch_table | TABLES._extra_reducers
        super().__init__(file, 5, buffer_callback=lambda buffer: id(buffer) not in stand_ins)

    def left_out(self, array: Any) -> pickle.PickleBuffer:
        buffer = pickle.PickleBuffer(bytearray())
        self.stand_ins[id(buffer)] = buffer
        self.arrays.append(array)
        return buffer

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, View):
            return _view, (self.left_out(item), item.dtype)
        if type(item) is np.ndarray:
            if item.dtype.char in NUMBERS:
                return _ndarray, (self.left_out(item), None)
            with contextlib.suppress(DTypeError):
                dtype = DType(item.dtype)
                return _ndarray, (self.left_out(item), dtype)
        if not (torch := sys.modules.get("torch")) or not hasattr(torch, "TypedStorage"):
            return NotImplemented
        if isinstance(item, torch.Tensor) and _is_plain(torch, item):
            stand_in = self.left_out(item.detach().resolve_conj().resolve_neg())
            if self.for_many:
                return _view, (stand_in, None)
            return _tensor, (stand_in, item.requires_grad, type(item) is not torch.Tensor)
        if isinstance(item, torch.Tensor | torch.TypedStorage | torch.UntypedStorage):
            # PyTorch's own reducers for multiprocessing would share the sender's memory.
            return item.__reduce_ex__(5)
        return NotImplemented


def _is_plain(torch: Any, tensor: Any) -> bool:
    """Whether its values and `requires_grad` are all that there is to it."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and not tensor.is_nested
        and _native.is_scalar(str(tensor.dtype).removeprefix("torch."))
    )


def _view(view: View, dtype: Any) -> View:
    # A message has only the size of a type that is not a number.
    return view if dtype is None or view.dtype == dtype else view.reinterpret(dtype)


def _ndarray(view: View, dtype: Any) -> Any:
    return _view(view, dtype).numpy()


def _tensor(view: View, requires_grad: bool, is_parameter: bool) -> Any:
    tensor = view.torch()
    if is_parameter:
        return sys.modules["torch"].nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_() if requires_grad else tensor


def pack(item: object, for_many: bool) -> tuple[list[Any], bytes]:
    file = io.BytesIO()
    pickler = _Pickler(file, for_many)
    pickler.dump(item)
    return pickler.arrays, file.getvalue()


def unpack(views: list[View], payload: bytes) -> Any:
    return pickle.loads(payload, buffers=views)
