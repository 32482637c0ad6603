"""Bytes a step. Ours are the allocated blocks of all a store's files; a peer's are the growth of its memory."""

import gc
import tracemalloc
from collections.abc import Callable, Iterable, Iterator

import imageio.v3 as imageio
import lz4.block
import numpy as np
import qoi
import zstandard

from benchmarks import data, scenes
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


def _as_colours(frame: np.ndarray) -> np.ndarray:
    """For the picture formats, the four bytes of a depth stand in for RGBA."""
    return frame.view(np.uint8)


_CODERS: dict[str, Callable[[np.ndarray], bytes]] = {
    "LZ4": lambda frame: lz4.block.compress(frame.tobytes(), store_size=False),
    "zstd 1": lambda frame: zstandard.compress(frame.tobytes(), 1),
    "QOI": lambda frame: qoi.encode(_as_colours(frame)),
    "PNG": lambda frame: imageio.imwrite("<bytes>", _as_colours(frame), extension=".png"),
}


def _scene(name: str) -> dict[str, float]:
    """Ours is the worst of the layouts. The coders get 200 frames, spread evenly."""
    frames = scenes.shoot(name)[0]
    some = frames[np.linspace(0, len(frames) - 1, 200).astype(int)]
    theirs = {coder: np.mean([len(encode(frame)) for frame in some]) for coder, encode in _CODERS.items()}
    ours = {layout: _ours(each.chunks(len(each)), len(each)) for layout, each in scenes.recordings(name)}
    print(f"  {name}: " + ", ".join(f"{key} {size:,.0f} B" for key, size in (ours | theirs).items()), flush=True)
    return {"Stepwell": max(ours.values()), "coder": min(theirs.values()), "raw": frames[0].nbytes}


def all_scenes() -> Iterator[Row]:
    results = {name: _scene(name) for name in scenes.SCENES}
    overall = means(results.values())
    yield Row("Bytes a step, scenes", overall["Stepwell"], "each one's best coder", overall["coder"], 1.3, "B")
    for name, figures in results.items():
        yield Row(f"Bytes a step, {name}", figures["Stepwell"], "one raw frame", figures["raw"], 2.5, "B")


def run() -> Iterator[Row]:
    games = data.every_fifth_game()
    yield Row.against_best(f"Bytes a step, {len(games)} games", means(_pixels(g, 10_000) for g in games), 25, "B")

    steps, vectors = 1_000_000, data.vectors(1_000_000)
    figures = {
        "Stepwell": _ours([vectors], steps),
        "cpprb": _peer(lambda: Cpprb(vectors, steps), [vectors], steps),
        "SB3": _peer(lambda: StableBaselines(vectors, steps), [], steps),
    }
    yield Row.against_best("Bytes a step, vectors", figures, 1 / 0.85, "B")
    ours = _ours(data.noise(20_000).chunks(20_000), 20_000)
    yield Row("Bytes a step, stacks of noise", ours, "one frame", 84 * 84, 1 / 1.1, "B")
