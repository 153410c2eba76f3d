"""Pickles the items of queues and topics, with their arrays left out to travel as views.

Each array becomes an out-of-band buffer of protocol 5, in whose place the receiver gets a view.
"""

import contextlib
import contextvars
import errno
import io
import pickle
import sys
import traceback
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from types import FrameType
from typing import Any

import numpy as np

from strideview import _native
from strideview._errors import DTypeError
from strideview._native import DType, View
from strideview._processes.tokens import Token

TABLES: Any = ForkingPickler
NUMBERS = "?bBhHiIlLqQefdFD"

# What an array stands for, as the core's `Meaning` says.
VALUE, ARRAY, VIEW, REFERENCE = range(4)

RECEIVED = "_strideview_received"
"""An attribute of a storage that came from `get`."""


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, for_many: bool) -> None:
        self.arrays: list[tuple[Any, int]] = []
        self.tokens: list[bytes] = []
        stand_ins: dict[int, pickle.PickleBuffer] = {}
        self.stand_ins, self.for_many = stand_ins, for_many
        # A pipe's end, and whatever else multiprocessing can pass, goes to one receiver.
        if not for_many:
            self.dispatch_table = TABLES._copyreg_dispatch_table | TABLES._extra_reducers
        super().__init__(file, 5, buffer_callback=lambda buffer: id(buffer) not in stand_ins)

    def left_out(self, array: Any, meaning: int) -> pickle.PickleBuffer:
        buffer = pickle.PickleBuffer(bytearray())
        self.stand_ins[id(buffer)] = buffer
        self.arrays.append((array, meaning))
        return buffer

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, View):
            return _view, (self.left_out(item, VIEW), item.dtype)
        if type(item) is np.ndarray:
            if item.dtype.char in NUMBERS:
                return _ndarray, (self.left_out(item, ARRAY), None)
            with contextlib.suppress(DTypeError):
                dtype = DType(item.dtype)
                return _ndarray, (self.left_out(item, ARRAY), dtype)
        if type(item) is Token:
            self.tokens.append(item.data)
        if not (torch := sys.modules.get("torch")) or not hasattr(torch, "TypedStorage"):
            return NotImplemented
        if isinstance(item, torch.Tensor):
            return self.tensor(torch, item) if _is_plain(torch, item) else item.__reduce_ex__(5)
        if isinstance(item, torch.TypedStorage) and self.shares(item._untyped_storage):
            return _typed_storage, (item._untyped_storage, item.dtype)
        if isinstance(item, torch.UntypedStorage) and self.shares(item):
            return self.shared_storage(item)
        if isinstance(item, torch.TypedStorage | torch.UntypedStorage):
            # PyTorch's own reducers for multiprocessing would share the sender's memory.
            return item.__reduce_ex__(5)
        return NotImplemented

    def shares(self, storage: Any) -> bool:
        is_host = storage.device.type == "cpu"
        if self.for_many or not (is_host and storage.is_shared() and storage.nbytes()):
            return False
        # What `torch.from_file` maps counts as shared, but has no descriptor and no name.
        with contextlib.suppress(RuntimeError):
            return bool(storage._get_shared_fd() >= 0)
        return True

    def tensor(self, torch: Any, item: Any) -> Any:
        flags = item.requires_grad, type(item) is not torch.Tensor
        values = item.detach().resolve_conj().resolve_neg()
        if self.shares(storage := values.untyped_storage()):
            geometry = values.storage_offset(), values.shape, values.stride()
            return _shared_tensor, (storage, values.dtype, geometry, *flags)
        dtype = None
        if not _native.is_scalar(str(item.dtype).removeprefix("torch.")):
            # Such as complex32. Its bits go as integers.
            dtype, values = item.dtype, values.view(getattr(torch, f"int{8 * item.element_size()}"))
        stand_in = self.left_out(values, VALUE if hasattr(storage, RECEIVED) else ARRAY)
        if self.for_many and dtype is None:
            return _view, (stand_in, None)
        return _tensor, (stand_in, dtype, *flags)

    def shared_storage(self, storage: Any) -> Any:
        try:
            whole = _native.from_fd(storage._get_shared_fd(), mode="r+")
        except RuntimeError:
            # PyTorch shares it by a name, and has a reducer that sends that.
            return NotImplemented
        return _shared_storage, (self.left_out(whole[: storage.nbytes()], REFERENCE),)


