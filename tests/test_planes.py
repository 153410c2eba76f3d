"""Plane layouts. tests/interop checks them against FFmpeg's."""

import numpy as np
import pytest

import strideview as sv

FRAME = sv.zeros(1 << 21, "uint8")


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (
            ("YUV420P", 704, 576, 768),
            [((576, 704), 768, 0), ((288, 352), 384, 442368), ((288, 352), 384, 552960)],
        ),
        (("rgb", 854, 480, 2688), [((480, 854, 3), 2688, 0)]),
        (("i420", 5, 3), [((3, 5), 5, 0), ((2, 3), 3, 15), ((2, 3), 3, 21)]),
        (("nv12", 5, 3, 5), [((3, 5), 5, 0), ((2, 3, 2), 6, 15)]),
        (("nv12", 4, 2, [8, 16], [100, 0]), [((2, 4), 8, 100), ((1, 2, 2), 16, 0)]),
        (("nv16", 4, 3, 8), [((3, 4), 8, 0), ((3, 2, 2), 8, 24)]),
        (("nv24", 4, 3, 8), [((3, 4), 8, 0), ((3, 4, 2), 16, 24)]),
        (("p010", 4, 2, 64), [((2, 4), 64, 0), ((1, 2, 2), 64, 128)]),
        (("yuyv", 3, 2), [((2, 4, 2), 8, 0)]),
    ],
)
def test_planes_are_cropped_views(args, expected):
    planes = sv.planes(FRAME, *args)
    assert [(plane.shape, plane.strides[0], plane.offset) for plane in planes] == expected
    assert all(plane.memory == FRAME.memory and not plane.readonly for plane in planes)


def test_the_last_row_needs_no_padding():
    assert sv.planes(bytes(range(10)), "gray", 2, 2, 8)[0].tolist() == [[0, 1], [8, 9]]


@pytest.mark.parametrize(
    ("args", "why"),
    [
        (("rgb565le", 2, 2), "rgb565le.*nv12"),
        (("nv12be", 2, 2), "unknown"),
        (("gray", 4, 2, -3), "pitch cannot be -3"),
        (("gray", 4, 3, -4, [4]), "before"),
        (("rgb", 854, 480, 854), "2562 bytes.*854"),
        (("nv12", 1920, 1080), "needs 3110400 bytes"),
        (("nv12", 2, 2, [2, 2, 2]), "2 planes"),
        (("nv12", 2, 2, None, [0]), "1 offsets"),
        (("rgba", 2**62, 2**62), "pitch"),
        (("gray", -1, 2), "-1"),
    ],
)
def test_a_frame_that_does_not_fit_is_refused(args, why):
    with pytest.raises(sv.LayoutError, match=why):
        sv.planes(FRAME, *args)


def test_a_negative_pitch_reads_each_plane_from_its_last_row_up():
    data = np.arange(48, dtype="u1")
    upright = sv.planes(data, "yuv420p", 6, 4, pitch=8)
    flipped = sv.planes(data, "yuv420p", 6, 4, pitch=-8)
    assert [p.layout for p in flipped] == [p[::-1].layout for p in upright]
    given = sv.planes(data, "yuv420p", 6, 4, [-8, 4, -4], offsets=[24, 32, 44])
    assert [p.layout for p in given] == [flipped[0].layout, upright[1].layout, flipped[2].layout]
