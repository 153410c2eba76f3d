"""Checkpoints beside their own libraries, safetensors and np.memmap.

    python benches/checkpoints.py [decode schemes convert fp8 pytorch transposed cold]

GGML_LIBRARY names the libggml-base.so of conda-forge's llama.cpp. Files of up to 10 GB go
to TMPDIR, which must be on a disk.
"""

import ctypes
import math
import multiprocessing
import os
import pathlib
import re
import sys
import tempfile
import time
from functools import partial
from types import SimpleNamespace
from typing import Any

import gguf
import numpy as np
from method import (
    Call,
    floors,
    geometric_mean,
    on_one_thread,
    optional,
    over_floor,
    print_table,
    race,
)

import strideview as sv
from strideview.__main__ import main

sys.path.append(str(pathlib.Path(__file__).parents[1] / "tests"))
import quantised

rng = np.random.default_rng(0)
SHAPE = (4096, 4096)
KINDS = {kind.name.lower(): kind for kind in gguf.quants._type_traits if kind.name != "BF16"}


def load_ggml() -> Any:
    class Parameters(ctypes.Structure):
        _fields_ = [("size", ctypes.c_size_t), ("at", ctypes.c_void_p), ("bare", ctypes.c_bool)]

    library = ctypes.CDLL(os.environ["GGML_LIBRARY"])
    library.ggml_init(Parameters(1 << 20))
    return library


def random_blocks(name: str) -> Any:
    """The bytes of a matrix whose values are ordinary numbers, as a model's are."""
    raw = rng.integers(0, 256, (20_000, sv.DType(name).block_bytes), "u1")
    largest = np.abs(sv.view(raw).reinterpret(name).copy(dtype="f4").numpy()).max(1)
    raw = raw[(largest > 0.5) & (largest < 1000)]
    count = math.prod(SHAPE) // sv.DType(name).block_size
    return raw[rng.integers(0, len(raw), count)].reshape(SHAPE[0], -1)


def decode_one(name: str, ggml: Any, floor: dict[str, Call]) -> dict[str, float]:
    raw, out = random_blocks(name), np.ones(SHAPE, "f4")
    blocks = sv.view(raw).reinterpret(name)
    calls: dict[str, Call] = {
        dtype: partial(sv.copyto, sv.empty(SHAPE, dtype), blocks)
        for dtype in ("float32", "float16", "bfloat16")
    }
    if ggml:
        function = getattr(ggml, "dequantize_row_" + re.sub("_k$", "_K", name))
        pointers = (ctypes.c_void_p(array.ctypes.data) for array in (raw, out))
        calls["ggml"] = partial(function, *pointers, ctypes.c_int64(out.size))
        calls["ggml"]()
        assert out.tobytes() == blocks.copy(dtype="f4").tobytes(), name
    times = race(calls | floor, 3)
    times |= race({"gguf": partial(gguf.dequantize, raw, KINDS[name])}, 1)
    return over_floor(times)


def decode() -> None:
    ggml, floor = "GGML_LIBRARY" in os.environ and load_ggml(), floors(4 * math.prod(SHAPE))
    rows = {name: decode_one(name, ggml, floor) for name in KINDS}
    mean = {key: geometric_mean(row[key] for row in rows.values()) for key in rows["q4_0"]}
    print_table("Dequantising, times the float32 floor", rows | {"**geometric mean**": mean})


