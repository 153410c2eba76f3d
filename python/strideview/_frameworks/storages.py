"""Keeps a PyTorch tensor's bytes valid for as long as they are viewed.

DLPack holds the tensor, not its bytes. `Module.half()` and `set_` give it another storage,
`resize_` reallocates the storage, and `share_memory_` moves it. So while a storage is viewed, its
allocation is swapped into one that only this module has, and the tensor's borrows the same address.
PyTorch refuses to resize a borrowed storage, and frees nothing when it moves one.

That swap came in 2.12. Before it, a viewed storage is marked as not resizable, as `Tensor.numpy`
does, and the calls that would move it are intercepted, to keep its allocation by a lazy clone.
"""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from strideview._errors import DeviceError, LayoutError, NeedsCopyError
from strideview._native import drain_cuda

T = TypeVar("T")

OWNS = "_strideview_was_resizable"
"""An attribute of a storage. Only one that has an allocator survives a lazy clone."""

MOVERS = "_share_fd_cpu_", "_share_filename_cpu_"


def exchange_table(kind: type) -> object:
    """DLPack's table of C functions for tensors, if `kind` is exactly PyTorch's class of them."""
    is_tensor = kind is getattr(sys.modules.get("torch"), "Tensor", None)
    return getattr(kind, "__dlpack_c_exchange_api__", None) if is_tensor else None


def has_gil() -> bool:
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


def _refuse_resize(_: int) -> None:
    raise RuntimeError("Trying to resize storage that is not resizable: a strideview.View has it")


def _can_swap(storage: Any) -> bool:
    return hasattr(storage, "_swap_data_ptr_")


def _bytes_of(torch: Any, storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)


def unmoved(torch: Any, storage: Any, work: Callable[[], T]) -> T:
    """Runs `work` while no other thread shares the storage, which moves it without the GIL."""
    result: T = torch.storage._share_memory_lock_protected(lambda _: work())(storage)
    return result


def is_old(torch: Any) -> bool:
    return not _can_swap(torch.UntypedStorage)


def _forbid_resizing(torch: Any, storage: Any) -> None:
    if storage.device.type == "cpu" and hasattr(torch.Tensor, "_lazy_clone"):
        if storage.resizable():
            setattr(storage, OWNS, True)
            _bytes_of(torch, storage).numpy()
    elif storage.resizable() or storage.device.type == "cpu":
        raise NeedsCopyError(
            f"cannot view this tensor in PyTorch {torch.__version__}, which could free its memory "
            "under the view. That needs PyTorch 2.12. It can be copied from and to, with sv.copyto."
        )


def _wait(torch: Any, device: int | None) -> None:
    """Waits for a GPU. It raises nothing, since the storage must get its allocation back."""
    try:
        drain_cuda(device)
    except DeviceError:
        # PyTorch calls AMD's GPUs CUDA too.
        with suppress(RuntimeError):
            torch.cuda.synchronize(device)


class _Guarded:
    """One storage at one address, and how many exports of it there are."""

    users = 0
    keeper: Any = None
    clone: Any = None
    hooks: dict[str, Any] | None = None
    claimed = 0
    """The bytes that a tensor was left claiming by a refused resize."""

    def __init__(self, storage: Any, key: tuple[int, int]) -> None:
        self.storage, self.key, self.torch = storage, key, sys.modules["torch"]
        is_host = storage.device.type == "cpu"
        if not (is_host and storage.is_shared()):
            if _can_swap(storage):
                self.take()
            elif is_host:
                self.hook(*MOVERS)
            return
        # A borrowed storage would no longer count as shared, and sending it would copy it. So the
        # two calls that can free a shared one are intercepted: resizing, and sharing another way.
        try:
            storage._get_shared_fd()
            self.hook(MOVERS[1])
        except RuntimeError:
            self.hook(MOVERS[0])

    def hook(self, *movers: str) -> None:
        self.hooks = {
            mover: partial(unmoved, self.torch, self.storage, partial(self.move, mover))
            for mover in movers
        }
        self.hooks["resize_"] = _refuse_resize
        vars(self.storage).update(self.hooks)

    def take(self) -> None:
        if self.keeper is None:
            # This is `storage[:]`, without a check that takes longer than all the rest.
            keeper = self.torch._C.StorageBase.__getitem__(self.storage, slice(None))
            self.storage._swap_data_ptr_(keeper)
            self.keeper = keeper

    def move(self, mover: str) -> Any:
        if _can_swap(self.storage):
            self.take()
        elif self.storage.resizable() or hasattr(self.storage, OWNS):
            self.clone = _bytes_of(self.torch, self.storage)._lazy_clone()
        else:
            raise RuntimeError(
                f"PyTorch {self.torch.__version__} cannot share this tensor while a "
                "strideview.View has it. Share a .clone(), or use PyTorch 2.12."
            )
        self.unhook()
        return getattr(self.storage, mover)()

    def unhook(self) -> None:
        while self.hooks:
            delattr(self.storage, self.hooks.popitem()[0])

    def end(self) -> None:
        self.unhook()
        if self.keeper is None:
            return
        torch = self.torch
        # PyTorch notes no stream's use of a borrowed storage, so it might reuse the bytes too soon.
        if torch.cuda.is_initialized() and (self.keeper.is_cuda or self.keeper.is_pinned()):
            _wait(torch, self.keeper.device.index if self.keeper.is_cuda else None)
        if self.storage.data_ptr() == self.key[1]:
            self.storage._swap_data_ptr_(self.keeper)
            if self.claimed > self.storage.nbytes() and self.storage.resizable():
                self.storage.resize_(self.claimed)


