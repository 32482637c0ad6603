"""Input that could be taken in a way that the caller didn't mean is refused, or taken as meant."""

import sys
import types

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
    for batch in (one.episodes()[0].read(), one.get([0, 1])):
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


def test_ids_that_a_cast_may_have_rounded_are_refused(store):
    (table := store.table("replay", alpha=1)).extend(numbered(5000))
    assert table.get(np.float16([2047])).ids == [2047]
    with pytest.raises(stepwell.StepwellError, match="float16 values that it may have rounded"):
        table.set_priorities(np.float16([4943]), [9])


def test_padding_that_is_added_as_steps_warns(store):
    (table := store.table("replay")).extend(numbered(3, terminated=[2]))
    with pytest.warns(UserWarning, match="padding is stored as real steps"):
        store.table("copy").extend(table.get(1, length=4))


def test_long_input_is_converted_in_pieces_and_stored_whole_or_not_at_all():
    numbers = np.arange(40_000)
    with stepwell.open(ram="6MB") as store:
        table = store.table("replay", alpha=1, fields={"x": stepwell.Field((), "int32", mutable=True)})
        with pytest.raises(stepwell.StepwellError, match="row 39999 has -1"):
            table.extend({"x": numbers}, priorities=[*numbers[1:], -1])
        assert table.extend({"x": numbers}, priorities=numbers).tolist() == numbers.tolist()
        with pytest.raises(stepwell.StepwellError, match="row 39999 has -1"):
            table.set_priorities(table.ids, [*numbers[1:], -1])
        with pytest.raises(KeyError, match="never had a step 40000"):
            table.update(numbers + 1, {"x": numbers})
        assert table.priorities(numbers).tolist() == table.get(numbers)["x"].tolist() == numbers.tolist()
        table.set_priorities(numbers[::-1], numbers.astype("float32"))
        table.update(numbers[::-1].reshape(-1, 4), {"x": numbers.reshape(-1, 4)})
        assert table.priorities(numbers).tolist() == table.get(numbers)["x"].tolist() == numbers[::-1].tolist()


def test_input_is_converted_while_another_thread_imports_masked_arrays(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "numpy.ma", types.ModuleType("numpy.ma"))
    assert store.table("replay").add({"x": [1, 2]}) == 0


@pytest.mark.parametrize("hashes", [[2**64 - 1, 1], (0, 2**63 + 1), [np.uint64(2**53 + 1), 7]])
def test_a_list_of_ints_that_only_uint64_holds_is_stored_exactly(store, hashes):
    scalars = store.table("scalars", fields={"hash": stepwell.Field((), "uint64")})
    pairs = store.table("pairs", fields={"hash": stepwell.Field((2,), "uint64")})
    ids = scalars.extend({"hash": hashes})
    assert scalars.get(ids)["hash"].tolist() == [int(number) for number in hashes]
    ids = [pairs.add({"hash": hashes})]
    assert pairs.get(ids)["hash"].tolist() == [[int(number) for number in hashes]]
    with pytest.raises(stepwell.FieldError, match="no one dtype"):
        pairs.add({"hash": [2**64 - 1, -1]})


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.int32(-(2**31)), "float16"),
        (np.float16("-inf"), "int32"),
        (np.int64(2**63 - 1), "float64"),
        (np.uint64(2**64 - 1), "float32"),
        (np.float32(2**31), "int32"),
        (np.float64(2**64), "uint64"),
    ],
)
def test_a_number_that_overflows_is_refused_even_if_it_converts_back(store, value, dtype):
    with pytest.raises(stepwell.FieldError, match="can't hold"):
        store.table("numbers", fields={"x": stepwell.Field((), dtype)}).add({"x": value})
