"""Copies, casts and assignments, against NumPy."""

import itertools
import sys
import threading
import warnings

import ml_dtypes
import numpy as np
import pytest
from support import NUMBERS, needs_fork, random_shape, run, scattered, twin

import strideview as sv


def repeats_until_planned_anew(dst):
    """A geometry that keeps coming gets another plan, the later the smaller it is."""
    return 20 if dst.nbytes < 1 << 16 else 1


def test_copies_between_any_layouts_write_numpys_bytes_and_no_others(rng):
    for case in range(2500):
        shape = random_shape(rng, 300_000 if case % 25 == 0 else 3000)
        dtype = rng.choice(["u1", "u1", "i2", "V3", "i4", "i8", "V16", "V7"])
        memory, dst = scattered(rng, shape, dtype)
        own = tuple(1 if rng.random() < 0.1 else n for n in shape)[rng.random() < 0.1 :]
        _, src = scattered(rng, own, dtype)
        expected, same = twin(memory, dst)
        np.copyto(same, src)
        spare_memory, spare = twin(memory, dst)
        sv.copyto(spare, src)
        assert (spare_memory == expected).all(), (shape, dst.strides, src.strides)
        for _ in range(repeats_until_planned_anew(dst)):
            sv.copyto(spare, src)
        sv.copyto(dst, src)
        assert (memory == expected).all(), (shape, dst.strides, src.strides)


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4"])
@pytest.mark.parametrize("channels", range(2, 21))
def test_channels_move_within_a_crop_and_leave_its_border_alone(rng, dtype, channels):
    image = rng.integers(255, size=(70, 90, channels)).astype(dtype)
    planes = np.ascontiguousarray(image.transpose(2, 0, 1))
    turned = image.transpose(1, 0, 2)[::-1]
    flipped = image[:, ::-1, ::-1].transpose(2, 0, 1)
    sources = [image.transpose(2, 0, 1), planes.transpose(1, 2, 0), turned, turned[..., ::-1]]
    for src in [*sources, flipped, image[:, ::-1], image[::2, ::2].T]:
        canvas = np.full((src.shape[0] + 2, src.shape[1] + 1, src.shape[2]), 255, dtype)
        expected = canvas.copy()
        expected[1:-1, 1:] = src
        for _ in range(repeats_until_planned_anew(src) + 1):
            canvas.fill(255)
            sv.copyto(canvas[1:-1, 1:], src)
            assert (canvas == expected).all(), src.strides


def test_a_remembered_plan_is_not_used_for_other_types(rng):
    dtypes = ["i4", ">i4", "u4", "f4", ">f4"]
    values = rng.integers(1000, size=(60, 50))
    for source, target, scale in itertools.product(dtypes, dtypes, [None, 2]):
        for _ in range(20 * (scale is None or "f" in target)):
            out = np.zeros((50, 60), target)
            sv.copyto(out, values.astype(source).T, casting="unsafe", scale=scale)
            assert (out == values.T * (scale or 1)).all(), (source, target)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_narrowing_to_a_half_rounds_alike_on_every_path(rng, half):
    bits = rng.integers(1 << 32, size=(300, 200), dtype="u4")
    bits[::2] &= 0xFFFF8000  # ties
    values = bits.view("f4")
    values[:150][np.isnan(values[:150])] = np.inf
    with np.errstate(all="ignore"):
        for src, scale in itertools.product([values, values.T], [None, 1]):
            out = np.zeros(src.shape, half)
            sv.copyto(out, src, scale=scale)
            np.testing.assert_array_equal(out.astype("f4"), src.astype(half).astype("f4"))


def samples(rng, dtype):
    """Values that every type can hold some rounding of; NumPy leaves other casts undefined."""
    values = np.concatenate([[0, 1, 127, 0.5, 2.5], rng.random(200) * 127])
    return (values + 1j * values[::-1] if dtype.kind == "c" else values).astype(dtype)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning", "ignore:overflow")
