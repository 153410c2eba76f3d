"""The real PyTorch, CuPy and JAX, on a real GPU."""

import numpy as np
import pytest
from driver import host, needs_gpu

import strideview as sv

pytestmark = needs_gpu
VALUES = np.arange(6 * 16, dtype="f4").reshape(6, 16)


def test_pytorch_shares_both_ways():
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(VALUES).cuda()
    view = sv.view(tensor.T)
    assert view.data_ptr == view.torch().data_ptr() == tensor.data_ptr()
    assert torch.as_tensor(view, device="cuda").data_ptr() == tensor.data_ptr()
    view[0] = -1
    assert tensor[:, 0].tolist() == [-1] * 6
    assert view.copy(dtype="bfloat16").torch().equal(tensor.T.bfloat16())
    assert sv.zeros(8, memory="pinned").torch().is_pinned()
    with pytest.raises(sv.NeedsCopyError):
        view[::-1].torch()


def test_a_slow_producer_on_its_own_stream_comes_first():
    torch = pytest.importorskip("torch")
    view = sv.zeros(1 << 20, "float32", memory="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = view.torch()
        torch.cuda._sleep(1 << 28)
        tensor += 1
        doubled = tensor * 2
    assert (host(sv.view(doubled)) == 2).all() and (host(view) == 1).all()


def test_cupy_shares_both_ways_with_negative_strides():
    cupy = pytest.importorskip("cupy")
    array = cupy.asarray(VALUES)[::-1, ::2]
    view = sv.view(array)
    assert (view.data_ptr, view.strides) == (array.data.ptr, array.strides)
    assert (view.cupy().data.ptr, view.cupy().strides) == (array.data.ptr, array.strides)
    assert (host(view) == VALUES[::-1, ::2]).all()
    assert cupy.asarray(view[::-1]).data.ptr == array[::-1].data.ptr
    assert (sv.view(VALUES).cupy(copy=None).get() == VALUES).all()
    for refused in (sv.view(VALUES), view.as_readonly()):
        with pytest.raises(sv.NeedsCopyError):
            refused.cupy()


def test_jax_shares_both_ways(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    array = jax.numpy.asarray(VALUES) + 1
    view = sv.view(array)
    assert (view.memory.kind, view.data_ptr) == ("cuda", array.unsafe_buffer_pointer())
    assert view.readonly and (host(view) == VALUES + 1).all()
    transposed = view.T.copy()
    assert transposed.jax().unsafe_buffer_pointer() == transposed.data_ptr
    assert (np.asarray(transposed.jax()) == VALUES.T + 1).all()


def test_views_may_be_collected_while_pytorch_captures_a_graph():
    torch = pytest.importorskip("torch")
    tensor, graph = torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
    garbage = [sv.view(tensor.clone()), sv.view(torch.zeros(8).pin_memory())]
    garbage += [sv.zeros(1 << 20, memory=memory).torch() for memory in ("cuda", "pinned")]
    with torch.cuda.graph(graph):
        tensor += 1
        garbage.clear()
        tensor += 1
    graph.replay()
    assert tensor.tolist() == [2] * 8


def test_pinned_memory_waits_for_pytorchs_download():
    torch = pytest.importorskip("torch")
    view = sv.zeros(1 << 20, "float32", memory="pinned")
    with torch.cuda.stream(torch.cuda.Stream()):
        ones = torch.ones(1 << 20, device="cuda")
        torch.cuda._sleep(1 << 28)
        view.torch().copy_(ones, non_blocking=True)
    assert (view.copy().numpy() == 1).all()


def test_cupys_managed_and_pooled_memory():
    cupy = pytest.importorskip("cupy")
    for allocate in (cupy.cuda.malloc_managed, cupy.cuda.malloc_async):
        array = cupy.ndarray(VALUES.shape, "f4", allocate(VALUES.nbytes))
        sv.view(array)[::-1] = VALUES
        assert (array.get() == VALUES[::-1]).all() and (
            host(sv.view(array.T)) == array.get().T
        ).all()
