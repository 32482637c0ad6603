"""Real training runs. As a script, which `rllib_launch` starts, it does those that are named."""

import gc
import os
import re
import sys
import traceback
from pathlib import Path

import gymnasium
import numpy as np
import ray
import torch
from integrations.rllib_chunks import contents
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.env.multi_agent_env import MultiAgentEnv, make_multi_agent
from ray.rllib.utils import replay_buffers as stock

from stepwell.integrations.rllib import EpisodeReplayBuffer, GuardCallback, PrioritizedEpisodeReplayBuffer

STEPS = 24
TINY = {"fcnet_hiddens": [8], "head_fcnet_hiddens": [8]}


def configured(config, env, kind, model=TINY, **training):
    """An iteration takes `STEPS` env steps, and learns from the 12th of the run on."""
    config.environment(env).debugging(seed=0).rl_module(model_config=model).env_runners(rollout_fragment_length=4)
    config.reporting(min_sample_timesteps_per_iteration=STEPS, min_time_s_per_iteration=0)
    config.training(train_batch_size_per_learner=16, num_steps_sampled_before_learning_starts=12, **training)
    return config.callbacks(on_algorithm_init=kind.install) if kind else config


def two_agents(config):
    return config.multi_agent(policies={"p0", "p1"}, policy_mapping_fn=lambda agent, *_, **__: f"p{agent}")


def held(buffer):
    """A sample under a fixed seed, which shows the steps, their links and their priorities."""
    buffer.rng = np.random.default_rng(0)
    sample = buffer.sample(64, n_step=2, beta=1.0, sample_episodes=True)
    return [(each.get_observations(-1).tolist(), each.get_extra_model_outputs("weights", 0)) for each in sample]


def train_save_and_resume(config, kind, folder):
    """Returns the resumed algorithm after one more iteration, and the sample that the checkpoint held."""
    algorithm = config.build_algo()
    results = algorithm.train()
    assert type(algorithm.local_replay_buffer) is kind and results["replay_buffer"]["num_env_steps_sampled"] > 0
    algorithm.save_to_path(folder.absolute())
    size, before = len(algorithm.local_replay_buffer), held(algorithm.local_replay_buffer)
    algorithm.stop()
    del algorithm
    gc.collect()
    resumed = Algorithm.from_checkpoint(str(folder.absolute()))
    assert (len(resumed.local_replay_buffer), held(resumed.local_replay_buffer)) == (size, before) and size >= STEPS
    resumed.train()
    assert len(resumed.local_replay_buffer) >= size + STEPS
    return resumed, before


def dqn_in_its_checkpoint():
    kind = PrioritizedEpisodeReplayBuffer
    config = configured(DQNConfig(), "CartPole-v1", kind, n_step=3, store_buffer_in_checkpoints=True)
    resumed, before = train_save_and_resume(config, kind, Path("dqn"))
    assert len({weight for _, weight in before}) > 5
    resumed.restore(str(Path("dqn").absolute()))
    assert held(resumed.local_replay_buffer) == before
    resumed.train()


def multi_agent_sac_by_name():
    kind, where = PrioritizedEpisodeReplayBuffer, {"store": "replay", "name": "sac", "no_local_replay_buffer": True}
    config = configured(SACConfig(), make_multi_agent("Pendulum-v1"), kind, replay_buffer_config=where)
    config = two_agents(config.environment(env_config={"num_agents": 2}))
    resumed, before = train_save_and_resume(config, kind, Path("sac"))
    assert resumed.local_replay_buffer.get_module_ids() == ["p0", "p1"] and len({weight for _, weight in before}) > 5


def sac_with_remote_runners():
    config = configured(SACConfig(), "Pendulum-v1", EpisodeReplayBuffer, store_buffer_in_checkpoints=True)
    config.env_runners(num_env_runners=1, num_envs_per_env_runner=2)
    train_save_and_resume(config, EpisodeReplayBuffer, Path("remote"))[0].stop()


def multi_agent_dqn_in_its_checkpoint():
    config = configured(DQNConfig(), make_multi_agent("CartPole-v1"), EpisodeReplayBuffer, n_step=2)
    config = two_agents(config.environment(env_config={"num_agents": 2}).training(store_buffer_in_checkpoints=True))
    train_save_and_resume(config, EpisodeReplayBuffer, Path("agents"))


