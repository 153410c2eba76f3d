"""One checked, zero-copy view over any memory, and copies that change layout at memory speed.

>>> import numpy as np, strideview as sv
>>> image = sv.view(np.zeros((480, 640, 3), np.uint8))
>>> planes = image[:, ::-1].transpose(2, 0, 1)  # a view: nothing has moved
>>> planes.copy().numpy().shape
(3, 480, 640)
"""

from warnings import warn as _warn

from strideview import _native
from strideview._backends import from_backend
from strideview._collate import collate
from strideview._errors import (
    AliasError,
    ClosedError,
    DeviceError,
    DTypeError,
    Error,
    FormatError,
    LayoutError,
    NeedsCopyError,
    NotHostError,
    ReadOnlyError,
    TooHardError,
)
from strideview._files import Tensors, load
from strideview._files.saving import save
from strideview._frames import frame
from strideview._native import (
    Arena,
    AxisMap,
    DType,
    Encoded,
    Layout,
    Memory,
    NamedView,
    Queue,
    Subscription,
    Topic,
    View,
    Window,
    __version__,
    ascontiguousarray,
    concatenate,
    copyto,
    empty,
    from_fd,
    get_num_threads,
    lease_stats,
    map_file,
    overlap,
    pad,
    placement,
    planes,
    resize,
    set_num_threads,
    shared,
    shares_memory,
    stack,
    take,
    view,
    wait,
    zeros,
)
from strideview._processes import Handle, attach
from strideview._reports import Conflict, LeaseStats, Overlap

__all__ = [
    "AliasError",
    "Arena",
    "AxisMap",
    "ClosedError",
    "Conflict",
    "DType",
    "DTypeError",
    "DeviceError",
    "Encoded",
    "Error",
    "FormatError",
    "Handle",
    "Layout",
    "LayoutError",
    "LeaseStats",
    "Memory",
    "NamedView",
    "NeedsCopyError",
    "NotHostError",
    "Overlap",
    "Queue",
    "ReadOnlyError",
    "Subscription",
    "Tensors",
    "TooHardError",
    "Topic",
    "View",
    "Window",
    "__version__",
    "ascontiguousarray",
    "attach",
    "collate",
    "concatenate",
    "copyto",
    "empty",
    "frame",
    "from_backend",
    "from_fd",
    "get_num_threads",
    "lease_stats",
    "load",
    "map_file",
    "overlap",
    "pad",
    "placement",
    "planes",
    "resize",
    "save",
    "set_num_threads",
    "shared",
    "shares_memory",
    "stack",
    "take",
    "view",
    "wait",
    "zeros",
]

if _native.DEBUG_BUILD:
    _warn("strideview was built without --release, and is slow", RuntimeWarning, 2)