def _is_plain(torch: Any, tensor: Any) -> bool:
    """Whether its values and `requires_grad` are all that there is to it."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_quantized)
    )


def _view(view: View, dtype: Any) -> View:
    # A message has only the size of a type that is not a number.
    return view if dtype is None or view.dtype == dtype else view.reinterpret(dtype)


def _ndarray(view: View, dtype: Any) -> Any:
    return _view(view, dtype).numpy()


def _flagged(tensor: Any, requires_grad: bool, is_parameter: bool) -> Any:
    if is_parameter:
        return sys.modules["torch"].nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_() if requires_grad else tensor


def _tensor(view: View, dtype: Any, *flags: bool) -> Any:
    tensor = view.torch(copy=None)
    if view.memory.kind == "shared":
        setattr(tensor.untyped_storage(), RECEIVED, True)
    return _flagged(tensor if dtype is None else tensor.view(dtype), *flags)


def _shared_storage(view: View) -> Any:
    import torch

    if view.memory.kind != "file":
        # All who had it are gone, and this is the copy that its sender left.
        return view.torch().untyped_storage()
    return torch.UntypedStorage._new_shared_fd_cpu(view.memory.fileno(), view.nbytes)


def _typed_storage(storage: Any, dtype: Any) -> Any:
    return sys.modules["torch"].TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _shared_tensor(storage: Any, dtype: Any, geometry: tuple[Any, ...], *flags: bool) -> Any:
    empty = sys.modules["torch"].empty(0, dtype=dtype, device="cpu")
    return _flagged(empty.set_(storage, *geometry), *flags)


Packed = tuple[list[tuple[Any, int]], bytes, list[bytes]]
"""The arrays, the pickle, and the tokens in it, which must be unsent if it is never put."""


class PackedOnce:
    """An item that `put` is tried with many times. Pickling can be slow, or duplicate a socket."""

    current: contextvars.ContextVar["PackedOnce | None"]
    current = contextvars.ContextVar("current", default=None)

    def __init__(self, item: object) -> None:
        self.item = item
        self.packed: Packed | None = None

    def call(self, put: Callable[[Any], None]) -> None:
        before = self.current.set(self)
        try:
            put(self.item)
        finally:
            self.current.reset(before)

    def unsend(self) -> None:
        for token in self.packed[2] if self.packed else ():
            _native.unsend(token)


def pack(item: object, for_many: bool) -> Packed:
    if (once := PackedOnce.current.get()) is None or once.item is not item or for_many:
        return _pack(item, for_many)
    once.packed = once.packed or _pack(item, for_many)
    return *once.packed[:2], []


def _pack(item: object, for_many: bool) -> Packed:
    file = io.BytesIO()
    pickler = _Pickler(file, for_many)
    try:
        pickler.dump(item)
    except BaseException:
        for token in pickler.tokens:
            _native.unsend(token)
        raise
    return pickler.arrays, file.getvalue(), pickler.tokens


def unpack(views: list[View], payload: bytes) -> Any:
    return pickle.loads(payload, buffers=views)


def _is_handler(frame: FrameType) -> bool:
    """A signal handler is given the frame that it has interrupted."""
    values = list(frame.f_locals.values())
    values += [
        item for value in values if type(value) is tuple and len(value) < 9 for item in value
    ]
    return frame.f_back is not None and any(value is frame.f_back for value in values)


def is_lasting(error: BaseException) -> bool:
    """Whether an item that raised this as it was unpacked would do so again."""
    cause: BaseException | None = error
    # Unpickling code may have wrapped it. Further back is what the caller of `get` is handling.
    while cause is not None and cause is not sys.exception():
        is_short = getattr(cause, "errno", None) in (errno.EMFILE, errno.ENFILE)
        if is_short or isinstance(cause, MemoryError | KeyboardInterrupt):
            return False
        if any(_is_handler(frame) for frame, _ in traceback.walk_tb(cause.__traceback__)):
            return False
        cause = cause.__context__
    return True
