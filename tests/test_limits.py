"""Processes that are short of stack, memory, descriptors, rights or patience."""

import struct

import pytest
from support import needs_memfds, needs_memory_limits, needs_rlimits, needs_root, run

pytestmark = pytest.mark.memory

DEEP_WORK = """
    import contextlib, pickle, threading
    def copies():
        rng = np.random.default_rng(0)
        for shape in [(5, 3), (64, 64, 3), (3, 700, 900), (2,) * 14]:
            for src, dst in ["Bf", "fe", "dF", "BB", ("i2", ">i4"), ("f4", "bfloat16")]:
                array = rng.integers(99, size=shape).astype(src)
                array = array.transpose(rng.permutation(len(shape)))
                copy = sv.view(array).copy(dtype=dst)
                assert (copy.copy(dtype="c16").numpy() == array).all()
            out = sv.zeros(array.shape, "f2")
            sv.copyto(out, array, scale=2, bias=np.ones(array.shape[-1]))
            assert (out.numpy() == 2 * array + 1).all()
    def records():
        dtype = np.dtype("u1")
        for _ in range(31):
            dtype = np.dtype({"names": ["a"], "formats": [dtype], "itemsize": dtype.itemsize + 1})
        assert sv.zeros((3, 4), dtype).T.copy().shape == (4, 3)
    def windows():
        window = sv.zeros(4)
        outer = window = window.map("w")
        for _ in range(250):
            window = window.map("w")
        window.fill(1)
        outer.unmap()
    def names():
        text = "[" * 30 + "A" + "] / 1" * 30
        tiled = sv.NamedView(sv.zeros((50, 70)), "H, W").read("H # 64 / 32, W, H # 64 % 32")
        assert sv.AxisMap(text, A=4).size == 4 and tiled.base.size == 64 * 70
    def overlaps():
        whole, strides = sv.zeros(1 << 20, "u1"), np.arange(1000, 1060) * 7 + 1
        a, b = (sv.view(whole, "u1", (2,) * 60, strides=strides + i, offset=i) for i in (0, 1))
        try:
            sv.overlap(a, b)
        except sv.TooHardError:
            pass
    def files():
        sv.save(sys.argv[1] + "/saved", {"a": sv.zeros((99, 99), ">f4").T}, {"k": "v"})
        assert sv.load(sys.argv[1] + "/saved") and sv.load(sys.argv[1] + "/nested").metadata
        assert pickle.loads(pickle.dumps(sv.zeros(9, memory="shared")[::2], 5)).size == 5
    import ml_dtypes, numpy.random
    for size in range(32 << 10, 1 << 20, 4096):
        with contextlib.suppress(ValueError):
            threading.stack_size(size)
            break
    def attempt(work):
        # From 3.14, Python itself refuses to go deep on a small stack.
        with contextlib.suppress(*[RecursionError] * (sys.version_info >= (3, 14))):
            work()
        print(work.__name__, flush=True)
    for work in (copies, records, windows, names, overlaps, files):
        thread = threading.Thread(target=attempt, args=(work,))
        thread.start()
        thread.join()
"""


def gguf_of(value):
    return b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 1) + b"k" + struct.pack("<I", 9) + value


def test_everything_works_on_the_smallest_stack_that_python_allows(tmp_path):
    (tmp_path / "nested").write_bytes(gguf_of(struct.pack("<IQ", 9, 1) * 15 + bytes(12)))
    assert run(DEEP_WORK, tmp_path).split() == [
        *("copies", "records", "windows", "names", "overlaps", "files")
    ]


LIMIT = """
    import itertools, resource
    def limit(which, field, spare):
        status = dict(line.split(":") for line in open("/proc/self/status"))
        used = int(status[field].split()[0]) << 10
        resource.setrlimit(which, (used + spare, resource.getrlimit(which)[1]))
"""


