"""Sampling frames from a warm page cache, inside and far outside the RAM budget."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch

from benchmarks import data, scenes
from benchmarks.buffers import Buffer, NumPyRing, everyone, ten_times_ram
from benchmarks.measure import Row, in_turns, means, on_one_core, scratch, show

# Each peer of a scene holds this much, unless its recording has more.
_RAW_BYTES = 10**9
_PAST_RAM = "Stepwell, past `ram`"

Figures = dict[str, float]


@contextlib.contextmanager
def _filled(folder: Path, recording: data.Recording, steps: int) -> Iterator[dict[str, Buffer]]:
    with everyone(folder, recording.rows(slice(1)), steps, recording.is_stacked_first) as buffers:
        for chunk in recording.chunks(steps):
            for buffer in buffers.values():
                buffer.extend(chunk)
        yield buffers | {"NumPy ring": NumPyRing(recording, steps)}


def _sample(buffers: Mapping[str, Buffer], size: int, rounds: int = 15) -> Figures:
    calls = {name: functools.partial(buffer.sample, size) for name, buffer in buffers.items()}
    return in_turns(calls, repeats=max(8, 1280 // size), rounds=rounds)


def _best_peer(figures: Figures) -> str:
    return min((name for name in figures if not name.startswith("Stepwell")), key=figures.__getitem__)


def _beside_best(figures: Figures) -> str:
    peer = _best_peer(figures)
    return f"{show(figures['Stepwell'], 's')}, {figures[peer] / figures['Stepwell']:.2f}x {peer}"


def _game(game: str) -> tuple[Figures, ...]:
    recording, threads = data.atari(game, 10_000), torch.get_num_threads()
    with scratch() as folder, _filled(folder, recording, len(recording)) as buffers:
        large, small = _sample(buffers, 256), _sample(buffers, 32)
        torch.set_num_threads(1)
        with on_one_core():
            alone = _sample(buffers, 256)
        torch.set_num_threads(threads)
    print(f"  {game}: " + "; ".join(map(_beside_best, (large, alone, small))), flush=True)
    return large, alone, small


def games() -> Iterator[Row]:
    names = data.every_fifth_game()
    large, alone, small = map(means, zip(*map(_game, names), strict=True))
    yield Row.against_best(f"Sample 256, {len(names)} games", large, 2.5)
    yield Row.against_best(f"Sample 256, {len(names)} games, on one core", alone, 1.3)
    yield Row.against_best(f"Sample 32, {len(names)} games", small, 1.5)


def _with_large_store(recording: data.Recording, steps: int, rounds: int = 15) -> Figures:
    with scratch() as folder, _filled(folder, recording, steps) as buffers:
        large = ten_times_ram(folder / "large", list(recording.chunks(len(recording))))
        with large.store:
            return _sample(buffers | {_PAST_RAM: large}, 256, rounds)


def games_past_ram() -> Iterator[Row]:
    figures = means(_with_large_store(data.atari(game), 20_000) for game in data.FIVE_GAMES)
    work, outside, peer = "Sample 256, five games, store 10x `ram`", figures[_PAST_RAM], _best_peer(figures)
    yield Row(work, outside, "ours, in `ram`", figures["Stepwell"], 1 / 1.5)
    yield Row("The same, beside a peer in RAM", outside, peer, figures[peer], 1)


def _scene(name: str) -> Figures:
    """In the mean over the layouts, each beside its own fastest peer."""
    results = []
    for layout, recording in scenes.recordings(name):
        steps = max(len(recording), _RAW_BYTES // (2 * recording.rows(slice(1))["obs"].nbytes))
        figures = _with_large_store(recording, steps, rounds=7)
        print(f"  {name} {layout}: {_beside_best(figures)}; past `ram` {show(figures[_PAST_RAM], 's')}", flush=True)
        results.append({key: figures[key] for key in ("Stepwell", _PAST_RAM)} | {"peer": figures[_best_peer(figures)]})
    return means(results)


def all_scenes() -> Iterator[Row]:
    results = {name: _scene(name) for name in scenes.SCENES}
    overall = means(results.values())
    yield Row("Sample 256, scenes", overall["Stepwell"], "each one's fastest", overall["peer"], 1.3)
    for name, figures in results.items():
        yield Row(f"Sample 256, {name}", figures["Stepwell"], "the fastest", figures["peer"], 0.9)
    yield Row("Sample 256, scenes, store 10x `ram`", overall[_PAST_RAM], "ours, in `ram`", overall["Stepwell"], 1 / 1.5)
