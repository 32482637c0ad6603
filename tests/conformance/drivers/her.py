import copy
import pickle

import numpy as np
from conformance.driver import FRAME, Driver
from conformance.slot_driver import flat_steps
from gymnasium import spaces

from stepwell.integrations import sb3

GOAL = spaces.Box(0, 1e9, (1,))
SPACE = spaces.Dict(observation=spaces.Box(0, 255, (FRAME,), np.uint8), achieved_goal=GOAL, desired_goal=GOAL)


class Rewards:
    """All that the buffer asks of a `VecEnv`."""

    def env_method(self, name, achieved, desired, infos, indices):
        return [(achieved - desired)[:, 0]]


class Her(Driver):
    """`x` is the achieved goal, and `y` the action."""

    def __init__(self, **options):
        self._options = options

    def make(self, capacity, **options):
        return sb3.HerReplayBuffer(capacity, SPACE, GOAL, Rewards(), "cpu", self.envs, **self._options, **options)

    def add(self, buffer, x, frame, ends):
        obs = {"observation": frame, "achieved_goal": x[:, None], "desired_goal": 0 * x[:, None]}
        buffer.add(obs, obs, 0 * x[:, None], x, ends, [{"x": number} for number in x.tolist()])

    def held(self, buffer):
        rows, obs = slice(buffer.size()), buffer.observations
        return flat_steps(obs["achieved_goal"][rows], buffer.actions[rows], obs["observation"][rows])

    def sample(self, buffer):
        batch = buffer.sample(64)
        return flat_steps(batch.observations["achieved_goal"], batch.actions, batch.observations["observation"])

    def edit(self, buffer, x, y):
        ((row, env),) = np.argwhere(buffer.rewards[:] == x).tolist()
        buffer.actions[row, env] = y

    def ways_of_saving(self):
        return {
            "reference" if self._options.get("by_reference") else "pickle": self._through_a_pickle,
            "deepcopy": lambda buffer, folder, store: with_env(copy.deepcopy(buffer)),
        }

    def _through_a_pickle(self, buffer, folder, store):
        return with_env(pickle.loads(pickle.dumps(buffer)))


def with_env(buffer):
    """As `load_replay_buffer` does."""
    buffer.set_env(Rewards())
    buffer.truncate_last_trajectory()
    return buffer


DRIVERS = {"sb3-her": Her(), "sb3-her-infos-by-reference": Her(copy_info_dict=True, by_reference=True)}
