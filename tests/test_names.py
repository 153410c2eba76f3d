"""Queues, topics and views by name: among rivals, other users, namespaces and containers."""

import contextlib
import multiprocessing as mp
import os
import random
import subprocess
import sys
import tempfile
import textwrap
import time
import uuid

import numpy as np
import probes
import pytest
from support import (
    CAN_FORK,
    CONTEXT,
    WINDOWS,
    child,
    descriptors,
    eventually,
    needs_fork,
    needs_memfds,
    needs_namespaces,
    needs_root,
    run,
)

import strideview as sv

RECORD = np.dtype([("a", "u1"), ("b", ">f4", 2)], align=True)


@pytest.fixture
def name():
    return f"../é {uuid.uuid4()}\0"


def test_a_name_is_one_object_while_anyone_holds_it(name):
    before = descriptors()
    with sv.Queue(1, name=name) as first, sv.Topic(name=name) as topic:
        first.put("kept")
        second = sv.Queue(9, name=name)
        first.close()
        with topic.subscribe() as subscription:
            sv.Topic(name=name).publish(5)
            assert second.full() and subscription.get_nowait() == 5
        with pytest.raises(FileNotFoundError):
            sv.shared(name)
    second.close()
    assert descriptors() == before and sv.Queue(name=name).empty()
    assert sv.Queue(name="é" * 127).empty()
    with pytest.raises(sv.LayoutError, match="255"):
        sv.Queue(name="é" * 128)


@pytest.mark.parametrize("dtype", ["float32", ">i2", "bfloat16", "q8_0", RECORD, "M8[ms]", "U3"])
def test_a_named_view_is_opened_with_its_shape_and_type(name, dtype):
    made = sv.shared(name, (3, 32), dtype)
    opened = sv.shared(name)
    assert (opened.shape, opened.dtype, opened.memory) == (made.shape, made.dtype, made.memory)
    assert not any(made.tobytes())
    with pytest.raises(sv.LayoutError):
        sv.shared(name, (32, 32), dtype)
    with pytest.raises(sv.DTypeError):
        sv.shared(name, (3, 32), "u1")


def race_for(name, who, barrier):
    for round_ in range(15):
        barrier.wait(60)
        counts = sv.shared(f"{name} {round_}", 6, "u1")
        counts[who] = 1
        barrier.wait(60)
        assert counts.tolist() == [1] * 6
        barrier.wait(60)


def test_processes_that_create_one_name_at_once_get_one_object(name):
    barrier = CONTEXT.Barrier(6)
    workers = [CONTEXT.Process(target=race_for, args=(name, who, barrier)) for who in range(6)]
    for step in ("start", "join"):
        for worker in workers:
            getattr(worker, step)()
    assert [worker.exitcode for worker in workers] == [0] * 6


def hold_by_name(name, pipe):
    q = sv.Queue(name=name)
    q.put("hello")
    q.put("unread")
    pipe.send(None)
    time.sleep(60)


def test_a_stopped_holder_is_found_and_a_killed_one_frees_the_name(name):
    ours, theirs = mp.Pipe()
    with child(hold_by_name, name, theirs) as holder:
        ours.recv()
        probes.stop(holder)
        assert sv.Queue(name=name).get_nowait() == "hello"
    assert sv.Queue(name=name).empty()


@needs_root
def test_another_user_has_names_of_its_own(name):
    code = """
        import ctypes
        (reader, writer), name = os.pipe(), sys.argv[1]
        if not (pid := os.fork()):
            os.setuid(65534)
            ctypes.CDLL(None).prctl(4, 1)
            theirs = sv.shared(name, 1)
            theirs[0] = 1
            os.write(writer, b"x")
            import time; time.sleep(60)
        os.read(reader, 1)
        print(sv.shared(name, 1)[0])
        os.kill(pid, 9)
    """
    assert run(code, name[:-1], STRIDEVIEW_SHARED_DIR="") == "0.0"


