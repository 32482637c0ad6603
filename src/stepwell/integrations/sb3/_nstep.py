"""n-step returns, in the arithmetic of `NStepReplayBuffer`. A table's own would sum rewards before normalising."""

from collections.abc import Callable

import numpy as np

from stepwell._schema.convert import Array
from stepwell._slots.ring import Ring


def windows(
    ring: Ring, ids: Array, envs: int, length: int, gamma: float, normalize: Callable[[Array], Array]
) -> tuple[Array, Array, Array]:
    """For the window that starts at each id: its last id `[B]`, and its return and its discount `[B, 1]`."""
    wanted = ids[:, None] + np.arange(length) * envs
    written = wanted < ring.span()[1]
    steps = ring.table.get(np.where(written, wanted, ids[:, None]).reshape(-1), fields=("reward", "done", "timeout"))
    ends = np.logical_or(steps["done"], steps["timeout"]).reshape(wanted.shape)
    # An episode also changes with no flag, where a run was resumed.
    episodes = steps.episode.reshape(wanted.shape)
    taken = written & (episodes == episodes[:, :1]) & (ends.cumsum(axis=1) == ends)
    counts = taken.sum(axis=1, keepdims=True)
    rewards = normalize(steps["reward"].reshape(wanted.shape)) * gamma ** np.arange(length, dtype=np.float32)
    returns = np.where(taken, rewards, np.float32(0)).sum(axis=1, keepdims=True)
    return ids + (counts[:, 0] - 1) * envs, returns, gamma ** counts.astype(np.float32)
