"""Beside SheepRL's own buffers."""

import copy
import gc
import warnings

import numpy as np
import pytest
import torch
from integrations.sheeprl_steps import assert_equal, sample, steps
from sheeprl import data as stock

import stepwell
from stepwell.integrations import sheeprl as ours

RINGS = ["ReplayBuffer", "SequentialReplayBuffer"]
DRAWS = [{}, {"sample_next_obs": True}, {"online": True, "n_samples": 3}, {"online": True, "sample_next_obs": True}]


def assert_same_samples(buffer, model):
    for options in DRAWS:
        assert_equal(sample(buffer, **options), sample(model, **options))
    np.random.seed(0)
    got = buffer.sample_tensors(2, sequence_length=2, dtype=torch.float32)
    np.random.seed(0)
    assert_equal(got, model.sample_tensors(2, sequence_length=2, dtype=torch.float32))


@pytest.mark.parametrize("name", RINGS)
@pytest.mark.parametrize("n_envs", [1, 3])
def test_a_ring_has_the_same_rows_and_samples(name, n_envs):
    model, buffer = (getattr(module, name)(11, n_envs, obs_keys=("rgb",), seed=5) for module in (stock, ours))
    rng = np.random.default_rng(0)
    assert (buffer.empty, dict(buffer.buffer), isinstance(buffer, type(model))) == (True, {}, True)
    for turn, count in enumerate([5, 1, 1, 4, 30, 1, 7]):
        data = steps(rng, count, n_envs, flags=bool if turn else float)
        model.add(data), buffer.add(data, validate_args=turn % 2)
        assert (buffer._pos, buffer.full, len(buffer), buffer.empty) == (model._pos, model.full, 11, False)
        rows = slice(None if model.full else model._pos)
        assert_equal({key: buffer[key][rows] for key in buffer.buffer}, {key: model[key][rows] for key in data})
        assert_same_samples(buffer, model)
    assert_equal(buffer.to_tensor(), model.to_tensor())


@pytest.mark.parametrize("name", RINGS)
def test_any_key_can_be_edited_replaced_or_added(name):
    model, buffer = (getattr(module, name)(6, 2, obs_keys=("rgb",), seed=5) for module in (stock, ours))
    rng = np.random.default_rng(0)
    first, later = steps(rng, 8, 2), steps(rng, 2, 2) | {"extra": np.ones((2, 1, 3))}
    for each in (model, buffer):
        each.add(first)
        each["truncated"][(each._pos - 1) % 6, :] = 1
        each["rgb"][[4, 0], 1] = 7
        each["rewards"] = np.arange(12, dtype=np.int16).reshape(6, 2, 1)
        each["extra"] = np.roll(np.repeat(each["terminated"], 3, -1), 1, axis=0)
        each.add(later)
    assert buffer["unknown"] is None
    assert_equal(buffer.to_tensor(), model.to_tensor())
    assert_same_samples(buffer, model)


@pytest.mark.parametrize("name", RINGS)
def test_independent_envs_have_the_same_rows_and_samples_in_one_store(name, tmp_path):
    options = {"obs_keys": ("rgb",), "buffer_cls": getattr(stock, name), "seed": 5}
    model = stock.EnvIndependentReplayBuffer(9, 3, **options)
    buffer = ours.EnvIndependentReplayBuffer(9, 3, memmap=True, memmap_dir=tmp_path, **options)
    rng = np.random.default_rng(0)
    for count, envs in [(5, None), (1, [2]), (3, [2, 0]), (4, None), (1, np.array([1]))]:
        data = steps(rng, count, 3 if envs is None else len(envs))
        model.add(data, envs), buffer.add(data, envs)
        assert (buffer.full, [b._pos for b in buffer.buffer]) == (model.full, [b._pos for b in model.buffer])
        assert_same_samples(buffer, model)
    assert [path.name for path in tmp_path.iterdir()] == ["buffers.stepwell"]


@pytest.mark.filterwarnings("ignore:Skipping the episodes")
@pytest.mark.parametrize("prioritize_ends", [False, True])
def test_the_same_episodes_are_kept_and_sampled(prioritize_ends):
    model, buffer = (module.EpisodeBuffer(40, 3, 3, ("rgb",), prioritize_ends) for module in (stock, ours))
    rng = np.random.default_rng(0)
    for turn in range(80):
        envs = [None, [2, 0], None][turn % 3]
        data = steps(rng, rng.choice([1, 1, 25]) if turn else 25, 3 if envs is None else 2, bool if turn else float)
        model.add(copy.deepcopy(data), envs), buffer.add(data, envs, validate_args=turn % 2)
        data["rgb"][:] = 0
        assert (len(buffer), buffer.full, len(buffer.buffer)) == (len(model), model.full, len(model.buffer))
        for got, wanted in zip(buffer.buffer, model.buffer, strict=True):
            assert_equal(got, wanted)
        assert_same_samples(buffer, model)


