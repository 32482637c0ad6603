"""Draws from views, and copies of tables."""

import pickle
import re
import warnings

import numpy as np
import pytest
from curating.takes import described, fill, take
from scipy import stats

import stepwell


@pytest.mark.parametrize("alpha", [None, 0.7])
@pytest.mark.parametrize("capacity", [None, 700], ids=["growing", "wrapped"])
@pytest.mark.parametrize("kind", ["labels", "deleted", "newest"])
def test_draws_follow_their_odds_while_the_table_changes(store, alpha, capacity, kind):
    table, random, good, gone = (
        store.table("demos", alpha=alpha, capacity=capacity),
        np.random.default_rng(0),
        set(),
        set(),
    )
    view = {"labels": table.select_episodes({"good": True}), "deleted": table, "newest": table.newest(300)}[kind]
    for _ in range(3):
        for _ in range(150):
            steps = {"x": np.zeros(4), "terminated": random.random(4) < 0.1}
            table.add_batch(steps, mask=random.random(4) < 0.9, priorities=alpha and random.uniform(1, 5, 4))
        for episode in table.episodes():
            table.label(episode, {"good": (is_good := random.random() < 0.5)})
            (good.add if is_good else good.discard)(episode.id)
        table.delete_episodes(doomed := [episode.id for episode in table.episodes() if random.random() < 0.2])
        gone.update(doomed)
        steps = table.get(table.ids, missing="skip")
        assert not gone & set(steps.episode)
        ids = {
            "labels": steps.ids[np.isin(steps.episode, list(good))],
            "deleted": steps.ids,
            "newest": steps.ids[-300:],
        }[kind]
        masses = table.priorities(ids) ** alpha if alpha else np.ones(len(ids))
        drawn, counts = np.unique(view.sample(100_000, fields=()).ids, return_counts=True)
        assert drawn.tolist() == ids.tolist()
        assert stats.chisquare(counts, masses / masses.sum() * 100_000).pvalue > 1e-4


def test_a_view_pickles_narrows_mixes_and_writes_back(store):
    table = fill(store.table("demos", alpha=1))
    good = pickle.loads(pickle.dumps(table.select_episodes({"success": True}).select_episodes([2, 3, 4])))
    bad = table.select_episodes({"success": False, "absent": None})
    batch = (mixture := stepwell.Mixture([good, bad], exact=True)).sample(400)
    assert set(batch["take"][batch.source == 0]) == {2, 4} and set(batch["take"][batch.source == 1] % 2) == {1}
    assert mixture.set_priorities(batch, np.ones(400)) == 0
    batch = good.sample(8)
    table.set_priorities(batch, np.full(8, 3))
    assert (table.priorities(batch) == 3).all()


@pytest.mark.parametrize("name", ["shift", "remaining", "set_priorities", "label", "ids"])
def test_a_view_points_to_its_table_for_what_only_that_has(store, name):
    view = store.table("demos").newest(5)
    with pytest.raises(AttributeError, match=f"a View has no `{name}`. Use `table.{name}`, .* table 'demos'"):
        getattr(view, name)
    assert not hasattr(view, name) and not hasattr(view, "anything_else")


def test_records_of_one_episode_are_equal(store):
    table, other = fill(store.table("demos"), 6), fill(store.table("other"), 6)
    held_out = table.episodes()[:2]
    assert [episode.id for episode in table.episodes() if episode not in held_out] == [2, 3, 4, 5]
    assert table.episode(2) in table.select_episodes({"success": True}).episodes()
    assert len({*table.episodes(), *table.episodes(), *other.episodes()}) == 12
    assert table.episode(0) != 0


def test_episodes_can_be_picked_with_numpy(store):
    table = fill(store.table("demos"), 6)
    picked = np.random.default_rng(0).choice(table.episodes(), 3, replace=False)
    assert [each.id for each in table.select_episodes(picked).episodes()] == sorted(each.id for each in picked)
    assert table.delete_episodes(picked) == 3


def test_an_empty_view_says_so_until_an_episode_comes_to_match(store):
    table = fill(store.table("demos"))
    view = table.select_episodes({"sucess": True})
    for call in lambda: view.sample(1), lambda: view.epoch(1), view.stats, lambda: store.copy_table(view, "copy"):
        with pytest.raises(stepwell.NotEnoughData, match="sucess=true is empty"):
            call()
    table.label(3, {"sucess": True})
    assert set(view.sample(9)["take"]) == {3}


