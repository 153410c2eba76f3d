"""`resize`, with Pillow as the oracle. tests/interop has PyTorch and OpenCV."""

import os

import ml_dtypes
import numpy as np
import pytest
from images import (
    METHODS,
    RESAMPLINGS,
    laid_out,
    like_pillow,
    noise,
    pasted,
    random_box,
    random_frame,
    side,
    sizes,
)
from support import run, scattered, twin

import strideview as sv


@pytest.mark.parametrize("method", METHODS["pillow"])
def test_random_images_have_pillows_bits(rng, method):
    for _ in range(150):
        own, size = sizes(rng)
        image = noise(
            rng, own + [(), (1,), (2,), (3,), (3,), (3,), (4,), (5,), (6,)][rng.integers(9)]
        )
        box, fill = (
            random_box(rng, size) if rng.random() < 0.3 else (0, 0, *size),
            int(rng.integers(256)),
        )
        expected = pasted(like_pillow(image, box[2:], method), size, box, fill)
        np.testing.assert_array_equal(
            sv.resize(laid_out(rng, image), size, method, fit=box, fill=fill), expected
        )


@pytest.mark.parametrize(("like", "method"), RESAMPLINGS)
def test_random_batches_equal_their_images_resized_and_then_stacked(rng, like, method):
    for _ in range(25):
        size, channels, first = (
            (side(rng), side(rng)),
            int(rng.choice([1, 3, 3, 4, 7])),
            rng.random() < 0.5,
        )
        images = [noise(rng, (side(rng), side(rng), channels)) for _ in range(rng.integers(1, 5))]
        sources = [laid_out(rng, image) for image in images]
        if channels == 3:
            frame = random_frame(rng, side(rng) + 1, side(rng) + 1)[1:, 1:][
                :: rng.choice([1, -1]), :: rng.choice([1, -1])
            ]
            sources.append(frame.transpose(1, 0, 2) if rng.random() < 0.3 else frame)
            images.append(sources[-1].copy().numpy())
        fit = [[random_box(rng, size) for _ in images], "stretch", "contain", "cover"][
            rng.integers(4)
        ]
        boxes = (
            fit
            if isinstance(fit, list)
            else [sv.placement(it.shape[:2], size, fit) for it in images]
        )
        if max(box[2] * box[3] for box in boxes) > 2e6:
            continue
        fill, dtype = rng.integers(0, 256, channels), str(rng.choice(["u1", "f4", "f2"]))
        expected = np.stack(
            [
                pasted(sv.resize(it, box[2:], method, like=like).numpy(), size, box, fill)
                for it, box in zip(images, boxes, strict=True)
            ]
        )
        factors = (
            {}
            if dtype == "u1"
            else dict(zip(["scale", "bias"], rng.random((2, channels), "f4"), strict=True))
        )
        expected = expected * factors.get("scale", 1) + factors.get("bias", 0)
        expected = expected.transpose(0, 3, 1, 2) if first else expected
        memory, out = scattered(rng, expected.shape, dtype)
        wanted, same = twin(memory, out)
        same[...] = expected
        keywords = dict(like=like, fit=fit, fill=fill, channels_first=first, **factors)
        sv.resize(sources, None, method, out=out, **keywords)
        np.testing.assert_array_equal(memory, wanted)
        np.testing.assert_array_equal(
            sv.resize(sources, size, method, dtype=dtype, **keywords), same
        )


@pytest.mark.parametrize("method", ["nearest", "bilinear", "lanczos"])
@pytest.mark.parametrize(
    ("own", "size"),
    [
        ((1080, 1920), (784, 784)),
        ((1600, 700), (333, 500)),
        ((90, 70), (1000, 1300)),
        ((2500, 900), (2, 1100)),
    ],
)
def test_large_images_are_cut_among_threads_with_the_same_bits(rng, method, own, size):
    frame = random_frame(rng, *own)
    image = frame.copy().numpy()
    expected = like_pillow(image, size, method)
    for source in (frame, image, np.rot90(np.rot90(image).copy(), -1)):
        np.testing.assert_array_equal(sv.resize(source, size, method), expected)


@pytest.mark.skipif("STRIDEVIEW_SIMD" in os.environ, reason="it sets the variable itself")
def test_every_instruction_set_gives_the_same_bits_and_stays_inside_the_image():
    code = """
        import hashlib, images
        rng, digest = np.random.default_rng(1), hashlib.sha256()
        def small():
            return (np.minimum(it, 90).tolist() for it in images.sizes(rng))
        cases = [(*resampling, *small()) for resampling in images.RESAMPLINGS * 25]
        # The ratio decides how many bytes a load serves, and the width how a row ends.
        for ratio in np.geomspace(0.3, 12, 300):
            width, method = int(rng.integers(1, 120)), rng.choice(["nearest", "bilinear"])
            cases.append(("opencv", method, (3, int(width * ratio) + 1), (4, width)))
        for like, method, own, size in cases:
            channels, dtype = int(rng.integers(1, 5)), rng.choice(["u1"] * 5 + ["u2"])
            image = images.guarded(rng, (*own, channels), dtype)
            image = np.flip(image, [axis for axis in range(3) if rng.random() < 0.3])
            out = images.guarded(rng, (*size, channels), dtype)
            digest.update(sv.resize(image, None, method, like=like, out=out).tobytes())
        print(digest.hexdigest())
    """
    assert len({run(code, STRIDEVIEW_SIMD=simd) for simd in ("scalar", "sse2", "avx2", "")}) == 1