def test_a_buffer_can_be_added_to_another():
    source, data = ours.ReplayBuffer(6, 2), steps(np.random.default_rng(0), 6, 2)
    source.add({key: torch.as_tensor(array) for key, array in data.items()})
    target = ours.SequentialReplayBuffer(6, 2)
    target.add(source, validate_args=True)
    assert_equal(target.to_tensor(), data)


def test_rows_that_a_power_loss_took_are_never_sampled():
    buffer = ours.SequentialReplayBuffer(10, 2)
    buffer.add({"n": np.arange(15).reshape(-1, 1, 1)})
    buffer._ring.table.discard(before=2 * 9)
    assert set(buffer.sample(500, sequence_length=3)["n"][0, 0].ravel()) == {9, 10, 11, 12}


def without(data, key):
    return {name: array for name, array in data.items() if name != key}


BAD_ADDS = {
    "keys": lambda data: without(data, "rgb"),
    "'rgb'": lambda data: data | {"rgb": data["rgb"][:, :, :2]},
    "'rewards': expected numbers": lambda data: data | {"rewards": None},
    "expected a dict": lambda data: [data],
}


@pytest.mark.parametrize("name", ours.__all__)
@pytest.mark.parametrize("words", BAD_ADDS)
@pytest.mark.parametrize("ends", [0, 1])
def test_a_bad_add_is_refused_by_name_and_changes_nothing(name, words, ends):
    rng, sizes = np.random.default_rng(0), (20, 1, 2) if name == "EpisodeBuffer" else (20, 2)
    model, buffer = (getattr(module, name)(*sizes) for module in (stock, ours))
    first, last = steps(rng, 3, 2, ends=0), steps(rng, 1, 2, ends=1)
    buffer.add(first)
    with pytest.raises(stepwell.StepwellError, match=words):
        buffer.add(BAD_ADDS[words](steps(rng, 1, 2, ends=ends)))
    buffer.add(last), model.add(first), model.add(last)
    got, wanted = (each.sample(500)["rewards"] for each in (buffer, model))
    assert len(set(got.flat)) == 8
    assert set(got.flat) == set(wanted.flat)


def test_a_full_disk_refuses_the_add_and_keeps_the_open_episodes(path):
    rng = np.random.default_rng(0)
    with stepwell.open(path, disk="400kB") as store:
        buffer = ours.EpisodeBuffer(10_000, 1, 2, store=store)
        with pytest.raises(stepwell.StoreFull):
            for count in range(10_000):  # noqa: B007
                buffer.add(steps(rng, 4, 2, ends=0)), buffer.add(last := steps(rng, 1, 2, ends=1))
        assert len(buffer) == 10 * count > 0
        with stepwell.open(path, disk="1MB"):
            buffer.add(last)
        assert [len(episode["rgb"]) for episode in buffer.buffer] == [5] * (2 * count + 2)


def test_what_is_not_supported_is_named():
    with pytest.raises(NotImplementedError, match="buffer_cls"):
        ours.EnvIndependentReplayBuffer(4, buffer_cls=type("Mine", (stock.ReplayBuffer,), {}))
    with pytest.raises(NotImplementedError, match="_pos"):
        ours.ReplayBuffer(4)._pos = 2
    with pytest.warns(UserWarning, match="no option 'colour'"):
        ours.ReplayBuffer(4, colour=1)
    with pytest.raises(stepwell.StepwellError, match="No sample has been added") as error:
        ours.ReplayBuffer(4).sample(1)
    assert isinstance(error.value, ValueError)


def test_a_constructor_that_fails_halfway_gives_one_error_and_leaves_no_table(path):
    with stepwell.open(path, ram="4MB") as store, warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(stepwell.StepwellError, match="The minimum is ram="):
            ours.EnvIndependentReplayBuffer(10, 5_000, store=store)
        gc.collect()
        assert len(store.tables) == 0


def test_episodes_that_a_full_disk_refuses_change_nothing():
    with stepwell.open(disk="1MB") as store:
        buffer, rng = ours.EpisodeBuffer(10_000, 1, 2, store=store), np.random.default_rng(0)
        with pytest.raises(stepwell.StoreFull):
            while True:
                before = len(buffer), len(buffer.buffer), [len(chunks) for chunks in buffer._open_episodes]
                buffer.add(steps(rng, 100, 2))
        assert (len(buffer), len(buffer.buffer), [len(chunks) for chunks in buffer._open_episodes]) == before
        assert before[0] and sum(map(len, next(iter(store.tables.values())).episodes())) == before[0]
