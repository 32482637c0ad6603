"""LeRobot's loader on a data set of its own, and on a Stepwell copy. `make bench-lerobot` runs it.

LeRobot records the footage with its default video settings, and reads it with its default decoder. Each size is
recorded anew, so that both sides give frames of the same size. The loader is set up as LeRobot's trainer sets it up
for ACT. All files are in the page cache.
"""

import itertools
import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.data import CACHE
from benchmarks.measure import scratch
from benchmarks.scenes import SCENES

os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=str(CACHE / "huggingface"), SVT_LOG="1")

import cv2
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from stepwell.integrations.lerobot import register
from stepwell.integrations.lerobot._copy import bytes_in, make_copy

SIZES, WORKERS = ((480, 640), (224, 224), (96, 96)), (0, 2)
FPS, EPISODE_STEPS, BATCH, ACTIONS = 30, 150, 32, 100
ROUNDS, SECONDS, PREFETCH, TARGET = 3, 1.5, 4, 3
CAMERA = "observation.images.top"


def recorded(size: tuple[int, int]) -> Path:
    """It is kept for the next run."""
    root = CACHE / f"lerobot-box-{size[0]}x{size[1]}"
    if not root.exists():
        joints = {"dtype": "float32", "shape": (6,), "names": None}
        camera = {"dtype": "video", "shape": (*size, 3), "names": ["height", "width", "channels"]}
        features, random = {CAMERA: camera, "observation.state": joints, "action": joints}, np.random.default_rng(0)
        with scratch() as folder:
            data = LeRobotDataset.create("local/box", FPS, features, root=folder / "data")
            for count, (frame, _) in enumerate(itertools.islice(SCENES["box"].film(), SCENES["box"].frames), 1):
                state, action = random.random((2, 6), np.float32)
                frame = cv2.resize(frame, size[::-1], interpolation=cv2.INTER_AREA)
                data.add_frame({CAMERA: frame, "observation.state": state, "action": action, "task": "hold the box"})
                if count % EPISODE_STEPS == 0:
                    data.save_episode(parallel_encoding=False)
            data.finalize()
            CACHE.mkdir(exist_ok=True)
            (folder / "data").rename(root)
    return root


def batches_of(root: Path, workers: int) -> Iterator[object]:
    windows = {"action": [step / FPS for step in range(ACTIONS)]}
    data = LeRobotDataset("local/box", root, delta_timestamps=windows, return_uint8=True, video_backend="torchcodec")
    sampler = torch.utils.data.RandomSampler(data, replacement=True, num_samples=10**9)
    options = (
        {"num_workers": workers, "prefetch_factor": PREFETCH, "multiprocessing_context": "spawn"} if workers else {}
    )
    return iter(torch.utils.data.DataLoader(data, BATCH, sampler=sampler, **options))


def rate(batches: Iterator[object], workers: int) -> float:
    """What the workers have read ahead is taken before the clock starts, and waited for after it stops."""
    for _ in range(1 + 2 * workers * PREFETCH):
        next(batches)
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        count += len([next(batches) for _ in range(max(1, workers))])
    seconds = time.perf_counter() - start
    time.sleep(PREFETCH * workers * seconds / count)
    return count * BATCH / seconds


def compare(original: Path, copy: Path, workers: int) -> str:
    loaders = [batches_of(root, workers) for root in (original, copy)]
    rounds = [[rate(batches, workers) for batches in loaders] for _ in range(ROUNDS)]
    stock, ours = map(statistics.median, zip(*rounds, strict=True))
    verdict = "met" if ours >= TARGET * stock else "MISSED"
    return (
        f"{workers} workers: LeRobot {stock:,.0f}, Stepwell {ours:,.0f} samples/s: {ours / stock:.1f} times, {verdict}"
    )


def main() -> None:
    register()
    for size in SIZES:
        original = recorded(size)
        with scratch() as folder:
            steps = make_copy(original, folder / "copy", None, "256MB", None, lambda share: None)
            before, after = bytes_in(original) / steps, bytes_in(folder / "copy") / steps
            print(
                f"{size[0]}x{size[1]}: LeRobot {before / 1000:.1f} kB a step, Stepwell {after / 1000:.1f} kB: "
                f"{after / before:.1f} times. A raw frame has {size[0] * size[1] * 3 / 1000:.1f} kB."
            )
            for workers in WORKERS:
                print(" ", compare(original, folder / "copy", workers), flush=True)


if __name__ == "__main__":
    main()
