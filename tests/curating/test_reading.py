"""Offsets, seeds, jumps, epochs, statistics and the data set."""

import itertools
import warnings

import numpy as np
import pytest
from curating.takes import fill, take
from support.contents import columns

import stepwell


def test_offsets_reach_into_nested_and_ragged_fields_of_a_mixture(store):
    tables = [store.table(name) for name in "ab"]
    for number, table in enumerate(tables):
        table.add_episode({"obs": {"x": np.arange(4) + 10 * number, "note": list("wxyz")}, "reward": [1, 2, 3, 4]})
    batch = stepwell.Mixture(tables).sample(50, offsets={"obs": [-1, 2], "reward": np.arange(3)})
    wanted = batch.t[:, None] + [-1, 2]
    assert (batch["obs/x"] == wanted.clip(0, 3) + 10 * batch.source[:, None]).all()
    assert batch["obs/note"] == [["wxyz"[t] for t in row] for row in wanted.clip(0, 3)]
    assert (batch.torch().is_pad["obs"].numpy() == (wanted != wanted.clip(0, 3))).all()
    assert tables[0].get(2, offsets={"reward": range(3)})["reward"].tolist() == [3, 4, 0]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"offsets": {"action": [0]}}, "no field 'action'"),
        ({"offsets": {"obs": []}}, "1 to 65,536"),
        ({"offsets": {"obs": range(10**30)}}, "1 to 65,536"),
        ({"offsets": {"obs": [0.5]}}, "whole"),
        ({"offsets": {"obs": [2**70]}}, "below"),
        ({"offsets": {"obs": [[0, 1]]}}, "flat"),
        ({"offsets": [0]}, "dict"),
        ({"offsets": {"obs": [0]}, "n_step": 2}, "n_step"),
        ({"seed": "1"}, "seed"),
        ({"seed": ()}, "seed"),
    ],
)
def test_bad_options_are_refused(store, options, error):
    with pytest.raises(stepwell.StepwellError, match=error):
        fill(store.table("demos")).sample(4, **options)


@pytest.mark.parametrize("alpha", [None, 0.5])
def test_a_seeded_draw_depends_only_on_the_seed_and_the_steps(path, store, alpha):
    def draws(table, seed):
        view = table.select_episodes({"success": True})
        sources = table, view, stepwell.Mixture([view, table])
        return [
            (each.sample(20, seed=seed).ids.tolist(), each.sample_sequences(9, 2, seed=(*seed, 5)).ids.tolist())
            for each in sources
        ]

    table = fill(store.table("demos", alpha=alpha, capacity=150))
    draws(table, (9,))
    fill(table).delete_episodes([30, 31])
    first, others = draws(table, (1, 0)), [draws(table, (1,)), draws(table, (0, 1))]
    store.close()
    with stepwell.open(path, readonly=True) as again:
        table = again.tables["demos"]
        assert draws(table, (1, 0)) == first not in others
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert len({table.sample(9, seed=3).ids.tobytes() for _ in range(3)}) == 1
        assert ["same seed" in str(each.message) for each in caught] == [True]


def test_get_takes_ids_of_any_shape(store):
    table = store.table("demos")
    table.extend(take(0, 12) | {"note": list("abcdefghijkl")})
    batch = table.get(ids := np.arange(12).reshape(2, 3, 2)[:, ::-1])
    assert (batch["obs"][..., 0] == ids).all() and (batch.ids == ids).all() and batch["note"][1][0] == ["k", "l"]
    assert table.get(ids, length=4)["obs"].shape == (2, 3, 2, 4, 2)
    table.discard(before=5)
    assert table.get([7, 2, -1, 5], missing="skip").ids.tolist() == [7, 5]
    with pytest.raises(KeyError, match="never had"):
        table.get([12], missing="skip")


@pytest.mark.parametrize("ram", ["5MB", "256MB"])
def test_jumps_hold_among_envs_that_take_irregular_turns(path, ram):
    """With little RAM, most of the index has to be thinned out."""
    random = np.random.default_rng(0)
    with stepwell.open(path, ram=ram) as store:
        table = store.table("replay", capacity=30_000)
        for _ in range(3):
            for _ in range(3000):
                table.add_batch({"terminated": random.random(12) < 0.002}, mask=random.random(12) < 0.6)
            steps = table.get(table.ids)
            order = np.argsort(steps.episode, kind="stable")
            low, high = (np.searchsorted(steps.episode[order], steps.episode, side) for side in ("left", "right"))
            place, by = np.argsort(order), random.integers(-400, 400, len(order))
            assert (table.remaining(steps.ids) == high - 1 - place).all()
            assert (table.shift(steps.ids, by) == steps.ids[order][(place + by).clip(low, high - 1)]).all()
        assert table.shift([[-1], [last := table.ids[-1]]], [0, 2**62]).tolist() == [[-1, -1], [last, last]]
        with pytest.raises(KeyError):
            table.shift(0, 1)


