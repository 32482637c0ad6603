import os
import pickle
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from integrations.workers import add_in_worker
from support.steps import allocated, assert_same

import stepwell
from stepwell._slots import saving
from stepwell._slots.ring import Ring

NOISE = np.random.default_rng(0).integers(256, size=(300, 4_000), dtype=np.uint8)
JOB = """
import os, pickle, sys
import numpy as np
from stepwell._slots import saving
from stepwell._slots.ring import Ring
fresh, saved = (Ring.open(100, store=sys.argv[1]) for _ in range(2))
for ring in (fresh, saved):
    ring.writable.extend({"x": np.arange(7)})
sys.stdout.buffer.write(pickle.dumps(saving.by_reference(saved)))
sys.stdout.flush()
saved.writable.add({"x": 7})
if sys.argv[2] == "kill":
    os.kill(os.getpid(), 9)
"""


def names(path):
    with stepwell.open(path, readonly=True) as store:
        return set(store.tables)


def busy_ring(**options):
    """Wrapped, prioritized, and edited in place across several flushes."""
    ring = Ring.open(100, fields={"state": stepwell.Field((), int, mutable=True)}, alpha=0.5, **options)
    ring.writable.extend({"x": NOISE, "next_x": NOISE[::-1], "state": np.arange(300)}, priorities=np.arange(300.0))
    for value in range(5):
        ring.table._store.flush()
        ring.write([value, 50], {"state": [-value, -value]})
    return ring


def assert_equal_rings(ring, original):
    slots = np.arange(100)
    assert ring.table.name != original.table.name
    assert_same(ring.read(slots), original.read(slots))
    assert (ring.table.priorities(ring.ids(slots)) == original.table.priorities(original.ids(slots))).all()
    ring.write([50], {"state": [1234]})
    ring.writable.add({"x": NOISE[0], "next_x": NOISE[1], "state": 7})
    assert ring.read([0, 50])["state"].tolist() == [7, 1234]
    assert ring.table._store.check() == []


def test_a_fresh_table_goes_with_its_ring(path):
    ring = busy_ring(store=path)
    assert allocated(path) > 700_000
    del ring
    assert names(path) == set()
    assert allocated(path) < 200_000


def test_it_also_goes_if_the_store_was_closed_first(path):
    with stepwell.open(path) as store:
        ring = busy_ring(store=store)
    del ring
    assert names(path) == set()


@pytest.mark.parametrize("end", ["exit", "kill"])
@pytest.mark.parametrize("watched", [False, True])
def test_a_job_leaves_only_what_a_handle_names(path, end, watched):
    watcher = stepwell.open(path) if watched else None
    job = subprocess.run([sys.executable, "-c", JOB, path, end], capture_output=True, timeout=120)
    assert (job.returncode, job.stderr) == (-signal.SIGKILL if end == "kill" else 0, b"")
    assert len(names(path)) == (2 if end == "kill" else 1)
    new = Ring.open(5, store=watcher or path)
    saved = pickle.loads(job.stdout)
    assert names(path) == {new.table.name, saved.table.name}
    saved.writable.add({"x": 8})
    assert saved.read(range(9))["x"].tolist() == list(range(9))


def test_a_job_spares_the_tables_of_a_living_one(path):
    ring = busy_ring(store=path)
    subprocess.run([sys.executable, "-c", JOB, path, "exit"], capture_output=True, check=True, timeout=120)
    assert ring.read([60])["state"] == [260]


def test_a_snapshot_keeps_fresh_tables(store, tmp_path):
    name = (ring := busy_ring(store=store)).table.name
    store.snapshot(tmp_path / "copy")
    del ring
    Ring.open(1, store=tmp_path / "copy")
    assert names(tmp_path / "copy") == {name}


@pytest.mark.parametrize("gone", [False, True])
def test_a_pickle_is_self_contained(path, gone):
    ring = busy_ring(store=path)
    data = pickle.dumps(ring)
    assert len(data) < ring.table.usage().disk_bytes + 2_000
    if gone:
        shutil.rmtree(path)
    loaded = pickle.loads(data)
    assert_equal_rings(loaded, ring)
    assert (loaded.table._store is ring.table._store, path.exists()) == (not gone, not gone)
    with pytest.raises(stepwell.StepwellError, match="damaged"):
        pickle.loads(data.replace(NOISE[280, :16].tobytes(), bytes(16)))


def test_a_copy_survives_reopening_and_leaves_what_was_saved(tmp_path):
    ring = busy_ring(store=tmp_path / "first")
    saving.save(ring, tmp_path / "saved")
    handle = pickle.dumps(saving.by_reference(saving.load(tmp_path / "saved", tmp_path / "second")))
    assert_equal_rings(pickle.loads(handle), ring)
    assert_equal_rings(saving.load(tmp_path / "saved"), ring)
    shutil.rmtree(tmp_path / "second")
    with pytest.raises(FileNotFoundError, match="saved by reference"):
        pickle.loads(handle)


def test_a_copy_that_does_not_fit_is_refused(path):
    with stepwell.open(path, disk="1500kB") as store:
        ring = Ring.open(300, store=store)
        ring.writable.extend({"x": NOISE[:200]})
        with pytest.raises(stepwell.StoreFull, match="no room for a copy"):
            pickle.loads(pickle.dumps(ring))
        assert (len(store.tables), store.check()) == (1, [])


def test_a_temporary_store_has_no_references():
    with pytest.raises(ValueError, match="temporary store"):
        pickle.dumps(saving.by_reference(Ring.open(1)))


def test_a_forked_child_writes_to_a_copy_of_a_private_ring(store):
    ring = Ring.open(10, store=store)
    ring.writable.add({"x": 0})
    assert add_in_worker("fork", [ring]) == 2
    assert (ring.added, len(store.tables)) == (1, 1)


def test_a_kept_ring_has_one_writer_at_a_time(store):
    ring = Ring.open(10, store=store)
    ring.writable.add({"x": 0})
    assert f"is being written by process {os.getpid()}" in add_in_worker("spawn", [saving.by_reference(ring)])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_shared_ring_outlives_its_buffer_while_workers_run(store, method):
    rings = [Ring.open(10, store=store, shared=True)]
    name = rings[0].table.name
    rings = [saving.on_loan(rings.pop())] if method == "spawn" else rings
    assert add_in_worker(method, rings) == 1
    assert len(store.tables[name]) == 1
    Ring.open(1, store=store)
    assert name not in store.tables


def test_a_name_in_the_temporary_store_warns():
    from stepwell.integrations.cpprb import ReplayBuffer

    with pytest.warns(UserWarning, match="ends with this run"):
        ReplayBuffer(8, {"a": {}}, name="kept")
