"""Stock Stable-Baselines3, learning until the test ends it."""

import os
import sys
from pathlib import Path

import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback


class UntilStopped(BaseCallback):
    def _on_step(self):
        if self.n_calls == 1:
            Path("began").touch()
        return self.n_calls % 50 or not os.path.exists("stop")


torch.set_num_threads(1)
model = getattr(stable_baselines3, sys.argv[1])("MlpPolicy", "CartPole-v1", seed=0).learn(10**9, UntilStopped())
print(model.num_timesteps)
