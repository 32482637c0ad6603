"""Goals, views and epochs."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

import stepwell
from benchmarks import data, scenes
from benchmarks.measure import Row, in_turns, scratch
from stepwell.integrations.torch import Dataset

_OBS, _ACTIONS = np.arange(-1, 1), np.arange(16)
_EPISODE = 250


def goals() -> Iterator[Row]:
    """The envs' episodes end at different times, and each env sits out the turn in which it resets."""
    steps, random = data.vectors(125_000, 8), np.random.default_rng(0)
    phases = (np.arange(125_000)[:, None] + random.integers(1001, size=8)) % 1001
    steps["terminated"][:], steps["truncated"] = False, phases == 999
    with scratch() as folder, stepwell.open(folder) as store:
        table = store.table("replay")
        for turn, phase in enumerate(phases):
            table.add_batch(data.rows(steps, turn), mask=phase < 1000)

        def draw_goals() -> stepwell.Batch:
            ids = random.integers(len(table), size=1024)
            return table.get(table.shift(ids, random.integers(table.remaining(ids) + 1)))

        times = in_turns(
            {"goals": draw_goals, "get": lambda: table.get(random.integers(len(table), size=1024))}, 100, 30
        )
    yield Row("1,024 goals, 8 envs, episodes of 1,000", times["goals"], "ours, a flat `get`", times["get"], 1 / 3)


def views() -> Iterator[Row]:
    steps = data.vectors(1_000_000)
    steps["terminated"][:], steps["truncated"] = False, np.arange(1_000_000) % 100 == 99
    half = np.random.default_rng(0).permutation(10_000)[:5000]
    for kind, alpha in ("", None), (", prioritized", 0.6):
        with scratch() as folder, stepwell.open(folder) as store:
            whole, labelled, pruned = (store.table(name, alpha=alpha) for name in ("whole", "labelled", "pruned"))
            for table in whole, labelled, pruned:
                table.extend(steps)
            for episode in half:
                labelled.label(episode, {"success": True})
            pruned.delete_episodes(half)
            sources = {"whole": whole, "from a view of half": labelled.select_episodes({"success": True})}
            sources["with half deleted"] = pruned
            times = in_turns({name: functools.partial(each.sample, 256) for name, each in sources.items()}, 200, 30)
        for name in list(sources)[1:]:
            yield Row(f"Sample 256 {name}{kind}", times[name], "ours, the whole table", times["whole"], 1 / 1.5)


class _FlatHdf5(torch.utils.data.Dataset):
    """One contiguous array for each field. An item takes one slice of each."""

    def __init__(self, path: Path) -> None:
        self._file = h5py.File(path)
        self._arrays = dict(self._file.items())

    def __len__(self) -> int:
        return len(self._arrays["action"])

    def __getitem__(self, index: int) -> dict[str, Any]:
        first, item, is_pad = index - index % _EPISODE, {}, {}
        for name, array in self._arrays.items():
            wanted = index + (_ACTIONS if name == "action" else _OBS)
            rows = wanted.clip(first, first + _EPISODE - 1)
            stretch = array[rows[0] : rows[-1] + 1]
            item[name], is_pad[name] = stretch if len(stretch) == len(rows) else stretch[rows - rows[0]], rows != wanted
        return item | {"is_pad": is_pad}


def epochs() -> Iterator[Row]:
    """The two cameras are DeepMind Control's walker and cartpole."""
    steps = {"front": scenes.shoot("walker")[0], "wrist": scenes.shoot("cartpole")[0]}
    steps["action"] = np.random.default_rng(0).random((len(steps["front"]), 7), np.float32)
    with scratch() as folder, stepwell.open(folder / "store") as store:
        table = store.table("demos")
        for start in range(0, len(steps["action"]), _EPISODE):
            table.add_episode(data.rows(steps, slice(start, start + _EPISODE)))
        with h5py.File(folder / "flat.hdf5", "w") as file:
            file.update(steps)
        sets = {"Stepwell": Dataset(table, offsets={"front": _OBS, "wrist": _OBS, "action": _ACTIONS})}
        sets["flat HDF5"] = _FlatHdf5(folder / "flat.hdf5")
        loaders = {name: torch.utils.data.DataLoader(each, 64, shuffle=True) for name, each in sets.items()}
        times = in_turns({name: lambda loader=loader: sum(1 for _ in loader) for name, loader in loaders.items()}, 1, 9)
        sizes = {"Stepwell": store.usage().disk_bytes, "flat HDF5": (folder / "flat.hdf5").stat().st_size}
    yield Row.against_best("An epoch of 2 frames and 16 actions, in a `DataLoader`", times, 1.5)
    yield Row.against_best("Its data set's size", sizes, 2, "B")