def test_every_cast_gives_numpys_values_and_refusals(rng):
    dtypes = [np.dtype(code) for code in [*NUMBERS, ">i2", ">f4", ">c16"]]
    for source, target in itertools.product(dtypes, dtypes):
        src = samples(rng, source)
        if source.kind in "iu" or target.kind in "bfc":
            with np.errstate(all="ignore"):
                src = np.concatenate([src, np.frombuffer(rng.bytes(4800), source)]).astype(source)
        with np.errstate(all="ignore"):
            expected = src.astype(target)
        actual = sv.view(src).copy(dtype=target).numpy()
        np.testing.assert_array_equal(actual, expected, f"{source} to {target}", strict=True)
        for casting in ("no", "equiv", "safe", "same_kind", "unsafe"):
            if np.can_cast(source, target, casting):
                sv.copyto(actual, src, casting=casting)
            else:
                with pytest.raises(sv.DTypeError, match=casting):
                    sv.copyto(actual, src, casting=casting)


def test_casts_between_any_layouts_write_no_other_bytes(rng):
    for case in range(600):
        shape = random_shape(rng, 100_000 if case % 25 == 0 else 2000)
        memory, dst = scattered(rng, shape, rng.choice(["f2", "f4", ">f8", "i4", "u1", "c8"]))
        _, src = scattered(rng, shape, rng.choice(["u1", ">i2", "i8"]))
        expected, same = twin(memory, dst)
        with np.errstate(over="ignore"):
            same[...] = src
            sv.view(dst)[...] = src
        assert (memory == expected).all(), (shape, dst.dtype, src.dtype)


@pytest.mark.parametrize("source", ["f4", "f8"])
@pytest.mark.parametrize("target", ["u4", "i8", "u8"])
def test_floats_of_every_size_truncate_to_wide_integers(rng, source, target):
    limits = np.iinfo(target)
    for bits in range(limits.bits - (limits.min < 0) + 1):
        values = (rng.uniform(-0.99 * (limits.min < 0), 0.99, 200) * 2.0**bits).astype(source)
        assert sv.view(values).copy(dtype=target).tolist() == [int(x) for x in values]


@pytest.mark.parametrize("time", ["M8[ns]", "m8[D]", ">M8[s]"])
@pytest.mark.parametrize("number", NUMBERS[:-2])
def test_dates_and_numbers_convert_as_in_numpy(rng, time, number):
    dates = np.array([0, 1, -5, 60_000, 2**40 + 1, -(2**63)]).astype(time)[::-1]
    numbers = rng.integers(-100, 100, (3, 4)).astype(number).T
    for array, target in [(dates, number), (numbers, time)]:
        with np.errstate(all="ignore"):
            assert sv.view(array).copy(dtype=target).tobytes() == array.astype(target).tobytes()
    with pytest.raises(sv.DTypeError):
        sv.copyto(np.zeros(6, number), dates)


def test_dropping_an_imaginary_part_warns():
    with pytest.warns(np.exceptions.ComplexWarning):
        assert sv.view(np.array([1 + 2j])).copy(dtype="float32").tolist() == [1]


def test_scale_and_bias_give_numpys_float32_arithmetic(rng):
    for _ in range(300):
        shape = random_shape(rng, 20_000)
        _, src = scattered(rng, shape, rng.choice(["u1", "i2", ">u2"]))
        _, dst = scattered(rng, shape, rng.choice(["f2", "f4"]))
        scale, bias = (
            rng.random([n if rng.random() < 0.3 else 1 for n in shape], "f4") / 2 for _ in "ab"
        )
        sv.copyto(dst, src, scale=scale, bias=bias)
        np.testing.assert_array_equal(dst, (src.astype("f4") * scale + bias).astype(dst.dtype))


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("start", [0, 1, 6])
def test_frames_too_large_for_the_cache_are_normalised_to_halves(rng, half, start):
    frames = rng.integers(256, size=(3, 1088, 1917, 3), dtype="u1").transpose(0, 3, 1, 2)
    scale = np.array([0.0171, np.nan, -3e36], "f4")[:, None, None]
    memory = np.full(2 * frames.size + 64, 0xA5, "u1")
    expected = memory.copy()
    with np.errstate(all="ignore"):
        np.ndarray(frames.shape, half, expected, start)[...] = frames * scale + np.float32(0.5)
        sv.copyto(np.ndarray(frames.shape, half, memory, start), frames, scale=scale, bias=0.5)
    assert (memory == expected).all()


