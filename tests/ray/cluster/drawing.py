"""Draws and weights over shards of very different sizes, against what one table would give."""

import numpy as np
import pytest
import ray
from scipy import stats
from support import STRESS
from support.steps import numbered

import stepwell

ALPHA, DRAWS = 0.7, 400_000 if STRESS else 40_000
# Each shard's steps, and the length of its episodes. So the shares of steps and of windows differ.
PARTS = [(0, 360, 6), (360, 420, 30), (420, 432, 12)]
NUMBERS = np.arange(432)
T = np.concatenate([np.arange(stop - start) % length for start, stop, length in PARTS])
LEFT = np.concatenate([length - np.arange(stop - start) % length for start, stop, length in PARTS])
# The smallest shard has the largest priorities.
PRIORITIES = np.random.default_rng(0).choice([0, 0.5, 1, 6], 432) * np.repeat([1, 4, 50], [360, 60, 12])


def assert_drawn_as(drawn, odds):
    counts, odds = np.bincount(drawn.astype(int), minlength=len(odds)), np.asarray(odds, float)
    assert not counts[odds == 0].any()
    assert 1e-5 < stats.chisquare(counts[odds > 0], odds[odds > 0] / odds.sum() * len(drawn)).pvalue < 1 - 1e-5


def assert_weights(batch, masses, beta):
    weights = (masses / masses.min()) ** -beta
    np.testing.assert_allclose(batch.weights, weights, rtol=1e-5)


def fill(nodes, table):
    """Each part is written by a task on its shard's node. Returns every step's id."""

    def write(table, steps, priorities):
        return table.extend(steps | {"state": np.zeros((len(steps["obs"]), 2))}, priorities=priorities)

    writes = []
    for shard, (start, stop, length) in enumerate(PARTS):
        steps = numbered(start, stop, terminated=np.arange(start + length - 1, stop, length))
        writes.append(nodes.on(table, shard, write, steps, table.alpha and PRIORITIES[start:stop]))
    return np.concatenate(ray.get(writes))


@pytest.fixture(scope="module")
def uniform(nodes, make):
    with make() as table:
        with pytest.raises(stepwell.NotEnoughData, match="empty"):
            table.sample(1)
        yield table, fill(nodes, table)


@pytest.fixture(scope="module")
def prioritized(nodes, make):
    with make(alpha=ALPHA, fields={"state": stepwell.Field(2, "float32", mutable=True)}) as table:
        yield table, fill(nodes, table)


def test_each_node_gets_a_shard_and_a_writer_uses_its_own(uniform):
    table, ids = uniform
    assert len({place.node for place in table._plan.places}) == table.shards == 3
    assert ids.tolist() == [3 * own + shard for shard, part in enumerate(PARTS) for own in range(part[1] - part[0])]
    usage = table.usage()
    assert (len(table), usage.steps, usage.episodes, usage.ram_budget) == (432, 432, 63, 96_000_000)


def test_uniform_draws_are_uniform_over_the_whole_table(uniform):
    table, ids = uniform
    batch = table.sample(DRAWS)
    assert_drawn_as(batch["obs"], np.ones(432))
    # Rows come shuffled.
    assert_drawn_as(batch["obs"][:5000], np.ones(432))
    numbers = batch["obs"].astype(int)
    assert (batch.ids == ids[numbers]).all() and (batch.t == T[numbers]).all() and (batch.weights == 1).all()
    assert len(set(batch.episode)) == 63 and batch.source is None


def test_n_step_returns_stop_at_episode_ends(uniform):
    batch = uniform[0].sample(2000, n_step=3, gamma=0.5)
    first = batch["obs"].astype(int)
    taken = np.minimum(3, LEFT[first])
    assert (batch["next_obs"] == first + taken).all()
    assert (batch["reward"] == sum((first + k) * 0.5**k * (k < taken) for k in range(3))).all()
    assert (batch.discount == np.where(LEFT[first] <= 3, 0, 0.125)).all()


def test_windows_are_uniform_over_anchors_and_not_over_steps(uniform):
    table, ids = uniform
    batch = table.sample_sequences(DRAWS, 4, burn_in=2, stride=2, pad=False, first_only="state")
    assert_drawn_as(batch["obs"][:, 2], (T % 2 == 0) & (T >= 2) & (LEFT >= 4))
    assert (np.diff(batch["obs"]) == 1).all() and batch["state"].shape == (DRAWS, 2)
    padded = table.sample_sequences(500, 8, burn_in=3, fields="obs")
    assert (padded.ids == np.where(padded.mask, ids[padded["obs"].astype(int)], -1)).all()
    assert not padded.mask.all() and ((padded.episode == -1) == ~padded.mask).all()


def test_a_shard_without_a_window_is_passed_over(uniform):
    table, _ = uniform
    assert_drawn_as(table.sample_sequences(3000, 20, pad=False)["obs"][:, 0], LEFT >= 20)
    with pytest.raises(stepwell.NotEnoughData, match=r"no shard .* can anchor a window of 0 \+ 31"):
        table.sample_sequences(1, 31, pad=False)


