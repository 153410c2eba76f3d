"""`frame`: a video frame's planes as RGB. It knows PyAV's frames, and never imports PyAV."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from strideview import _native
from strideview._errors import LayoutError
from strideview._native import Encoded, View

# FFmpeg's numbers, from ITU-T H.273. It takes YUV that is tagged RGB, or not at all, as BT.601.
MATRICES = dict.fromkeys([0, 2, 3, 5, 6], "bt601") | {
    1: "bt709",
    4: "fcc",
    7: "smpte240m",
    9: "bt2020",
}
FULL_RANGE = 2


def frame(
    source: Any,
    format: str | None = None,
    *,
    matrix: str | None = None,
    full_range: bool | None = None,
) -> View | Encoded:
    """A frame's pixels as RGB, uint8 (height, width, 3). Nothing is read until they are copied.

    `source` is a PyAV frame, or else planes as `planes` gives them, in FFmpeg's `format`. The
    result is a View where strides alone give RGB, as for bgr24, rgba and gray, or else Encoded.

    Bare YUV planes need a `matrix`: "bt601", "bt709" or "bt2020". They use the codes 16 to 235
    unless `full_range` is true, or the format is a yuvj one. A PyAV frame has its own tags, which
    these keywords override. Chroma is repeated, not interpolated, and alpha is dropped.
    """
    full_range = None if full_range is None else bool(full_range)
    if hasattr(source, "planes") and hasattr(source, "color_range"):
        return _of_pyav(source, format or source.format.name, matrix, full_range)
    if format is None:
        raise TypeError(
            "frame takes a PyAV video frame, or planes and their format, such as 'nv12'"
        )
    planes = source if isinstance(source, tuple | list) else [source]
    return _native.rgb([_native.view(plane) for plane in planes], format, matrix, full_range)


def _of_pyav(
    source: Any, format: str, matrix: str | None, full_range: bool | None
) -> View | Encoded:
    size, all_planes = (source.width, source.height), source.planes
    pitches = [plane.line_size for plane in all_planes]
    planes = [
        _native.plane(_bytes(plane), format, number, size, pitches)
        for number, plane in enumerate(all_planes)
    ]
    if full_range is None and source.color_range == FULL_RANGE:
        full_range = True
    try:
        rgb = _native.rgb(planes, format, matrix or MATRICES.get(source.colorspace), full_range)
    except TypeError:
        if matrix or source.colorspace in MATRICES:
            raise
        raise LayoutError(
            f"the frame's colorspace, number {source.colorspace} in H.273, has no matrix that is "
            "known here. Pass matrix= to choose one."
        ) from None
    # Where two pixels share their chroma, a row is stored in whole pairs.
    return rgb if rgb.shape[1] == source.width else rgb[:, : source.width]


def _bytes(plane: Any) -> Any:
    if plane.line_size >= 0:
        return plane
    # The buffer of a plane that is upside down starts at its top row, and runs off its end.
    lowest = plane.buffer_ptr + (plane.height - 1) * plane.line_size
    interface = {"data": (lowest, True), "shape": (plane.buffer_size,), "typestr": "|u1"}
    return np.asarray(SimpleNamespace(__array_interface__=interface, plane=plane))
