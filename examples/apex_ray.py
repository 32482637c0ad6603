"""Ape-X on CartPole with Ray: actors add to one sharded, prioritized table, and a learner samples from it.

    python examples/apex_ray.py                     # on this machine
    RAY_ADDRESS=auto python examples/apex_ray.py    # on a running cluster

Each node gets a shard, and each actor writes to the one on its own node. The learner hands out the weights with
each order for steps, and a rate limiter keeps the replay ratio: steps sampled for each step added after the warm-up.
"""

import argparse
import copy
import csv
import json
import math
import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import ray
import torch
from torch import nn

import stepwell
from stepwell.integrations.ray import ShardedTable

GAMMA, N_STEP, BATCH = 0.99, 3, 128
ROUND = 25  # updates that the learner asks the limiter for at once


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="the order of the actors' steps still varies")
    parser.add_argument("--path", default="runs/apex_ray", help="a folder on each node's own disk")
    parser.add_argument("--name", default=time.strftime("replay-%Y%m%d-%H%M%S"), help="an earlier run's resumes it")
    parser.add_argument("--shards", type=int, help="by default one for each node")
    parser.add_argument("--actors", type=int, default=3)
    parser.add_argument("--ratio", type=float, default=32)
    parser.add_argument("--warmup", type=int, default=1_000)
    parser.add_argument("--updates", type=int, default=40_000)
    parser.add_argument("--eval-every", type=int, default=500, help="in updates")
    parser.add_argument("--goal", type=float, default=495, help="stops at this greedy return")
    parser.add_argument("--final-episodes", type=int, default=100)
    parser.add_argument("--log", type=Path, help="a CSV file for examples/plot.py")
    return parser.parse_args()


def weights_of(network: nn.Module) -> list[np.ndarray]:
    return [parameter.detach().numpy().copy() for parameter in network.parameters()]


def q_values(weights: list[np.ndarray], obs: np.ndarray) -> np.ndarray:
    """The network in NumPy, so that an actor needn't load torch."""
    for matrix, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        obs = np.maximum(obs @ matrix.T + bias, 0)
    return obs @ weights[-2].T + weights[-1]


@ray.remote(num_cpus=0.25, scheduling_strategy="SPREAD")
class Actor:
    def __init__(self, replay: ShardedTable, limiter: stepwell.RateLimiter, epsilon: float, seed: list[int]) -> None:
        self.replay, self.limiter, self.epsilon, self.rng = replay, limiter, epsilon, np.random.default_rng(seed)
        self.env = gym.make("CartPole-v1")
        self.obs, _ = self.env.reset(seed=int(self.rng.integers(2**31)))

    def act(self, weights, count: int) -> int:
        """Adds so many steps once the learner is ready for them. Returns their shard."""
        self.limiter.wait_to_add(count)
        rows = []
        for _ in range(count):
            explores = self.rng.random() < self.epsilon
            action = int(self.rng.integers(2) if explores else q_values(weights, self.obs).argmax())
            next_obs, reward, terminated, truncated, _ = self.env.step(action)
            rows.append((self.obs, action, np.float32(reward), next_obs, terminated, truncated))
            self.obs = self.env.reset()[0] if terminated or truncated else next_obs
        names = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
        steps = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))

        # As in Ape-X, a new step's priority is the actor's own TD error.
        now, later = (q_values(weights, steps[name]) for name in ("obs", "next_obs"))
        errors = steps["reward"] + GAMMA * ~steps["terminated"] * later.max(1) - now[range(count), steps["action"]]
        ids = self.replay.extend(steps, priorities=np.abs(errors) + 1e-3)
        # Using an id waits until the shard has the step.
        return int(ids[-1]) % self.replay.shards


def evaluate(network: nn.Module, episodes: int, seed: int) -> float:
    env, weights, total = gym.make("CartPole-v1"), weights_of(network), 0.0
    for episode in range(episodes):
        obs, done = env.reset(seed=seed + episode)[0], False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(int(q_values(weights, obs).argmax()))
            total, done = total + float(reward), terminated or truncated
    return total / episodes


def learn(online: nn.Module, target: nn.Module, optimizer: torch.optim.Optimizer, replay: ShardedTable) -> None:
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
    online = nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2))
    target, optimizer = copy.deepcopy(online), torch.optim.Adam(online.parameters(), 1e-3, eps=1.5e-4, fused=True)
    if args.log:
        args.log.parent.mkdir(parents=True, exist_ok=True)

    ray.init(include_dashboard=False)
    options = {"ram": "64MB", "disk": "1GB", "capacity": 200_000, "alpha": 0.6, "seed": args.seed}
    with (
        ShardedTable(args.name, path=args.path, shards=args.shards, **options) as replay,
        open(args.log or os.devnull, "w", buffering=1, newline="") as file,
    ):
        log = csv.writer(file)
        log.writerow(["step", "return"])
        epsilons = np.geomspace(0.4, 0.02, args.actors)
        # The actors may be a whole order ahead, and the learner a round.
        limiter = stepwell.RateLimiter(replay, args.ratio, min_steps=args.warmup, slack=3 * ROUND * BATCH)
        actors = [Actor.remote(replay, limiter, epsilon, [args.seed, index]) for index, epsilon in enumerate(epsilons)]

        def order(steps: float) -> tuple[int, list[ray.ObjectRef]]:
            weights, each = weights_of(online), math.ceil(steps / len(actors))
            return each * len(actors), [actor.act.remote(weights, each) for actor in actors]

        added, pending = order(args.warmup)
        for update in range(args.updates):
            if update % ROUND == 0:
                # The actors fill the next order while the learner works.
                ray.get(pending)
                more, pending = order(max(1, args.warmup + (update + ROUND) * BATCH / args.ratio - added))
                added += more
                limiter.wait_to_sample(ROUND * BATCH)
            learn(online, target, optimizer, replay)
            if (update + 1) % 100 == 0:
                target.load_state_dict(online.state_dict())
            if (update + 1) % args.eval_every == 0:
                score = evaluate(online, 10, seed=update)
                log.writerow([added, score])
                print(f"update {update + 1:>6,}  steps {added:>7,}  greedy return {score:5.1f}", flush=True)
                if score >= args.goal:
                    break
        summary = {"actors_shards": ray.get(pending), "added": added, "stored": len(replay), "updates": update + 1}
    print(json.dumps(summary | {"return": evaluate(online, args.final_episodes, seed=10**9)}))


if __name__ == "__main__":
    main()
