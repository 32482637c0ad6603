"""Timing in turns, and the rows of the report."""

import contextlib
import ctypes
import gc
import math
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import psutil

from benchmarks.data import CACHE

Key = TypeVar("Key")


def keep_freed_pages() -> None:
    """Otherwise glibc may map each large batch afresh, and a peer's time swings twofold with its page faults."""
    trim_threshold, mmap_max = -1, -4
    for option, value in (trim_threshold, 2**31 - 1), (mmap_max, 0):
        ctypes.CDLL(None).mallopt(option, value)


def rss_in_use() -> int:
    """This process's RSS, without the freed pages that glibc has kept."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return psutil.Process().memory_info().rss


@contextlib.contextmanager
def on_one_core() -> Iterator[None]:
    """Holds this thread, and those that it starts, to one core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def in_turns(calls: Mapping[Key, Callable[[], Any]], repeats: int, rounds: int = 15) -> dict[Key, float]:
    """The median, over the rounds, of each call's mean seconds. A first round warms up, and isn't counted.

    Each result is held until the next is there, as a training loop holds its batch. A call that took over a
    tenth of a second for its repeats gets fewer.
    """
    times: dict[Key, list[float]] = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            count = min(repeats, math.ceil(0.1 / times[name][-1])) if times[name] else repeats
            held = call()
            start = time.perf_counter()
            for _ in range(count):
                held = call()
            times[name].append((time.perf_counter() - start) / count)
            del held
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def timed(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def means(results: Iterable[Mapping[Key, float]]) -> dict[Key, float]:
    """The geometric mean of each name's figures."""
    results = list(results)
    return {name: statistics.geometric_mean(result[name] for result in results) for name in results[0]}


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A folder on the same real disk as the checkout."""
    CACHE.parent.mkdir(parents=True, exist_ok=True)
    folder = tempfile.mkdtemp(dir=CACHE.parent)
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder)
        os.sync()


@dataclass
class Row:
    """`least`: the target, as the least ratio of the other's figure to ours. For a rate it is the inverse."""

    work: str
    ours: float
    other_name: str
    other: float
    least: float
    unit: str = "s"

    @classmethod
    def against_best(cls, work: str, figures: Mapping[str, float], least: float, unit: str = "s") -> "Row":
        print(f"  {work}: " + ", ".join(f"{name} {show(value, unit)}" for name, value in figures.items()), flush=True)
        peers = {name: value for name, value in figures.items() if name != "Stepwell"}
        best = (max if unit == "/s" else min)(peers, key=peers.__getitem__)
        return cls(work, figures["Stepwell"], best, peers[best], least, unit)

    def __str__(self) -> str:
        ratio = self.ours / self.other if self.unit == "/s" else self.other / self.ours
        if self.least >= 1:
            result, target = f"{ratio:.3g}x better", f"{self.least:.3g}x better"
        else:
            result, target = f"{1 / ratio:.3g}x the cost", f"within {1 / self.least:.3g}x"
        other = f"{show(self.other, self.unit)} ({self.other_name})"
        met = "yes" if ratio >= self.least else "**no**"
        return f"| {self.work} | {show(self.ours, self.unit)} | {other} | {result} | {target} | {met} |"


def show(value: float, unit: str) -> str:
    if unit != "s":
        return f"{value:,.0f}{' B' if unit == 'B' else unit}"
    scale, name = next(pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if value >= pair[0] or pair[1] == "µs")
    return f"{value / scale:.3g} {name}"
