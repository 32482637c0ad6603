"""The hindsight buffer beside SB3's: under one seed, the same batches."""

import copy
import pickle
import threading
import warnings

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer as Stock

import stepwell
from stepwell.integrations.sb3 import HerReplayBuffer

GOAL, ACTION = spaces.Box(-1e6, 1e6, (2,), np.float64), spaces.Box(-1, 1, (2,))
SPACE = spaces.Dict(observation=spaces.Discrete(99), achieved_goal=GOAL, desired_goal=GOAL)
STRATEGIES = ["future", "final", "episode"]


class Rewards:
    def env_method(self, name, achieved, desired, infos, indices):
        assert (name, indices) == ("compute_reward", [0])
        return [(achieved - desired).sum(-1) + [info.get("bonus", [0])[0] for info in infos]]


def make(kind=HerReplayBuffer, size=60, envs=3, **options):
    return kind(size, SPACE, ACTION, Rewards(), "cpu", envs, **options)


def add(buffers, time, done):
    """A step achieves the goal `(time + 1, env)`."""
    envs = np.arange(len(done))

    def observe(time):
        achieved = np.stack([np.full(len(envs), time), envs], 1)
        return {"observation": (time + envs) % 99, "achieved_goal": achieved, "desired_goal": -1 - achieved}

    infos = [{"bonus": np.array([time / 8 + env]), "TimeLimit.truncated": done[env] and time % 2} for env in envs]
    for buffer in buffers:
        buffer.add(observe(time), observe(time + 1), np.sin(time + envs[:, None] + [0, 9]), envs / 3, done, infos)


def drawn(buffer, seed, count=50):
    np.random.seed(seed)
    try:
        batch = buffer.sample(count)
    except RuntimeError as error:
        assert "before the end of the first episode" in str(error)
        return {}
    parts = {"actions": batch.actions, "dones": batch.dones, "rewards": batch.rewards, "seed": np.random.random()}
    return parts | {"obs": batch.observations, "next": batch.next_observations, "discounts": batch.discounts}


def assert_same(ours, stock, seed):
    got, wanted = drawn(ours, seed), drawn(stock, seed)
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)
    return bool(got)


def loaded(buffer):
    buffer = pickle.loads(pickle.dumps(buffer))
    assert buffer.env is None
    buffer.set_env(Rewards())
    return buffer


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    ("envs", "ending", "options"),
    [
        (1, 0.1, {}),
        (3, 0.2, {"copy_info_dict": True, "n_sampled_goal": 1}),
        (7, 0.15, {"handle_timeout_termination": False}),
    ],
)
def test_batches_are_sb3s_through_wraps_loads_and_truncations(strategy, envs, ending, options):
    """With 7 envs, many episodes are as long as the buffer, or longer."""
    pair = [make(kind, 60, envs, goal_selection_strategy=strategy, **options) for kind in (HerReplayBuffer, Stock)]
    random, compared = np.random.default_rng(envs), 0
    for time in range(130):
        add(pair, time, random.random(envs) < ending)
        if time % 9 == 8:
            pair = [loaded(buffer) for buffer in pair]
        if time % 27 == 26:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                pair[0].truncate_last_trajectory(), pair[1].truncate_last_trajectory()
            assert len(caught) in (0, 2)
        compared += assert_same(*pair, time)
        if time % 10 == 0:
            for name in "ep_length", "ep_start", "_current_ep_start", "dones", "timeouts", "pos", "full":
                assert np.array_equal(*(getattr(buffer, name) for buffer in pair)), name
    assert compared > 90


@pytest.mark.parametrize("n_sampled_goal", [0, 0.5, 1000])
def test_any_share_of_new_goals(n_sampled_goal):
    pair = [make(kind, n_sampled_goal=n_sampled_goal) for kind in (HerReplayBuffer, Stock)]
    for time in range(5):
        add(pair, time, np.full(3, time == 3))
    assert assert_same(*pair, 0)


@pytest.mark.parametrize("method", ["_sample_goals", "_get_virtual_samples", "_get_real_samples"])
def test_a_subclass_can_replace_sb3s_methods(method):
    def reversed_order(self, rows, envs, *others):
        return getattr(Stock, method)(self, rows[::-1], envs[::-1], *others)

    pair = [make(type("Own", (kind,), {method: reversed_order})) for kind in (HerReplayBuffer, Stock)]
    for time in range(33):
        add(pair, time, time % np.arange(3, 6) == 2)
    assert assert_same(*pair, 0)


