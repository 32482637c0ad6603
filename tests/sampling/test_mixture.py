import pickle

import numpy as np
import pytest
from support.steps import numbered

import stepwell
from stepwell import Field, Mixture


@pytest.fixture
def tables(store, tmp_path):
    """In two stores, and with their fields in different orders. Table i holds the numbers from 100 i."""
    with stepwell.open(tmp_path / "other", ram="6MB") as other:
        state = {"state": Field((), "int64", mutable=True)}
        made = [store.table("a", alpha=1, fields=state), other.table("b", fields=state)]
        made.append(other.table("c", alpha=0.5, fields=state))
        for index, table in enumerate(made):
            steps = numbered(100 * index, 100 * index + 20, terminated=[100 * index + 19]) | {"state": [0] * 20}
            table.extend(dict(sorted(steps.items(), reverse=index == 1)))
        yield made


def test_rows_come_from_the_table_that_source_names(tables):
    batch = pickle.loads(pickle.dumps(Mixture(tables))).sample(500, n_step=2)
    assert set(batch.source) == {0, 1, 2}
    assert (batch["obs"] == 100 * batch.source + batch.ids).all()
    assert (batch["next_obs"] == 100 * batch.source + np.minimum(batch.ids + 2, 20)).all()
    windows = Mixture(tables).sample_sequences(500, 4, burn_in=1)
    assert (windows["obs"] == (100 * windows.source[:, None] + windows.ids) * windows.mask).all()


def test_exact_shares_are_fixed_and_shuffled(tables):
    source = Mixture(tables, [2, 0, 6], exact=True).sample(400).source
    assert np.bincount(source).tolist() == [100, 0, 300]
    assert 50 < source[:200].tolist().count(2) - 75 < 100


def test_an_empty_table_is_skipped_until_it_fills_unless_exact(store, tables):
    late = store.table("late")
    mixture = Mixture([late, tables[1]])
    assert set(mixture.sample(50).source) == {1}
    with pytest.raises(stepwell.NotEnoughData, match="'late' is empty"):
        Mixture([late, tables[1]], exact=True).sample(4)
    late.extend(numbered(500, 501) | {"state": [0]})
    batch = mixture.sample(100)
    assert set(batch["obs"][batch.source == 0]) == {500}
    assert set(mixture.sample_sequences(50, 5).source) == {1}, "its one step can't anchor a window yet"
    late.discard()
    tables[1].discard()
    with pytest.raises(stepwell.NotEnoughData):
        mixture.sample(1)


def test_priorities_and_updates_go_back_to_each_rows_table(tables):
    mixture = Mixture(tables)
    batch = mixture.sample_sequences(2000, 3, burn_in=1)
    assert mixture.set_priorities(batch, batch["obs"][:, 1] + 1) == 0
    assert mixture.update(batch, {"state": batch["obs"] * 2}) == (~batch.mask).sum()
    for index, table in enumerate(tables):
        numbers = 100 * index + np.arange(20)
        assert (table.get(table.ids)["state"] == 2 * numbers).all()
        assert table.alpha is None or (table.priorities(table.ids) == numbers + 1).all()
    with pytest.raises(ValueError, match="from a mixture"):
        tables[0].set_priorities(batch, np.ones(2000))
    with pytest.raises(ValueError, match="batch that this mixture drew"):
        mixture.set_priorities(tables[0].sample(1), [1])


def test_tables_must_agree_on_the_fields_asked_for(store, tables):
    odd = store.table("odd")
    odd.add({"obs": 5.0, "reward": [1, 2]})
    mixture = Mixture([tables[0], odd])
    with pytest.raises(stepwell.FieldError, match="must agree on field"):
        mixture.sample(1)
    with pytest.raises(stepwell.FieldError, match=r"'odd' has Field\(\(2,\)"):
        mixture.sample(1, fields="reward")
    batch = mixture.sample(50, fields="obs")
    assert set(batch["obs"][batch.source == 1]) == {5}


@pytest.mark.parametrize("weights", [[1, 1], [1, -1, 1], [0, 0, 0], [1, np.nan, 1], "equal"])
def test_bad_weights_are_refused(tables, weights):
    with pytest.raises(ValueError, match="expected 3 finite, non-negative weights"):
        Mixture(tables, weights)


@pytest.mark.parametrize("first", ["float32", "float64"])
def test_floats_of_two_widths_mix_in_the_first_tables_dtype(store, first):
    tables = []
    for start, dtype in enumerate(sorted(["float32", "float64"], key=first.__ne__)):
        steps = numbered(100 * start, 100 * start + 9)
        tables.append(store.table(dtype))
        tables[-1].extend(steps | {name: steps[name].astype(dtype) for name in ("obs", "next_obs", "reward")})
    mixture = stepwell.Mixture(tables, exact=True)
    batch, windows = mixture.sample(64, n_step=2, gamma=1), mixture.sample_sequences(64, 2, burn_in=1, pad="edge")
    assert {batch["obs"].dtype.name, batch["reward"].dtype.name, windows["next_obs"].dtype.name} == {first}
    assert np.array_equal(batch["obs"], 100 * batch.source + batch.ids) and batch.source.sum() == 32
    assert np.array_equal(batch["reward"], np.where(batch.ids == 8, batch["obs"], 2 * batch["obs"] + 1))
    assert np.array_equal(windows["obs"], 100 * windows.source[:, None] + np.maximum(windows.ids, 0))
