"""The pictures that notebooks show."""

import re
from xml.etree import ElementTree

import numpy as np
from support import byte_set

import strideview as sv


def painted(thing, pitch):
    """For each of the four colours, the bytes that have it."""
    paths = ElementTree.fromstring(thing._repr_svg_()).findall(".//{*}path")
    runs = [re.findall(r"M(\d+) (\d+)h(\d+)", path.get("d")) for path in paths]
    return [
        {int(y) * pitch + int(x) + i for x, y, n in each for i in range(int(n))} for each in runs
    ]


def test_a_view_and_an_overlap_paint_exactly_their_bytes():
    image = sv.zeros((12, 20), "int16")
    a, b = image[2:9, ::-3], image[5:, 4:11].T
    first, second = ({at - image.data_ptr for at in byte_set(view)} for view in (a, b))
    assert painted(a, 40) == [set(range(480)) - first, first, set(), set()]
    assert painted(sv.overlap(a, b), 40)[1:] == [first - second, second - first, first & second]


def test_pictures_are_small_escaped_and_read_nothing():
    vast = np.lib.stride_tricks.as_strided(np.zeros(1, "u1"), (1 << 30, 1 << 20), (1 << 30, 3))
    closed = sv.zeros(3, [("<script>&", "u1")]).map()
    closed.unmap()
    for view in (sv.view(vast), closed, sv.zeros(0), sv.zeros(()), sv.zeros((2, 64), "q4_0")):
        picture = view._repr_svg_()
        assert len(picture) < 80_000 and "<script" not in picture
        assert str(view.shape) in "".join(ElementTree.fromstring(picture).itertext())
