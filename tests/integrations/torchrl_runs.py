"""Trains DQN on CartPole with each sampler and each storage, resumes it from `dumps`, and prints the weights.

TorchRL 0.15.0's compiled priority tree shares a library with an autograd function whose symbol torch 2.13 lacks.
Nothing here calls that function, so binding symbols on first use loads the real tree. That takes a process of its own.
"""

# ruff: noqa: E402
import hashlib
import json
import os
import sys

import numpy as np
import torch

sys.setdlopenflags(os.RTLD_LAZY)

from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.data.replay_buffers.samplers import PrioritizedSampler, PrioritizedSliceSampler, SliceSampler
from torchrl.envs import GymEnv
from torchrl.modules import MLP, QValueActor
from torchrl.objectives import DQNLoss, SoftUpdate

from stepwell.integrations.torchrl import Storage

SIZE = 150
SAMPLERS = {
    "uniform": lambda: None,
    "slices": lambda: SliceSampler(slice_len=4),
    "prioritized": lambda: PrioritizedSampler(SIZE, 0.7, 0.5),
    "prioritized slices": lambda: PrioritizedSliceSampler(SIZE, 0.7, 0.5, slice_len=4),
}


def train(kind, sampler, folder, make_env=lambda: GymEnv("CartPole-v1")):
    torch.manual_seed(0), np.random.seed(0)
    env = make_env()
    env.set_seed(0)
    actor = QValueActor(MLP(4, 2, num_cells=[16]), spec=env.action_spec)
    loss = DQNLoss(actor, action_space=env.action_spec)
    target, optimizer = SoftUpdate(loss, tau=0.1), torch.optim.Adam(loss.parameters(), 1e-2)
    buffer, digests = TensorDictReplayBuffer(storage=kind(SIZE), sampler=sampler(), batch_size=16), []
    for count, data in enumerate(Collector(env, actor, frames_per_batch=40, total_frames=320), 1):
        buffer.extend(data)
        for _ in range(3):
            batch = buffer.sample()
            optimizer.zero_grad()
            loss(batch)["loss"].backward()
            optimizer.step(), target.step()
            buffer.update_tensordict_priority(batch)
        if count % 4 == 0:
            weights = torch.nn.utils.parameters_to_vector(actor.parameters())
            digests.append(hashlib.sha256(weights.detach().numpy()).hexdigest())
            buffer.dumps(folder)
            buffer = TensorDictReplayBuffer(storage=kind(SIZE), sampler=sampler(), batch_size=16)
            buffer.loads(folder)
    return digests


def resumed_by_name():
    """The slots that a new prioritized buffer draws from a table that it finds filled."""
    for _ in range(2):
        buffer = TensorDictReplayBuffer(
            storage=Storage(9, store="store", name="kept"), sampler=PrioritizedSampler(9, 1, 1)
        )
        buffer.extend(GymEnv("CartPole-v1").rollout(3))
    return buffer.sample(500)["index"].unique().tolist()


if __name__ == "__main__":
    torch.set_num_threads(1)
    kinds = Storage, LazyTensorStorage
    runs = {name: [train(kind, SAMPLERS[name], f"{name} {kind.__name__}") for kind in kinds] for name in SAMPLERS}
    with open("results.json", "w") as file:
        json.dump({"runs": runs, "resumed by name": resumed_by_name()}, file)
