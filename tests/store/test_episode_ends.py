"""Cuts, edge padding, jumps, and ends that are set afterwards."""

import warnings

import numpy as np
import pytest
from support.steps import numbered

import stepwell
from stepwell._engine.layout import EPISODE_SIZE, Tape


def test_a_cut_ends_an_episode_without_finishing_it(store):
    table = store.table("replay")
    table.cut("a stream that never was")
    for start in (0, 3):
        table.extend(numbered(start, start + 3))
        table.cut()
    assert [(len(episode), episode.finished) for episode in table.episodes()] == [(3, False), (3, False)]
    windows = table.sample_sequences(200, 2, across_episodes=True)
    assert {tuple(ids) for ids in windows.ids.tolist()} == {(0, 1), (1, 2), (2, -1), (3, 4), (4, 5), (5, -1)}


def test_edge_padding_repeats_the_nearest_step_without_its_reward(store):
    table = store.table("replay")
    table.extend(numbered(1, 3, terminated=[2]) | {"note": ["a", "b"]})
    batch = table.sample_sequences(1, 4, burn_in=2, stride=9, pad="edge")
    assert batch["obs"].tolist() == [[1, 1, 1, 2, 2, 2]] and batch["note"] == [list("aaabbb")]
    assert batch["reward"].tolist() == [[0, 0, 1, 2, 0, 0]]
    assert batch.ids.tolist() == [[-1, -1, 0, 1, -1, -1]] and (batch.mask == (batch.ids >= 0)).all()


@pytest.mark.parametrize(("flag", "discount"), [("terminated", 0), ("truncated", 0.25)])
def test_n_step_stops_at_a_flag_that_was_set_by_update(store, flag, discount):
    table = store.table("replay", fields={flag: stepwell.Field((), bool, mutable=True)})
    table.extend(numbered(6))
    table.update([2], {flag: [True]})
    batch = table.sample(300, n_step=4, gamma=0.5)
    row = np.flatnonzero(batch.ids == 1)[0]
    assert [batch[name][row] for name in ("reward", "next_obs", flag)] == [1 + 2 / 2, 3, True]
    assert batch.discount[row] == discount


def test_a_table_warns_once_of_windows_that_run_across_an_unannounced_reset(store):
    table = store.table("replay")
    table.extend(numbered(5, truncated=[4]))
    table.extend(numbered(50, 55))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        table.sample_sequences(100, 3, across_episodes=True)
    table.extend(numbered(90, 95))
    with pytest.warns(UserWarning, match="'replay': a window runs across a jump.* At step 10") as caught:
        for _ in range(3):
            table.sample_sequences(100, 3)
    assert len(caught) == 1 and caught[0].filename == __file__


@pytest.mark.parametrize("shape", [(), (40, 40)], ids=["vectors", "frames"])
@pytest.mark.parametrize("offsets", [{"obs": [0, 1]}, {"obs": [-1]}, {"action": [2, 1, 0]}])
def test_a_table_warns_once_of_offsets_that_run_across_an_unannounced_reset(store, offsets, shape):
    table = store.table("replay")
    for obs in (0, 1, 2, 3, 50, 51, 52):
        table.add({"obs": np.full(shape, obs, np.uint8), "next_obs": np.full(shape, obs + 1, np.uint8), "action": 0})
    is_back = offsets == {"obs": [-1]}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        table.get([1, 5] if is_back else [1, 4], offsets=offsets)
    with pytest.warns(UserWarning, match="'replay': a window runs across a jump.* At step 4") as caught:
        for _ in range(3):
            table.get([4] if is_back else [3], offsets=offsets)
    assert len(caught) == 1 and caught[0].filename == __file__


def test_a_table_warns_once_if_jumps_hold_most_n_step_rows_to_one_step(store):
    healthy, mixed_up = store.table("healthy"), store.table("mixed up")
    healthy.extend(numbered(3))
    healthy.extend(numbered(50, 53))
    for t in range(20):
        for start in (0, 1000):
            mixed_up.add({"obs": start + t, "next_obs": start + t + 1, "reward": 1.0})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        healthy.sample(1000, n_step=3)
        mixed_up.sample(1000)
    with pytest.warns(UserWarning, match="'mixed up': `n_step` stops after one step") as caught:
        for _ in range(50):
            mixed_up.sample(4, n_step=3)
    assert len(caught) == 1 and caught[0].filename == __file__


def test_a_next_obs_of_another_dtype_than_obs_is_warned_of(store):
    narrow, step = stepwell.Field((), "float32"), {"obs": 0.0, "next_obs": 1.0}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        store.table("both", fields={"obs": narrow, "next_obs": narrow}).add(step)
        (wide := store.table("neither")).add(step)
    for make in (
        lambda: [store.table("declared", fields={"obs": narrow}).add(step) for _ in range(2)],
        lambda: store.copy_table(wide, "copied", fields={"obs": narrow}),
    ):
        with pytest.warns(UserWarning, match="'obs' is float32 but 'next_obs' is float64") as caught:
            make()
        assert len(caught) == 1


def skip_to(store, next_id):
    """Leaves the store's first table as if steps up to that id had been added and evicted, in no new episode."""
    engine = store._handle._engine
    with engine.changing:
        table = engine.table(0)
        rows_end = next_id * table.layout.width
        engine.journal.commit(["set", 0, {"first": next_id}], ["keep", 0, Tape.ROWS, rows_end, rows_end])
        engine.session.restore(0, table.head()._replace(next=next_id))


def test_a_stream_that_pauses_for_billions_of_steps_begins_a_new_episode(store):
    table = store.table("replay", capacity=100)
    table.add({"terminated": False}, stream="paused")
    # These fill the first extent of the episodes' tape, so that the next episode needs more room.
    table.extend({"terminated": np.ones(31, bool)})
    assert store._handle._engine.table(0).entry.tape(Tape.EPISODES).end == 32 * EPISODE_SIZE
    skip_to(store, 2**31)
    batch = table.get([table.add({"terminated": False}, stream="paused")])
    assert (batch.ids.tolist(), batch.episode.tolist(), batch.t.tolist()) == ([2**31], [32], [0])
