"""Beside cpprb itself."""

import copy
import itertools
import pickle
import subprocess
import sys

import cpprb
import numpy as np
import pytest
import torch
from support.steps import assert_same

import stepwell
from stepwell.integrations import cpprb as ours

FIELDS = {"obs": {"shape": (8, 8, 4), "dtype": np.uint8}, "act": {"dtype": int}, "rew": {"shape": 2}, "done": {}}
SHORT_FORM = {"next_of": "obs", "stack_compress": "obs"}


def both(name, size, fields=FIELDS, **options):
    return [getattr(module, name)(size, copy.deepcopy(fields), **options) for module in (cpprb, ours)]


def episode(rng, length, done=True):
    frames = rng.integers(256, size=(length + 4, 8, 8), dtype=np.uint8)
    stacks = np.lib.stride_tricks.sliding_window_view(frames, 4, axis=0)
    numbers = {"act": rng.normal(size=length) * 9, "rew": rng.normal(size=(length, 2))}
    return {"obs": stacks[:-1], "next_obs": stacks[1:], **numbers, "done": (np.arange(length) == length - 1) & done}


def pieces(steps, size):
    return [
        {name: column[at : at + size] for name, column in steps.items()} for at in range(0, len(steps["done"]), size)
    ]


def assert_equal(got, wanted):
    assert got.keys() == wanted.keys()
    assert_same(got, wanted)


def seeded(call, *args):
    np.random.seed(0)
    return call(*args)


@pytest.mark.parametrize("name", ours.__all__)
@pytest.mark.parametrize("at_once", [1, 3])
def test_the_same_adds_give_the_same_contents(name, at_once):
    (stock, buffer), rng = both(name, 17), np.random.default_rng(0)
    for turn in range(12):
        for steps in pieces(episode(rng, rng.integers(1, 9)), at_once):
            assert buffer.add(**steps) == stock.add(**steps)
        for call in ("clear" if turn == 8 else "is_Nstep", "get_stored_size", "get_next_index", "get_buffer_size"):
            assert getattr(buffer, call)() == getattr(stock, call)()
        assert_equal(buffer.get_all_transitions(), stock.get_all_transitions())
        assert_equal(seeded(buffer.get_all_transitions, True), seeded(stock.get_all_transitions, True))
        for slots in (0, [16, -1, 3], np.array([[1, 2], [5, 9]], np.uint64)) if turn < 8 else ():
            assert_equal(buffer._encode_sample(slots), stock._encode_sample(slots))
        if "Prioritized" not in name and turn != 8:
            assert_equal(seeded(buffer.sample, 32), seeded(stock.sample, 32))


def test_next_of_and_stack_compress_give_the_same_and_store_a_frame_once():
    (stock, buffer), rng = both("ReplayBuffer", 3_000, **SHORT_FORM), np.random.default_rng(0)
    for _ in range(20):
        for steps in pieces(episode(rng, 100), 1):
            stock.add(**steps), buffer.add(**steps)
        assert buffer.get_current_episode_len() == stock.get_current_episode_len()
        stock.on_episode_end(), buffer.on_episode_end()
    assert_equal(buffer.get_all_transitions(), stock.get_all_transitions())
    assert buffer._ring.table.usage().disk_bytes < 2_000 * (8 * 64) * 0.6


def test_one_successor_serves_many_steps_and_one_row_is_repeated():
    stock, buffer = both("ReplayBuffer", 8, {"rew": {}, "obs": {"shape": 2}}, next_of="obs")
    for each in (stock, buffer):
        each.add(rew=0.5, obs=np.arange(6), next_obs=[8, 9], ignored="anything")
    assert_equal(buffer.get_all_transitions(), stock.get_all_transitions())


