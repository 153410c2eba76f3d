"""Reads the pickle of a PyTorch file, with nothing that it names imported or called.

Every class or function in it becomes a stand-in that only notes how it was used. `flatten` then
finds the tensors and the plain values among those notes.
"""

import io
import pickle
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np

from strideview import _native
from strideview._errors import FormatError
from strideview._native import View

MAX_CLASSES = 1 << 14
MAX_DEPTH = 100
MAX_ENTRIES = 1 << 21
"""An object counts once for each name that leads to it."""

MAX_TEXT = 1 << 27
"""The characters of all names."""

SCALARS = {type(None), bool, int, float, str, bytes}
DICTS = {"collections.OrderedDict", "collections.defaultdict", "collections.Counter"}
LISTS = {"builtins.set", "builtins.frozenset", "collections.deque", "torch.Size"}
WRAPPERS = {
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch._utils._rebuild_device_tensor_from_cpu_tensor",
    "torch._utils._rebuild_device_tensor_from_numpy",
}
SUBCLASSES = {"torch._tensor._rebuild_from_type", "torch._tensor._rebuild_from_type_v2"}
ARRAYS = {"numpy.core.multiarray._reconstruct", "numpy.core.numeric._frombuffer"}


class Call:
    """What the pickle would have made by calling `name`, and then done to the result."""

    __slots__ = ("args", "items", "pairs", "state")
    name = "storage"
    args: tuple[Any, ...]
    items: list[Any]
    pairs: list[tuple[Any, Any]]
    state: Any

    def __new__(cls, *args: Any, **_keywords: Any) -> Self:
        self = object.__new__(cls)
        self.args, self.items, self.pairs, self.state = args, [], [], None
        return self

    def __call__(self, *args: Any, **_keywords: Any) -> "Call":
        return type(self)(*args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.pairs.append((key, value))

    def extend(self, items: Iterable[Any]) -> None:
        self.items += items


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes) -> None:
        # Python 2 wrote arrays' bytes as text, and Latin-1 keeps them.
        super().__init__(io.BytesIO(data), encoding="latin-1")
        self.classes: dict[str, type[Call]] = {}
        self.storages: list[Call] = []

    def find_class(self, module: str, name: str) -> type[Call]:
        if len(module) + len(name) > 1000 or len(self.classes) == MAX_CLASSES:
            raise FormatError(f"its pickle has over {MAX_CLASSES} classes, or one's name is huge")
        module = module.replace("numpy._core", "numpy.core").replace(
            "torch.tensor", "torch._tensor"
        )
        module = {"__builtin__": "builtins", "copy_reg": "copyreg"}.get(module, module)
        if (name := f"{module}.{name}") not in self.classes:
            self.classes[name] = type("Call", (Call,), {"name": name, "__slots__": ()})
        return self.classes[name]

    def persistent_load(self, key: Any) -> Any:
        # A legacy file has the source of a module's class beside it.
        if key[0] == "module":
            return key[1]
        self.storages.append(Call(*key[1:6]))
        return self.storages[-1]


def read(data: View) -> tuple[Any, list[Call], int]:
    """The object that `data` begins with, the storages that it names, and its length."""
    length = _native.measure_pickle(data)
    unpickler = _Unpickler(data[:length].tobytes())
    try:
        return unpickler.load(), unpickler.storages, length
    except FormatError:
        raise
    except Exception as error:
        raise FormatError(f"its pickle is not valid: {str(error)[:200]}") from None


def name_of(value: Any) -> str:
    """Of a stand-in, or of its class. Anything else has none."""
    return value.name if isinstance(value, Call | type) else ""  # type: ignore[union-attr]


def pairs_of(value: Any) -> list[tuple[Any, Any]]:
    """A dictionary's entries. Python 2 gave those of an OrderedDict as an argument."""
    if isinstance(value, dict):
        return list(value.items())
    if not isinstance(value, Call):
        return []
    given = value.args[0] if value.args and value.name in DICTS else None
    if isinstance(given, list):
        return [(key, item) for key, item in given] + value.pairs
    return (list(given.items()) if isinstance(given, dict) else []) + value.pairs


def _items_of(value: Any) -> Any:
    """A sequence's or a set's items, or None."""
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, Call) and value.name in LISTS:
        given = value.args[0] if value.args else None
        return given if isinstance(given, list | tuple) and given else value.items
    return None


def bytes_of(value: Any) -> bytes:
    """Protocol 2 stores bytes as a call that encodes text."""
    if isinstance(value, Call):
        value = value.args[0] if value.args else b""
    if not isinstance(value, str | bytes | bytearray):
        raise FormatError("its pickle has an array with no bytes")
    return value.encode("latin-1") if isinstance(value, str) else bytes(value)


def numpy_dtype(call: Call) -> "np.dtype[Any] | None":
    """None for records and objects."""
    code, order = call.args[0], call.state[1]
    if not (isinstance(code, str) and code[:1] in "biufcSU" and code[1:].isdigit()):
        return None
    return np.dtype(code).newbyteorder(order if order in ("<", ">") else "=")


