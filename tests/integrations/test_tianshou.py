"""Tianshou's buffers beside ours: the same calls give the same results, dtypes included."""

import pickle
import threading

import h5py
import numpy as np
import pytest
import torch
from integrations.tianshou_steps import (
    KINDS,
    SIZE,
    assert_alike,
    assert_same,
    feed,
    make,
    pair,
    run_without_numba,
    steps,
)
from tianshou import data as stock
from tianshou.data import Batch

import stepwell
from stepwell.integrations import tianshou

run_without_numba()

OPTIONS = {
    "plain": {},
    "stacked": {"stack_num": 3, "sample_avail": True, "random_seed": 7},
    "atari": {"stack_num": 4, "ignore_obs_next": True, "save_only_last_obs": True},
}
every_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@every_kind
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_it_gives_what_the_stock_buffer_does(kind, options, rng):
    ours, theirs = both = pair(kind, **options)
    assert isinstance(ours, type(theirs))
    for turn in range(5):
        feed(both, rng, 12, late=turn > 1)
        assert_alike(ours, theirs)
        assert ours.hasnull() == theirs.hasnull() == (turn > 1)
        assert_same(ours.get([0, 1], "obs", stack_num=2), theirs.get([0, 1], "obs", stack_num=2))
        if "Prioritized" in kind:
            indices, errors = rng.choice(theirs.sample_indices(0), 8), torch.tensor(rng.normal(size=8)).float()
            for buffer in both:
                buffer.update_weight(indices, errors)


@pytest.mark.parametrize("keep_statistics", [False, True])
def test_a_reset_starts_again_at_the_first_slots(keep_statistics, rng):
    both = pair("VectorReplayBuffer")
    for _ in range(3):
        feed(both, rng, 20)
        assert_alike(*both)
        for buffer in both:
            buffer.reset(keep_statistics)
        assert len(both[0]) == len(both[0][:]) == 0


def test_a_step_needs_no_first_axis_and_may_hold_any_objects():
    both = pair("ReplayBuffer")
    for t in range(4):
        info = {"a/b": t, "": None, "words": np.array(["x" * 100 * t, None]), "set": {t}}
        step = Batch(obs="north" * t, act=[t, 0.5], rew=[t, 1], terminated=t == 2, truncated=0, info=info, mine=t)
        assert_same(*(buffer.add(step) for buffer in both))
    assert_same(both[0][:], both[1][:])
    assert_same(both[0].info.words, both[1].info.words)


def test_edits_go_through_to_the_tables(store, rng):
    ours, theirs = make(tianshou, KINDS[1], store=store, name="replay"), make(stock, KINDS[1])
    feed([ours, theirs], rng, 30, late=True)
    for buffer in ours, theirs:
        buffer.rew[3:25] = buffer.rew[3:25] * 2
        np.clip(buffer.rew, 0.2, 1.5, out=buffer.rew)
        buffer.obs.pixels[[28, 2], 0] = 7
        buffer.buffers[1].act[4] = 99
        buffer.info["level name"][11] = "sea" * 500
        buffer.set_array_at_key(np.array([1.0, 2.0]), "returns", np.array([5, 21]))
        buffer.set_array_at_key(np.arange(SIZE), "rank")
    assert_alike(ours, theirs)
    assert_same(make(tianshou, KINDS[1], store=store, name="replay")[:], theirs[:])
    with pytest.raises(ValueError, match="read-only"):
        ours.rew[:5][0] = 1


def test_assignments_to_meta_work_as_in_offline_and_multi_agent_code():
    both = pair("ReplayBuffer")
    for t in range(SIZE + 4):
        for buffer in both:
            buffer.add(Batch(obs=np.full(2, t, np.float32), act=t, rew=[t, -t], terminated=t % 7 == 0, truncated=0))
    saved = [buffer.rew for buffer in both]
    for buffer, rewards in zip(both, saved, strict=True):
        buffer._meta["obs"] = (buffer.obs - np.ones(2)) / 3
        buffer._meta = Batch(**buffer._meta.__dict__, calibration_returns=np.arange(SIZE) / 2)
        buffer._meta.rew = Batch()
        buffer._meta.rew = rewards[:, 1]
    assert_alike(*both)
    for buffer, rewards in zip(both, saved, strict=True):
        buffer._meta.rew = rewards
    assert_alike(*both)


