"""`strideview convert`. It opens and checks all that it can before it writes anything."""

import contextlib
import filecmp
import io
import itertools
import json
import os
import secrets
import shutil
import sys
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

from strideview import _native
from strideview._errors import FormatError
from strideview._files import START, Tensors, load, npy_writing, progress, saving, snapshot_of, tree
from strideview._native import DType, Encoded

SHORT_NAMES: dict[str | None, str] = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
QUANTISATION = ("quantization_config", "compression_config")
# Some libraries find the same in a file of its own.
QUANTISATION_FILES = (
    "quantize_config.json",
    "quant_config.json",
    "hf_quant_config.json",
    "quantization_config.json",
)


def as_text(value: Any) -> str:
    """The metadata of other formats has numbers and lists, and that of safetensors only text."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return value
    try:
        return json.dumps(
            value, default=lambda it: as_text(it) if isinstance(it, bytes) else str(it)
        )
    except ValueError:
        return "an integer of thousands of digits"


def _some(names: list[str], most: int = 3) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def _is_named_as_file(target: str) -> bool:
    return _native.format_named(target) in ("safetensors", "npy", "npz")


def _is_same(a: str, b: str) -> bool:
    return os.path.exists(a) and os.path.exists(b) and os.path.samefile(a, b)


def _is_copy(path: str, original: str) -> bool:
    return not os.path.islink(path) and filecmp.cmp(path, original, shallow=False)


def _check_is_checkpoint(target: str) -> None:
    """Even `--force` replaces a file only with one of the format that it has, or is named for."""
    if _is_named_as_file(target) or not os.path.isfile(target):
        return
    with open(target, "rb") as file:
        start = file.read(START)
    if start and _native.format_of(start) != "safetensors":
        raise FormatError(f"cannot replace {target!r}: it is not a safetensors file")


class _Checkpoint(NamedTuple):
    first: str
    target: str
    model: Tensors
    tensors: Mapping[str, Any]
    """What is written."""

    @property
    def is_decoded(self) -> bool:
        entries = getattr(self.tensors, "_views", {}).values()
        return any(isinstance(entry, Encoded) for entry in entries)

    @property
    def dropped(self) -> list[str]:
        """The tensors that are neither written nor parts of a weight that is."""
        entries = getattr(self.tensors, "_views", {}).values()
        parts = {
            id(part) for it in entries if isinstance(it, Encoded) for part in it.parts.values()
        }
        views = (it for it in self.model._views.items() if isinstance(it[1], _native.View))
        return [name for name, it in views if name not in self.tensors and id(it) not in parts]

    @property
    def tied(self) -> list[str]:
        """The tensors that are the very bytes of an earlier one, as only PyTorch's files allow."""
        seen: dict[Any, str] = {}
        entries = {name: self.model._entry(name) for name in self.model}
        views = {
            name: it for name, it in entries.items() if isinstance(it, _native.View) and it.size
        }
        return [n for n, it in views.items() if seen.setdefault((it.data_ptr, it.layout), n) != n]

    def check_is_new(self) -> None:
        """The save checks this too, but by then others may have been written."""
        stem = (_native.name_of_file(os.path.basename(self.first)) or ["model"])[0]
        for name in sorted(os.listdir(self.target)) if os.path.isdir(self.target) else ():
            if (own := _native.name_of_file(name)) and (own[0], own[1], own[3]) == (
                stem,
                None,
                False,
            ):
                raise _exists(os.path.join(self.target, name))


def _exists(path: str) -> FileExistsError:
    return FileExistsError(f"cannot save {path!r}: it exists. Pass --force to replace it.")


