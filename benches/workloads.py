"""The 24 layout changes that the copy engine is measured on, and other shapes of their kinds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

ALL = slice(None)
BACKWARDS = slice(None, None, -1)


@dataclass(frozen=True)
class Workload:
    """`source.transpose(axes)[index]`, and OpenCV's own call for that if it has one."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    axes: tuple[int, ...] | None = None
    index: Any = ...
    opencv: Callable[[Any, Any, Any], object] | None = None

    def select(self, source: Any) -> Any:
        return (source.transpose(*self.axes) if self.axes else source)[self.index]


def transpose(cv2: Any, src: Any, out: Any) -> object:
    return cv2.transpose(src, out)


def split(cv2: Any, src: Any, out: Any) -> object:
    return cv2.split(src, list(out))


def merge(cv2: Any, src: Any, out: Any) -> object:
    return cv2.merge(list(src), out)


def swap_red_and_blue(cv2: Any, src: Any, out: Any) -> object:
    return cv2.cvtColor(src, cv2.COLOR_BGR2RGB, out)


def drop_alpha(cv2: Any, src: Any, out: Any) -> object:
    return cv2.cvtColor(src, cv2.COLOR_BGRA2BGR, out)


def rotate(cv2: Any, src: Any, out: Any) -> object:
    return cv2.rotate(src, cv2.ROTATE_90_CLOCKWISE, out)


def mirror(cv2: Any, src: Any, out: Any) -> object:
    return cv2.flip(src, 1, out)


def halve(cv2: Any, src: Any, out: Any) -> object:
    return cv2.resize(src, out.shape[1::-1], out, interpolation=cv2.INTER_NEAREST)


RGB = (1080, 1920, 3)
QUBITS = tuple(int(axis) for axis in np.random.default_rng(0).permutation(22))

WORKLOADS = [
    Workload("matrix, power of two", "float32", (4096, 4096), (1, 0), opencv=transpose),
    Workload("matrix, odd sizes", "float32", (3001, 4999), (1, 0), opencv=transpose),
    Workload("matrix, 8-byte", "float64", (2500, 3000), (1, 0), opencv=transpose),
    Workload("matrix, bytes", "uint8", (8000, 6000), (1, 0), opencv=transpose),
    Workload("16-bit weight", "int16", (4096, 11008), (1, 0), opencv=transpose),
    Workload("matrix in cache", "float32", (256, 256), (1, 0), opencv=transpose),
    Workload("HWC to CHW", "uint8", RGB, (2, 0, 1), opencv=split),
    Workload("CHW to HWC", "uint8", (3, 1080, 1920), (1, 2, 0), opencv=merge),
    Workload("NHWC to NCHW", "float32", (32, 224, 224, 3), (0, 3, 1, 2)),
    Workload("NCHW to NHWC", "float32", (16, 256, 56, 56), (0, 2, 3, 1)),
    Workload("BGR to RGB", "uint8", RGB, None, (..., BACKWARDS), swap_red_and_blue),
    Workload("drop alpha", "uint8", (1080, 1920, 4), None, np.s_[..., :3], drop_alpha),
    Workload("rotate RGB", "uint8", RGB, (1, 0, 2), (ALL, BACKWARDS), rotate),
    Workload("mirror RGB", "uint8", RGB, None, (ALL, BACKWARDS), mirror),
    Workload("halve RGB", "uint8", (2160, 3840, 3), None, np.s_[::2, ::2], halve),
    Workload("unpad rows", "uint8", (2160, 4096), None, np.s_[:, :3840]),
    Workload("attention heads", "int16", (4, 2048, 32, 128), (0, 2, 1, 3)),
    Workload("ViT patches", "float32", (32, 3, 14, 16, 14, 16), (0, 2, 4, 1, 3, 5)),
    Workload("pixel shuffle", "float32", (4, 64, 2, 2, 128, 128), (0, 1, 4, 2, 5, 3)),
    Workload("volume, C to F", "int16", (256, 512, 512), (2, 1, 0)),
    Workload("stereo to planar", "int16", (4_800_000, 2), (1, 0), opencv=transpose),
    Workload("32 x 32 tiles", "float32", (128, 32, 128, 32), (0, 2, 1, 3)),
    Workload("22 qubits", "float64", (2,) * 22, QUBITS),
    Workload("six axes reversed", "float32", (32, 15, 15, 15, 15, 16), (5, 4, 3, 2, 1, 0)),
]

OTHERS = [
    Workload("bytes, ragged rows", "uint8", (7777, 9001), (1, 0)),
    Workload("bytes, fewer ragged rows", "uint8", (3003, 5005), (1, 0)),
    Workload("16-bit, ragged rows", "int16", (5003, 4099), (1, 0)),
    Workload("4-byte, 9 MB", "float32", (1500, 1500), (1, 0)),
    Workload("16-byte", "complex128", (1200, 1777), (1, 0)),
    Workload("rotate RGB, 720p", "uint8", (720, 1280, 3), (1, 0, 2), (ALL, BACKWARDS)),
    Workload("rotate RGB, 4K", "uint8", (2160, 3840, 3), (1, 0, 2), (BACKWARDS,)),
    Workload("rotate RGBA", "uint8", (1200, 1600, 4), (1, 0, 2), (ALL, BACKWARDS)),
    Workload("HWC to CHW, 12 megapixels", "uint8", (3024, 4032, 3), (2, 0, 1)),
    Workload("CHW to HWC, 16-bit", "uint16", (4, 1500, 2000), (1, 2, 0)),
    Workload("NHWC to NCHW, 96 channels", "float16", (8, 75, 75, 96), (0, 3, 1, 2)),
    Workload("NCHW to NHWC, 40 channels", "float32", (12, 40, 112, 112), (0, 2, 3, 1)),
    Workload("BGR to RGB, floats", "float32", (900, 1600, 3), None, (..., BACKWARDS)),
    Workload("mirror RGBA", "uint8", (1440, 2560, 4), None, (ALL, BACKWARDS)),
    Workload("crop", "uint16", (3000, 4000), None, np.s_[100:2900, 333:3333]),
    Workload("attention heads of 80", "float16", (6, 1500, 20, 80), (0, 2, 1, 3)),
    Workload("ViT patches of 14", "float16", (48, 3, 16, 14, 16, 14), (0, 2, 4, 1, 3, 5)),
    Workload("pixel shuffle by 3", "float32", (2, 32, 3, 3, 100, 120), (0, 1, 4, 2, 5, 3)),
    Workload("volume, C to F, odd", "float32", (181, 217, 181), (2, 1, 0)),
    Workload("six channels to planar", "float32", (1_000_000, 6), (1, 0)),
]
