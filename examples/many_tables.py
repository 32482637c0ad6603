"""A table for each of 1,000 initial conditions, on the handles of one.

    ulimit -n 64; python examples/many_tables.py

The tables hold from 1 to 3,000 steps, and together far more than `ram`. A `Mixture` draws a table
evenly, whatever its size, and then a step in it. It needs Linux, to count handles.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import psutil

import stepwell

NOISE = np.random.default_rng(0).standard_normal((1_009, 64), np.float32)


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tables", type=int, default=1_000)
    parser.add_argument("--largest", type=int, default=3_000, help="steps in the largest table")
    parser.add_argument("--batches", type=int, default=400)
    parser.add_argument("--ram", default="32MB")
    return parser.parse_args()


def steps_of(tables: np.ndarray | int, ids: np.ndarray) -> dict[str, np.ndarray]:
    """Made-up steps that follow from their table and id, so that any sample can be checked."""
    return {
        "obs": NOISE[(31 * tables + ids) % len(NOISE)],
        "action": 1_000_000 * tables + ids,
        "reward": (ids % 7).astype(np.float32),
        "next_obs": NOISE[(31 * tables + ids + 1) % len(NOISE)],
        "terminated": ids % 50 == 49,
    }


def count_wrong(batch: stepwell.Batch, wanted: dict[str, np.ndarray]) -> int:
    return sum(int((batch[name] != column).sum()) for name, column in wanted.items())


def handles(folder: str) -> dict[str, int]:
    return {
        "descriptors": len(os.listdir("/proc/self/fd")) - 1,
        "mappings": Path("/proc/self/maps").read_text().count(folder),
        "files": sum(len(files) for _, _, files in os.walk(folder)),
    }


def main() -> None:
    args = parse_args()
    rng, process = np.random.default_rng(args.seed), psutil.Process()
    sizes = rng.permutation(np.geomspace(1, args.largest, args.tables).round().astype(int))
    rss_before = process.memory_info().rss

    with (
        tempfile.TemporaryDirectory(prefix="stepwell-tables-") as folder,
        stepwell.open(folder, ram=args.ram, seed=args.seed) as store,
    ):
        for index, size in enumerate(sizes):
            store.table(f"start-{index}", capacity=100_000).extend(steps_of(index, np.arange(size)))
            if index == 0:
                one = handles(folder)

        mixture = stepwell.Mixture(store.tables)
        draws, wrong = np.zeros(args.tables, int), 0
        for _ in range(args.batches):
            batch = mixture.sample(256)
            draws += np.bincount(batch.source, minlength=args.tables)
            wrong += count_wrong(batch, steps_of(batch.source.astype(int), batch.ids))

        for index, size in enumerate(sizes):
            ids = np.array([0, rng.integers(size), size - 1])
            wrong += count_wrong(store.tables[f"start-{index}"].get(ids), steps_of(index, ids))
        every, usage, rss_rise = handles(folder), store.usage(), process.memory_info().rss - rss_before

    chi_square = float(((draws - draws.mean()) ** 2).sum() / draws.mean())
    print(f"{args.tables:,} tables of {sizes.min()} to {sizes.max():,} steps: {usage.disk_bytes / 1e6:.0f} MB on disk")
    print(f"RSS rose by {rss_rise / 1e6:.1f} MB, with ram={args.ram}")
    print(f"handles with one table: {one}\nhandles with them all:  {every}")
    print(f"each table was drawn {draws.min()} to {draws.max()} times")
    print(f"chi-square {chi_square:.0f}, where even draws give about {args.tables - 1}")
    summary = {"steps": usage.steps, "disk_bytes": usage.disk_bytes, "ram_budget": usage.ram_budget}
    summary |= {"rss_rise": rss_rise, "draws": int(draws.sum()), "chi_square": chi_square, "wrong": wrong}
    print(json.dumps(summary | {"one_table": one, "all_tables": every}))


if __name__ == "__main__":
    main()