@pytest.mark.parametrize(
    "hog",
    [
        "flat.tile_slices((1, 1))",
        "deep.tiles((1,) * 8)",
        "deep.layout.tiles((1,) * 8)",
        "flat.reshape(-1).split(1 << 24)",
        "[flat.map() for _ in itertools.count()]",
        "[deep[i % 8].map() for i in itertools.count()]",
        "[deep.T for _ in itertools.count()]",
        "[layout.T for layout in itertools.repeat(deep.layout)]",
        "[layout[:] for layout in itertools.repeat(deep.layout)]",
        "[deep.layout for _ in itertools.count()]",
        "[sv.Layout((1,) * 9, 1) for _ in itertools.count()]",
        "[named.tile('A', 0, 1) for named in itertools.repeat(sv.NamedView(flat, 'A, B'))]",
        "[sv.zeros(1) for _ in itertools.count()]",
        "[sv.view(b'x') for _ in itertools.count()]",
        "[sv.AxisMap('A, B', A=2, B=3) for _ in itertools.count()]",
        "sv.load(sys.argv[1])",
        "sv.save(sys.argv[1], {}, {'k': 'x' * (15 << 20)})",
        "flat.broadcast_to((256, 4096, 4096)).tobytes()",
    ],
)
@pytest.mark.parametrize("spare", [20 << 20, 33_333_333])
@needs_memory_limits
def test_running_out_of_memory_is_a_memory_error(hog, spare, tmp_path):
    (tmp_path / "big").write_bytes(gguf_of(struct.pack("<IQ", 2, 4 << 20) + b"\xff" * (8 << 20)))
    code = f"""
    flat = sv.zeros((4096, 4096), "u1")
    deep = flat.reshape((8,) * 8)
    limit(resource.RLIMIT_AS, "VmSize", {spare})
    try:
        {hog}
    except MemoryError:
        failed = True
    print(failed, flat[:2, :2].T.copy().tolist(), sv.lease_stats().leases)
    """
    assert run(LIMIT + code, tmp_path / "big") == "True [[0, 0], [0, 0]] 0"


@needs_memory_limits
def test_a_shared_allocation_takes_few_addresses_and_the_limit_is_named():
    code = """
    limit(resource.RLIMIT_AS, "VmSize", 128 << 20)
    kept = [sv.zeros(1, memory="shared").map("w") for _ in range(200)]
    try:
        sv.zeros(1 << 27, "u1", memory="shared")
    except OSError as error:
        print(error)
    """
    assert "RLIMIT_AS" in run(LIMIT + code)


@needs_memory_limits
def test_a_copy_goes_on_alone_if_a_thread_could_only_just_start():
    code = """
    sv.set_num_threads(4)
    a, b = np.ones((2000, 2000), "u1"), np.zeros((2000, 2000), "u1")
    for spare in [*range(2020, 2080, 4), *range(8180, 8240, 4), 3080, 4108, 10260]:
        if not os.fork():
            limit(resource.RLIMIT_AS, "VmSize", spare << 10)
            sv.copyto(b, a.T)
            time.sleep(0.02)
            os._exit(int(b.min() != 1))
        print(os.wait()[1])
    """
    assert set(run(LIMIT + "    import time" + code, OPENBLAS_NUM_THREADS="1").split()) == {"0"}


@needs_memory_limits
def test_an_arena_that_has_no_addresses_left_is_out_of_memory():
    code = """
    arena, kept = sv.Arena(), []
    limit(resource.RLIMIT_AS, "VmSize", 100 << 20)
    try:
        while True:
            kept.append(sv.empty(1 << 20, "u1", memory=arena))
    except MemoryError as error:
        print("RLIMIT_AS" in str(error))
    """
    assert run(LIMIT + code) == "True"


@needs_memory_limits
def test_a_file_opened_to_read_does_not_count_as_data(tmp_path):
    with open(tmp_path / "big", "wb") as file:
        file.truncate(1 << 30)
    code = """
    limit(resource.RLIMIT_DATA, "VmData", 64 << 20)
    view = sv.map_file(sys.argv[1])
    # A consumer of DLPack may write all the same.
    import ctypes
    ctypes.memset((part := np.from_dlpack(view[5000:6000])).ctypes.data, 7, 1000)
    print(view[5000], part[0])
    export = lambda: view.__dlpack__(max_version=(1, 0))
    for call in (export, lambda: sv.map_file(sys.argv[1], mode="c")):
        try:
            call()
        except OSError as error:
            print("RLIMIT_DATA" in str(error))
    """
    assert run(LIMIT + code, tmp_path / "big").split() == ["0", "7", "True", "True"]


POOL = """
    import contextlib, multiprocessing, resource, select, time, warnings
    def make(i):
        view = sv.zeros(1, "i4", memory="shared")
        view.fill(i)
        return view
    def held(_=None):
        sizes = []
        for fd in os.listdir("/dev/fd"):
            with contextlib.suppress(OSError):
                sizes.append(os.fstat(int(fd)).st_size)
        # Nothing else that it has open is as long as a ledger.
        return sum(size > 16 << 20 for size in sizes)
"""


@needs_rlimits
def test_more_views_arrive_than_the_soft_limit_has_descriptors_for():
    code = """
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 8192))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for chunk in (1, 900):
            views = pool.map(make, range(900), chunk)
            print([view.item() for view in views] == list(range(900)))
            # The program's own descriptors are still low enough for select.
            print(select.select([], [os.pipe()[1]], [], 0)[0])
            del views
    """
    assert run(POOL + code).split() == ["True", "[]"] * 2