class _AllGuarded:
    def __init__(self) -> None:
        self.by_key: dict[tuple[int, int], _Guarded] = {}
        self.lock = threading.RLock()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self.forked)

    def forked(self) -> None:
        self.lock = threading.RLock()

    def enter(self, storage: Any, address: int) -> _Guarded:
        key = storage._cdata, address
        with self.lock:
            while True:
                if (guard := self.by_key.get(key)) is None:
                    guard = self.by_key[key] = _Guarded(storage, key)
                guard.users += 1
                # The garbage collector may have ended it in between.
                if self.by_key.get(key) is guard:
                    return guard

    def leave(self, guard: _Guarded) -> None:
        with self.lock:
            guard.users -= 1
            if not guard.users:
                del self.by_key[guard.key]
                guard.end()


class Guard:
    """Keeps a storage's bytes where they are. It `lasts` if that is for more than one call."""

    _guards = _AllGuarded()
    _guard: _Guarded | None = None
    _sizes: tuple[tuple[Any, int], ...] = ()

    def __init__(self, storage: Any, tensor: Any = None, lasts: bool = False) -> None:
        if storage.nbytes() and (address := storage.data_ptr()):
            if lasts and not _can_swap(storage):
                _forbid_resizing(sys.modules["torch"], storage)
            if tensor is not None:
                self._sizes = ((tensor, tensor.numel()),)
                if (base := tensor._base) is not None:
                    self._sizes += ((base, base.numel()),)
            self._guard = self._guards.enter(storage, address)

    def __del__(self) -> None:
        if not (guard := self._guard):
            return
        # A refused `resize_` has set the new shape already, and a second one then does nothing.
        with guard.torch._C.DisableTorchFunctionSubclass():
            for tensor, size in self._sizes:
                is_resized = tensor.numel() != size and tensor.is_contiguous()
                if is_resized and tensor.untyped_storage() is guard.storage:
                    claimed = (tensor.storage_offset() + tensor.numel()) * tensor.element_size()
                    guard.claimed = max(guard.claimed, claimed)
        self._guards.leave(guard)


class Export(Guard):
    """Any tensor's DLPack capsule, and the guard on its storage. The view's memory holds it."""

    capsule: object
    dtype: object = None
    """The tensor's, if the capsule is of its bytes."""

    def __init__(self, torch: Any, tensor: Any, writable: bool, lasts: bool) -> None:
        self._writable = writable
        self._first, self._size = tensor.storage_offset() * tensor.element_size(), tensor.numel()
        try:
            storage = tensor.untyped_storage()
            # A meta or fake tensor's has a length, and a wrapper's refuses to give an address.
            has_bytes = (
                type(tensor) is torch.Tensor and tensor.is_cpu
            ) or storage.device.type != "meta"
            self._address = storage.data_ptr() if has_bytes else 0
        except RuntimeError:
            self._address = 0
        self._nbytes = storage.nbytes() if self._address else 0
        if self._nbytes:
            super().__init__(storage, tensor, lasts)

    def _refusal(self) -> LayoutError:
        return LayoutError(
            f"the tensor's storage, of {self._nbytes} bytes, does not hold its elements. It was "
            "freed or shrunk, as sharding and offloading do, or the tensor's class holds no data."
        )

    def explain(self, error: object = None) -> None:
        """Called when the export has failed. If there is too little data, that is the cause."""
        if self._size and (not self._nbytes or "out of bounds for storage" in str(error)):
            raise self._refusal()

    def accept(self, owner: object, start: int, end: int) -> bool:
        """Takes over the owner of the exported addresses. Returns whether they may be written."""
        # A subclass may export something other than its own storage, and answers for that itself.
        is_own = start == self._address + self._first
        if start < end and is_own and end > self._address + self._nbytes:
            raise self._refusal()
        self._owner = owner
        return self._writable