def final_goals(buffer):
    """For env 0: the time at which the episode of each step that is drawn ends."""
    batch = buffer.sample(2000).observations
    rows = (batch["achieved_goal"][:, 1] == 0) & (batch["desired_goal"][:, 0] > 0)
    return dict(zip(batch["achieved_goal"][rows, 0].tolist(), batch["desired_goal"][rows, 0].tolist(), strict=True))


@pytest.mark.parametrize("how", ["name", "reference"])
def test_goals_never_cross_into_the_next_run(store, how):
    options = {"store": store, "name": "replay", "goal_selection_strategy": "final", "by_reference": True}
    buffer = make(**options)
    for time in range(5):
        saved = pickle.dumps(buffer)
        add([buffer], time, np.full(3, time == 1))
    assert final_goals(buffer) == {0: 2, 1: 2}
    buffer = make(**options) if how == "name" else pickle.loads(saved)
    buffer.env = Rewards()
    assert final_goals(buffer) == {0: 2, 1: 2, 2: 5, 3: 5, 4: 5}
    for time in (10, 11):
        add([buffer], time, np.full(3, time == 11))
    assert final_goals(buffer) == {0: 2, 1: 2, 2: 5, 3: 5, 4: 5, 10: 12, 11: 12}
    assert buffer.dones[:7, 0].tolist() == [0, 1, 0, 0, 0, 0, 1]


def test_a_resumed_table_can_be_truncated(store):
    add([make(store=store, name="replay")], 0, np.array([True, False, False]))
    buffer = make(store=store, name="replay")
    with pytest.warns(UserWarning, match="will be truncated"):
        buffer.truncate_last_trajectory()
    assert (buffer.dones[0].tolist(), buffer.timeouts[0].tolist()) == ([1, 1, 1], [0, 1, 1])


def test_episodes_survive_edits_and_lost_steps_and_go_with_a_reset():
    buffer = make(goal_selection_strategy="final")
    for time in range(6):
        add([buffer], time, np.full(3, time % 3 == 2))
        buffer.rewards[time] = 7
        buffer.dones[time] = 0
    assert final_goals(buffer) == {0: 3, 1: 3, 2: 3, 3: 6, 4: 6, 5: 6}
    buffer._ring.table.discard(before=1)
    assert final_goals(buffer) == {3: 6, 4: 6, 5: 6}
    add([buffer], 6, np.zeros(3, bool))
    buffer.reset()
    buffer.truncate_last_trajectory()
    assert not drawn(buffer, 0)
    add([buffer], 20, np.ones(3, bool))
    assert final_goals(buffer) == {20: 21}


def test_infos_are_copies():
    buffer, obs, info = make(envs=1, copy_info_dict=True), SPACE.sample(), {"path": [1]}
    buffer.add(obs, obs, [0, 0], 0, True, [info])
    info["path"].append(2)
    buffer.infos[0, 0]["path"].append(3)
    assert buffer.infos[:2, 0].tolist() == copy.deepcopy(buffer.infos)[:2, 0].tolist() == [{"path": [1]}, {}]


def test_mistakes_are_named_and_change_nothing(store):
    buffer, obs = make(envs=1, copy_info_dict=True, store=store, name="replay"), SPACE.sample()
    add([buffer], 0, np.ones(1, bool))
    unbatched = copy.deepcopy(buffer)
    unbatched.set_env(type("Env", (), {"env_method": lambda *arguments, indices: [-1.0]})())
    for words, call in {
        "optimize_memory_usage": lambda: make(optimize_memory_usage=True),
        "goal_selection_strategy": lambda: make(goal_selection_strategy="random"),
        "n_sampled_goal": lambda: make(n_sampled_goal=-1),
        "'achieved_goal' and 'desired_goal'": lambda: HerReplayBuffer(9, GOAL, ACTION, None),
        "can't resume": lambda: make(envs=1, store=store, name="replay"),
        "got a lock": lambda: buffer.add(obs, obs, [0, 0], 0, True, [{"lock": threading.Lock()}]),
        "a dict for each of 1 envs": lambda: buffer.add(obs, obs, [0, 0], 0, True, []),
        "set_env": lambda: copy.deepcopy(buffer).sample(8),
        "a reward for each of 6 goals": lambda: unbatched.sample(8),
        "can't assign to ep_length": lambda: buffer.ep_length.__setitem__(0, 0),
        "can't assign to copy_info_dict": lambda: setattr(buffer, "copy_info_dict", False),
    }.items():
        with pytest.raises(stepwell.StepwellError, match=words):
            call()
    assert buffer.size() == 1
