import numpy as np
import pytest
from support.steps import assert_same, numbered

import stepwell
from stepwell._slots.ring import Ring
from stepwell.integrations._column import Column


def filled(count, capacity=10, **options):
    ring = Ring.open(capacity, **options)
    ring.writable.extend({"x": np.arange(count) + 1})
    return ring


@pytest.mark.parametrize("count", [1, 9, 10, 11, 25])
@pytest.mark.parametrize("cleared", [0, 13])
def test_slots_are_those_of_an_array(count, cleared):
    ring, array = filled(cleared + 1), np.zeros(10, int)
    ring.clear()
    for n in range(count):
        assert ring.slots(ring.writable.add({"x": n + 1})) == n % 10
        array[n % 10] = n + 1
    assert (ring.added, ring.size, ring.cursor) == (count, min(count, 10), count % 10)
    slots = np.arange(-10, 10).reshape(4, 5)
    assert_same(ring.read(slots), {"x": array[slots]})
    with pytest.raises(IndexError, match="index 10 is out of bounds"):
        ring.read([10])


def test_the_disk_budget_raises_and_never_evicts_a_ring(path):
    random = np.random.default_rng(0)

    def noise():
        return {"x": random.integers(256, size=(10, 2_000), dtype=np.uint8)}

    with stepwell.open(path, disk="1MB") as store:
        ring, other = Ring.open(10_000, store=store), store.table("other", capacity=10_000)
        for _ in range(30):
            ring.writable.extend(noise())
        with pytest.warns(UserWarning, match="'other'"):
            for _ in range(100):
                other.extend(noise())
        with pytest.raises(stepwell.StoreFull, match="STEPWELL_DISK"):
            for _ in range(100):
                ring.writable.extend(noise())
        assert ring.added % 10 == 0
        assert ring.table.ids == range(ring.added)


def test_a_rebuild_without_room_in_a_temporary_store_says_how_to_move_that():
    with stepwell.open(disk=700_000) as store:
        ring = Ring.open(80, store=store)
        ring.writable.extend({"x": np.random.default_rng(0).integers(256, size=(80, 5000), dtype=np.uint8)})
        with pytest.raises(stepwell.StoreFull, match=r"rewrites it, and the temporary store in .*set TMPDIR"):
            ring.write([0], {"x": np.zeros((1, 5000), np.uint8)})


def test_buffers_share_a_store_with_the_budgets_of_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_RAM", "20 mb")
    monkeypatch.setenv("STEPWELL_DISK", "30MB")
    (tmp_path / "notes.txt").write_text("mine")
    rings = [filled(1, directory=directory) for directory in (tmp_path, f"{tmp_path}/.", None, None)]
    stores = [ring.table._store for ring in rings]
    assert stores[0] is stores[1] is not stores[2] is stores[3]
    assert (stores[0].usage().ram_budget, stores[0].usage().disk_budget) == (20_000_000, 30_000_000)
    monkeypatch.setenv("STEPWELL_RAM", "lots")
    with pytest.raises(ValueError, match=r"STEPWELL_RAM.*'lots'"):
        Ring.open(1, store=tmp_path / "other")


def test_a_name_resumes_only_the_same_kind_of_buffer(store):
    filled(13, store=store, name="replay")
    assert Ring.open(10, store=store, name="replay").read([2])["x"] == [13]
    for options, words in [({"capacity": 12}, "size 10"), ({"width": 2}, "envs 1"), ({"alpha": 1}, "alpha None")]:
        with pytest.raises(ValueError, match=words):
            Ring.open(**{"capacity": 10} | options, store=store, name="replay")
    store.table("plain")
    with pytest.raises(ValueError, match="wasn't made by a drop-in"):
        Ring.open(10, store=store, name="plain")


