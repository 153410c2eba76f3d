"""Tensors in queues and topics, and collate in a real DataLoader."""

import time

import numpy as np
import pytest
import torch
from support import descriptors

import strideview as sv


def test_tensors_arrive_as_tensors_and_from_a_topic_as_read_only_views():
    q, topic = sv.Queue(), sv.Topic()
    plain = torch.arange(6.0).reshape(2, 3)
    tensors = [
        plain.T,
        plain.bfloat16(),
        plain > 2,
        (plain * 1j).conj(),
        torch.tensor(3),
        torch.ones(0),
    ]
    tensors += [torch.nn.Parameter(plain.clone()), plain.clone().requires_grad_()]
    q.put(tensors)
    for got, sent in zip(q.get(), tensors, strict=True):
        assert (type(got), got.dtype, got.requires_grad) == (
            type(sent),
            sent.dtype,
            sent.requires_grad,
        )
        assert torch.equal(got, sent) and not sent.is_shared()
    with topic.subscribe() as subscription:
        topic.publish(torch.nn.Linear(3, 2).state_dict(keep_vars=True))
        weight = subscription.get()["weight"]
    assert isinstance(weight, sv.View) and weight.readonly and weight.shape == (2, 3)


def test_a_tensor_in_the_arena_goes_by_reference_and_holds_its_block():
    q = sv.Queue()
    tensor = sv.zeros(5000, memory=q.arena).torch()
    q.put(tensor[1:])
    q.get()[0] = 7
    for _ in range(5):
        sv.empty(5000, memory=q.arena).fill(1)
    assert tensor[:3].tolist() == [0, 7, 0]
    del tensor
    assert q.arena.used == 0


SAMPLES = [
    ({"x": torch.full((3, 40, 40), i), "name": str(i)}, [np.float32(i), i, i / 2])
    for i in range(200)
]


@pytest.mark.parametrize(
    ("method", "persistent"),
    [("fork", False), ("fork", True), ("spawn", True), ("forkserver", False)],
)
def test_a_loader_gives_default_collates_batches_and_leaves_nothing(method, persistent):
    before, options = (
        descriptors(),
        {"multiprocessing_context": method, "persistent_workers": persistent},
    )
    loader = torch.utils.data.DataLoader(
        SAMPLES, 8, num_workers=2, collate_fn=sv.collate, **options
    )
    next(iter(loader))
    for _ in range(2):
        for ours, theirs in zip(list(loader), torch.utils.data.DataLoader(SAMPLES, 8), strict=True):
            assert ours[0]["name"] == theirs[0]["name"] and ours[0]["x"].memory.kind == "shared"
            for view, tensor in zip(
                [ours[0]["x"], *ours[1]], [theirs[0]["x"], *theirs[1]], strict=True
            ):
                assert view.torch().dtype == tensor.dtype and torch.equal(view.torch(), tensor)
    del loader, ours, view
    deadline = time.monotonic() + 20
    while set(descriptors()) - set(before) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not set(descriptors()) - set(before)


class Labelled(torch.Tensor):
    pass


def test_other_tensors_are_copied_too():
    q, tensors = sv.Queue(), [torch.zeros(3).as_subclass(Labelled), torch.eye(2).to_sparse()]
    q.put(tensors)
    tensors[0].fill_(7), tensors[1].values().fill_(7)
    labelled, sparse = q.get()
    assert type(labelled) is Labelled and not labelled.any() and sparse.to_dense().sum() == 2
