"""`resize` and `frame` against PyTorch, OpenCV, torchvision, FFmpeg and real models."""

import gc
import itertools
import os
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
import torch
import transformers
from images import RESAMPLINGS, laid_out, like_pillow, noise, pasted, random_box, side, sizes
from PIL import Image
from support import python
from torchvision.transforms import v2

import strideview as sv


def resized(image, size, method, like):
    if like == "pillow":
        return like_pillow(image, size, method)
    if like == "opencv":
        flag = cv2.INTER_NEAREST if method == "nearest" else cv2.INTER_LINEAR
        return cv2.resize(image, size[::-1], interpolation=flag).reshape(*size, -1)
    batch = torch.from_numpy(image).permute(2, 0, 1)[None]
    batch = torch.nn.functional.interpolate(batch, size, mode=method, antialias=method != "nearest")
    return batch[0].permute(1, 2, 0).numpy()


@pytest.mark.parametrize(("like", "method"), RESAMPLINGS)
def test_random_images_have_each_librarys_bits(rng, like, method):
    for _ in range(250):
        own, size = sizes(rng)
        image = noise(rng, (*own, rng.choice([1, 2, 3, 3, 3, 4, 5])))
        box = random_box(rng, size) if rng.random() < 0.3 else (0, 0, *size)
        expected = pasted(resized(image, box[2:], method, like), size, box, 114)
        ours = sv.resize(laid_out(rng, image), size, method, like=like, fit=box, fill=114)
        np.testing.assert_array_equal(ours, expected, f"{image.shape} to {box}")


@pytest.mark.parametrize(("like", "method"), RESAMPLINGS)
def test_whole_ratios_have_them_though_the_libraries_take_short_cuts(rng, like, method):
    for down, across, channels in itertools.product(range(1, 5), range(1, 5), range(1, 7)):
        both = (6, 37), (6 * down, 37 * across)
        for own, size in (both, both[::-1]):
            image = noise(rng, (*own, channels))
            ours = sv.resize(laid_out(rng, image), size, method, like=like)
            expected = resized(image, size, method, like)
            np.testing.assert_array_equal(ours, expected, f"{image.shape} to {size}")


@pytest.mark.skipif("STRIDEVIEW_SIMD" in os.environ, reason="this is one of those runs")
@pytest.mark.parametrize("simd", ["scalar", "sse2", "avx2"])
def test_each_instruction_set_has_them_too(simd):
    python(
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        __file__,
        "-k",
        "each_librarys",
        STRIDEVIEW_SIMD=simd,
    )


@pytest.mark.parametrize(("like", "method"), RESAMPLINGS)
def test_sizes_of_real_work(rng, like, method):
    for own, size in [
        ((1080, 1920), (360, 640)),
        ((1080, 1920), (540, 960)),
        ((1333, 999), (448, 336)),
        ((480, 640), (1024, 1024)),
    ]:
        image = noise(rng, (*own, 3))
        np.testing.assert_array_equal(
            sv.resize(image, size, method, like=like), resized(image, size, method, like)
        )


@pytest.mark.parametrize(("like", "method"), [("torch", "bicubic"), ("opencv", "bilinear")])
def test_floats_are_close_to_each_librarys(rng, like, method):
    for _ in range(30):
        image, size = (
            rng.random((side(rng) + 1, side(rng) + 1, 3), "f4"),
            (side(rng) + 1, side(rng) + 1),
        )
        np.testing.assert_allclose(
            sv.resize(image, size, method, like=like), resized(image, size, method, like), atol=1e-4
        )


def test_cover_is_torchvisions_resize_and_centre_crop(rng):
    for _ in range(100):
        image, length = noise(rng, (side(rng) + 20, side(rng) + 20, 3)), side(rng)
        steps = v2.Compose([v2.Resize(length), v2.CenterCrop(length)])
        np.testing.assert_array_equal(
            sv.resize(image, (length, length), fit="cover"), steps(Image.fromarray(image))
        )
        tensor = torch.from_numpy(image).permute(2, 0, 1).contiguous()
        ours = sv.resize(
            [tensor.permute(1, 2, 0)],
            (length, length),
            like="torch",
            fit="cover",
            channels_first=True,
        )
        np.testing.assert_array_equal(ours[0], steps(tensor))


def photograph():
    from matplotlib import cbook

    return Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))