def test_the_longest_pipelines_fit_in_scratch():
    sources, factors = ["i4", ">i8", "float8_e4m3fn"], ["f2", ">f4", "float8_e5m2"]
    shapes = itertools.product([96, 191, 383, 384], repeat=2)
    for shape, source, factor, target in itertools.product(shapes, sources, factors, ["f4", ">f2"]):
        out, twos = np.zeros(shape, target), np.full(shape[1], 2, factor)
        sv.copyto(out, np.full(shape[::-1], 3, source).T, casting="unsafe", scale=twos, bias=twos)
        assert (out == 8).all()


def test_scale_and_bias_may_be_numbers_lists_absent_or_the_destination():
    dst = np.zeros(2)
    sv.copyto(dst, np.array([2**40 + 1, 3]), scale=[1, 2], bias=0.5)
    assert dst.tolist() == [2**40 + 1.5, 6.5]
    sv.copyto(dst, 2, bias=dst[::-1])
    assert dst.tolist() == [8.5, 2**40 + 3.5]
    sv.copyto(dst, -0.0, scale=3)
    assert np.signbit(dst).all()


def test_overlapping_copies_read_first():
    a = np.arange(8).reshape(2, 4)
    sv.copyto(a[:, 1:], a[:, :-1])
    assert a[0].tolist() == [0, 0, 1, 2]
    a = np.arange(16).reshape(4, 4)
    sv.copyto(a[:3, :3], a[:3, :3].T)
    assert a[1].tolist() == [1, 5, 9, 7]


def test_any_two_parts_of_one_memory_copy_as_if_apart(rng):
    for _ in range(600):
        shape = random_shape(rng, 5000)
        arrays = [scattered(rng, shape, rng.choice(["i2", "i2", "i4"])) for _ in "ab"]
        memory = max((memory for memory, _ in arrays), key=len)
        dst, src = (
            np.ndarray(
                shape, a.dtype, memory, (a.ctypes.data - m.ctypes.data) * bool(a.size), a.strides
            )
            for m, a in arrays
        )
        expected, same = twin(memory, dst)
        same[...] = src.copy()
        sv.copyto(dst, src)
        assert (memory == expected).all()


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_two_mappings_of_one_file_overlap(tmp_path, mode):
    values = np.arange(100_000, dtype="int32")
    values.tofile(tmp_path / "file")
    dst, src = (sv.map_file(tmp_path / "file", "int32", mode=m) for m in ("r+", mode))
    sv.copyto(dst, src[::-1])
    assert (dst.numpy() == values[::-1]).all()


VALUES = [
    np.array([1, 2, 3], object),
    *[3, -1, 300, 2**63, 2**70, 1.5, 1e300, float("nan"), True, 1j, "7", None],
    *[np.float64(300), np.int64(-1), [1, 2, 3], [1.5], [[1, 2, 3]], [1, 2], [300], np.array([1.9])],
]


@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "i8", "u8", "f2", "f4", "c8", "U2", "m8[s]"])
def test_python_values_convert_as_in_numpy(dtype):
    def outcome(library, operation, value):
        array = np.zeros(3, dtype)
        target = array if library is np else sv.view(array)
        try:
            with warnings.catch_warnings(action="ignore"):
                if operation == "copyto":
                    library.copyto(target, value)
                else:
                    target[...] = value
        except (TypeError, ValueError, OverflowError) as error:
            return [
                kind for kind in (TypeError, ValueError, OverflowError) if isinstance(error, kind)
            ]
        return array.tobytes()

    for operation, value in itertools.product(["copyto", "assign"], VALUES):
        assert outcome(sv, operation, value) == outcome(np, operation, value), (operation, value)