def test_hasnull_reads_no_steps_and_follows_edits_and_eviction(rng, monkeypatch):
    buffer = make(tianshou, "ReplayBuffer")
    feed([buffer], rng, 5)
    with monkeypatch.context() as patch:
        patch.setattr(type(buffer._arrays.steps), "read", None)
        assert not buffer.hasnull()
    buffer.obs.state[2, 0, 0] = np.nan
    assert buffer.hasnull() and pickle.loads(pickle.dumps(buffer)).hasnull()
    buffer.obs.state[2] = 0
    assert not buffer.hasnull()
    (step := steps(rng, 1)).rew[0] = np.nan
    buffer.add(step, [0])
    feed([buffer], rng, SIZE - 1)
    assert buffer.hasnull()
    feed([buffer], rng, 1)
    assert not buffer.hasnull()


@pytest.mark.parametrize("kind", KINDS[::2])
def test_update_copies_from_either_kind_of_buffer(kind, rng):
    sources, both = pair("VectorReplayBuffer"), pair(kind)
    feed(sources, rng, 9, late=True)
    for order in sources, sources[::-1]:
        assert_same(both[0].update(order[1]), both[1].update(order[0]))
        assert_alike(*both)


def test_from_data_reads_hdf5_datasets(tmp_path, rng):
    batch = steps(rng, 9)
    arrays = [batch.obs.state, batch.act, batch.rew, batch.terminated, batch.truncated, batch.terminated]
    with h5py.File(tmp_path / "data.hdf5", "w") as file:
        datasets = [file.create_dataset(str(n), data=each) for n, each in enumerate([*arrays, batch.obs_next.state])]
        assert_same(tianshou.ReplayBuffer.from_data(*datasets)[:], stock.ReplayBuffer.from_data(*datasets)[:])


def test_after_from_data_the_last_row_is_the_newest_step():
    rows, never = np.arange(4), np.zeros(4, bool)
    ours, theirs = (
        each.ReplayBuffer.from_data(rows, rows, rows, never, never, never, rows) for each in (tianshou, stock)
    )
    assert (ours.next(rows).tolist(), ours.prev(rows).tolist()) == ([1, 2, 3, 3], [0, 0, 1, 2])
    assert (theirs.next(rows).tolist(), theirs.prev(rows).tolist()) == ([0, 2, 3, 0], [3, 1, 1, 2])


@every_kind
def test_a_checkpoint_goes_on_as_if_there_had_been_none(kind, tmp_path, rng):
    ours, theirs = both = pair(kind, stack_num=2)
    feed(both, rng, 35, late=True)
    assert_alike(ours, theirs)
    ours.save_hdf5(tmp_path / "ours.hdf5", compression="lzf")
    theirs.save_hdf5(str(tmp_path / "theirs.hdf5"))
    assert_same(type(theirs).load_hdf5(str(tmp_path / "ours.hdf5"))[:], theirs[:])
    copies = [pickle.loads(pickle.dumps(ours)), *(ours.load_hdf5(tmp_path / f"{n}.hdf5") for n in ("ours", "theirs"))]
    feed([theirs, *copies], rng, 5, late=True)
    np.random.seed(0)
    expected = theirs.sample(16)
    for buffer in copies:
        np.random.seed(0)
        assert_same(buffer.sample(16), expected)


def test_a_pickle_names_no_private_module(rng):
    feed([buffer := make(tianshou, KINDS[3])], rng, 3)
    assert b"tianshou._" not in pickle.dumps(buffer) + pickle.dumps([buffer._meta, buffer.rew, buffer.act])


def running(t):
    return Batch(obs=[t], act=[0], rew=[1.0], terminated=[False], truncated=[False])


def test_a_resumed_buffer_keeps_priorities_and_joins_no_episode_across_runs(store):
    def resume():
        options = {"alpha": 0.5, "beta": 1, "stack_num": 2, "ignore_obs_next": True}
        return tianshou.PrioritizedVectorReplayBuffer(10, 2, store=store, name="replay", **options)

    for run in range(2):
        buffer = resume()
        for t in range(3):
            buffer.add(running(10 * run + t), [1])
        buffer.update_weight(np.array([7]), np.array([9.0 + run * 7]))
    for each in buffer, resume(), pickle.loads(pickle.dumps(buffer)):
        assert each[:].obs.tolist() == [[1, 1], [1, 2], [10, 10], [10, 11], [11, 12]]
        assert each[:].obs_next[:, 1].tolist() == [2, 2, 11, 12, 12]
        assert each.unfinished_index().tolist() == [5, 7] and not each.done.any()
        assert each.weight[each.sample_indices(0)] == pytest.approx([1, 4, 3, 3, 3])


