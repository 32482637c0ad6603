"""RLPD on Pendulum: SAC that draws half of each batch from demonstrations, with an actor process and a learner.

    python examples/rlpd.py --log runs/rlpd.csv

The actor sees no reward. The learner fits a reward model to the demonstrations, and writes its guesses into the live
ring: for new steps as they come, and for all steps again as the model improves. A rate limiter keeps the two in step.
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

BATCH, GAMMA, WIDTH, TEMPERATURE = 128, 0.97, 64, 0.05
ROUND = 20  # steps that the actor adds at once, and updates between two looks at them


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="the timing of the two processes still varies")
    parser.add_argument("--demos", type=int, default=20)
    parser.add_argument("--updates", type=int, default=6_000)
    parser.add_argument("--updates-per-step", type=float, default=2)
    parser.add_argument("--eval-every", type=int, default=500, help="in updates")
    parser.add_argument("--eval-episodes", type=int, default=10)
    parser.add_argument("--log", type=Path, help="a CSV file for examples/plot.py")
    return parser.parse_args()


def make_network(inputs: int, outputs: int) -> nn.Module:
    """RLPD's layer norm keeps a critic from running away on actions that the data lacks."""
    hidden = (nn.Linear(inputs, WIDTH), nn.LayerNorm(WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH))
    return nn.Sequential(*hidden, nn.ReLU(), nn.Linear(WIDTH, outputs))