@pytest.mark.parametrize("method", METHODS["pillow"][1:])
@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", ml_dtypes.bfloat16, "u2", ">u2"])
def test_floats_and_words_use_the_same_taps(rng, method, dtype):
    is_word = np.dtype(dtype).kind == "u"
    for _ in range(12):
        own, size = sizes(rng)
        image = (
            noise(rng, (*own, rng.integers(1, 6)), "f4") * (257 if is_word else 1 / 255)
        ).astype(dtype)
        ours = sv.resize(laid_out(rng, image), size, method).numpy()
        theirs = like_pillow(image.astype("f4"), size, method)
        assert ours.dtype == np.dtype(dtype).newbyteorder("=")
        if is_word:
            assert abs(ours - theirs.clip(0, 65535)).max() < 0.8
        else:
            assert abs(ours.astype("f4") - theirs).max() < max(2e-5, ml_dtypes.finfo(dtype).eps)
        # It is rounded to its own type before it is cast.
        np.testing.assert_array_equal(sv.resize(image, size, method, dtype="f8"), ours.astype("f8"))


@pytest.mark.parametrize(
    "dtype", ["?", "i2", ">i4", "i8", "c16", "S5", "M8[s]", np.dtype("u1,f4", align=True)]
)
def test_nearest_takes_any_type(rng, dtype):
    for _ in range(10):
        own, size = sizes(rng)
        numbers = np.arange(np.prod(own), dtype="i4").reshape(own)
        image = noise(rng, (*own, rng.integers(1, 4)), dtype)
        expected = image.reshape(-1, image.shape[2])[like_pillow(numbers, size, "nearest")]
        np.testing.assert_array_equal(sv.resize(laid_out(rng, image), size, "nearest"), expected)


@pytest.mark.parametrize("method", ["bicubic", "lanczos"])
def test_sums_of_a_hundred_thousand_taps_do_not_overflow(method):
    image = np.full((33, 2**18), 255, "u1")
    for own, size in [(image[:1], (1, 8)), (image.T, (8, 33))]:
        np.testing.assert_array_equal(sv.resize(own, size, method), like_pillow(own, size, method))


def test_thousands_of_channels(rng):
    image = noise(rng, (3, 4, 5000))
    np.testing.assert_array_equal(
        sv.resize(image, (6, 8), "nearest"), image.repeat(2, 0).repeat(2, 1)
    )
    np.testing.assert_allclose(
        sv.resize(image.astype("f4"), (1, 1), "box")[0, 0], image.mean((0, 1)), 1e-5
    )


def test_shapes_follow_the_images(rng):
    grey, batch = noise(rng, (5, 7)), noise(rng, (2, 5, 7, 3))
    for images, last, first in [
        (grey, (3, 4), (1, 3, 4)),
        ([grey, grey.T], (2, 3, 4), (2, 1, 3, 4)),
        (batch[0], (3, 4, 3), (3, 3, 4)),
        (batch, (2, 3, 4, 3), (2, 3, 3, 4)),
    ]:
        assert sv.resize(images, (3, 4)).shape == last
        assert sv.resize(images, out=np.empty(first, "f4"), channels_first=True).shape == first
    np.testing.assert_array_equal(sv.resize(batch, (3, 4)), sv.resize(list(batch), (3, 4)))
    mixed = sv.resize([grey, grey * np.float32(0.5), grey], (3, 4), fit="contain", fill=7)
    assert mixed.dtype == "float32" and mixed[0].tolist() == mixed[2].tolist() != mixed[1].tolist()
    # Three values go with the channels, though the rows are three long too.
    ours = sv.resize(
        batch[0], (3, 3), channels_first=True, dtype="f4", scale=[1, 0, 0], bias=[0, 1, 2]
    )
    assert ours[1:].tolist() == [[[1] * 3] * 3, [[2] * 3] * 3]


def test_an_image_may_be_resized_over_itself(rng):
    image = noise(rng, (300, 400, 3))
    expected = sv.resize(image[100:200, 100:300], (300, 400))
    sv.resize(image[100:200, 100:300], out=image)
    np.testing.assert_array_equal(image, expected)


def test_placements():
    assert sv.placement((1080, 1920), (640, 640), "contain") == (140, 0, 360, 640)
    assert sv.placement((375, 500), (225, 224), "contain") == (28, 0, 168, 224)
    assert sv.placement((1, 5000), (64, 64), "contain") == (31, 0, 1, 64)
    assert sv.placement((375, 500), (224, 224), "cover") == (0, -37, 224, 298)
    assert sv.placement((5, 5), (2, 3), "stretch") == (0, 0, 2, 3)
    assert sv.placement((5, 5), (2, 3), np.array([-1, 2, 3, 4])) == (-1, 2, 3, 4)


