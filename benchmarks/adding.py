"""Adding, to buffers that are still filling."""

import functools
import itertools
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cpprb
import torch

import stepwell
from benchmarks import data, scenes
from benchmarks.buffers import Buffer, Cpprb, StableBaselines, Stepwell, everyone
from benchmarks.measure import Row, in_turns, means, on_one_core, scratch, show, timed


def _adder(add: Callable[[Any], Any], steps: Sequence[Any]) -> Callable[[], Any]:
    return functools.partial(next, map(add, itertools.cycle(steps)))


def _natives(buffer: Buffer, steps: data.Step) -> list[Any]:
    return [buffer.native(data.rows(steps, slice(i, i + 1))) for i in range(len(steps["reward"]))]


def _pixels(game: str) -> dict[str, float]:
    """An env has just made its frames, so they are prepared in small runs, which stay in the cache."""
    recording = data.atari(game)
    with scratch() as folder, everyone(folder, recording.rows(slice(1)), len(recording)) as buffers:
        times: dict[str, list[float]] = {name: [] for name in buffers}
        for start in range(0, 10_000, 1000):
            for name, buffer in buffers.items():
                runs = (_natives(buffer, recording.rows(slice(i, i + 10))) for i in range(start, start + 1000, 10))
                times[name].append(sum(timed(functools.partial(list, map(buffer.add, run))) for run in runs) / 1000)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def single() -> Iterator[Row]:
    yield Row.against_best("Add one step, pixels", means(map(_pixels, data.FIVE_GAMES)), 2)
    steps = data.vectors(2000)
    with scratch() as folder, everyone(folder, steps, 1_000_000) as buffers:
        calls = {name: _adder(buffer.add, _natives(buffer, steps)) for name, buffer in buffers.items()}
        yield Row.against_best("Add one step, vectors", in_turns(calls, 2000, rounds=20), 1)

    with scratch() as folder:
        filled = {size: Stepwell(folder / str(size), 2 * size).fill([data.vectors(size)]) for size in (10**5, 10**6)}
        times = in_turns({size: _adder(b.add, _natives(b, steps)) for size, b in filled.items()}, 2000, rounds=20)
        for buffer in filled.values():
            buffer.store.close()
    yield Row("Add one step, vectors, at a million steps", times[10**6], "ours, 100,000", times[10**5], 1 / 1.5)


def camera() -> Iterator[Row]:
    """A camera has just delivered each frame, so each is copied before its turn."""
    for layout, recording in scenes.recordings("box"):
        seconds = []
        for _ in range(5):
            with scratch() as folder, stepwell.open(folder) as store, on_one_core():
                add = store.table("replay").add
                steps = ({"obs": frame.copy(), "action": 0} for frame in recording.frames)
                seconds.append(statistics.mean(timed(functools.partial(add, step)) for step in steps))
        work = f"Add a camera frame, {layout}, on one core"
        yield Row(work, statistics.median(seconds), "1 GB/s", recording.frames[0].nbytes / 1e9, 1)


def spellings() -> Iterator[Row]:
    """Every step has one more field, whose value changes each time."""
    extras: dict[str, Callable[[int], data.Step]] = {
        "plain": lambda i: {"extra": float(i)},
        "a `str`": lambda i: {"extra": f"agent {i}"},
        "a list": lambda i: {"extra": [float(i), 2.0]},
        'an `"a/b"` key': lambda i: {"info/extra": float(i)},
    }
    vectors = data.vectors(2000)
    with scratch() as folder, stepwell.open(folder) as store:
        calls = {}
        for name, extra in extras.items():
            steps = [data.rows(vectors, i) | extra(i) for i in range(2000)]
            calls[name] = _adder(store.table(name, capacity=1_000_000).add, steps)
        times = in_turns(calls, 2000, rounds=20)
    plain = times.pop("plain")
    for name, seconds in times.items():
        yield Row(f"Add one step, with {name}", seconds, "ours, with a float", plain, 1 / 1.5)


