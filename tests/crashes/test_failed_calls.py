"""The n-th write, allocation or sync fails, for every n: a typed error, and nothing is lost."""

import collections
import errno
import itertools
import os
import random
import shutil

import pytest
from crashes import processes, shim
from crashes.ledger import Ledger
from crashes.workload import ADDS, Planner, Writer, fill
from support import STRESS

import stepwell

pytestmark = pytest.mark.apart
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
SCRIPT = [
    *[("extend", "text", 110), ("add", "state"), ("update", "state", 3), ("extend", "frames", 110), ("flush",)],
    *[("update", "state", 3), ("set_priorities", "vectors", 3), ("add_batch", "vectors"), ("add_batch", "vectors")],
    *[("create",), ("extend", "vectors", 70), ("set_priorities", "vectors", 2), ("discard", "frames"), ("drop",)],
    *[("add", "state"), ("end_episode", "state")] * 5,
    *[("flush",), ("add_batch", "frames"), ("add_batch", "frames"), ("add", "text")],
]


class Failer:
    """A hook that fails the n-th call, and with `lasting` all later ones. A long write first gets half through."""

    def __init__(self, n, lasting):
        self._left, self._lasting = n, lasting
        self.code = (errno.EIO, *NO_ROOM)[n % 3]
        self.failed = None

    def __call__(self, call, fd, offset, size):
        if self._left == 0 and call == "write" and size > 64 and not self.failed:
            self.failed = call
            return -(size // 2)
        self._left -= 1
        if self._left == -1 or (self._left < 0 and self._lasting):
            self.failed = self.failed or call
            return self.code
        return None

    def attempt(self, job, *arguments, path):
        """Returns whether the job got through, and otherwise checks its error."""
        try:
            job(*arguments)
        except stepwell.StepwellError as error:
            assert isinstance(error, OSError) and error.errno == self.code, repr(error)
            assert isinstance(error, stepwell.StoreFull) == (self.code in NO_ROOM)
            assert str(path) in str(error) and os.strerror(self.code) in str(error), error
            return False
        return True


def each_failer(lasting, stride=1):
    for n in itertools.count(0, stride):
        yield (failer := Failer(n, lasting))
        if not failer.failed:
            assert n >= 5
            return


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def follow(script, writer, planner, ledger, failer, path):
    for line in script:
        # With nothing to drop nothing is written, so a creation that failed stays in doubt.
        if line == ("drop",) and "spare" not in writer.store.tables:
            continue
        ledger.begin(call := planner.plan(*line))
        if failer.attempt(writer.make, call, path=path):
            ledger.acknowledge(call)
            ledger.secure()
        elif call.kind in ADDS:
            stop = writer.tables[call.table].ids.stop
            assert stop == call.ids[0] or (call.kind == "extend" and stop < call.ids[-1] + 1), (
                call.kind,
                call.table,
                call.ids,
                stop,
                failer.failed,
            )
            planner.rewind(call.table, stop)
            ledger.rewind(call.table, stop)


@pytest.mark.parametrize("lasting", [False, True], ids=["once", "permanently"])
@pytest.mark.parametrize("way", processes.PATHS)
def test_each_call_fails(tmp_path, way, lasting):
    start, ram, path = Ledger(), processes.use_path(way), tmp_path / "store"
    fill(tmp_path / "start", ram, random.Random(0), start)
    counts, held = collections.Counter(), descriptors()
    for failer in each_failer(lasting, 1 if STRESS else 11 if way == "mapped" else 23):
        shutil.copytree(tmp_path / "start", path)
        writer, ledger = Writer(path, ram), start.copy()
        planner, outlast = Planner(random.Random(1), ledger), counts.total() % 2
        with shim.hooked(failer):
            if opened := failer.attempt(writer.open, path=path):
                follow(SCRIPT, writer, planner, ledger, failer, path)
            if not (opened and outlast):
                failer.attempt(writer.close, path=path)
        if writer.store:
            # The trouble is over, and the same handle and streams go on.
            follow([("add_batch", name) for name in writer.tables], writer, planner, ledger, failer, path)
            ledger.audit(writer.store)
            writer.close()
        assert descriptors() == held
        if rebooted := counts.total() % 4 < 2:
            processes.reboot()
        with stepwell.open(path, ram=ram) as store:
            ledger.audit(store, rebooted=rebooted)
        shutil.rmtree(path)
        counts[failer.failed or "none"] += 1
    processes.report(f"failed calls, {way}, {'permanently' if lasting else 'once'}", counts)


@pytest.mark.parametrize("lasting", [False, True], ids=["once", "permanently"])
def test_a_failed_recovery_can_be_tried_again(tmp_path, lasting):
    rng, start, path = random.Random(0), Ledger(), tmp_path / "store"
    fill(tmp_path / "start", "6MB", rng, start)
    planner, writer = Planner(rng, start), Writer(tmp_path / "start", "6MB")
    calls = [planner.plan(*line) for line in SCRIPT if line != ("flush",)]
    processes.run_until_killed(lambda: [writer.open(), *map(writer.make, calls), processes.die()])
    for call in calls:
        start.begin(call)
        start.acknowledge(call)
    start.secure()
    for failer in each_failer(lasting):
        shutil.copytree(tmp_path / "start", path)
        with shim.hooked(failer):
            failer.attempt(lambda: stepwell.open(path, ram="6MB").close(), path=path)
        with stepwell.open(path) as store:
            start.copy().audit(store)
        shutil.rmtree(path)


@pytest.mark.parametrize("lasting", [False, True], ids=["once", "permanently"])
def test_a_failed_creation_leaves_nothing_or_a_store(tmp_path, lasting):
    path, held = tmp_path / "runs" / "store", descriptors()
    for failer in each_failer(lasting):
        stores = []
        with shim.hooked(failer):
            if failer.attempt(lambda stores=stores: stores.append(stepwell.open(path)), path=tmp_path):
                failer.attempt(stores[0].close, path=path)
        assert descriptors() == held
        assert stores or not os.listdir(tmp_path)
        with stepwell.open(path) as store:
            assert store.table("t").add({"x": 1}) == 0
            assert not store.check()
        shutil.rmtree(path.parent)


@pytest.mark.parametrize("lasting", [False, True], ids=["once", "permanently"])
def test_a_failed_snapshot_leaves_nothing(path, tmp_path, lasting):
    fill(path, "6MB", random.Random(2), ledger := Ledger())
    with stepwell.open(path) as store:
        held = descriptors()
        for failer in each_failer(lasting):
            with shim.hooked(failer):
                if failer.attempt(store.snapshot, tmp_path / "copy", path=tmp_path):
                    break
            assert os.listdir(tmp_path) == ["store"] and descriptors() == held
        assert not failer.failed
        ledger.audit(store)
    with stepwell.open(tmp_path / "copy") as copy:
        ledger.audit(copy)
