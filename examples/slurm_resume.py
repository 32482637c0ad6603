"""A DQN job that is preempted, and resumes as if it never had been: its final weights are the same bits.

    #!/bin/bash
    #SBATCH --time=04:00:00
    #SBATCH --requeue
    #SBATCH --signal=USR1@120
    #SBATCH --open-mode=append
    srun python examples/slurm_resume.py "runs/$SLURM_JOB_ID"
    status=$?
    if [ $status -eq 75 ]; then scontrol requeue "$SLURM_JOB_ID"; fi
    exit $status

On SIGUSR1 (the time limit is near) or SIGTERM (preemption) it finishes its episode, saves, and exits with 75.
After SIGKILL the live store has lost nothing, but it is ahead of the saved model. So each checkpoint holds a
snapshot, with the priorities and the sampler's state, and a resumed job starts from a copy of that.
"""

import argparse
import copy
import hashlib
import json
import os
import shutil
import signal
import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import stepwell

RAM, WARMUP, REQUEUE = "64MB", 200, 75


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds the live store and the newest checkpoint")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=300)
    parser.add_argument("--save-every", type=int, default=25, help="in episodes")
    return parser.parse_args()


class Trainer:
    def __init__(self, seed: int) -> None:
        torch.manual_seed(seed)
        self.online = nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))
        self.target = copy.deepcopy(self.online)
        self.optimizer = torch.optim.Adam(self.online.parameters(), 1e-3)
        self.rng = np.random.default_rng(seed)
        self.steps = self.episodes = 0

    def state_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name).state_dict() for name in ("online", "target", "optimizer")}
        return parts | {"rng": self.rng.bit_generator.state, "steps": self.steps, "episodes": self.episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in ("online", "target", "optimizer"):
            getattr(self, name).load_state_dict(state[name])
        self.rng.bit_generator.state, self.steps, self.episodes = state["rng"], state["steps"], state["episodes"]

    def run_episode(self, env: gym.Env, replay: stepwell.Table) -> float:
        obs, _ = env.reset(seed=int(self.rng.integers(2**31)))
        total, done = 0.0, False
        while not done:
            explore = self.rng.random() < max(0.02, 1 - self.steps / 5_000)
            action = int(self.rng.integers(2) if explore else self.online(torch.as_tensor(obs)).argmax())
            obs, reward, terminated, truncated, _ = env.step(action)
            total, done, self.steps = total + float(reward), terminated or truncated, self.steps + 1
            if self.steps >= WARMUP and self.steps % 4 == 0:
                self.learn(replay)
            if self.steps % 200 == 0:
                self.target.load_state_dict(self.online.state_dict())
        self.episodes += 1
        return total

    def learn(self, replay: stepwell.Table) -> None:
        batch = replay.sample(64, n_step=3).torch()
        with torch.no_grad():
            wanted = batch["reward"] + batch.discount * self.target(batch["next_obs"]).amax(1)
        errors = self.online(batch["obs"]).gather(1, batch["action"][:, None])[:, 0] - wanted
        self.optimizer.zero_grad()
        (batch.weights * errors.square()).mean().backward()
        self.optimizer.step()
        replay.set_priorities(batch, errors.detach().abs() + 1e-3)


def save(folder: Path, trainer: Trainer, store: stepwell.Store) -> None:
    """A checkpoint counts once it has its `model.pt`, which appears last and atomically."""
    checkpoint = folder / f"checkpoint-{trainer.episodes:09}"
    checkpoint.mkdir()
    store.snapshot(checkpoint / "replay")
    with open(checkpoint / "model.partial", "wb") as file:
        torch.save(trainer.state_dict(), file)
        file.flush()
        os.fsync(file.fileno())
    os.rename(checkpoint / "model.partial", checkpoint / "model.pt")
    remove_checkpoints(folder, keep=checkpoint)


def restore(folder: Path, trainer: Trainer) -> None:
    """Puts the trainer and the live store back to the newest checkpoint, or to the start if there is none."""
    checkpoint = max((model.parent for model in folder.glob("checkpoint-*/model.pt")), default=None)
    remove_checkpoints(folder, keep=checkpoint)
    if (folder / "live").exists():
        shutil.rmtree(folder / "live")
    if checkpoint:
        trainer.load_state_dict(torch.load(checkpoint / "model.pt"))
        # Training goes on in a copy, so the checkpoint stays as it is for the next preemption.
        with stepwell.open(checkpoint / "replay", ram=RAM, readonly=True) as snapshot:
            snapshot.snapshot(folder / "live")


def remove_checkpoints(folder: Path, keep: Path | None) -> None:
    for checkpoint in set(folder.glob("checkpoint-*")) - {keep}:
        shutil.rmtree(checkpoint)


def main() -> int:
    args = parse_args()
    signals: list[int] = []
    for number in (signal.SIGUSR1, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    torch.set_num_threads(1)
    trainer = Trainer(args.seed)
    args.folder.mkdir(parents=True, exist_ok=True)
    restore(args.folder, trainer)
    print(f"starting after episode {trainer.episodes}", flush=True)

    with stepwell.open(args.folder / "live", ram=RAM, seed=args.seed) as store:
        replay = store.table("replay", capacity=100_000, alpha=0.6)
        env = stepwell.record(gym.make("CartPole-v1"), replay)
        while trainer.episodes < args.episodes:
            total = trainer.run_episode(env, replay)
            print(f"episode {trainer.episodes} return {total:.0f}", flush=True)
            # Between episodes the env has no state to save, and the snapshot has no episode to cut.
            stop = bool(signals)
            if stop or trainer.episodes % args.save_every == 0 or trainer.episodes == args.episodes:
                save(args.folder, trainer, store)
                print(f"saved after episode {trainer.episodes}", flush=True)
            if stop:
                return REQUEUE
        stored = len(replay)

    weights = nn.utils.parameters_to_vector(trainer.online.parameters()).detach().numpy()
    print(json.dumps({"steps": trainer.steps, "stored": stored, "weights": hashlib.sha256(weights).hexdigest()}))
    return 0


if __name__ == "__main__":
    sys.exit(main())
