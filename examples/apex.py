"""Ape-X on CartPole: actor processes add to one prioritized table, and a learner samples from it.

    python examples/apex.py --log runs/apex.csv

The table pickles as a small handle, so it is passed to each actor like any other argument. So does the
rate limiter, which holds actors and learner to the replay ratio: steps sampled for each step added after the warm-up.
"""

import argparse
import copy
import csv
import json
import multiprocessing
import os
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import stepwell

GAMMA, N_STEP, BATCH = 0.99, 3, 128
CHUNK = 32  # steps that an actor adds at once


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="the order of the actors' steps still varies")
    parser.add_argument("--actors", type=int, default=3)
    parser.add_argument("--ratio", type=float, default=32)
    parser.add_argument("--warmup", type=int, default=1_000)
    parser.add_argument("--updates", type=int, default=40_000)
    parser.add_argument("--eval-every", type=int, default=500, help="in updates")
    parser.add_argument("--goal", type=float, default=495, help="stops at this greedy return")
    parser.add_argument("--final-episodes", type=int, default=100)
    parser.add_argument("--log", type=Path, help="a CSV file for examples/plot.py")
    return parser.parse_args()


def make_network() -> nn.Module:
    return nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2))


class Board:
    """What the learner tells the actors, in shared memory."""

    def __init__(self, context: multiprocessing.context.BaseContext, network: nn.Module) -> None:
        # No locks, so a killed process blocks nobody. At worst an actor mixes two versions of the weights.
        self.weights = context.RawArray("f", sum(parameter.numel() for parameter in network.parameters()))
        self.is_done = context.RawValue("b", False)
        self.publish(network)

    def publish(self, network: nn.Module) -> None:
        np.frombuffer(self.weights, np.float32)[:] = nn.utils.parameters_to_vector(network.parameters()).detach()

    def fetch(self, network: nn.Module) -> None:
        nn.utils.vector_to_parameters(torch.tensor(np.frombuffer(self.weights, np.float32)), network.parameters())


@torch.no_grad()
def act(
    index: int, epsilon: float, seed: int, replay: stepwell.Table, limiter: stepwell.RateLimiter, board: Board
) -> None:
    torch.set_num_threads(1)
    rng, env, network = np.random.default_rng([seed, index]), gym.make("CartPole-v1"), make_network()
    obs, _ = env.reset(seed=int(rng.integers(2**31)))
    while not board.is_done.value and multiprocessing.parent_process().is_alive():
        try:
            limiter.wait_to_add(CHUNK, timeout=0.5)
        except TimeoutError:
            continue
        board.fetch(network)
        rows = []
        for _ in range(CHUNK):
            action = int(rng.integers(2) if rng.random() < epsilon else network(torch.as_tensor(obs)).argmax())
            next_obs, reward, terminated, truncated, _ = env.step(action)
            rows.append((obs, action, np.float32(reward), next_obs, terminated, truncated, index))
            obs = env.reset()[0] if terminated or truncated else next_obs
        names = ("obs", "action", "reward", "next_obs", "terminated", "truncated", "actor")
        steps = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))

        # As in Ape-X, a new step's priority is the actor's own TD error.
        now, later = (network(torch.as_tensor(steps[name])).numpy() for name in ("obs", "next_obs"))
        errors = steps["reward"] + GAMMA * ~steps["terminated"] * later.max(1) - now[range(CHUNK), steps["action"]]
        # A stream's key belongs to its process, so every actor can use the default one.
        replay.extend(steps, priorities=np.abs(errors) + 1e-3)


@torch.no_grad()
def evaluate(network: nn.Module, episodes: int, seed: int) -> float:
    env, total = gym.make("CartPole-v1"), 0.0
    for episode in range(episodes):
        obs, done = env.reset(seed=seed + episode)[0], False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(int(network(torch.as_tensor(obs)).argmax()))
            total, done = total + float(reward), terminated or truncated
    return total / episodes


def learn(online: nn.Module, target: nn.Module, optimizer: torch.optim.Optimizer, replay: stepwell.Table) -> None:
    batch = replay.sample(BATCH, n_step=N_STEP, gamma=GAMMA, beta=0.6).torch()
    with torch.no_grad():
        best = online(batch["next_obs"]).argmax(1, keepdim=True)
        wanted = batch["reward"] + batch.discount * target(batch["next_obs"]).gather(1, best)[:, 0]
    values = online(batch["obs"]).gather(1, batch["action"][:, None])[:, 0]
    optimizer.zero_grad()
    (batch.weights * nn.functional.huber_loss(values, wanted, reduction="none")).mean().backward()
    optimizer.step()
    replay.set_priorities(batch, (values.detach() - wanted).abs() + 1e-3)


def main() -> None:
    args = parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(args.seed)
    context, online = multiprocessing.get_context("spawn"), make_network()
    target, board = copy.deepcopy(online), Board(context, online)
    optimizer = torch.optim.Adam(online.parameters(), 1e-3, eps=1.5e-4, fused=True)
    if args.log:
        args.log.parent.mkdir(parents=True, exist_ok=True)

    with (
        stepwell.open(ram="64MB", seed=args.seed) as store,
        open(args.log or os.devnull, "w", buffering=1, newline="") as file,
    ):
        log = csv.writer(file)
        log.writerow(["step", "return"])
        replay = store.table("replay", capacity=200_000, alpha=0.6)
        limiter = stepwell.RateLimiter(replay, args.ratio, min_steps=args.warmup)
        actors = [
            context.Process(target=act, args=(index, epsilon, args.seed, replay, limiter, board), daemon=True)
            for index, epsilon in enumerate(np.geomspace(0.4, 0.02, args.actors))
        ]
        for actor in actors:
            actor.start()

        for update in range(1, args.updates + 1):
            # The timeout ends the run if all the actors have died.
            limiter.wait_to_sample(BATCH, timeout=300)
            learn(online, target, optimizer, replay)
            if update % 25 == 0:
                board.publish(online)
            if update % 100 == 0:
                target.load_state_dict(online.state_dict())
            if update % args.eval_every == 0:
                score, added = evaluate(online, 10, seed=update), replay.ids.stop
                log.writerow([added, score])
                print(f"update {update:>6,}  steps {added:>7,}  greedy return {score:5.1f}", flush=True)
                if score >= args.goal:
                    break

        board.is_done.value = True
        for actor in actors:
            actor.join()
        added = replay.ids.stop
        by_actor = np.bincount(replay.get(replay.ids, fields="actor")["actor"], minlength=args.actors)

    summary = {"steps": added, "by_actor": by_actor.tolist(), "ratio": update * BATCH / (added - args.warmup)}
    summary |= {"exit_codes": [actor.exitcode for actor in actors]}
    print(json.dumps(summary | {"return": evaluate(online, args.final_episodes, seed=10**9)}))


if __name__ == "__main__":
    main()
