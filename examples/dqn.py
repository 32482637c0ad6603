"""Double DQN with prioritized replay and n-step returns.

    python examples/dqn.py --log runs/dqn.csv
    python examples/dqn.py --env ALE/Pong-v5 --store runs/pong --device cuda

CartPole-v1 stops once its greedy policy averages 495, and is then scored on 100 new episodes.
An ALE id gets the standard preprocessing, a stack of 4 frames and the Nature CNN.
"""

import argparse
import copy
import csv
import json
import os
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import stepwell

CONTROL = {"steps": 150_000, "warmup": 1_000, "batch": 128, "lr": 1e-3, "sync": 400, "explore": 10_000}
CONTROL |= {"capacity": 100_000, "eval_every": 2_000, "eval_episodes": 10, "goal": 495.0}
ATARI = {"steps": 10_000_000, "warmup": 20_000, "batch": 32, "lr": 1e-4, "sync": 8_000, "explore": 250_000}
ATARI |= {"capacity": 1_000_000, "eval_every": 100_000, "eval_episodes": 3, "goal": float("inf")}


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--store", type=Path, help="a new folder; by default the store is temporary")
    parser.add_argument("--ram", default="256MB")
    parser.add_argument("--log", type=Path, help="a CSV file for examples/plot.py")
    parser.add_argument("--n-step", type=int, default=3)
    parser.add_argument("--gamma", type=float, default=0.99)
    parser.add_argument("--train-every", type=int, default=4)
    parser.add_argument("--final-episodes", type=int, default=100)
    for name, value in CONTROL.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(value), help=f"{value}; for ALE, {ATARI[name]}")
    parser.set_defaults(**(ATARI if is_atari(parser.parse_args().env) else CONTROL))
    return parser.parse_args()


def is_atari(env_id: str) -> bool:
    return env_id.startswith("ALE/")


def make_env(env_id: str) -> gym.Env:
    if not is_atari(env_id):
        return gym.make(env_id)
    import ale_py

    gym.register_envs(ale_py)
    env = gym.wrappers.AtariPreprocessing(gym.make(env_id, frameskip=1))
    return gym.wrappers.FrameStackObservation(env, 4)


def clip_reward(step: dict[str, Any], info: dict[str, Any]) -> dict[str, Any]:
    return step | {"reward": np.sign(step["reward"])}


class QNetwork(nn.Module):
    def __init__(self, shape: tuple[int, ...], actions: int) -> None:
        super().__init__()
        if len(shape) == 3:
            layers = [nn.Conv2d(shape[0], 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU()]
            layers += [nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64 * 7 * 7, 512)]
        else:
            layers = [nn.Linear(shape[0], 128), nn.ReLU(), nn.Linear(128, 128)]
        self.layers = nn.Sequential(*layers, nn.ReLU(), nn.Linear(layers[-1].out_features, actions))

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        # Frames are stored as bytes, and scaled only here.
        return self.layers(obs / 255 if obs.dtype == torch.uint8 else obs)

    @torch.no_grad()
    def act(self, obs: np.ndarray) -> int:
        return int(self(torch.as_tensor(obs[None], device=self.layers[0].weight.device)).argmax())


def td_errors(online: QNetwork, target: QNetwork, batch: stepwell.Batch) -> torch.Tensor:
    with torch.no_grad():
        best = online(batch["next_obs"]).argmax(1, keepdim=True)
        # `reward` is the n-step sum. `discount` is gamma ** (steps really taken), and 0 after termination.
        wanted = batch["reward"] + batch.discount * target(batch["next_obs"]).gather(1, best)[:, 0]
    return online(batch["obs"]).gather(1, batch["action"][:, None])[:, 0] - wanted


def evaluate(network: QNetwork, env: gym.Env, episodes: int, seed: int) -> float:
    total = 0.0
    for episode in range(episodes):
        obs, done = env.reset(seed=seed + episode)[0], False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(network.act(obs))
            total, done = total + float(reward), terminated or truncated
    return total / episodes


def main() -> None:
    args = parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(args.seed)
    rng = np.random.default_rng(args.seed)
    env, eval_env = make_env(args.env), make_env(args.env)
    actions = int(env.action_space.n)
    online = QNetwork(env.observation_space.shape, actions).to(args.device)
    target = copy.deepcopy(online)
    optimizer = torch.optim.Adam(online.parameters(), args.lr, eps=1.5e-4, fused=True)
    if args.log:
        args.log.parent.mkdir(parents=True, exist_ok=True)

    with (
        stepwell.open(args.store, ram=args.ram, resume=False, seed=args.seed) as store,
        open(args.log or os.devnull, "w", buffering=1, newline="") as file,
    ):
        log = csv.writer(file)
        log.writerow(["step", "return"])
        replay = store.table("replay", capacity=args.capacity, alpha=0.6)
        env = stepwell.record(env, replay, transform=clip_reward if is_atari(args.env) else None)
        obs, _ = env.reset(seed=args.seed)

        for step in range(1, args.steps + 1):
            epsilon = max(0.02, 1 - step / args.explore)
            action = int(rng.integers(actions)) if rng.random() < epsilon else online.act(obs)
            obs, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                obs, _ = env.reset()

            if step >= args.warmup and step % args.train_every == 0:
                beta = 0.4 + 0.6 * step / args.steps
                batch = replay.sample(args.batch, n_step=args.n_step, gamma=args.gamma, beta=beta).torch(args.device)
                errors = td_errors(online, target, batch)
                losses = nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
                optimizer.zero_grad()
                (batch.weights * losses).mean().backward()
                optimizer.step()
                replay.set_priorities(batch, errors.detach().abs() + 1e-3)
            if step % args.sync == 0:
                target.load_state_dict(online.state_dict())

            if step % args.eval_every == 0:
                score = evaluate(online, eval_env, args.eval_episodes, seed=step)
                log.writerow([step, score])
                print(f"step {step:>9,}  greedy return {score:7.1f}", flush=True)
                if score >= args.goal:
                    break
        usage = store.usage()

    score = evaluate(online, eval_env, args.final_episodes, seed=10**9)
    print(json.dumps({"steps": step, "return": score, "raw_bytes": usage.raw_bytes, "disk_bytes": usage.disk_bytes}))


if __name__ == "__main__":
    main()
