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


class ThreadsStarted:
    """A data set whose one item is the number of threads that long reads have started."""

    def __init__(self, table):
        self.table = table

    def __len__(self):
        return 1

    def __getitem__(self, index):
        before = threads()
        for _ in range(10):
            self.table.sample(400)
        return len(threads() - before)


def test_the_workers_of_a_data_loader_leave_the_other_cores_to_each_other(store):
    import torch

    table = store.table("replay")
    table.extend(atari("MsPacman", 600))
    assert list(torch.utils.data.DataLoader(ThreadsStarted(table), None, num_workers=SPARE_CORES + 1)) == [0]
    assert ThreadsStarted(table)[0] >= min(1, SPARE_CORES)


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