@pytest.mark.parametrize("kind", KINDS[1:3])
def test_it_draws_among_the_steps_that_a_power_loss_left(kind, store):
    buffer = make(tianshou, kind, store=store, name="replay", stack_num=2)
    for t in range(8):
        buffer.add(running(t), [0])
    next(iter(store.tables.values())).discard(before=5)
    buffer = make(tianshou, kind, store=store, name="replay", stack_num=2)
    assert np.unique(buffer.sample(200)[0].obs, axis=0).tolist() == buffer[:].obs.tolist() == [[5, 5], [5, 6], [6, 7]]
    with pytest.raises(KeyError, match="lost"):
        buffer[0]


def test_two_buffers_of_one_name_lose_no_step(store):
    both = [tianshou.ReplayBuffer(5, store=store, name="replay") for _ in range(2)]
    assert [both[t % 2].add(running(t), [0])[0].item() for t in range(4)] == [0, 1, 2, 3]
    assert both[1][:].obs.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "change", [{"buffer_num": 4, "total_size": 20}, {"ignore_obs_next": True}, {"save_only_last_obs": True}]
)
def test_other_arguments_cannot_resume_a_name(change, store):
    arguments = {"total_size": 10, "buffer_num": 2, "store": store, "name": "replay"}
    tianshou.VectorReplayBuffer(**arguments)
    with pytest.raises(ValueError, match=f"can't resume.*{next(iter(change))}"):
        tianshou.VectorReplayBuffer(**arguments | change)
    with pytest.raises(ValueError, match="can't resume"):
        tianshou.ReplayBuffer(5, store=store, name="replay")
    assert len(store.tables) == 2


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"act": np.zeros((3, 2))}, "'act': expected int64"),
        ({"rew": np.zeros(2)}, "'rew': expected one for each of 3 envs"),
        ({"obs": np.zeros(3)}, "'obs' can't be both"),
        ({"info": Batch(new=np.zeros(3), lives=np.array(["many"] * 3))}, "'info.lives': expected int64"),
        ({"info": Batch(call=np.array([threading.Lock()] * 3))}, "'info.call'.*pickle"),
    ],
)
def test_a_bad_step_is_refused_by_name_and_changes_nothing(change, words, rng):
    feed(both := pair("VectorReplayBuffer"), rng, 5)
    with pytest.raises(stepwell.FieldError, match=words):
        both[0].add(Batch(vars(steps(rng, 3)) | change))
    feed(both, rng, 5)
    assert_alike(*both)


def test_a_first_step_that_the_disk_refuses_fixes_no_keys(path, rng):
    with stepwell.open(path, disk="1MB") as store:
        ours, theirs = make(tianshou, KINDS[1], store=store), make(stock, KINDS[1])
        with pytest.raises(stepwell.StoreFull):
            ours.add(Batch(vars(steps(rng, 3)) | {"obs": rng.random((3, 50_000))}))
        feed([ours, theirs], rng, 5)
        assert_alike(ours, theirs)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda buffer: buffer.dropnull(), "dropnull"),
        (lambda buffer: buffer.update(buffer), "update"),
        (lambda buffer: buffer.buffers[0].reset(), "one env's part"),
        (lambda buffer: buffer._meta.pop("act"), "remove the key 'act'"),
        (lambda buffer: setattr(buffer._meta, "act", np.zeros((SIZE, 2))), "shape or dtype of key 'act'"),
        (lambda _: stock.CachedReplayBuffer(tianshou.ReplayBuffer(5), 2, 5), "CachedReplayBuffer"),
        (lambda _: tianshou.ReplayBuffer(2).set_batch(Batch(obs=[1, 2])), "from_data"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(call, words, rng):
    feed([buffer := make(tianshou, "VectorReplayBuffer")], rng, 3)
    with pytest.raises(NotImplementedError, match=words):
        call(buffer)
