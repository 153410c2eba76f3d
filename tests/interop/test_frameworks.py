"""Hand-offs to and from the real PyTorch, JAX, OpenCV, Pillow, xarray and pyarrow."""

import cv2
import jax
import numpy as np
import pyarrow
import pytest
import torch
import xarray
from PIL import Image
from support import NUMBERS, run

import strideview as sv

SMALL = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e8m0fnu"]


@pytest.mark.parametrize("name", [np.dtype(code).name for code in NUMBERS] + SMALL)
def test_pytorch_and_numpy_see_the_same_bits_with_no_copy(name):
    tensor = torch.arange(1, 13).reshape(3, 4).to(getattr(torch, name))[:, ::2].T
    view = sv.view(tensor)
    array = view.numpy()
    assert view.dtype == tensor.dtype and array.dtype.name == name and not view.readonly
    assert array.astype("c16").tolist() == tensor.to(torch.complex128).tolist()
    for back in (sv.view(array).torch(), torch.from_dlpack(view)):
        assert (back.dtype, back.stride()) == (tensor.dtype, tensor.stride())
        assert back.data_ptr() == array.ctypes.data == tensor.data_ptr()


def test_packed_float4_counts_elements_here_and_pairs_in_pytorch():
    tensor = torch.arange(6, dtype=torch.uint8).reshape(2, 3).view(torch.float4_e2m1fn_x2)
    view = sv.view(tensor)
    assert (view.shape, view.dtype) == ((2, 6), tensor.dtype)
    assert view[:, 2:].torch().view(torch.uint8).tolist() == [[1, 2], [4, 5]]


def test_tensors_that_cannot_be_viewed_name_the_remedy():
    with pytest.raises(BufferError, match=r"\.detach\(\)"):
        sv.view(torch.ones(2, requires_grad=True))
    lazy = torch.tensor([1j]).conj()
    for tensor in (lazy, lazy.imag):
        with pytest.raises(sv.NeedsCopyError, match="resolve_"):
            sv.view(tensor)


def test_torch_copies_only_when_allowed():
    base = sv.view(np.arange(12.0).reshape(3, 4))
    awkward = {
        "negative": base[:, ::-1],
        "read-only": base.as_readonly(),
        "order": base.copy(dtype=">f8"),
    }
    for why, view in awkward.items():
        with pytest.raises(sv.NeedsCopyError, match=why):
            view.torch()
        assert view.torch(copy=None).tolist() == view.tolist()
    assert base.torch(copy=None).data_ptr() == base.data_ptr != base.torch(copy=True).data_ptr()
    assert base[:0].torch().shape == (0, 4) and base[0, 1, ...].torch().item() == 1


def test_what_crashes_pytorch_today_does_not(tmp_path):
    (tmp_path / "file").write_bytes(bytes(8))
    code = """
        import torch
        try:
            torch.from_dlpack(sv.zeros((3, 4))[:, ::-1])
        except BufferError:
            print("refused")
        view = sv.map_file(sys.argv[1])
        tensor, other = view.torch(), torch.from_dlpack(view)
        tensor += 1
        other += 2
        assert view.tolist() == view.torch().tolist() == [0] * 8
        kept = torch.frombuffer(sv.zeros(1 << 22, memory="shared"), dtype=torch.uint8)
        gc.collect()
        print(int(tensor.sum()), int(kept.sum()))
    """
    assert run(code, tmp_path / "file").splitlines() == ["refused", "8 0"]
    assert (tmp_path / "file").read_bytes() == bytes(8)


@pytest.mark.parametrize("name", ["bool", "int32", "float32", "complex64", *SMALL])
def test_jax_shares_packed_aligned_views_both_ways(name):
    view = sv.view(np.arange(1, 25).reshape(2, 3, 4)).copy(dtype=name)
    for source in (view, view.transpose(2, 0, 1), view.as_readonly(), view[:1, None]):
        array = source.jax()
        assert (array.unsafe_buffer_pointer(), array.dtype.name) == (view.data_ptr, name)
        assert np.asarray(array).tobytes() == source.tobytes()
        back = sv.view(array)
        assert back.readonly and (back.data_ptr, back.tobytes()) == (
            view.data_ptr,
            source.tobytes(),
        )


