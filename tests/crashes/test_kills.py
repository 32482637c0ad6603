"""SIGKILL at any moment loses no acknowledged step, and leaves no torn one."""

import collections
import mmap
import random
import shutil
import signal

import numpy as np
import pytest
from crashes import processes, shim
from crashes.ledger import Ledger
from crashes.workload import ADDS, Planner, Writer, fill
from support import STRESS

import stepwell
from stepwell._engine.engine import Engine

pytestmark = pytest.mark.apart
AIMS = ("add", "add_batch", "extend", "update", "set_priorities", "evict", "flush", "reopen", "recover")


class Progress:
    """What a child had got to, in memory that outlives it."""

    def __init__(self):
        self._numbers = np.frombuffer(mmap.mmap(-1, 24), np.int64)

    def _number(index):
        return property(lambda self: int(self._numbers[index]), lambda self, value: self._numbers.put(index, value))

    begun, done, evicting = map(_number, range(3))

    def enter(self, ledger, calls):
        for index, call in enumerate(calls[: self.begun]):
            ledger.begin(call)
            if index < self.done:
                ledger.acknowledge(call)
                ledger.secure()


def write(writer, calls, progress, before=lambda index: None, inherited=None):
    writer.open()
    if inherited:
        inherited.close()
    for index, call in enumerate(calls):
        before(index)
        progress.begun = index + 1
        writer.make(call)
        progress.done = index + 1


def write_until_killed(writer, calls, progress, target, aim, delay, inherited):
    make_room, armed = Engine.make_room, []

    def arm(index):
        if index == target and aim != "evict":
            armed.append(shim.kill_after(delay))

    def watched(*arguments):
        if aim == "evict" and progress.begun > target and not armed:
            armed.append(shim.kill_after(delay))
        progress.evicting = 1
        made = make_room(*arguments)
        progress.evicting = 0
        return made

    Engine.make_room = watched
    write(writer, calls, progress, arm, inherited)
    signal.pause() if armed else processes.die()


def recover_until_killed(writer, progress, delay):
    progress.begun = 1
    shim.kill_after(delay)
    writer.open()
    progress.done = 1
    signal.pause()


@pytest.mark.parametrize("way", processes.PATHS)
def test_kills_at_random_moments(path, way):
    rng, ledger, ram = random.Random(way), Ledger(), processes.use_path(way)
    fill(path, ram, rng, ledger)
    # The delays adapt to the machine, so that most kills land inside the call that they aim at.
    spans, counts = dict.fromkeys(AIMS, 3e-4) | {"recover": 5e-3, "reopen": 5e-3}, collections.Counter()
    while counts.total() - counts["between calls"] < (1000 if STRESS else 40):
        aim, scene = rng.choice(AIMS), rng.choice(("alone", "rebooted", "beside a survivor"))
        scene = rng.choice(("alone", "rebooted")) if aim == "recover" else scene
        survivor = stepwell.open(path, ram=ram) if scene == "beside a survivor" else None
        planner, progress = Planner(rng, ledger), Progress()
        calls = [planner.plan() for _ in range(rng.randrange(16))]
        target = len(calls)
        if aim == "evict":
            calls += [planner.plan("extend", rng.choice(("text", "text", "frames", "state")), 110)]
        else:
            calls += [planner.plan(None if aim == "recover" else aim, count=70)]
        calls += [planner.plan() for _ in range(3)]
        delay = rng.uniform(0, 3e-4 if aim == "recover" else spans[aim])
        processes.run_until_killed(write_until_killed, Writer(path, ram), calls, progress, target, aim, delay, survivor)
        progress.enter(ledger, calls)
        hit = "evict" if progress.evicting else calls[progress.done].kind if progress.begun > progress.done else None
        late = progress.done > target or (aim == "evict" and not progress.evicting)
        counts["add" if hit in ADDS else hit or "between calls"] += 1
        if scene == "rebooted":
            processes.reboot()
        if aim == "recover":
            progress = Progress()
            processes.run_until_killed(recover_until_killed, Writer(path, ram), progress, rng.uniform(0, spans[aim]))
            counts["between calls" if (late := progress.done) else "recover"] += 1
        spans[aim] = min(0.1, spans[aim] * (0.75 if late else 1.07))
        with survivor or stepwell.open(path, ram=ram, readonly=rng.random() < 0.3) as store:
            ledger.audit(store, rebooted=scene == "rebooted")
    processes.report(f"kills, {way}", counts)
    assert not STRESS or all(counts[aim] >= 30 for aim in AIMS if aim not in ADDS[1:])