def batched() -> Iterator[Row]:
    for streams in (64, 4096):
        calls = 1_000_000 // streams
        steps = data.vectors(calls, streams)
        batches = [data.rows(steps, index) for index in range(calls)]
        with scratch() as folder:
            ours, theirs = Stepwell(folder, 1_000_000), StableBaselines(batches[0], 1_000_000, streams)
            adders = {
                "Stepwell": _adder(ours.buffer.add_batch, batches),
                "SB3": _adder(theirs.add, [theirs.native(batch) for batch in batches]),
            }
            with ours.store:
                yield Row.against_best(f"`add_batch`, {streams:,} streams", in_turns(adders, calls // 16 - 1), 1 / 2)


def _torch_ring(example: data.Step, length: int) -> Callable[[data.Step], None]:
    """As the trainers of batched simulators keep their steps."""
    ring = {name: torch.from_numpy(column).repeat(length, *[1] * column.ndim) for name, column in example.items()}
    turns = itertools.cycle(range(length))

    def add(batch: data.Step) -> None:
        turn = next(turns)
        for name, column in batch.items():
            ring[name][turn].copy_(torch.from_numpy(column))

    return add


def _wide_batches(width: int) -> dict[str, float]:
    steps = data.vectors(8, 4096, width)
    steps["truncated"][-1] = True
    batches = [data.rows(steps, index) for index in range(8)]
    with scratch() as folder, stepwell.open(folder / "store") as store, (folder / "file").open("wb", 0) as file:
        adders = {
            "Stepwell": store.table("replay").add_batch,
            "a file": lambda batch: [file.write(column) for column in batch.values()],
            "a torch ring": _torch_ring(batches[0], 64),
        }
        times = in_turns({name: _adder(add, batches) for name, add in adders.items()}, repeats=7)
    print(f"  {width} floats: " + ", ".join(f"{name} {show(time, 's')}" for name, time in times.items()), flush=True)
    return times


def wide_batches() -> Iterator[Row]:
    results = {width: _wide_batches(width) for width in (48, 63, 64, 100, 235, 256, 512, 1024)}
    worst = max(results, key=lambda width: results[width]["Stepwell"] / results[width]["a file"])
    for width, what in (48, "48 floats"), (235, "235 floats"), (worst, f"the worst width, {worst:,} floats"):
        times = results[width]
        against = f"a file; a torch ring takes {show(times['a torch ring'], 's')}"
        yield Row(f"`add_batch`, 4,096 streams, {what}", times["Stepwell"], against, times["a file"], 1 / 1.5)


def _write(buffer: Buffer, steps: list[Any], start: Any) -> None:
    start.wait()
    for _ in range(25):
        for step in steps:
            buffer.add(step)


def _steps_a_second(buffer: Buffer, steps: data.Step) -> float:
    context = multiprocessing.get_context("fork")
    buffer.extend(steps)
    start, natives = context.Barrier(5), _natives(buffer, steps)
    writers = [context.Process(target=_write, args=(buffer, natives, start)) for _ in range(4)]
    for writer in writers:
        writer.start()
    start.wait()
    began = time.perf_counter()
    while any(writer.is_alive() for writer in writers):
        buffer.sample(256)
    if any(writer.exitcode for writer in writers):
        raise RuntimeError("a writer failed")
    return 4 * 25 * len(natives) / (time.perf_counter() - began)


def processes() -> Iterator[Row]:
    steps, turns = data.vectors(2000), []
    for _ in range(5):
        with scratch() as folder:
            ours, theirs = Stepwell(folder, 1_000_000), Cpprb(steps, 1_000_000, kind=cpprb.MPReplayBuffer)
            with ours.store:
                turns.append((_steps_a_second(ours, steps), _steps_a_second(theirs, steps)))
    medians = map(statistics.median, zip(*turns, strict=True))
    figures = dict(zip(("Stepwell", "cpprb `MPReplayBuffer`"), medians, strict=True))
    yield Row.against_best("Four writer processes and a sampler", figures, 2, "/s")