@pytest.mark.parametrize(("size", "at_once", "done"), list(itertools.product([1, 3, 7], [1, 4], [True, False])))
@pytest.mark.parametrize("name", ["ReplayBuffer", "PrioritizedReplayBuffer"])
def test_nstep_windows_stop_at_either_ending(name, size, at_once, done):
    buffer = getattr(ours, name)(99, FIELDS, Nstep={"size": size, "gamma": 0.5, "rew": "rew"}, **SHORT_FORM)
    rng, rows = np.random.default_rng(0), []
    for length in (5, 1, 9):
        steps = episode(rng, length, done)
        for piece in pieces(steps, at_once):
            piece = {key: column.copy() for key, column in piece.items()}
            buffer.add(**piece)
            piece["obs"][:] = 0
        assert buffer.get_stored_size() == len(rows) + max(0, length - size + 1)
        buffer.on_episode_end()
        for t, last in ((t, min(t + size, length) - 1) for t in range(length)):
            total = sum(0.5 ** (k - t) * steps["rew"][k] for k in range(t, last + 1))
            rows.append((steps["obs"][t], total, steps["next_obs"][last], [steps["done"][last]]))
    got = buffer.get_all_transitions()
    for key, wanted in zip(("obs", "rew", "next_obs", "done"), zip(*rows, strict=True), strict=True):
        np.testing.assert_allclose(got[key], np.array(wanted, float), atol=1e-6, err_msg=key)


def test_nstep_is_cpprbs_away_from_an_episodes_end():
    nstep = {"size": 3, "gamma": 0.9, "rew": "rew", "next": "next_obs"}
    stock, buffer = both("ReplayBuffer", 16, FIELDS | {"next_obs": FIELDS["obs"]}, Nstep=nstep)
    for steps in pieces(episode(np.random.default_rng(0), 30, done=False), 1):
        assert buffer.add(**steps) == stock.add(**steps)
    got, wanted = buffer.get_all_transitions(), stock.get_all_transitions()
    np.testing.assert_allclose(got.pop("rew"), wanted.pop("rew"), atol=1e-6)
    assert_equal(got, wanted)


def test_a_done_stops_a_window_without_on_episode_end():
    buffer = ours.ReplayBuffer(9, {"rew": {}, "done": {}}, Nstep={"size": 3, "gamma": 1, "rew": "rew"})
    buffer.add(rew=[1, 2, 4, 8, 16], done=[0, 1, 0, 0, 0])
    assert_same(
        buffer.get_all_transitions(), {"rew": np.float32([[3], [2], [28]]), "done": np.float32([[1], [1], [0]])}
    )


@pytest.mark.parametrize("safe", [True, False])
@pytest.mark.parametrize("writer", [0, 1], ids=["cpprb", "ours"])
def test_files_go_both_ways(tmp_path, safe, writer):
    source, rng = both("ReplayBuffer", 40, **SHORT_FORM)[writer], np.random.default_rng(0)
    for length in (7, 2, 11):
        for steps in pieces(episode(rng, length), 1):
            source.add(**steps)
        source.on_episode_end()
    source.save_transitions(tmp_path / "steps", safe=safe)
    target = both("PrioritizedReplayBuffer", 40, FIELDS | {"next_obs": FIELDS["obs"]})[1 - writer]
    target.load_transitions(tmp_path / "steps.npz")
    assert_equal(target.get_all_transitions(), source.get_all_transitions())