def own_library(name: str, config: Any, arrays: dict[str, Any]) -> Call | None:
    """How a scheme's own library decodes these tensors to 16 bits."""
    import torch

    parts = {key: sv.view(np.array(array)).torch() for key, array in arrays.items()}
    if name == "fp8 by block" and (module := optional("transformers.integrations.finegrained_fp8")):
        decoder = module.Fp8Dequantize(SimpleNamespace(quantization_config=config))
        return partial(decoder._dequantize_one, *parts.values(), torch.bfloat16)
    if name == "mxfp4" and (module := optional("transformers.integrations.mxfp4")):
        return partial(module.convert_moe_packed_tensors, *parts.values())
    if name == "awq" and (module := optional("auto_round.export.export_to_awq.utils")):
        return partial(
            module.dequantize_gemm, parts["qweight"], parts["qzeros"], parts["scales"], 4, 128
        )
    if "gptq" in name and (module := optional("auto_round_extension.torch.qlinear_torch_zp")):
        layer = module.QuantLinear(config["bits"], 128, *SHAPE[::-1], False)
        for key, tensor in parts.items():
            layer.register_buffer(key, tensor)
        # It only decodes on the way to a product, which is a small part of the time.
        return partial(layer, torch.ones(1, SHAPE[1], dtype=torch.float16))
    if name == "bitsandbytes" and (module := optional("bitsandbytes.functional")):
        weight = torch.randn(SHAPE, dtype=torch.bfloat16)
        stored = module.quantize_4bit(weight, quant_type="nf4", compress_statistics=True)
        return partial(module.dequantize_4bit, *stored)
    if module := optional("compressed_tensors.compressors"):
        from compressed_tensors.quantization import preset_name_to_scheme

        preset, format = {
            "fp8 by channel": ("FP8_DYNAMIC", "float-quantized"),
            "int8": ("W8A8", "int-quantized"),
            "compressed-tensors 4-bit": ("W4A16", "pack-quantized"),
            "nvfp4": ("NVFP4", "nvfp4-pack-quantized"),
        }[name]
        if name == "nvfp4":
            parts["weight_packed"] = parts.pop("weight")
            parts["weight_global_scale"] = 1 / parts.pop("weight_scale_2")
        decompress = module.BaseCompressor.get_value_from_registry(format).decompress
        return partial(decompress, parts, preset_name_to_scheme(preset, []))
    return None


def schemes(folder: pathlib.Path) -> None:
    rows, floor, out = {}, floors(2 * math.prod(SHAPE)), sv.empty(SHAPE, "bfloat16")
    for i, (name, stored) in enumerate(quantised.schemes(rng, *SHAPE).items()):
        weight = quantised.saved(folder / str(i), *stored).weights["l.weight"]
        ours = partial(sv.copyto, out.reshape(weight.shape), weight)
        times = race({"strideview": ours, "one thread": on_one_thread(ours)} | floor)
        if theirs := optional("torch") and own_library(name, *stored):
            times |= race({"its own library": theirs}, 2)
        rows[name] = over_floor(times)
    mean = {"strideview": geometric_mean(row["strideview"] for row in rows.values())}
    print_table("To bfloat16, times the floor", rows | {"**geometric mean**": mean})


def proc_field(pid: object, file: str, name: str) -> int:
    found = re.search(rf"^{name}:\s*(\d+)", pathlib.Path(f"/proc/{pid}/{file}").read_text(), re.M)
    return int(found[1]) if found else 0


def watched(job: Call) -> dict[str, float]:
    """Runs it in a child, and samples how much private memory that gains."""
    # Memory that is free but still resident would hide the first few megabytes.
    ctypes.CDLL(None).malloc_trim(0)
    child, start = multiprocessing.get_context("fork").Process(target=job), time.perf_counter()
    before = most = proc_field("self", "status", "RssAnon")
    child.start()
    while child.is_alive():
        most = max(most, proc_field(child.pid, "status", "RssAnon"))
        child.join(0.01)
    assert child.exitcode == 0
    return {"seconds": time.perf_counter() - start, "private MiB": (most - before) / 1024}


