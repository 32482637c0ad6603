"""Behaviour cloning with action chunks, from labelled demonstrations of Pendulum's swing-up.

    python examples/behaviour_cloning.py --run runs/cloning --log runs/cloning.csv

A scripted expert records the takes. Some are clumsy, and are labelled as failures; some are cut short, and deleted.
The policy learns from a view of the rest. Run it again after it was stopped, and it goes on in mid-epoch, to the same
weights as if it never had been.
"""

import argparse
import csv
import hashlib
import json
import os
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import stepwell

BATCH, CHUNK = 128, 4
OFFSETS = {"obs": [-1, 0], "action": range(CHUNK)}


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--run", type=Path, default=Path("runs/cloning"), help="holds the store and the checkpoint")
    parser.add_argument("--takes", type=int, default=200)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--stop-after", type=int, help="saves and exits after this many updates")
    parser.add_argument("--eval-episodes", type=int, default=20)
    parser.add_argument("--log", type=Path, help="a CSV file for examples/plot.py")
    return parser.parse_args()


def expert(obs: np.ndarray) -> float:
    """Pumps energy in until the pole is nearly up, and then balances it."""
    angle, speed = np.arctan2(obs[1], obs[0]), obs[2]
    lacking = 15 * (1 - obs[0]) - speed**2 / 2
    return float(np.clip(-10 * angle - 2 * speed if obs[0] > 0.85 else 0.5 * lacking * np.sign(speed + 1e-6), -2, 2))


def record(demos: stepwell.Table, take: int, seed: int) -> None:
    env, rng = gym.make("Pendulum-v1"), np.random.default_rng([seed, take])
    is_clumsy, length = rng.random() < 0.3, 20 if rng.random() < 0.1 else 200
    obs, rows = env.reset(seed=int(rng.integers(2**31)))[0], []
    for _ in range(length):
        action = np.float32([-expert(obs) if is_clumsy else expert(obs)])
        # With noise on what is played, the takes also show how to recover.
        next_obs, reward, *_ = env.step(action + rng.normal())
        rows.append((obs, action, np.float32(reward)))
        obs = next_obs
    steps = dict(zip(("obs", "action", "reward"), map(np.array, zip(*rows, strict=True)), strict=True))
    demos.add_episode(steps, labels={"success": obs[0] > 0.95, "split": "test" if take % 10 == 0 else "train"})


def predict(policy: nn.Module, obs: torch.Tensor, stats: dict) -> torch.Tensor:
    scaled = (obs - torch.tensor(stats["obs"].mean)) / torch.tensor(stats["obs"].std)
    return policy(scaled.float().flatten(1))[..., None]


def loss_of(policy: nn.Module, batch: stepwell.Batch, stats: dict) -> torch.Tensor:
    batch = batch.torch()
    return (predict(policy, batch["obs"], stats) - batch["action"])[~batch.is_pad["action"]].abs().mean()


@torch.no_grad()
def evaluate(policy: nn.Module, stats: dict, episodes: int) -> float:
    env, total = gym.make("Pendulum-v1"), 0.0
    for episode in range(episodes):
        before = obs = env.reset(seed=10**6 + episode)[0]
        for _ in range(100):
            # It plays the first half of each chunk.
            for action in predict(policy, torch.tensor(np.array([[before, obs]])), stats)[0, : CHUNK // 2].numpy():
                before, (obs, reward, *_) = obs, env.step(action)
                total += float(reward)
    return total / episodes


def main() -> None:
    args = parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(args.seed)
    policy = nn.Sequential(nn.Linear(6, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, CHUNK))
    optimizer, update, checkpoint = torch.optim.Adam(policy.parameters(), 2e-3), 0, args.run / "checkpoint.pt"
    if checkpoint.exists():
        weights, moments, update = torch.load(checkpoint)
        policy.load_state_dict(weights)
        optimizer.load_state_dict(moments)

    def save() -> None:
        torch.save((policy.state_dict(), optimizer.state_dict(), update), checkpoint.with_suffix(".partial"))
        checkpoint.with_suffix(".partial").replace(checkpoint)

    if args.log:
        args.log.parent.mkdir(parents=True, exist_ok=True)
    with (
        stepwell.open(args.run / "store", ram="64MB") as store,
        open(args.log or os.devnull, "a" if update else "w", buffering=1, newline="") as file,
    ):
        demos, log = store.table("demos"), csv.writer(file)
        if not update:
            log.writerow(["step", "return"])
            # An episode is stored whole or not at all, so the newest one's id tells how far the recording got.
            for take in range(demos.episodes()[-1].id + 1 if len(demos) else 0, args.takes):
                record(demos, take, args.seed)
            demos.delete_episodes([episode for episode in demos.episodes() if len(episode) < 200])
        successes = demos.select_episodes({"success": True})
        train, test = (successes.select_episodes({"split": split}) for split in ("train", "test"))
        stats, per_epoch = train.stats("obs"), len(train.epoch(BATCH))
        if not update:
            log.writerow([0, evaluate(policy, stats, args.eval_episodes)])

        while update < args.epochs * per_epoch:
            epoch, start = divmod(update, per_epoch)
            for batch in train.epoch(BATCH, seed=(args.seed, epoch), start=start, offsets=OFFSETS):
                optimizer.zero_grad()
                loss_of(policy, batch, stats).backward()
                optimizer.step()
                update += 1
                if update % 100 == 0 or update == args.stop_after:
                    save()
                if update == args.stop_after:
                    return print(json.dumps({"stopped_at": update, "per_epoch": per_epoch}))
            score = evaluate(policy, stats, args.eval_episodes)
            log.writerow([update, score])
            print(f"epoch {epoch + 1:>3}  return {score:7.1f}", flush=True)

        held_out = np.mean([loss_of(policy, batch, stats).item() for batch in test.epoch(BATCH, offsets=OFFSETS)])
        summary = {"takes": len(demos.episodes()), "trained_on": len(train.episodes()), "test_loss": held_out}
    weights = hashlib.sha256(nn.utils.parameters_to_vector(policy.parameters()).detach().numpy()).hexdigest()
    print(json.dumps(summary | {"weights": weights, "return": evaluate(policy, stats, args.eval_episodes)}))


if __name__ == "__main__":
    main()
