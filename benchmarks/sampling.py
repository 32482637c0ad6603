"""Sampling vectors from a warm page cache: of one table, and of many."""

import functools
from collections.abc import Iterator

import numpy as np

import stepwell
from benchmarks import data
from benchmarks.buffers import Stepwell, everyone, ten_times_ram
from benchmarks.measure import Row, in_turns, scratch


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

        outside = ten_times_ram(folder / "large", [steps])
        with outside.store:
            seconds = in_turns({"ours": lambda: outside.sample(256)}, 100)["ours"]
        yield Row("Sample 256, vectors, store 10x `ram`", seconds, "2 µs a row", 256 * 2e-6, 1)


def tables() -> Iterator[Row]:
    """Their sizes follow Zipf's law, from 30 steps to a third of a million."""
    shares = np.arange(1, 1001) ** -1.35
    sizes = np.random.default_rng(0).permutation((shares / shares.sum() * 1_000_000).astype(int))
    steps, ends = data.vectors(sizes.sum()), np.cumsum(sizes)
    with scratch() as folder, stepwell.open(folder / "many") as many, stepwell.open(folder / "one") as one:
        for index, (size, end) in enumerate(zip(sizes, ends, strict=True)):
            many.table(f"start {index}").extend(data.rows(steps, slice(end - size, end)))
        one.table("all").extend(steps)
        tables = list(many.tables.values())
        sources = {"one": one.tables["all"], "equally": stepwell.Mixture(tables)}
        sources["by size"] = stepwell.Mixture(tables, weights=sizes)
        times = in_turns({name: functools.partial(source.sample, 256) for name, source in sources.items()}, 200, 30)
    for how in ("equally", "by size"):
        yield Row(f"Sample 256 across 1,000 uneven tables, {how}", times[how], "ours, one table", times["one"], 1 / 2.5)