def test_jax_gets_a_view_or_a_reason_and_never_another_value():
    base = sv.view(np.arange(48, dtype="f4").reshape(3, 16)).copy()
    awkward = {"gaps": base[:, :9], "64 bytes": base[0, 8:], "negative": base[::-1]}
    for why, view in awkward.items():
        with pytest.raises(sv.NeedsCopyError, match=why):
            view.jax()
        assert view.jax(copy=None).tolist() == view.tolist()
    assert base[:0].jax().shape == (0, 16) and base[0, 0, ...].jax() == 0
    wide = sv.view(np.array([2**40 + 1])).copy()
    with pytest.raises(sv.DTypeError, match="jax_enable_x64"):
        wide.jax(copy=True)
    with jax.enable_x64(True):
        assert wide.jax().tolist() == [2**40 + 1]


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "I;16", "F", "1"])
def test_pillow_images_are_read_only_views(mode):
    image = Image.linear_gradient("L").resize((7, 5)).convert(mode)
    view = sv.view(image)
    assert view.readonly and view.tolist() == np.asarray(image).tolist()


def test_opencv_draws_into_a_padded_frame():
    frame = sv.zeros((4, 5, 3), "uint8", row_align=64)
    cv2.rectangle(frame.numpy(), (0, 0), (9, 9), (1, 2, 3), -1)
    assert frame.byte_view(256).numpy().sum() == 6 * 20


def test_pyarrow_buffers_and_arrays():
    array = pyarrow.array([1, 2, 3], pyarrow.int32())
    view = sv.view(array.slice(1))
    assert view.readonly and (view.tolist(), view.data_ptr) == (
        [2, 3],
        array.buffers()[1].address + 4,
    )
    assert sv.view(array.buffers()[1], "int32").tolist() == [1, 2, 3]
    assert pyarrow.py_buffer(view).address == view.data_ptr


@pytest.mark.parametrize(
    ("shape", "dtype"), [((5, 7), "u1"), ((5, 7, 3), "u1"), ((5, 7, 4), "u1"), ((5, 7), "f4")]
)
def test_pillow_takes_a_view_as_it_takes_an_array(rng, shape, dtype):
    array = rng.integers(256, size=shape).astype(dtype)
    for part in (array, array[::-1, 1:], array.swapaxes(0, 1)):
        image = Image.fromarray(sv.view(part).copy(memory="shared")[:, ::-1])
        assert image == Image.fromarray(part[:, ::-1])
        assert Image.fromarray(sv.view(part)) == Image.fromarray(part)


def test_an_xarray_is_viewed_unless_its_values_are_computed():
    labelled = xarray.DataArray(np.zeros((2, 3)), dims=["y", "x"])
    sv.view(labelled.T)[2] = 5
    assert labelled.values.tolist() == [[0, 0, 5]] * 2
    with pytest.raises(sv.NeedsCopyError, match="DataArray"):
        sv.view(lazy := labelled.chunk(1) + 1)
    assert sv.ascontiguousarray(lazy).tolist() == [[1, 1, 6]] * 2


@pytest.mark.parametrize("name", ["float4_e2m1fn", "int4", "uint2"])
def test_jax_types_of_under_a_byte_are_copied_or_refused_with_the_reason(name):
    array = jax.numpy.array([0, 1, 1], name)
    with pytest.raises(sv.DTypeError, match=r"several into a byte.*np\.asarray"):
        sv.view(array)
    assert sv.ascontiguousarray(array).tolist() == sv.view(np.asarray(array)).tolist() == [0, 1, 1]
