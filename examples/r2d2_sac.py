"""Recurrent SAC with R2D2's replay: stored recurrent state, burn-in and sequence priorities.

    python examples/r2d2_sac.py --log runs/r2d2_sac.csv

The task is Pendulum with its velocity hidden, so the agent has to remember. Each step carries four
recurrent states (h and c, of the actor and of the critic). They soon outgrow `ram`, and RSS stays flat.
"""

import argparse
import copy
import csv
import json
import math
import os
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import torch
from torch import Tensor, nn

import stepwell

OBS, HIDDEN = 3, 64
# With anchors BURN_IN apart, a window's burn-in is either all real or, at an episode's start, all padding.
BURN_IN, LENGTH = 8, 16


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--store", type=Path, help="a new folder; by default the store is temporary")
    parser.add_argument("--ram", default="4MB")
    parser.add_argument("--log", type=Path, help="a CSV file for examples/plot.py")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--warmup", type=int, default=2_000)
    parser.add_argument("--train-every", type=int, default=6)
    parser.add_argument("--batch", type=int, default=24)
    parser.add_argument("--lr", type=float, default=2e-3)
    parser.add_argument("--gamma", type=float, default=0.98)
    parser.add_argument("--eval-every", type=int, default=2_000)
    parser.add_argument("--eval-episodes", type=int, default=5)
    parser.add_argument("--final-episodes", type=int, default=100)
    return parser.parse_args()


class BlindPendulum(gym.Wrapper):
    """Shows the last action in place of the velocity. Actions lie in [-1, 1]."""

    def __init__(self) -> None:
        super().__init__(gym.make("Pendulum-v1"))
        self.observation_space = gym.spaces.Box(-1, 1, (OBS,))
        self.action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        obs, info = self.env.reset(seed=seed, options=options)
        return np.array([obs[0], obs[1], 0], np.float32), info

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        obs, *rest = self.env.step(2 * action)
        return np.array([obs[0], obs[1], action[0]], np.float32), *rest


def mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, outputs)
    )


class Memory(nn.Module):
    """An LSTM over `[B, T, OBS]`. Its state is one tensor, `[B, 2, HIDDEN]`, which is how the table holds it."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(OBS, HIDDEN, batch_first=True)

    def forward(self, obs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        # The angle changes little in one step, and the velocity has to be read from that change.
        outputs, (h, c) = self.lstm(4 * obs, state.transpose(0, 1).contiguous().split(1))
        return torch.cat([outputs, obs], -1), torch.stack([h[0], c[0]], 1)


class Actor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.memory, self.head = Memory(), mlp(HIDDEN + OBS, 2)

    def sample(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """A tanh-Gaussian action, and its log-probability."""
        mean, log_std = self.head(features).split(1, -1)
        noise, log_std = torch.randn_like(mean), log_std.clamp(-5, 2)
        action = torch.tanh(mean + noise * log_std.exp())
        log_prob = -(noise**2 + math.log(2 * math.pi)) / 2 - log_std - torch.log(1 - action**2 + 1e-6)
        return action, log_prob[..., 0]


class Critic(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.memory, self.heads = Memory(), nn.ModuleList(mlp(HIDDEN + OBS + 1, 1) for _ in range(2))

    def values(self, features: Tensor, action: Tensor) -> Tensor:
        inputs = torch.cat([features, action], -1)
        return torch.cat([head(inputs) for head in self.heads], -1)


class Learner:
    def __init__(self, lr: float, gamma: float) -> None:
        self.actor, self.critic, self.gamma = Actor(), Critic(), gamma
        self.target = copy.deepcopy(self.critic).requires_grad_(False)
        self.log_temperature = torch.tensor(-3.0, requires_grad=True)
        self.policy = [*self.actor.parameters(), self.log_temperature]
        self.optimizer = torch.optim.Adam([*self.policy, *self.critic.parameters()], lr, fused=True)

    @torch.no_grad()
    def burn_in(self, memory: Memory, batch: stepwell.Batch, stored: Tensor) -> Tensor:
        """The state at each window's anchor, refreshed by today's weights."""
        _, state = memory(batch["obs"][:, :BURN_IN], stored)
        return torch.where(batch.mask[:, 0, None, None], state, stored)

    def learn(self, batch: stepwell.Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Takes one gradient step. Returns each window's priority, and the states at its anchor."""
        actor, critic, target = self.actor, self.critic, self.target
        actor_state = self.burn_in(actor.memory, batch, batch["actor_state"])
        critic_state = self.burn_in(critic.memory, batch, batch["critic_state"])
        action, reward, terminated = (batch[name][:, BURN_IN:] for name in ("action", "reward", "terminated"))
        obs = torch.cat([batch["obs"][:, BURN_IN, None], batch["next_obs"][:, BURN_IN:]], 1)
        mask = batch.mask[:, BURN_IN:]
        weights = batch.weights[:, None] * mask / mask.sum()

        new_action, log_prob = actor.sample(actor.memory(obs, actor_state)[0])
        entropy_bonus = -self.log_temperature.detach().exp() * log_prob
        with torch.no_grad():
            later = target.values(target.memory(obs, critic_state)[0], new_action).amin(-1) + entropy_bonus
            wanted = reward / 10 + self.gamma * ~terminated * later[:, 1:]
        features = critic.memory(obs[:, :-1], critic_state)[0]
        errors = critic.values(features, action) - wanted[..., None]
        value = critic.values(features.detach(), new_action[:, :-1]).amin(-1) + entropy_bonus[:, :-1]
        excess_entropy = 1 - log_prob[:, :-1].detach()

        self.optimizer.zero_grad()
        (weights * errors.square().sum(-1)).sum().backward()
        (weights * (self.log_temperature * excess_entropy - value)).sum().backward(inputs=self.policy)
        self.optimizer.step()
        with torch.no_grad():
            for slow, fast in zip(target.parameters(), critic.parameters(), strict=True):
                slow.lerp_(fast, 0.02)
            sizes = errors.abs().mean(-1) * mask
            priorities = 0.9 * sizes.amax(1) + 0.1 * sizes.sum(1) / mask.sum(1) + 1e-4
        return priorities, {"actor_state": actor_state, "critic_state": critic_state}


