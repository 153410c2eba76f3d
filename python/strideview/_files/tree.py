"""Sorts the files of a model's folder into checkpoints, what goes with them, and what does not."""

import collections
import fnmatch
import os
from typing import NamedTuple

from strideview import _native
from strideview._errors import FormatError
from strideview._files import START

# The stems under which the libraries look for PyTorch's files, and then for safetensors instead.
MODELS = ("model", "diffusion_pytorch_model", "adapter_model")
TRAINERS = ("training_args", "optimizer", "scheduler", "rng_state", "scaler")

OTHER_FORMATS = (
    *("tf_model*.h5*", "flax_model*.msgpack*", "*_flax_model*.msgpack*", "rust_model.ot"),
    *("*.onnx", "*.onnx_data*", "*.onnx.data", "openvino_model*", "*.gguf", "*.tflite"),
    *("onnx", "openvino", "coreml", "*.mlmodel", "*.mlpackage", "*.mlmodelc"),
)


class Tree(NamedTuple):
    """Paths within the folder."""

    checkpoints: list[str]
    """The file that each begins with."""

    copied: list[str]
    left_out: list[str]


class _File(NamedTuple):
    name: str
    variant: str | None
    role: str
    is_pytorchs: bool


def _is_pickled(path: str) -> bool:
    with open(path, "rb") as file:
        return _native.format_of(file.read(START)) in ("npz", "pkl", "safetensors")


def _by_stem(folder: str, names: list[str], is_root: bool) -> dict[str, list[_File]]:
    stems = collections.defaultdict(list)
    for name in names:
        if parts := _native.name_of_file(name):
            stems[parts[0]].append(_File(name, *parts[1:]))
    # Beside a model, another of PyTorch's files is an extra, which its library reads as it is.
    models = {
        s: own for s, own in stems.items() if s in MODELS or not all(f.is_pytorchs for f in own)
    }
    # So is one in a subfolder that is not a model's, such as a voice or a trainer's state.
    if models or not (is_root or "config.json" in names):
        return models
    return {
        stem: own
        for stem, own in stems.items()
        if not stem.startswith(TRAINERS)
        and any(f.role == "index" or _is_pickled(os.path.join(folder, f.name)) for f in own)
    }


def _choose(folder: str, files: list[_File], variant: str | None) -> tuple[_File, set[str]]:
    """A stem's checkpoint in one variant and one format: its first file, and all of them."""
    known = {file.variant for file in files}
    wanted = next((it for it in (variant, None) if it in known), min(known, key=str))
    if len(known) > 1 and wanted not in (variant, None):
        raise FormatError(
            f"cannot convert {folder!r}: choose a --variant of {sorted(map(str, known))}"
        )
    own = [file for file in files if file.variant == wanted]
    own = [file for file in own if not file.is_pytorchs] or own
    firsts = [file for file in own if file.role == "index"]
    listed = set()
    for index in firsts:
        listed |= set(_native.read_index(_native.map_file(os.path.join(folder, index.name))) or ())
    firsts += [file for file in own if file.role == "single" and file.name not in listed]
    if len(firsts) != 1:
        names = "', '".join(file.name for file in firsts or own[:1])
        why = f"several checkpoints: '{names}'" if firsts else f"the shard '{names}', but no index"
        raise FormatError(f"cannot convert {folder!r}: it has {why}")
    return firsts[0], listed | {file.name for file in own}


def _raise(error: OSError) -> None:
    raise error


def survey(source: str, target: str, variant: str | None) -> Tree:
    tree, variants = Tree([], [], []), set()
    above = {source: {os.path.realpath(source), os.path.realpath(target)}}
    for folder, folders, names in os.walk(source, onerror=_raise, followlinks=True):

        def path(name: str, folder: str = folder) -> str:
            return os.path.normpath(os.path.join(os.path.relpath(folder, source), name))

        def is_other(name: str) -> bool:
            return any(fnmatch.fnmatchcase(name, glob) for glob in OTHER_FORMATS)

        for name in sorted(folders):
            real = os.path.realpath(inner := os.path.join(folder, name))
            # A link may lead back up, and the target may be inside.
            if name.startswith(".") or is_other(name) or real in above[folder]:
                folders.remove(name)
                tree.left_out.append(path(name) + os.sep)
            above[inner] = above[folder] | {real}
        folders.sort()
        shown = sorted(name for name in names if not name.startswith("."))
        read: set[str] = set()
        unread: set[str] = set()
        for files in _by_stem(folder, shown, folder == source).values():
            first, own = _choose(folder, files, variant)
            tree.checkpoints.append(path(first.name))
            variants.add(first.variant)
            read, unread = read | own, unread | {file.name for file in files}
        for name in sorted(set(names) - read):
            is_kept = name in shown and name not in unread and not is_other(name)
            (tree.copied if is_kept else tree.left_out).append(path(name))
    if tree.checkpoints and variant in {None, *variants}:
        return tree
    # It is a GGUF or NumPy's, or else this says what is wrong.
    first_file = os.path.basename(_native.find_checkpoint(source, variant))
    stem = first_file.rpartition("-00001-of-")[0] or first_file
    copied, left_out = ([it for it in paths if not it.startswith(stem)] for paths in tree[1:])
    return Tree([first_file], copied, left_out)
