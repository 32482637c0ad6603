"""A `DataLoader`'s workers don't each start reading threads."""

import os

import psutil
import torch
from support.steps import atari

SPARE_CORES = len(os.sched_getaffinity(0)) - 1


def threads():
    return {thread.id for thread in psutil.Process().threads()}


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
    table = store.table("replay")
    table.extend(atari("MsPacman", 600))
    workers = {"num_workers": SPARE_CORES + 1, "multiprocessing_context": "fork"}
    assert list(torch.utils.data.DataLoader(ThreadsStarted(table), None, **workers)) == [0]
    assert ThreadsStarted(table)[0] >= min(1, SPARE_CORES)
