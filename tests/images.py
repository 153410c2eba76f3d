"""Random images and frames, and the standards' formulas for their colours."""

import mmap

import numpy as np
import probes
from PIL import Image
from support import scattered

import strideview as sv

METHODS = {
    "pillow": ["nearest", "box", "bilinear", "bicubic", "lanczos"],
    "torch": ["nearest", "bilinear", "bicubic"],
    "opencv": ["nearest", "bilinear"],
}
RESAMPLINGS = [(like, method) for like, methods in METHODS.items() for method in methods]

# The parts of red and blue in luma, from ITU-R BT.601, BT.709 and BT.2020.
LUMA = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


def side(rng):
    return int(rng.choice([rng.integers(1, 5), rng.integers(1, 40), rng.integers(1, 300)]))


def sizes(rng):
    """An image's size and an output's: small, equal on an axis, whole ratios and extreme ones."""
    both = np.array([[side(rng), side(rng)], [side(rng), side(rng)]])
    axis, which = rng.integers(2, size=2)
    match rng.integers(10):
        case 0:
            both[which, axis] = both[1 - which, axis]
        case 1:
            both[which] = both[1 - which].clip(max=70) * (times := rng.integers(1, 5))
            both[1 - which] = both[which] // times
        case 2:
            both[which, axis], both[:, 1 - axis] = rng.integers(1000, 5000), rng.integers(1, 20, 2)
    return tuple(both[0].tolist()), tuple(both[1].tolist())


def noise(rng, shape, dtype="u1"):
    """Half of the time only the extremes, which overshoot the most."""
    values = rng.integers(0, 256, shape, "u1")
    return (values if rng.random() < 0.5 else 255 * (values > 127)).astype(dtype)


def laid_out(rng, image):
    """The same values: a crop, mirrored, BGR, turned, planar or with any strides."""
    if rng.random() < 0.15:
        _, array = scattered(rng, image.shape, image.dtype)
    else:
        order = rng.permutation(image.ndim) if rng.random() < 0.3 else np.arange(image.ndim)
        wider = np.add(
            image.shape, [rng.integers(3), rng.integers(9), rng.random() < 0.1][: image.ndim]
        )
        array = np.ones(wider[order], image.dtype).transpose(np.argsort(order))
        array = array[tuple(slice(-n, None) for n in image.shape)]
        array = np.flip(array, [axis for axis in range(image.ndim) if rng.random() < 0.3])
    array[...] = image
    return array


def guarded(rng, shape, dtype):
    """Random values that start, or end, right beside a page that cannot be touched."""
    nbytes, page = int(np.prod(shape)) * np.dtype(dtype).itemsize, 1 << 16
    inside = -(-nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), "u1")
    for start in (0, page + inside):
        probes.forbid(memory.ctypes.data + start, page)
    own = memory[page + rng.choice([0, inside - nbytes]) :][:nbytes]
    own[...] = rng.integers(0, 256, nbytes)
    return own.view(dtype).reshape(shape)


def like_pillow(image, size, method="bilinear"):
    """Each channel by itself, since Pillow would premultiply by alpha."""
    if image.ndim == 3:
        return np.dstack([like_pillow(it, size, method) for it in image.transpose(2, 0, 1)])
    return np.asarray(Image.fromarray(image).resize(size[::-1], Image.Resampling[method.upper()]))


def pasted(resized, size, box, fill):
    """What an output of `size` shows of an image at `box`."""
    top, left, height, width = box
    rows, columns = np.arange(size[0]) - top, np.arange(size[1]) - left
    out = resized[rows.clip(0, height - 1)][:, columns.clip(0, width - 1)].copy()
    out[(rows < 0) | (rows >= height)] = fill
    out[:, (columns < 0) | (columns >= width)] = fill
    return out


def random_box(rng, size):
    lens = [int(rng.integers(1, 2 * n + 2)) for n in size]
    return (*(int(rng.integers(-own - 1, n + 1)) for own, n in zip(lens, size, strict=True)), *lens)


def formula(y, u, v, bits, matrix, full_range):
    """RGB, unrounded, as ITU-T H.273 defines it."""
    y, u, v = (np.asarray(it, float) for it in (y, u, v))
    step, top, half = 2 ** (bits - 8), 2**bits - 1, 2 ** (bits - 1)
    y = y / top if full_range else (y / step - 16) / 219
    u, v = ((it - half) / (top if full_range else 224 * step) for it in (u, v))
    kr, kb = LUMA[matrix]
    red, blue = y + 2 * (1 - kr) * v, y + 2 * (1 - kb) * u
    green = (y - kr * red - kb * blue) / (1 - kr - kb)
    return (255 * np.stack([red, green, blue], -1)).clip(0, 255)


def random_frame(rng, height, width, format="nv12", memory="heap"):
    data = sv.view(rng.integers(0, 256, 3 * (height + 1) * (width + 1), "u1")).copy(memory=memory)
    return sv.frame(sv.planes(data, format, width, height), format, matrix="bt709")
