"""A long read is shared with other threads, where there are cores for them."""

import multiprocessing
import os

import numpy as np
import psutil
import pytest
from support.steps import assert_same, atari, numbered, row

import stepwell

SPARE_CORES = len(os.sched_getaffinity(0)) - 1


def threads():
    return {thread.id for thread in psutil.Process().threads()}


def sample_and_compare(table, steps):
    for _ in range(10):
        batch = table.sample(400)
        assert_same(batch, row(steps, batch.ids))


@pytest.mark.parametrize("axis", [1, -1])
def test_the_thread_gives_the_same_frames_survives_a_fork_and_ends_with_the_store(path, axis):
    steps = atari("MsPacman", 600)
    steps = steps | {name: np.moveaxis(steps[name], 1, axis) for name in ("obs", "next_obs")}
    before = threads()
    with stepwell.open(path, ram="64MB") as store:
        table = store.table("replay")
        table.extend(steps)
        sample_and_compare(table, steps)
        assert min(1, SPARE_CORES) <= len(threads() - before) <= SPARE_CORES
        child = multiprocessing.get_context("fork").Process(target=sample_and_compare, args=(table, steps))
        child.start()
        child.join()
        assert child.exitcode == 0
        sample_and_compare(table, steps)
    assert not threads() - before


@pytest.mark.parametrize("place", [0, 50_000, 99_999])
def test_damage_is_reported_whichever_thread_meets_it(path, store, place):
    table, ids = store.table("replay"), np.zeros(100_000, np.int64)
    table.extend(numbered(100))
    assert_same(table.get(ids), row(numbered(100), ids))
    with (path / "stepwell.data").open("r+b") as file:
        file.seek(file.read().index(np.float64(77).tobytes()))
        file.write(b"\1")
    # That is the `next_obs` of step 76, which step 77 shares.
    for ids[place] in (76, 77):
        with pytest.raises(stepwell.StepwellError, match=f"at step {ids[place]}"):
            table.get(ids)
    ids[place] = 78
    assert_same(table.get(ids), row(numbered(100), ids))
