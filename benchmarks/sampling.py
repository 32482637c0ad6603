"""Uniform sampling from a warm page cache, inside and far outside the RAM budget."""

import functools
from collections.abc import Iterator
from pathlib import Path

import stepwell
from benchmarks import data
from benchmarks.buffers import Stepwell, everyone
from benchmarks.measure import Row, in_turns, means, scratch

_RAM = 64_000_000


def _ten_times_ram(folder: Path, chunks: list[data.Step]) -> Stepwell:
    buffer = Stepwell(folder / "large", None, ram=_RAM)
    while buffer.store.usage().disk_bytes < 10 * _RAM:
        buffer.fill(chunks)
    buffer.store.flush()
    return buffer


def _pixels(game: str) -> dict[tuple[int, str], float]:
    recording = data.atari(game)
    with scratch() as folder, everyone(folder, recording.rows(slice(1)), len(recording)) as buffers:
        chunks = list(recording.chunks(len(recording)))
        for buffer in buffers.values():
            buffer.fill(chunks)
        buffers["budget"] = _ten_times_ram(folder, chunks)
        with buffers["budget"].store:
            results = {}
            for size, repeats in ((32, 40), (256, 8)):
                calls = {name: functools.partial(buffer.sample, size) for name, buffer in buffers.items()}
                results |= {(size, name): seconds for name, seconds in in_turns(calls, repeats).items()}
    print(f"  {game}: " + ", ".join(f"{results[key] * 1e6:.0f} µs" for key in results if key[1] == "Stepwell"))
    return results


def pixels() -> Iterator[Row]:
    results = means(_pixels(game) for game in data.FIVE_GAMES)
    for size in (32, 256):
        figures = {name: seconds for (rows, name), seconds in results.items() if rows == size}
        outside = figures.pop("budget")
        yield Row.against_best(f"Sample {size}, pixels", figures, 2)
        yield Row(f"Sample {size}, pixels, store 10x `ram`", outside, "ours, in `ram`", figures["Stepwell"], 1 / 1.3)


def vectors() -> Iterator[Row]:
    steps = data.vectors(1_000_000)
    with scratch() as folder, everyone(folder, steps, 1_000_000) as buffers:
        for buffer in buffers.values():
            buffer.fill([steps])
        for size, repeats in ((256, 200), (4096, 20)):
            calls = {name: functools.partial(buffer.sample, size) for name, buffer in buffers.items()}
            yield Row.against_best(f"Sample {size:,}, vectors", in_turns(calls, repeats, rounds=30), 2)

        large, small = buffers["Stepwell"], Stepwell(folder / "small", 100_000).fill([data.rows(steps, slice(100_000))])
        with small.store:
            times = in_turns({"large": lambda: large.sample(256), "small": lambda: small.sample(256)}, 200, rounds=30)
        yield Row("Sample 256, vectors, a million steps", times["large"], "ours, 100,000", times["small"], 1 / 1.5)

        outside = _ten_times_ram(folder, [steps])
        with outside.store:
            seconds = in_turns({"ours": lambda: outside.sample(256)}, 100)["ours"]
        yield Row("Sample 256, vectors, store 10x `ram`", seconds, "2 µs a row", 256 * 2e-6, 1)


def tables() -> Iterator[Row]:
    steps = data.vectors(1_000_000)
    with scratch() as folder, stepwell.open(folder / "many") as many, stepwell.open(folder / "one") as one:
        for index in range(1000):
            many.table(f"start {index}").extend(data.rows(steps, slice(index * 1000, (index + 1) * 1000)))
        mixture, table = stepwell.Mixture(many.tables), one.table("all")
        table.extend(steps)
        times = in_turns({"many": lambda: mixture.sample(256), "one": lambda: table.sample(256)}, 200, rounds=30)
    yield Row("Sample 256 across 1,000 tables", times["many"], "ours, one table", times["one"], 1 / 3)