def test_fill_writes_elements_and_not_padding():
    view = sv.zeros((3, 5), "int16", row_align=16)
    for value in (7, 7.9, np.float32(7), np.array(7), "7", b"7"):
        view.fill(0)
        view.fill(value)
        assert view.byte_view(48).reinterpret("int16").tolist() == ([7] * 5 + [0] * 3) * 3


def test_text_dates_and_records_are_assigned_and_cast_by_numpy():
    words = sv.zeros(2, "S3")
    words[0], words[1:] = b"abcd", np.array(["é".encode()])
    assert words.tolist() == [b"abc", b"\xc3\xa9"]
    days = sv.view(np.array(["2026-12-25"], "M8[D]"))
    assert days.copy(dtype="M8[s]").numpy()[0] == np.datetime64("2026-12-25T00:00:00")
    records = sv.zeros(2, "i1,f4")
    records.fill((1, 2.5))
    assert records.tolist() == [(1, 2.5)] * 2


def test_copying_some_fields_leaves_the_others():
    dst, src = np.zeros(500, "i1,i4,i2"), np.ones(500, "i1,i4,i2")
    sv.copyto(dst[["f0", "f2"]], src[["f0", "f2"]])
    assert dst.tolist() == [(1, 0, 1)] * 500


def test_copy_gives_new_writable_memory_in_the_order_asked():
    view = sv.view(np.arange(3)).broadcast_to((2, 3))
    copy = view.copy("F", dtype="float32", memory="shared")
    assert (copy.strides, copy.readonly, copy.memory.kind) == ((4, 8), False, "shared")
    assert copy.tolist() == view.tolist() and copy.copy().memory.kind == "heap"


@pytest.mark.parametrize("dtype", [None, "float32", "U", object])
@pytest.mark.parametrize(
    "x",
    [np.eye(3), np.eye(3)[::-1], np.array(3), 4, [[1, 2]], np.array([1, None])[:1], bytearray(2)],
)
def test_ascontiguousarray_is_numpys(x, dtype):
    ours, theirs = sv.ascontiguousarray(x, dtype), np.ascontiguousarray(x, dtype)
    np.testing.assert_array_equal(ours, theirs, strict=True)
    assert type(ours) is np.ndarray and ours.flags.c_contiguous
    assert (ours is x) == (theirs is x)


@pytest.mark.parametrize("simd", ["scalar", "sse2", "avx2", "avx512"])
def test_the_environment_caps_the_instruction_set_and_threads(simd):
    code = """
        a = np.arange(700 * 900 * 3, dtype="u1").reshape(700, 900, 3).transpose(1, 0, 2)[::-1]
        assert (sv.ascontiguousarray(a) == a).all()
        print(sv._native.instruction_set(), sv.get_num_threads())
    """
    chosen, threads = run(code, STRIDEVIEW_SIMD=simd, STRIDEVIEW_NUM_THREADS="5").split()
    widths = {"scalar": 0, "sse2": 1, "neon": 1, "avx2": 2, "avx512": 3}
    assert widths[chosen] <= widths[simd] and threads == "5"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has sched_setaffinity")
