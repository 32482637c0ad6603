"""Input that could be taken in a way that the caller didn't mean is refused, or taken as meant."""

import numpy as np
import pytest
from support.steps import numbered

import stepwell

OPTIONS = {
    "pad": lambda table, value: table.sample_sequences(1, 1, pad=value),
    "across_episodes": lambda table, value: table.sample_sequences(1, 1, across_episodes=value),
    "exact": lambda table, value: stepwell.Mixture([table], exact=value),
    "repair": lambda table, value: table._store.check(repair=value),
    "resume": lambda table, value: stepwell.open(resume=value).close(),
}


@pytest.mark.parametrize("option", OPTIONS)
def test_no_option_takes_text_or_a_container_by_its_truth(store, option):
    (table := store.table("replay")).extend(numbered(3))
    for value in ("false", "", "Edge", b"no", [False], (), {}, np.array([False])):
        with pytest.raises(stepwell.StepwellError, match=f"{option}: expected True"):
            OPTIONS[option](table, value)
    for value in (0, 1, np.True_, np.False_, np.array(True)):
        OPTIONS[option](table, value)


def test_numpys_bools_mean_what_they_say(store):
    (table := store.table("replay")).extend(numbered(3, terminated=[2]))
    assert [table.sample_sequences(99, 3, pad=pad).mask.all() for pad in (0, np.False_, 1, np.True_)] == [1, 1, 0, 0]


MASKED = np.ma.array([1.0, -999.0], mask=[False, True])


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("value", [MASKED, [MASKED[0], MASKED[1]], [np.int64(2**53 + 1), 0.5], [2**53 + 1, 0.5]])
def test_a_value_that_would_come_back_different_is_refused(store, value, is_first):
    table = store.table("replay")
    if not is_first:
        table.add({"x": np.zeros(2)})
    for add in (lambda: table.add({"x": value}), lambda: table.extend({"x": [value]})):
        with pytest.raises(stepwell.FieldError, match="'x'"):
            add()
    assert len(table) == (not is_first)


def test_an_episode_of_another_table_overwrites_nothing(store):
    one, other = (store.table(name, fields={"h": stepwell.Field((), int, mutable=True)}, alpha=1) for name in "ab")
    for table in (one, other):
        table.extend({"h": [1, 2]})
    for batch in (one.episodes()[0].read(), one.get([0, 1]), one.get([0, 1]).torch()):
        with pytest.raises(stepwell.StepwellError, match="didn't draw this batch"):
            other.update(batch, {"h": [8, 9]})
        assert one.update(batch, {"h": [8, 9]}) == 0
    assert other.get([0, 1])["h"].tolist() == [1, 2]


def test_a_seed_is_honoured_if_the_store_is_open_already(path, store):
    store.table("replay").extend(numbered(1000))

    def draws(seed):
        with stepwell.open(path, seed=seed) as again:
            return again.tables["replay"].sample(20).ids.tolist()

    assert draws(1) == draws(1) != draws(2)
