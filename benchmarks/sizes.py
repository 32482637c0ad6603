"""Bytes a step. Ours are the allocated blocks of all a store's files; a peer's are the growth of its memory."""

import gc
import tracemalloc
from collections.abc import Callable, Iterable, Iterator

from benchmarks import data
from benchmarks.buffers import Buffer, Cpprb, StableBaselines, Stepwell
from benchmarks.measure import Row, means, scratch


def _ours(chunks: Iterable[data.Step], steps: int) -> float:
    with scratch() as folder:
        buffer = Stepwell(folder, steps).fill(chunks)
        buffer.store.close()
        return sum(file.stat().st_blocks for file in folder.iterdir()) * 512 / steps


def _peer(make: Callable[[], Buffer], chunks: Iterable[data.Step], steps: int) -> float:
    """NumPy reports its allocations to tracemalloc."""
    tracemalloc.start()
    buffer = make().fill(chunks)
    gc.collect()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    del buffer
    return size / steps


def _pixels(game: str, steps: int) -> dict[str, float]:
    recording = data.atari(game, steps)
    example = recording.rows(slice(1))
    figures = {
        "Stepwell": _ours(recording.chunks(steps), steps),
        "cpprb, deduplicated": _peer(lambda: Cpprb(example, steps, shared=True), recording.chunks(steps), steps),
    }
    print(f"  {game}: {figures['Stepwell']:,.0f} B a step", flush=True)
    return figures


def run() -> Iterator[Row]:
    yield Row.against_best("Bytes a step, five games", means(_pixels(g, 20_000) for g in data.FIVE_GAMES), 15, "B")
    games = data.every_fifth_game()
    yield Row.against_best(f"Bytes a step, {len(games)} games", means(_pixels(g, 10_000) for g in games), 12, "B")

    steps, vectors = 1_000_000, data.vectors(1_000_000)
    figures = {
        "Stepwell": _ours([vectors], steps),
        "cpprb": _peer(lambda: Cpprb(vectors, steps), [vectors], steps),
        "SB3": _peer(lambda: StableBaselines(vectors, steps), [], steps),
    }
    yield Row.against_best("Bytes a step, vectors", figures, 1 / 0.85, "B")
    ours = _ours(data.noise(20_000).chunks(20_000), 20_000)
    yield Row("Bytes a step, stacks of noise", ours, "one frame", 84 * 84, 1 / 1.1, "B")
