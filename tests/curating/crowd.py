"""Labels and reads a large table in a fresh process: `python crowd.py PATH TURNS RAM` prints its peak's rise."""

import re
import sys
import time
from pathlib import Path

import numpy as np

import stepwell

STREAMS = 10_000


def status(key):
    return int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def work(store, turns, streams):
    """Episodes have about 50 steps, and the streams take irregular turns."""
    table, random, started = store.table("replay"), np.random.default_rng(0), time.monotonic()

    def done(what):
        print(f"{what}: {time.monotonic() - started:.1f} s, {status('VmHWM') / 1e6:.0f} MB", file=sys.stderr)

    for _ in range(turns):
        steps = {"x": np.zeros(streams, np.uint8), "terminated": random.random(streams) < 0.02}
        table.add_batch(steps, mask=random.random(streams) < 0.999)
    episodes = table.usage().episodes
    done(f"{len(table):,} steps in {episodes:,} episodes")
    for episode in range(episodes):
        table.label(episode, {"even": episode % 2 == 0})
    done("labels")
    view = table.select_episodes({"even": True})
    assert not (view.sample(256).episode % 2).any()
    done("a view")
    table.delete_episodes(range(0, episodes, 100))
    for _ in range(100):
        batch = view.sample(256, offsets={"x": [-1, 0]})
        ends = table.get(table.shift(batch.ids, 10**6))
        assert (ends.episode == batch.episode).all() and (ends.t - batch.t == table.remaining(batch.ids)).all()
        assert (batch.episode % 100).all() and not (batch.episode % 2).any()
    assert (next(iter(view.epoch(256))).episode % 100).all() and len(view) < len(table) < len(table.ids)
    done("deletions, offsets, jumps and an epoch")


def main(path, turns, ram):
    # NumPy's code is paged in on first use, whoever uses it.
    with stepwell.open(ram=ram) as store:
        work(store, 100, 100)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    with stepwell.open(path, ram=ram) as store:
        work(store, turns, STREAMS)
    print(status("VmHWM") - before)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
