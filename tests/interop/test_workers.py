"""Views sent to and from joblib's workers and a DataLoader's."""

import pytest
from support import python, run

JOBLIB = """
import sys
for name in sys.argv[2:]:
    __import__(name)
import joblib, strideview as sv

def paint(view, value):
    view.fill(value)
    return sv.view(bytes([value])).copy(memory="shared")

shared = sv.zeros((2, 2), "int8", memory="shared")
parallel = joblib.Parallel(2, backend=sys.argv[1])
made = parallel(joblib.delayed(paint)(row, i) for i, row in enumerate(shared, 1))
print(shared.tolist(), [(view.item(), view.memory.kind) for view in made])
try:
    parallel(joblib.delayed(paint)(row, 1) for row in sv.zeros((2, 2)))
except sv.ReadOnlyError as error:
    print('memory="shared"' in str(error))
# What joblib stores or hashes is still the values.
print(joblib.hash(shared) == joblib.hash(shared.copy(memory="shared")))
"""


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
@pytest.mark.parametrize("order", [("joblib", "strideview"), ("strideview", "joblib")])
def test_joblib_workers_write_shared_views_and_are_refused_others(backend, order):
    assert python("-c", JOBLIB, backend, *order).splitlines() == [
        "[[1, 1], [2, 2]] [(1, 'shared'), (2, 'shared')]",
        "True",
        "True",
    ]


def test_a_dataloaders_workers_exit_by_themselves_after_a_break():
    code = """
        from multiprocessing import util
        from torch.utils.data import DataLoader, IterableDataset
        from strideview import _processes
        # A worker that waited for its views to be received would be terminated, and not sign off.
        _processes.EXIT_WAIT_SECONDS = 100
        def start(_):
            util.Finalize(None, os.write, [1, b"left "], exitpriority=-999)
        class Frames(IterableDataset):
            def __iter__(self):
                return (sv.view(bytes([i])).copy(memory="shared") for i in range(9))
        options = {"num_workers": 2, "collate_fn": lambda view: view, "worker_init_fn": start}
        loader = DataLoader(Frames(), None, **options)
        total = sum(view.item() for view in loader)
        for first in loader:
            break
        print(total, first.item())
    """
    assert run(code) == "left " * 4 + "72 0"