IMAGE = np.zeros((4, 6, 3), "u1")


@pytest.mark.parametrize(
    ("images", "keywords", "error", "words"),
    [
        ([IMAGE, IMAGE[:0]], {}, sv.LayoutError, "image 1: it is empty"),
        ([IMAGE, IMAGE[..., :2]], {}, sv.LayoutError, "image 1: .* other channels"),
        ([IMAGE, IMAGE[0, 0]], {}, sv.LayoutError, "image 1: its shape"),
        ([], {}, sv.LayoutError, "at least one image"),
        (
            [IMAGE, np.broadcast_to(IMAGE[:1], (2**20 + 1, 6, 3))],
            {},
            sv.LayoutError,
            "image 1: .* 1048576",
        ),
        ([IMAGE, IMAGE.astype("i4")], {}, sv.DTypeError, "image 1: .*nearest"),
        ([IMAGE, IMAGE.astype("f4")], {}, sv.DTypeError, "image 1: .*casting"),
        (None, {"method": "lanczos", "like": "torch"}, sv.LayoutError, "not lanczos"),
        (None, {"method": "bicubic", "like": "opencv"}, sv.LayoutError, "not bicubic"),
        (None, {"method": "linear"}, sv.LayoutError, "nearest, box, bilinear"),
        (None, {"like": "PIL"}, sv.LayoutError, "pillow, torch, opencv"),
        (None, {"size": (0, 5)}, sv.LayoutError, "size"),
        (None, {"size": (-1, 5)}, sv.LayoutError, "size"),
        (None, {"size": (2**62, 2**70)}, sv.LayoutError, "size"),
        (None, {"size": 5}, sv.LayoutError, "height, width"),
        (None, {"size": (5, 6)}, sv.LayoutError, "out has shape"),
        (None, {"fit": "fill"}, sv.LayoutError, "contain"),
        (None, {"fit": (0, 0, 0, 3)}, sv.LayoutError, "box"),
        (None, {"fit": (0, 0, -2, 3)}, sv.LayoutError, "box"),
        (None, {"fit": (0, 0, 2**40, 3)}, sv.LayoutError, "box"),
        (None, {"fit": (-(2**63), 0, 2, 3)}, sv.LayoutError, "box"),
        (None, {"fit": [(0, 0, 2, 3)] * 3}, sv.LayoutError, "3 boxes for 2 images"),
        (None, {"fit": [(0, 0, 2, 3), (0, 0, 0, 0)]}, sv.LayoutError, "image 1: the box"),
        (None, {"fill": 256}, sv.LayoutError, "256 is not one of uint8"),
        (None, {"fill": 0.5}, sv.LayoutError, "0.5 is not one of uint8"),
        (None, {"fill": (1, 2)}, sv.LayoutError, "2 values, for 3 channels"),
        (None, {"scale": 2}, sv.DTypeError, "float"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(images, keywords, error, words):
    out = np.full((2, 5, 5, 3), 9, "u1")
    with pytest.raises(error, match=words):
        sv.resize([IMAGE, IMAGE] if images is None else images, **keywords, out=out)
    assert (out == 9).all()


def test_only_what_shows_is_computed_and_ten_thousand_crops_are_one_call(rng):
    image = noise(rng, (9, 9))
    for like, method in RESAMPLINGS[1:4]:
        ours = sv.resize(image, (4, 4), method, like=like, fit=(-(2**23), -(2**23), 2**24, 2**24))
        assert abs(ours.numpy().astype(int) - image[4, 4]).max() <= 1
    frame, corners = random_frame(rng, 200, 300), rng.integers(0, 180, (10_000, 2))
    ours = sv.resize([frame[y : y + 20, x : x + 9] for y, x in corners], (8, 4))
    for i, (y, x) in list(enumerate(corners))[::997]:
        np.testing.assert_array_equal(
            ours[i], like_pillow(frame[y : y + 20, x : x + 9].copy().numpy(), (8, 4))
        )


@pytest.mark.memory
@pytest.mark.exhaustive
def test_a_hundred_megapixels_need_a_few_rows():
    code = """
        planes = np.ones((10_000, 10_000), "u1"), np.ones((5_000, 5_000, 2), "u1")
        frame, out = sv.frame(planes, "nv12", matrix="bt709"), np.ones((3, 2000, 2000), "f4")
        sv.set_num_threads(2)
        before = probes.peak_kib()
        sv.resize(frame, None, "lanczos", out=out, channels_first=True)
        sv.resize(frame[:, :3000], (224, 224), "bicubic")
        sv.resize(frame, (2, 9000), "bicubic", like="torch")
        sv.resize(frame.transpose(1, 0, 2), (640, 640), like="opencv")
        print(probes.peak_kib() - before)
    """
    assert int(run(code)) < 24 << 10


@pytest.mark.parametrize("shape", [(3, 100, 120), (1, 28, 28), (2, 4, 30, 40)])
def test_an_image_with_its_channels_first_is_refused(shape):
    with pytest.raises(sv.LayoutError, match=r"channels first.*permute\(1, 2, 0\)"):
        sv.resize(np.zeros(shape, "u1"), (8, 8), channels_first=True)
