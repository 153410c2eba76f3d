"""The whole API in any order, on several threads, against a NumPy model.

`make soak` runs it for a million operations.
"""

import contextlib
import gc
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler
from typing import NamedTuple

import numpy as np
import probes
import pytest
from support import EMULATED, WINDOWS, descriptors

import strideview as sv

OPERATIONS = int(os.environ.get("STRIDEVIEW_TEST_OPERATIONS", 40_000))
THREADS, ROUNDS = 4, 10


class Lease:
    def __init__(self, window, model, mode, parent):
        self.window, self.model, self.mode, self.parent = window, model, mode, parent

    @property
    def closed(self):
        return self.window is None or (self.parent is not None and self.parent.closed)


class Item(NamedTuple):
    view: sv.View
    model: np.ndarray
    lease: Lease | None = None


class Backend:
    name, nbytes = "bytes", 48

    def __init__(self):
        self.data = bytearray(self.nbytes)

    def map(self, offset, nbytes, mode):
        return memoryview(self.data)[offset : offset + nbytes]


class Machine:
    """One thread's views. The lease table, the pool and the collector are everyone's."""

    def __init__(self, seed):
        self.random, self.items, self.leases, self.arrays = random.Random(seed), [], [], []

    def pick(self, items):
        return self.random.choice(items)

    def step(self):
        if len(self.items) < 3:
            return self.make(None)
        operations = [self.make, self.derive, self.derive, self.export, self.map, self.unmap]
        operations += [self.copy, self.read, self.send, self.drop, self.join, self.pick_rows]
        self.pick(operations)(self.pick(self.items))
        for kept in (self.items, self.arrays):
            del kept[:-12]

    def refusal(self, item, mode):
        """The error that the model expects of an access."""
        if item.lease and item.lease.closed:
            return sv.ClosedError
        if mode == "w" and item.view.readonly:
            return sv.ReadOnlyError
        for other in self.leases:
            rivals = not other.closed and other.parent is item.lease and "w" in (mode, other.mode)
            if rivals and np.shares_memory(item.model, other.model):
                return sv.AliasError

    def expecting(self, *errors):
        errors = tuple(filter(None, errors))
        return pytest.raises(errors) if errors else contextlib.nullcontext()

    def make(self, _):
        makers = [
            lambda: sv.zeros((4, 6), "int16", memory="shared"),
            lambda: sv.zeros((4, 6), "int16", row_align=16),
            lambda: sv.view(np.zeros((4, 6), "int16")),
            lambda: sv.view(bytearray(48), "int16", (4, 6)),
            lambda: sv.from_backend(Backend(), "int16", (4, 6)),
        ]
        self.items.append(Item(self.pick(makers)(), np.zeros((4, 6), "int16")))

    def derive(self, item):
        index = self.pick([np.s_[::-1], np.s_[1:], np.s_[:, ::2], np.s_[:, :3], np.s_[:2]])
        with self.expecting(item.lease and item.lease.closed and sv.ClosedError):
            self.items.append(Item(item.view[index].T, item.model[index].T, item.lease))

    def export(self, item):
        if item.view.memory.host_visible and not (item.lease and item.lease.closed):
            array = self.pick([np.asarray, sv.View.numpy])(item.view)
            self.arrays.append((array, item.model))
            if item.model.size:
                self.items.append(item._replace(view=sv.view(array)) if not item.lease else item)
        for array, model in self.arrays:
            assert array.tolist() == model.tolist()

    def map(self, item):
        mode = self.pick("rw")
        with self.expecting(self.refusal(item, mode)):
            window = item.view.map(mode)
            self.leases.append(Lease(window, item.model, mode, item.lease))
            self.items.append(Item(window, item.model, self.leases[-1]))

    def unmap(self, _):
        while len(self.leases) > self.random.randrange(6):
            lease = self.leases.pop(self.random.randrange(len(self.leases)))
            lease.window.unmap()
            lease.window = None

    def copy(self, item):
        others = [other for other in self.items if other.model.shape == item.model.shape]
        src, value = self.pick(others), self.random.randrange(1000)
        with self.expecting(self.refusal(item, "w"), self.refusal(src, "r")):
            sv.copyto(item.view, src.view)
            item.model[...] = src.model.copy()
        with self.expecting(self.refusal(item, "w")):
            item.view[:1] = item.view[...].fill(value) or value + 1
            item.model[...], item.model[:1] = value, value + 1

    def read(self, item):
        with self.expecting(self.refusal(item, "r")):
            self.items.append(Item(item.view.copy(), item.model.copy()))
            assert item.view.tolist() == self.items[-1].view.tolist() == item.model.tolist()

    def join(self, item):
        other, rows = self.pick(self.items), len(item.model)
        with self.expecting(self.refusal(item, "r"), self.refusal(other, "r")):
            joined = sv.concatenate([item.view, other.view], None)
            assert joined.tolist() == np.concatenate([item.model, other.model], None).tolist()
            assert sv.pad(item.view, 1).tolist() == np.pad(item.model, 1).tolist()
        if rows and item.model.size:
            with self.expecting(self.refusal(item, "w")):
                sv.stack(
                    [np.full(item.model.shape[1], i, "int16") for i in range(rows)], out=item.view
                )
                item.model[...] = np.arange(rows)[:, None]

    def pick_rows(self, item):
        if not item.model.size:
            return
        at, value = self.random.randrange(len(item.model)), self.random.randrange(1000)
        # A backend's memory is leased whole.
        row = item._replace(model=item.model[at]) if item.view.memory.host_visible else item
        with self.expecting(self.refusal(row, "r")):
            assert sv.take(item.view, [at, at], 0).tolist() == item.model[[at, at]].tolist()
        with self.expecting(self.refusal(row, "w")):
            item.view[[at]] = value
            item.model[at] = value

    def send(self, item):
        if item.lease is None and item.view.memory.kind == "shared":
            self.items.append(item._replace(view=pickle.loads(ForkingPickler.dumps(item.view))))
        else:
            with self.expecting(TypeError if item.lease else self.refusal(item, "r")):
                assert pickle.loads(pickle.dumps(item.view, 5)).tolist() == item.model.tolist()

    def drop(self, _):
        self.items.pop(self.random.randrange(len(self.items)))
        if self.random.random() < 0.02:
            gc.collect(1)


def exercise(seed):
    machine = Machine(seed)
    for _ in range(OPERATIONS // THREADS // ROUNDS):
        machine.step()


def test_any_order_of_operations_matches_the_model_and_leaks_nothing():
    usage = []
    for round_ in range(ROUNDS):
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(exercise, range(round_ * THREADS, (round_ + 1) * THREADS)))
        gc.collect()
        files = descriptors() if WINDOWS else os.listdir("/dev/fd")
        usage.append((len(files), sv.lease_stats().leases, probes.private_kib()))
    (files, _, private), last = usage[2], usage[-1]
    assert last[0] <= files and last[1] == 0, usage
    # The emulator itself keeps some memory for every thread that there has been.
    assert EMULATED or last[2] - private < 4 << 10, usage
