"""Shards a weight of a real checkpoint by columns, hands it to PyTorch with no copy, and saves it.

python docs/examples/shard_checkpoint.py [your model.safetensors]
"""

import sys
import tempfile
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open

import strideview as sv

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

path = sys.argv[1] if len(sys.argv) > 1 else hf_hub_download(MODEL, "model.safetensors")
checkpoint = sv.load(path)
matrices = [name for name, view in checkpoint.items() if view.ndim == 2]
name = max(matrices, key=lambda name: (checkpoint[name].shape[1], checkpoint[name].size))
print(f"{len(checkpoint)} tensors; the widest is {name}: {checkpoint[name]!r}")

shard = checkpoint[name].split(4, axis=1)[1]
# A file's tensors need not be aligned, and PyTorch needs them to be.
tensor = shard.torch(copy=None)
print("PyTorch shares the file's pages:", sv.shares_memory(tensor, shard))

with tempfile.TemporaryDirectory() as folder:
    sv.save(Path(folder, "shard"), {name: shard}, {"shard": "2 of 4"})
    with safe_open(path, "pt") as whole, safe_open(Path(folder, "shard"), "pt") as part:
        expected = whole.get_tensor(name).tensor_split(4, dim=1)[1]
        same = torch.equal(part.get_tensor(name), expected) and torch.equal(tensor, expected)
print("equal to what safetensors reads:", same)