@pytest.mark.parametrize("name", [None, "replay"])
def test_editing_a_fixed_field_rebuilds_the_table_and_keeps_all_else(store, name):
    ring = Ring.open(12, store=store, name=name, width=3, alpha=1)
    for row in range(7):
        ring.writable.add_batch(numbered(3 * row, 3 * row + 3), priorities=np.arange(3.0) + row)
    slots, names = np.arange(12), list(store.tables)
    wanted, priorities = ring.read(slots), ring.table.priorities(ring.ids(slots))
    ring.write([4], {"reward": [-1.0]})
    wanted["reward"][4] = -1
    assert_same(ring.read(slots), wanted)
    assert (ring.table.priorities(ring.ids(slots)) == priorities).all()
    assert (ring.added, list(store.tables), store.check()) == (21, names, [])
    del ring
    assert list(store.tables) == ([name] if name else [])


def test_what_a_power_loss_takes_is_never_read_as_a_step(store):
    ring = Ring.open(12, store=store, name="replay", width=3)
    for row in np.split(np.arange(17), [3, 6, 9, 12, 15]):
        ring.writable.add_batch({"x": row})
    del ring
    ring = Ring.open(12, store=store, name="replay", width=3)
    assert (ring.added, ring.lost, ring.ids([3, 4, 5]).tolist()) == (15, 3, [-1, -1, -1])
    assert ring.read([0, 2, 6, 11])["x"].tolist() == [12, 14, 6, 11]
    with pytest.raises(KeyError, match="lost its 3 oldest"):
        ring.read([4])


MASK = np.array([True, False, True, False, False])
INDEXES = [2, -1, (1, 0), (slice(None), 1), slice(3, 0, -1), ([4, 0, 4], 0), (np.array([[1], [3]]), [0, 1], 2), MASK]
INDEXES += [..., (..., 1), (None, 2), np.stack([MASK, ~MASK], 1), (), [], (1, slice(None), [0, 2]), np.int64(3)]


@pytest.mark.parametrize("index", INDEXES, ids=str)
def test_a_column_indexes_as_its_array_does(index):
    ring = Ring.open(10, width=2)
    rows = np.arange(42.0).reshape(7, 2, 3)
    for row in rows:
        ring.writable.add_batch({"x": row})
    column, array = Column(ring, "x", (5, 2)), rows[[5, 6, 2, 3, 4]]
    assert_same({"x": column[index]}, {"x": array[index]})
    column[index] = array[index] = -array[index]
    assert_same({"x": column}, {"x": array})


def test_a_column_writes_through_or_raises():
    column = Column(filled(3, capacity=4), "x")
    column += 10
    assert np.array(column).tolist() == [11, 12, 13, 0]
    assert (column.max(), (column == 12).sum()) == (13, 1)
    for lost in (lambda: column[:2].__setitem__(0, 5), lambda: column.fill(0), lambda: np.asarray(column).fill(0)):
        with pytest.raises(ValueError, match="read-only"):
            lost()
    with pytest.raises(stepwell.StepwellError, match="out of bounds"):
        column[4] = 1


def episodes_of(ring):
    return [(each.read()["x"].tolist(), each.finished, each.whole) for each in ring.table.episodes()]


def test_a_rebuild_keeps_ends_and_cuts_and_running_episodes_go_on(store):
    flag = stepwell.Field((), bool, mutable=True)
    edited, twin = (Ring.open(16, store=store, width=2, fields={"terminated": flag}) for _ in range(2))
    for row in range(14):
        for ring in (edited, twin):
            ids = ring.writable.add_batch({"x": [row, 100 + row], "y": [0, 0], "terminated": [row == 8, False]})
            if row == 7:
                ring.table.end_episode(1)
            if row == 9:
                ring.handle.end(0, cut=True)
                ring.table.update(ids, {"terminated": [False, True]})
        if row == 11:
            edited.write([0], {"y": [1]})
    assert edited.table.fields["y"].mutable
    assert episodes_of(edited) == episodes_of(twin)
    assert ([10, 11, 12, 13], False, True) in episodes_of(edited)
