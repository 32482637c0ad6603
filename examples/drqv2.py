"""DrQ-v2: continuous control from pixels, on DeepMind Control.

    python examples/drqv2.py --task walker-walk --device cuda --store runs/walker --log runs/walker.csv

The agent is that of Yarats and others, "Mastering Visual Continuous Control" (2021). Its replay is one table, which
stores each rendered frame once and compressed, and stacks and sums the n-step transitions as it reads them.
It needs `dm_control`, and Debian's `libosmesa6` or another `MUJOCO_GL`.
"""

import argparse
import copy
import csv
import json
import os
from pathlib import Path

import numpy as np
import torch
from torch import nn

import stepwell

STACK, ACTION_REPEAT, SHIFT = 3, 2, 4


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--task", default="cartpole-swingup")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--store", type=Path, help="a new folder; by default the store is temporary")
    parser.add_argument("--ram", default="1GB")
    parser.add_argument("--log", type=Path, help="a CSV file for examples/plot.py")
    parser.add_argument("--steps", type=int, default=250_000)
    parser.add_argument("--warmup", type=int, default=2_000, help="steps of random play")
    parser.add_argument("--explore", type=int, default=50_000, help="steps over which the noise falls")
    parser.add_argument("--capacity", type=int, default=1_000_000)
    parser.add_argument("--size", type=int, default=84, help="of a frame's sides")
    parser.add_argument("--hidden", type=int, default=1024)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--train-every", type=int, default=2)
    return parser.parse_args()


class PixelEnv:
    """An observation is the last three frames, joined on the channels: `[9, size, size]`."""

    def __init__(self, task: str, size: int, seed: int) -> None:
        os.environ.setdefault("MUJOCO_GL", "osmesa")
        from dm_control import suite

        self.env, self.size = suite.load(*task.split("-"), task_kwargs={"random": seed}), size
        (self.actions,) = self.env.action_spec().shape

    def render(self) -> np.ndarray:
        return self.env.physics.render(self.size, self.size, camera_id=0).transpose(2, 0, 1)

    def reset(self) -> np.ndarray:
        self.env.reset()
        return np.concatenate([self.render()] * STACK)

    def step(self, obs: np.ndarray, action: np.ndarray) -> dict:
        reward = 0.0
        for _ in range(ACTION_REPEAT):
            result = self.env.step(action)
            reward += float(result.reward)
            if result.last():
                break
        step = {"obs": obs, "action": action, "reward": reward, "next_obs": np.concatenate([obs[3:], self.render()])}
        return step | {"terminated": result.discount == 0, "truncated": result.last()}


def shifted(obs: torch.Tensor) -> torch.Tensor:
    """Moves each picture by up to four pixels each way, and repeats its edge."""
    size = obs.shape[-1]
    padded = nn.functional.pad(obs.float(), (SHIFT,) * 4, "replicate")
    crops = padded.unfold(2, size, 1).unfold(3, size, 1)
    top, left = torch.randint(2 * SHIFT + 1, (2, len(obs)))
    return crops[torch.arange(len(obs)), :, top, left]


def trunk(features: int) -> nn.Module:
    return nn.Sequential(nn.Linear(features, 50), nn.LayerNorm(50), nn.Tanh())


def head(inputs: int, hidden: int, outputs: int) -> nn.Module:
    layers = nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, outputs)
    return nn.Sequential(*layers)


