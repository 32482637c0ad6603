"""`close`, `drop` and the interpreter's exit, against every call in other threads."""

import contextlib
import itertools
import mmap
import random
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from crashes import calls, payloads, processes
from crashes.payloads import STREAM, TABLES
from support import STRESS

import stepwell

pytestmark = [pytest.mark.apart(sanitized=True), pytest.mark.threads]
ROUNDS = 150 if STRESS else 12


def open_filled(path):
    store = stepwell.open(path, ram="32MB", seed=0)
    for name, options in TABLES.items():
        store.table(name, **options).extend(payloads.steps(name, range(60)))
    store.table("kept").extend(payloads.steps("frames", [0]))
    return store


def writers(store, acknowledged):
    """Each adds its own run of tags to a table that evicts nothing, and counts those whose call has returned."""

    def adder(index, add, count):
        def call(store):
            start = (index + 1) * STREAM + acknowledged[index]
            add(store.tables["kept"], payloads.steps("frames", range(start, start + count)), index)
            acknowledged[index] += count

        return call

    def change(store):
        table = store.tables["state"]
        batch = table.sample(4)
        table.update(batch.ids, payloads.mutable(batch["tag"], 7))
        table.set_priorities(batch, [1, 2, 3, 4])
        table.end_episode()

    def turn(store):
        for name in ("frames", "text"):
            start = store.tables[name].ids.stop
            store.tables[name].extend(payloads.steps(name, range(start, start + 30)))
        store.tables["text"].discard(before=start - 60)

    return [
        adder(0, lambda table, steps, key: table.add({n: column[0] for n, column in steps.items()}, stream=key), 1),
        adder(1, lambda table, steps, key: table.add_batch(steps, streams=[key]), 1),
        adder(2, lambda table, steps, key: table.extend(steps, stream=key), 20),
        change,
        turn,
        stepwell.Store.flush,
    ]


def start_threads(store, jobs, run):
    threads = [threading.Thread(target=run, args=(job, store), daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    return threads


def assert_kept(path, acknowledged, exactly):
    with stepwell.open(path) as store:
        table = store.tables["kept"]
        payloads.verify("frames", batch := table.get(table.ids))
        counts = np.bincount(batch["tag"] // STREAM, minlength=4)[1:]
        assert (counts == acknowledged).all() if exactly else (counts >= acknowledged).all(), (counts, acknowledged)
        assert not store.check()


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_a_call_that_is_overtaken_is_made_or_refused(tmp_path, ending):
    rng, others = random.Random(0), itertools.cycle(calls.OTHERS)
    refusals = ("is closed",) if ending == "close" else ("was dropped", "has no table")
    sys.setswitchinterval(1e-5)
    for round in range(ROUNDS):
        store, acknowledged, failures = open_filled(path := tmp_path / str(round)), [0, 0, 0], []
        ended = threading.Event()

        def run(job, store, failures=failures, ended=ended):
            try:
                while not ended.is_set():
                    job(store)
                job(store)
            except BaseException as error:
                if not (isinstance(error, stepwell.StepwellError) and any(words in str(error) for words in refusals)):
                    failures.append(error)

        threads = start_threads(store, [*writers(store, acknowledged), *itertools.islice(others, 4)], run)
        time.sleep(rng.uniform(0, 0.02))
        for name in TABLES if ending == "drop" else ():
            store.drop(name)
        if ending == "close":
            store.close()
        ended.set()
        for thread in threads:
            thread.join()
        store.close()
        if failures:
            raise failures[0]
        assert_kept(path, acknowledged, exactly=True)
    processes.report(f"races with {ending}", {"rounds": ROUNDS})


def exit_among_threads(path, counts, round):
    """The whole of a job, whose daemon threads try again after any error."""
    with open(counts, "r+b") as file:
        acknowledged = np.frombuffer(mmap.mmap(file.fileno(), 0), np.int64)

    def run(job, store):
        while True:
            # During the exit loaders end, and no thread starts.
            with contextlib.suppress(stepwell.StepwellError, StopIteration, RuntimeError):
                job(store)

    sys.setswitchinterval(1e-5)
    store, rng = open_filled(path), random.Random(round)
    start_threads(store, [*writers(store, acknowledged), *rng.sample(calls.OTHERS, 5)], run)
    time.sleep(rng.uniform(0, 0.05))


def test_an_exit_among_daemon_threads_is_clean(tmp_path):
    for round in range(ROUNDS // 2):
        (counts := tmp_path / "counts").write_bytes(bytes(24))
        arguments = {"path": tmp_path / str(round), "counts": counts, "round": round}
        command = [sys.executable, "-m", "crashes.apart", "test_races", "exit_among_threads", repr(arguments)]
        job = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert (job.returncode, job.stderr) == (0, ""), job.stderr
        assert_kept(arguments["path"], np.fromfile(counts, np.int64), exactly=False)
    processes.report("races with exit", {"rounds": ROUNDS // 2})
