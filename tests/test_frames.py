"""`frame`, and `Encoded` as a source. tests/interop checks the formats against FFmpeg."""

import copy
import functools
import os
import pickle

import numpy as np
import pytest
from images import LUMA, formula, laid_out, random_frame, side
from support import CONTEXT, child, python, random_slice, run, scattered, twin

import strideview as sv

# Each with its samples' bits, and how far up their word they lie.
YUV = {
    **dict.fromkeys(["nv12", "nv21", "nv16", "nv24", "nv42", "yuva420p"], (8, 0)),
    **{f"yuv{chroma}p": (8, 0) for chroma in (420, 422, 444, 440, 411, 410)},
    **dict.fromkeys(["yuyv422", "uyvy422", "yvyu422", "vuya", "ayuv", "uyva", "vyu444"], (8, 0)),
    **dict.fromkeys(["yuv420p10le", "yuv444p10le", "yuv422p10be", "nv20le"], (10, 0)),
    **dict.fromkeys(["p010le", "p010be", "p410le", "y210le"], (10, 6)),
    "yuv420p12le": (12, 0),
    "xv36le": (12, 4),
    "yuv444p16le": (16, 0),
    "p016le": (16, 0),
}
PACKED = {"yuyv422": "yuyv", "y210le": "yuyv", "uyvy422": "uyvy", "yvyu422": "yvyu"}
PACKED |= {"vuya": "vuya", "ayuv": "ayuv", "uyva": "uyva", "xv36le": "uyva", "vyu444": "vyu"}


def components(format, planes):
    if order := PACKED.get(format):
        groups = planes[0].reshape(len(planes[0]), -1, len(order))
        picks = [[i for i, own in enumerate(order) if own == letter] for letter in "yuv"]
        return [groups[..., pick].reshape(len(groups), -1) for pick in picks]
    if len(planes) == 2:
        u, v = planes[1].transpose(2, 0, 1)[:: -1 if format in ("nv21", "nv42") else 1]
        return planes[0], u, v
    return planes[:3]


def random_planes(rng, format, height, width):
    bits, shift = YUV[format]
    data = np.zeros(8 * (height + 3) * (width + 3), "u1")
    planes = [np.asarray(plane) for plane in sv.planes(data, format, width, height)]
    for plane in planes:
        plane[...] = rng.integers(0, 2**bits, plane.shape) << shift
    return planes


@pytest.mark.parametrize("format", YUV)
def test_random_frames_are_within_one_of_the_formula_and_equal_in_every_crop(rng, format):
    bits, shift = YUV[format]
    shared = [
        np.divide(16, it.shape) for it in components(format, random_planes(rng, format, 16, 16))
    ]
    for _ in range(8):
        planes = random_planes(rng, format, int(rng.integers(1, 12)), side(rng))
        matrix, full_range = str(rng.choice(list(LUMA))), bool(rng.integers(2))
        height, width = planes[0].shape[:2]
        samples = [
            (it >> shift)[np.arange(height) // int(down)][:, np.arange(width) // int(across)]
            for it, (down, across) in zip(components(format, planes), shared, strict=True)
        ]
        whole = sv.frame(planes, format, matrix=matrix, full_range=full_range).copy().numpy()
        assert abs(whole - formula(*samples, bits, matrix, full_range)).max() < 0.7
        backwards = [it[..., ::-1].copy()[..., ::-1] for it in planes]
        for own in (planes, backwards, [laid_out(rng, plane) for plane in planes]):
            frame = sv.frame(own, format, matrix=matrix, full_range=full_range)
            for _ in range(4):
                crop = np.s_[rng.integers(height) :, rng.integers(width) : rng.integers(width + 9)]
                np.testing.assert_array_equal(frame[crop].copy(), whole[crop])


@pytest.mark.parametrize("matrix", LUMA)
@pytest.mark.parametrize("full_range", [False, True])
def test_the_whole_cube_of_codes_is_within_one_and_greys_are_grey(matrix, full_range):
    codes = np.r_[0:256:3, 16, 128, 235, 240].astype("u1")
    planes = [it.reshape(len(codes), -1) for it in np.meshgrid(codes, codes, codes)]
    rgb = sv.frame(planes, "yuv444p", matrix=matrix, full_range=full_range).copy().numpy()
    assert abs(rgb - formula(*planes, 8, matrix, full_range)).max() < 0.7
    greys = rgb[(planes[1] == 128) & (planes[2] == 128)]
    assert (greys == greys[:, :1]).all() and {0, 255} <= set(greys[:, 0])


def test_random_selections_are_those_of_the_decoded_array(rng):
    for _ in range(300):
        ours = random_frame(rng, side(rng), side(rng), str(rng.choice(["nv12", "yuv420p"])))
        theirs = ours.copy().numpy()
        for _ in range(rng.integers(1, 4)):
            if rng.random() < 0.4:
                axes = rng.permutation(theirs.ndim).tolist()
                ours, theirs = ours.transpose(axes), theirs.transpose(axes)
                continue
            kinds = [lambda n: random_slice(rng, n)] * 5 + [
                lambda n: np.s_[:: int(rng.integers(60, 90))]
            ]
            kinds += [lambda n: int(rng.integers(n)) if n else np.s_[:]]
            index = [kinds[rng.integers(len(kinds))](n) for n in theirs.shape]
            index = (*index, ...) if rng.random() < 0.8 else (None, *index, ...)
            ours, theirs = ours[index], theirs[index]
        assert type(ours) is sv.Encoded and (ours.shape, ours.size) == (theirs.shape, theirs.size)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(ours)).copy(), theirs)
        memory, out = scattered(rng, (2, *theirs.shape), rng.choice(["u1", "u1", "i2", "f4"]))
        expected, same = twin(memory, out)
        same[...] = theirs
        sv.copyto(out, ours)
        np.testing.assert_array_equal(memory, expected)


