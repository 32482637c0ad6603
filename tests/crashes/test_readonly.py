"""A read-only open reads a store in any state, and leaves every file as it found it."""

import contextlib
import os
import random
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from crashes import calls, payloads, processes, salvage, shim
from crashes.ledger import Ledger
from crashes.workload import Planner, Writer, fill
from support import STRESS
from support.contents import files_of

import stepwell

pytestmark = pytest.mark.apart
SCRIPT = [("extend", "text", 40), ("add", "state"), ("update", "state", 9), ("set_priorities", "vectors", 4)]
SCRIPT += [("add_batch", "vectors"), ("flush",), ("add_batch", "frames"), ("extend", "vectors", 20)]
NOBODY = 65534


@contextlib.contextmanager
def public_folder():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@contextlib.contextmanager
def without_write_permission(path):
    """Nothing is unwritable for root."""
    user, files = os.geteuid(), list(path.iterdir())
    for file in files:
        file.chmod(0o444)
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)
        for file in files:
            file.chmod(0o644)


def write(path, ledger, end):
    planner, writer = Planner(random.Random(1), ledger), Writer(path, "16MB")
    planned = [planner.plan(*line) for line in SCRIPT]
    pid = processes.fork(lambda: [writer.open(), *map(writer.make, planned), end(writer)])
    os.waitpid(pid, os.WUNTRACED)
    for call in planned:
        ledger.begin(call)
        ledger.acknowledge(call)
    ledger.secure()
    return pid


def read_all(path, ledger, rebooted):
    before = files_of(path)
    with stepwell.open(path, ram="16MB", readonly=True) as store:
        ledger.copy().audit(store, rebooted=rebooted)
        for call in calls.READS:
            call(store)
    assert salvage.command(path, repair=False) == (0, "No damage found.\n")
    assert files_of(path) == before


@pytest.mark.parametrize("state", ["closed", "live", "killed", "rebooted", "copied", "no heads"])
def test_it_reads_everything_and_writes_nothing(state):
    ends = {"closed": Writer.close, "live": lambda _: os.kill(os.getpid(), signal.SIGSTOP)}
    with public_folder() as folder:
        fill(path := folder / "store", "16MB", random.Random(0), ledger := Ledger())
        write(path, ledger, ends.get(state, lambda _: processes.die()))
        if state == "rebooted":
            processes.reboot()
        elif state == "copied":
            path = shutil.copytree(path, folder / "copy")
        elif state == "no heads":
            (path / "stepwell.heads").unlink()
        rebooted = state in ("rebooted", "copied", "no heads")
        read_all(path, ledger, rebooted)
        with without_write_permission(path):
            read_all(path, ledger, rebooted)


@pytest.mark.parametrize("rebooted", [False, True], ids=["alone", "rebooted"])
def test_it_finishes_in_memory_what_a_kill_left_undone(tmp_path, rebooted):
    fill(start := tmp_path / "start", processes.use_path("pread"), random.Random(0), ledger := Ledger())
    planner, path = Planner(random.Random(1), ledger), shutil.copytree(start, tmp_path / "store")
    planned = [planner.plan(*line) for line in SCRIPT]

    def job():
        writer = Writer(path, "6MB").open()
        list(map(writer.make, planned))

    def contents(readonly):
        with stepwell.open(path, readonly=readonly) as store:
            assert not (problems := store.check()), problems
            calls.sample_by_priority(store)
            state = store.tables["state"]
            payloads.verify("state", batch := state.get(state.ids))
            return [table.ids for table in store.tables.values()], batch["echo"].tolist()

    for _ in processes.kill_at_each_call(job, 1 if STRESS else 3):
        if rebooted:
            processes.reboot()
        before, changes = files_of(path), []
        with shim.hooked(lambda *call: changes.append(call)):  # noqa: B023
            seen = contents(readonly=True)
        assert (changes, files_of(path)) == ([], before)
        assert contents(readonly=False) == seen
        shutil.rmtree(path)
        shutil.copytree(start, path)


def test_it_sees_an_update_that_was_killed_between_its_two_writes(path):
    def job():
        table = stepwell.open(path, ram="6MB").table("t", fields={"h": stepwell.Field((), "int64", mutable=True)})
        table.add({"h": 1})
        writes = []
        with shim.hooked(lambda *call: processes.die() if writes else writes.append(call)):
            table.update([0], {"h": [2]})

    processes.run_until_killed(job)
    for readonly in (True, False):
        with stepwell.open(path, readonly=readonly) as store:
            assert not store.check() and store.tables["t"].get(0)["h"] == 2


def test_a_reader_without_write_permission_follows_a_ring_that_turns():
    with public_folder() as folder:
        (ready, is_ready), path = os.pipe(), folder / "store"

        def turn():
            table = stepwell.open(path).table("vectors", capacity=2000, alpha=1)
            for start in range(0, 10**9, 100):
                ids = table.extend(payloads.steps("vectors", range(start, start + 100)))
                table.set_priorities(ids, ids % 5 + 1)
                if start == 2000:
                    os.write(is_ready, b".")

        pid = processes.fork(turn)
        os.read(ready, 1)
        # Its imports come first.
        with stepwell.open() as store:
            store.table("vectors", alpha=1).extend(payloads.steps("vectors", range(9)))
            calls.sample_by_priority(store)
        with without_write_permission(path), stepwell.open(path, readonly=True) as store:
            table = store.tables["vectors"]
            last = table.ids.stop + 50_000
            while table.ids.start < last:
                payloads.verify("vectors", batch := table.sample(64))
                assert (batch["tag"] == batch.ids).all() and not store.check()
        os.kill(pid, signal.SIGKILL)
