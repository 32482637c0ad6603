"""Each refusal names its cause, and changes nothing."""

import functools
import os

import numpy as np
import pytest
from support.steps import assert_same

import stepwell
from stepwell import Field

GOOD = {"obs": {"pixels": np.zeros((20, 20), np.uint8)}, "action": np.uint8(1), "reward": 0.0, "note": "hi"}
TWO = {"obs": {"pixels": np.zeros((2, 20, 20), np.uint8)}, "action": [1, 2], "reward": [0, 0], "note": ["a", "b"]}
LOOP = {}
LOOP["again"] = LOOP

CALLS = {
    "'obs/pixels': expected uint8 (20, 20), got uint8 (20, 21)": lambda t: t.add(
        GOOD | {"obs": {"pixels": np.zeros((20, 21), np.uint8)}}
    ),
    "such as 0.25 that uint8 can't hold": lambda t: t.add(GOOD | {"obs": {"pixels": np.full((20, 20), 0.25)}}),
    "such as 0.7": lambda t: t.add(GOOD | {"action": 0.7}),
    "such as 300": lambda t: t.add(GOOD | {"action": 300}),
    "such as -1": lambda t: t.extend(TWO | {"action": [1, -1]}),
    "such as nan": lambda t: t.add(GOOD | {"action": float("nan")}),
    "such as 1e+300": lambda t: t.add(GOOD | {"reward": 1e300}),
    "lacks 'note'": lambda t: t.add({name: GOOD[name] for name in ("obs", "action", "reward")}),
    "has the extra 'info'": lambda t: t.add(GOOD | {"info": 1}),
    "expected str, got bytes": lambda t: t.add(GOOD | {"note": b"hi"}),
    "got NoneType": lambda t: t.add(GOOD | {"reward": None}),
    "holds no plain numbers": lambda t: t.add(GOOD | {"reward": "1"}),
    "expected a dict of fields, got tuple": lambda t: t.add(tuple(GOOD.values())),
    "name must be a str": lambda t: t.add(GOOD | {3: 1}),
    "limit of 16 levels": lambda t: t.add(LOOP),
    "limit of 1024 fields": lambda t: t.add({str(number): 0 for number in range(5000)}),
    "use add_batch or extend": lambda t: t.add(TWO),
    "3 in 'action'": lambda t: t.add_batch(TWO | {"action": [1, 2, 3]}),
    "repeats a stream": lambda t: t.add_batch(TWO, streams=[4, 4]),
    "1 items in `streams`": lambda t: t.add_batch(TWO, streams=[4]),
    "3 items in `mask`": lambda t: t.add_batch(TWO, mask=[True] * 3),
    "stream: expected an int": lambda t: t.add(GOOD, stream=1.5),
    "has no priorities": lambda t: t.add(GOOD, priority=1),
    "only fields declared as Field(..., mutable=True)": lambda t: t.update([0], {"action": [2]}),
    "batch_size: expected a whole number": lambda t: t.sample(0),
    "n_step: expected a whole number": lambda t: t.sample(1, n_step=1.5),
    "gamma: expected a number from 0 to 1": lambda t: t.sample(1, gamma=float("nan")),
    "Ask for fewer or shorter rows": lambda t: t.sample(10**9),
    "has no field 'obs/depth'": lambda t: t.sample(1, fields=["obs/depth"]),
    "length: expected a whole number": lambda t: t.sample_sequences(1, 10**12),
    "has no step 1": lambda t: t.get([0, 1]),
    "ids must be whole numbers": lambda t: t.get([0.5]),
    "ids must be whole numbers: expected an int, or a list, range or array of them": lambda t: t.get(slice(2)),
    "got bools": lambda t: t.get([True]),
}


@pytest.mark.parametrize(("words", "call"), CALLS.items(), ids=CALLS)
def test_a_bad_call_is_explained_and_changes_nothing(store, words, call):
    table = store.table("replay")
    table.add(GOOD)
    with pytest.raises(stepwell.StepwellError) as caught:
        call(table)
    assert words in str(caught.value)
    assert isinstance(caught.value, KeyError if "no step" in words else ValueError)
    assert table.add(GOOD) == 1
    assert table.get(1).t == 1
    assert_same(table.get(0), {"obs/pixels": GOOD["obs"]["pixels"], "action": GOOD["action"]})
    assert store.check() == []


