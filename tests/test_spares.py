"""Freed buffers are reused, within bounds, and are never seen by another process."""

import numpy as np
import pytest
from support import needs_fault_counts, needs_fork, needs_memory_limits, run

import strideview as sv

pytestmark = pytest.mark.memory

RESIDENT = """
    import time
    def resident():
        return probes.private_kib() >> 10
    source = sv.zeros(1, "u1").broadcast_to(40 << 20)
"""


@needs_fault_counts
def test_a_loop_of_copies_takes_no_page_faults():
    code = """
    faults = []
    for _ in range(20):
        made = source.copy(), sv.stack([source[::2]] * 3)
        faults.append(probes.page_faults())
    print(faults[-1] - faults[9])
    """
    # Each new buffer would take at least one for each of its 20 huge pages.
    assert int(run(RESIDENT + code)) < 100


def test_few_stay_resident_and_none_for_long():
    code = """
    before, many = resident(), [source.copy() for _ in range(24)]
    del many
    kept, deadline = resident() - before, time.monotonic() + 60
    while resident() - before > 8 and time.monotonic() < deadline:
        time.sleep(0.1)
    print(kept, resident() - before)
    """
    kept, left = map(int, run(RESIDENT + code).split())
    assert kept <= 16 * 42 + 8 and left <= 8


@needs_memory_limits
def test_they_go_before_the_process_is_out_of_memory():
    code = """
    made = [source.copy() for _ in range(4)]
    import resource
    size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    del made
    resource.setrlimit(resource.RLIMIT_AS, (size + (100 << 20), -1))
    print(sv.zeros(200 << 20, "u1").nbytes >> 20)
    """
    assert run(RESIDENT + code) == "200"


@needs_memory_limits
def test_none_is_kept_under_a_limit():
    code = """
    sv.empty(2 << 20, "u1")
    import resource
    size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + (500 << 20), -1))
    sv.empty(300 << 20, "u1")
    print(np.empty(300 << 20, "u1").nbytes >> 20)
    """
    assert run(RESIDENT + code) == "300"


def test_zeros_and_gaps_are_zero_after_reuse():
    holey = np.dtype({"names": ["a"], "formats": ["u1"], "itemsize": 2})
    for nbytes in (1 << 14, 1 << 22):
        for make in (
            lambda n: sv.zeros(n, "u1"),
            lambda n: sv.view(np.zeros(n // 2, holey)).copy(),
        ):
            sv.empty(nbytes, "u1").fill(255)
            assert not make(nbytes).byte_view().numpy().any()


@needs_fork
def test_a_child_does_not_get_what_its_parent_freed():
    code = """
        sv.empty(1 << 22, "u1").fill(255)
        if not os.fork():
            print(sv.empty(1 << 22, "u1").numpy().any(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run(code) == "False"