def join_the_crowd(name, barrier):
    barrier.wait(120)
    (q := sv.Queue(name=name)).put(1)
    barrier.wait(120)
    q.close()


@needs_fork
def test_a_crowd_that_creates_one_name_gets_one_queue(name):
    barrier = CONTEXT.Barrier(101)
    workers = [CONTEXT.Process(target=join_the_crowd, args=(name, barrier)) for _ in range(100)]
    for worker in workers:
        worker.start()
    barrier.wait(120)
    with sv.Queue(name=name) as q:
        barrier.wait(120)
        assert q.qsize() == 100
    for worker in workers:
        worker.join()


def come_and_go(name, who, faults, started):
    """Whoever has the name must see the mark of any other that had it all the while."""
    started.release()
    state, chance = faults.numpy(), random.Random(os.getpid())
    while True:
        own = sv.shared(name, 1, "i8").numpy()
        identity = sv.view(own).handle()._token[8:24]
        state[who, 1:] = np.frombuffer(identity, "i8")
        state[who, 0] = turn = chance.getrandbits(60) + 1
        for other in range(len(state) - 1):
            before, theirs, after = state[other, 0], state[other, 1:].tobytes(), state[other, 0]
            if before and before == after and theirs != identity:
                state[-1, 0] = turn
        state[who, 0] = 0
        state[-1, 1] += 1
        del own


@pytest.mark.kills
def test_openers_that_are_killed_and_stopped_at_random_neither_split_a_name_nor_block_it(name):
    faults, chance, before = (
        sv.zeros((4, 3), "i8", memory="shared"),
        random.Random(2),
        descriptors(),
    )

    def start(who):
        started = CONTEXT.Semaphore(0)
        process = CONTEXT.Process(target=come_and_go, args=(name, who, faults, started))
        process.start()
        assert started.acquire(timeout=60)
        return process

    def kill(who):
        # It must not be taken for a holder once it is dead.
        probes.stop(players[who])
        time.sleep(0.002)
        faults[who, 0] = 0
        players[who].kill()
        players[who].join()
        faults[who, 0] = 0

    players = [start(who) for who in range(3)]
    try:
        for _ in range(300 if CAN_FORK else 8):
            time.sleep(chance.random() * 0.003)
            probes.stop(players[stopped := chance.randrange(3)])
            # Windows can make one opener wait for another's step.
            if not WINDOWS:
                sv.shared(name, 1, "i8")
            probes.resume(players[stopped])
            kill(who := chance.randrange(3))
            players[who] = start(who)
        assert all(player.is_alive() for player in players)
    finally:
        for who in range(3):
            kill(who)
    assert faults[-1, 0] == 0 and faults[-1, 1] > 0
    # A maker that was killed at its very first step leaves an empty card for a minute.
    assert eventually(lambda: all(str(it).endswith(".card") for it in {*descriptors()} - {*before}))


def hold_what_was_sent(pipe):
    q = pipe.recv()
    q.put("from the child")
    pipe.send(None)
    time.sleep(60)


def hold_inherited(q, pipe):
    q.put("from the child")
    pipe.send(None)
    time.sleep(60)


def test_a_name_lives_on_in_a_process_that_was_sent_it_or_inherited_it(name):
    ours, theirs = mp.Pipe()
    with child(hold_what_was_sent, theirs):
        with sv.Queue(name=name) as q:
            ours.send(q)
            ours.recv()
        assert sv.Queue(name=name).get_nowait() == "from the child"
    with sv.Queue(name=name) as q, child(hold_inherited, q, theirs):
        ours.recv()
        q.close()
        assert sv.Queue(name=name).get_nowait() == "from the child"


@needs_root
@pytest.mark.parametrize("squat", ["folder", "link"])
def test_another_user_cannot_stand_in_by_making_the_folder_first(squat, monkeypatch):
    with tempfile.TemporaryDirectory() as parent:
        os.chmod(parent, 0o1777)
        os.mkdir(theirs := f"{parent}/{'strideview-0' if squat == 'folder' else 'theirs'}", 0o700)
        os.chown(theirs, 65534, 65534)
        if squat == "link":
            os.symlink(theirs, f"{parent}/strideview-0")
        monkeypatch.setenv("STRIDEVIEW_SHARED_DIR", parent)
        with sv.Queue(name="q") as q:
            run("sv.Queue(name='q').put(5)")
            assert q.get_nowait() == 5 and os.listdir(theirs) == []


