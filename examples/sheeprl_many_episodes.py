"""A SheepRL script that stores 20,000 short episodes of images. Only its import has changed.

    ulimit -n 64; STEPWELL_RAM=64MB python examples/sheeprl_many_episodes.py

Through 0.7, SheepRL maps a file for each field of each episode, and dies of "Too many open files".
The frames are Walker2d's, as in `many_episodes.py`, and take about 4 GB of disk until the script ends.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import psutil
from many_episodes import LONGEST, SHORTEST, handles, render

from stepwell.integrations.sheeprl import EpisodeBuffer


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=20_000)
    parser.add_argument("--frames", type=int, default=300, help=f"how many to render; more than {LONGEST}")
    parser.add_argument("--shrink", type=int, default=1, help="keeps every n-th pixel of the 100x100")
    parser.add_argument("--chunk", type=int, default=1, help="the most steps in one `add`")
    return parser.parse_args()


def count_wrong(batch: dict[str, np.ndarray], clip: dict[str, np.ndarray]) -> int:
    """A sequence must be consecutive frames of the clip, with no episode's end inside it."""
    places, rgb, ends = batch["place"][0, ..., 0], batch["rgb"][0], batch["terminated"][0, :-1]
    wrong = sum(not np.array_equal(rgb[at], clip["obs"][place]) for at, place in np.ndenumerate(places))
    return wrong + int((np.diff(places, axis=0) != 1).sum() + ends.sum())


def disk_bytes(folder: str) -> int:
    return sum(path.stat().st_blocks * 512 for path in Path(folder).rglob("*"))


def main() -> None:
    args = parse_args()
    np.random.seed(args.seed)
    clip = render(args.frames, args.seed)
    clip["obs"] = np.ascontiguousarray(clip["obs"][:, :: args.shrink, :: args.shrink].transpose(0, 3, 1, 2))
    process, readings, wrong = psutil.Process(), [], 0
    rss_before = process.memory_info().rss

    with tempfile.TemporaryDirectory(prefix="stepwell-sheeprl-") as folder:
        before = handles(folder)
        buffer = EpisodeBuffer(1_000_000, SHORTEST, obs_keys=("rgb",), memmap=True, memmap_dir=folder)
        for count in range(1, args.episodes + 1):
            length = np.random.randint(SHORTEST, LONGEST + 1)
            places = np.arange(length)[:, None] + np.random.randint(args.frames - length)
            episode = {"rgb": clip["obs"][places], "actions": clip["action"][places], "place": places[..., None]}
            episode["terminated"] = episode["place"] == places[-1]
            episode["truncated"] = np.zeros_like(episode["terminated"])
            for start in range(0, length, args.chunk):
                buffer.add({key: array[start : start + args.chunk] for key, array in episode.items()})

            if count == 1 or count % 1_000 == 0:
                wrong += count_wrong(buffer.sample(16, sequence_length=SHORTEST), clip)
                readings.append(handles(folder) | {"rss_rise": process.memory_info().rss - rss_before})
                print(f"{count:>6,} episodes ", *(f" {name} {n:,}" for name, n in readings[-1].items()), flush=True)

        summary = {"episodes": len(buffer.buffer), "steps": len(buffer), "disk_bytes": disk_bytes(folder)}
        del buffer
        summary |= {"wrong": wrong, "before": before, "after": handles(folder), "disk_bytes_left": disk_bytes(folder)}

    summary |= {"least": {name: min(reading[name] for reading in readings) for name in readings[0]}}
    print(json.dumps(summary | {"most": {name: max(reading[name] for reading in readings) for name in readings[0]}}))


if __name__ == "__main__":
    main()
