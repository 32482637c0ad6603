"""An env that returns its whole agent in `info`, and a caller that keeps every `info`.

    ulimit -n 64; python examples/agent_in_info.py

The agent gains a tensor each step. Through `multiprocessing`, each tensor would cross as a descriptor, until
`received 0 items of ancdata`. Here the agent crosses by value while it is small, and then as a short
description, with one warning. It needs torch.
"""

import argparse
import json

import gymnasium as gym
import psutil
import torch

import stepwell


class Agent:
    def __init__(self) -> None:
        self.memory: list[torch.Tensor] = []


class Talkative(gym.Wrapper):
    def __init__(self) -> None:
        super().__init__(gym.make("CartPole-v1"))
        self.agent = Agent()

    def step(self, action):
        obs, reward, terminated, truncated, _ = self.env.step(action)
        self.agent.memory.append(torch.tensor(obs))
        return obs, reward, terminated, truncated, {"agent": self.agent, "seen": self.agent.memory[-1]}


def descriptors() -> int:
    """Of this process and all below it."""
    me = psutil.Process()
    return sum(process.num_fds() for process in (me, *me.children(recursive=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--envs", type=int, default=4)
    parser.add_argument("--steps", type=int, default=5_000)
    args = parser.parse_args()

    kept, counts, wrong = [], [], 0
    with stepwell.VectorEnv([Talkative] * args.envs, autoreset_mode="SameStep") as envs:
        envs.action_space.seed(args.seed)
        envs.reset(seed=args.seed)
        for step in range(args.steps):
            obs, _, terminated, truncated, info = envs.step(envs.action_space.sample())
            kept.append(info)
            for index in (~terminated & ~truncated).nonzero()[0]:
                wrong += info["seen"][index].tolist() != obs[index].tolist()
            if step % 250 == 0 or step == args.steps - 1:
                counts.append(descriptors())

    agents = [agent for info in kept for agent in info.get("agent", ()) if agent is not None]
    whole = [agent for agent in agents if isinstance(agent, Agent)]
    print(f"{len(kept):,} steps of {args.envs} envs, with {min(counts)} to {max(counts)} descriptors in all processes")
    print(f"{len(whole):,} agents came whole. The last came as: {agents[-1]}")
    summary = {"steps": len(kept), "descriptors": counts, "wrong": wrong, "whole": len(whole)}
    print(json.dumps(summary | {"last": str(agents[-1])}))


if __name__ == "__main__":
    main()