class Flattened:
    """An object's tensors and arrays, as the calls that would make them, and its plain values."""

    def __init__(self, root: Any) -> None:
        self.tensors: dict[str, Call] = {}
        self.metadata: dict[str, Any] = {}
        # The ids of the objects on the way here, each with how many of unknown classes were above.
        self.path: dict[int, int] = {}
        self.objects: set[int] = set()
        self.unknown = self.entries = self.text = 0
        self.visit("", root)

    def count(self, entries: int, text: int = 0) -> None:
        self.entries, self.text = self.entries + entries, self.text + text
        if self.entries > MAX_ENTRIES or self.text > MAX_TEXT:
            raise FormatError(
                f"its pickle asks for too much memory: it unfolds to over {MAX_ENTRIES} entries, "
                f"or {MAX_TEXT} characters"
            )

    def add(self, where: dict[str, Any], name: str, value: Any) -> None:
        if name in self.tensors or name in self.metadata:
            raise FormatError(f"it has two things named {name!r}")
        where[name] = value

    def plain(self, value: Any) -> tuple[Any] | None:
        """In a tuple, unless it is no plain value."""
        if type(value) in SCALARS:
            return (value,)
        if isinstance(value, type):
            return (name_of(value),)
        if (name := name_of(value)) == "numpy.core.multiarray.scalar":
            dtype, data = numpy_dtype(value.args[0]), self.data(value.args[1])
            return (np.frombuffer(data, dtype, 1)[0].item() if dtype and data else "numpy.generic",)
        if name in ("_codecs.encode", "builtins.bytes") or isinstance(value, bytearray):
            return (self.data(value),)
        return None

    def data(self, value: Any) -> bytes:
        self.count(0, len(data := bytes_of(value)))
        return data

    def visit(self, name: str, value: Any) -> None:
        self.count(1, len(name))
        for _ in range(MAX_DEPTH):
            if (kind := name_of(value)) in WRAPPERS and isinstance(value, Call):
                value = value.args[0]
            elif kind in SUBCLASSES and isinstance(value, Call):
                value = value.args[0](*value.args[2][:9])
            else:
                break
        if plain := self.plain(value):
            return self.add(self.metadata, name or "value", plain[0])
        if kind in ARRAYS or kind == "storage" or kind.startswith("torch._utils._rebuild_"):
            return self.add(self.tensors, name or "arr_0", value)
        if (above := self.path.get(id(value))) == self.unknown and (not kind or kind in DICTS):
            raise FormatError(f"its pickle is cyclic: {name[:200]!r} contains itself")
        # Real objects do point back to their parents.
        if above is not None:
            return None
        if len(self.path) == MAX_DEPTH:
            raise FormatError(f"its pickle is too deep: the limit is {MAX_DEPTH} levels")
        is_unknown = bool(kind) and kind not in DICTS and kind not in LISTS
        self.path[id(value)] = self.unknown
        self.unknown += is_unknown
        for position, (key, child) in enumerate(self.children(name, value, is_unknown)):
            # An optimizer's state is keyed by the parameters themselves.
            own = position if isinstance(key, Call) else name_of(key) or key
            self.visit(f"{name}.{own}" if name else str(own), child)
        self.unknown -= is_unknown
        del self.path[id(value)]
        return None

    def children(self, name: str, value: Any, is_unknown: bool) -> Iterator[tuple[Any, Any]]:
        if is_unknown:
            yield from self.members(name, value)
        elif (items := _items_of(value)) is None:
            yield from pairs_of(value)
        else:
            self.count(len(items) // 16)
            if name and all(type(item) in SCALARS for item in items):
                self.add(self.metadata, name, items if type(items) is tuple else list(items))
            else:
                yield from enumerate(items)

    def members(self, name: str, value: Call) -> Iterator[tuple[Any, Any]]:
        """Of an object of an unknown class."""
        own, args, state = value.name, value.args, value.state
        if own == "copyreg._reconstructor":
            own, args = name_of(args[0]), tuple(it for it in args[2:3] if it is not None)
        if name:
            self.add(self.metadata, name, own)
        if isinstance(state, dict) and "_parameters" in state and "_modules" in state:
            # A module gives its state_dict.
            hidden = _items_of(state.get("_non_persistent_buffers_set")) or ()
            self.count(len(hidden))
            hidden = {key for key in hidden if isinstance(key, str)}
            for kind in ("_parameters", "_buffers", "_modules"):
                self.count(len(pairs := pairs_of(state.get(kind))))
                yield from (it for it in pairs if it[1] is not None and it[0] not in hidden)
            return
        # Graphs of objects share them so much that every path could not be followed.
        if id(value) in self.objects:
            return
        self.objects.add(id(value))
        yield from enumerate([*args, *value.items])
        yield from value.pairs
        # With __slots__, the state is two dictionaries.
        parts = state if type(state) is tuple and len(state) == 2 else (state,)
        if all(part is None or isinstance(part, dict) or name_of(part) in DICTS for part in parts):
            # A mapping that is a dataclass too has the same things under both.
            known = {key for key, _ in value.pairs if isinstance(key, str)}
            for part in parts:
                yield from (
                    it for it in pairs_of(part) if not (isinstance(it[0], str) and it[0] in known)
                )
        else:
            yield "state", state