@contextlib.contextmanager
def started(prefix, code, *args, **env):
    """A Python process under a command such as `unshare`, which is killed at the end."""
    code = "import os, sys, numpy as np, strideview as sv\n" + textwrap.dedent(code)
    command = [*prefix, sys.executable, "-u", "-c", code, *args]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | env, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


HIDDEN = {
    "user": ["unshare", "--user"],
    "root of its own": ["unshare", "--user", "--map-root-user"],
    "another number": ["unshare", "--map-user=77", "--map-group=77", "unshare", "--map-user=88"],
    "few capabilities": ["setpriv", "--bounding-set=-all", "--inh-caps=-all"],
    "pids": [
        "unshare",
        "--user",
        "--map-root-user",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
    ],
}


@needs_memfds
@needs_namespaces
@pytest.mark.parametrize("prefix", HIDDEN.values(), ids=HIDDEN)
@pytest.mark.parametrize("first", ["outside", "inside"])
def test_one_name_is_one_queue_or_an_error_that_names_the_setting(prefix, first):
    if prefix[0] == "setpriv" and os.geteuid():
        pytest.skip("only root has capabilities to drop")
    code = """
        try:
            q = sv.Queue(name=sys.argv[1])
            q.put(1)
            print(q.qsize())
        except OSError as error:
            print("STRIDEVIEW_SHARED_DIR" in str(error))
        input()
    """
    prefixes, name = ([], prefix) if first == "outside" else (prefix, []), str(uuid.uuid4())
    with started(prefixes[0], code, name) as one:
        assert one.stdout.readline() == "1\n"
        with started(prefixes[1], code, name) as other:
            assert other.stdout.readline() in ("2\n", "True\n")


CONTAINER = [*HIDDEN["pids"], "--mount", "--ipc", "--net", "sh", "-c"]
CONTAINER += ['mount -t tmpfs -o size=64m none /dev/shm && exec "$@"', "sh"]


@needs_namespaces
def test_containers_that_share_a_volume_share_everything_and_survive_each_other(tmp_path):
    producer = """
        q, topic = sv.Queue(name="q"), sv.Topic(name="t")
        weights, own = sv.shared("w", 3, "i4"), sv.zeros(1 << 18, "i4", memory="shared")
        weights[0] = weights[0] + 1
        own.fill(weights[0])
        window = weights[1:].map("w")
        topic.publish(np.full(1 << 18, weights[0]))
        q.put((own.handle(), own, np.full(1 << 18, weights[0])))
        import time; time.sleep(60)
    """
    consumer = """
        q, news = sv.Queue(name="q"), sv.Topic(name="t").subscribe()
        weights = sv.shared("w", 3, "i4")
        print("ready")
        for _ in range(2):
            handle, own, array = q.get(timeout=60)
            values = sv.attach(handle), own, array, news.get()
            print(*(it[-1] for it in values), len(weights.conflicts()))
            with weights.map("w", timeout=60):
                print("free")
    """
    setting = {"STRIDEVIEW_SHARED_DIR": str(tmp_path)}
    with started(CONTAINER, consumer, **setting) as taker:
        assert taker.stdout.readline() == "ready\n"
        for life in "12":
            with started(CONTAINER, producer, **setting):
                assert taker.stdout.readline().split() == [life] * 4 + ["1"]
            assert taker.stdout.readline() == "free\n"
        assert taker.wait(60) == 0

    def is_swept():
        # What a killed process was the last to hold is removed by the next to use the folder.
        run("sv.Queue(name='later')", **setting)
        return not any(path.is_file() for path in tmp_path.rglob("*"))

    assert eventually(is_swept)
