"""The runs of `torchrl_runs.py` with a collector on two envs, and storages of two dimensions."""

import functools
import json

# First, since it sets how TorchRL's library is loaded.
from torchrl_runs import SAMPLERS, train

# isort: split
import torch
from torchrl.data import LazyTensorStorage, TensorDictPrioritizedReplayBuffer
from torchrl.envs import GymEnv, SerialEnv

from stepwell.integrations.torchrl import Storage


def two_envs():
    return SerialEnv(2, lambda: GymEnv("CartPole-v1"))


def resumed_by_name():
    """The places that a new prioritized buffer draws from a table that it finds filled."""
    for _ in range(2):
        storage = Storage(20, ndim=2, store="store", name="kept")
        buffer = TensorDictPrioritizedReplayBuffer(alpha=1, beta=1, storage=storage)
        buffer.extend(two_envs().rollout(3))
    return buffer.sample(500)["index"].unique(dim=0).tolist()


def train_on(kind, name):
    return train(functools.partial(kind, ndim=2), SAMPLERS[name], f"{name} {kind.__name__}", two_envs)


if __name__ == "__main__":
    torch.set_num_threads(1)
    runs = {name: [train_on(kind, name) for kind in (Storage, LazyTensorStorage)] for name in SAMPLERS}
    with open("results.json", "w") as file:
        json.dump({"runs": runs, "resumed by name": resumed_by_name()}, file)
