import contextlib
import os
import signal
from functools import partial

import gymnasium
import numpy as np
import psutil
import pytest
import torch
from collect.envs import Counting
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv

import stepwell
from stepwell.integrations.sb3 import VecEnv

COUNTING = [partial(Counting, name, length, reuse=False) for name, length in enumerate((1, 3, 7))]


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:
        yield lambda kind, env_fns, **options: stack.enter_context(contextlib.closing(kind(env_fns, "fork", **options)))


@pytest.mark.parametrize("id", ["counting", "Pendulum-v1", "Blackjack-v1"])
def test_steps_are_subprocvecenvs_and_never_change_afterwards(start, id):
    env_fns = COUNTING if id == "counting" else [partial(gymnasium.make, id, max_episode_steps=4)] * 3
    histories = []
    for envs in (start(VecEnv, env_fns, workers=2), start(SubprocVecEnv, env_fns)):
        envs.seed(5), envs.action_space.seed(0)
        history = [envs.reset(), list(envs.reset_infos)]
        for _ in range(20):
            obs, rewards, dones, infos = envs.step(np.array([envs.action_space.sample() for _ in env_fns]))
            history += [obs, rewards.tolist(), dones, list(infos), list(envs.reset_infos)]
        histories.append([*history, envs.reset()])
    np.testing.assert_equal(*histories)


def test_attributes_methods_and_options_reach_the_chosen_envs(start):
    def answers(envs):
        envs.set_options([{"level": 1}, {}, {"level": 3}])
        envs.reset()
        options = envs.get_attr("options")
        envs.reset()
        envs.set_attr("extra", [1, 2], indices=[0, -1])
        with_extra = envs.get_attr("extra", 2), envs.has_attr("extra"), envs.has_attr("length")
        names = envs.get_attr("name", [2, 0, 2]), envs.env_method("get_wrapper_attr", name="length", indices=1)
        return options, envs.get_attr("options"), with_extra, names, envs.env_is_wrapped(Monitor)

    env_fns = [COUNTING[0], lambda: gymnasium.Wrapper(Monitor(COUNTING[1]())), COUNTING[2]]
    envs = start(VecEnv, env_fns, workers=2)
    assert answers(envs) == answers(start(SubprocVecEnv, env_fns))
    with pytest.raises(AttributeError, match="nothing"):
        envs.get_attr("nothing")
    with pytest.raises(stepwell.StepwellError, match="some of the 3 envs"):
        envs.get_attr("name", 3)


def test_dict_actions_come_one_for_each_env(start):
    space = gymnasium.spaces.Dict(push=gymnasium.spaces.Tuple([Counting.action_space] * 2))
    envs = start(VecEnv, [lambda: gymnasium.wrappers.TransformAction(Counting(), lambda a: a["push"][1], space)] * 2)
    envs.reset()
    assert envs.step([{"push": (0, 256)}, {"push": (0, 512)}])[1].tolist() == [1.25, 1.5]
    with pytest.raises(stepwell.StepwellError, match="for each env"):
        envs.step([1, 2])


def test_images_are_tiled_as_sb3_does(start):
    env_fns = [partial(gymnasium.make, "CartPole-v1", render_mode="rgb_array")] * 2
    both = start(VecEnv, env_fns), start(SubprocVecEnv, env_fns)
    for envs in both:
        envs.seed(0), envs.reset()
    np.testing.assert_array_equal(*(envs.render() for envs in both), strict=True)


def test_a_killed_worker_ends_its_episodes_as_timeouts(start):
    envs = start(VecEnv, [partial(Counting, name, 50) for name in range(2)], workers=2, on_failure="restart")
    envs.reset(), envs.set_attr("length", 9)
    before = envs.step([0, 0])[0]
    os.kill(envs.env_method("pid", indices=1)[0], signal.SIGKILL)
    with pytest.warns(UserWarning, match="SIGKILL"):
        _, _, dones, infos = envs.step([0, 0])
    assert (dones.tolist(), infos[1]["TimeLimit.truncated"], envs.restarts) == ([False, True], True, 1)
    assert (infos[1]["terminal_observation"].tolist(), envs.get_attr("length")) == (before[1].tolist(), [9, 9])


class WithTensors(gymnasium.Wrapper):
    def step(self, action):
        return *self.env.step(action)[:4], {"hidden": torch.full((3,), float(action))}


def test_tensors_in_infos_take_no_descriptors(start):
    envs = start(VecEnv, [lambda: WithTensors(Counting())] * 2)
    envs.reset()
    before = psutil.Process().num_fds()
    kept = [envs.step([t, t])[3] for t in range(200)]
    assert psutil.Process().num_fds() <= before
    assert [infos[1]["hidden"][0].item() for infos in kept] == list(range(200))


def test_workers_import_no_torch_for_the_adapters_sake():
    with contextlib.closing(VecEnv([partial(gymnasium.make, "CartPole-v1")])) as envs:
        envs.reset(), envs.set_attr("loaded", lambda: sorted(__import__("sys").modules))
        assert envs.env_is_wrapped(gymnasium.wrappers.TimeLimit) == [envs.has_attr("spec")] == [True]
        assert "torch" not in envs.env_method("loaded")[0]
