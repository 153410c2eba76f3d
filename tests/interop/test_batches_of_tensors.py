"""Batches whose sources, indices and outputs are PyTorch's."""

import threading

import numpy as np
import pytest
import torch
from PIL import Image

import strideview as sv


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.bool, torch.bfloat16, torch.float32, torch.complex64]
)
def test_tensors_of_any_strides_are_joined_as_pytorch_joins_them(dtype):
    whole = (torch.rand(9, 8, 8) * 3).to(dtype)
    tensors = [whole[0], whole[1].T, whole[2:, 0][:1].expand(8, 8), whole[1:, ::1, 3].clone()]
    for axis in range(3):
        assert torch.equal(sv.stack(tensors, axis).torch(), torch.stack(tensors, axis))
    assert torch.equal(sv.stack(list(whole[:, 0, 0])).torch(), whole[:, 0, 0])
    assert torch.equal(sv.concatenate([whole[:0], whole]).torch(), whole)


def test_sequences_embeddings_and_assignment():
    sequences = [torch.arange(n) for n in (3, 1, 5)]
    padded = torch.nn.utils.rnn.pad_sequence(sequences, padding_value=-100)
    assert torch.equal(sv.stack(sequences, 1, pad=-100).torch(), padded)
    table, ids, out = torch.nn.Embedding(50, 8), torch.randint(50, (4, 7)), torch.empty(4, 7, 8)
    sv.take(table.weight, ids, 0, out=out)
    assert torch.equal(out, table(ids))
    sv.view(out)[torch.tensor([3, 0])] = torch.zeros(8)
    assert not out[[0, 3]].any() and out[1].any()
    assert sv.stack([table.weight * 1, table.weight]).shape == (2, 50, 8)


def test_a_tensor_whose_memory_is_not_its_values_is_refused_by_number():
    fine, freed = torch.ones(4, dtype=torch.complex64), torch.ones(4)
    freed.untyped_storage().resize_(0)
    for bad in (fine.conj(), fine.conj().imag, freed, fine.to("meta"), torch.ones(4).to_sparse()):
        with pytest.raises((sv.Error, BufferError), match="source 1"):
            sv.stack([fine, bad])


@pytest.mark.parametrize("size", [1 << 18, 1 << 24])
@pytest.mark.parametrize(
    "meddle", [torch.Tensor.share_memory_, lambda t: t.set_(torch.ones_like(t))]
)
def test_a_tensor_whose_storage_moves_during_the_call_is_still_read(size, meddle):
    class Meddler:
        def __array__(self, dtype=None, copy=None):
            meddle(first)
            return np.zeros(1, "f4")

    first = torch.ones(size)
    assert sv.concatenate([first, Meddler()]).numpy().sum() == size
    for _ in range(5):
        first = torch.ones(size)
        (timer := threading.Timer(0.001, meddle, [first])).start()
        while timer.is_alive():
            assert sv.stack([first, first]).numpy().all()


def test_a_tensor_over_leased_memory_conflicts():
    shared = sv.zeros((2, 4), memory="shared")
    rows = list(shared.torch())
    with shared[1].map("w"), pytest.raises(sv.AliasError, match="source 1"):
        sv.stack(rows)


def test_collate_does_not_cut_a_graph():
    samples = [{"x": torch.ones(2)}, {"x": torch.ones(2, requires_grad=True) * 2}]
    with pytest.raises(BufferError, match=r"\['x'\]: sample 1 .*\.detach\(\)"):
        sv.collate(samples)
    with torch.no_grad():
        assert sv.collate(samples)["x"].tolist() == [[1, 1], [2, 2]]


def test_a_palette_images_indices_are_not_taken_for_pixels():
    grey = Image.new("L", (3, 2), 200)
    indexed = grey.convert("RGB").quantize()
    for call in (
        lambda: sv.collate([grey, indexed]),
        lambda: sv.collate([grey, indexed], {(): {"axes": (1, 0)}}),
        lambda: sv.stack([grey, indexed]),
        lambda: sv.stack([[grey], [indexed]]),
    ):
        with pytest.raises(sv.DTypeError, match=r"(sample|source) 1: .*palette.*convert"):
            call()
    assert sv.collate([np.asarray(indexed)]).tolist() == [sv.view(indexed).tolist()]
