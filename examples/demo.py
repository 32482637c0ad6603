"""Records an Atari game and a 3D scene to disk, reopens each store, and checks and times its samples.

    make demo

It needs only `stepwell[atari]` and `vizdoom`, which renders in software.
"""

import argparse
import hashlib
import os
import tempfile
import time

import ale_py
import gymnasium as gym
import numpy as np
import psutil
import rich
import vizdoom
from rich.progress import track
from rich.table import Table

import stepwell

BATCH = 256


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--env", default="ALE/MsPacman-v5")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--doom-steps", type=int, default=2_000)
    parser.add_argument("--batches", type=int, default=200)
    parser.add_argument("--ram", default="64MB")
    return parser.parse_args()


class Doom(gym.Env):
    """ViZDoom's health gathering, at 160x120. The game writes its settings to the working folder."""

    observation_space = gym.spaces.Box(0, 255, (3, 120, 160), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def __init__(self) -> None:
        self.game = vizdoom.DoomGame()
        self.game.load_config(os.path.join(vizdoom.scenarios_path, "health_gathering.cfg"))
        self.game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
        self.game.set_window_visible(False)
        self.game.init()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        if seed is not None:
            self.game.set_seed(seed)
        self.game.new_episode()
        self.frame = self.game.get_state().screen_buffer
        return self.frame, {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward = self.game.make_action(np.eye(3)[action].tolist(), 4)
        ended = self.game.is_episode_finished()
        self.frame = self.frame if ended else self.game.get_state().screen_buffer
        return self.frame, reward, ended, False, {}

    def close(self) -> None:
        self.game.close()


def make_atari(env_id: str) -> gym.Env:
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


def measure(env: gym.Env, steps: int, args: argparse.Namespace) -> dict[str, str]:
    process = psutil.Process()
    with env, tempfile.TemporaryDirectory(dir=".") as folder:
        rss_before, descriptors_before = process.memory_info().rss, process.num_fds()
        with stepwell.open(folder, ram=args.ram) as store:
            digests = play(stepwell.record(env, store.table("replay", capacity=1_000_000)), steps, args.seed)

        with stepwell.open(folder, ram=args.ram, seed=args.seed) as store:
            replay = store.tables["replay"]
            verified = sum(verify(replay.sample(BATCH), digests) for _ in range(8))
            start = time.perf_counter()
            for _ in range(args.batches):
                replay.sample(BATCH)
            seconds = time.perf_counter() - start
            usage, rss, descriptors = store.usage(), process.memory_info().rss, process.num_fds()
    return {
        "Observation": f"{env.observation_space.shape}",
        "Steps after reopening": f"{usage.steps:,} in {usage.episodes:,} episodes",
        "Raw size, with next_obs": f"{usage.raw_bytes / 1e6:,.1f} MB",
        "Stored size": f"{usage.disk_bytes / 1e6:,.1f} MB, {usage.raw_bytes / usage.disk_bytes:.0f}x smaller",
        "Verified, bit for bit": f"{verified:,} samples",
        f"RSS, with ram={args.ram}": f"{rss / 1e6:.0f} MB, up {(rss - rss_before) / 1e6:.0f} MB",
        "Descriptors of the store": f"{descriptors - descriptors_before}",
        f"Sampling, {BATCH} at a time": f"{args.batches * BATCH / seconds:,.0f} a second",
    }


def main() -> None:
    args = parse_args()
    with tempfile.TemporaryDirectory(prefix="stepwell-demo-") as folder:
        os.chdir(folder)
        atari = measure(make_atari(args.env), args.steps, args)
        doom = measure(gym.wrappers.FrameStackObservation(Doom(), 2), args.doom_steps, args)
        os.chdir("..")
    report = Table("Random play", args.env, "ViZDoom")
    for label in atari:
        report.add_row(label, atari[label], doom[label])
    rich.print(report)


if __name__ == "__main__":
    main()
