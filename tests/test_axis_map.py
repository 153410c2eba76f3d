"""Axis maps, against an oracle that evaluates the language one position at a time."""

import itertools
import pickle

import pytest
from axis_oracle import random_map

import strideview as sv


@pytest.mark.parametrize(
    ("text", "sizes", "size", "held", "padding"),
    [
        ("A, B", (8, 512), 4096, {(1, 7): 519}, []),
        ("B, A", (8, 512), 4096, {(1, 7): 57}, []),
        ("A, B # 64", (13, 61), 832, {(2, 5): 133}, [61]),
        ("A / 64, A % 32, A / 32 % 2", (512,), 512, {(97,): 67}, []),
        ("A / 2, B / 3, A % 2, B % 3", (4, 6), 24, {(1, 4): 10, (3, 4): 22}, []),
        ("[A, B] # 16", (3, 5), 16, {(2, 4): 14}, [15]),
        ("A # 12 % 4, A # 12 / 4", (10,), 12, {(9,): 5}, [8, 11]),
        ("2, A, 1, 3", (4,), 24, {(2,): 6}, []),
        ("\t( A/2 ,B#{ 0 }7 )\n,A%2 ", (4, 6), 28, {(3, 5): 25}, [12, 13]),
    ],
)
def test_worked_examples(text, sizes, size, held, padding):
    m = sv.AxisMap(text, **dict(zip("AB", sizes, strict=False)))
    assert m.size == size
    for index, position in held.items():
        index = dict(zip("AB", index, strict=False))
        assert m.position(**index) == position and m.index(position) == index
    assert [m.index(position) for position in padding] == [None] * len(padding)


def test_random_maps_match_the_oracle_at_every_position_and_index(rng):
    for _ in range(1500):
        sizes = {name: int(rng.integers(1, 13)) for name in "ABC"[: rng.integers(1, 4)]}
        tree = random_map(rng, sizes, whole=False)
        m, cells = sv.AxisMap(tree.text, **sizes), tree.cells()
        assert sv.AxisMap(str(m), **m.sizes) == m == pickle.loads(pickle.dumps(m)), tree.text
        held = [cell if isinstance(cell, dict) else None for cell in cells]
        assert [m.index(position) for position in range(m.size)] == held, tree.text
        for values in itertools.islice(itertools.product(*map(range, sizes.values())), 150):
            index = dict(zip(sizes, values, strict=True))
            if index in held:
                assert m.position(**index) == held.index(index), (tree.text, index)
            else:
                with pytest.raises(IndexError):
                    m.position(**index)


def test_vast_maps_are_answered_from_their_structure():
    m = sv.AxisMap("A # 2000000000 % 1000, B, A # 2000000000 / 1000", A=1999999999, B=10**9)
    assert m.index(m.position(A=1999999998, B=7)) == {"A": 1999999998, "B": 7}
    assert m.index(m.size - 1) is None


@pytest.mark.parametrize(
    ("text", "why", "column"),
    [
        ("A, A", "used twice", 4),
        ("A / 2, A % 4", "used twice", 8),
        ("[A, B] / 2, B", "used twice", 13),
        ("A # 12 / 4, A", "used twice", 13),
        ("A / 3", "does not divide", 3),
        ("A % 0", "cannot take", 3),
        ("A = 9", "cannot take", 3),
        ("A # 7", "cannot pad", 3),
        ("A #{1} 9", "expected", 5),
        ("A, Z", "no declared size", 4),
        ("A B", "expected", 3),
        ("A,", "expected", 3),
        ("", "expected", 1),
        ("[A, B)", "expected ']'", 6),
        ("é, A /", "no declared size", 1),
        ("A / -2", "expected a number", 5),
        (f"A # {10**19}", "below 2", 5),
        (f"A, {2**61}", "overflows", 4),
        ("(" * 99 + "A", "nest", 33),
        ("2," * 40 + "A % 1," * 30 + "B", "64 terms", 225),
    ],
)
def test_a_bad_map_points_at_the_place(text, why, column):
    with pytest.raises(sv.LayoutError, match=why) as caught:
        sv.AxisMap(text, A=8, B=6)
    assert str(caught.value).splitlines()[-2:] == ["  " + text, " " * (column + 1) + "^"]


def test_limits_and_bad_indices():
    with pytest.raises(sv.LayoutError, match="4096"):
        sv.AxisMap("A" + " " * 5000, A=1)
    with pytest.raises(sv.LayoutError, match="groups nest"):
        sv.AxisMap("A" + " # 9 = 8" * 40, A=7)
    m = sv.AxisMap("A", A=4)
    for outside in (-1, 4, 10**30):
        for call in (m.index, lambda i: m.position(A=i)):
            with pytest.raises(IndexError):
                call(outside)
    with pytest.raises(sv.LayoutError, match="exactly"):
        m.position(B=0)
