"""`record` on the vector envs of SuperSuit and Stable-Baselines3."""

import numpy as np
import pytest
import supersuit
from collect.envs import counting
from pettingzoo import make
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack

import stepwell


def hands():
    """Each player observes the other's last hand, or 3 at first. After 3 rounds the game is truncated."""
    return supersuit.pettingzoo_env_to_vec_env_v1(make("parallel", "classic/rps-v2", max_cycles=3))


@pytest.mark.parametrize("games", [1, 2])
def test_supersuits_players_keep_their_last_observations(table, games):
    envs = stepwell.record(hands() if games == 1 else supersuit.concat_vec_envs_v1(hands(), games), table)
    actions = np.random.default_rng(0).integers(3, size=(6, games, 2))
    envs.reset()
    for row in actions:
        envs.step(row.ravel())
    steps, theirs = table.get(table.ids), actions[..., ::-1]
    assert steps["action"].tolist() == actions.ravel().tolist()
    assert steps["next_obs"].tolist() == theirs.ravel().tolist()
    assert steps["reward"].tolist() == ((actions - theirs + 1) % 3 - 1).ravel().tolist()
    assert [(len(episode), episode.read()["obs"][0]) for episode in table.episodes()] == [(3, 3)] * 4 * games
    assert steps["truncated"].sum() == 4 * games and not steps["terminated"].any()


def test_an_sb3_vec_env_stays_one_and_keeps_timeouts_apart(table):
    envs = stepwell.record(VecFrameStack(DummyVecEnv(counting(2, 3, reuse=False)), 2), table, info="t")
    envs.reset()
    for _ in range(12):
        envs.step(np.array([0, 1]))
    steps = table.get(table.ids)
    name, episode, t = steps["obs"][:, 3:].T
    assert isinstance(envs, VecEnv) and len(table) == 24 and (steps["action"] == name).all()
    assert (steps["next_obs"] == np.stack([name, episode, t, name, episode, t + 1], 1)).all()
    assert (steps["t"] == t + 1).all()
    assert (steps["terminated"] == (t == name + 1) & (episode % 2 == 0)).all()
    assert (steps["truncated"] == (t == name + 1) & (episode % 2 == 1)).all()


def test_an_adapter_that_hides_timeouts_is_refused_and_the_advice_works(table):
    from supersuit.vector.sb3_vector_wrapper import SB3VecEnvWrapper

    with pytest.raises(stepwell.StepwellError, match="Record that env first"):
        stepwell.record(SB3VecEnvWrapper(hands()), table)
    envs = SB3VecEnvWrapper(stepwell.record(hands(), table))
    envs.reset()
    for _ in range(3):
        envs.step(np.array([0, 1]))
    assert table.get(table.ids)["truncated"].tolist() == [False] * 4 + [True] * 2