@pytest.mark.skipif("STRIDEVIEW_SIMD" in os.environ, reason="it sets the variable itself")
def test_every_instruction_set_gives_the_same_bits_and_reads_only_the_planes():
    code = """
        import hashlib, images
        rng, digest = np.random.default_rng(1), hashlib.sha256()
        for format in "nv12 yuv420p yuv444p yuyv422 p010le yuv420p10le gbrp yuv411p".split():
            for width in (1, 2, 15, 31, 32, 33, 64, 67, 130):
                shapes = sv.planes(bytes(9999), format, width, 3)
                planes = [images.guarded(rng, it.shape, it.numpy().dtype) for it in shapes]
                frame = sv.frame(planes, format, matrix="bt601")
                for part in (frame, frame[:, 1:], frame[..., ::-1]):
                    digest.update(part.copy().tobytes())
        print(digest.hexdigest())
    """
    assert len({run(code, STRIDEVIEW_SIMD=simd) for simd in ("scalar", "sse2", "avx2", "")}) == 1


@pytest.mark.parametrize(
    ("format", "channels"),
    {
        "rgb24": "012",
        "bgr24": "210",
        "rgba": "012",
        "bgra": "210",
        "argb": "123",
        "abgr": "321",
    }.items(),
)
def test_where_strides_give_rgb_it_is_a_view(rng, format, channels):
    pixels = rng.integers(0, 256, (5, 7, 3 if "24" in format else 4), "u1")
    frame = sv.frame(pixels, format)
    assert type(frame) is sv.View and sv.shares_memory(frame, pixels)
    np.testing.assert_array_equal(frame, pixels[..., [int(i) for i in channels]])


def test_grey_planar_and_deep_rgb_give_bytes(rng):
    grey = rng.integers(0, 256, (5, 40), "u1")
    assert type(sv.frame([grey], "gray")) is sv.View
    np.testing.assert_array_equal(sv.frame([grey], "gray"), np.dstack([grey] * 3))
    for format, dtype, bits in [("gbrp", "u1", 8), ("gbrp10le", "u2", 10), ("gbrp16be", ">u2", 16)]:
        green, blue, red = planes = rng.integers(0, 2**bits, (3, 5, 40)).astype(dtype)
        expected = np.dstack([red, green, blue]) / (2**bits - 1) * 255
        assert abs(sv.frame(list(planes), format).copy().numpy() - expected).max() < 0.6
    for format, dtype, shape in [
        ("rgb48le", "u2", (3,)),
        ("rgb96be", ">u4", (3,)),
        ("gray32le", "u4", ()),
    ]:
        top = np.iinfo(dtype).max
        pixels = rng.integers(0, top, (5, 40, *shape)).astype(dtype)
        assert (
            abs(sv.frame(pixels, format).copy().numpy() - np.atleast_3d(pixels) / top * 255).max()
            < 0.6
        )


