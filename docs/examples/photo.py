"""Cuts a photograph up as views, packs it, makes a batch of its crops, and letterboxes it.

python docs/examples/photo.py [your photograph] [where to save the letterbox]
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
print("frame: ", repr(frame))

crop = np.s_[height // 16 : height - height // 16, width // 16 : width - width // 16]
planes = frame[crop][:, ::-1].transpose(2, 0, 1)
print("planes:", repr(planes))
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

# A training batch: 64 random crops, repacked to NCHW and normalised, in one call.
side, rng = min(224, height, width), np.random.default_rng(0)
corners = rng.integers(0, [height - side + 1, width - side + 1], (64, 2))
crops = [frame.numpy()[y : y + side, x : x + side] for y, x in corners]
mean, std = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
scale, bias = 1 / (255 * std), -mean / std
ours, theirs = sv.empty((64, 3, side, side), "float32"), np.empty((64, 3, side, side), "float32")


def with_numpy() -> None:
    np.stack(crops, out=theirs.transpose(0, 2, 3, 1))
    np.add(np.multiply(theirs, scale[:, None, None], theirs), bias[:, None, None], theirs)


for name, build in [
    ("strideview", lambda: sv.stack(crops, out=ours.transpose(0, 2, 3, 1), scale=scale, bias=bias)),
    ("NumPy", with_numpy),
]:
    print(f"batched by {name:<10} in {min(timeit.repeat(build, number=1, repeat=9)) * 1e6:7.0f} µs")
np.testing.assert_array_equal(ours, theirs)
print(f"the batch, {ours.dtype} {ours.shape}, equals NumPy's")

# A detector's input: the whole photograph in a grey square.
image, result = Image.fromarray(photo.numpy()), [*sys.argv[2:], "letterbox.png"][0]
top, left, *size = sv.placement((height, width), (640, 640), "contain")


def with_pillow() -> Image.Image:
    square = Image.new("RGB", (640, 640), (114, 114, 114))
    square.paste(image.resize(size[::-1], Image.Resampling.BICUBIC), (left, top))
    return square


def with_strideview() -> sv.View:
    return sv.resize(photo, (640, 640), "bicubic", fit="contain", fill=114)


for name, box in [("strideview", with_strideview), ("Pillow", with_pillow)]:
    print(
        f"letterboxed by {name:<10} in {min(timeit.repeat(box, number=1, repeat=20)) * 1e6:7.0f} µs"
    )
np.testing.assert_array_equal(with_strideview(), with_pillow())
Image.fromarray(with_strideview().numpy()).save(result)
print(f"the letterbox has Pillow's bits, and is in {result}")
