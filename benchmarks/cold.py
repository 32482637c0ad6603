"""Sampling from a cold page cache, beside arrays in `np.memmap`."""

import os
import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import stepwell
from benchmarks import data
from benchmarks.buffers import Stepwell
from benchmarks.measure import Row, means, scratch, timed

_STEPS = 100_000


def _evict(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _ours(folder: Path) -> float:
    with stepwell.open(folder, readonly=True) as store:
        table = store.tables["replay"]
        # A running job has its output arrays already. One step, read 256 times, maps next to nothing.
        table.get([0] * 256)
        _evict(folder)
        return timed(lambda: table.sample(256))


def _memmap(folder: Path, random: np.random.Generator) -> float:
    arrays = [np.load(path, mmap_mode="r") for path in folder.iterdir()]
    _evict(folder)
    index = random.integers(_STEPS, size=256)
    return timed(lambda: [array[index] for array in arrays])


def _write_arrays(folder: Path, recording: data.Recording) -> None:
    folder.mkdir()
    arrays = {
        name: np.lib.format.open_memmap(folder / f"{name}.npy", "w+", value.dtype, (_STEPS, *value.shape[1:]))
        for name, value in recording.rows(slice(1)).items()
    }
    start = 0
    for chunk in recording.chunks(_STEPS):
        for name, array in arrays.items():
            array[start : start + len(chunk[name])] = chunk[name]
        start += len(chunk["reward"])


def run() -> Iterator[Row]:
    random, results = np.random.default_rng(0), []
    with scratch() as folder:
        # Raw arrays cost the same whatever the game.
        _write_arrays(folder / "arrays", data.atari("Pong"))
        for game in data.FIVE_GAMES:
            Stepwell(folder / game, _STEPS).fill(data.atari(game).chunks(_STEPS)).store.close()
            turns = [(_ours(folder / game), _memmap(folder / "arrays", random)) for _ in range(7)]
            ours, theirs = map(statistics.median, zip(*turns, strict=True))
            results.append({"Stepwell": ours, "`np.memmap`": theirs})
    yield Row.against_best("Sample 256, five games, cold cache", means(results), 40)
