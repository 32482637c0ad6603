"""One store of a million real Atari steps, none of them repeated, beside the fastest and smallest peer."""

import functools
import subprocess
import sys
from collections.abc import Iterator

import stepwell
from benchmarks import data
from benchmarks.buffers import Cpprb
from benchmarks.measure import Row, in_turns, rss_in_use

STEPS = 1_000_000
_PATH = data.CACHE / "MsPacman-million"


def record_more(most: int) -> int:
    """Returns how many steps are still lacking."""
    with stepwell.open(_PATH) as store:
        lacking = STEPS - len(store.table("replay"))
    if steps := min(lacking, most):
        command = ["record", "ALE/MsPacman-v5", str(_PATH), "--steps", str(steps), "--envs", "2"]
        subprocess.run([sys.executable, "-m", "stepwell", *command], check=True, stdout=subprocess.DEVNULL)
    return lacking - steps


def _episodes(table: stepwell.Table) -> Iterator[data.Step]:
    """The peer needs a flag at the end of those that were cut, too."""
    for episode in table.episodes():
        steps = episode.read()
        steps["truncated"][-1] |= not episode.finished
        yield steps


def run() -> Iterator[Row]:
    record_more(STEPS)
    start = rss_in_use()
    with stepwell.open(_PATH, readonly=True) as store:
        table = store.tables["replay"]
        for _ in range(20_000):
            table.sample(256)
        ours = rss_in_use()
        peer = Cpprb(table.get([0]), STEPS, shared=True).fill(_episodes(table))
        name, theirs = "cpprb, deduplicated", rss_in_use() - ours
        print(f"  RSS: Stepwell {(ours - start) / 1e6:,.0f} MB, {name} {theirs / 1e6:,.0f} MB")
        yield Row(
            "Bytes a step, a million of MsPacman", store.usage().disk_bytes / STEPS, name, theirs / STEPS, 15, "B"
        )
        for size, repeats in ((32, 80), (256, 10)):
            calls = {"Stepwell": functools.partial(table.sample, size), name: functools.partial(peer.sample, size)}
            yield Row.against_best(f"Sample {size}, a million of MsPacman", in_turns(calls, repeats, rounds=30), 2)
