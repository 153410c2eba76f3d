"""`collate`, to views. tests/interop has its tensors, and real loaders."""

import collections

import numpy as np
import pytest
from PIL import Image

import strideview as sv

Pair = collections.namedtuple("Pair", "image label")


def test_collate_walks_samples_and_applies_options():
    image = np.arange(24, dtype="u1").reshape(2, 4, 3)
    samples = [
        {"pair": Pair(image + i, i), "ids": [7] * (i + 1), "more": (i / 2, "x", True)}
        for i in range(2)
    ]
    options = {
        "image": {"axes": (2, 0, 1), "dtype": "f4", "scale": 2},
        "ids": {"pad": 0},
        ("more", 0): {"dtype": "f2"},
    }
    batch = sv.collate(samples, options)
    assert np.array_equal(
        batch["pair"].image, np.stack([image, image + 1]).transpose(0, 3, 1, 2) * 2
    )
    assert (batch["pair"].label.tolist(), batch["ids"].tolist()) == ([0, 1], [[7, 0], [7, 7]])
    assert [getattr(field, "dtype", field) for field in batch["more"]] == [
        "float16",
        ["x", "x"],
        "bool",
    ]
    assert batch["ids"].memory.kind == "heap" and sv.collate([image] * 2).shape == (2, 2, 4, 3)
    for call, message in [
        (lambda: sv.collate(samples), r"\['ids'\]: sample 1 differs from sample 0 in keys or"),
        (lambda: sv.collate([(image,), (image[1:],)]), r"\[0\]: sample 1 has shape"),
        (lambda: sv.collate(samples, options | {"imgae": {"pad": 0}}), "'imgae'"),
        (lambda: sv.collate([]), "at least one"),
    ]:
        with pytest.raises(sv.LayoutError, match=message):
            call()


def test_collate_keeps_the_type_of_tokens_beside_an_empty_list():
    assert sv.collate([{"ids": [1, 2]}, {"ids": []}], {"ids": {"pad": 0}})["ids"].dtype == "int64"


def test_an_empty_list_has_the_others_rank_and_the_paddings_type():
    boxes = sv.collate([[], [[1, 2]]], {(): dict(pad=0)})
    assert (boxes.tolist(), boxes.dtype) == ([[[0, 0]], [[1, 2]]], "int64")
    assert sv.collate([[], []], {(): dict(pad=0)}).dtype == "int64"
    assert sv.collate([[[1, 2]]], {(): dict(axes=(1, 0))}).tolist() == [[[1], [2]]]


def test_a_resize_does_not_wrap_labels():
    with pytest.raises(OverflowError, match="sample 0"):
        sv.collate([np.full((2, 2), 300, "u2")], {(): dict(size=(4, 4), dtype="u1")})


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_mask_is_one_where_its_field_is_not_padding(rng, side):
    samples = [
        {"ids": [9] * n, "more": {"grid": np.full((n, m), 9.0)}}
        for n, m in [(0, 2), *rng.integers(1, 7, (5, 2)).tolist()]
    ]
    grid = dict(axes=(1, 0), axis=1, out=np.empty((8, 6, 9)))
    options = {
        "ids": dict(pad=0, side=side, mask="seen"),
        "grid": dict(pad=0, side=side, mask="seen", **grid),
    }
    batch = sv.collate(samples, options)
    assert list(batch) == ["ids", "more", "seen"] and batch["seen"].dtype == "int64"
    for part, name in [(batch, "ids"), (batch["more"], "grid")]:
        np.testing.assert_array_equal(9 * part["seen"].numpy(), part[name].numpy())
    assert batch["ids"][1:, -1 if side == "left" else 0].tolist() == [9] * 5


def test_images_of_any_size_are_resized_as_pillow_does_and_a_field_may_stay_a_list(rng):
    images = [rng.integers(0, 256, (20 + i, 31 - i, 3), "u1") for i in range(3)]
    targets = [{"boxes": np.ones((i, 4))} for i in range(3)]
    given = [images[0], Image.fromarray(images[1]), sv.view(images[2])]
    options = {0: dict(size=(8, 12), channels_first=True, dtype="f4", scale=2), 1: None, 2: {}}
    batch = sv.collate([(*it, [1, 2]) for it in zip(given, targets, strict=True)], options)
    theirs = [Image.fromarray(it).resize((12, 8), Image.Resampling.BILINEAR) for it in images]
    np.testing.assert_array_equal(batch[0], 2.0 * np.stack(theirs).transpose(0, 3, 1, 2))
    assert list(map(id, batch[1])) == list(map(id, targets)) and batch[2].shape == (3, 2)


@pytest.mark.parametrize(
    ("samples", "options", "words"),
    [
        ([{"a": [1], "b": 1}], {"a": dict(pad=0, mask="b")}, r"\['a'\].*'b': that field exists"),
        ([{"a": [1], "b": [1]}], {key: dict(mask="m") for key in "ab"}, "'m': that field exists"),
        ([([1],)], {0: dict(pad=0, mask="b")}, "only a field of a dict"),
        ([{"a": np.ones((2, 2))}], {"a": dict(size=(1, 1), mask="b")}, "not with a resize"),
        ([(np.ones(1),), (np.ones(2),)], None, r"field \[0\].*options=\{0: dict\(pad=0\)\}.*size="),
        ([{"a": [1]}, {"a": []}], None, r"options=\{'a': dict\(pad=0\)\}"),
        ([np.ones((3, 20, 30), "u1")], {(): dict(size=(8, 8))}, r"Add axes=\(1, 2, 0\)"),
        ([np.ones((2, 2, 3)), np.ones((2, 2))], {(): dict(size=(1, 1))}, "convert\\('RGB'\\)"),
        ([[1]], {(): dict(pad=0, side="start")}, "'left' or 'right', not 'start'"),
        ([np.ones((2, 2), "u1"), np.ones(2, "u1")], {(): dict(size=(1, 1))}, "sample 1"),
    ],
)
def test_an_option_that_cannot_be_met_says_why(samples, options, words):
    with pytest.raises(sv.LayoutError, match=words):
        sv.collate(samples, options)
    with pytest.raises(sv.LayoutError, match="'view' or 'torch'"):
        sv.collate(samples, to="numpy")
