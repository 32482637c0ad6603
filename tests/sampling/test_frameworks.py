"""A batch's attributes go wherever its fields go: through collation, pickles, copies and tree maps."""

import copy
import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest
import torch
from sampling.datasets import Windows
from support.steps import numbered
from torch.utils import _pytree
from torch.utils.data import DataLoader, default_collate
from torch.utils.data._utils import pin_memory

import stepwell

ATTRIBUTES = ("ids", "episode", "t", "weights", "discount", "mask", "is_first", "is_last", "source")


@pytest.fixture
def table(store):
    table = store.table("replay", alpha=1)
    table.extend(numbered(12, terminated=[4, 11]) | {"inner": {"x": np.arange(12)}}, priorities=np.arange(1.0, 13))
    return table


def assert_same_attributes(got, wanted):
    for name in ATTRIBUTES:
        value = getattr(wanted, name)
        assert getattr(got, name) is None if value is None else np.array_equal(getattr(got, name), value), name


@pytest.mark.filterwarnings("ignore:.*(pin_memory|fork)")
@pytest.mark.parametrize("method", [None, "fork", "spawn"])
def test_a_data_loader_stacks_the_attributes_of_every_row(table, method):
    workers = {"num_workers": 1, "multiprocessing_context": method} if method else {}
    loader = DataLoader(Windows(table), batch_size=6, pin_memory=True, **workers)
    for start, batch in zip((0, 6), loader, strict=True):
        wanted = table.get(range(start, start + 6), length=3)
        assert_same_attributes(batch, wanted)
        assert np.array_equal(batch["inner/x"], wanted["inner/x"]) and not wanted.mask.all()


def test_pinning_keeps_the_attributes(table, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *device: tensor.clone())
    batch = default_collate([table.get(id, length=3) for id in (3, 4)])
    assert_same_attributes(pin_memory.pin_memory(batch), batch)


def test_collated_draws_go_back_to_their_table(table):
    batch = default_collate([table.sample(1, gamma=0.5) for _ in range(40)])
    assert torch.equal(batch.discount, 0.5 * ~batch["terminated"])
    table.set_priorities(batch, batch.ids.ravel() + 100)
    assert (table.priorities(batch) == batch.ids.numpy() + 100).all()


def test_batches_that_were_read_before_torch_was_imported_are_stacked_too():
    script = """
import stepwell
table = stepwell.open().table("replay")
table.extend({"x": [1, 2, 3]})
rows = [table.get(id, length=2) for id in range(3)]
from torch.utils.data import default_collate
print(default_collate(rows).mask.tolist())
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output == "[[True, True], [True, True], [True, False]]\n"


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, stepwell.Batch.copy, lambda batch: pickle.loads(pickle.dumps(batch))]
)
def test_a_copy_has_the_attributes_and_knows_its_table_and_its_anchors(store, table, duplicate):
    batch = table.sample_sequences(5, 2, burn_in=1)
    assert_same_attributes(twin := duplicate(batch), batch)
    assert np.array_equal(table.priorities(twin), batch.ids[:, 1] + 1)
    (other := store.table("other", alpha=1)).extend(numbered(12))
    with pytest.raises(stepwell.StepwellError, match="didn't draw this batch"):
        other.set_priorities(twin, np.ones(5))


@pytest.mark.parametrize("tree_map", [_pytree.tree_map, jax.tree_util.tree_map], ids=["torch", "jax"])
def test_a_tree_map_picks_the_same_rows_of_fields_and_attributes(table, tree_map):
    picked = tree_map(lambda leaf: leaf[np.array([4, 1])], table.get(range(6), length=3))
    assert_same_attributes(picked, table.get([4, 1], length=3))
    assert np.array_equal(picked["obs"], picked.ids * picked.mask)


@pytest.mark.parametrize("through", [jax.device_put, jax.jit(lambda batch: batch)], ids=["device_put", "jit"])
def test_ids_past_32_bits_come_through_jax(table, through):
    batch = table.get([3, 4], length=2)
    batch.ids = np.where(batch.mask, batch.ids + 2**40, -1)
    assert through(batch.jax()).ids.tolist() == [[2**40 + 3, 2**40 + 4], [2**40 + 4, -1]]


def test_a_flat_name_is_in_a_batch(table):
    batch = table.sample(2)
    assert "inner/x" in batch and batch.get("inner/x") is batch["inner"]["x"]
    assert not any(name in batch for name in ("inner/y", "obs/x", 3))


def test_a_batch_of_tensors_overwrites_nothing_in_another_table(store):
    one, other = (store.table(name, fields={"h": stepwell.Field((), int, mutable=True)}) for name in "ab")
    for table in (one, other):
        table.extend({"h": [1, 2]})
    batch = one.get([0, 1]).torch()
    with pytest.raises(stepwell.StepwellError, match="didn't draw this batch"):
        other.update(batch, {"h": [8, 9]})
    assert one.update(batch, {"h": [8, 9]}) == 0
    assert other.get([0, 1])["h"].tolist() == [1, 2]
