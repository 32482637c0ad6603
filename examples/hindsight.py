"""Hindsight replay on a sparse goal task: flip a row of bits, one at a time, until it equals a random goal.

    python examples/hindsight.py --log runs/hindsight.csv
    python examples/hindsight.py --hindsight 0    # the same agent without it, which never learns

Random play hardly ever meets the goal. So most rows get for their goal a state that came later in the same episode,
which `remaining` and `shift` find among the steps of all the envs.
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

ENVS, BATCH, GAMMA = 32, 256, 0.9


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--bits", type=int, default=16)
    parser.add_argument("--hindsight", type=float, default=0.8, help="the share of rows that get a new goal")
    parser.add_argument("--updates", type=int, default=4_000)
    parser.add_argument("--eval-every", type=int, default=200, help="in updates")
    parser.add_argument("--log", type=Path, help="a CSV file for examples/plot.py")
    return parser.parse_args()


class BitFlips:
    """Many envs at once. An episode has as many steps as there are bits, unless it meets its goal sooner."""

    def __init__(self, count: int, bits: int, rng: np.random.Generator) -> None:
        self.rng, self.ages = rng, np.zeros(count, int)
        self.states, self.goals = rng.random((2, count, bits)) < 0.5

    def step(self, actions: np.ndarray) -> dict[str, np.ndarray]:
        steps = {"obs": self.states.copy(), "goal": self.goals.copy(), "action": actions}
        self.states[np.arange(len(actions)), actions] ^= True
        self.ages += 1
        steps |= {"next_obs": self.states.copy(), "terminated": (self.states == self.goals).all(1)}
        steps["truncated"] = self.ages == self.states.shape[1]
        ended = steps["terminated"] | steps["truncated"]
        self.states[ended], self.goals[ended] = self.rng.random((2, *self.states[ended].shape)) < 0.5
        self.ages[ended] = 0
        return steps


def q_values(network: nn.Module, states: np.ndarray, goals: np.ndarray) -> torch.Tensor:
    return network(torch.as_tensor(np.concatenate([states, goals], 1), dtype=torch.float32) * 2 - 1)


@torch.no_grad()
def success_rate(network: nn.Module, bits: int) -> float:
    envs, succeeded = BitFlips(200, bits, np.random.default_rng(10**6)), np.zeros(200, bool)
    for _ in range(bits):
        succeeded |= envs.step(q_values(network, envs.states, envs.goals).argmax(1).numpy())["terminated"]
    return float(succeeded.mean())


def with_hindsight(replay: stepwell.Table, share: float, rng: np.random.Generator) -> stepwell.Batch:
    batch = replay.sample(BATCH)
    ids = batch.ids[: int(share * BATCH)]
    later = replay.shift(ids, rng.integers(replay.remaining(ids) + 1))
    batch["goal"][: len(ids)] = replay.get(later, fields="next_obs")["next_obs"]
    return batch


def main() -> None:
    args = parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(args.seed)
    rng = np.random.default_rng(args.seed)
    envs, online = (
        BitFlips(ENVS, args.bits, rng),
        nn.Sequential(nn.Linear(2 * args.bits, 256), nn.ReLU(), nn.Linear(256, args.bits)),
    )
    target, optimizer = copy.deepcopy(online), torch.optim.Adam(online.parameters(), 2e-3, fused=True)
    if args.log:
        args.log.parent.mkdir(parents=True, exist_ok=True)

    with (
        stepwell.open(ram="64MB", seed=args.seed) as store,
        open(args.log or os.devnull, "w", buffering=1, newline="") as file,
    ):
        replay, log = store.table("replay", capacity=50_000), csv.writer(file)
        log.writerow(["step", "return"])
        for update in range(1, args.updates + 1):
            greedy = q_values(online, envs.states, envs.goals).argmax(1).numpy()
            replay.add_batch(envs.step(np.where(rng.random(ENVS) < 0.3, rng.integers(args.bits, size=ENVS), greedy)))

            batch = with_hindsight(replay, args.hindsight, rng)
            with torch.no_grad():
                is_met = torch.as_tensor((batch["next_obs"] == batch["goal"]).all(1))
                later = q_values(target, batch["next_obs"], batch["goal"]).max(1).values
                wanted = torch.where(is_met, 0, (GAMMA * later - 1).clamp(-1 / (1 - GAMMA), 0))
            values = q_values(online, batch["obs"], batch["goal"])[np.arange(BATCH), batch["action"]]
            optimizer.zero_grad()
            nn.functional.mse_loss(values, wanted).backward()
            optimizer.step()

            if update % 50 == 0:
                target.load_state_dict(online.state_dict())
            if update % args.eval_every == 0:
                log.writerow([update * ENVS, score := success_rate(online, args.bits)])
                print(f"update {update:>6,}  success {score:4.0%}", flush=True)
    print(json.dumps({"steps": args.updates * ENVS, "success": success_rate(online, args.bits)}))


if __name__ == "__main__":
    main()
