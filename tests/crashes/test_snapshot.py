"""Snapshots. Those taken while others write are in `test_processes.py`."""

import os
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from crashes.ledger import Ledger
from crashes.payloads import TABLES
from crashes.workload import Planner, Writer, fill

import stepwell

pytestmark = pytest.mark.filterwarnings("ignore:store .* has reached disk")


def follow(writer, ledger, rng, count):
    planner = Planner(rng, ledger)
    for _ in range(count):
        ledger.begin(call := planner.plan())
        writer.make(call)
        ledger.acknowledge(call)
    ledger.secure()


def draws(store):
    tables = [store.tables[name] for name in TABLES]
    batches = [table.sample(50, n_step=3) for table in tables]
    batches += [table.sample_sequences(20, 2, burn_in=1, pad=False) for table in tables]
    batches.append(stepwell.Mixture(tables).sample(50, fields="tag"))
    return [(batch.ids.tolist(), batch["tag"].tolist(), batch.weights.tolist()) for batch in batches]


def test_a_snapshot_holds_the_unflushed_and_goes_its_own_way(path, tmp_path, ram):
    rng, ledger = random.Random(ram), Ledger()
    fill(path, ram, rng, ledger)
    for generation in range(4):
        writer = Writer(path, ram).open()
        follow(writer, ledger, rng, 60)
        writer.store.snapshot(copy := tmp_path / f"copy{generation}")
        writer.tables["frames"].discard()
        writer.close()
        shutil.rmtree(path)
        with stepwell.open(path := copy, ram=ram) as store:
            ledger.audit(store)


@pytest.mark.parametrize("seed", [None, 7])
@pytest.mark.parametrize("readonly", [False, True])
def test_its_draws_repeat_the_originals_next_ones(path, tmp_path, seed, readonly):
    fill(path, "64MB", random.Random(0), Ledger())
    with stepwell.open(path, seed=seed) as store:
        earlier = draws(store)
        store.tables["vectors"].set_priorities(store.tables["vectors"].ids[:100], range(100))
        store.snapshot(tmp_path / "copy")
        later = draws(store)
    with stepwell.open(tmp_path / "copy", readonly=readonly, seed=seed) as copy:
        assert draws(copy) == later != earlier
    # Once it has been written to, it is a resumed store like any other.
    with stepwell.open(tmp_path / "copy", seed=seed) as copy:
        assert (draws(copy) == later) == readonly


def test_some_tables_of_a_temporary_store(tmp_path):
    with stepwell.open() as store:
        for name in "abc":
            store.table(name).add({"name": name})
        store.table("empty", capacity=5)
        store.snapshot(tmp_path / "copy", tables=["c", "empty"])
        with pytest.raises(KeyError, match="no table 'd'"):
            store.snapshot(tmp_path / "other", tables="d")
    assert os.listdir(tmp_path) == ["copy"]
    with stepwell.open(tmp_path / "copy") as copy:
        assert list(copy.tables) == ["c", "empty"] and copy.tables["c"].get(0)["name"] == "c"
        assert copy.tables["empty"].capacity == 5 and copy.tables["empty"].add({"x": 1}) == 0


def test_an_existing_path_is_refused(store, tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(FileExistsError, match="it exists"):
        store.snapshot(tmp_path / "taken")
    assert sorted(os.listdir(tmp_path)) == ["store", "taken"] and not os.listdir(tmp_path / "taken")


@pytest.mark.apart
def test_it_is_made_within_the_ram_budget(path, tmp_path):
    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    before, rng = peak(), np.random.default_rng(0)
    with stepwell.open(path, ram="12MB") as store:
        for _ in range(500):
            store.table("t").extend({"x": rng.integers(0, 256, (10, 12_000), np.uint8)})
        store.snapshot(tmp_path / "copy")
    assert peak() - before < 12e6 and (tmp_path / "copy" / "stepwell.data").stat().st_size > 60e6
