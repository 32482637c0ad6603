"""SB3's hindsight buffer, with its default strategy and share of new goals."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer as Stock

from benchmarks import scenes
from benchmarks.measure import Row, in_turns, scratch
from stepwell.integrations.sb3 import HerReplayBuffer

_EPISODE = 50
_ACTIONS = spaces.Box(-1, 1, (4,))


class _Rewards:
    """Fetch's sparse reward, without the envs."""

    def env_method(self, name: str, achieved: np.ndarray, desired: np.ndarray, infos: Any, indices: Any) -> list[Any]:
        return [-(np.linalg.norm(achieved - desired, axis=-1) > 0.05).astype(np.float32)]


def _fill(buffers: list[Any], observations: np.ndarray, rows: int) -> None:
    """Each env goes through the observations from a place of its own, and their episodes end at different times."""
    envs, random = buffers[0].n_envs, np.random.default_rng(0)
    goals, starts = random.random((len(observations), 3)), np.arange(envs) * (len(observations) // envs + 1)

    def observe(at: np.ndarray, desired: np.ndarray) -> dict[str, np.ndarray]:
        at = at % len(observations)
        return {"observation": observations[at], "achieved_goal": goals[at], "desired_goal": desired}

    for row in range(rows):
        episode, time = np.divmod(row + starts, _EPISODE)
        at, desired = episode * (_EPISODE + 1) + time, goals[episode % len(goals)]
        step = observe(at, desired), observe(at + 1, desired), random.random((envs, 4), np.float32), -np.ones(envs)
        for buffer in buffers:
            buffer.add(*step, time == _EPISODE - 1, [{"TimeLimit.truncated": last} for last in time == _EPISODE - 1])


def _row(work: str, observations: np.ndarray, size: int, envs: int) -> Row:
    """Both buffers are full, and have wrapped around."""
    goal, seen = spaces.Box(0, 1, (3,), np.float64), spaces.Box(0, 255, observations.shape[1:], observations.dtype)
    arguments = size, spaces.Dict(observation=seen, achieved_goal=goal, desired_goal=goal), _ACTIONS, _Rewards(), "cpu"
    with scratch() as folder:
        buffers = {"Stepwell": HerReplayBuffer(*arguments, envs, store=folder), "SB3": Stock(*arguments, envs)}
        _fill(list(buffers.values()), observations, size // envs + _EPISODE // 2)
        times = in_turns({name: functools.partial(each.sample, 256) for name, each in buffers.items()}, 100)
    return Row.against_best(f"Hindsight sample 256, {work}, {size:,} steps", times, 1)


def run() -> Iterator[Row]:
    vectors = np.random.default_rng(0).standard_normal((1_100_000, 25))
    yield _row("Fetch's vectors, 1 env", vectors, 50_000, 1)
    yield _row("Fetch's vectors, 16 envs", vectors, 1_000_000, 16)
    frames = np.ascontiguousarray(scenes.shoot("walker")[0].transpose(0, 3, 1, 2))
    yield _row("DeepMind Control's walker, 4 envs", frames, 20_000, 4)
