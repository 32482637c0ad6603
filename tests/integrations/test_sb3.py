import copy
import pickle

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common import buffers as stock
from stable_baselines3.common.envs import IdentityEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import stepwell
from stepwell.integrations.sb3 import ReplayBuffer

BOX, IMAGE = spaces.Box(-9, 9, (3,)), spaces.Box(0, 255, (4, 12, 12), np.uint8)
DICT = spaces.Dict({"a/b": IMAGE, "a": spaces.Discrete(5), "reward": BOX})
SPACES = {
    "box": (BOX, spaces.Box(-1, 1, (2, 2), np.float64)),
    "image": (IMAGE, spaces.Discrete(4)),
    "discrete": (spaces.Discrete(7), spaces.MultiDiscrete([2, 3])),
    "binary": (spaces.MultiBinary([2, 3]), spaces.MultiBinary(2)),
    "dict": (DICT, BOX),
}
ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def steps(observation_space, action_space, envs, count, seed=0):
    """Both endings, and now and then a reset that no flag announces."""
    rng = np.random.default_rng(seed)
    observations, actions = (gymnasium.vector.utils.batch_space(s, envs) for s in (observation_space, action_space))
    observations.seed(seed), actions.seed(seed)
    obs = observations.sample()
    for _ in range(count):
        next_obs, done = observations.sample(), rng.random(envs) < 0.25
        infos = [{"TimeLimit.truncated": bool(ended and rng.random() < 0.5)} for ended in done]
        yield obs, next_obs, actions.sample(), rng.normal(size=envs), done, infos
        obs = observations.sample() if done.any() or rng.random() < 0.1 else next_obs


def fill(buffers, count, seed=0):
    for step in steps(buffers[0].observation_space, buffers[0].action_space, buffers[0].n_envs, count, seed):
        for buffer in buffers:
            buffer.add(*copy.deepcopy(step))


def draw(buffer, env=None):
    np.random.seed(0)
    return buffer.sample(64, env)


def assert_same_draws(buffer, model, env=None):
    got, wanted = draw(buffer, env), draw(model, env)
    assert type(got) is type(wanted)
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def assert_same_array(got, wanted):
    if isinstance(wanted, dict):
        assert list(got) == list(wanted)
        for key in wanted:
            assert_same_array(got[key], wanted[key])
    else:
        np.testing.assert_array_equal(np.asarray(got), wanted, strict=True)


@pytest.mark.parametrize("envs", [1, 3])
@pytest.mark.parametrize("name", SPACES)
@pytest.mark.parametrize("timeouts", [True, False])
def test_the_same_adds_give_the_same_arrays_and_samples(name, envs, timeouts):
    kinds = ReplayBuffer, stock.DictReplayBuffer if name == "dict" else stock.ReplayBuffer
    buffer, model = both = [kind(31, *SPACES[name], "cpu", envs, False, timeouts) for kind in kinds]
    for count in (4, 6, 21, 50):
        fill(both, count, seed=count)
        assert (buffer.pos, buffer.full, buffer.size()) == (model.pos, model.full, model.size())
        for array in ARRAYS:
            assert_same_array(getattr(buffer, array), getattr(model, array))
        assert_same_draws(buffer, model)
    buffer.reset(), model.reset()
    fill(both, 3)
    assert_same_draws(buffer, model)


def normalizer(space):
    env = VecNormalize(DummyVecEnv([lambda: IdentityEnv(space=space)]), clip_reward=1.5)
    env.ret_rms.var, env.obs_rms.mean = 0.3, env.obs_rms.mean + 0.7
    return env


@pytest.mark.parametrize("envs", [1, 3])
@pytest.mark.parametrize("n_steps", [1, 3, 12])
@pytest.mark.parametrize("normalized", [False, True])
def test_n_step_returns_are_sb3s(n_steps, envs, normalized):
    kinds = ReplayBuffer, stock.NStepReplayBuffer
    both = [kind(30, BOX, BOX, "cpu", envs, n_steps=n_steps, gamma=0.9) for kind in kinds]
    for count in (1, 6, 23, 11):
        fill(both, count, seed=count)
        assert_same_draws(*both, normalizer(BOX) if normalized else None)


def test_n_step_returns_work_with_dict_observations():
    buffer = ReplayBuffer(30, spaces.Dict(only=BOX), BOX, "cpu", 2, n_steps=3)
    model = stock.NStepReplayBuffer(30, BOX, BOX, "cpu", 2)
    for obs, next_obs, *rest in steps(BOX, BOX, 2, 20):
        buffer.add({"only": obs}, {"only": next_obs}, *rest), model.add(obs, next_obs, *rest)
    got = [part["only"] if isinstance(part, dict) else part for part in draw(buffer)]
    torch.testing.assert_close(got, list(draw(model)), rtol=0, atol=0)


