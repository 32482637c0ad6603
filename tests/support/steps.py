"""Steps that say which step they are, and real Atari play."""

import functools

import numpy as np


def numbered(start, stop=None, **ends):
    """Columns for the steps `start` to `stop`. `terminated=[4]` flags step 4."""
    number = np.arange(start) if stop is None else np.arange(start, stop)
    flags = {name: np.isin(number, ends.get(name, ())) for name in ("terminated", "truncated")}
    return {"obs": number * 1.0, "next_obs": number + 1.0, "reward": np.float32(number), **flags}


def row(columns, index):
    return {name: column[index] for name, column in columns.items()}


def assert_same(batch, columns):
    for name, column in columns.items():
        got, column = np.asarray(batch[name]), np.asarray(column)
        assert (got.shape, got.dtype) == (column.shape, column.dtype), name
        assert got.tobytes() == column.tobytes(), name


def allocated(path):
    return sum(file.stat().st_blocks for file in path.iterdir()) * 512


@functools.cache
def atari(game, steps):
    """Random play, 84x84 and stacked by 4, with one episode's end in the middle and one at the end."""
    import ale_py
    import gymnasium

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env = gymnasium.wrappers.AtariPreprocessing(gymnasium.make(f"ALE/{game}-v5", frameskip=1))
    env = gymnasium.wrappers.TimeLimit(gymnasium.wrappers.FrameStackObservation(env, 4), steps // 2)
    env.action_space.seed(0)
    obs, rows = env.reset(seed=0)[0], []
    for _ in range(steps):
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        rows.append((obs, action, np.float32(reward), next_obs, terminated, truncated))
        obs = env.reset()[0] if terminated or truncated else next_obs
    names = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