@pytest.mark.parametrize(
    ("words", "step"),
    [
        ("at least one field", {}),
        ("got object", {"agent": object()}),
        ("declare the field with None", {"x": [[1], [1, 2]]}),
        ("limit of 256 MiB", {"x": np.broadcast_to(0.0, (10**6, 10**6))}),
        ("both a field and the dict", {"a": 1, "a/b": 2}),
        ("datetime64", {"x": np.datetime64("2020")}),
    ],
)
def test_a_bad_first_step_fixes_no_fields(store, words, step):
    table = store.table("replay")
    with pytest.raises(stepwell.FieldError, match=words):
        table.add(step)
    assert not table.fields
    assert table.add({"other": 1}) == 0


@pytest.mark.parametrize(
    "arguments",
    [((2, None), "uint8"), (-1, "uint8"), (2, object), (2, str), ((None,), "uint8", True), ((1,) * 17, bool)],
)
def test_bad_fields_are_refused(arguments):
    with pytest.raises(stepwell.FieldError):
        Field(*arguments)


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("would drop some", {"capacity": 2}),
        ("capacity: expected a whole number", {"capacity": 0}),
        ("can't become 0.5", {"alpha": 0.5}),
        ("can't be declared", {"fields": {"x": Field((), "int8")}}),
        ("has no field 'y'", {"fields": {"y": Field((), "int8")}}),
        ("expected a stepwell.Field", {"fields": {"x": "int64"}}),
    ],
)
def test_conflicting_table_options_are_refused(store, words, options):
    table = store.table("replay", capacity=5)
    table.extend({"x": [1, 2, 3]})
    with pytest.raises(ValueError, match=words):
        store.table("replay", **options)
    assert (store.table("replay").capacity, table.alpha, len(table)) == (5, None, 3)


def test_done_without_a_flag_warns_once(store):
    table = store.table("replay")
    with pytest.warns(UserWarning, match="`done`, which ends no episode") as caught:
        for _ in range(3):
            table.add({"done": True})
    assert [warning.filename for warning in caught] == [__file__]


def test_every_call_after_close_says_so(path):
    descriptors = os.listdir("/proc/self/fd")
    with stepwell.open(path) as store:
        table = store.table("replay", alpha=1)
        table.add({"x": 1})
        mixture, episode = stepwell.Mixture([table]), table.episodes()[0]
    calls = [store.flush, store.usage, store.check, table.usage, table.episodes, table.discard, table.end_episode]
    calls += [functools.partial(call, 1) for call in (table.sample, table.get, table.priorities, mixture.sample)]
    calls += [lambda: store.table("new"), lambda: table.add({"x": 1}), lambda: len(table), episode.read]
    for call in calls:
        with pytest.raises(stepwell.StepwellError, match="is closed"):
            call()
    store.close()
    assert os.listdir("/proc/self/fd") == descriptors


def test_a_dropped_tables_handle_never_reaches_its_successor(store):
    old = store.table("replay")
    old.add({"x": 1})
    old.sample(1)
    store.drop("replay")
    store.table("replay").add({"x": 2})
    for call in (lambda: old.sample(1), lambda: old.add({"x": 3}), lambda: old.get(0)):
        with pytest.raises(stepwell.StepwellError, match="was dropped"):
            call()
    with pytest.raises(KeyError, match="no table 'other'"):
        store.drop("other")


def test_a_readonly_store_refuses_changes(path):
    with stepwell.open(path) as store:
        store.table("replay").add({"x": 1})
    before = {file: file.read_bytes() for file in path.iterdir() if "heads" not in file.name}
    with stepwell.open(path, readonly=True) as store:
        table = store.table("replay")
        for call in (lambda: table.add({"x": 1}), table.discard, lambda: store.drop("replay")):
            with pytest.raises(stepwell.StepwellError, match="readonly"):
                call()
        assert table.sample(1)["x"] == 1
    assert {file: file.read_bytes() for file in before} == before
