"""Making new steps durable, and coming back after a kill."""

import multiprocessing
import os
import signal
import statistics
from collections.abc import Iterator
from pathlib import Path

from stable_baselines3.common.save_util import save_to_pkl

import stepwell
from benchmarks import data
from benchmarks.buffers import StableBaselines, Stepwell
from benchmarks.measure import Row, scratch, timed


def flushes() -> Iterator[Row]:
    recording = data.atari("MsPacman")
    new = recording.rows(slice(1000))
    theirs = StableBaselines(new, 100_000).fill(recording.chunks(100_000))
    times: dict[object, list[float]] = {100_000: [], 1_000_000: [], "SB3": []}
    with scratch() as folder:
        ours = {size: Stepwell(folder / str(size), size).fill(recording.chunks(size)) for size in (100_000, 1_000_000)}
        for _ in range(3):
            os.sync()
            for size, buffer in [*ours.items()] * 7:
                buffer.extend(new)
                times[size].append(timed(buffer.store.flush))
            theirs.extend(new)
            # This is all that `save_replay_buffer` does. It doesn't sync, as ours does.
            times["SB3"].append(timed(lambda: save_to_pkl(folder / "buffer.pkl", theirs.buffer)))
            (folder / "buffer.pkl").unlink()
        for buffer in ours.values():
            buffer.store.close()
    small, large, pickled = (statistics.median(seconds) for seconds in times.values())
    yield Row("Checkpoint after 1,000 new steps in 100,000", small, "SB3", pickled, 100)
    yield Row("The same in a million", large, "ours, 100,000", small, 1 / 2)


def _write_and_die(path: Path, steps: data.Step) -> None:
    store = stepwell.open(path)
    store.table("replay").extend(steps)
    os.kill(os.getpid(), signal.SIGKILL)


def _reopen(path: Path, steps: data.Step) -> float:
    writer = multiprocessing.get_context("fork").Process(target=_write_and_die, args=(path, steps))
    writer.start()
    writer.join()
    stores: list[stepwell.Store] = []
    seconds = timed(lambda: stores.append(stepwell.open(path)) or stores[0].tables["replay"].sample(1))
    with stores[0] as store:
        if len(store.tables["replay"]) != len(steps["reward"]):
            raise RuntimeError("steps were lost")
    return seconds


def reopening() -> Iterator[Row]:
    """The writer never flushes, so all of its steps are the unflushed tail."""
    steps, turns = (data.vectors(100_000), data.vectors(1_000_000)), []
    for _ in range(9):
        with scratch() as folder:
            turns.append([_reopen(folder / str(index), some) for index, some in enumerate(steps)])
    small, large = map(statistics.median, zip(*turns, strict=True))
    yield Row("Reopen after a kill, a million steps", large, "ours, 100,000", small, 1 / 2)
