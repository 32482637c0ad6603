"""Stepping envs in worker processes."""

import contextlib
import functools
import itertools
import multiprocessing
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np

import stepwell
from benchmarks.measure import Row, in_turns


def cartpole() -> gymnasium.Env:
    return gymnasium.make("CartPole-v1")


def pong() -> gymnasium.Env:
    """The standard preprocessing: 84x84 grey frames, 4 skipped, stacked by 4."""
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env = gymnasium.wrappers.AtariPreprocessing(gymnasium.make("ALE/Pong-v5", frameskip=1))
    return gymnasium.wrappers.FrameStackObservation(env, 4)


def _steps_a_second(make: Callable[[], gymnasium.Env], count: int, repeats: int) -> dict[str, float]:
    """Every library gets the same random actions."""
    from stable_baselines3.common.vec_env import SubprocVecEnv

    # Only so that SB3's workers start sooner: each would import torch by itself.
    multiprocessing.set_forkserver_preload([SubprocVecEnv.__module__, __name__])
    kinds = {
        "Stepwell": stepwell.VectorEnv,
        "`AsyncVectorEnv`": gymnasium.vector.AsyncVectorEnv,
        "`SubprocVecEnv`": SubprocVecEnv,
    }
    with make() as env:
        actions = np.random.default_rng(0).integers(env.action_space.n, size=(1000, count))
    calls: dict[str, Callable[[], Any]] = {}
    with contextlib.ExitStack() as stack:
        for name, kind in kinds.items():
            envs = stack.enter_context(contextlib.closing(kind([make] * count)))
            envs.reset()
            calls[name] = functools.partial(next, map(envs.step, itertools.cycle(actions)))
        return {name: count / seconds for name, seconds in in_turns(calls, repeats).items()}


def cartpoles() -> Iterator[Row]:
    yield Row.against_best("`VectorEnv`, 16 CartPoles", _steps_a_second(cartpole, 16, 300), 4, "/s")


def pongs() -> Iterator[Row]:
    yield Row.against_best("`VectorEnv`, 8 Pongs", _steps_a_second(pong, 8, 100), 1.1, "/s")
