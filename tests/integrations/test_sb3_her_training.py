"""Under one seed, hindsight training gives the stock buffer's weights bit for bit, also after a resume."""

import shutil

import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from stable_baselines3 import DQN, SAC
from stable_baselines3 import HerReplayBuffer as Stock
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize
from support import STRESS

from stepwell.integrations.sb3 import HerReplayBuffer

pytestmark = [pytest.mark.usefixtures("one_torch_thread"), pytest.mark.filterwarnings("ignore:The last trajectory")]

SMALL = {"buffer_size": 100, "learning_starts": 40, "batch_size": 16, "train_freq": 4, "seed": 0, "device": "cpu"}


def bits(count=6, envs=2, wrapper=None, **options):
    options |= {"n_bits": count, "max_steps": count}
    return make_vec_env(BitFlippingEnv, envs, 0, wrapper_class=wrapper, env_kwargs=options)


def as_floats(env):
    """`VecNormalize` takes only boxes."""
    boxes = spaces.Dict({key: spaces.Box(0, 1, space.shape) for key, space in env.observation_space.items()})
    return TransformObservation(env, lambda obs: {key: part.astype("float32") for key, part in obs.items()}, boxes)


def model_on(kind, options, env, algorithm=DQN, **others):
    others = SMALL | {"policy_kwargs": {"net_arch": [16]}} | others
    return algorithm("MultiInputPolicy", env, replay_buffer_class=kind, replay_buffer_kwargs=options, **others)


def weights(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.policy.parameters()])


def normalized():
    return VecNormalize(bits(continuous=True, wrapper=as_floats))


RUNS = {
    "dqn": (DQN, bits, {"goal_selection_strategy": "future"}, True),
    "dqn, going on": (DQN, bits, {"goal_selection_strategy": "final", "copy_info_dict": True}, False),
    "sac, normalized": (SAC, normalized, {"goal_selection_strategy": "episode"}, True),
}


def train_and_resume(name, folder, kind, **options):
    algorithm, make_env, strategy, truncate = RUNS[name]
    model = model_on(kind, strategy | options, make_env(), algorithm)
    first = weights(model.learn(136))
    model.save(folder / "model"), model.save_replay_buffer(folder / "buffer")
    env = model.env
    del model
    if not options.get("by_reference"):
        shutil.rmtree(folder / "store", ignore_errors=True)
    model = algorithm.load(folder / "model", make_env() if truncate else env, force_reset=truncate)
    model.load_replay_buffer(folder / "buffer", truncate_last_traj=truncate)
    assert type(model.replay_buffer) is kind
    return first, weights(model.learn(80, reset_num_timesteps=False))


@pytest.mark.parametrize("name", RUNS)
def test_training_and_resuming_give_sb3s_weights(tmp_path, name):
    wanted = train_and_resume(name, tmp_path, Stock)
    assert not torch.equal(*wanted)
    for by_reference in False, True:
        got = train_and_resume(name, tmp_path, HerReplayBuffer, store=tmp_path / "store", by_reference=by_reference)
        assert all(map(torch.equal, got, wanted))


def test_a_loaded_model_goes_on_in_its_named_table(tmp_path):
    model = model_on(HerReplayBuffer, {"store": tmp_path / "store", "name": "replay"}, bits(), buffer_size=1000)
    model.learn(64).save(tmp_path / "model")
    rewards = model.replay_buffer.rewards[:32]
    del model
    buffer = DQN.load(tmp_path / "model", bits()).learn(64, reset_num_timesteps=False).replay_buffer
    assert (buffer.size(), buffer.rewards[:32].tolist()) == (64, rewards.tolist())


@pytest.mark.skipif(not STRESS, reason="the short runs above show that it trains as the stock buffer does")
def test_dqn_learns_to_flip_bits():
    options = {"buffer_size": 10_000, "batch_size": 64, "train_freq": 1, "learning_rate": 1e-3, "gamma": 0.9}
    options |= {"target_update_interval": 200, "policy_kwargs": {"net_arch": [64]}}
    model = model_on(HerReplayBuffer, {}, bits(8, 1), **options).learn(6000)
    returns, _ = evaluate_policy(model, bits(8, 1), 100, return_episode_rewards=True)
    print(f"\nreached {(reached := sum(each > -8 for each in returns))} of 100 goals")
    assert reached >= 90
