"""Many writers and samplers on one store, as threads and as processes started in every way."""

import collections
import multiprocessing
import os
import pickle
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from crashes import payloads, processes, shim
from crashes.payloads import STREAM, TABLES
from support import STRESS

import stepwell

pytestmark = pytest.mark.apart
METHODS = ["fork", "spawn", "forkserver"]
RING = 64


def small_rings(path, ram):
    store = stepwell.open(path, ram=ram, disk="1MB", seed=0)
    return store, [store.table(name, **options | {"capacity": RING}) for name, options in TABLES.items()]


def add_steps(tables, writer, rounds):
    """Returns how many steps each table got."""
    rng, tags = random.Random(writer), (3 * writer + 1 + np.arange(3)) * STREAM
    keys = [3 * writer + stream for stream in range(3)]  # threads share their process's keys
    for _ in range(rounds):
        stream, count = rng.randrange(3), rng.choice((1, 1, 9, 40))
        for table in tables:
            table.add_batch(payloads.steps(table.name, tags), streams=keys)
            table.extend(payloads.steps(table.name, tags[stream] + 1 + np.arange(count)), stream=keys[stream])
        tags += 1
        tags[stream] += count
        if rng.random() < 0.03:
            tables[0]._store.flush()
    return int((tags % STREAM).sum())


def check_transitions(name, batch):
    """The reward tells how many steps a window took, and `next_obs` must be that far on."""
    taken = batch["tag"][:, None] + np.arange(3)
    matches = np.cumsum((taken % 16 + 0.0) * 64.0 ** -np.arange(3), axis=1) == batch["reward"][:, None]
    last = payloads.steps(name, np.repeat(batch["tag"], 3) + np.tile(np.arange(3), len(taken)))["next_obs"]
    ends = (last.reshape(len(taken), 3, -1) == batch["next_obs"].reshape(len(taken), 1, -1)).all(axis=2)
    assert (matches & ends).any(axis=1).all() and np.array_equal(
        batch["obs"], payloads.steps(name, batch["tag"])["obs"]
    )


def sample_steps(tables, sampler, stop):
    """Returns how many rows it verified."""
    rng, rows = random.Random(sampler), 0
    while not (stop.is_set() and rows):
        for table in tables:
            payloads.verify(table.name, batch := table.sample(32))
            payloads.verify_windows(table.name, table.sample_sequences(4, 3, burn_in=2))
            rows += 36
            if "obs" in table.fields:
                check_transitions(table.name, table.sample(16, n_step=3, gamma=1 / 64))
                rows += 16
            if table.alpha is not None:
                table.set_priorities(batch, [rng.uniform(0.1, 9) for _ in range(32)])
            if table.name == "state":
                table.update(batch.ids, payloads.mutable(batch["tag"], rng.randrange(10**6)))
    return rows


def take_snapshots(store, folder, stop):
    count = 0
    while not (stop.is_set() and count):
        store.snapshot(folder / "copy")
        with stepwell.open(folder / "copy") as copy:
            assert not copy.check()
            for name, table in copy.tables.items():
                payloads.verify(name, table.get(table.ids))
                assert len(table) == RING == sum(map(len, table.episodes()))
        for file in (folder / "copy").iterdir():
            file.unlink()
        (folder / "copy").rmdir()
        assert not store.check()
        count += 1
    return count


def answer(pipe, job, *arguments):
    pipe.send(job(*arguments))


def start(context, job, *arguments):
    """Returns a function that waits for the job's result."""
    if not context:
        return ThreadPoolExecutor(1).submit(job, *arguments).result
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=answer, args=(theirs, job, *arguments), daemon=True)
    process.start()
    theirs.close()
    return lambda: (ours.recv(), process.join())[0]


THREADS = [pytest.param("threads", ram, marks=pytest.mark.threads) for ram in ("64MB", "6MB")]


@pytest.mark.parametrize("method, ram", [("fork", "64MB"), ("fork", "6MB"), ("spawn", "64MB"), *THREADS])
def test_four_writers_and_two_samplers_on_a_small_ring(path, tmp_path, method, ram):
    store, tables = small_rings(path, ram)
    context = None if method == "threads" else multiprocessing.get_context(method)
    stop, added = context.Event() if context else threading.Event(), add_steps(tables, 9, 20)
    samplers = [start(context, sample_steps, tables, index, stop) for index in range(2)]
    snapshots = start(context, take_snapshots, store, tmp_path, stop)
    writers = [start(context, add_steps, tables, index, 1000 if STRESS else 30) for index in range(4)]
    try:
        added += sum(result() for result in writers)
    finally:
        stop.set()
    counts = {"steps": 4 * added, "rows sampled": sum(result() for result in samplers), "snapshots": snapshots()}
    assert [table.ids for table in tables] == [range(added - RING, added)] * 4
    assert not store.check()
    processes.report(f"small ring, {method}, ram={ram}", counts)


