"""Seeded chi-square tests of every sampler, on new tables and on rings that have wrapped."""

import numpy as np
import pytest
from scipy import stats
from support.steps import numbered

import stepwell

ALPHA = 0.7


def assert_drawn_as(drawn, odds):
    counts, odds = np.bincount(drawn, minlength=len(odds)), np.asarray(odds, float)
    assert not counts[odds == 0].any()
    assert 1e-4 < stats.chisquare(counts[odds > 0], odds[odds > 0] / odds.sum() * len(drawn)).pvalue < 1 - 1e-4


@pytest.fixture(params=[0, 12_345], ids=["new", "wrapped"])
def fill(request, path, ram):
    """Makes a table of 9,000 steps in episodes of 50. Gives it, and the mass of each id ever added."""
    with stepwell.open(path, ram=ram, seed=0) as store:

        def make(alpha):
            count, random = request.param + 9000, np.random.default_rng(0)
            table = store.table(f"table {len(store.tables)}", capacity=9000, alpha=alpha)
            priorities = random.choice([0, 0.5, 1, 6], count) if alpha else np.ones(count)
            steps = numbered(count, terminated=np.arange(49, count, 50))
            table.extend(steps, priorities=priorities if alpha else None)
            if alpha:
                table.sample_sequences(1, 10, burn_in=5, stride=4, pad=False)
                ids = random.choice(count, 3000, replace=False)
                priorities[ids] = random.choice([0, 2, 9], 3000)
                table.set_priorities(ids, priorities[ids])
            return table, priorities ** (alpha or 1) * (np.arange(count) >= request.param)

        yield make


@pytest.mark.parametrize("alpha", [None, ALPHA])
def test_steps(fill, alpha):
    table, masses = fill(alpha)
    assert_drawn_as(np.concatenate([table.sample(3000, fields=[]).ids for _ in range(100)]), masses)


@pytest.mark.parametrize("pad", [True, False])
@pytest.mark.parametrize("alpha", [None, ALPHA])
def test_windows(fill, alpha, pad):
    table, masses = fill(alpha)
    ids = np.arange(len(masses))
    t, written = ids % 50, (ids + 10 <= len(ids)) | (ids // 50 < len(ids) // 50)
    whole = (t >= 5) & (t <= 40) & (ids - 5 >= table.ids.start)
    batch = table.sample_sequences(60_000, 10, burn_in=5, stride=4, pad=pad, fields=[])
    assert_drawn_as(batch.ids[:, 5], masses * (t % 4 == 0) * written * (pad | whole))


def test_importance_weights_undo_the_priorities(fill):
    table, masses = fill(ALPHA)
    for beta in (0, 0.4, 1):
        batch = table.sample(500, beta=beta)
        weights = masses[batch.ids] ** -beta
        np.testing.assert_allclose(batch.weights, weights / weights.max(), rtol=1e-6)


def test_a_mixture_draws_a_table_by_weight_and_then_a_step(fill):
    (one, one_masses), (other, other_masses) = fill(None), fill(ALPHA)
    batch = stepwell.Mixture([one, other], [1, 3]).sample(600_000, fields=[])
    odds = np.concatenate([one_masses / one_masses.sum(), 3 * other_masses / other_masses.sum()])
    assert_drawn_as(batch.source * len(one_masses) + batch.ids, odds)
    assert_drawn_as(2 * batch.source[::2] + batch.source[1::2], [1, 3, 3, 9])


def test_priorities_reach_through_every_level_of_the_tree(store):
    table, count = store.table("replay", capacity=900_000, alpha=1), 1_000_000
    table.extend({"x": np.zeros(count, bool)}, priorities=1 + np.arange(count) // 10_000 % 3)
    assert_drawn_as(table.sample(100_000).ids // 10_000, (1 + np.arange(100) % 3) * (np.arange(100) >= 10))