def test_a_transform_gets_consecutive_steps_of_one_episode_and_changes_the_fields(store):
    table = store.table("replay", capacity=5000, alpha=0.5)
    for t in range(300):
        table.add_batch({"obs": np.full((3, 100), t), "reward": np.ones(3), "terminated": [t % 50 == 49, False, False]})

    def transform(batch):
        assert len(set(batch.episode)) == 1 and (np.diff(batch.t) == 1).all()
        return {"obs": batch["obs"].astype(np.int16), "reward": batch["reward"] - 1, "t": batch.t}

    copy = store.copy_table(table, "copy", transform=transform, fields={"reward": stepwell.Field((), "float32", True)})
    before, after = table.get(table.ids), copy.get(copy.ids)
    assert (copy.capacity, copy.alpha, after["obs"].dtype, copy.fields["reward"].mutable) == (5000, 0.5, np.int16, True)
    assert (after["obs"] == before["obs"]).all() and (after["t"] == before.t).all() and not after["reward"].any()
    assert [(len(each), each.finished) for each in copy.episodes()] == [
        (len(each), each.finished) for each in table.episodes()
    ]


def fail_halfway(batch):
    if batch.episode[0] == 10:
        raise ZeroDivisionError
    return batch


@pytest.mark.parametrize(
    ("transform", "error"),
    [
        (fail_halfway, ZeroDivisionError),
        (lambda batch: {"obs": batch["obs"][1:]}, stepwell.FieldError),
        (lambda batch: {f"x{batch.episode[0]}": batch["obs"]}, stepwell.FieldError),
        (lambda batch: None, stepwell.FieldError),
    ],
)
def test_a_transform_that_fails_leaves_no_table(store, transform, error):
    table = fill(store.table("demos"))
    with pytest.raises(error):
        store.copy_table(table, "copy", transform=transform)
    assert list(store.tables) == ["demos"]
    assert described(store.copy_table(table, "copy")) == described(table)


def test_an_error_that_wants_a_new_table_names_the_way_to_one(store):
    table = fill(store.table("demos"))
    for call in lambda: store.table("demos", alpha=1), lambda: table.extend(take(0) | {"obs": np.zeros((5, 3))}):
        with pytest.raises(stepwell.StepwellError, match="copy_table"):
            call()


def test_a_copy_that_does_not_fit_names_a_disk_budget_that_will_do(path):
    frames = np.random.default_rng(0).integers(0, 256, (30, 20, 32, 32, 3), np.uint8)
    with stepwell.open(path, disk="3MB") as store:
        for episode in frames:
            store.table("demos").add_episode({"obs": episode})
        with pytest.raises(stepwell.StoreFull, match="A copy evicts nothing") as caught:
            store.copy_table(store.tables["demos"], "copy")
    disk = int(re.search(r"disk=([\d,]+),", str(caught.value))[1].replace(",", ""))
    with stepwell.open(path, disk=disk) as store:
        assert len(store.copy_table(store.tables["demos"], "copy")) == 600 and disk < 3 * frames.nbytes


def test_a_transform_that_changes_only_one_of_obs_and_next_obs_is_warned_of(store):
    (table := store.table("demos")).add_episode({"obs": [1.0, np.nan, 3.0], "next_obs": [np.nan, 3.0, 4.0]})
    with pytest.warns(UserWarning, match="changes 'obs' but not 'next_obs'"):
        store.copy_table(table, "half", transform=lambda batch: {**batch, "obs": batch["obs"] / 2})
    with pytest.warns(UserWarning, match="changes 'next_obs' but not 'obs'"):
        store.copy_table(table, "other half", transform=lambda batch: {**batch, "next_obs": batch["next_obs"] / 2})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        store.copy_table(table, "both", transform=lambda batch: {name: values / 2 for name, values in batch.items()})
        store.copy_table(table, "last", transform=lambda batch: {**batch, "next_obs": batch["next_obs"] * [1, 1, 0]})
        store.copy_table(table, "neither", transform=lambda batch: {**batch, "reward": batch["obs"]})


def test_a_flag_that_a_copy_sets_inside_an_episode_ends_it_there(store):
    table = store.table("demos", fields={"terminated": stepwell.Field((), bool, mutable=True)})
    table.add_episode(take(0) | {"terminated": np.arange(5) == 4}, labels={"task": "cups"})
    table.update([2], {"terminated": [True]})
    copy = store.copy_table(table, "copy", transform=dict, fields={"terminated": stepwell.Field((), bool)})
    assert described(copy) == [([0] * length, True, {"task": "cups"}) for length in (3, 2)]
    batch = copy.sample(50, n_step=5, gamma=1)
    assert (batch["reward"] == np.array([3, 2, 1, 2, 1])[batch.ids]).all() and not batch.discount.any()
    with pytest.raises(stepwell.FieldError, match="at step 2 of 5"):
        copy.add_episode(table.episode(0))
