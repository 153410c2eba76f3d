"""Views of PyTorch tensors whose storage is replaced, moved, resized or missing."""

import gc

import pytest
import safetensors.torch
import torch
from support import run

import strideview as sv

# .ci/old-torch runs this file on the oldest version that is supported.
IS_OLD = not hasattr(torch.UntypedStorage, "_swap_data_ptr_")
needs_swap = pytest.mark.skipif(IS_OLD, reason="it needs PyTorch 2.12")

CHANGES = """
    import contextlib, copy, io, multiprocessing.reduction, tempfile, torch, torch.multiprocessing
    N = 10 << 20  # Large enough for the allocator to unmap it when it is freed.
    def other_strategy(t):
        torch.multiprocessing.set_sharing_strategy("file_system")
        t.share_memory_()
        multiprocessing.reduction.ForkingPickler.dumps(t)
        torch.multiprocessing.set_sharing_strategy("file_descriptor")
    def half(t):
        module = torch.nn.Module()
        module.weight = t
        module.half()
    changes = [
        half,
        lambda t: t.set_(torch.zeros(1)),
        lambda t: setattr(t, "data", torch.zeros(1)),
        lambda t: t.share_memory_(),
        other_strategy,
        lambda t: torch.utils.swap_tensors(t, torch.nn.Parameter(torch.zeros(1), False)),
    ]
    resizes = [
        lambda t: t.untyped_storage().resize_(0),
        lambda t: t.untyped_storage().resize_(8 * N),
        lambda t: t.resize_(2 * N),
        lambda t: torch.zeros(2 * N, out=t),
    ]
    def loaded():
        torch.save(torch.full([N], 7.0), file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()))
    makers = {
        loaded: changes,
        lambda: torch.full([N], 7.0): changes + resizes,
        lambda: torch.from_numpy(np.full(N, 7, "f4")): changes + resizes,
        lambda: torch.full([N], 7.0)._lazy_clone(): changes + resizes,
        # PyTorch itself crashes if a shared storage grows.
        lambda: torch.full([N], 7.0).share_memory_(): changes + resizes[:2],
    }
    for make, all_changes in makers.items():
        for change in all_changes:
            tensor = torch.nn.Parameter(make(), False)
            first, second = sv.view(tensor), sv.view(tensor[N // 2 :])
            array = second.numpy()
            del first, second
            with contextlib.suppress(RuntimeError):
                change(tensor)
            del tensor
            gc.collect(0)
            print(array[0], array[-1])
"""


def test_a_view_keeps_its_values_whatever_is_done_to_the_tensor():
    assert run(CHANGES, PYTHONWARNINGS="ignore").split() == ["7.0"] * 88


def test_a_tensor_that_was_only_copied_can_be_resized():
    source, target = torch.arange(1 << 16), torch.zeros(1 << 16)
    sv.copyto(target, source)
    assert sv.stack([source, source])[1, -1] == target[-1] == (1 << 16) - 1
    assert source.resize_(1 << 20)[5] == target.resize_(1 << 20)[5] == 5


def test_results_that_share_a_tensor_are_guarded_as_views_are():
    code = """
        import contextlib, torch
        for keep in (sv.ascontiguousarray, lambda t: sv.concatenate([t.clone()], out=t)):
            kept = keep(tensor := torch.full([10 << 20], 7.0))
            with contextlib.suppress(RuntimeError):
                tensor.resize_(20 << 20)
            tensor.share_memory_()
            print(kept[-1])
    """
    assert run(code).split() == ["7.0"] * 2


def test_a_viewed_tensor_reaches_a_worker():
    code = """
        import torch, torch.multiprocessing as mp
        view = sv.view(tensor := torch.full([10 << 20], 7.0))
        with mp.get_context("fork").Pool(1) as pool:
            print(pool.apply(len, (tensor,)), view[-1], tensor.is_shared())
    """
    assert run(code).split() == [str(10 << 20), "7.0", "True"]


def test_float8_crosses_both_ways():
    tensor = torch.arange(6.0).reshape(2, 3).to(torch.float8_e4m3fn).T
    view = sv.view(tensor)
    view[0, 0] = 8
    assert view.dtype == "float8_e4m3fn" and view.tolist() == [[8, 3], [1, 4], [2, 5]]
    assert (view.torch().dtype, view.torch().data_ptr()) == (tensor.dtype, tensor.data_ptr())
    assert sv.stack([tensor], dtype="float32").tolist() == [tensor.float().tolist()]


@needs_swap
def test_a_tensor_can_be_resized_again_once_no_view_lives():
    tensor = torch.arange(4.0)
    address, views = tensor.data_ptr(), [sv.view(tensor), sv.view(tensor[2:])]
    views[1][0] = 9
    while views:
        with pytest.raises(RuntimeError, match="not resizable"):
            tensor.untyped_storage().resize_(0)
        views.pop(0)
    sv.copyto(tensor[:1], tensor[3:])
    assert tensor.data_ptr() == address and tensor.resize_(1 << 20)[:4].tolist() == [3, 1, 9, 3]