def test_the_default_thread_count_respects_affinity():
    code = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(sv.get_num_threads())
    """
    assert run(code, STRIDEVIEW_NUM_THREADS="") == "1"


def test_a_large_copy_lets_other_threads_run():
    code = """
        import threading
        sys.setswitchinterval(1000)
        src, dst, seen = sv.zeros((3000, 3000)), sv.zeros((3000, 3000)), []
        go = threading.Event()
        threading.Thread(target=lambda: (go.wait(), seen.append(1))).start()
        go.set()
        while not seen:
            sv.copyto(dst, src.T)
        print("ran")
    """
    assert run(code) == "ran"


def test_threads_copy_at_once():
    src, wrong = np.arange(1_000_000).reshape(1000, 1000), []

    def work():
        wrong.extend(1 for _ in range(20) if (sv.ascontiguousarray(src.T) != src.T).any())

    threads = [threading.Thread(target=work) for _ in range(4)]
    for method in (threading.Thread.start, threading.Thread.join):
        list(map(method, threads))
    assert not wrong


@needs_fork
def test_the_pool_survives_forks_in_the_middle_of_copies():
    code = """
        import threading
        sv.set_num_threads(4)
        a = np.arange(1 << 20).reshape(1024, 1024)
        def copy():
            while True:
                sv.view(a).T.copy()
        threading.Thread(target=copy, daemon=True).start()
        for _ in range(30):
            if os.fork() == 0:
                right = (sv.view(a).T.copy().numpy() == a.T).all()
                sv.view(a).fill(0)
                has_pool = sys.platform != "linux" or len(os.listdir("/proc/self/task")) > 1
                os._exit(0 if right and has_pool else 1)
            assert os.wait()[1] == 0
        print("done")
    """
    assert run(code) == "done"


@pytest.mark.memory
def test_a_copy_of_interleaved_but_disjoint_views_needs_no_buffer():
    code = """
        sv.set_num_threads(2)
        view = sv.zeros((4096, 4096, 2), "float32")
        view.fill(1)
        before = probes.peak_kib()
        sv.copyto(view[..., 0], view[..., 1].T)
        sv.copyto(view[..., 0], view[..., 1].reinterpret("int32").T, scale=2)
        print(probes.peak_kib() - before)
    """
    assert int(run(code)) <= 2 * 1024 + 1024  # KiB: scratch, and the pages of the kernels' code


@pytest.mark.parametrize(("source", "target"), [("M8[s]", "M8"), ("M8[s]", "m8"), ("i4", "U")])
def test_a_length_or_unit_left_open_comes_from_the_source(source, target):
    array = np.array([1, 2], source)[::-1]
    for ours in (sv.view(array).copy(dtype=target).numpy(), sv.ascontiguousarray(array, target)):
        np.testing.assert_array_equal(ours, array.astype(target), strict=True)


@pytest.mark.parametrize("simd", ["scalar", "sse2", "avx2", "avx512"])
def test_no_kernel_touches_the_page_before_or_after_a_span(simd):
    code = """
        import mmap
        from support import random_shape, scattered
        page, size, rng = mmap.PAGESIZE, 8 << 20, np.random.default_rng(5)
        def fenced():
            memory = sv.view(mmap.mmap(-1, size + 2 * page))
            for at in (0, page + size):
                probes.forbid(memory.data_ptr + at, page)
            return memory[page:-page]
        def against(memory, like, end):
            layout = sv.view(like).layout
            offset = layout.offset + end * (size - layout.span[1])
            return sv.view(memory, like.dtype, like.shape, strides=like.strides, offset=offset)
        memories, done = (fenced(), fenced()), 0
        for case in range(1500):
            shape = random_shape(rng, 200_000 if case % 10 == 0 else 20_000)
            dtypes = [rng.choice(["u1", "u1", "i2", "V3", "f4", "f8"])] * 2
            dtypes = ["f2", "u1"] if case % 7 == 0 else dtypes
            likes = [scattered(rng, shape, dtype)[1] for dtype in dtypes]
            if max(sv.view(like).layout.span[1] for like in likes) <= size:
                ends = [[against(*pair, end) for pair in zip(memories, likes)] for end in (0, 1)]
                # A geometry that keeps coming is planned anew.
                for dst, src in ends * (10 if likes[0].nbytes < 1 << 16 else 2):
                    sv.copyto(dst, src)
                done += 1
        print(done)
    """
    assert int(run(code, STRIDEVIEW_SIMD=simd)) > 1400


def test_explain_prints_each_new_plan_once():
    code = """
        import tempfile
        with tempfile.TemporaryFile() as log:
            os.dup2(log.fileno(), 2)
            sv.set_num_threads(2)
            src, dst = np.ones((1000, 1000), "f4").T, np.empty((1000, 1000), "f4")
            for _ in range(5):
                sv.copyto(dst, src)
            log.seek(0)
            print(log.read().decode(), end="")
    """
    assert run(code) == ""
    # A hasty plan, and then the thorough one that is kept.
    _, _, kept = run(code, STRIDEVIEW_EXPLAIN="1").split("strideview: ")
    head, axes, tile, *passes = kept.splitlines()
    assert head.startswith("(1000, 1000) float32 to float32") and head.endswith("2 threads")
    assert axes.split(",")[:3] == ["  axes (4", " 1000", " 1000)"] and tile.startswith("  tile (4,")
    assert passes[0].startswith("  pass from source to ") and "to destination: " in passes[-1]


@pytest.mark.parametrize(
    ("item", "source", "target"),
    [((), "u1", "u1"), ((3,), "u1", "u1"), ((), "i2", ">i2"), ((), "f4", "f2"), ((), ">c16", "c8")],
)
@pytest.mark.exhaustive
def test_non_temporal_tiles_meet_exactly_in_rows_of_any_length(rng, item, source, target):
    """The output is too large for any cache. Its rows end just around the edge of a tile."""
    size = np.dtype(target).itemsize * int(np.prod(item))
    for row in (2048 + 1, 2048 + 64 // size + 1, 1777):
        shape = (row, (60 << 20) // size // row, *item)
        src = np.resize(rng.integers(1, 250, 100_003).astype(source), shape).swapaxes(0, 1)
        padded = np.zeros((len(src), row + 2, *item), target)
        sv.copyto(padded[:, 1:-1], src)
        assert not padded[:, [0, -1]].any()
        for rows in (np.s_[:300], np.s_[::97], np.s_[-300:]):
            assert np.array_equal(padded[rows, 1:-1], src[rows])


@pytest.mark.parametrize("threads", ["1", "3"])
def test_every_way_of_using_the_caches_is_tried_and_gives_numpys_values(threads):
    code = """
        import tempfile
        rng = np.random.default_rng(0)
        frames = rng.integers(256, size=(2, 701, 1003, 3), dtype="u1")
        matrix, rows = rng.random((1031, 777), "f4"), rng.permutation(1031)
        turned, planes = np.rot90(frames[0]), frames.transpose(0, 3, 1, 2)
        jobs = [
            (lambda out: sv.copyto(out, turned), turned),
            (lambda out: sv.copyto(out, matrix[::-1, ::-1].T), matrix[::-1, ::-1].T),
            (lambda out: sv.copyto(out, matrix.T), matrix.T.astype("f2")),
            (lambda out: sv.copyto(out, planes, scale=0.5), planes * np.float32(0.5)),
            (lambda out: sv.stack([matrix.T, matrix.T], out=out), np.stack([matrix.T] * 2)),
            (lambda out: sv.take(matrix, rows, 0, out=out), matrix[rows]),
        ]
        with tempfile.TemporaryFile() as log:
            os.dup2(log.fileno(), 2)
            for job, expected in jobs:
                for start in range(16):
                    memory = np.zeros(expected.size + 32, expected.dtype)
                    out = memory[start:][: expected.size].reshape(expected.shape)
                    job(out)
                    same = np.array_equal(out, expected)
                    out[...] = 0
                    print(same and not memory.any())
            log.seek(0)
            print(log.read().decode())
    """
    lines = run(code, STRIDEVIEW_EXPLAIN="1", STRIDEVIEW_NUM_THREADS=threads).splitlines()
    assert lines[:96] == ["True"] * 96
    ways = {line.partition(" in all")[2] for line in lines if " in all" in line}
    assert ways >= {"", ", prefetched"}
    assert (", prefetched, non-temporal" in ways) == any("avx" in x or "sse2" in x for x in lines)