def _updated_config(path: str, dtype: str, is_decoded: bool) -> bytes | None:
    """None if it stays as it is."""
    with open(path, "rb") as file:
        config = json.load(file)
    if not isinstance(config, dict):
        return None
    before, name = json.dumps(config), DType(dtype).name
    is_transformers = "model_type" in config or "architectures" in config
    # A model of several parts has a config for each.
    parts = [
        it for key, it in config.items() if key.endswith("_config") and key not in QUANTISATION
    ]
    for own in [config, *(it for it in parts if isinstance(it, dict))]:
        for key in QUANTISATION if is_decoded else ():
            own.pop(key, None)
        keys = [key for key in ("dtype", "torch_dtype") if key in own]
        if name in ("float16", "bfloat16", "float32", "float64"):
            own |= dict.fromkeys(keys or ["dtype"] * (own is config and is_transformers), name)
    return None if json.dumps(config) == before else f"{json.dumps(config, indent=2)}\n".encode()


def _replace(path: str, data: IO[bytes]) -> None:
    """The file is whole or as it was. A link is replaced, and not written through."""
    folder, name = os.path.split(path)
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".{name[:100]}.{secrets.token_hex(4)}")
    try:
        with open(draft, "xb") as file:
            shutil.copyfileobj(data, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


def _write(own: _Checkpoint, options: saving.Options, notes: list[str]) -> None:
    model, target = own.model, own.target
    if model._absent:
        notes.append(f"the index lists {_some(model._absent)}, which no shard has")
    if dropped := own.dropped:
        notes.append(f"left out {_some(dropped)}, which only the quantised model uses")
    if tied := own.tied:
        notes.append(
            f"wrote a second copy for the tied {_some(tied)}: the format cannot share bytes"
        )
    if "general.architecture" in model.metadata:
        notes.append("the tensors' names, and the order of their rows, stay llama.cpp's")
    metadata = {k: as_text(v) for k, v in model.metadata.items() if not k.startswith("split.")}
    if options.max_shard_size or not npy_writing.container(target):
        # accelerate and transformers refuse metadata that does not have it.
        metadata.setdefault("format", "pt")
    elif metadata:
        if _is_same(own.first, target):
            raise FormatError(f"cannot replace {target!r}: its metadata would be lost")
        notes.append(f"NumPy's files have no metadata, so {_some(list(metadata))} is left out")
        metadata = {}
    try:
        spared = saving.write(target, own.tensors, metadata, options)
    except FileExistsError as error:
        if options.existing != "refuse" or (options.max_shard_size and not os.path.isdir(target)):
            raise
        raise FileExistsError(f"{error.strerror}. Pass --force to replace it.") from None
    except OverflowError as error:
        raise OverflowError(str(error).replace(" in keep ", " in --keep ")) from None
    finally:
        print(end="\n" if options.progress else "", file=sys.stderr)
    if spared:
        notes.append(
            f"kept {_some(spared)} wide, as the source does among narrower weights. "
            "Pass --cast-all to cast them."
        )


def _check_spares_source(source: str, target: str, found: tree.Tree) -> None:
    """If the source is inside the target, or linked from it, one part could land on another."""
    folders = {os.path.dirname(path) for path in found.checkpoints + found.copied}
    read = {os.path.realpath(os.path.join(source, it)) for it in folders}
    for folder in sorted(os.path.join(target, it) for it in folders):
        if os.path.realpath(folder) in read:
            raise FileExistsError(f"cannot save to {folder!r}: it is a part of the source")


def _check_nothing_needs(config: str, left_out: list[str], source: str) -> None:
    """In place, the folder's other checkpoints stay quantised."""
    for path in left_out:
        folder, name = os.path.split(path)
        if folder == os.path.dirname(config) and _native.name_of_file(name):
            raise FormatError(
                f"cannot decode {source!r} in place: {path!r} may need {config!r} as it is. "
                "Convert to another folder."
            )


def _other_files(
    source: str,
    found: tree.Tree,
    checkpoints: list[_Checkpoint],
    dtype: str | None,
    is_in_place: bool,
) -> tuple[dict[str, bytes | None], list[str]]:
    """Those to write, each with its new bytes unless it is copied, and those that are outdated."""
    files: dict[str, bytes | None] = {}
    outdated = []
    is_decoded: dict[str, bool] = {}
    for path, own in zip(found.checkpoints, checkpoints, strict=False):
        is_decoded[os.path.dirname(path)] = is_decoded.get(os.path.dirname(path)) or own.is_decoded
    for path in found.copied:
        (folder, name), whole, text = os.path.split(path), os.path.join(source, path), None
        if name == "config.json" and folder in is_decoded and dtype:
            if is_in_place and is_decoded[folder]:
                _check_nothing_needs(path, found.left_out, source)
            try:
                text = _updated_config(whole, dtype, is_decoded[folder])
            except (ValueError, RecursionError) as error:
                raise FormatError(f"cannot update {whole!r}: {error}") from None
        if is_decoded.get(folder) and name in QUANTISATION_FILES:
            outdated.append(path)
        elif text or not is_in_place:
            files[path] = text
            # This finds a dangling link, or a file that is not ours to read.
            open(whole, "rb").close()
    return files, outdated


def convert(
    source: str,
    target: str,
    dtype: str | None,
    keep: list[str],
    cast_all: bool,
    variant: str | None,
    max_shard_size: str | None,
    force: bool,
) -> None:
    source, dtype = snapshot_of(source), SHORT_NAMES.get(dtype, dtype)
    is_folder = (
        max_shard_size is not None
        or os.path.isdir(target)
        or target.endswith((os.sep, "/"))
        or (os.path.isdir(source) and not (_is_named_as_file(target) or os.path.isfile(target)))
    )
    if is_folder and os.path.isdir(source):
        found = tree.survey(source, target, variant)
        places = [
            (os.path.join(source, it), os.path.join(target, os.path.dirname(it)))
            for it in found.checkpoints
        ]
    else:
        found, places = tree.Tree([], [], []), [(_native.find_checkpoint(source, variant), target)]
    checkpoints = []
    for first, place in places:
        model = load(first, copy=None)
        checkpoints.append(
            _Checkpoint(first, place, model, saving.weights_of(model, keep) if dtype else model)
        )
    if not is_folder:
        _check_is_checkpoint(target)
    if not (is_in_place := _is_same(source, target)):
        _check_spares_source(source, target, found)
    files, outdated = _other_files(source, found, checkpoints, dtype, is_in_place)
    if not force:
        for path in files:
            # Nothing is lost with a copy of the source's own file.
            theirs, ours = os.path.join(target, path), os.path.join(source, path)
            if os.path.lexists(theirs) and (is_in_place or not _is_copy(theirs, ours)):
                raise _exists(theirs)
        for own in checkpoints[1:]:
            own.check_is_new()

    def write_file(path: str) -> None:
        text = files.pop(path)
        with io.BytesIO(text) if text else open(os.path.join(source, path), "rb") as data:
            _replace(os.path.join(target, path), data)

    notes: list[str] = []
    for place, group in itertools.groupby(checkpoints, lambda own: own.target):
        for own in group:
            options = saving.Options(
                dtype,
                saving.matching(own.tensors, keep),
                saving.byte_count(max_shard_size or sys.maxsize) if is_folder else None,
                progress.Bar() if sys.stderr.isatty() else None,
                spares_wide=not cast_all,
                existing="replace link" if force else "refuse",
                source=own.first,
            )
            _write(own, options, notes)
        # Each part then agrees with its config, even if a later one fails.
        if (config := os.path.relpath(os.path.join(place, "config.json"), target)) in files:
            write_file(config)
    for path in list(files):
        write_file(path)

    names = [name for own in checkpoints for name in own.tensors]
    notes += [f"--keep {it!r} matches no tensor" for it in keep if not saving.matching(names, it)]
    if not found.checkpoints and checkpoints[0].is_decoded:
        notes.append("the weights are decoded, so their config.json must lose quantization_config")
    folder = os.path.dirname(source) or os.curdir
    is_alone = is_folder and not found.checkpoints and not _is_same(folder, target)
    if is_alone and os.path.isfile(os.path.join(folder, "config.json")):
        notes.append(f"only the weights were converted. For the config too, convert {folder!r}.")
    if is_in_place:
        notes += [f"{path!r} no longer applies, and can be deleted" for path in outdated]
    elif found.left_out or outdated:
        notes.append(f"left out {_some(found.left_out + outdated, 20)}")
    for note in notes:
        print(f"strideview: {note}", file=sys.stderr)
