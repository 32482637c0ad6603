"""Under one seed, training with our buffer gives the stock buffer's weights bit for bit, also after a resume."""

import shutil

import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from support import STRESS

from stepwell.integrations.sb3 import ReplayBuffer, VecEnv

pytestmark = pytest.mark.usefixtures("one_torch_thread")


def in_a_dict(env):
    return TransformObservation(env, lambda obs: {"state": obs}, spaces.Dict(state=env.observation_space))


RUNS = {
    "dqn": (DQN, "MlpPolicy", "CartPole-v1", {}),
    "sac_dict_normalized": (SAC, "MultiInputPolicy", "Pendulum-v1", {"train_freq": 4}),
}


def weights(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.policy.parameters()])


def train_and_resume(name, folder, ours):
    algorithm, policy, env_id, options = RUNS[name]
    buffer_options = {"store": folder / "store"} if ours else {}

    def make_env():
        if algorithm is DQN:
            return make_vec_env(env_id, 2, seed=0)
        return VecNormalize(make_vec_env(env_id, 2, 0, wrapper_class=in_a_dict, env_kwargs={"max_episode_steps": 17}))

    options = options | {"buffer_size": 150, "learning_starts": 40, "batch_size": 16, "seed": 0, "device": "cpu"}
    options |= {"replay_buffer_class": ReplayBuffer if ours else None, "replay_buffer_kwargs": buffer_options}
    model = algorithm(policy, make_env(), policy_kwargs={"net_arch": [16]}, **options)
    first = weights(model.learn(200, CheckpointCallback(100, folder, save_replay_buffer=True)))
    del model
    shutil.rmtree(folder / "store", ignore_errors=True)
    model = algorithm.load(folder / "rl_model_200_steps.zip", make_env(), force_reset=True)
    model.load_replay_buffer(folder / "rl_model_replay_buffer_200_steps.pkl")
    assert isinstance(model.replay_buffer, ReplayBuffer) == ours
    assert model.replay_buffer.full
    return first, weights(model.learn(200, reset_num_timesteps=False))


@pytest.mark.parametrize("name", RUNS)
def test_training_and_resuming_give_sb3s_weights(tmp_path, name):
    got, wanted = train_and_resume(name, tmp_path / "ours", True), train_and_resume(name, tmp_path / "stock", False)
    assert torch.equal(got[0], wanted[0])
    assert torch.equal(got[1], wanted[1])
    assert not torch.equal(*got)


def test_n_step_training_on_our_workers_gives_sb3s_weights():
    def train(vec_env_class, **options):
        env = make_vec_env("CartPole-v1", 3, seed=0, vec_env_cls=vec_env_class)
        model = DQN("MlpPolicy", env, buffer_size=200, gamma=0.9, seed=0, device="cpu", **options).learn(600)
        env.close()
        return weights(model), [episode["r"] for episode in model.ep_info_buffer]

    ours = {"replay_buffer_class": ReplayBuffer, "replay_buffer_kwargs": {"n_steps": 3, "gamma": 0.9}}
    got, wanted = train(lambda env_fns: VecEnv(env_fns, "fork"), **ours), train(DummyVecEnv, n_steps=3)
    assert torch.equal(got[0], wanted[0])
    assert got[1] == wanted[1] != []


def test_sac_learns_pendulum_as_with_the_stock_buffer():
    """The short form only shows that the two runs are the same."""
    results = []
    for kind in (ReplayBuffer, None):
        options = {"learning_rate": 3e-3, "gamma": 0.95, "batch_size": 128, "policy_kwargs": {"net_arch": [64, 64]}}
        model = SAC("MlpPolicy", "Pendulum-v1", replay_buffer_class=kind, seed=0, device="cpu", **options)
        model.learn(5000 if STRESS else 220)
        mean, _ = evaluate_policy(model, make_vec_env("Pendulum-v1", 10, seed=1), 10)
        print(f"\nSAC on Pendulum with {type(model.replay_buffer)}: mean return {mean:.1f}")
        results.append((weights(model).tolist(), mean))
    assert results[0] == results[1]
    assert results[0][1] > -300 or not STRESS
