"""A cpprb script with a buffer on disk for each of 1,000 initial conditions. Only its import has changed.

    ulimit -n 64; STEPWELL_RAM=32MB python examples/cpprb_many_buffers.py

cpprb maps a file for each field of each buffer, and dies of "Too many open files". It needs Linux, to count handles.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import psutil

from stepwell.integrations.cpprb import ReplayBuffer

NOISE = np.random.default_rng(0).standard_normal((1_009, 64), np.float32)
FIELDS = {"obs": {"shape": 64}, "act": {"dtype": np.int64}, "rew": {}, "next_obs": {"shape": 64}, "done": {}}


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--buffers", type=int, default=1_000)
    parser.add_argument("--largest", type=int, default=3_000, help="steps in the largest buffer")
    parser.add_argument("--draws", type=int, default=20_000)
    return parser.parse_args()


def steps_of(buffer: int, slots: np.ndarray) -> dict[str, np.ndarray]:
    """Made-up steps that follow from their buffer and slot, so that any sample can be checked."""
    scalars = {"act": 1_000_000 * buffer + slots, "rew": slots % 7, "done": slots % 50 == 49}
    vectors = {"obs": NOISE[(31 * buffer + slots) % 1_009], "next_obs": NOISE[(31 * buffer + slots + 1) % 1_009]}
    return vectors | {name: column[:, None] for name, column in scalars.items()}


def is_wrong(batch: dict[str, np.ndarray], buffer: int, slots: np.ndarray) -> bool:
    return any(not np.array_equal(batch[name], column) for name, column in steps_of(buffer, slots).items())


def handles(folder: str) -> dict[str, int]:
    return {
        "descriptors": len(os.listdir("/proc/self/fd")) - 1,
        "mappings": Path("/proc/self/maps").read_text().count(folder),
        "files": sum(len(files) for _, _, files in os.walk(folder)),
    }


def disk_bytes(folder: str) -> int:
    return sum(path.stat().st_blocks * 512 for path in Path(folder).rglob("*"))


def main() -> None:
    args = parse_args()
    np.random.seed(args.seed)
    sizes = np.random.permutation(np.geomspace(1, args.largest, args.buffers).round().astype(int))
    process, buffers, wrong = psutil.Process(), [], 0
    rss_before = process.memory_info().rss

    with tempfile.TemporaryDirectory(prefix="stepwell-cpprb-") as folder:
        for index, size in enumerate(sizes):
            buffers.append(ReplayBuffer(args.largest, FIELDS, mmap_prefix=f"{folder}/start_{index}"))
            buffers[index].add(**steps_of(index, np.arange(size)))
            buffers[index].on_episode_end()
            if index == 0:
                one = handles(folder)

        for index in np.random.randint(args.buffers, size=args.draws):
            step = buffers[index].sample(1)
            wrong += is_wrong(step, index, step["act"][0] % 1_000_000)
        for index, size in enumerate(sizes):
            slots = np.array([0, np.random.randint(size), size - 1])
            wrong += is_wrong(buffers[index]._encode_sample(slots), index, slots)

        summary = {"steps": sum(buffer.get_stored_size() for buffer in buffers), "wrong": wrong}
        summary |= {"one_buffer": one, "all_buffers": handles(folder), "disk_bytes": disk_bytes(folder)}
        summary |= {"rss_rise": process.memory_info().rss - rss_before}
        buffers.clear()
        print(json.dumps(summary | {"disk_bytes_left": disk_bytes(folder)}))


if __name__ == "__main__":
    main()