class Critic(nn.Module):
    def __init__(self, features: int, actions: int, hidden: int) -> None:
        super().__init__()
        self.trunk, self.heads = trunk(features), nn.ModuleList(head(50 + actions, hidden, 1) for _ in range(2))

    def forward(self, features: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
        joined = torch.cat([self.trunk(features), action], 1)
        return torch.stack([q(joined)[:, 0] for q in self.heads])


class Agent(nn.Module):
    def __init__(self, actions: int, args: argparse.Namespace) -> None:
        super().__init__()
        later = [layer for _ in range(3) for layer in (nn.Conv2d(32, 32, 3), nn.ReLU())]
        self.encoder = nn.Sequential(nn.Conv2d(3 * STACK, 32, 3, 2), nn.ReLU(), *later, nn.Flatten())
        features = self.encoder(torch.zeros(1, 3 * STACK, args.size, args.size)).shape[1]
        self.actor = nn.Sequential(trunk(features), head(50, args.hidden, actions), nn.Tanh())
        self.critic = Critic(features, actions, args.hidden)
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                nn.init.orthogonal_(layer.weight, 2**0.5 if isinstance(layer, nn.Conv2d) else 1)
                nn.init.zeros_(layer.bias)
        self.target = copy.deepcopy(self.critic)
        self.to(args.device)
        self.critic_optimizer = torch.optim.Adam([*self.encoder.parameters(), *self.critic.parameters()], args.lr)
        self.actor_optimizer = torch.optim.Adam(self.actor.parameters(), args.lr)

    def encode(self, obs: torch.Tensor) -> torch.Tensor:
        # Frames are stored as bytes, and scaled only here.
        return self.encoder(obs / 255 - 0.5)

    def act(self, features: torch.Tensor, noise: float, clip: float = 0.3) -> torch.Tensor:
        mean = self.actor(features)
        action = mean + (noise * torch.randn_like(mean)).clamp(-clip, clip)
        # The gradient passes through the bounds.
        return action + (action.clamp(-1, 1) - action).detach()

    def update(self, batch: stepwell.Batch, noise: float) -> float:
        features = self.encode(shifted(batch["obs"]))
        with torch.no_grad():
            later = self.encode(shifted(batch["next_obs"]))
            # `reward` is the n-step sum. `discount` is gamma ** (steps really taken), and 0 after termination.
            wanted = batch["reward"] + batch.discount * self.target(later, self.act(later, noise)).amin(0)
        critic_loss = (self.critic(features, batch["action"]) - wanted).square().mean(1).sum()
        descend(self.critic_optimizer, critic_loss)

        features = features.detach()
        descend(self.actor_optimizer, -self.critic(features, self.act(features, noise)).amin(0).mean())
        for target, online in zip(self.target.parameters(), self.critic.parameters(), strict=True):
            target.data.lerp_(online.data, 0.01)
        return critic_loss.item()


def descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def main() -> None:
    args = parse_args()
    torch.manual_seed(args.seed)
    rng, env = np.random.default_rng(args.seed), PixelEnv(args.task, args.size, args.seed)
    agent, losses = Agent(env.actions, args), []
    if args.log:
        args.log.parent.mkdir(parents=True, exist_ok=True)

    with (
        stepwell.open(args.store, ram=args.ram, resume=False, seed=args.seed) as store,
        open(args.log or os.devnull, "w", buffering=1, newline="") as file,
    ):
        log = csv.writer(file)
        log.writerow(["step", "return"])
        replay = store.table("replay", capacity=args.capacity)
        obs, total = env.reset(), 0.0

        for number in range(1, args.steps + 1):
            noise = max(0.1, 1 - 0.9 * number / args.explore)
            if number <= args.warmup:
                action = rng.uniform(-1, 1, env.actions).astype(np.float32)
            else:
                with torch.no_grad():
                    features = agent.encode(torch.as_tensor(obs[None], device=args.device))
                    action = agent.act(features, noise, clip=2)[0].cpu().numpy()
            step = env.step(obs, action)
            replay.add(step)
            obs, total = step["next_obs"], total + step["reward"]

            if step["truncated"]:
                log.writerow([number, total])
                print(f"step {number:>9,}  return {total:7.1f}", flush=True)
                obs, total = env.reset(), 0.0
            if number >= args.warmup and number % args.train_every == 0:
                losses.append(agent.update(replay.sample(args.batch, n_step=3, gamma=0.99).torch(args.device), noise))
        usage = store.usage()
    env.env.physics.free()

    tenth = max(1, len(losses) // 10)
    summary = {"updates": len(losses), "first_loss": np.mean(losses[:tenth]), "last_loss": np.mean(losses[-tenth:])}
    print(json.dumps(summary | {"raw_bytes": usage.raw_bytes, "disk_bytes": usage.disk_bytes}))


if __name__ == "__main__":
    main()