def dqn_under_the_guard():
    config = configured(DQNConfig(), "CartPole-v1", EpisodeReplayBuffer, store_buffer_in_checkpoints=True)
    algorithm = config.callbacks(GuardCallback("guarded")).build_algo()
    algorithm.train()
    algorithm.callbacks[0]._save(algorithm)
    assert held(config.build_algo().local_replay_buffer) == held(algorithm.local_replay_buffer)


def ends_with_the_same_weights_as_on_rllibs_buffer(model=TINY, **training):
    weights = []
    for kind in None, EpisodeReplayBuffer:
        replay = {"type": "EpisodeReplayBuffer", "capacity": 60}
        algorithm = configured(
            DQNConfig(), "CartPole-v1", kind, model, replay_buffer_config=replay, **training
        ).build_algo()
        assert type(algorithm.local_replay_buffer) is (kind or stock.EpisodeReplayBuffer)
        algorithm.local_replay_buffer.rng = np.random.default_rng(0)
        for _ in range(4):
            algorithm.train()
        assert algorithm.local_replay_buffer.get_num_episodes_evicted()
        weights.append(algorithm.get_module().state_dict())
    assert all(torch.equal(weights[0][name], weights[1][name]) for name in weights[0])


def stateful_dqn_ends_with_the_same_weights():
    model = TINY | {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 5}
    ends_with_the_same_weights_as_on_rllibs_buffer(model, burn_in_len=1)


def priorities_reach_the_steps_whose_errors_they_are():
    """The learner's batch has each module's rows in the order of the sample."""
    kind = PrioritizedEpisodeReplayBuffer
    config = configured(DQNConfig(), make_multi_agent("CartPole-v1"), kind).environment(env_config={"num_agents": 3})
    algorithm = config.multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared").build_algo()
    algorithm.train()
    sample, learner = algorithm.local_replay_buffer.sample(64), algorithm.learner_group._learner
    batch = learner._learner_connector(rl_module=learner.module, batch={}, episodes=sample, shared_data={})
    assert batch["shared"]["obs"].tolist() == [each.get_observations(0).tolist() for each in sample]


class TakingTurns(MultiAgentEnv):
    """Two players move in turn, and the last move rewards both. An observation is the game's number and the time."""

    def __init__(self, config=None):
        super().__init__()
        self.agents, self.possible_agents, self.game = ["x", "o"], ["x", "o"], 0
        self.observation_spaces = dict.fromkeys(self.agents, gymnasium.spaces.Box(0, 1e6, (2,)))
        self.action_spaces = dict.fromkeys(self.agents, gymnasium.spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        self.game, self.t = self.game + 1, 0
        return {"x": np.float32([self.game, 0])}, {}

    def step(self, actions):
        self.t += 1
        over = self.t == 9 + self.game % 2
        observations = dict.fromkeys(
            self.agents if over else [self.agents[self.t % 2]], np.float32([self.game, self.t])
        )
        return observations, dict.fromkeys(self.agents, float(self.t)), {"__all__": over}, {}, {}


def a_turn_based_game_gives_the_same_transitions():
    config = configured(DQNConfig(), TakingTurns, None, replay_buffer_config={"type": "EpisodeReplayBuffer"})
    config.multi_agent(policies={"x", "o"}, policy_mapping_fn=lambda agent, *_, **__: agent)
    runner, buffers = config.build_algo().env_runner, [EpisodeReplayBuffer(30), stock.MultiAgentEpisodeReplayBuffer(30)]
    for steps in [1, 3, 2, 1, 1, 5] * 4:
        chunks = runner.sample(num_timesteps=steps)
        for buffer in buffers:
            buffer.add(list(chunks))
        assert len({(len(each), each.get_num_agent_timesteps()) for each in buffers}) == 1
    ours, theirs = ({repr(contents(each)) for each in buffer.sample(300, n_step=2)} for buffer in buffers)
    assert ours == theirs and len(ours) > 12


def the_pages_code_runs():
    page = (Path(__file__).parents[2] / "docs/rllib.md").read_text()
    exec("".join(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)), names := {})
    assert len(names["resumed"].local_replay_buffer) >= 1000


if __name__ == "__main__":
    assert os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") == "0", "start this process through `local_ray`"
    torch.set_num_threads(1)
    ray.init(num_cpus=2, include_dashboard=False, object_store_memory=100 << 20, log_to_driver=False)
    for name in sys.argv[1:]:
        try:
            globals()[name]()
            print("passed", name, flush=True)
        except Exception:
            traceback.print_exc()
