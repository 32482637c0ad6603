"""A table as an HDF5 file in robomimic's layout: `data/demo_N`, with `obs/KEY`, `actions`, `rewards` and `dones`."""

import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from stepwell._api import episodes
from stepwell._api.episodes import Episode
from stepwell._api.handles import handle_of
from stepwell._api.view import StepsOfTable, table_of
from stepwell._errors import FieldError, NotEnoughData
from stepwell._exchange import exporting, notes, npz_keys
from stepwell._exchange.arrays.hdf5 import keep_cache_small
from stepwell._os import atomic
from stepwell._schema import bfloat16, names, schema
from stepwell._schema.field import Field, is_ragged
from stepwell._schema.pictures import picture_axes

_ROBOMIMIC_NAMES = {"obs": "obs/flat", "next_obs": "next_obs/flat", "action": "actions", "reward": "rewards"}
_NOT_OBSERVED = {"action", "reward", "terminated", "truncated", "dones", "info", "next_info"}
_GYM_TYPE = 2  # robomimic's EnvType


def export_hdf5(source: StepsOfTable, path: Path, env: Any, progress: exporting.Progress) -> int:
    """Returns the number of steps."""
    with (
        atomic.whole_file(path, replace=False) as draft,
        exporting.held_still(source, path.parent) as still,
        h5py.File(draft, "w", rdcc_nbytes=0) as file,
    ):
        keep_cache_small(file)
        return _Export(still, file).write(env, progress)


class _Export:
    def __init__(self, source: StepsOfTable, file: h5py.File) -> None:
        self._source, self._table, self._file = source, table_of(source), file
        self._where, self._at_once = handle_of(source).where, exporting.steps_at_once(source)
        self._fields, self._steps = dict(source.fields), exporting.steps_of(source)
        self._keys = _keys_of(self._fields, self._where)
        if self._table.alpha is not None:
            self._fields[notes.PRIORITY], self._keys[notes.PRIORITY] = Field((), np.float64), notes.PRIORITY
        # robomimic stops bootstrapping at `dones`, which is what `terminated` means.
        self._derives_dones = "terminated" in self._keys and "dones" not in self._keys.values()
        self._masks: dict[str, list[str]] = {}

    def write(self, env: Any, progress: exporting.Progress) -> int:
        data, steps, total = self._file.create_group("data"), 0, len(self._source)
        for number, episode in enumerate(exporting.episodes_of(self._source)):
            self._write_episode(data.create_group(f"demo_{number}"), episode)
            steps += len(episode)
            progress(steps / max(steps, total))
        if not steps:
            raise NotEnoughData(f"{self._where} has no steps to export.")
        env_name = getattr(getattr(env, "spec", None), "id", env if isinstance(env, str) else "")
        data.attrs.update(total=steps, env_args=json.dumps({"env_name": env_name, "type": _GYM_TYPE, "env_kwargs": {}}))
        for name, demos in self._masks.items():
            self._file[f"mask/{name}"] = np.array(demos, "S")
        facts = {"name": self._table.name, "keys": {key: name for name, key in self._keys.items()}}
        facts |= {"derived": ["dones"] * self._derives_dones, "masks": list(self._masks)}
        self._file.attrs[notes.NOTES] = json.dumps(notes.of_table(self._table) | facts)
        return steps

    def _write_episode(self, group: h5py.Group, episode: Episode) -> None:
        datasets = {name: _create(group, self._keys[name], field, len(episode)) for name, field in self._fields.items()}
        done = first_id = last_id = first_t = 0
        for piece in episodes.pieces(episode, None, self._at_once):
            for name, dataset in datasets.items():
                values = self._table.priorities(piece.ids) if name == notes.PRIORITY else piece[name]
                self._fill(dataset, done, values, name)
            if not done:
                first_id, first_t = int(piece.ids[0]), int(piece.t[0])
            last_id, done = int(piece.ids[-1]), done + len(piece.ids)
        if self._derives_dones:
            group["dones"] = datasets["terminated"]
        labels, end = episode.labels, "finished" if episode.finished else "cut"
        its_notes = notes.for_episode(self._source, self._steps, (first_id, last_id), first_t, end, labels)
        group.attrs.update({"num_samples": done, notes.NOTES: its_notes})
        for name in _masks_of(labels):
            self._masks.setdefault(name, []).append(group.name.rpartition("/")[2])

    def _fill(self, dataset: h5py.Dataset, start: int, values: Any, name: str) -> None:
        field = self._fields[name]
        if not is_ragged(field):
            dataset[start : start + len(values)] = bfloat16.widened(values)
            return
        for row, value in enumerate(values, start):
            if field.dtype is not str:
                value = np.frombuffer(value, np.uint8) if field.dtype is bytes else bfloat16.widened(value).reshape(-1)
            elif "\0" in value or not names.is_unicode(value):
                raise FieldError(f"{self._where}: HDF5 can't hold the text {value!r:.40} of {name!r}. An .npz can.")
            dataset[row] = value


def _create(group: h5py.Group, key: str, field: Field, rows: int) -> h5py.Dataset:
    if field.dtype is str:
        return group.create_dataset(key, (rows,), h5py.string_dtype())
    dtype = np.uint8 if field.dtype is bytes else np.float32 if bfloat16.is_it(field.dtype) else field.dtype
    if is_ragged(field):
        return group.create_dataset(key, (rows,), h5py.vlen_dtype(dtype))
    packing = {"chunks": (1, *field.shape), "compression": "gzip", "compression_opts": 1} if picture_axes(field) else {}
    return group.create_dataset(key, (rows, *field.shape), dtype, **packing)


def _keys_of(fields: schema.Fields, where: str) -> dict[str, str]:
    """A table with no `obs`, such as one from Zarr or LeRobot, has what it observes put under that name."""
    has_obs = any(name.partition("/")[0] == "obs" for name in fields)

    def key_of(name: str) -> str:
        if name in _ROBOMIMIC_NAMES or has_obs or name.partition("/")[0] in _NOT_OBSERVED:
            return _ROBOMIMIC_NAMES.get(name, name)
        earlier = name.removeprefix("next_")
        return f"next_obs/{earlier}" if earlier != name and earlier in fields else f"obs/{name}"

    keys = {name: npz_keys.key_of(key_of(name)) for name in fields}
    holders = {notes.PRIORITY: "the priorities"}
    for name, key in keys.items():
        if key in holders:
            raise FieldError(
                f"{where}: {holders[key]} and {name!r} would have the same key in HDF5, {key!r}. "
                "An .npz holds any table."
            )
        holders[key] = repr(name)
    names.check_names(keys.values(), where)
    return keys


def _masks_of(labels: dict[str, Any]) -> set[str]:
    """robomimic picks episodes by masks: one for each label that is true, and one for each `split`."""
    found = {name for name, value in labels.items() if value is True}
    if isinstance(labels.get("split"), str):
        found.add(labels["split"])
    return {npz_keys.key_of(name).replace("/", "%2F") for name in found if name}
