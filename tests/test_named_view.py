"""Named views: tiles, padding and relayout, against a position-by-position oracle."""

import numpy as np
import pytest
from axis_oracle import random_map
from support import scattered

import strideview as sv

UNTOUCHED = -1


def named(text, dtype="int32", **sizes):
    m = sv.AxisMap(text, **sizes)
    array = np.arange(m.size, dtype=dtype)
    return array, sv.NamedView(array, m)


def code(index):
    return sum(index.get(name, 0) * 100**i for i, name in enumerate("ABC")) + 1


def base_for(rng, size):
    """An array of that size with any strides, whose axes need not nest with a map's."""
    n = int(rng.choice([n for n in range(1, size + 1) if size % n == 0]))
    return scattered(rng, (n, size // n), "int32")[1]


def test_random_relayouts_write_live_and_zero_cells_and_nothing_else(rng):
    for _ in range(1200):
        sizes = {name: int(rng.integers(1, 13)) for name in "ABC"[: rng.integers(1, 4)]}
        shared = dict(list(sizes.items())[: rng.integers(1, 5)])
        to, source = random_map(rng, sizes), random_map(rng, shared)
        dst, src = base_for(rng, to.size), base_for(rng, source.size)
        dst[...] = UNTOUCHED
        src.flat = [code(cell) if isinstance(cell, dict) else -7 for cell in source.cells()]
        sv.NamedView(dst, sv.AxisMap(to.text, **sizes)).copy_from(
            sv.NamedView(src, sv.AxisMap(source.text, **sizes)), broadcast=shared != sizes
        )
        expected = [
            code({name: cell[name] for name in shared})
            if isinstance(cell, dict)
            else (0 if cell == "#{0}" else UNTOUCHED)
            for cell in to.cells()
        ]
        assert dst.ravel().tolist() == expected, (to.text, source.text, sizes)


def test_splits_that_do_not_nest_on_a_large_axis():
    n = 1001 * 1000
    array, src = named("A % 1000, A / 1000", A=n)
    out = src.read("A % 1001, A / 1001").base.numpy()
    assert (out == array.reshape(1000, -1).T.reshape(-1, 1001).T).all()


def test_ragged_tiles_match_numpys_pad_and_come_back(rng):
    image = rng.integers(1, 255, (70, 50), "uint8")
    text = "H #{0} 96 / 32, W #{0} 64 / 32, H #{0} 96 % 32, W #{0} 64 % 32"
    tiles = sv.NamedView(np.ones((3, 2, 32, 32), "uint8"), sv.AxisMap(text, H=70, W=50))
    tiles.copy_from(sv.NamedView(image, "H, W"))
    padded = np.pad(image, ((0, 26), (0, 14)))
    assert (tiles.base.numpy() == padded.reshape(3, 32, 2, 32).swapaxes(1, 2)).all()
    assert (tiles.read("H, W").view.numpy() == image).all()
    corner = tiles.tile("H #{0} 96 / 32", 2, 1).tile("W #{0} 64 / 32", 1, 1)
    assert (corner.read("H, W").view.numpy() == image[64:, 32:]).all()
    with pytest.raises(sv.NeedsCopyError, match="ragged"):
        corner.view  # noqa: B018
    with corner.map("w") as window:
        assert window.shape == (1, 1, 32, 32)


def test_a_tile_of_a_digit():
    array, whole = named("A, B", A=8, B=512)
    tile = whole.tile("B / 32", 3, 2)
    assert str(tile.axis_map) == "A, B / 32 = 2 #{!} 16, B % 32"
    assert str(whole.as_readonly().tile("B / 32", 3, 2).axis_map) == "A, B / 32 = 2 # 16, B % 32"
    assert (tile.window_base, tile.base_len, tile.axis_map.position(A=0, B=0)) == (96, 4096, 0)
    assert (tile.view.numpy() == array.reshape(8, 16, 32)[:, 3:5]).all()
    assert (tile.read().base.numpy() == tile.view.numpy()).all()
    inner = tile.tile("B / 32", 1, 1).tile("B % 32", 4, 8).tile("A", 7, 1)
    assert inner.view.numpy().ravel().tolist() == list(range(7 * 512 + 132, 7 * 512 + 140))
    with whole.tile("B / 32", 0, 3).map("w"), tile.map("w"), pytest.raises(sv.AliasError):
        whole.tile("B", 159, 2).map()
    for term, start, length in [("B / 32", 1, 2), ("B / 32", 0, 0), ("B", 0, 1), ("A, B", 0, 1)]:
        with pytest.raises(sv.LayoutError):
            tile.tile(term, start, length)


def test_random_tiles_hold_the_parents_cells_with_indices_restarted(rng):
    tiled = 0
    for _ in range(1500):
        sizes = {name: int(rng.integers(1, 13)) for name in "AB"}
        array, parent = named(random_map(rng, sizes).text, **sizes)
        for _ in range(2):
            term = str(rng.choice(str(parent.axis_map).split(", "))).split(" = ")[0]
            try:
                tile = parent.tile(term, rng.integers(3), rng.integers(1, 4))
            except sv.LayoutError:
                continue
            tiled += 1
            m, start = tile.axis_map, tile.window_base - parent.window_base
            origin, live = parent.axis_map.index(start), []
            assert sv.AxisMap(str(m), **sizes) == m
            for position in range(m.size):
                if (index := m.index(position)) is not None:
                    live.append(tile.window_base + position)
                    moved = {name: index[name] + origin[name] for name in index}
                    assert parent.axis_map.index(start + position) == moved, (parent, tile)
            before = array.copy()
            tile.copy_from(sv.NamedView(np.int32(-5), sv.AxisMap("1")), broadcast=True)
            assert np.flatnonzero(array == -5).tolist() == live
            array[...] = before
            parent = tile
    assert tiled > 500


def test_pad_and_unpad_restate_the_outermost_extent():
    base = np.arange(20)
    plain = sv.NamedView(base, sv.AxisMap("A, B", A=3, B=5))
    padded = plain.pad(4)
    assert (str(padded.axis_map), padded.unpad().axis_map) == ("A # 4, B", plain.axis_map)
    assert padded.view.layout == plain.view.layout
    for n in (2, 5, 2**62):
        with pytest.raises(sv.LayoutError, match="cannot pad"):
            plain.pad(n)
    row = padded.tile("A", 1, 1).unpad()
    assert str(row.pad(3).axis_map) == "A = 1 #{!} 3, B"
    with pytest.raises(sv.LayoutError, match="base"):
        row.pad(4)


@pytest.mark.parametrize("readonly", [False, True])
def test_reshape_relabels_but_never_brings_outside_cells_to_life(readonly):
    array, whole = named("A, B", A=4, B=6)
    assert whole.reshape(sv.AxisMap("X", X=24)).view.tolist() == array.tolist()
    tile = (whole.as_readonly() if readonly else whole).tile("B", 2, 4)
    halves = tile.reshape(sv.AxisMap("A, [P, Q] # 6", A=4, P=2, Q=2))
    assert halves.read("A, Q, P").view[0].tolist() == [[2, 4], [3, 5]]
    for text in ("A, B", "A, B = 5 # 6", "A, B = 4 #{0} 6", "A, B = 4"):
        for view in (tile, halves):
            with pytest.raises(sv.LayoutError, match="cannot reshape"):
                view.reshape(sv.AxisMap(text, A=4, B=6))


def test_mismatched_axes_are_refused_before_anything_is_written():
    array, dst = named("A, B", A=4, B=6)
    refused = {
        "broadcast=True": named("A", A=4),
        "only the source": named("A, B, C", A=4, B=6, C=1),
        "runs to 5": named("A, B", A=4, B=5),
        "every index": named("A, B / 5", A=4, B=10),
    }
    for why, (_, src) in refused.items():
        with pytest.raises(sv.LayoutError, match=why):
            dst.copy_from(src)
    with pytest.raises(sv.LayoutError, match="destination does not hold"):
        refused["every index"][1].copy_from(dst)
    with pytest.raises(sv.DTypeError):
        dst.copy_from(named("A, B", "float32", A=4, B=6)[1])
    with pytest.raises(sv.ReadOnlyError):
        dst.as_readonly().copy_from(dst)
    with sv.view(array)[-1:].map(), pytest.raises(sv.AliasError):
        dst.copy_from(named("B % 2, A, B / 2", A=4, B=6)[1])
    assert array.tolist() == list(range(24))


def test_a_relayout_in_place_reads_first():
    array, src = named("A % 3, A / 3", A=24)
    expected = src.read("A % 4, A / 4").base.tobytes()
    src.reshape("A % 4, A / 4").copy_from(src)
    assert array.tobytes() == expected


def test_plain_names_take_their_sizes_from_the_shape():
    assert sv.NamedView(np.zeros((2, 3)), "H,W").axis_map == sv.AxisMap("H, W", H=2, W=3)
    assert sv.NamedView(np.zeros((0, 3)), "H, W").read("W, H").view.shape == (3, 0)
    for text in ("H", "H, H", "H / 2, W", sv.AxisMap("H", H=5)):
        with pytest.raises(sv.LayoutError):
            sv.NamedView(np.zeros((2, 3)), text)


def test_an_empty_group_stays_valid_when_its_padding_goes():
    padded = sv.AxisMap("[A, B] #{!} 16, A", A=11, B=0)
    named = sv.NamedView(sv.zeros(padded.size), padded)
    for empty in (named.read(), named.unpad()):
        assert empty.axis_map.size == 0
        assert sv.AxisMap(str(empty.axis_map), A=11, B=0) == empty.axis_map
        named.copy_from(empty)


def test_padding_an_empty_map_cannot_overflow_its_other_terms():
    named = sv.NamedView(sv.zeros(0), sv.AxisMap("A, B, C", A=1, B=2**61, C=0))
    with pytest.raises(sv.LayoutError, match="cannot pad"):
        named.pad(99)
