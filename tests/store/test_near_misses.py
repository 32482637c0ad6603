"""Mistakes that would give wrong data in silence."""

import numpy as np
import pytest

import stepwell


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"done": True, "truncated": False}, "has `done`"),
        ({"dones": True}, "has `dones`"),
        ({"terminated": [True, True]}, "`terminated` isn't one number"),
        ({"truncated": {"__all__": True}}, "`truncated` isn't one number"),
        ({"terminated": "False"}, "`terminated` isn't one number"),
    ],
)
def test_a_flag_that_ends_no_episode_warns(store, flags, words):
    with pytest.warns(UserWarning, match=words) as caught:
        for _ in range(2):
            store.table("t").add({"obs": 0} | flags)
    assert len(caught) == 1


@pytest.mark.parametrize(("name", "words"), [("rew", "sums only `reward`"), ("obs_next", "moves only `next_")])
def test_n_step_warns_of_a_name_that_it_passes_over(store, name, words):
    store.table("t").add({"obs": 0, name: 1})
    with pytest.warns(UserWarning, match=words):
        store.tables["t"].sample(1, n_step=3)


def test_a_batch_from_elsewhere_changes_nothing(store):
    one, other = (store.table(name, alpha=1, fields={"h": stepwell.Field((), int, mutable=True)}) for name in "ab")
    for table in (one, other):
        table.extend({"h": np.zeros(4, int)})
    mixed = stepwell.Mixture([one, other]).sample(2)
    for target, batch in [(one, other.sample(2)), (one, mixed), (stepwell.Mixture([other, one]), mixed)]:
        with pytest.raises(ValueError, match="this batch"):
            target.set_priorities(batch, [7, 7])
        with pytest.raises(ValueError, match="this batch"):
            target.update(batch, {"h": [7, 7]})
    for table in (one, other):
        assert (table.priorities(table.ids) == 1).all() and not table.get(table.ids)["h"].any()


def test_an_exact_share_of_no_rows_warns(store):
    for name in "ab":
        store.table(name).add({"x": 0})
    with pytest.warns(UserWarning, match="table 'b' gets none of 32 rows"):
        stepwell.Mixture(store.tables, [99, 1], exact=True).sample(32)
