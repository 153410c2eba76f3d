"""Files that PyTorch wrote, in both formats. .ci/old-torch runs this too."""

import argparse
import collections
import json
import zipfile

import numpy as np
import pytest
import torch
from support import convert, run

import strideview as sv

Pair = collections.namedtuple("Pair", "left right")


class Tagged(torch.Tensor):
    pass


@pytest.fixture(params=["zip", "legacy", "protocol 5"])
def load(request, tmp_path):
    def load(value, **keywords):
        load.path = tmp_path / f"{len(list(tmp_path.iterdir()))}.pt"
        options = dict(pickle_protocol=5 if request.param == "protocol 5" else 2)
        torch.save(
            value, load.path, _use_new_zipfile_serialization=request.param != "legacy", **options
        )
        return sv.load(load.path, **keywords)

    return load


def assert_same(model, tensors):
    assert set(model) == set(tensors)
    for name, tensor in tensors.items():
        ours = model[name].torch(copy=None)
        assert (ours.dtype, ours.shape) == (tensor.dtype, tensor.shape), name
        assert model[name].tobytes() == sv.view(tensor.detach()).tobytes(), name


def test_every_type_and_layout_is_a_view_with_its_own_strides_and_sharing(load):
    base = torch.randn(6, 8, 10)
    names = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float64 complex64 complex128"
    names += " uint16 uint32 uint64 float8_e4m3fn float8_e5m2"
    tensors = {name: (9 * base.abs()).to(getattr(torch, name)) for name in names.split()}
    tensors |= dict(
        base=base, tied=base, part=base[1:, ::2, 3].T, one=base[2, 3, 4], none=base[:0, 5:]
    )
    tensors |= dict(
        wide=base[:1, :1].expand(4, 5, 10), empty=torch.zeros(0), learnt=torch.nn.Parameter(base)
    )
    model = load(tensors | {"tagged": base.as_subclass(Tagged)})
    assert_same(model, tensors | {"tagged": base})
    assert model["part"].strides == (80, 320) and model["part"].memory.kind == "file"
    assert sv.shares_memory(model["part"], model["tied"]) and model["base"].readonly
    assert not sv.shares_memory(model["base"], model["float64"])
    assert_same(load(base), {"arr_0": base})


def test_a_training_checkpoint_has_dotted_names_and_metadata(load):
    net = torch.nn.Sequential(
        torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), shared := torch.nn.Linear(4, 4), shared
    )
    net.register_buffer("scratch", torch.ones(2), persistent=False)
    net.parent = [net]
    optimizer = torch.optim.Adam(net.parameters(), 0.5)
    net(torch.randn(5, 3)).sum().backward()
    optimizer.step()
    array = np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3))
    args = argparse.Namespace(lr=0.1, mean=array, pair=Pair(torch.ones(2), b"\xff"))
    args.itself = args
    state = dict(model=net.state_dict(), optimizer=optimizer.state_dict(), whole=net, args=args)
    model = load(
        state | dict(epoch=3, best=np.float32(0.5), names=["a", "b"], dtype=torch.half, no=None)
    )
    moments = optimizer.state_dict()["state"]
    expected = {
        f"{part}.{name}": it for part in ("model", "whole") for name, it in net.state_dict().items()
    }
    expected |= {
        f"optimizer.state.{i}.{name}": it for i, own in moments.items() for name, it in own.items()
    }
    assert_same(
        {k: v for k, v in model.items() if k != "args.mean"},
        expected | {"args.pair.0": torch.ones(2)},
    )
    assert model["args.mean"].tolist() == array.tolist()
    wanted = dict(
        epoch=3,
        best=0.5,
        names=["a", "b"],
        dtype="torch.float16",
        no=None,
        args="argparse.Namespace",
    )
    wanted |= {"optimizer.param_groups.0.lr": 0.5, "args.lr": 0.1, "args.pair.1": b"\xff"}
    assert {key: model.metadata[key] for key in wanted} == wanted
    assert_same(load(net), net.state_dict())
    assert len(load(optimizer)) == 4 * len(moments)


@pytest.mark.filterwarnings("ignore")
def test_what_cannot_be_a_view_is_listed_and_named(load):
    tensors = {
        "sparse": torch.eye(3).to_sparse(),
        "pending sign": torch.ones(2, dtype=torch.complex64).conj(),
        "meta": torch.ones(2, device="meta"),
        "quantised": torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
    }
    model = load({f"t{i}": it for i, it in enumerate(tensors.values())} | {"fine": torch.ones(1)})
    assert len(model) == len(model.weights) == 5 and model.weights["fine"].tolist() == [1]
    for i, words in enumerate(tensors):
        with pytest.raises(sv.FormatError, match=words):
            model[f"t{i}"]


def test_a_cut_file_is_refused_and_a_whole_one_needs_no_pytorch(load):
    load({"w": torch.arange(100.0)})
    assert (
        run("print(sv.load(sys.argv[1])['w'][99], 'torch' in sys.modules)", load.path)
        == "99.0 False"
    )
    data = load.path.read_bytes()
    for length in range(0, len(data), 37):
        (cut := load.path.with_name(f"cut {length}.pt")).write_bytes(data[:length])
        with pytest.raises(sv.FormatError, match="truncated"):
            sv.load(cut)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch writes no TorchScript")
def test_torchscript_is_refused(tmp_path):
    torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(2)).save(tmp_path / "script.pt")
    with pytest.raises(sv.FormatError, match="TorchScript"):
        sv.load(tmp_path / "script.pt")


def test_a_file_zipped_again_inflates(tmp_path):
    torch.save(tensors := {"w": torch.arange(9.0)[2:]}, tmp_path / "a.pt")
    with (
        zipfile.ZipFile(tmp_path / "a.pt") as old,
        zipfile.ZipFile(tmp_path / "b.pt", "w", 8) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))
    with pytest.raises(sv.FormatError, match="copy=None"):
        sv.load(tmp_path / "b.pt")
    assert_same(sv.load(tmp_path / "b.pt", copy=None), tensors)


def test_a_folder_gives_its_shards_its_variant_or_else_its_safetensors(tmp_path):
    tensors = {"a": torch.ones(2), "b": torch.zeros(3)}
    homes = {name: f"pytorch_model-0000{i}-of-00002.bin" for i, name in enumerate(tensors, 1)}
    for name, home in homes.items():
        torch.save({name: tensors[name]}, tmp_path / home)
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": homes}))
    for name in ("pytorch_model.fp16.bin", "optimizer.pt", "training_args.bin"):
        torch.save({name: torch.ones(1)}, tmp_path / name)
    assert_same(sv.load(tmp_path), tensors)
    assert list(sv.load(tmp_path, variant="fp16")) == ["pytorch_model.fp16.bin"]
    (tmp_path / homes["b"]).unlink()
    with pytest.raises(sv.FormatError, match=r"00002\.bin' is missing"):
        sv.load(tmp_path)
    sv.save(tmp_path / "model.safetensors", {"c": np.ones(1)})
    assert list(sv.load(tmp_path)) == ["c"]


def test_convert_says_that_a_tied_weight_is_written_twice(tmp_path):
    weight = torch.ones(2, 3)
    torch.save({"embed": weight, "head": weight, "row": weight[0]}, tmp_path / "a.bin")
    assert "for the tied 'head':" in convert(tmp_path / "a.bin", tmp_path / "a.safetensors")
