"""The blocks of a store's files never exceed `disk`."""

import numpy as np
import pytest
from support.films import FILMS
from support.steps import allocated, assert_same, atari, row

import stepwell
from stepwell import _native

DISK = 3_000_000


def noise(count, size=1000, seed=0):
    return {"obs": np.random.default_rng(seed).integers(0, 256, (count, size), np.uint8)}


def film(name):
    return lambda: {"obs": FILMS[name](600, 48, 48)}


SOURCES = {"noise": lambda: noise(600, 7056), "atari": lambda: atari("MsPacman", 600), "small": lambda: noise(600, 200)}
SOURCES |= {name: film(name) for name in ("camera", "tiles", "palette")}


@pytest.mark.parametrize("streams", [1, 12])
@pytest.mark.parametrize("source", SOURCES)
def test_eviction_keeps_to_the_budget_and_uses_most_of_it(path, ram, source, streams):
    steps, order = SOURCES[source](), np.arange(600).reshape(streams, -1).T.ravel()
    with stepwell.open(path, ram=ram, disk=DISK) as store, pytest.warns(UserWarning, match="steps of .* fit") as caught:
        table, lengths = store.table("replay", capacity=10**6), []
        while table.ids.start < 3 * len(table) or not table.ids:
            rows = order[(table.ids.stop + np.arange(12)) % 600]
            (table.extend if streams == 1 else table.add_batch)(row(steps, rows))
            assert allocated(path) <= DISK
            assert_same(table.get(table.ids.start), row(steps, order[table.ids.start % 600]))
            lengths += [len(table)] * bool(table.ids.start)
        assert_same(table.get(table.ids[::37]), row(steps, order[np.array(table.ids[::37]) % 600]))
        assert store.check() == []
    assert len(caught) == 1
    assert min(lengths) > 0.7 * max(lengths)
    assert source not in ("noise", "small") or min(lengths) * steps["obs"][0].nbytes > 0.6 * DISK


def test_a_capacity_bounds_the_files_however_long_the_run(path, store):
    table = store.table("replay", capacity=2000)
    for seed in range(300):
        table.extend(noise(200, seed=seed))
    assert allocated(path) < 2 * 2000 * 1000


@pytest.mark.filterwarnings("ignore:.* has reached disk=")
def test_a_busy_table_wipes_out_neither_a_quiet_one_nor_demonstrations(path):
    with stepwell.open(path, disk=DISK) as store:
        store.table("demonstrations").extend(noise(1500))
        store.table("quiet", capacity=1000).extend(noise(300))
        busy = store.table("busy", capacity=10**6)
        for _ in range(100):
            busy.extend(noise(100))
        assert [len(store.tables[name]) for name in ("demonstrations", "quiet")] == [1500, 300]
        assert 500 < len(busy) < 1200
        assert_same(store.tables["demonstrations"].get(range(1500)), noise(1500))


@pytest.mark.parametrize(("on_full", "capacity"), [("error", 10**6), ("evict", None)])
def test_with_nothing_to_evict_add_raises_until_there_is_room(path, on_full, capacity):
    steps = noise(4000)
    with stepwell.open(path, disk=DISK, on_full=on_full) as store:
        table = store.table("replay", capacity=capacity)
        with pytest.raises(stepwell.StoreFull, match="disk=3,000,000"):
            table.extend(steps)
        assert not table.ids
        with pytest.raises(stepwell.StoreFull):
            for index in range(4000):
                table.add(row(steps, index))
        assert table.ids == range(index)
        assert index > 2500
        assert allocated(path) <= DISK
        table.discard(before=1000)
        table.extend(row(steps, slice(index, index + 500)))
        assert_same(table.get(table.ids), row(steps, table.ids))
    with stepwell.open(path, disk=2 * DISK) as store:
        store.tables["replay"].extend(noise(2000))


def test_a_budget_below_what_is_stored_is_refused_with_the_minimum(path):
    with stepwell.open(path) as store:
        store.table("replay").extend(noise(1000))
    with pytest.raises(stepwell.StepwellError, match="minimum"):
        stepwell.open(path, disk=500_000)
    with stepwell.open(path) as store:
        assert len(store.tables["replay"]) == 1000


@pytest.mark.filterwarnings("ignore:.* has reached disk=")
@pytest.mark.parametrize("capacity", [500, 10**6])
def test_limits_hold_as_episodes_outgrow_the_table(path, capacity):
    with stepwell.open(path, disk=DISK) as store:
        table = store.table("replay", capacity=capacity)
        for length in (10, 30, 100, 300, 1000, 3000, 10_000):
            steps = noise(length, seed=length) | {"terminated": np.arange(length) == length - 1}
            table.extend(steps)
            assert len(table) <= capacity
            assert allocated(path) <= DISK
        (episode,) = table.episodes()
        assert (episode.finished, episode.whole, len(episode)) == (True, False, len(table))
        assert_same(episode.read(), row(steps, slice(-len(table), None)))


def test_idle_tables_and_streams_cost_a_few_kilobytes(path, store):
    for index in range(1000):
        store.table(str(index)).add({"x": index})
    assert allocated(path) < 1000 * 4096
    before, table = allocated(path), store.table("streams")
    table.add_batch(noise(2000, 300))
    assert allocated(path) - before < 2000 * 1024


def test_dropping_a_table_gives_its_blocks_back(path, store):
    store.table("replay").extend(noise(5000))
    store.drop("replay")
    assert allocated(path) < 200_000


def test_discarded_space_is_given_back_however_small_the_pieces(path):
    with stepwell.open(path) as store:
        table = store.table("replay")
        for seed in range(30):
            table.extend(noise(1000, seed=seed))
        for before in range(1000, 20_001, 1000):
            table.discard(before=before)
        assert allocated(path) < 22_000_000
        table.discard()
    assert allocated(path) < 1_000_000


def test_a_drop_returns_only_its_own_blocks(store, monkeypatch):
    for index in range(200):
        store.table(str(index)).extend(noise(80))
    punches, punch = [], _native.punch_hole
    monkeypatch.setattr(_native, "punch_hole", lambda *arguments: punches.append(punch(*arguments)))
    for index in range(0, 200, 2):
        store.drop(str(index))
    # One for each of a table's few extents. Punching every hole again would take thousands.
    assert 50 <= len(punches) <= 1000


def test_a_full_temporary_store_says_how_to_place_it_elsewhere():
    with stepwell.open(ram="8MB", disk="300kB") as store, pytest.raises(stepwell.StoreFull) as caught:
        store.table("replay").extend(noise(400))
    assert caught.match(r"^the temporary store in '.*' is full: .* give it a path, or set TMPDIR\.$")
