"""Tianshou's trainers end with the same weights on our buffers as on its own, also across a checkpoint."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from pettingzoo.classic import tictactoe_v3
from tianshou import data as stock
from tianshou.algorithm import CQL, DQN, PPO, MultiAgentOffPolicyAlgorithm
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.modelfree.reinforce import DiscreteActorPolicy
from tianshou.algorithm.modelfree.sac import SACPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data.collector import EpisodeRolloutHookMCReturn
from tianshou.env import DummyVectorEnv, PettingZooEnv
from tianshou.trainer import OfflineTrainerParams, OffPolicyTrainerParams, OnPolicyTrainerParams
from tianshou.utils.net import continuous, discrete
from tianshou.utils.net.common import Net, Recurrent

from stepwell.integrations import tianshou

ENVS = 4
QUIET = {"max_epochs": 1, "verbose": False, "show_progress": False}
ADAM = AdamOptimizerFactory(lr=1e-3)


def seeded_envs(make):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    np.random.seed(0)
    envs = DummyVectorEnv([make] * ENVS)
    envs.seed(0)
    return envs


def cartpole():
    return gym.make("CartPole-v1")


def dqn(model, actions):
    actions.seed(0)
    policy = DiscreteQLearningPolicy(model=model, action_space=actions, eps_training=0.3)
    return DQN(policy=policy, optim=ADAM, n_step_return_horizon=3, target_update_freq=20)


def train_off_policy(algorithm, envs, buffer, steps=400):
    collector = stock.Collector(algorithm, envs, buffer, exploration_noise=True)
    schedule = {"collection_step_num_env_steps": 8, "update_step_num_gradient_steps_per_sample": 0.25}
    algorithm.run_training(
        OffPolicyTrainerParams(training_collector=collector, epoch_num_steps=steps, batch_size=32, **schedule, **QUIET)
    )


def weights(algorithm):
    return torch.cat([parameter.detach().ravel() for parameter in algorithm.parameters()])


def through_pickle(buffer, folder):
    return pickle.loads(pickle.dumps(buffer))


def through_hdf5(buffer, folder):
    buffer.save_hdf5(folder / "buffer.hdf5")
    return type(buffer).load_hdf5(folder / "buffer.hdf5")


@pytest.mark.parametrize("checkpoint", [through_pickle, through_hdf5])
@pytest.mark.parametrize("kind", ["uniform", "prioritized", "recurrent"])
def test_dqn_with_a_checkpoint(kind, checkpoint, tmp_path):
    def train(module):
        envs = seeded_envs(cartpole)
        if kind == "recurrent":
            model = Recurrent(layer_num=1, state_shape=4, action_shape=2, hidden_layer_size=8)
            buffer = module.VectorReplayBuffer(600, ENVS, stack_num=4, ignore_obs_next=True)
        else:
            model = Net(state_shape=4, action_shape=2, hidden_sizes=[16])
            cls = module.PrioritizedVectorReplayBuffer if kind == "prioritized" else module.VectorReplayBuffer
            buffer = cls(600, ENVS, alpha=0.6, beta=0.4)
        train_off_policy(algorithm := dqn(model, envs.action_space[0]), envs, buffer)
        train_off_policy(algorithm, envs, checkpoint(buffer, tmp_path) if module is tianshou else buffer)
        return weights(algorithm)

    assert torch.equal(train(tianshou), train(stock))


def test_dqn_resumes_by_name(path):
    envs = seeded_envs(cartpole)
    algorithm = dqn(Net(state_shape=4, action_shape=2, hidden_sizes=[16]), envs.action_space[0])
    for run in range(2):
        buffer = tianshou.PrioritizedVectorReplayBuffer(2000, ENVS, alpha=0.6, beta=0.4, store=path, name="replay")
        assert len(buffer) == 400 * run
        train_off_policy(algorithm, envs, buffer)
    held = buffer.sample_indices(0)
    goes_on = held[buffer.next(held) != held]
    assert len(goes_on) > 700
    assert np.array_equal(buffer.obs_next[goes_on], buffer.obs[buffer.next(goes_on)])


def test_ppo():
    def train(module):
        envs = seeded_envs(cartpole)
        net = Net(state_shape=4, hidden_sizes=[16])
        actor = discrete.DiscreteActor(preprocess_net=net, action_shape=2)
        policy = DiscreteActorPolicy(actor=actor, action_space=envs.action_space[0])
        ppo = PPO(policy=policy, critic=discrete.DiscreteCritic(preprocess_net=net), optim=ADAM)
        collector = stock.Collector(ppo, envs, module.VectorReplayBuffer(400, ENVS))
        schedule = {"epoch_num_steps": 800, "collection_step_num_env_steps": 200, "batch_size": 64}
        ppo.run_training(OnPolicyTrainerParams(training_collector=collector, **schedule, **QUIET))
        return weights(ppo)

    assert torch.equal(train(tianshou), train(stock))


def test_two_agents_at_tic_tac_toe():
    def train(module):
        env = PettingZooEnv(tictactoe_v3.env())
        envs = seeded_envs(lambda: PettingZooEnv(tictactoe_v3.env()))
        agents = [dqn(Net(state_shape=(3, 3, 2), action_shape=9), env.action_space) for _ in range(2)]
        both = MultiAgentOffPolicyAlgorithm(algorithms=agents, env=env)
        train_off_policy(both, envs, module.VectorReplayBuffer(200, ENVS), 240)
        return torch.cat([weights(agent) for agent in agents])

    assert torch.equal(train(tianshou), train(stock))


def test_calibrated_cql_on_steps_that_a_hook_has_added_to():
    def train(module):
        envs = seeded_envs(lambda: gym.make("Pendulum-v1", max_episode_steps=20))
        actor = continuous.ContinuousActorProbabilistic(
            preprocess_net=Net(state_shape=3), action_shape=1, unbounded=True
        )
        critic = continuous.ContinuousCritic(preprocess_net=Net(state_shape=3, action_shape=1, concat=True))
        policy = SACPolicy(actor=actor, action_space=envs.action_space[0])
        cql = CQL(policy=policy, policy_optim=ADAM, critic=critic, critic_optim=ADAM, calibrated=True)
        collected, buffer = module.VectorReplayBuffer(200, ENVS), module.ReplayBuffer(160)
        collector = stock.Collector(cql, envs, collected, on_episode_done_hook=EpisodeRolloutHookMCReturn())
        collector.collect(n_episode=8, reset_before_collect=True)
        buffer.update(collected)
        cql.run_training(OfflineTrainerParams(buffer=buffer, epoch_num_steps=10, batch_size=16, **QUIET))
        return torch.cat([weights(cql), torch.tensor(buffer[:].mc_return_to_go).nan_to_num()])

    assert torch.equal(train(tianshou), train(stock))
