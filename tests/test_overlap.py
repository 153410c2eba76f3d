"""The overlap solver, against brute force and NumPy."""

import numpy as np
import pytest
from support import byte_set, random_slice, random_view, run

import strideview as sv


def test_answers_and_witnesses_match_brute_force(rng):
    memory, shared = sv.zeros(160, "uint8"), 0
    for _ in range(6000):
        a, b = random_view(rng, memory), random_view(rng, memory)
        bytes_a, bytes_b = byte_set(a), byte_set(b)
        assert a.readonly == (len(set(bytes_a)) < len(bytes_a))
        found = sv.overlap(a, b)
        assert sv.shares_memory(a, b) == (found is not None) == bool({*bytes_a} & {*bytes_b})
        if found:
            shared += 1
            assert {*byte_set(a[*found.index_a, ...])} & {*byte_set(b[*found.index_b, ...])}
            spans = a.layout.span, b.layout.span
            assert found.span == (max(s[0] for s in spans), min(s[1] for s in spans))
            assert found.partial == (found.span not in spans)
    assert 1000 < shared < 5000


def test_slices_of_a_large_array_match_numpy(rng):
    base = np.zeros((61, 40, 97, 6), "int16")
    for _ in range(3000):
        a, b = (base[tuple(random_slice(rng, n) for n in base.shape)] for _ in "ab")
        assert sv.shares_memory(a, b.T) == np.shares_memory(a, b)


def test_halves_and_combs_are_disjoint_but_a_row_meets_a_column():
    image = sv.zeros((10, 10), "uint8")
    assert not sv.shares_memory(image[:, :5], image[:, 5:])
    assert not sv.shares_memory(image[:, ::3], image[:, 1::3])
    found = sv.overlap(image[:, 0], image[2])
    assert (found.index_a, found.index_b) == ((2,), (0,))


def test_bytes_of_a_file_are_identified_by_the_file(tmp_path):
    (tmp_path / "a").write_bytes(bytes(8))
    (tmp_path / "b").hardlink_to(tmp_path / "a")
    a, b = sv.map_file(tmp_path / "a"), sv.map_file(tmp_path / "b", mode="r+", offset=4)
    assert sv.shares_memory(a, b) and not sv.shares_memory(a[:4], b)
    assert not sv.shares_memory(a, sv.map_file(tmp_path / "a", mode="c"))


def test_numpys_hard_case_ends():
    code = """
        base = sv.zeros(192163377, "int8")
        a = sv.view(base, "int8", (1049,) * 3, strides=(36674, 61119, 85569))
        b = sv.view(base, "int8", (1049, 1049, 1), strides=(12223, 12224, 1), offset=64023025)
        try:
            print(sv.shares_memory(a, b))
        except sv.TooHardError:
            print("too hard")
    """
    assert run(code) in ("False", "too hard")


def test_a_spent_budget_is_numpys_error_too():
    view = sv.zeros((4, 4))
    assert not sv.shares_memory(view[0], view[1], max_work=0)
    with pytest.raises(np.exceptions.TooHardError, match="0 steps"):
        sv.shares_memory(view[:, 0], view[:, 1], max_work=0)


SUBSET_SUM = """
    strides = [int(s) for s in np.random.default_rng(1).integers(2**52, 2**53, 48)]
    fake = np.lib.stride_tricks.as_strided(np.zeros(1, "u1"), (2,) * 48, strides)
    a = sv.view(fake)
    b = a.byte_view()[sum(strides) // 2 :][:1]
"""


def test_an_unlimited_search_answers_a_signal():
    code = """
    probes.signal_in(0.1)
    try:
        sv.shares_memory(a, b, max_work=None)
    except KeyboardInterrupt:
        print("interrupted")
    """
    assert run(SUBSET_SUM + code) == "interrupted"
