import numpy as np
from conformance.driver import Driver, Steps
from integrations.tianshou_steps import run_without_numba
from tianshou.data import Batch

from stepwell.integrations import tianshou

run_without_numba()


class Tianshou(Driver):
    """`x` is the reward, and `y` the action."""

    def __init__(self, cls, envs, **options):
        self.cls, self.envs, self.options = cls, envs, options

    def make(self, capacity, **options):
        return self.cls(capacity, **self.options, **options)

    def add(self, buffer, x, frame, ends):
        step = Batch(obs=frame, obs_next=frame, act=0 * x, rew=x, terminated=ends, truncated=0 * x)
        buffer.add(step, buffer_ids=np.arange(self.envs))

    def held(self, buffer):
        return steps_of(buffer[:])

    def sample(self, buffer):
        return steps_of(buffer.sample(64)[0])

    def edit(self, buffer, x, y):
        buffer.act[buffer.rew == x] = y

    def ways_of_saving(self):
        return super().ways_of_saving() | {"hdf5": through_hdf5}


def steps_of(batch):
    return Steps(batch.rew, batch.act, batch.obs)


def through_hdf5(buffer, folder, store):
    buffer.save_hdf5(folder / "buffer.hdf5")
    return type(buffer).load_hdf5(folder / "buffer.hdf5", store=store)


PRIORITIES = {"alpha": 0.6, "beta": 0.4}
DRIVERS = {
    "tianshou": Tianshou(tianshou.ReplayBuffer, 1),
    "tianshou-vector": Tianshou(tianshou.VectorReplayBuffer, 2, buffer_num=2),
    "tianshou-prioritized": Tianshou(tianshou.PrioritizedReplayBuffer, 1, **PRIORITIES),
    "tianshou-prioritized-vector": Tianshou(tianshou.PrioritizedVectorReplayBuffer, 2, buffer_num=2, **PRIORITIES),
}
