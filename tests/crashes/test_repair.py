"""`store.check`, and `stepwell check` with and without `--repair`."""

import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
from crashes import payloads, processes, salvage
from crashes.payloads import STREAM
from support import STRESS

import stepwell


def spoil(path, tag):
    """Flips a bit of a step's row, found by its tag and reward."""
    data = bytearray((path / "stepwell.data").read_bytes())
    needle = np.int64(tag).tobytes() + np.float32(tag % 16).tobytes()
    assert data.count(needle) == 1
    with open(path / "stepwell.data", "r+b") as file:
        file.seek(data.index(needle))
        file.write(bytes([needle[0] ^ 1]))


def two_streams(path, name="state", **options):
    """60 steps with ids 2n and 2n + 1, tagged STREAM + n and 2 * STREAM + n, and with their id for a priority."""
    with stepwell.open(path, **options) as store:
        table = store.table(name, **payloads.TABLES[name])
        for n in range(30):
            table.add_batch(payloads.steps(name, [STREAM + n, 2 * STREAM + n]), priorities=[2 * n, 2 * n + 1])
        return table.get(table.ids)


def run(*arguments):
    done = subprocess.run([sys.executable, "-m", "stepwell", "check", *arguments], capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.returncode, done.stdout + done.stderr


def test_the_command_finds_damage_and_repairs_it(path):
    two_streams(path)
    assert run(path) == (0, "No damage found.\n")
    spoil(path, STREAM + 10)
    before = (path / "stepwell.data").read_bytes()
    code, output = run(path)
    assert code == 1 and "table 'state': step 20 is damaged" in output and "--repair" in output
    assert (path / "stepwell.data").read_bytes() == before
    code, output = run(path, "--repair")
    assert code == 1 and "step 20 is lost" in output and "59 sound steps were kept, under new ids from 60 on" in output
    assert run(path) == (0, "No damage found.\n")
    code, output = run(path / "nothing")
    assert code == 1 and "there is no store" in output


def test_a_repair_keeps_order_priorities_updates_and_episodes(path):
    before = two_streams(path)
    spoil(path, STREAM + 10)
    with stepwell.open(path) as store:
        table = store.tables["state"]
        table.update([3], payloads.mutable(before["tag"][3:4], 5))
        with pytest.raises(stepwell.StepwellError, match="at step 20, a row's checksum is wrong"):
            table.get([20])
        assert store.check(repair=True) and not store.check()
        after, kept = table.get(table.ids), np.delete(np.arange(60), 20)
        payloads.verify("state", after)
        assert after["tag"].tolist() == before["tag"][kept].tolist() and after.t.tolist() == before.t[kept].tolist()
        assert table.priorities(table.ids).tolist() == kept.tolist() and after["echo"][3] == 5
        episodes = {tuple(episode.read()["tag"].tolist()) for episode in table.episodes()}
    # Each episode is as it was, but for the one that is now in two.
    runs = [before["tag"][before.episode == episode] for episode in set(before.episode)]
    pieces = [piece for run in runs for piece in (run[run < STREAM + 10], run[run > STREAM + 10]) if len(piece)]
    assert episodes == {tuple(piece.tolist()) for piece in pieces}


def test_damage_to_the_oldest_steps_costs_no_ids(path):
    two_streams(path)
    spoil(path, STREAM + 1)
    with stepwell.open(path) as store:
        store.tables["state"].discard(before=2)
        assert "its other 57 steps were kept" in store.check(repair=True)[-1]
        assert store.tables["state"].ids == range(3, 60)


def test_a_readonly_store_is_checked_but_not_repaired(path):
    two_streams(path)
    with stepwell.open(path, readonly=True) as store, pytest.raises(stepwell.StepwellError, match="readonly"):
        assert not store.check()
        store.check(repair=True)


def test_a_repair_that_has_no_room_loses_nothing(path):
    with stepwell.open(path, disk="400kB") as store, pytest.raises(stepwell.StoreFull):
        for tag in range(STREAM, 2 * STREAM):
            store.table("vectors").add(payloads.step("vectors", tag))
    spoil(path, STREAM + 500)
    with stepwell.open(path) as store:
        sound = set(salvage.readable(store.tables["vectors"]).values())
        with pytest.raises(stepwell.StoreFull, match="Raise `disk`"):
            store.check(repair=True)
    with stepwell.open(path, disk="600kB") as store:
        assert store.check(repair=True) and not store.check()
        assert sorted(salvage.readable(store.tables["vectors"]).values()) == sorted(sound)


def test_a_repair_that_runs_out_of_room_midway_leaves_no_step_twice(path):
    rows = np.random.default_rng(0).integers(256, size=(190, 9000), dtype=np.uint8)
    with stepwell.open(path, disk="2MB") as store:
        for row in rows:
            store.table("t").add({"x": row})
    data = (path / "stepwell.data").read_bytes()
    (path / "stepwell.data").write_bytes(data.replace(rows[95, :32].tobytes(), bytes(32)))
    with stepwell.open(path) as store, pytest.raises(stepwell.StoreFull, match="lost nothing"):
        store.check(repair=True)
    with stepwell.open(path, disk="10MB") as store:
        assert store.tables["t"].ids.start > 0 and store.check(repair=True)
        kept = store.tables["t"].get(store.tables["t"].ids)["x"]
        assert sorted(map(bytes, kept)) == sorted(map(bytes, np.delete(rows, 95, 0)))


@pytest.mark.apart
def test_a_killed_repair_can_be_run_again(tmp_path):
    sound = set(two_streams(tmp_path / "start")["tag"].tolist()) - {STREAM + 10}
    spoil(tmp_path / "start", STREAM + 10)
    path = shutil.copytree(tmp_path / "start", tmp_path / "store")
    for _ in processes.kill_at_each_call(
        lambda: stepwell.open(path, ram="6MB").check(repair=True), 1 if STRESS else 31
    ):
        with stepwell.open(path) as store:
            store.check(repair=True)
            tags = list(salvage.readable(store.tables["state"]).values())
            assert not store.check() and set(tags) == sound and len(tags) <= len(sound) + 1
        shutil.rmtree(path)
        shutil.copytree(tmp_path / "start", path)


@pytest.mark.apart
@pytest.mark.parametrize("rebooted", [False, True])
def test_recovery_reads_only_what_was_not_flushed(path, rebooted):
    def write():
        table = stepwell.open(path, ram="6MB").table("t")
        table.extend({"x": np.frombuffer(random.Random(0).randbytes(20_000_000), np.uint8).reshape(-1, 200)})
        table._store.flush()
        table.extend({"x": np.zeros((100, 200), np.uint8)})
        processes.die()

    def bytes_read():
        with open("/proc/self/io") as counters:
            return int(counters.readline().split()[1])

    processes.run_until_killed(write)
    if rebooted:
        processes.reboot()
    before = bytes_read()
    with stepwell.open(path, ram="6MB") as store:
        assert store.tables["t"].ids == range(100_100)
        assert 100 * 200 < bytes_read() - before < 500_000
