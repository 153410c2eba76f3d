"""The answers to questions about aliasing and leases."""

from dataclasses import dataclass, field

from strideview._native import Layout
from strideview._reports.pictures import draw


@dataclass(frozen=True)
class Overlap:
    """Proof that two views share a byte.

    `index_a` and `index_b` are two elements that do. `span` is where the views' spans meet, as
    (start, stop) in the first view's memory, and `partial` says that neither holds the other.
    """

    index_a: tuple[int, ...]
    index_b: tuple[int, ...]
    span: tuple[int, int]
    partial: bool
    # The two layouts, and how far the second's memory starts after the first's.
    _scene: tuple[Layout, Layout, int] = field(repr=False, compare=False)

    def _repr_svg_(self) -> str:
        a, b, distance = self._scene
        low, high = min(0, distance), max(a.span[1], b.span[1] + distance)
        caption = f"blue {a.shape} and yellow {b.shape} meet in red"
        return draw([a, b], [-low, distance - low], high - low, caption)


@dataclass(frozen=True)
class Conflict:
    """A live window in a request's way: what it holds, how, and in which process.

    `span` and `partial` are as in Overlap, with the requester as the first view.
    """

    layout: Layout
    mode: str
    pid: int
    span: tuple[int, int]
    partial: bool


@dataclass(frozen=True)
class LeaseStats:
    """The number of leases that this process holds, and of memories that they are on."""

    leases: int
    memories: int
