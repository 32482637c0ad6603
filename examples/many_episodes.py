"""20,000 short episodes of images, on a constant number of descriptors, mappings and files.

    ulimit -n 64; python examples/many_episodes.py

A buffer that maps a file for each episode dies of "Too many open files" long before the end.

The frames are real: Walker2d, 100x100 RGB. Rendering in software takes tens of milliseconds a frame, so a
few hundred consecutive frames are rendered once, and each episode replays a stretch of them.
It needs Linux, `gymnasium[mujoco]`, and Debian's `libosmesa6` or another `MUJOCO_GL`.
"""

import argparse
import json
import os
import tempfile
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np

import stepwell

SHORTEST, LONGEST = 5, 30


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=20_000)
    parser.add_argument("--frames", type=int, default=300, help=f"how many to render; more than {LONGEST}")
    parser.add_argument("--ram", default="64MB")
    parser.add_argument("--disk", default="1GB", help="the oldest steps are evicted to stay inside it")
    return parser.parse_args()


def render(count: int, seed: int) -> dict[str, np.ndarray]:
    """Consecutive steps of random play."""
    os.environ.setdefault("MUJOCO_GL", "osmesa")
    frames, actions, rewards = [], [], []
    with gym.make("Walker2d-v5", render_mode="rgb_array", width=100, height=100, terminate_when_unhealthy=False) as env:
        env.reset(seed=seed)
        env.action_space.seed(seed)
        for _ in range(count):
            frames.append(env.render().copy())
            actions.append(env.action_space.sample())
            rewards.append(env.step(actions[-1])[1])
    return {"obs": np.stack(frames), "action": np.stack(actions), "reward": np.array(rewards, np.float32)}


def steps_at(clip: dict[str, np.ndarray], places: np.ndarray) -> dict[str, np.ndarray]:
    return {name: column[places] for name, column in clip.items()} | {"next_obs": clip["obs"][places + 1]}


def handles(folder: str) -> dict[str, int]:
    return {
        "descriptors": len(os.listdir("/proc/self/fd")) - 1,
        "mappings": Path("/proc/self/maps").read_text().count(folder),
        "files": sum(len(files) for _, _, files in os.walk(folder)),
    }


def main() -> None:
    args = parse_args()
    warnings.showwarning = lambda message, *_: print(f"warning: {message}")
    rng = np.random.default_rng(args.seed)
    clip = render(args.frames, args.seed)
    lengths = rng.integers(SHORTEST, LONGEST + 1, args.episodes)
    starts = rng.integers(args.frames - lengths)
    # The n-th step added has id n, so these say what any sample must hold.
    episodes = [np.arange(start, start + length) for start, length in zip(starts, lengths, strict=True)]
    place_of_id = np.concatenate(episodes)
    readings, verified, wrong = [], 0, 0

    with tempfile.TemporaryDirectory(prefix="stepwell-episodes-") as folder:
        before = handles(folder)
        with stepwell.open(folder, ram=args.ram, disk=args.disk, seed=args.seed) as store:
            replay = store.table("replay", capacity=1_000_000)
            for count, places in enumerate(episodes, 1):
                replay.extend(steps_at(clip, places) | {"terminated": places == places[-1]})

                if count == 1 or count % 1_000 == 0:
                    batch = replay.sample(128)
                    for row, place in enumerate(place_of_id[batch.ids]):
                        wanted = steps_at(clip, place)
                        wrong += any(batch[name][row].tobytes() != wanted[name].tobytes() for name in wanted)
                        verified += 1
                    readings.append(handles(folder) | {"disk_bytes": store.usage().disk_bytes})
                    print(f"{count:>6,} episodes ", *(f" {name} {n:,}" for name, n in readings[-1].items()), flush=True)
            added, usage = replay.ids.stop, store.usage()
        after = handles(folder)

    summary = {"episodes": count, "added": added, "live": usage.steps, "raw_bytes": usage.raw_bytes}
    summary |= {"verified": verified, "wrong": wrong, "before": before, "after": after}
    summary |= {"least": {name: min(reading[name] for reading in readings) for name in readings[0]}}
    summary |= {"most": {name: max(reading[name] for reading in readings) for name in readings[0]}}
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
