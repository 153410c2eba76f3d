"""`collate(to="torch")` beside `default_collate`, and under real trainers."""

import collections
import multiprocessing as mp
import types
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, default_collate
from torch.utils.data._utils.collate import default_collate_fn_map
from torchvision import tv_tensors

import strideview as sv

collate = partial(sv.collate, to="torch")
Point = collections.namedtuple("Point", "x y")


class Labelled(torch.Tensor):
    pass


KINDS = {
    "tensors": lambda i: [
        torch.full((2, 3), i).to(dtype)
        for dtype in (torch.bool, torch.uint8, torch.bfloat16, torch.cfloat, torch.float8_e4m3fn)
    ],
    "odd tensors": lambda i: (
        torch.tensor(i),
        torch.ones(0, 2),
        torch.arange(6.0).reshape(2, 3).T * i,
        torch.tensor(i).expand(3),
    ),
    "subclasses": lambda i: (torch.ones(2).as_subclass(Labelled), tv_tensors.Image(torch.eye(2))),
    "arrays": lambda i: [np.full((2, 2), i, dtype).T for dtype in "? u1 u2 i8 f2 f8 c8".split()],  # noqa: SIM905
    "scalars": lambda i: (i, i / 3, i > 1, np.float32(i), np.uint8(i), np.bool(i), np.array(i)),
    "mixed numbers": lambda i: ([1, 2.5, 3][i], [0.5, 1, True][i], [True, 2, 3][i]),
    "mixed arrays": lambda i: (
        np.ones(2, ["f8", "f4", "i4"][i]),
        [torch.ones(1), torch.ones(1, dtype=torch.int8), torch.ones(1)][i],
        [np.ones(1, "f4"), torch.ones(1), np.ones(1, "f4")][i],
    ),
    "text": lambda i: {"a": str(i), "b": (b"x", np.str_(i)), "c": ["a", None, 1][i]},
    "mappings": lambda i: (
        collections.OrderedDict(b=i, a={"c": [i]}),
        collections.defaultdict(list, a=i),
        collections.UserDict(a=i),
        {"a": i} | {f"more {i}": 0 for _ in range(i)},
        {},
        collections.Counter("a" * (not i)),
    ),
    "sequences": lambda i: (
        Point(i, Point("a", 0.5)),
        collections.deque([i, 1]),
        range(i, i + 2),
        [(1, 2), [3, 4], np.array([5, 6])][i],
        [],
    ),
}


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, torch.Tensor):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert (ours.tolist(), ours.requires_grad) == (theirs.tolist(), theirs.requires_grad)
    elif isinstance(theirs, collections.abc.Mapping):
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, list | tuple | collections.deque):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("kind", KINDS)
def test_with_no_options_a_batch_is_default_collates(kind, workers):
    load = partial(DataLoader, [KINDS[kind](i) for i in range(3)], 3, num_workers=workers)
    assert_same(list(load(collate_fn=collate)), list(load()))


def test_graphs_proxies_and_registered_types_are_default_collates_too(monkeypatch):
    weight = torch.ones(2, requires_grad=True)
    collate([2 * weight, 3 * weight]).sum().backward()
    assert weight.grad.tolist() == [5, 5]
    pending = [(it := torch.tensor([1j]).conj(), it.imag)] * 2
    assert_same(collate(pending), default_collate(pending))
    monkeypatch.setitem(default_collate_fn_map, Point, lambda batch, **_: len(batch))
    monkeypatch.setitem(default_collate_fn_map, np.ndarray, lambda batch, **_: "arrays")
    samples = [types.MappingProxyType({"a": Point(1, 2), "b": np.ones(1), "c": 1})] * 2
    assert_same(collate(samples), default_collate(samples))


def test_what_pytorch_refuses_is_stacked_or_names_its_sample():
    flipped, picture = np.arange(3)[::-1], Image.new("RGB", (2, 1), "red")
    batch = collate([(flipped, flipped.astype(">i2"), sv.view(flipped), picture)] * 2)
    assert [it[1].tolist() for it in batch] == [[2, 1, 0]] * 3 + [[[[255, 0, 0]] * 2]]
    for samples, error in [
        ([{"x": torch.ones(2)}, {"x": torch.ones(3)}], sv.LayoutError),
        ([{"x": 1}, {"y": 1}], sv.LayoutError),
        ([[1], 2], sv.LayoutError),
        ([1, "2"], sv.DTypeError),
    ]:
        with pytest.raises(error, match="sample 1"):
            collate(samples)
    with pytest.raises(sv.DTypeError, match=r"field \['when'\]"):
        collate([{"when": np.array(["a"])}])


