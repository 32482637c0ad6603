"""Records a real Atari game to disk, reopens the store, and checks and times its samples.

    make demo

It needs only `stepwell[atari]`.
"""

import argparse
import hashlib
import tempfile
import time

import ale_py
import gymnasium as gym
import numpy as np
import psutil
import rich
from rich.progress import track
from rich.table import Table

import stepwell

BATCH = 256


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--env", default="ALE/MsPacman-v5")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--batches", type=int, default=1_000)
    parser.add_argument("--ram", default="64MB")
    return parser.parse_args()


def make_env(env_id: str) -> gym.Env:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env = gym.wrappers.AtariPreprocessing(gym.make(env_id, frameskip=1))
    return gym.wrappers.FrameStackObservation(env, 4)


def digest(obs: np.ndarray, action: int, reward: float, next_obs: np.ndarray) -> bytes:
    """Stands in for a transition, since keeping the frames themselves would take over 1 GB."""
    return hashlib.sha256(obs.tobytes() + np.array([action, reward], float).tobytes() + next_obs.tobytes()).digest()


def play(env: gym.Env, steps: int, seed: int) -> list[bytes]:
    env.action_space.seed(seed)
    obs, _ = env.reset(seed=seed)
    digests = []
    for _ in track(range(steps), "Recording"):
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        digests.append(digest(obs, action, float(reward), next_obs))
        obs = env.reset()[0] if terminated or truncated else next_obs
    return digests


def verify(batch: stepwell.Batch, digests: list[bytes]) -> int:
    rows = zip(batch.ids, batch["obs"], batch["action"], batch["reward"], batch["next_obs"], strict=True)
    for step_id, *transition in rows:
        if digest(*transition) != digests[step_id]:
            raise SystemExit(f"step {step_id} isn't what the env gave")
    return len(batch.ids)


def main() -> None:
    args = parse_args()
    process = psutil.Process()
    with make_env(args.env) as env, tempfile.TemporaryDirectory(prefix="stepwell-demo-") as folder:
        rss_before, descriptors_before = process.memory_info().rss, process.num_fds()
        with stepwell.open(folder, ram=args.ram) as store:
            digests = play(stepwell.record(env, store.table("replay", capacity=1_000_000)), args.steps, args.seed)

        with stepwell.open(folder, ram=args.ram, seed=args.seed) as store:
            replay = store.tables["replay"]
            verified = sum(verify(replay.sample(BATCH), digests) for _ in range(8))
            start = time.perf_counter()
            for _ in range(args.batches):
                replay.sample(BATCH)
            seconds = time.perf_counter() - start
            usage, rss, descriptors = store.usage(), process.memory_info().rss, process.num_fds()

    report = Table(title=f"{args.env}, random play", show_header=False)
    report.add_row("Steps after reopening", f"{usage.steps:,} in {usage.episodes:,} episodes")
    report.add_row("Raw size", f"{usage.raw_bytes / 1e6:,.1f} MB (obs and next_obs, 4 frames each)")
    report.add_row(
        "Stored size", f"{usage.disk_bytes / 1e6:,.1f} MB, {usage.raw_bytes / usage.disk_bytes:.0f}x smaller"
    )
    report.add_row("Verified", f"{verified:,} samples equal the env's, bit for bit")
    report.add_row("RSS", f"{rss / 1e6:.0f} MB, up {(rss - rss_before) / 1e6:.0f} MB with ram={args.ram}")
    report.add_row("Descriptors", f"{descriptors}, of which {descriptors - descriptors_before} are the store's")
    report.add_row("Sampling", f"{args.batches * BATCH / seconds:,.0f} samples a second, in batches of {BATCH}")
    rich.print(report)


if __name__ == "__main__":
    main()