def test_a_wrong_file_is_refused(tmp_path):
    buffer, path = ours.ReplayBuffer(4, {"done": {}}), tmp_path / "steps.npz"
    with pytest.raises(FileNotFoundError):
        buffer.load_transitions(path)
    ours.ReplayBuffer(4, {"done": {}}, Nstep={"size": 2}).save_transitions(path)
    with pytest.raises(ValueError, match="only the file has Nstep"):
        buffer.load_transitions(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(stepwell.StepwellError, match="isn't a whole file"):
        buffer.load_transitions(path)


def test_a_name_resumes_and_a_pickle_copies(path):
    options = {"store": path, "name": "replay", "Nstep": {"size": 2}}
    ours.PrioritizedReplayBuffer(4, {"done": {}}, **options).add(done=[0] * 6, priorities=[3] * 6)
    buffer = ours.PrioritizedReplayBuffer(4, {"done": {}}, **options)
    twin = pickle.loads(pickle.dumps(buffer))
    buffer.clear()
    assert (twin.get_next_index(), twin.get_max_priority(), twin.sample(2)["weights"].tolist()) == (1, 3, [1, 1])
    with pytest.raises(ValueError, match="its Nstep is"):
        ours.PrioritizedReplayBuffer(4, {"done": {}}, **options | {"Nstep": {"size": 3}})


def test_tensors_and_lists_are_as_good_as_arrays():
    buffer = ours.PrioritizedReplayBuffer(np.int64(4), {"x": {"shape": [2], "dtype": "float32"}})
    buffer.add(x=torch.ones(2, requires_grad=True), priorities=torch.tensor(2.0))
    buffer.update_priorities(torch.tensor([0]), torch.full((1, 1), 5.0, requires_grad=True))
    assert (buffer.sample(1)["x"].tolist(), buffer.get_max_priority()) == ([[1, 1]], 5)


REFUSED = {
    "lacks 'y'": (KeyError, lambda buffer: buffer.add(x=[1, 2])),
    "'x': expected steps of shape": (ValueError, lambda buffer: buffer.add(x=[1, 2, 3], y=1)),
    "3 steps of 'y', but 2 of 'x'": (ValueError, lambda buffer: buffer.add(x=np.ones((2, 2)), y=[1, 2, 3])),
    "'y': expected numbers": (ValueError, lambda buffer: buffer.add(x=[1, 2], y=None)),
    "expected 1 values, got 2": (ValueError, lambda buffer: buffer.add(x=[1, 2], y=1, priorities=[1, 2])),
    "row 0 has nan": (ValueError, lambda buffer: buffer.update_priorities([0], [np.nan])),
    "must not be None": (TypeError, lambda buffer: buffer.update_priorities([0], None)),
    "index 4 is out of bounds": (IndexError, lambda buffer: buffer._encode_sample(4)),
    "is empty": (ValueError, lambda _: ours.ReplayBuffer(4, {"x": {}}).sample(1)),
    "got <class 'object'>": (ValueError, lambda _: ours.ReplayBuffer(4, {"x": {"dtype": object}})),
    "next_of names 'y'": (ValueError, lambda _: ours.ReplayBuffer(4, {"x": {}}, next_of="y")),
    "needs a field 'done'": (ValueError, lambda _: ours.ReplayBuffer(4, {"x": {}}, Nstep={"size": 2})),
    "has no Nstep": (NotImplementedError, lambda _: ours.MPReplayBuffer(4, {"done": {}}, Nstep={"size": 2})),
    "HindsightReplayBuffer": (NotImplementedError, lambda _: ours.HindsightReplayBuffer),
}


@pytest.mark.parametrize("words", REFUSED)
def test_bad_input_is_refused_by_name_and_changes_nothing(words):
    (kind, call), buffer = REFUSED[words], ours.PrioritizedReplayBuffer(4, {"x": {"shape": 2}, "y": {}})
    buffer.add(x=[1, 2], y=3)
    with pytest.raises(kind, match=words) as error:
        call(buffer)
    assert isinstance(error.value, stepwell.StepwellError)
    assert (buffer.get_stored_size(), buffer.get_max_priority()) == (1, 1)


def test_an_unknown_option_is_named():
    with pytest.warns(UserWarning, match="no option 'nstep'"):
        ours.ReplayBuffer(4, {"done": {}}, nstep=3)


def test_it_runs_without_cpprb_and_warns_of_nothing():
    script = "import sys; sys.modules['cpprb'] = None; from stepwell.integrations.cpprb import ReplayBuffer as R\n"
    script += "buffer = R(4, {'done': {}}); buffer.add(done=1); print(buffer.sample(1)['done'])"
    assert subprocess.check_output([sys.executable, "-W", "error", "-c", script], text=True) == "[[1.]]\n"
