"""Large copies that overlap themselves: NumPy's bytes, with little set aside."""

import pytest
from support import EMULATED, run

import strideview as sv

IN_PLACE = {
    "shift down": "x.reshape(-1)[:-1], x.reshape(-1)[1:]",
    "shift up": "x.reshape(-1)[3:], x.reshape(-1)[:-3]",
    "shift far": "x[700:], x[:-700]",
    "scroll": "x[1:, :-1], x[:-1, 1:]",
    "scroll backwards": "x[::-1][1:, 5:], x[::-1][:-1, :-5]",
    "shift steps": "x[:, 2::2], x[:, :-2:2]",
    "flip": "x, x[::-1]",
    "mirror": "x, x[:, ::-1]",
    "half turn": "x[3:], x[::-1, ::-1][:-3]",
    "transpose": "x, x.T",
    "quarter turn": "x, x.T[::-1]",
    "pack": "x[: len(x) // 2], x[::2]",
    "spread": "x[::2], x[: len(x) // 2]",
    "cast": "x.view('f4'), x",
    "narrow": "x.view('i2')[:, : len(x)], x",
}


@pytest.mark.parametrize("operands", IN_PLACE.values(), ids=IN_PLACE)
@pytest.mark.parametrize("side", [710, 1402])
def test_the_result_is_as_if_the_source_were_read_first(rng, operands, side):
    ours = rng.integers(0, 1 << 15, (side, side), "i4")
    theirs = ours.copy()
    dst, src = eval(operands, {"x": theirs})
    dst[...] = src.copy()
    sv.copyto(*eval(operands, {"x": ours}), casting="unsafe")
    assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize("operands", IN_PLACE.values(), ids=IN_PLACE)
@pytest.mark.skipif(EMULATED, reason="the peak would include the emulator's own memory")
@pytest.mark.memory
def test_it_needs_no_buffer_of_the_sources_size(operands):
    code = f"""
        sv.set_num_threads(2)
        x = np.ones((5000, 5000), "i4")
        before = probes.peak_kib()
        sv.copyto({operands}, casting="unsafe")
        print(probes.peak_kib() - before)
    """
    assert int(run(code)) < 12 << 10  # KiB, of the array's 97,656


def test_any_permutation_scaled_by_part_of_itself(rng):
    for _ in range(12):
        shape = rng.permutation([6, 35, 50, 64])
        ours = rng.integers(0, 9, shape.prod() + 99).astype("f4")
        theirs, axes, start = ours.copy(), rng.permutation(4), rng.integers(99)
        for x in (ours, theirs):
            src = x[start:][: shape.prod()].reshape(shape).transpose(axes)
            dst, scale = x[40:-59].reshape(src.shape), x[50:][: src.shape[-1]]
            if x is ours:
                sv.copyto(dst, src, scale=scale, bias=src)
            else:
                dst[...] = src * scale + src
        assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize("step", [1, -1])
def test_two_mappings_of_a_large_file(rng, tmp_path, step):
    (values := rng.integers(0, 255, 5_000_000, "u1")).tofile(path := tmp_path / "a")
    sv.map_file(path, mode="r+")[9:] = sv.map_file(path)[:-9][::step]
    assert path.read_bytes() == values[:9].tobytes() + values[:-9][::step].tobytes()