@pytest.mark.parametrize(("backend", "like"), [("pil", "pillow"), ("torchvision", "torch")])
def test_a_real_processors_pixels_and_a_real_models_logits(backend, like):
    name, photo = "facebook/dinov2-small", photograph()
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend=backend)
    # The shorter side becomes 256, and the middle 224 are kept.
    _, _, height, width = sv.placement(photo.size[::-1], (256, 256), "cover")
    keywords = dict(like=like, fit=(-((height - 224) // 2), -((width - 224) // 2), height, width))
    pixels = processor(photo, do_rescale=False, do_normalize=False)["pixel_values"]
    ours = sv.resize(photo, (224, 224), "bicubic", channels_first=True, **keywords)
    np.testing.assert_array_equal(ours, pixels[0])

    name = "microsoft/resnet-50"
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend=backend)
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    mean, std = np.float32(processor.image_mean), np.float32(processor.image_std)
    batch = sv.resize(
        [photo],
        (224, 224),
        "bicubic",
        channels_first=True,
        dtype="float32",
        scale=1 / (255 * std),
        bias=-mean / std,
        **keywords,
    )
    with torch.no_grad():
        ours, theirs = (
            model(batch.torch()).logits,
            model(**processor(photo, return_tensors="pt")).logits,
        )
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)
    assert "uniform" in model.config.id2label[int(ours.argmax())]


def known_formats():
    for name in sorted(av.video.format.names):
        try:
            sv.frame(av.VideoFrame(8, 8, name))
        except (sv.LayoutError, av.FFmpegError, ValueError):
            continue
        yield name


def test_every_format_of_ffmpegs_that_is_known_has_its_colours(rng):
    # Blocks of one colour, in the middle of which it makes no difference how chroma is spread.
    blocks = rng.integers(0, 256, (3, 5, 3), "u1")
    source = av.VideoFrame.from_ndarray(blocks.repeat(32, 0).repeat(32, 1)[:93, :157])
    checked = []
    for name in known_formats():
        try:
            frame = source.reformat(format=name)
            theirs = frame.to_ndarray(format="rgb24", interpolation="POINT")
        except av.FFmpegError:
            continue
        ours = sv.frame(frame).copy().numpy()
        assert ours.shape == (93, 157, 3), name
        assert abs(ours.astype(int) - theirs)[16::32, 16::32].max() <= 3, name
        checked.append(name)
    assert len(checked) > 130 and {"nv12", "p010le", "yuyv422", "gbrp", "bgra", "gray"} <= set(
        checked
    )


@pytest.mark.parametrize(
    ("colorspace", "matrix"), [(1, "bt709"), (2, "bt601"), (6, "bt601"), (9, "bt2020")]
)
@pytest.mark.parametrize(
    ("color_range", "range_name"), [(0, "limited"), (1, "limited"), (2, "full")]
)
def test_a_frames_tags_are_followed(rng, colorspace, matrix, color_range, range_name):
    frame = av.VideoFrame.from_ndarray(rng.integers(60, 200, (3, 20, 50), "u1"), "yuv444p")
    frame.colorspace, frame.color_range = colorspace, color_range
    ours = sv.frame(frame)
    assert ours.encoding == f"yuv444p {matrix} {range_name}"
    assert abs(ours.copy().numpy().astype(int) - frame.to_ndarray(format="rgb24")).max() <= 1
    assert sv.frame(frame, matrix="fcc", full_range=False).encoding == "yuv444p fcc limited"
    frame.colorspace = 8
    with pytest.raises(sv.LayoutError, match="matrix="):
        sv.frame(frame)


@pytest.mark.parametrize("name", ["yuv420p", "bgr24"])
def test_a_frame_is_kept_alive_and_may_be_upside_down(rng, name):
    frame, graph = (
        av.VideoFrame.from_ndarray(noise(rng, (32, 54, 3))).reformat(format=name),
        av.filter.Graph(),
    )
    source = graph.add_buffer(width=54, height=32, format=name, time_base=Fraction(1, 25))
    graph.link_nodes(source, graph.add("vflip"), graph.add("buffersink")).configure()
    graph.vpush(frame)
    flipped = graph.vpull()
    assert flipped.planes[0].line_size < 0
    expected, ours = sv.frame(frame).copy()[::-1], sv.frame(flipped)
    del frame, graph, source, flipped
    gc.collect()
    others = [
        av.VideoFrame.from_ndarray(noise(rng, (32, 54, 3))).reformat(format=name) for _ in range(9)
    ]
    np.testing.assert_array_equal(ours.copy(), expected, str(others))


def test_a_frame_that_was_not_wrapped_names_the_call_that_does_it():
    frame = av.VideoFrame(32, 32, "yuv420p")
    for images in (frame, [frame]):
        with pytest.raises(sv.DTypeError, match=r"sv\.frame"):
            sv.resize(images, (8, 8))
