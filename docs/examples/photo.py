"""Crops, mirrors and transposes a photograph in a padded frame as views, and then packs it.

python docs/examples/photo.py [your photograph]
"""

import sys
import timeit

import numpy as np
from PIL import Image, ImageOps

import strideview as sv


def sample() -> str:
    """Grace Hopper, by James S. Davis for the US Navy; matplotlib ships it."""
    from matplotlib import cbook

    return str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))


path = sys.argv[1] if len(sys.argv) > 1 else sample()
try:
    photo = sv.view(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
except OSError as error:
    sys.exit(f"cannot read the photograph: {error}")
height, width, _ = photo.shape

# Decoders and cameras pad their rows.
frame = sv.zeros(photo.shape, "uint8", row_align=4096)
frame[...] = photo
print("frame: ", frame)

crop = np.s_[height // 16 : height - height // 16, width // 16 : width - width // 16]
planes = frame[crop][:, ::-1].transpose(2, 0, 1)
print("planes:", planes)
array = np.asarray(planes)
print("shares memory with NumPy's array of the frame:", np.shares_memory(array, frame.numpy()))

ours, theirs = sv.empty(planes.shape, "uint8"), np.empty(planes.shape, "uint8")
for name, pack in [
    ("strideview", lambda: sv.copyto(ours, planes)),
    ("NumPy", lambda: np.copyto(theirs, array)),
]:
    print(f"packed by {name:<10} in {min(timeit.repeat(pack, number=1, repeat=50)) * 1e6:8.0f} µs")
np.testing.assert_array_equal(ours, np.asarray(photo)[crop][:, ::-1].transpose(2, 0, 1))
print("the packed planes equal NumPy's")
