import shutil

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from stable_baselines3 import DQN

import stepwell
from stepwell.integrations.sb3 import ReplayBuffer


def test_a_column_can_be_scaled_in_place_but_not_replaced(store):
    buffer = ReplayBuffer(2, Discrete(2), Discrete(2), store=store)
    buffer.add(*np.ones((4, 1), int), np.zeros(1, bool), [{}])
    buffer.rewards *= 2
    with pytest.raises(NotImplementedError, match="can't assign to rewards"):
        buffer.rewards = buffer.dones
    assert buffer.sample(1).rewards.item() == 2


def test_a_policy_loads_without_its_store(path, tmp_path):
    with stepwell.open(path) as store:
        options = {"replay_buffer_class": ReplayBuffer, "replay_buffer_kwargs": {"store": store}}
        DQN("MlpPolicy", "CartPole-v1", **options).save(tmp_path / "model")
    shutil.rmtree(path)
    model = DQN.load(tmp_path / "model", custom_objects={"replay_buffer_kwargs": {}})
    assert model.predict(np.zeros(4))[0] in (0, 1) and not path.exists()
