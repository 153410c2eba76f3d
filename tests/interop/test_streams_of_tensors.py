"""Tensors in queues and topics, and collate in a real DataLoader."""

import multiprocessing as mp
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from support import descriptors, needs_namespaces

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


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("side", [2, 64])
def test_a_tensor_arrives_as_it_was_sent_and_is_a_snapshot(side):
    q, plain = sv.Queue(), torch.randint(99, (2, 3, side, side), dtype=torch.uint8)
    tensors = [plain.float().to(memory_format=torch.channels_last), plain[0, 0].T]
    tensors += [plain.to(torch.complex32), plain.view(torch.float4_e2m1fn_x2)]
    for sent in tensors:
        q.put(sent)
        got = q.get()
        assert (got.dtype, got.stride()) == (sent.dtype, sent.stride())
        assert got.untyped_storage().tolist() == sent.clone().untyped_storage().tolist()
    q.put(sv.zeros(side**3, memory=q.arena).torch())
    x = q.get()
    for _ in range(3):
        q.put(x.add_(1))
    assert [q.get()[-1] for _ in range(3)] == [1, 2, 3]


def train(q):
    model = q.get()
    optimiser = torch.optim.SGD(model.parameters(), lr=1)
    model(torch.ones(3)).sum().backward()
    optimiser.step()
    q.put((model.weight.is_shared(), torch.ones(5).share_memory_()))


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_a_model_that_pytorch_shares_stays_shared(strategy):
    torch.multiprocessing.set_sharing_strategy(strategy)
    try:
        q, model = sv.Queue(), torch.nn.Linear(3, 2).share_memory()
        expected = model.weight.detach() - 1
        q.put(model)
        (worker := mp.get_context("spawn").Process(target=train, args=(q,))).start()
        worker.join()
    finally:
        torch.multiprocessing.set_sharing_strategy("file_descriptor")
    is_shared, theirs = q.get_nowait()
    assert torch.equal(model.weight, expected) and is_shared and theirs.tolist() == [1] * 5


class OurQueues(mp.context.ForkContext):
    def Queue(self, maxsize=0):
        return sv.Queue(maxsize)


@pytest.mark.parametrize("collate", [None, sv.collate])
def test_a_loader_whose_context_makes_our_queues(collate):
    options = {"num_workers": 2, "collate_fn": collate, "multiprocessing_context": OurQueues()}
    loader = torch.utils.data.DataLoader(SAMPLES, 8, **options)
    next(iter(loader))
    assert [batch[0]["x"][-1, 0, 0, 0] for batch in list(loader)] == list(range(7, 200, 8))


@needs_namespaces
def test_a_small_dev_shm_does_not_limit_a_loader():
    code = """if True:
        import sys, torch, strideview as sv
        samples = [torch.ones(1 << 22)] * 32
        collate = sv.collate if sys.argv[1] == "ours" else None
        options = dict(num_workers=2, collate_fn=collate, timeout=60)
        loader = torch.utils.data.DataLoader(samples, 8, **options)
        print(sum(int(batch[-1, -1]) for batch in loader))
    """
    mount = 'mount -t tmpfs -o size=64m none /dev/shm && exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh", sys.executable]
    ours, default = (
        subprocess.run([*command, "-c", code, which], capture_output=True, text=True)
        for which in ("ours", "default")
    )
    assert ours.stdout == "4\n" and default.returncode, ours.stderr


@pytest.mark.parametrize("shared", [False, True])
def test_a_tensor_that_pytorch_has_mapped_from_a_file_goes_by_value(tmp_path, shared):
    np.arange(4, dtype="f4").tofile(path := tmp_path / "values")
    (q := sv.Queue()).put(torch.from_file(str(path), shared, 4))
    assert q.get().tolist() == [0, 1, 2, 3]
