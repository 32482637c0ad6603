"""Episode ends, n-step windows, wrap-around and resuming."""

import numpy as np
import pytest
from support.steps import assert_same, numbered, row

import stepwell


def by_id(table, **options):
    batch = table.sample(50 * len(table), **options)
    ids, rows = np.unique(batch.ids, return_index=True)
    assert ids.tolist() == list(table.ids)
    return row({**batch, "discount": batch.discount}, rows)


@pytest.mark.parametrize("size", [3, 1000])
def test_a_truncated_episode_keeps_its_true_last_observation(store, size):
    table = store.table("replay")
    for obs, next_obs, truncated in ((1, 2, False), (2, 3, True), (70, 71, False)):
        step = {"obs": np.full(size, obs, np.uint8), "next_obs": np.full(size, next_obs, np.uint8)}
        table.add(step | {"reward": 0, "terminated": False, "truncated": truncated})
    steps = by_id(table, n_step=3, gamma=0.5)
    assert (steps["next_obs"].T == [3, 3, 71]).all()
    assert steps["discount"].tolist() == [0.25, 0.5, 0.5]


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_n_step_windows_stop_at_an_episodes_end_and_at_the_newest_step(path, ram, ending):
    with stepwell.open(path, ram=ram, seed=0) as store:
        table, steps = store.table("replay", capacity=10), numbered(23, **{ending: [4, 15, 16]})
        for index in range(23):
            table.add(row(steps, index))
        got = by_id(table, n_step=3, gamma=0.5)
    last = np.array([15, 15, 15, 16, 19, 20, 21, 22, 22, 22])
    taken = last - np.arange(13, 23) + 1
    assert got["obs"].tolist() == list(range(13, 23))
    assert got["next_obs"].tolist() == (last + 1).tolist()
    assert got[ending].tolist() == (last <= 16).tolist()
    assert got["reward"].tolist() == [sum((13 + i + k) / 2**k for k in range(n)) for i, n in enumerate(taken)]
    assert got["discount"].tolist() == np.where(got["terminated"], 0, 0.5**taken).tolist()


def test_an_unannounced_reset_is_kept_as_given_and_stops_the_window(store):
    table, steps = store.table("replay"), numbered(4)
    steps["obs"][2] = 99
    table.extend(steps)
    assert_same(table.get(table.ids), steps)
    assert by_id(table, n_step=3)["next_obs"].tolist() == [2, 2, 4, 4]


def test_discount_broadcasts_against_a_vector_reward(store):
    table = store.table("replay")
    table.extend(numbered(2) | {"reward": [[1, 10], [2, 20]]})
    steps = by_id(table, n_step=2, gamma=0.5)
    assert steps["reward"].tolist() == [[2, 20], [2, 20]]
    assert steps["discount"].tolist() == [[0.25], [0.5]]


def test_there_is_no_discount_without_terminated(store):
    table = store.table("replay")
    table.add({"x": 1})
    batch = table.sample(2)
    assert (batch.discount, batch.weights.tolist()) == (None, [1, 1])


@pytest.mark.parametrize("adds", [0, 9, 10, 11, 20])
def test_reopening_gives_exactly_the_newest_steps(path, ram, adds):
    with stepwell.open(path, ram=ram) as store:
        table = store.table("replay", capacity=10)
        for index in range(adds):
            table.add(row(numbered(adds), index))
    with stepwell.open(path, ram=ram) as store:
        table = store.table("replay")
        assert (table.capacity, table.ids) == (10, range(max(0, adds - 10), adds))
        if adds:
            assert_same(table.get(table.ids), numbered(table.ids.start, adds))


def test_an_episode_cut_by_a_resume_never_joins_the_next(path):
    for run in range(4):
        with stepwell.open(path, seed=0) as store:
            table = store.table("replay")
            table.extend(numbered(3 * run, 3 * run + 3))
            episodes = [(len(episode), episode.finished) for episode in table.episodes()]
            steps = by_id(table, n_step=5)
        if run == 1:
            path = path.rename(path.with_name("moved"))
    assert episodes == [(3, False)] * 4
    assert steps["obs"].tolist() == list(range(12))
    assert steps["next_obs"].tolist() == np.repeat([3, 6, 9, 12], 3).tolist()


def test_a_seed_repeats_a_run_and_a_resumed_store_draws_anew(tmp_path):
    def run(name):
        with stepwell.open(tmp_path / name, seed=7) as store:
            table = store.table("replay")
            if not table.ids:
                table.extend(numbered(1000))
            return table.sample(20).ids.tolist()

    first = run("a")
    assert run("b") == first
    assert run("a") != first


def test_named_streams_leave_nothing_behind(path):
    with stepwell.open(path, ram="4MB") as store:
        table = store.table("replay", capacity=100)
        for name in range(20_000):
            table.extend(numbered(2, terminated=[1]), stream=("agent", name))
        assert table._handle._table.native.stream_count() == 0