def test_a_shared_tensor_stays_shared_and_a_moved_one_is_viewed_where_it_is():
    tensor = torch.zeros(4)
    before = sv.view(tensor)
    after = sv.view(tensor.share_memory_())
    after.fill(1)
    assert tensor.is_shared() and tensor.share_memory_().data_ptr() == after.data_ptr
    assert (before.tolist(), tensor.tolist()) == ([0] * 4, [1] * 4)
    del before, after
    gc.collect()
    assert tensor.is_shared() and tensor.tolist() == [1] * 4


def test_a_tensor_whose_storage_does_not_hold_it_is_refused(tmp_path):
    code = """
        import torch
        from torch._subclasses import FakeTensorMode
        class Wrapper(torch.Tensor):
            @classmethod
            def __torch_dispatch__(cls, *args, **kwargs):
                return NotImplemented
        def shrunk(nbytes, part):
            part = (whole := torch.ones(1 << 20))[part]
            whole.untyped_storage().resize_(nbytes)
            return part
        with FakeTensorMode():
            fake = torch.ones(1 << 20)[1 << 19 :]
        wrapper = torch.Tensor._make_wrapper_subclass(Wrapper, [9], [1], 1 << 19)
        freed = [shrunk(0, slice(start, None)) for start in (0, 1024, 1 << 19)]
        short = [shrunk(4096, slice(1025)), shrunk(4096, slice(0, 2048, 1024))]
        uses = sv.view, sv.ascontiguousarray, lambda t: sv.save(sys.argv[1], {"a": t})
        for tensor in [*freed, *short, fake, wrapper, torch.ones(3, device="meta")]:
            for use in uses:
                try:
                    use(tensor)
                except (sv.LayoutError, BufferError) as error:
                    print("storage" in str(error) or error)
        print(sv.view(shrunk(4096, slice(1024))).size, sv.view(shrunk(0, slice(5, 5))).size)
        try:
            sv.view(freed[1].__dlpack__())
        # Older versions refuse to make the capsule.
        except (sv.LayoutError, RuntimeError) as error:
            print("no memory" in str(error) or "out of bounds" in str(error))
    """
    assert run(code, tmp_path / "a").split() == [*["True"] * 24, "1024", "0", "True"]


def test_parameters_are_read_without_their_gradient(tmp_path):
    model, out = torch.nn.Linear(3, 2), sv.zeros((2, 3), "float32")
    sv.save(tmp_path / "a", dict(model.named_parameters()))
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "a"), model.state_dict())
    sv.copyto(out, model.weight * 1, bias=model.bias[:, None])
    torch.testing.assert_close(out.torch(), model.weight + model.bias[:, None])
    assert sv.shares_memory(model.weight, model.weight[1])
    assert not sv.ascontiguousarray(model.weight).flags.writeable
    with pytest.raises(BufferError, match="detach"):
        sv.copyto(model.weight, 0)


@pytest.mark.skipif(IS_OLD, reason="that class is newer")
def test_a_read_only_wrapper_gives_a_read_only_view():
    tensor = torch.arange(6).reshape(2, 3).T
    view = sv.view(torch.utils.dlpack.ReadOnlyTensorWrapper(tensor))
    assert view.readonly and (view.data_ptr, view.tolist()) == (tensor.data_ptr(), tensor.tolist())


def test_a_view_compares_with_a_tensor_from_either_side():
    view, tensor = sv.view(bytes([1, 2])), torch.tensor([1, 3])
    assert (view == tensor).tolist() == (tensor == view).tolist() == [True, False]
    assert (sv.view(tensor.bfloat16()) == tensor.bfloat16()).all()
    assert (sv.view(tensor).copy(dtype=">i4") < torch.tensor(2.0, requires_grad=True)).sum() == 1


@needs_swap
@pytest.mark.parametrize("part", [..., slice(1, 3)])
def test_a_refused_resize_can_be_tried_again_once_the_view_has_gone(part):
    tensor = torch.ones(4)
    view = sv.view(tensor[part])
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.resize_(1 << 20)
    del view
    assert tensor.resize_(1 << 20).untyped_storage().nbytes() == 4 << 20 and tensor[:4].sum() == 4


@needs_swap
def test_a_pinned_tensor_outlives_its_view_where_the_gpu_is_not_nvidias():
    code = """
        import torch
        torch.cuda.is_initialized = torch.UntypedStorage.is_pinned = lambda *_: True
        torch.cuda.synchronize = lambda _: print("waited")
        tensor = torch.full((1 << 22,), 7)
        sv.view(tensor)
        print(tensor.resize_(1 << 23)[0].item())
    """
    assert run(code, CUDA_VISIBLE_DEVICES="").split() == ["waited", "7"]
