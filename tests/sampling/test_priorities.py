import numpy as np
import pytest
import torch
from support.steps import numbered

import stepwell


@pytest.fixture
def table(store):
    table = store.table("replay", capacity=5000, alpha=0.6)
    table.extend(numbered(6000))
    return table


def test_a_million_updates_leave_no_residue(table):
    random = np.random.default_rng(0)
    for _ in range(100):
        table.set_priorities(random.integers(1000, 6000, 10_000), 10 ** random.uniform(-8, 8, 10_000))
        weights = table.sample(64, beta=1).weights
        assert weights.max() == 1
        assert weights.min() > 0
    table.set_priorities(table.ids, 1e-8 * (np.array(table.ids) == 4321))
    batch = table.sample(10_000)
    assert (set(batch.ids), set(batch.weights)) == ({4321}, {1})


def test_late_priorities_are_dropped_and_counted_and_the_last_repeat_wins(table):
    assert table.set_priorities([0, 999, -1, 1000, 1000], [9, 9, 9, 2, 3]) == 3
    assert table.priorities([1000, 5000, 5999]).tolist() == [3, 1, 1]
    assert table.priorities(table.extend(numbered(1))) == 3, "a new step gets the largest priority so far"
    with pytest.raises(KeyError):
        table.priorities([999])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1e-9])
def test_a_bad_priority_refuses_its_whole_call(table, bad):
    with pytest.raises(ValueError, match="row 1 has"):
        table.set_priorities([2000, 2001], [5, bad])
    with pytest.raises(ValueError, match="row 1 has"):
        table.extend(numbered(2), priorities=[5, bad])
    with pytest.raises(ValueError, match="row 0 has"):
        table.add({name: column[0] for name, column in numbered(1).items()}, priority=bad)
    assert (table.priorities(2000), table.ids.stop) == (1, 6000)


def test_ids_that_were_never_given_out_and_wrong_counts_are_refused(table):
    with pytest.raises(KeyError, match="never had a step 6000"):
        table.set_priorities([2000, 6000], [5, 5])
    with pytest.raises(ValueError, match="expected 2 priorities"):
        table.set_priorities([2000, 2001], [5])
    with pytest.raises(ValueError, match="one priority for each row"):
        table.set_priorities(table.sample_sequences(2, 3), np.ones((2, 3)))
    assert table.priorities(2000) == 1


def test_a_torch_batch_takes_a_column_of_errors(table):
    batch = table.sample_sequences(1, 4, burn_in=2).torch()
    table.set_priorities(batch, torch.full((1, 1), 2.0, requires_grad=True) * 2)
    assert table.priorities(batch.ids[0, 2:]).tolist() == [4, 1, 1, 1]


def test_priority_on_steps_that_cannot_anchor_a_window_never_stalls(store):
    table, anchors = store.table("replay", alpha=1), np.arange(100_000) % 1000 == 0
    table.extend(numbered(100_000), priorities=np.where(anchors, 1e-30, 1e30))
    assert set(table.sample_sequences(5000, 10, stride=1000).ids[:, 0]) == set(np.flatnonzero(anchors))
    table.set_priorities(np.flatnonzero(anchors), np.zeros(100))
    with pytest.raises(stepwell.NotEnoughData, match="a priority above 0"):
        table.sample_sequences(1, 10, stride=1000)


def test_with_nothing_to_draw_the_error_says_why(store, table):
    with pytest.raises(stepwell.NotEnoughData, match="is empty"):
        store.table("empty", alpha=1).sample(1)
    with pytest.raises(stepwell.NotEnoughData, match=r"window of 0 \+ 5001"):
        table.sample_sequences(1, 5001)
    table.set_priorities(table.ids, np.zeros(5000))
    with pytest.raises(stepwell.NotEnoughData, match="have priority 0"):
        table.sample(1)


def test_an_update_with_one_bad_field_changes_none(store):
    state = stepwell.Field(2, "uint8", mutable=True)
    table = store.table("replay", fields={"h": state, "c": state})
    table.add({"h": [1, 1], "c": [1, 1], "x": 1})
    for values in ({"h": [[2, 2]], "x": [2]}, {"h": [[2, 2]], "c": [[2, 300]]}, {"h": [[2, 2], [2, 2]]}):
        with pytest.raises(stepwell.FieldError):
            table.update([0], values)
    assert table.get(0)["h"].tolist() == [1, 1]
    assert table.update(table.get([0], length=3).ids, {"c": np.full((1, 3, 2), 7)}) == 2
    assert (table.get(0)["h"].tolist(), table.get(0)["c"].tolist()) == ([1, 1], [7, 7])


def test_an_update_of_windows_says_which_shape_it_needs(store):
    table = store.table("states", fields={"state": stepwell.Field(8, "float32", mutable=True)})
    table.add_episode({"state": np.zeros((6, 8))})
    windows = table.sample_sequences(3, 5, first_only="state")
    with pytest.raises(stepwell.FieldError, match=r"each of \(3, 5\) ids.* \(3, 5, 8\), got float32 \(3, 8\)"):
        table.update(windows, {"state": windows["state"]})