def test_prioritized_draws_and_weights_are_those_of_one_table(prioritized):
    table, _ = prioritized
    masses = PRIORITIES**ALPHA
    batch = table.sample(DRAWS, beta=0.6)
    assert_drawn_as(batch["obs"], masses)
    assert_weights(batch, masses[batch["obs"].astype(int)], 0.6)
    windows = table.sample_sequences(DRAWS, 4, burn_in=1, stride=3, pad=False, beta=1, fields="obs")
    assert_drawn_as(windows["obs"][:, 1], masses * (T % 3 == 0) * (T >= 1) * (LEFT >= 4))
    assert_weights(windows, masses[windows["obs"][:, 1].astype(int)], 1)


def test_small_batches_are_exact_although_the_masses_change_between_them(prioritized):
    table, ids = prioritized
    settings, drawn = [PRIORITIES, PRIORITIES[::-1] * np.repeat([1, 1, 0], [360, 60, 12])], [[], []]
    for turn in range(2000 if STRESS else 60):
        table.set_priorities(ids, settings[turn % 2])
        drawn[turn % 2].extend(table.sample(16).ids % 3)
    table.set_priorities(ids, PRIORITIES)
    for priorities, shards in zip(settings, drawn, strict=True):
        assert_drawn_as(np.array(shards), np.bincount(ids % 3, priorities**ALPHA))


def test_write_backs_reach_each_rows_shard(prioritized):
    table, ids = prioritized
    windows = table.sample_sequences(3000, 4, burn_in=2)
    assert table.update(windows, {"state": np.stack([windows["obs"]] * 2, -1)}) == (~windows.mask).sum()
    anchors = windows["obs"][:, 2].astype(int)
    assert table.set_priorities(windows, anchors + 1.0) == 0
    priorities = np.where(np.isin(NUMBERS, anchors), NUMBERS + 1, PRIORITIES)
    batch = table.sample(3000)
    numbers = batch["obs"].astype(int)
    assert_weights(batch, priorities[numbers] ** ALPHA, 0.4)
    assert (batch["state"][:, 1] == numbers * np.isin(numbers, windows["obs"][windows.mask])).all()
    table.set_priorities(ids, PRIORITIES)


def test_a_refused_write_back_changes_no_shard(prioritized):
    table, ids = prioritized
    with pytest.raises(KeyError, match="never had a step 3002"):
        table.set_priorities([*ids, 3002], np.ones(433))
    with pytest.raises(ValueError, match="row 431 has nan"):
        table.set_priorities(ids, [1] * 431 + [np.nan])
    with pytest.raises(ValueError, match="expected 432 priorities"):
        table.set_priorities(ids, [1])
    with pytest.raises(stepwell.FieldError, match="mutable"):
        table.update(ids, {"obs": np.zeros(432)})
    assert table.set_priorities([-1], [1]) == 1
    batch = table.sample(3000)
    assert_weights(batch, PRIORITIES[batch["obs"].astype(int)] ** ALPHA, 0.4)


def test_a_new_step_gets_the_largest_priority_of_any_shard(nodes, prioritized):
    table, ids = prioritized
    table.set_priorities(ids[-1], [1e4])
    table.sample(1)
    step = {name: column[0] for name, column in numbered(432, 433).items()} | {"state": [0, 0]}
    new = ray.get(nodes.on(table, 0, lambda table: table.add(step)))
    batch = table.sample(5000, beta=1)
    assert new % 3 == 0 and set(batch.weights[batch.ids == new]) == set(batch.weights[batch.ids == ids[-1]]) != set()


def test_offsets_seeds_and_a_rate_limiter_span_the_shards(nodes, make):
    with make() as table:
        limiter = stepwell.RateLimiter(table, 2, min_steps=400, slack=0)
        fill(nodes, table)
        options = {"offsets": {"reward": [-1, 0, 2]}, "seed": (1, 2)}
        batch = table.sample(200, **options)
        table.sample(7)
        assert (table.sample(200, offsets=options["offsets"], seed=3).ids != batch.ids).any()
        assert (table.sample(200, **options).ids == batch.ids).all() and len(set(batch.ids % 3)) > 1
        numbers = batch["reward"][:, 1].astype(int)
        assert (batch.is_pad["reward"] == np.stack([T[numbers] == 0, numbers < 0, LEFT[numbers] < 3], 1)).all()
        assert (batch["reward"] == (numbers[:, None] + [-1, 0, 2]) * ~batch.is_pad["reward"]).all()

        ray.get(nodes.on(table, 1, lambda table: limiter.wait_to_sample(64, timeout=60)))
        with pytest.raises(TimeoutError, match="earned 64 rows, and 64 have been drawn"):
            limiter.wait_to_sample(1, timeout=0)
        with pytest.raises(stepwell.StepwellError, match="no `select_episodes`"):
            table.select_episodes({})
