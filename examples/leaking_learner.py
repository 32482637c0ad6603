"""RLlib PPO on a clean multi-agent env, with a learner that leaks 3 MB of native memory a call.

    stepwell doctor -- python examples/leaking_learner.py --headroom 400MB
    stepwell doctor --restart -- python examples/leaking_learner.py --headroom 400MB --guard runs/ppo

The first dies at its memory limit, and the doctor names the driver and the line, and clears the env runner. The second
saves a checkpoint before that, is started again, and finishes. It needs the `rllib` and `torch` extras, and Linux.
"""

import argparse
import ctypes
import json
import os
import resource
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import ray
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from stepwell.integrations.rllib import GuardCallback

LEAK = 3_000_000


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--iterations", type=int, default=100)
    parser.add_argument("--headroom", type=megabytes, help="limit the driver to this much more than it starts with")
    parser.add_argument("--guard", type=Path, metavar="FOLDER", help="guard the run, with its checkpoints here")
    parser.add_argument("--healthy", action="store_true", help="leave the leak out")
    parser.add_argument("--pace", type=float, default=0.0, help="the least seconds that an iteration takes")
    return parser.parse_args()


def megabytes(text: str) -> int:
    return int(float(text.upper().removesuffix("MB")) * 1e6)


class Corridors(MultiAgentEnv):
    """Each agent walks a corridor of its own length, so they finish at different times."""

    def __init__(self, config: dict | None = None) -> None:
        super().__init__()
        self.lengths = {"short": 3, "middle": 6, "long": 9}
        self.possible_agents = list(self.lengths)
        self.observation_spaces = dict.fromkeys(self.lengths, gymnasium.spaces.Box(0, 9, (1,)))
        self.action_spaces = dict.fromkeys(self.lengths, gymnasium.spaces.Discrete(2))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self.left, self.agents = dict(self.lengths), list(self.lengths)
        return self.observe(self.agents), {}

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        for agent, action in actions.items():
            self.left[agent] -= int(action)
        terminated = {agent: self.left[agent] == 0 for agent in actions}
        terminated["__all__"] = not any(self.left.values())
        return self.observe(actions), dict.fromkeys(actions, -1.0), terminated, {"__all__": False}, {}

    def observe(self, agents: dict | list) -> dict:
        return {agent: np.array([self.left[agent]], np.float32) for agent in agents}


class LeakingLearner(PPOTorchLearner):
    """Stands in for a C library that allocates a workspace at each call, and never frees it."""

    def compute_loss_for_module(self, **kwargs: object) -> object:
        loss = super().compute_loss_for_module(**kwargs)
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        ctypes.memset(libc.malloc(LEAK) or out_of_memory(), 1, LEAK)  # the leak
        return loss


def out_of_memory() -> None:
    raise MemoryError(f"malloc refused {LEAK:,} bytes")


def configure(args: argparse.Namespace) -> PPOConfig:
    config = (
        PPOConfig()
        .environment(Corridors)
        .multi_agent(policies={"walker"}, policy_mapping_fn=lambda *_, **__: "walker")
        .env_runners(num_env_runners=1)
        .training(train_batch_size_per_learner=64, minibatch_size=64, num_epochs=1, lr=3e-3)
        .rl_module(model_config={"fcnet_hiddens": [32]})
        .debugging(seed=args.seed, log_level="ERROR")
    )
    if not args.healthy:
        config.learners(learner_class=LeakingLearner)
    if args.guard:
        config.callbacks(GuardCallback(args.guard, at=0.97))
    return config


def main() -> None:
    args = parse_args()
    ray.init(num_cpus=1, include_dashboard=False, object_store_memory=100_000_000, log_to_driver=False)
    algorithm = configure(args).build_algo()
    first, result = algorithm.iteration, {}
    while algorithm.iteration < args.iterations:
        began = time.monotonic()
        result = algorithm.train()
        episode_return = result["env_runners"].get("episode_return_mean", float("nan"))
        print(f"iteration {algorithm.iteration}: return {episode_return:.1f}", flush=True)
        if args.headroom and algorithm.iteration == first + 1:
            limit = psutil.Process().memory_info().data + args.headroom
            resource.setrlimit(resource.RLIMIT_DATA, (limit, resource.RLIM_INFINITY))
        time.sleep(max(began + args.pace - time.monotonic(), 0))
    algorithm.stop()
    summary = {"pid": os.getpid(), "resumed_at": first, "iterations": algorithm.iteration}
    print(
        json.dumps(summary | {"steps": result.get("num_env_steps_sampled_lifetime"), "guard": result.get("stepwell")})
    )


if __name__ == "__main__":
    main()