@pytest.mark.parametrize("size", [(6, 10), (360, 642)])
def test_it_is_a_source_of_every_batch_and_of_save(rng, size, tmp_path):
    a, b = random_frame(rng, *size), random_frame(rng, *size, "yuyv422")
    x, y, order = a.copy().numpy(), b.copy().numpy(), rng.integers(0, 3, (2, 5))
    scaled, widths = {"dtype": "f4", "scale": [1, 2, 3], "bias": 0.5}, [(2, 1), (0, 3), (0, 0)]
    assigned = sv.zeros((3, *x.shape[1:]), "u1")
    assigned[[2, 0]] = a[:2]
    sv.save(tmp_path / "a.safetensors", {"a": a, "t": b.T[::-1]})
    sv.save(tmp_path / "a.npz", {"b": b})
    saved = sv.load(tmp_path / "a.safetensors")
    for ours, theirs in [
        *((sv.stack([a, y, b, a], axis), np.stack([x, y, y, x], axis)) for axis in range(4)),
        *((sv.concatenate([y, a], axis), np.concatenate([y, x], axis)) for axis in (0, 1, 2, None)),
        *((sv.take(a, order, axis), x.take(order, axis)) for axis in range(3)),
        *((sv.pad(a, widths, mode), np.pad(x, widths, mode)) for mode in ("constant", "reflect")),
        (sv.pad(a, widths, "wrap", **scaled), np.pad(x, widths, "wrap") * [1, 2, 3] + 0.5),
        (sv.stack([a, b], **scaled), np.stack([x, y]) * [1, 2, 3] + 0.5),
        (sv.stack([a[:2, 1:], b], pad=0)[0], np.pad(x[:2, 1:], [(0, size[0] - 2), (0, 1), (0, 0)])),
        (sv.stack([x], dtype="f4", scale=b), [x * y.astype("f4")]),
        (sv.stack(a[:3]), x[:3]),
        (
            sv.collate([{"x": a}, {"x": b}], {"x": {"axes": (2, 0, 1)}})["x"][1],
            y.transpose(2, 0, 1),
        ),
        (sv.ascontiguousarray(a.T), x.T),
        (a.copy("F", dtype="f2", memory="shared"), x),
        (assigned[::2], x[1::-1]),
        (saved["a"], x),
        (saved["t"], y.T[::-1]),
        (sv.load(tmp_path / "a.npz")["b"], y),
    ]:
        np.testing.assert_array_equal(ours, theirs)


def test_it_may_overlap_the_output(rng):
    data = rng.integers(0, 256, 3 * 200 * 300, "u1")
    out = data.reshape(200, 300, 3)
    frame = sv.frame(sv.planes(data, "nv12", 300, 200), "nv12", matrix="bt601")
    for write in [
        lambda: sv.copyto(out, frame),
        lambda: sv.stack([frame], out=out[None]),
        lambda: (sv.take(frame, np.r_[1, 0, 2:200], 0, out=out), sv.copyto(out[:2], out[1::-1])),
        lambda: sv.resize(frame, out=out),
    ]:
        expected = frame.copy().numpy()
        write()
        np.testing.assert_array_equal(out, expected)


def test_it_leases_its_parts_and_exports_nothing(rng, tmp_path):
    frame = random_frame(rng, 4, 6)
    assert repr(frame) == "<strideview.Encoded uint8 (4, 6, 3), nv12 bt709 limited>"
    assert {name: part.shape for name, part in frame.parts.items()} == {
        "y": (4, 6),
        "uv": (2, 3, 2),
    }
    uses = [
        frame.copy,
        lambda: sv.copyto(np.empty(frame.shape), frame),
        lambda: sv.stack([frame]),
        lambda: sv.take(frame, [0], 0),
        lambda: sv.pad(frame, 1),
        lambda: sv.resize(frame, (2, 2)),
        lambda: sv.save(tmp_path / "a.safetensors", {"a": frame}),
    ]
    for use in uses:
        with frame.parts["uv"].map("w"), pytest.raises(sv.AliasError):
            use()
        with frame.parts["uv"].map("r"):
            use()
    for export in (np.asarray, np.array, sv.view, np.from_dlpack):
        with pytest.raises(sv.NeedsCopyError, match="copy"):
            export(frame)
    with pytest.raises(sv.ReadOnlyError):
        sv.copyto(frame, 0)
    with frame.parts["y"].map("r") as window:
        inside = sv.frame([window, frame.parts["uv"]], "nv12", matrix="bt709")
        np.testing.assert_array_equal(inside.copy(), frame.copy())
    with pytest.raises(sv.ClosedError):
        inside.copy()