def choose(policy: nn.Module, obs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """An action from -1 to 1, and its log density up to a constant."""
    mean, log_std = policy(obs).chunk(2, -1)
    noise, log_std = torch.randn_like(mean), log_std.clamp(-5, 1)
    action = torch.tanh(mean + noise * log_std.exp())
    return action, (-(noise**2) / 2 - log_std - torch.log(1 - action**2 + 1e-6))[..., 0]


def judge(network: nn.Module, obs: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
    return network(torch.cat([obs, action], -1))[..., 0]


def descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def demonstrate(demos: stepwell.Table, rng: np.random.Generator) -> None:
    """A noisy controller that pumps energy in, and then balances."""
    env = gym.make("Pendulum-v1")
    obs, rows = env.reset(seed=int(rng.integers(2**31)))[0], []
    for _ in range(200):
        pump = 0.25 * (15 * (1 - obs[0]) - obs[2] ** 2 / 2) * np.sign(obs[2])
        wish = np.clip(-5 * np.arctan2(obs[1], obs[0]) - obs[2] if obs[0] > 0.85 else pump, -1, 1)
        action = np.float32([np.clip(wish + rng.normal(0, 0.7), -1, 1)])
        next_obs, reward, *_ = env.step(2 * action)
        rows.append((obs, action, np.float32(reward), next_obs))
        obs = next_obs
    demos.add_episode(dict(zip(("obs", "action", "reward", "next_obs"), zip(*rows, strict=True), strict=True)))


@torch.no_grad()
def act(seed: int, replay: stepwell.Table, limiter: stepwell.RateLimiter, weights, is_done) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    env, policy = gym.make("Pendulum-v1"), make_network(3, 2)
    obs, _ = env.reset(seed=seed)
    while not is_done.value and multiprocessing.parent_process().is_alive():
        try:
            limiter.wait_to_add(ROUND, timeout=0.5)
        except TimeoutError:
            continue
        nn.utils.vector_to_parameters(torch.tensor(np.frombuffer(weights, np.float32)), policy.parameters())
        for _ in range(ROUND):
            action = choose(policy, torch.as_tensor(obs))[0].numpy()
            next_obs, _, _, truncated, _ = env.step(2 * action)
            # Priority 0 keeps a step from being drawn until it has a reward.
            replay.add(
                {"obs": obs, "action": action, "reward": 0, "next_obs": next_obs, "truncated": truncated}, priority=0
            )
            obs = env.reset()[0] if truncated else next_obs


@torch.no_grad()
def relabel(steps: stepwell.Table | stepwell.View, replay: stepwell.Table, reward_model: nn.Module) -> None:
    for batch in steps.epoch(1024, shuffle=False, fields=["obs", "action"]):
        replay.update(batch, {"reward": judge(reward_model, *batch.torch().values())})
        replay.set_priorities(batch, np.ones(len(batch.ids)))


@torch.no_grad()
def evaluate(policy: nn.Module, episodes: int) -> float:
    env, total = gym.make("Pendulum-v1"), 0.0
    for episode in range(episodes):
        obs, _ = env.reset(seed=10**6 + episode)
        for _ in range(200):
            obs, reward, *_ = env.step(2 * policy(torch.as_tensor(obs))[:1].tanh().numpy())
            total += float(reward)
    return total / episodes


class Learner:
    def __init__(self) -> None:
        self.policy, self.reward_model = make_network(3, 2), make_network(4, 1)
        self.critics = nn.ModuleList(make_network(4, 1) for _ in range(2))
        self.targets = copy.deepcopy(self.critics)
        networks = self.policy, self.critics, self.reward_model
        self.optimizers = {each: torch.optim.Adam(each.parameters(), 2e-3, fused=True) for each in networks}

    def fit_rewards(self, demos: stepwell.Table) -> None:
        batch = demos.sample(BATCH).torch()
        guesses = judge(self.reward_model, batch["obs"], batch["action"])
        descend(self.optimizers[self.reward_model], nn.functional.mse_loss(guesses, batch["reward"]))

    def learn(self, batch: stepwell.Batch) -> None:
        obs, next_obs = batch["obs"], batch["next_obs"]
        with torch.no_grad():
            action, log_density = choose(self.policy, next_obs)
            later = torch.minimum(*(judge(target, next_obs, action) for target in self.targets))
            wanted = batch["reward"] / 8 + GAMMA * (later - TEMPERATURE * log_density / 8)
        errors = (nn.functional.mse_loss(judge(critic, obs, batch["action"]), wanted) for critic in self.critics)
        descend(self.optimizers[self.critics], sum(errors))
        action, log_density = choose(self.policy, obs)
        value = sum(judge(critic, obs, action) for critic in self.critics) / 2
        descend(self.optimizers[self.policy], (TEMPERATURE * log_density / 8 - value).mean())
        with torch.no_grad():
            for target, online in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
                target.lerp_(online, 0.03)


def main() -> None:
    args = parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(args.seed)
    context, learner, rng = multiprocessing.get_context("spawn"), Learner(), np.random.default_rng(args.seed)
    weights = context.RawArray("f", nn.utils.parameters_to_vector(learner.policy.parameters()).tolist())
    is_done = context.RawValue("b", False)
    if args.log:
        args.log.parent.mkdir(parents=True, exist_ok=True)

    with (
        stepwell.open(ram="64MB", seed=args.seed) as store,
        open(args.log or os.devnull, "w", buffering=1, newline="") as file,
    ):
        log, demos = csv.writer(file), store.table("demos")
        log.writerow(["step", "return"])
        replay = store.table("replay", capacity=2_000, alpha=1, fields={"reward": stepwell.Field((), "float32", True)})
        limiter = stepwell.RateLimiter(replay, args.updates_per_step * BATCH / 2, min_steps=200)
        actor = context.Process(target=act, args=(args.seed, replay, limiter, weights, is_done), daemon=True)
        actor.start()
        for _ in range(args.demos):
            demonstrate(demos, rng)
        for _ in range(300):
            learner.fit_rewards(demos)

        both = stepwell.Mixture([demos, replay], exact=True)
        for update in range(args.updates):
            limiter.wait_to_sample(BATCH // 2, timeout=300)
            if update % ROUND == 0:
                learner.fit_rewards(demos)
                relabel(replay.newest(200) if update % 500 else replay, replay, learner.reward_model)
                np.frombuffer(weights, np.float32)[:] = nn.utils.parameters_to_vector(
                    learner.policy.parameters()
                ).detach()
            learner.learn(both.sample(BATCH, fields=["obs", "action", "reward", "next_obs"]).torch())
            if (update + 1) % args.eval_every == 0:
                log.writerow([replay.ids.stop, score := evaluate(learner.policy, args.eval_episodes)])
                print(f"update {update + 1:>6,}  steps {replay.ids.stop:>6,}  return {score:7.1f}", flush=True)

        is_done.value = True
        actor.join()
        summary = {"steps": replay.ids.stop, "exit_code": actor.exitcode, "mean_reward": replay.stats()["reward"].mean}
    print(json.dumps(summary | {"return": evaluate(learner.policy, args.eval_episodes)}))


if __name__ == "__main__":
    main()