@pytest.mark.parametrize("action", ["always", "error"])
@needs_rlimits
def test_past_the_hard_limit_a_warning_comes_at_once_and_the_sender_lets_go(action):
    code = """
    said = []
    warnings.simplefilter(sys.argv[1])
    warnings.showwarning = lambda message, *_: said.append(str(message))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        views = pool.map(make, range(100), 1)
        lost = [view for view in views if "closed" in repr(view)]
        print(0 < len(lost) == len(said) < 80, "ulimit" in said[0], views[0].item())
        while pool.apply(held):
            time.sleep(0.01)
    try:
        lost[0].item()
    except sv.ClosedError as error:
        print("hard limit" in str(error))
    """
    assert run(POOL + code, action, timeout=30).split() == ["True", "True", "0", "True"]


@needs_root
@needs_memfds
def test_attaching_after_setuid_names_the_cause_and_its_remedy_works():
    code = """
        import ctypes, multiprocessing
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        def receive():
            for _ in range(2):
                try:
                    theirs.send(sv.attach(theirs.recv()).tolist())
                except sv.ClosedError as error:
                    theirs.send("setuid" in str(error))
        import multiprocessing.popen_fork
        os.setgid(65534), os.setuid(65534)
        context.Process(target=receive).start()
        view = sv.zeros(1, memory="shared")
        for _ in range(2):
            ours.send(view.handle())
            print(ours.recv())
            ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # PR_SET_DUMPABLE
    """
    assert run(code).split() == ["True", "[0.0]"]


INTERRUPT = """
    def interrupted(work, handler=lambda: None):
        def handle(*_):
            handler()
            raise KeyboardInterrupt
        probes.signal_in(0.01, handle)
        try:
            work()
        except KeyboardInterrupt:
            return True
"""


@pytest.mark.parametrize("threads", ["1", "2"])
@pytest.mark.parametrize(
    "work",
    [
        "big.fill(1)",
        "sv.copyto(big, np.ones(1 << 16, 'f4'), casting='unsafe')",
        "sv.zeros(1, 'u1').broadcast_to(big.shape).copy()",
        "sv.zeros(1, 'u1').broadcast_to(big.shape).tobytes()",
        "sv.NamedView(big, 'A, B').copy_from(sv.NamedView(big[0].copy(), 'B'), broadcast=True)",
        "sv.resize(sv.zeros(1, 'u1').broadcast_to((1 << 20, 1 << 18)), (1, 1), like='torch')",
        "big.tiles((16, 16))",
        "big.tile_slices((16, 16))",
    ],
)
def test_ctrl_c_stops_gigabytes_of_work_early(work, threads):
    code = f"""
    big = sv.zeros((1 << 16, 1 << 16), "u1")
    print(interrupted(lambda: {work}), probes.peak_kib() < 1200 << 10, sv.lease_stats().leases)
    """
    assert run(INTERRUPT + code, STRIDEVIEW_NUM_THREADS=threads) == "True True 0"


def test_a_signal_handler_can_use_the_bytes_that_are_being_written():
    code = """
    big = sv.zeros(1 << 29, "u1")
    print(interrupted(lambda: big.fill(1), lambda: print(big[-1])))
    """
    assert run(INTERRUPT + code).split() == ["1", "True"]


@needs_memory_limits
def test_first_uses_fail_politely_once_memory_has_run_out():
    code = """
    import ctypes, pickle
    flat, shared = sv.zeros((512, 512), "u1"), sv.zeros(1 << 18, "u1", memory="shared")
    out, wrapped = sv.zeros((512, 512), "u1"), [sv.view(b"x")]
    calls = [
        lambda: sv.copyto(out, flat.T),
        lambda: sv.copyto(out[:40, :40], flat[:40, :40].T),
        lambda: shared.fill(1),
        lambda: shared.map().unmap(),
        lambda: pickle.dumps(flat[0], 5),
        wrapped.clear,
    ]
    spare = [[None] * 9 for _ in range(9999)][::2]  # The interpreter keeps some room of its own.
    malloc = ctypes.CDLL(None).malloc
    limit(resource.RLIMIT_AS, "VmSize", 1 << 20)
    for size in (4096, 256, 64, 32, 16):
        while malloc(size):
            pass
    for call in calls:
        try:
            call()
        except MemoryError:
            pass
    os.write(1, b"alive")
    os._exit(0)
    """
    assert run(LIMIT + code) == "alive"