def convert(folder: pathlib.Path) -> None:
    weight = np.broadcast_to(rng.standard_normal(SHAPE[1], "f4"), SHAPE)
    source, target = folder / "in.safetensors", folder / "out.safetensors"
    sv.save(source, {f"layer.{i}": weight for i in range(64)})
    theirs = optional("safetensors.torch")

    def peer(syncs: bool) -> None:
        theirs.save_file({k: v.bfloat16() for k, v in theirs.load_file(source).items()}, target)
        if syncs:
            os.fsync(os.open(target, os.O_RDONLY))

    jobs = {"strideview, on the disk": lambda: sv.save(target, sv.load(source), dtype="bfloat16")}
    if theirs:
        jobs["safetensors and PyTorch, on the disk"] = partial(peer, True)
        jobs["safetensors and PyTorch, not yet on the disk"] = partial(peer, False)
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in jobs}
    for name, job in [*jobs.items()] * 3:
        runs[name].append(watched(job))
        target.unlink()
        os.sync()
    best = {name: min(rows, key=lambda row: row["seconds"]) for name, rows in runs.items()}
    print_table("4 GiB of float32 to bfloat16", best, 1)


def fp8(folder: pathlib.Path) -> None:
    config, tensors = quantised.schemes(rng, *SHAPE)["fp8 by block"]
    layers = {f"{i}.{key}": array for i in range(192) for key, array in tensors.items()}
    quantised.saved(folder / "in", config, layers)
    sys.argv[1:] = ["convert", str(folder / "in"), str(folder / "out"), "--dtype", "bfloat16"]
    print_table("3 GiB of FP8 to bfloat16", {"convert": watched(main)}, 1)


def pytorch(folder: pathlib.Path) -> None:
    import torch

    rows, path = {}, folder / "model.pt"
    for count in (100, 1000, 10_000, 100_000):
        torch.save({f"layer.{i}.weight": torch.ones(64, 16) for i in range(count)}, path)
        theirs = partial(torch.load, path, mmap=True)
        times = race({"strideview": partial(sv.load, path), "torch.load(mmap=True)": theirs}, 2)
        rows[f"{count:,} tensors"] = {name: 1e6 * took / count for name, took in times.items()}
    print_table("Opening a PyTorch file, µs a tensor", rows, 1)


def transposed(folder: pathlib.Path) -> None:
    view, path = sv.view(np.ones((4 << 20, 64), "u1")).T, folder / "out.safetensors"
    jobs: dict[str, Call] = {
        "as it is": lambda: sv.save(path, {"a": view}),
        "copied first": lambda: sv.save(path, {"a": view.copy()}),
    }
    print_table("Saving, seconds", {"uint8 (4M, 64), transposed": race(jobs)})


def cold(folder: pathlib.Path) -> None:
    path, shape = folder / "table.raw", (4 << 20, 64)
    table = sv.map_file(path, "f4", shape, mode="w+")
    table.fill(1)
    table.memory.flush()
    del table
    picks = rng.integers(0, shape[0], 2000)

    def once(job: Call) -> dict[str, float]:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before, start = proc_field("self", "io", "read_bytes"), time.perf_counter()
        job()
        took, read = time.perf_counter() - start, proc_field("self", "io", "read_bytes") - before
        return {"ms": 1e3 * took, "MiB read": read / 2**20}

    jobs: dict[str, Call] = {
        "strideview": lambda: sv.take(sv.map_file(path, "f4", shape), picks, 0),
        "np.memmap": lambda: np.memmap(path, "f4", "r", shape=shape)[picks],
    }
    rows = {
        name: min((once(job) for _ in range(3)), key=lambda row: row["ms"])
        for name, job in jobs.items()
    }
    rows["the pages needed"] = {"MiB read": len(set(picks // 16)) * 4096 / 2**20}
    print_table("2,000 rows of a cold 1 GiB file", rows, 1)


if __name__ == "__main__":
    parts = (convert, fp8, schemes, pytorch, transposed, cold)
    wanted = sys.argv[1:] or [part.__name__ for part in (*parts, decode)]
    for part in parts:
        if part.__name__ in wanted:
            with tempfile.TemporaryDirectory() as name:
                part(pathlib.Path(name))
    if "decode" in wanted:
        decode()