def worked_on(samples):
    batch = collate(samples)
    batch["x"].mul_(2)
    return batch | {"half": batch["x"][:, 1::2], "again": batch["x"], "sum": batch["x"].sum()}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_may_go_on_with_the_batch_and_its_tensors_cross_by_reference(method):
    samples = [{"x": np.full(5000, i, "f4"), "y": i} for i in range(40)]
    loader = DataLoader(
        samples, 4, num_workers=2, collate_fn=worked_on, multiprocessing_context=method
    )
    for batch in list(loader):
        assert (
            not batch["x"].is_shared() and not batch["y"].is_shared() and batch["sum"].is_shared()
        )
        assert batch["x"][:, -1].tolist() == (2 * batch["y"]).tolist()
        batch["half"].fill_(-1)
        assert batch["again"][0, 1] == batch["x"][3, 3] == -1


def test_a_batch_may_have_thousands_of_fields():
    samples = [(list(range(i, i + 2500)), list(np.full((2500, 1), i))) for i in range(6)]
    loader = DataLoader(samples, 2, num_workers=1, collate_fn=collate, timeout=100)
    assert_same(list(loader), list(DataLoader(samples, 2)))


def add_one(tensor):
    tensor += 1
    return tensor[1:]


def test_a_tensor_over_shared_memory_is_a_reference_unless_it_was_moved_or_is_leased():
    view = sv.zeros((3, 4), "int32", memory="shared")
    with mp.get_context("fork").Pool(1) as pool:
        back = pool.apply(add_one, (view[1:].T.torch(),))
        back += 1
        assert view.tolist() == [[0] * 4, [1, 2, 2, 2], [1, 2, 2, 2]]
        with view.map("w") as window:
            assert pool.apply(add_one, (window[0].torch(),)).tolist() == [1] * 3
        pool.apply(add_one, (view[0].torch().share_memory_(),))
    assert view[0].tolist() == [0] * 4


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_the_thread_that_pins_takes_the_batches(monkeypatch):
    """With no accelerator, only the call that pins is replaced."""
    from torch.utils.data._utils import pin_memory

    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *_: -tensor)
    loader = DataLoader([{"x": np.ones(2)}] * 4, 2, num_workers=1, collate_fn=collate)
    assert [pin_memory.pin_memory(batch)["x"].sum() for batch in loader] == [-4, -4]


def test_lightning_gets_the_defaults_losses(tmp_path):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers, self.losses = torch.nn.Conv2d(3, 4, 8), []

        def training_step(self, batch, _):
            loss = torch.nn.functional.cross_entropy(self.layers(batch[0]).flatten(1), batch[1])
            self.losses.append(loss.item())
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def losses(collate_fn):
        torch.manual_seed(0)
        samples, model = [(torch.randn(3, 8, 8), i % 4) for i in range(24)], Model()
        loader = DataLoader(samples, 8, shuffle=True, num_workers=2, collate_fn=collate_fn)
        quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
        lightning.Trainer(max_epochs=2, default_root_dir=tmp_path, **quiet).fit(model, loader)
        return model.losses

    assert len(ours := losses(collate)) == 6 and ours == losses(None)


@pytest.mark.parametrize("side", [None, "right", "left"])
def test_transformers_trainer_gets_its_own_collators_losses(rng, side, tmp_path):
    import tokenizers
    import transformers

    ids = [rng.integers(1, 20, rng.integers(3, 9) if side else 6).tolist() for _ in range(16)]
    if side:
        samples = [{"input_ids": it, "labels": it} for it in ids]
        words = tokenizers.models.WordLevel({"[PAD]": 0}, "[PAD]")
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizers.Tokenizer(words), pad_token="[PAD]", padding_side=side
        )
        theirs = transformers.DataCollatorForSeq2Seq(tokenizer)
        options = {
            "input_ids": dict(pad=0, side=side, mask="attention_mask"),
            "labels": dict(pad=-100, side=side),
        }
    else:
        samples = [dict.fromkeys(["input_ids", "labels"], torch.tensor(it)) for it in ids]
        theirs = options = None

    def losses(collator):
        torch.manual_seed(0)
        config = transformers.GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=2)
        arguments = transformers.TrainingArguments(
            tmp_path,
            max_steps=4,
            per_device_train_batch_size=4,
            dataloader_num_workers=2,
            logging_steps=1,
            save_strategy="no",
            use_cpu=True,
        )
        model = transformers.GPT2LMHeadModel(config)
        trainer = transformers.Trainer(model, arguments, collator, samples)
        trainer.train()
        return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]

    assert len(ours := losses(partial(collate, options=options))) == 4 and ours == losses(theirs)
