"""Hands views to PyTorch, JAX, CuPy and Pillow, each of which takes less than a view can be."""

from typing import Any

from strideview._errors import DTypeError, Error, NeedsCopyError
from strideview._frameworks import sharing
from strideview._frameworks.cuda import NUMPY_NUMBERS
from strideview._native import View, Window


def _has_address(view: View) -> bool:
    return view.memory.host_visible or view.memory.kind == "cuda"


def _shareable(view: View, copy: bool | None, consumer: str, refusal: str | None) -> View:
    if copy is not False and not _has_address(view) and not isinstance(view, Window):
        return view._native_copy()
    refusal = view._dlpack_refusal() or refusal
    if refusal and copy is False:
        raise NeedsCopyError(
            f"cannot share {view!r} with {consumer}: {refusal}. Pass copy=None to allow a copy."
        )
    return view._native_copy() if refusal or copy else view


class _Producer:
    """Shows a view with no read-only flag, which JAX cannot be given."""

    def __init__(self, view: View) -> None:
        self.view = view

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.view.__dlpack_device__()

    def __dlpack__(self, **_: Any) -> object:
        return self.view._capsule()


def to_torch(view: View, copy: bool | None, writes_are_harmless: bool) -> Any:
    import torch

    name = view.dtype.name
    if name.startswith(("float8", "float4")) and not hasattr(torch, name):
        raise DTypeError(f"PyTorch has no {name}. Use .copy(dtype='float32').")
    unsafe = view.readonly and not writes_are_harmless
    refusal = "it is read-only, which PyTorch would ignore" if unsafe else None
    shared = _shareable(view, copy, "PyTorch", refusal)
    # Older versions have these types, but do not take them by DLPack.
    if name.startswith("float8") or name == "float4_e2m1fn_x2":
        tensor = torch.from_dlpack(_Producer(shared.reinterpret("uint8"))).view(
            getattr(torch, name)
        )
    else:
        tensor = torch.from_dlpack(_Producer(shared))
    if shared.memory.kind == "shared":
        sharing.mark(torch, tensor, shared)
    return tensor


def to_jax(view: View, copy: bool | None) -> Any:
    import jax

    dtype = view.dtype.dtype.newbyteorder("=")
    if (narrowed := jax.dtypes.canonicalize_dtype(dtype, allow_extended_dtype=True)) != dtype:
        raise DTypeError(
            f"JAX would turn {dtype} into {narrowed}, and so change values. "
            f"Set jax_enable_x64, or use .copy(dtype='{narrowed}')."
        )
    outermost_first = sorted(range(view.ndim), key=lambda axis: -view.strides[axis])
    refusal = None
    if not view.transpose(outermost_first).c_contiguous:
        refusal = "it has gaps or repeats, and JAX takes only packed arrays"
    elif view.size and (view.data_ptr if _has_address(view) else view.offset) % 64:
        refusal = "it does not start on a multiple of 64 bytes, so JAX would copy it"
    return jax.dlpack.from_dlpack(_Producer(_shareable(view, copy, "JAX", refusal)), copy=False)


def to_cupy(view: View, copy: bool | None) -> Any:
    import cupy

    if view.memory.kind != "cuda":
        if copy is False:
            raise NeedsCopyError(
                f"cannot share {view!r} with CuPy: it is not on a CUDA device. "
                "Pass copy=None to allow a copy."
            )
        view, copy = view._native_copy("cuda"), False
    # CuPy takes negative strides, but DLPack here carries none. So they are turned round twice.
    turns: Any = (*(slice(None, None, -1 if stride < 0 else 1) for stride in view.strides), ...)
    refusal = "it is read-only, which CuPy would ignore" if view.readonly else None
    return cupy.from_dlpack(_Producer(_shareable(view[turns], copy, "CuPy", refusal)))[turns]


def array_interface(view: View) -> dict[str, Any]:
    # NumPy tries this before `__array__`, which has every dtype and the right errors.
    try:
        if view.dtype.dtype.name not in NUMPY_NUMBERS:
            raise DTypeError(f"it has no name for {view.dtype}. Use .numpy().")
        return dict(view.numpy().__array_interface__)
    except Error as error:
        raise AttributeError(f"{view!r} has no __array_interface__: {error}") from None
