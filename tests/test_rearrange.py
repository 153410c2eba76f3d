"""rearrange, against einops."""

import einops
import numpy as np
import pytest

import strideview as sv


def grouped(rng, names):
    groups = []
    for name in names:
        if groups and rng.random() < 0.3:
            groups[-1].append(name)
        else:
            groups += [[]] * (rng.random() < 0.1) + [[name]]
    return groups


def spelled(rng, groups):
    def one(group):
        return f"({' '.join(group)})" if len(group) > 1 else [*group, rng.choice(["1", "()"])][0]

    return " ".join(map(one, groups))


def test_random_patterns_give_einops_view_or_refuse_where_it_copies(rng):
    shared = 0
    for _ in range(1500):
        sizes = {
            name: int(rng.integers(1, 5)) for name in ["a", "b2", "é", "d_e"][rng.integers(4) :]
        }
        left = grouped(rng, sizes)
        shape = [int(np.prod([sizes[name] for name in group])) for group in left]
        given = {name: sizes[name] for group in left for name in group[1:]}
        if rng.random() < 0.4:
            at = rng.integers(len(left) + 1)
            left.insert(at, ["..."])
            shape[at:at] = [2, 3][rng.integers(3) :]
        right = grouped(rng, rng.permutation([name for group in left for name in group]))
        pattern = f"{spelled(rng, left)} -> {spelled(rng, right)}"
        array = np.arange(2 * np.prod(shape, dtype=int))[:: rng.choice([2, -2])].reshape(shape)
        expected = einops.rearrange(array, pattern, **given)
        if np.shares_memory(expected, array):
            shared += 1
            view = sv.view(array).rearrange(pattern, **given)
            np.testing.assert_array_equal(view.numpy(), expected, pattern, strict=True)
        else:
            with pytest.raises(sv.NeedsCopyError):
                sv.view(array).rearrange(pattern, **given)
    assert 500 < shared < 1400


def test_tiles_merged_on_one_axis_need_a_copy():
    with pytest.raises(sv.NeedsCopyError, match=r"\(4, 4\).*\.copy\(\)"):
        sv.zeros((4, 4)).rearrange("(h a) (w b) -> (h w) a b", a=2, b=2)


@pytest.mark.parametrize(
    ("pattern", "sizes", "why"),
    [
        ("a b", {}, "'->', at column 4"),
        ("a a -> a", {}, "repeated, at column 3"),
        ("a b -> a", {}, "not on the right, at column 3"),
        ("a b -> a b c", {}, "not on the left, at column 12"),
        ("a (b -> a b", {}, "at column 6"),
        ("a ((b)) -> a b", {}, "at column 4"),
        ("a (...) -> a ...", {}, "cannot be split"),
        ("a (b 2) -> a b 2", {}, "needs a name"),
        ("a -> a", {}, "1 axes, not 2"),
        ("a 1 -> a", {}, "6 does not split by 1"),
        ("a (b c) -> a b c", {}, "size of 'b' or 'c'"),
        ("a (b c) -> a b c", {"b": 4}, "6 does not split by 4"),
        ("a (b c) -> a b c", {"b": 2**62, "c": 2**62}, "does not split"),
        ("a b -> b a", {"z": 1}, "no axis 'z'"),
        ("a b -> b a" + " ()" * 70, {}, "64 axes"),
    ],
)
def test_a_bad_pattern_says_where(pattern, sizes, why):
    with pytest.raises(sv.LayoutError, match=why):
        sv.zeros((4, 6)).rearrange(pattern, **sizes)
