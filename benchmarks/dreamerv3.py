"""DreamerV3's default step, with its latents written back, beside its own buffer.

It needs DreamerV3's repository in the folder that DREAMERV3 names, its requirements, and `crafter`.
"""

import functools
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import stepwell
from benchmarks.measure import Row, in_turns, keep_freed_pages, scratch, show
from benchmarks.scenes import crafter_play
from stepwell.integrations.dreamerv3 import Replay

# DreamerV3's defaults, but for the capacity. One update follows each 32 steps.
_WORKERS, _BATCH, _LENGTH, _CAPACITY, _STEPS_PER_UPDATE = 16, 16, 65, 20_000, 32
# As at the default capacity, the store is several times its RAM budget.
_RAM = "256MB"

Film = list[tuple[np.ndarray, bool]]


def _latents(random: np.random.Generator, *axes: int) -> dict[str, np.ndarray]:
    """Random, so that no codec gains by chance. They are bfloat16 values in float32, as the agent gives them."""
    deter = np.tanh(random.standard_normal((*axes, 8192), np.float32)).view(np.uint32) & np.uint32(0xFFFF0000)
    stoch = np.eye(64, dtype=np.float32)[random.integers(64, size=(*axes, 32))]
    return {"dyn/deter": deter.view(np.float32), "dyn/stoch": stoch}


def _steps(film: Film) -> Iterator[tuple[dict[str, Any], int]]:
    """Each worker is at its own place in the film."""
    random = np.random.default_rng(0)
    for turn in itertools.count():
        latents = _latents(random, _WORKERS)
        for worker in range(_WORKERS):
            image, is_first = film[(turn + worker * len(film) // _WORKERS) % len(film)]
            step = {"image": image, "reward": np.float32(0), "action": np.int32(turn % 17), "is_first": is_first}
            yield step | {"is_last": False, "is_terminal": False} | {k: v[worker] for k, v in latents.items()}, worker


def _write_back(replay: Any, stepids: np.ndarray, latents: dict[str, np.ndarray]) -> None:
    replay.update({"stepid": stepids[:, 1:], **latents})


def _disk_bytes(folder: Path) -> int:
    return sum(file.stat().st_blocks * 512 for file in folder.rglob("*"))


def _fill(replay: Any, film: Film) -> Iterator[int]:
    """Goes round twice, and pauses after each update.

    Only the online windows are written back, which is one update for each step: more would take no more space.
    """
    latents = _latents(np.random.default_rng(1), _BATCH, _LENGTH - 1)
    for count, (step, worker) in enumerate(itertools.islice(_steps(film), 2 * _CAPACITY), 1):
        replay.add(step, worker)
        if count % (_BATCH * _LENGTH) == 0:
            _write_back(replay, replay.sample(_BATCH)["stepid"], latents)
            yield count


def _size(name: str, ours: Replay, film: Film, folder: Path) -> Row:
    """Our largest size, against the raw bytes of the steps that stock must hold. Its partly used chunks come on top."""
    disk = max(_disk_bytes(folder) for _ in _fill(ours, film))
    ours.save()
    step_bytes = sum(array[0, 0].nbytes for array in ours.sample(1).values())
    ram = step_bytes * (_CAPACITY + _WORKERS * (_LENGTH - 1))
    return Row(f"DreamerV3, {name}: bytes a window", disk / _CAPACITY, "stock, in RAM", ram / _CAPACITY, 1, "B")


def _train_step(replay: Any, steps: list[tuple[dict[str, Any], int]], latents: dict[str, np.ndarray]) -> None:
    for step, worker in steps:
        replay.add(step, worker)
    _write_back(replay, replay.sample(_BATCH)["stepid"], latents)


def _speed(ours: Replay, film: Film) -> Row:
    from embodied.core.replay import Replay as Stock

    replays = {"ours": ours, "stock": Stock(_LENGTH, _CAPACITY, online=True)}
    list(_fill(replays["stock"], film))
    sampling = in_turns({name: functools.partial(replay.sample, _BATCH) for name, replay in replays.items()}, 10)
    steps = list(itertools.islice(_steps(film), _STEPS_PER_UPDATE))
    latents = _latents(np.random.default_rng(2), _BATCH, _LENGTH - 1)
    whole = in_turns(
        {name: functools.partial(_train_step, each, steps, latents) for name, each in replays.items()}, 3, 7
    )
    print("  32 adds, a sample and an update: " + ", ".join(f"{name} {show(whole[name], 's')}" for name in whole))
    return Row("DreamerV3: sample 16 windows of 65", sampling["ours"], "stock, in RAM", sampling["stock"], 1)


def run() -> Iterator[Row]:
    if "DREAMERV3" not in os.environ:
        raise SystemExit("Set DREAMERV3 to the folder of DreamerV3's repository.")
    sys.path.insert(0, os.environ["DREAMERV3"])
    noise = np.random.default_rng(0).integers(256, size=(1600, 64, 64, 3), dtype=np.uint8)
    films = {"Crafter": list(itertools.islice(crafter_play(), 1600)), "noise": [(frame, False) for frame in noise]}
    for name, film in films.items():
        with scratch() as folder, stepwell.open(folder, ram=_RAM) as store:
            ours = Replay(_LENGTH, _CAPACITY, online=True, store=store)
            yield _size(name, ours, film, folder)
            if name == "Crafter":
                yield _speed(ours, film)


if __name__ == "__main__":
    keep_freed_pages()
    for row in run():
        print(row, flush=True)
