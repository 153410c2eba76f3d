"""Small SVG pictures of which bytes a layout covers, for notebooks. No data is read."""

import html
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from strideview._native import Layout, View

COLUMNS, ROWS, WIDTH, MAX_HEIGHT = 96, 48, 480, 240
"""The most cells across and down, and the picture's size in pixels."""

COLOURS = ("#4c78a8", "#f2b134", "#d1322d")
"""The first layout, the second, and where they meet."""


def _axes(layout: Layout) -> list[tuple[int, int]]:
    """(distance, count) of each axis that goes anywhere, an item's bytes too; widest first."""
    counts = [*layout.shape[:-1], *(length // layout._block_size for length in layout.shape[-1:])]
    pairs = [*zip(map(abs, layout.strides), counts, strict=True), (1, layout.itemsize)]
    return sorted((pair for pair in pairs if pair[0] and pair[1] > 1), reverse=True)


def _covers(layout: Layout, at: NDArray[np.int64]) -> NDArray[np.bool]:
    """Which of some bytes the layout has. It is exact unless axes are interleaved oddly."""
    left = at - layout.span[0]
    for stride, count in _axes(layout):
        left = left - np.clip(left // stride, 0, count - 1) * stride
    covered: NDArray[np.bool] = (left == 0) & (layout.size > 0)
    return covered


def _pitch(layouts: Sequence[Layout], nbytes: int) -> int:
    """The bytes in a row of the picture: the layouts' own row, if that makes a good shape."""
    square = 1 << (nbytes.bit_length() + 1) // 2
    strides = [stride for layout in layouts for stride, _ in _axes(layout)]
    rows = [stride for stride in strides if stride * 8 >= square]
    return min(rows, key=lambda stride: max(stride / square, square / stride), default=square)


def _samples(count: int, most: int, wanted: Sequence[int]) -> NDArray[np.int64]:
    """At most about `most` numbers below `count`, among them `wanted`, so that thin views show."""
    even = [i * count // most for i in range(most)]
    return np.array(sorted({*even, *(n for n in wanted if 0 <= n < count)}), np.int64)


def draw(layouts: Sequence[Layout], starts: Sequence[int], nbytes: int, caption: str) -> str:
    """`nbytes` of memory as rows, with one layout or two, each `starts[i]` bytes further in."""
    pitch = _pitch(layouts, nbytes)
    ends = [
        start + edge
        for layout, start in zip(layouts, starts, strict=True)
        for edge in (layout.span[0], layout.span[1] - 1)
    ]
    rows = _samples(max(1, -(-nbytes // pitch)), ROWS, [end // pitch for end in ends])
    columns = _samples(pitch, COLUMNS, [end % pitch for end in ends])
    at = np.minimum(rows[:, None] * pitch, nbytes) + columns
    # 0 is a byte that nothing covers, 1 and 2 are the layouts', 3 is both, and 4 is past the end.
    cells = np.where(at < nbytes, 0, 4)
    for bit, (layout, start) in enumerate(zip(layouts, starts, strict=True)):
        cells |= _covers(layout, at - start) << bit
    height = min(MAX_HEIGHT, max(WIDTH * len(rows) // len(columns), 12))
    paths = "".join(
        f'<path fill="{colour}" d="{_outline(cells == code)}"/>'
        for code, colour in enumerate(("#e4e4e4", *COLOURS))
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height + 36}">'
        f'<rect width="100%" height="100%" fill="white"/>'
        f'<g transform="scale({WIDTH / len(columns):g} {height / len(rows):g})" '
        f'shape-rendering="crispEdges">{paths}</g><g font-family="sans-serif" font-size="11">'
        f'<text y="{height + 14}">{html.escape(caption[:200])}</text>'
        f'<text y="{height + 29}" fill="#666">{nbytes:,} bytes, in rows of {pitch:,}'
        f"{', sampled' * (at.size < nbytes)}</text></g></svg>"
    )


def _outline(cells: NDArray[np.bool]) -> str:
    """A path with one rectangle for each run of set cells."""
    edges = np.argwhere(np.diff(cells, prepend=False, append=False)).reshape(-1, 4).tolist()
    return "".join(f"M{x} {y}h{end - x}v1H{x}z" for y, x, _, end in edges)


def of_view(view: View) -> str:
    caption = f"{view.dtype} {view.shape}, strides {view.strides}, in {view.memory.kind} memory"
    return draw([view.layout], [0], view.memory.nbytes, caption)