def test_an_n_step_window_stops_where_a_run_was_resumed(path):
    for run in (1.0, 100.0):
        with stepwell.open(path) as store:
            buffer = ReplayBuffer(30, BOX, BOX, "cpu", n_steps=3, gamma=1, store=store, name="replay")
            for _ in range(3):
                buffer.add([[run] * 3], [[run] * 3], [[0] * 3], [run], [False], [{}])
            rewards = buffer._get_samples(np.arange(buffer.size())).rewards
    assert rewards.flatten().tolist() == [3, 2, 1, 300, 200, 100]


def test_cleanrls_calls_give_the_same_samples_and_the_true_last_observations():
    options = {"optimize_memory_usage": True, "handle_timeout_termination": False}
    buffer, model = both = [kind(20, IMAGE, BOX, "cpu", **options) for kind in (ReplayBuffer, stock.ReplayBuffer)]
    truth = {}
    for obs, next_obs, action, reward, done, _ in steps(IMAGE, BOX, 1, 50):
        truth[obs.tobytes()] = next_obs.tobytes()
        for each in both:
            each.add(obs, next_obs, action, reward, done, {"lives": np.ones(1), "_lives": np.ones(1, bool)})
    for each in both:
        each.dones[(each.pos - 1) % each.buffer_size] = True
    assert_same_array(buffer.dones, model.dones)
    got, wanted = draw(buffer), draw(model)
    torch.testing.assert_close(got._replace(next_observations=0), wanted._replace(next_observations=0), rtol=0, atol=0)
    for obs, next_obs in zip(got.observations.numpy(), got.next_observations.numpy(), strict=True):
        assert truth[obs.tobytes()] == next_obs.tobytes()


@pytest.mark.parametrize("by_reference", [False, True])
def test_a_pickle_is_a_snapshot_or_a_reference_and_a_deep_copy_is_independent(path, by_reference):
    buffer = ReplayBuffer(40, DICT, BOX, "cpu", 2, store=path, by_reference=by_reference)
    model = stock.DictReplayBuffer(40, DICT, BOX, "cpu", 2)
    fill([buffer, model], 27)
    pickled, copied, earlier = pickle.dumps(buffer), copy.deepcopy(buffer), copy.deepcopy(model)
    fill([buffer, model], 5, seed=1)
    del buffer
    assert (len(pickled) < 10_000) == by_reference
    assert_same_draws(copied, earlier)
    assert_same_draws(pickle.loads(pickled), model if by_reference else earlier)


def test_rows_that_a_power_loss_took_are_never_sampled():
    buffer = ReplayBuffer(20, BOX, BOX, "cpu", 2)
    for t in range(14):
        buffer.add(np.ones((2, 3)), np.ones((2, 3)), np.ones((2, 3)), [t, t], [False, False], [{}, {}])
    buffer._ring.table.discard(before=22)
    assert set(draw(buffer).rewards.flatten().tolist()) == {11, 12, 13}


def test_tensors_and_lists_are_as_good_as_arrays():
    buffer, model = ReplayBuffer(9, BOX, BOX, "cpu", 2), stock.ReplayBuffer(9, BOX, BOX, "cpu", 2)
    for obs, next_obs, action, reward, done, infos in steps(BOX, BOX, 2, 7):
        model.add(obs, next_obs, action, reward, done, infos)
        buffer.add(obs.tolist(), torch.tensor(next_obs), torch.tensor(action, requires_grad=True), reward, done, infos)
    assert_same_draws(buffer, model)


BAD_ADDS = {
    "obs: expected a dict with the keys": {0: np.zeros(3)},
    "next_obs/a'": {1: {"a/b": np.zeros((2, 4, 12, 12)), "a": np.zeros(3), "reward": np.zeros((2, 3))}},
    "'action': expected shape": {2: np.zeros((2, 4))},
    "'reward': expected numbers": {3: ["a", "b"]},
    "handle_timeout_termination=False": {5: {"lives": np.ones(2)}},
    "'timeout': expected shape": {5: [{}, {}, {}]},
}


@pytest.mark.parametrize("words", BAD_ADDS)
def test_a_bad_add_is_refused_by_name_and_changes_nothing(words):
    buffer, (step,) = ReplayBuffer(9, DICT, BOX, "cpu", 2), steps(DICT, BOX, 2, 1)
    with pytest.raises(stepwell.FieldError, match=words):
        buffer.add(*(dict(enumerate(step)) | BAD_ADDS[words]).values())
    assert buffer.size() == 0


def test_what_is_not_supported_is_named():
    buffer = ReplayBuffer(9, BOX, BOX)
    for words, call in {
        "is empty": lambda: buffer.sample(1),
        "holds no step": lambda: buffer._get_samples([3]),
        "can't assign to full": lambda: setattr(buffer, "full", True),
        "can't assign to rewards": lambda: setattr(buffer, "rewards", np.zeros((9, 1))),
        "obs/inner: expected a Box": lambda: ReplayBuffer(9, spaces.Dict(inner=DICT), BOX),
        "needs a `store=`": lambda: ReplayBuffer(9, BOX, BOX, by_reference=True),
        "n_steps": lambda: ReplayBuffer(9, BOX, BOX, n_steps=0),
    }.items():
        with pytest.raises(stepwell.StepwellError, match=words):
            call()