@torch.no_grad()
def evaluate(actor: Actor, episodes: int, seed: int) -> float:
    """The mean return of the deterministic policy. Pendulum's episodes all have the same length."""
    envs = gym.vector.SyncVectorEnv([BlindPendulum] * episodes)
    obs, _ = envs.reset(seed=seed)
    state, total, truncated = torch.zeros(episodes, 2, HIDDEN), 0.0, np.array(False)
    while not truncated.all():
        features, state = actor.memory(torch.as_tensor(obs)[:, None], state)
        obs, rewards, _, truncated, _ = envs.step(actor.head(features)[:, 0, :1].tanh().numpy())
        total += float(rewards.mean())
    return total


def main() -> None:
    args = parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(args.seed)
    learner, blank = Learner(args.lr, args.gamma), torch.zeros(1, 2, HIDDEN)
    if args.log:
        args.log.parent.mkdir(parents=True, exist_ok=True)

    with (
        stepwell.open(args.store, ram=args.ram, resume=False, seed=args.seed) as store,
        open(args.log or os.devnull, "w", buffering=1, newline="") as file,
    ):
        log = csv.writer(file)
        log.writerow(["step", "return", "rss_mb", "added_mb"])
        states = dict.fromkeys(["actor_state", "critic_state"], stepwell.Field((2, HIDDEN), "float32", mutable=True))
        replay = store.table("replay", capacity=1_000_000, alpha=0.6, fields=states)
        env = stepwell.record(BlindPendulum(), replay)
        obs, _ = env.reset(seed=args.seed)
        actor_state = critic_state = blank

        for step in range(1, args.steps + 1):
            # A step holds the states from before its observation, so that a window can start from it.
            env.attach(actor_state=actor_state[0], critic_state=critic_state[0])
            with torch.no_grad():
                seen = torch.as_tensor(obs)[None, None]
                features, actor_state = learner.actor.memory(seen, actor_state)
                _, critic_state = learner.critic.memory(seen, critic_state)
                action = learner.actor.sample(features)[0][0, 0].numpy()
            obs, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                obs, _ = env.reset()
                actor_state = critic_state = blank

            if step >= args.warmup and step % args.train_every == 0:
                learner.optimizer.param_groups[0]["lr"] = args.lr * (1 - 0.9 * step / args.steps)
                batch = replay.sample_sequences(
                    args.batch, LENGTH, burn_in=BURN_IN, stride=BURN_IN, first_only=list(states), beta=0.6
                )
                priorities, fresh = learner.learn(batch.torch())
                replay.set_priorities(batch, priorities)
                # Each anchor is where the next window's burn-in starts.
                replay.update(batch.ids[:, BURN_IN], fresh)

            if step % args.eval_every == 0:
                score = evaluate(learner.actor, args.eval_episodes, seed=step)
                rss, added = psutil.Process().memory_info().rss / 1e6, replay.usage().raw_bytes / 1e6
                log.writerow([step, round(score, 1), round(rss, 2), round(added, 2)])
                print(f"step {step:>7,}  return {score:7.1f}  RSS {rss:6.1f} MB  added {added:6.1f} MB", flush=True)
        usage = store.usage()

    score = evaluate(learner.actor, args.final_episodes, seed=10**9)
    print(json.dumps({"steps": step, "return": score, "raw_bytes": usage.raw_bytes, "ram_budget": usage.ram_budget}))


if __name__ == "__main__":
    main()