@pytest.mark.parametrize("scene", ["alone", "rebooted"])
def test_a_kill_at_each_write(tmp_path, scene):
    rng, start, ram = random.Random(1), Ledger(), processes.use_path("pread")
    fill(tmp_path / "start", ram, rng, start)
    planner, progress, path = Planner(rng, start), Progress(), tmp_path / "store"
    script = [("extend", "text", 40), ("add", "state"), ("update", "state", 3), ("flush",), ("update", "state", 9)]
    script += [("set_priorities", "vectors", 4), ("add_batch", "frames"), ("add_batch", "frames"), ("reopen",)]
    calls = [planner.plan(*line) for line in script]
    shutil.copytree(tmp_path / "start", path)
    kills = 0
    for _ in processes.kill_at_each_call(lambda: write(Writer(path, ram), calls, progress), 1 if STRESS else 3):
        progress.enter(ledger := start.copy(), calls)
        if scene == "rebooted":
            processes.reboot()
        with stepwell.open(path, ram=ram) as store:
            ledger.audit(store, rebooted=scene == "rebooted")
        shutil.rmtree(path)
        shutil.copytree(tmp_path / "start", path)
        progress.begun = progress.done = 0
        kills += 1
    processes.report(f"kills at each write, {scene}", {"kills": kills})


def test_a_priority_that_one_kill_tore_is_not_lost_to_the_next(tmp_path):
    ram, start, path = processes.use_path("pread"), tmp_path / "start", tmp_path / "store"
    old, new = [1.0, 2.0, 9.0], [3.0, 4.0, 9.0]
    with stepwell.open(start, ram=ram) as store:
        store.table("t", alpha=0.5).extend({"x": [0, 1, 2]}, priorities=old)

    def start_over():
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(start, path)

    def set_priorities():
        stepwell.open(path, ram=ram).tables["t"].set_priorities([0, 1], new[:2])

    def go_on_with_another_table():
        stepwell.open(path, ram=ram).table("other").add({"x": 0})

    start_over()
    for first in processes.kill_at_each_call(set_priorities):
        for second in processes.kill_at_each_call(go_on_with_another_table):
            with stepwell.open(path, ram=ram) as store:
                found = store.tables["t"].priorities([0, 1, 2])
            assert ((found == old) | (found == new)).all(), (first, second, found)
            start_over()
            processes.kill_at_call(set_priorities, first)
        start_over()


def test_a_store_whose_creation_was_killed_can_be_created_again(path):
    for _ in processes.kill_at_each_call(lambda: stepwell.open(path).close()):
        with stepwell.open(path) as store:
            assert store.table("t").add({"x": 1}) == 0
            assert not store.check()
        shutil.rmtree(path)


def test_a_killed_snapshot_is_whole_or_absent(path, tmp_path):
    fill(path, "6MB", random.Random(2), ledger := Ledger())
    with stepwell.open(path) as store:
        for _ in processes.kill_at_each_call(lambda: store.snapshot(tmp_path / "copy"), 1 if STRESS else 2):
            if (tmp_path / "copy").exists():
                with stepwell.open(tmp_path / "copy") as copy:
                    ledger.audit(copy)
                shutil.rmtree(tmp_path / "copy")
        ledger.audit(store)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["copy", "store"], "the next one clears up"
