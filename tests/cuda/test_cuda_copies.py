"""Copies to, from and on a CUDA device, against NumPy."""

import ctypes
import itertools
import runpy

import ml_dtypes
import numpy as np
import pytest
from driver import CUDA, DEVICES, IS_MOCK, fetched, host, moved, needs_gpu
from support import NUMBERS, ROOT, random_shape, scattered

import strideview as sv

ROUTES = [("cuda", "cuda")] * 3 + [("cuda", "heap"), ("heap", "cuda"), ("cuda", "pinned")]
ROUTES += [("cuda:1", "cuda:0")] * (DEVICES > 1)


def cropped(rng, shape, dtype):
    """Like `scattered`, but aligned, and often with rows that are whole words."""
    order = rng.permutation(len(shape))
    steps = [int(rng.choice([1] * 6 + [2, -1])) for _ in shape]
    whole = [
        n * abs(s) + (-n % 16 if rng.random() < 0.2 else 0)
        for n, s in zip(shape, steps, strict=True)
    ]
    start = int(rng.choice([0, 0, 1])) * np.dtype(dtype).itemsize
    memory = np.frombuffer(
        bytearray(rng.bytes(start + int(np.prod(whole)) * np.dtype(dtype).itemsize)), "u1"
    )
    array = np.ndarray([whole[i] for i in order], dtype, memory, start).transpose(np.argsort(order))
    return memory, array[(*(np.s_[::s] for s in steps), ...)][(*map(slice, shape), ...)]