@pytest.mark.parametrize(
    ("steps", "size", "ranks"), [(1, 4, 1), (33, 8, 4), (65, 8, 4), (9001, 64, 3), (20_000, 5000, 2)]
)
def test_ranks_get_each_step_once_in_as_many_batches_and_resume(store, steps, size, ranks):
    (table := store.table("demos")).extend({"x": np.arange(steps)})
    epochs = [table.epoch(size, seed=1, shard=(rank, ranks)) for rank in range(ranks)]
    table.add({"x": -1})
    batches = [[batch["x"].tolist() for batch in epoch] for epoch in epochs]
    assert len({*map(len, batches), *map(len, epochs)}) == 1
    assert all(0 < len(batch) <= size for batch in itertools.chain(*batches))
    assert sorted(order := [x for batch in itertools.chain(*batches) for x in batch]) == list(range(steps))
    assert steps < 1000 or abs(np.corrcoef(order, range(steps))[0, 1]) < 0.05
    whole = [batch.ids.tolist() for batch in table.epoch(size, seed=1)]
    assert [batch.ids.tolist() for batch in table.epoch(size, seed=1, start=1)] == whole[1:]


def test_an_epoch_is_shuffled_afresh_leaves_out_what_goes_and_refuses_what_cant_work(store):
    table = fill(store.table("demos"))
    epoch = table.epoch(1000)
    assert next(iter(epoch)).ids.tolist() != next(iter(epoch)).ids.tolist()
    table.discard(before=3)
    table.delete_episodes([5])
    assert set(next(iter(epoch))["take"]) == set(range(1, 20)) - {5}
    for options in (
        {"start": 1},
        {"shard": (0, 2)},
        {"seed": 0, "shard": (0, 200)},
        {"seed": 0, "shard": (2, 2)},
        {"fields": "no"},
    ):
        with pytest.raises(stepwell.StepwellError):
            table.epoch(8, **options)


def test_stats_are_for_each_element_and_for_each_channel_of_a_frame(store):
    random, table = (
        np.random.default_rng(0),
        store.table("demos", fields={"points": stepwell.Field((None, 2), "float32")}),
    )
    steps = {
        "obs/state": random.normal(1e9, [1, 3], (30_000, 2)),
        "obs/camera": random.integers(0, [10, 100, 256], (30_000, 16, 16, 3)).astype(np.uint8),
        "points": [random.random((t % 3, 2), np.float32) for t in range(30_000)],
        "note": [""] * 30_000,
    }
    table.extend(steps)
    found = table.stats()
    assert list(found) == ["obs/state", "obs/camera", "points"]
    for name, summary in found.items():
        values = np.concatenate(steps[name]) if name == "points" else steps[name].reshape(-1, steps[name].shape[-1])
        values = values.astype(float)
        for what in "mean", "std", "min", "max":
            np.testing.assert_allclose(getattr(summary, what), getattr(values, what)(axis=0), rtol=1e-5)
        levels, error = np.array([0.01, 0.1, 0.5, 0.9, 0.99]), summary.quantile_error
        low, high = (np.quantile(values, (levels + sign * error).clip(0, 1), axis=0) for sign in (-1, 1))
        assert summary.count == 30_000 and 0 < error < 0.02
        assert ((low <= summary.quantiles) & (summary.quantiles <= high)).all()


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 1, "multiprocessing_context": "spawn"}])
def test_the_data_set_gives_plain_items_under_a_data_loader(store, options):
    import torch

    from stepwell.integrations.torch import Dataset

    table = fill(store.table("demos"))
    view, offsets = table.select_episodes({"success": True}), {"obs": [-1, 0]}
    data, expected = Dataset(view, offsets=offsets), next(iter(view.epoch(999, shuffle=False, offsets=offsets)))
    table.label(1, {"success": True})
    (batch,) = torch.utils.data.DataLoader(data, 999, **options)
    assert (batch.pop("is_pad")["obs"].numpy() == expected.is_pad["obs"]).all()
    assert columns({name: value.numpy() for name, value in batch.items()}) == columns(expected)
    assert type(data[-1]) is dict and len(list(data)) == len(data) and data[[0, 1]]["obs"].shape == (2, 2, 2)
    assert Dataset(view, transform=lambda item: int(item["take"]))[3] == 1


def test_a_chunk_of_actions_is_no_frame_to_stats(store):
    values = np.random.default_rng(0).random((20, 50, 32))
    (table := store.table("demos")).extend({"action": values, "depth": values})
    found = table.stats()
    assert np.allclose(found["action"].std, values.std(axis=0)) and np.isclose(found["depth"].std, values.std())


def test_usual_mistakes_with_ids_and_offsets_are_named(store):
    (table := store.table("demos")).add_episode({"x": [0, 1]})
    with pytest.raises(KeyError, match="marks padding"):
        table.get(table.shift([0, -1], 1))
    with pytest.raises(ValueError, match=r"got a batch.*`batch\.ids`"):
        table.shift(table.sample(2), 1)
    with pytest.raises(ValueError, match="whole numbers of steps"):
        table.sample(2, offsets={"x": [-0.1, 0]})
    with pytest.raises(ValueError, match="weights apart"):
        stepwell.Mixture({table: 1})


def test_stats_of_infinities_are_numpys_however_many_pieces_are_read():
    values = np.zeros((500, 3))
    values[0], values[-1] = [-np.inf, 0, np.inf], [0, np.inf, -np.inf]
    with stepwell.open(ram="6MB") as store:
        store.table("replay").extend({"x": values})
        np.testing.assert_array_equal(store.table("replay").stats()["x"].mean, [-np.inf, np.inf, np.nan])