def _echo(inbox, outbox):
    frame = inbox.get(timeout=60)
    if not frame.parts["y"].readonly:
        frame.parts["y"][0, 0] = 77
    outbox.put((frame, frame.copy()))


@pytest.mark.parametrize("memory", ["heap", "shared"])
def test_it_travels_as_its_parts_do(rng, memory):
    frame = random_frame(rng, 20, 30, memory=memory)[3:, ::-1].transpose(2, 0, 1)
    frame.parts["y"][0, 0] = 0
    inbox, outbox = CONTEXT.Queue(), sv.Queue()
    with child(_echo, inbox, outbox), sv.Topic() as topic, topic.subscribe() as frames:
        inbox.put(frame)
        topic.publish({"frame": frame})
        back, pixels = outbox.get(timeout=60)
        for other in (
            back.copy(),
            pixels,
            frames.get()["frame"].copy(),
            copy.deepcopy(frame).copy(),
        ):
            np.testing.assert_array_equal(other, frame.copy())
    assert back.encoding == frame.encoding and (frame.parts["y"][0, 0] == 77) == (
        memory == "shared"
    )


def test_a_stored_pickle_loads_and_one_that_lies_is_refused():
    restore = functools.partial(
        sv._pickling.restore, 1, "encoded", "nv12 bt601 limited", sv.DType("u1")
    )
    parts = {"y": sv.view(np.uint8([[16, 235]])), "uv": sv.view(np.uint8([[[128] * 2]]))}
    whole = [(0, 1, None), (1, -1, 0), (0, 1, 1)]
    pixels = restore(parts, (2, 3), whole)
    assert pixels.copy().tolist() == [[255] * 3, [0] * 3]
    for shape, selection in [
        ((3, 3), whole),
        ((2, 3), whole[1:]),
        ((2, 2), [*whole[:2], (0, 1, 0)]),
    ]:
        with pytest.raises(sv.FormatError, match="no such part"):
            restore(parts, shape, selection)


Y, UV = np.zeros((4, 6), "u1"), np.zeros((2, 3, 2), "u1")


@pytest.mark.parametrize(
    ("planes", "format", "error", "words"),
    [
        (
            [Y, UV[:1]],
            "nv12",
            sv.LayoutError,
            r"plane 1 of 6 x 4 nv12 .* \(2, 3, 2\), not \(1, 3, 2\)",
        ),
        ([Y, Y[:2]], "nv12", sv.LayoutError, "plane 1"),
        ([Y], "nv12", sv.LayoutError, "2 planes, not 1"),
        ([], "gray", sv.LayoutError, "1 planes, not 0"),
        ([Y.ravel(), UV], "nv12", sv.LayoutError, "plane 0"),
        ([Y, UV], "p010le", sv.DTypeError, "uint16, not uint8"),
        ([np.zeros((2, 3, 2), "u1")], "yuyv422", sv.LayoutError, "plane 0"),
        ([Y], "rgb24", sv.LayoutError, "plane 0"),
        ([Y], "bayer_rggb8", sv.LayoutError, "not YUV, RGB or grey"),
        ([Y.astype("f4")], "grayf32le", sv.LayoutError, "integer samples"),
        ([Y, UV], "nv13", sv.LayoutError, "unknown pixel format"),
        ([Y, UV], None, TypeError, "format"),
    ],
)
def test_planes_that_disagree_are_refused(planes, format, error, words):
    with pytest.raises(error, match=words):
        sv.frame(planes, format, matrix="bt601")


def test_bare_yuv_needs_a_matrix_and_yuvj_is_full_range():
    with pytest.raises(TypeError, match="matrix="):
        sv.frame([Y, UV], "nv12")
    with pytest.raises(sv.LayoutError, match="bt601, bt709"):
        sv.frame([Y, UV], "nv12", matrix="srgb")
    assert sv.frame([Y] * 3, "yuvj444p", matrix="bt601").encoding == "yuvj444p bt601 full"
    assert python("-c", "import sys, strideview; print('av' in sys.modules)") == "False"


def test_an_encoded_array_says_how_to_get_what_only_a_view_has():
    frame = sv.frame(sv.planes(bytes(6), "nv12", 2, 2), "nv12", matrix="bt709")
    with pytest.raises(AttributeError, match=r"\.copy\(\)\.torch\(\)"):
        frame.torch()
    assert not hasattr(frame, "strides")