def cases(rng, count, most):
    for case in range(count):
        shape = random_shape(rng, most if case % 4 == 0 else most // 10)
        if case % 3 == 0:
            shape = tuple(n + -n % 4 if n > 4 else n for n in shape)
        yield shape, rng.choice([cropped, cropped, scattered]), ROUTES[case % len(ROUTES)]


@pytest.mark.exhaustive
def test_any_two_layouts_get_numpys_bytes_and_no_others(rng):
    for shape, lay_out, (to, source) in cases(rng, 900, 100_000):
        dtype = rng.choice(["u1", "u1", "i2", "V3", "i4", "i8", "V16", "V7"])
        memory, dst = lay_out(rng, shape, dtype)
        own = lay_out(rng, tuple(1 if rng.random() < 0.1 else n for n in shape), dtype)
        there, target = moved(memory, dst, to)
        sv.copyto(target, moved(*own, source)[1])
        dst[...] = own[1]
        assert (host(there) == memory).all(), (shape, dtype, dst.strides, own[1].strides)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_every_cast_gives_numpys_values(rng):
    dtypes = [*NUMBERS, ">i2", ">f4", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
    for source, target in itertools.product(map(np.dtype, dtypes), repeat=2):
        src = (rng.random(1200) * 127).astype(source)
        with np.errstate(all="ignore"):
            if source.kind in "iu" or target.kind in "bfc":
                src[600:] = np.frombuffer(rng.bytes(600 * source.itemsize), source)
            # The tiled kernel with and without groups, and the one for a few items.
            for part in (src.reshape(20, 60).T, src[3:].reshape(21, 57).T, src[500:700]):
                # The CPU's casts are checked against NumPy's and ml_dtypes'.
                expected = sv.view(part).copy(dtype=target).numpy()
                actual = host(moved(src.view("u1"), part)[1].copy(dtype=target))
                if target.kind == "V":
                    actual, expected = actual.astype("f4"), expected.astype("f4")
                np.testing.assert_array_equal(actual, expected, f"{source} to {target}")


@pytest.mark.parametrize("name", [name for name in dir(ml_dtypes) if name.startswith("float8")])
def test_float8_has_ml_dtypes_values(name):
    codes = np.arange(1024).astype("u1").view(getattr(ml_dtypes, name))
    # Every bfloat16, and the floats on either side of it.
    near = (np.arange(1 << 16)[:, None] << 16) + [-1, 0, 1]
    floats = near.astype("u4").view("f4")
    with np.errstate(all="ignore"):
        for values, to in [(codes, "f4"), (codes, "f8"), (floats, codes.dtype)]:
            actual = host(sv.view(values).copy(memory="cuda").copy(dtype=to))
            np.testing.assert_array_equal(actual.astype("f4"), values.astype(to).astype("f4"))


def test_wide_numbers_are_rounded_once():
    for values in (
        np.array([1 + 2**-8 + 2**-40, -1 - 2**-11 - 2**-40]),
        2**62 + 2**54 + np.arange(-1, 2),
    ):
        for dtype in ("float16", "bfloat16")[values.dtype.kind == "i" :]:
            actual = sv.view(values).copy(memory="cuda").copy(dtype=dtype)
            assert actual.tobytes() == values.astype(dtype).tobytes()


def test_casts_and_scaling_between_any_layouts_give_numpys_arithmetic(rng):
    for shape, lay_out, (to, source) in cases(rng, 700, 60_000):
        own = lay_out(rng, shape, rng.choice(["u1", "u1", "i2", "u2", "i4", ">u2"]))
        memory, dst = lay_out(rng, shape, rng.choice(["f2", "f4", "f4", "f8", ml_dtypes.bfloat16]))
        work = "f8" if dst.itemsize == 8 or own[1].itemsize == 4 else "f4"
        scale, bias = (rng.random([n if rng.random() < 0.3 else 1 for n in shape]) for _ in "ab")
        factors = {"scale": sv.view(scale).copy(memory=source), "bias": bias}
        there, target = moved(memory, dst, to)
        is_scaled = rng.random() < 0.7
        src, options = moved(*own, source)[1], factors if is_scaled else {}
        with np.errstate(over="ignore"):
            sv.copyto(target, src, casting="unsafe", **options)
            values = own[1].astype(work) * scale.astype(work) + bias.astype(work)
            dst[...] = values if is_scaled else own[1]
        assert (host(there) == memory).all(), (shape, dst.dtype, own[1].dtype, is_scaled)


def test_overlapping_parts_copy_as_if_apart(rng):
    array = rng.integers(256, size=(120, 120), dtype="u1")
    view = sv.view(array).copy(memory="cuda")
    for to, source in [(np.s_[1:], np.s_[:-1]), (np.s_[:, ::-1], ...), (..., np.s_[5]), (..., ...)]:
        array[to] = array[source]
        view[to] = view[source]
        array[...], view[...] = array.T, view.T
        assert (host(view) == array).all()


def test_fills_scalars_and_bytes():
    view = sv.zeros((300, 7), "int16", memory="cuda", row_align=16)
    assert not fetched(view.data_ptr, view.memory.nbytes).any()
    view.fill(7)
    view[2, 3], view[4] = -1, [*range(7)]
    expected = np.zeros((300, 8), "i2")
    expected[:, :7], expected[2, 3], expected[4, :7] = 7, -1, range(7)
    assert fetched(view.data_ptr, view.memory.nbytes).tobytes() == expected.tobytes()
    assert (view[2, 3], view[4:5, 6].item(), view[4].tolist()) == (-1, 6, [*range(7)])
    assert view.T.tobytes() == expected[:, :7].T.tobytes()
    assert (sv.ascontiguousarray(view) == expected[:, :7]).all()
    assert sv.zeros((0, 3), memory="cuda").copy().tolist() == []


def test_the_holes_of_records_are_not_written(rng):
    records = np.frombuffer(bytearray(rng.bytes(1400)), [("a", "u1"), ("b", "<f4"), ("c", "<i2")])
    for to, source in set(ROUTES):
        memory = records.view("u1")[::-1].copy()
        dst = memory.view(records.dtype)[["a", "c"]]
        there, target = moved(memory, dst, to)
        sv.copyto(target, moved(records.view("u1"), records[["a", "c"]], source)[1])
        dst[...] = records[["a", "c"]]
        assert (host(there) == memory).all()


def test_block_types_named_axes_and_files(rng, tmp_path):
    data = np.frombuffer(rng.bytes(40 * 36), "u1")
    blocks = sv.view(sv.view(data).copy(memory="cuda"), "q4_0", (40, 64))
    assert blocks[::-1, 32:].copy().tobytes() == data.reshape(40, 36)[::-1, 18:].tobytes()

    image = rng.integers(256, size=(45, 70), dtype="u1")
    tiles = sv.AxisMap("H # 64 / 32, W # 96 / 32, H # 64 % 32, W # 96 % 32", H=45, W=70)
    named = sv.NamedView(sv.zeros(tiles.size, "uint8", memory="cuda"), tiles)
    named.copy_from(sv.NamedView(image, "H, W"))
    padded = np.pad(image, [(0, 19), (0, 26)]).reshape(2, 32, 3, 32).transpose(0, 2, 1, 3)
    assert named.base.tobytes() == padded.tobytes()

    sv.save(tmp_path / "file", {"image": sv.view(image).copy(memory="cuda").T})
    assert (sv.load(tmp_path / "file")["image"].numpy() == image.T).all()


def test_no_kernel_reads_before_or_after_a_span(rng):
    """The mock has guard pages there, and compute-sanitizer sees the same on a GPU."""
    size = 1 << 20
    memories = [sv.zeros(size, "uint8", memory="cuda") for _ in "ab"]
    memories[1].fill(9)

    def against(memory, like, end):
        layout = sv.view(like).layout
        offset = layout.offset + end * (size - layout.span[1])
        return sv.view(memory, like.dtype, like.shape, strides=like.strides, offset=offset)

    for shape, lay_out, _ in cases(rng, 300, 30_000):
        dtype = rng.choice(["u1", "i2", "V3", "f4"])
        likes = [lay_out(rng, shape, dtype)[1] for _ in "ab"]
        if max(sv.view(like).layout.span[1] for like in likes) <= size:
            for end in (0, 1):
                dst, src = (against(m, like, end) for m, like in zip(memories, likes, strict=True))
                sv.copyto(dst, src)
                assert dst.tobytes() == b"\x09" * dst.nbytes


TABLES = runpy.run_path(ROOT / "benches/workloads.py")
WORKLOADS = TABLES["WORKLOADS"] + TABLES["OTHERS"]


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
@pytest.mark.exhaustive
def test_each_workload_is_tiled_and_moves_whole_words(rng, workload):
    shape = list(workload.shape)
    # The mock gets the workload's strides, and as much of its outer axis as makes a few megabytes.
    if IS_MOCK and shape[0] > 4:
        fits = (1 << 21) // np.prod(shape[1:]) // 16 * 16
        shape[0] = min(shape[0], max(4, fits + shape[0] % 16))
    source = np.frombuffer(rng.bytes(np.prod(shape) * np.dtype(workload.dtype).itemsize), "u1")
    view = workload.select(source.view(workload.dtype).reshape(shape))
    assert moved(source, view)[1].copy().tobytes() == view.tobytes()
    if IS_MOCK:
        is_tiled, store = (ctypes.c_uint32 * 2).in_dll(CUDA, "mock_last_launch")
        assert is_tiled and store >= 4


def test_offsets_beyond_four_gibibytes(rng):
    far = 5 << 30
    memory = sv.zeros(far + 4096, "uint8", memory="cuda")
    for count in (2, 2000):
        rows = sv.view(memory, "uint8", (2, count), strides=(far, 1), offset=0)
        values = rng.integers(256, size=(count, 2), dtype="u1")
        rows[...] = values.T
        assert (fetched(memory.data_ptr + far, count) == values[:, 1]).all()
        assert (host(rows.T.copy()) == values).all()


@needs_gpu
def test_more_than_four_billion_items():
    row = np.arange(70_001, dtype="u4").astype("u1")
    square = sv.view(row).broadcast_to((70_001, 70_001)).copy(memory="cuda").T.copy()
    assert (host(square[:, -1]) == row).all() and (host(square[-1]) == row[-1]).all()


@pytest.mark.parametrize("source", ["heap", "cuda"])
@pytest.mark.parametrize("to", ["heap", "cuda", None])
def test_batches_are_made_from_and_in_any_memory(rng, source, to):
    arrays = [rng.integers(0, 99, (n, 5), "u1") for n in (4, 4, 2)]
    views = [sv.view(array).copy(memory=source) for array in arrays]
    filled = np.stack(
        [np.pad(a * 2.0, [(0, 4 - len(a)), (0, 0)], constant_values=-1) for a in arrays]
    )
    scaled = {"memory": to, "dtype": "f4", "scale": 2}
    for result, expected in [
        (sv.stack(views[:2], 1, **scaled), np.stack(arrays[:2], 1) * 2),
        (sv.stack(views, pad=-1, **scaled), filled),
        (sv.concatenate(views, memory=to), np.concatenate(arrays)),
        (
            sv.concatenate([v.T for v in views], None, memory=to),
            np.concatenate([a.T for a in arrays], None),
        ),
        (sv.pad(views[0], 2, "reflect", **scaled), np.pad(arrays[0], 2, "reflect") * 2),
    ]:
        assert result.memory.kind == (to or source) and result.tolist() == expected.tolist()
    if source == "cuda":
        with pytest.raises(sv.NotHostError):
            sv.take(views[0], [0], 0)
    else:
        assert sv.take(views[0], [3, 0], 0, **scaled).tolist() == (arrays[0][[3, 0]] * 2).tolist()


def test_blocks_are_decoded_on_their_way_to_or_from_a_device(rng, tmp_path):
    raw = rng.integers(0, 60, (9, 4 * 34), "u1")
    blocks = sv.view(raw).reinterpret("q8_0")
    expected, there = blocks.copy(dtype="f2").tobytes(), blocks.copy(memory="cuda")
    sv.save(tmp_path / "a.safetensors", {"a": there}, dtype="f2")
    for result in (
        blocks.copy(dtype="f2", memory="cuda"),
        there.copy(dtype="f2"),
        there.copy(dtype="f2", memory="heap"),
        sv.load(tmp_path)["a"],
    ):
        assert result.tobytes() == expected
