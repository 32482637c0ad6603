"""Whole episodes, labels, deletions and copies, under kills and power losses."""

import os
import random
import shutil
import signal
import time

import numpy as np
import pytest
from crashes import disk, processes, shim
from support import STRESS

import stepwell

pytestmark = pytest.mark.apart
CALLS = 32


def steps_of(number):
    return {"take": np.full(6, number), "obs": np.random.default_rng(number).integers(0, 256, (6, 300), np.uint8)}


def call(store, number):
    """The labels are long, so that their tape is soon tidied."""
    table = store.table("demos", capacity=60)
    if number == CALLS - 1:
        store.copy_table(table, "copy")
    elif number % 8 == 7:
        table.delete_episodes(table.episodes()[-2])
    elif number % 2:
        table.label(table.episodes()[0], {"note": str(number) * 3000, "take": None})
    else:
        table.add_episode(steps_of(number), labels={"take": number})


def contents(store):
    found = {}
    for name in store.tables.keys() & {"demos", "copy"}:
        if episodes := store.tables[name].episodes():
            found[name] = [(int(each.read()["take"][0]), len(each), each.finished, each.labels) for each in episodes]
    return found


def all_states():
    """What there is before each call, and after the last."""
    with stepwell.open() as store:
        return [{}, *(call(store, number) or contents(store) for number in range(CALLS))]


def run(path, ram, report=lambda store, done: None):
    with stepwell.open(path, ram=ram) as store:
        for number in range(CALLS):
            call(store, number)
            report(store, number + 1)


def assert_goes_on(store):
    """Nothing that was left over may attach itself to a new episode."""
    episode = store.table("demos", capacity=60).add_episode(steps_of(99))
    assert (len(episode), episode.labels, store.check()) == (6, {}, [])


def check_after_kill(path, ram, states, is_rebooted):
    if is_rebooted:
        processes.reboot()
    done = (path.parent / "done").stat().st_size
    with stepwell.open(path, ram=ram) as store:
        found, allowed = contents(store), states[done : done + 2]
        assert found in allowed
        assert_goes_on(store)
    shutil.rmtree(path)


def run_and_count(path, ram):
    run(path, ram, lambda store, done: os.truncate(path.parent / "done", done))


@pytest.mark.parametrize("way", processes.PATHS)
def test_a_kill_at_each_write(path, way):
    ram, states, kills = processes.use_path(way), all_states(), 0
    (path.parent / "done").write_bytes(b"")
    for kills in processes.kill_at_each_call(lambda: run_and_count(path, ram), stride=1 if STRESS else 5):
        check_after_kill(path, ram, states, is_rebooted=kills % 2)
        (path.parent / "done").write_bytes(b"")
    processes.report(f"curating, {way}", {"writes": kills})


def test_a_kill_at_a_random_moment(path):
    rng, states = random.Random(0), all_states()
    for turn in range(600 if STRESS else 25):
        (path.parent / "done").write_bytes(b"")
        child, target = processes.fork(lambda: run_and_count(path, "64MB") or time.sleep(60)), rng.randrange(1, CALLS)
        while (path.parent / "done").stat().st_size < target:
            time.sleep(0)
        time.sleep(rng.random() / 3000)
        os.kill(child, signal.SIGKILL)
        assert processes.wait(child) == -signal.SIGKILL
        check_after_kill(path, "64MB", states, is_rebooted=turn % 2)


def test_a_power_loss_at_each_write(path, tmp_path):
    rng, states, images, flushed = random.Random(0), all_states(), [], [0]
    stepwell.open(path).close()
    device = disk.Disk(path)

    def hook(name, fd, offset, size):
        device.look()
        if STRESS or rng.random() < 0.25:
            images.append((flushed[-1], device.image(rng, ["kept", "kept", "dropped", "stale", "torn"])))
        if name == "sync":
            device.synced(fd)

    def flush_now_and_then(store, done):
        if done % 5 == 0:
            store.flush()
            flushed.append(done)

    with shim.hooked(hook):
        run(path, "6MB", flush_now_and_then)
    for index, (done, image) in enumerate(images):
        disk.lay(image, tmp_path / str(index))
        processes.reboot()
        with stepwell.open(tmp_path / str(index)) as store:
            check_after_power_loss(contents(store), states[done : done + 6], states[-1])
            assert_goes_on(store)
    processes.report("curating, power loss", {"images": len(images)})


def check_after_power_loss(found, possible, final):
    """`possible` are the states from the last flush on."""
    episodes = [{take: rest for take, *rest in state.get("demos", [])} for state in (found, *possible)]
    ours, theirs = episodes[0], episodes[1:]
    assert found.get("copy", final["copy"]) == final["copy"]
    assert set.intersection(*map(set, theirs)) <= ours.keys() <= set.union(*map(set, theirs))
    for take, (length, _, labels) in ours.items():
        allowed = [state[take][2] for state in theirs if take in state] + [{}] * (take not in theirs[0])
        assert labels in allowed
        assert length == 6 or not all(take in state for state in theirs)