def add_until_killed(tables, writer, seconds):
    shim.kill_after(seconds)
    add_steps(tables, writer, 10**6)


def test_writers_that_are_killed_beside_the_others(path, ram):
    store, tables = small_rings(path, ram)
    rng, context = random.Random(0), multiprocessing.get_context("fork")
    stop, _ = context.Event(), add_steps(tables, 0, 20)
    sampler = start(context, sample_steps, tables, 0, stop)
    for round in range(50 if STRESS else 8):
        doomed = [processes.fork(add_until_killed, tables, 3 * round + i, rng.uniform(0, 0.03)) for i in (1, 2, 3)]
        assert [processes.wait(pid) for pid in doomed] == [-signal.SIGKILL] * 3
    stop.set()
    assert sampler() and not store.check()
    for table in tables:
        payloads.verify(table.name, table.get(table.ids))
        assert len(table) == RING == sum(map(len, table.episodes()))


def change_from_a_child(table):
    seen = table.priorities([0, 1, 2]).tolist(), table.get([0, 1, 2])["h"].tolist()
    draws = table.sample(64).ids.tolist()
    table.set_priorities([0, 1, 2], [0, 7, 0])
    table.update([1], {"h": [11]})
    return seen, draws, table.add({"h": 3}, priority=0)


@pytest.mark.parametrize("temporary", [False, True], ids=["named", "temporary"])
@pytest.mark.parametrize("method", METHODS)
def test_priorities_and_updates_are_shared(path, method, temporary):
    with stepwell.open(None if temporary else path, seed=0) as store:
        table = store.table("t", alpha=1, fields={"h": stepwell.Field((), "int64", mutable=True)})
        table.extend({"h": [0, 1, 2]}, priorities=[1, 2, 3])
        table.update([2], {"h": [22]})
        own_draws = table.sample(64).ids.tolist()
        seen, draws, id = start(multiprocessing.get_context(method), change_from_a_child, table)()
        assert seen == ([1, 2, 3], [0, 1, 22]) and id == 3 and draws != own_draws
        assert table.sample(20)["h"].tolist() == [11] * 20 == table.sample_sequences(20, 1)["h"].ravel().tolist()
        # The child's stream 0 was its own, and ended with it.
        table.add({"h": 4})
        assert [episode.read()["h"].tolist() for episode in table.episodes()] == [[0, 11, 22, 4], [3]]


def open_add_and_close(path, worker, rounds):
    for round in range(rounds):
        with stepwell.open(path, ram="6MB") as store:
            store.table("t").add({"worker": worker, "round": round})


def test_processes_that_create_open_and_close_at_once(path):
    rounds = 200 if STRESS else 15
    children = [processes.fork(open_add_and_close, path, worker, rounds) for worker in range(4)]
    assert [processes.wait(pid) for pid in children] == [0] * 4
    with stepwell.open(path) as store:
        batch = store.tables["t"].get(store.tables["t"].ids)
        assert collections.Counter(batch["worker"].tolist()) == dict.fromkeys(range(4), rounds)
        assert not store.check()


def test_a_fork_while_threads_write(path):
    store, tables = small_rings(path, "64MB")
    stop, added = threading.Event(), add_steps(tables, 0, 20)
    writer, sampler = (
        start(None, add_steps, tables, 1, 1500 if STRESS else 150),
        start(None, sample_steps, tables, 0, stop),
    )
    for index in range(100 if STRESS else 10):
        added += start(multiprocessing.get_context("fork"), add_steps, tables, 2 + index, 2)()
    added += writer()
    stop.set()
    assert sampler() and tables[0].ids.stop == added and not store.check()


def test_a_handle_unpickles_to_the_open_store_or_to_an_error(path):
    with stepwell.open(path) as store:
        (table := store.table("t")).add({"x": 1})
        handle, held = pickle.dumps(table), len(os.listdir("/proc/self/fd"))
        assert len(handle) < 1000 and pickle.loads(handle) is table and len(os.listdir("/proc/self/fd")) == held
    assert pickle.loads(handle).add({"x": 2}) == 1
    path.rename(path.with_name("moved"))
    with pytest.raises(FileNotFoundError, match="there is none"):
        pickle.loads(handle)
    stepwell.open(path).close()
    with pytest.raises(FileNotFoundError, match="isn't the one"):
        pickle.loads(handle)
