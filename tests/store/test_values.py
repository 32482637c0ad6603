"""What goes in comes back, and nothing is shared with the caller."""

import gc
import weakref

import numpy as np
import pytest
import torch
from support.steps import assert_same, numbered, row

import stepwell
from stepwell import Field

RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.integers(0, 256, shape, np.uint8)


VALUES = {
    "float16": np.float16([0.1, 65504, -0.0]),
    "bool": True,
    "past 2**53": 2**53 + 1,
    "uint64": np.uint64(2**64 - 1),
    "nan": float("nan"),
    "nan with a payload": np.uint32([0x7FC12345, 0xFF800001]).view(np.float32),
    "complex": np.complex64([1 + 2j]),
    "channels first": noise(2, 64, 64),
    "channels last": noise(64, 64, 3),
    "empty": noise(0),
    "odd length": noise(1001),
    "a megabyte": noise(1024, 1025),
    "fortran order": np.asfortranarray(noise(30, 20)),
    "negative strides": noise(40, 30)[::-1, ::-2],
    "broadcast": np.broadcast_to(noise(30), (20, 30)),
    "list": [[1, 2], [3, 4]],
}


@pytest.mark.parametrize("value", VALUES.values(), ids=VALUES)
def test_values_come_back_bit_for_bit(path, value):
    array = np.asarray(value)
    with stepwell.open(path, ram="64MB") as store:
        table = store.table("replay")
        for _ in range(2):
            table.add({"obs": value, "next_obs": value, "alone": value})
        table.extend(dict.fromkeys(table.fields, np.stack([array] * 2, -1).transpose(-1, *range(array.ndim))))
    with stepwell.open(path) as store:
        batch = store.tables["replay"].get(range(4))
    assert_same(batch, dict.fromkeys(batch, np.stack([array] * 4)))


def test_python_numbers_get_the_stated_dtypes(store):
    table = store.table("replay")
    table.add({"reward": 0, "flag": False, "count": 1, "value": 0.1})
    table.add({"reward": 0.5, "flag": 1, "count": 2.0, "value": 3})
    expected = {"reward": np.float32([0, 0.5]), "flag": [False, True], "count": [1, 2], "value": [0.1, 3]}
    assert_same(table.get([0, 1]), expected)


def test_later_floats_round_and_other_spellings_work(store):
    table = store.table("replay", fields={"x": Field(2, "float32")})
    spellings = ([0.1, 2], (0.1, 2), np.array([0.1, 2]), np.array([0.1, 2], ">f4"), torch.tensor([0.1, 2]))
    for value in spellings:
        table.add({"x": value})
    assert_same(table.get(torch.arange(5)), {"x": np.float32([[0.1, 2]] * 5)})


def test_nested_fields_keep_their_nesting(store):
    table = store.table("replay")
    table.add({"obs": {"arm": {"angle": 1.0}, "grip": 2}, "action": 3})
    table.add({"obs/arm/angle": 4.0, "obs": {"grip": 5}, "action": 6})
    assert table.get(1) == {"obs": {"arm": {"angle": 4.0}, "grip": 5}, "action": 6}
    assert table.get(0, fields="obs/arm") == {"obs": {"arm": {"angle": 1.0}}}
    assert table.get([0, 1])["obs/grip"].tolist() == [2, 5]


def test_ragged_text_and_bytes_come_back_as_lists(store):
    table = store.table("replay", fields={"points": Field((None, 2), "int8")})
    texts, blobs = ["", "nul\0 ☃ \ud800", "x" * 200_000], [b"\0\0", b"", bytes(noise(100_000))]
    points = [np.int8([[1, 2]]), np.empty((0, 2), np.int8), np.ones((70_000, 2), np.int8)]
    table.add({"text": texts[0], "blob": blobs[0], "points": [[1, 2]]})
    table.extend({"text": texts[1:], "blob": blobs[1:], "points": points[1:]})
    batch = table.get([0, 1, 2])
    assert (batch["text"], batch["blob"]) == (texts, blobs)
    assert_same(dict(enumerate(batch["points"])), dict(enumerate(points)))
    assert table.get(1, length=3)["text"] == [*texts[1:], ""]


@pytest.mark.parametrize("size", [4, 30_000])
def test_neither_the_store_nor_a_held_batch_follows_the_callers_array(store, size):
    table, obs = store.table("replay", capacity=50), np.zeros(size, np.uint8)
    step = {"obs": obs}
    table.add(step)
    held, view = table.sample(8), table.sample(8)["obs"][2:, ::2]
    for number in range(1, 101):
        obs[:] = number
        table.add(step)
        table.sample(8)["obs"][:] = 255
    assert (np.arange(51, 101) == table.get(table.ids)["obs"].T).all()
    store.close()
    assert not held["obs"].any()
    assert not view.any()


def test_added_tensors_and_views_are_freed(store):
    table = store.table("replay")
    for _ in range(2):
        weights, large = torch.ones(300, requires_grad=True), np.zeros(100_000_000, np.uint8)
        tensor = weights * 2
        table.add({"tensor": tensor, "view": large[:300]})
        references = [weakref.ref(value) for value in (weights, tensor, large)]
        del weights, tensor, large
        gc.collect()
        assert [reference() for reference in references] == [None] * 3
    assert (table.get(1)["tensor"] == 2).all()


def test_masked_rows_are_skipped(store):
    table = store.table("replay")
    assert table.add_batch(numbered(3), mask=[True, False, True]).tolist() == [0, -1, 1]
    assert table.add_batch(numbered(3), mask=np.zeros(3, bool)).tolist() == [-1] * 3
    assert table.extend(numbered(0)).tolist() == []
    assert_same(table.get(table.ids), row(numbered(3), [0, 2]))


def test_torch_batches_keep_ids_and_text(store):
    table = store.table("replay")
    table.extend(numbered(1) | {"deep": {"note": ["hi"], "x": [[1, 2]]}})
    batch = table.sample(2, gamma=0.5).torch("cpu")
    assert batch["deep"]["note"] == ["hi", "hi"]
    assert isinstance(batch.ids, np.ndarray)
    assert torch.equal(batch["deep/x"], torch.tensor([[1, 2], [1, 2]]))
    assert torch.equal(batch.discount * batch.weights, torch.tensor([0.5, 0.5]))


def test_a_jax_batch_passes_through_jit(store):
    import jax

    table = store.table("replay")
    table.extend(numbered(3, terminated=[2]))
    batch = table.get([1], length=3).jax()
    assert isinstance(batch["obs"], jax.Array)
    assert isinstance(batch.ids, np.ndarray)
    assert jax.jit(lambda batch: ((batch["reward"] + 1) * batch.mask).sum())(batch) == 5
    assert jax.tree.map(lambda leaf: leaf[0], batch).t.tolist() == [1, 2, -1]


def test_jax_refuses_to_wrap_large_ints(store):
    table = store.table("replay")
    table.add({"x": 2**40})
    with pytest.raises(stepwell.FieldError, match="jax_enable_x64"):
        table.sample(1).jax()
