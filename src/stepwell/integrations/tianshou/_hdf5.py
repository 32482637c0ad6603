"""Tianshou's HDF5 files: a buffer's attributes, and under `_meta` an array for each key. Steps go a piece at a time."""

import contextlib
import pickle
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from tianshou import data as stock
from tianshou.data import Batch
from tianshou.data.utils.converter import from_hdf5, to_hdf5

from stepwell._errors import UsageError, os_errors
from stepwell._os import atomic
from stepwell._schema import arguments
from stepwell._schema.convert import Array
from stepwell.integrations.tianshou import _keys, _leaves
from stepwell.integrations.tianshou._env_table import AFTER_CUT, PRIORITY
from stepwell.integrations.tianshou._leaves import EMPTY, Leaf, steps_in_a_piece
from stepwell.integrations.tianshou._steps import Steps

_TYPE = "__data_type__"
_NOT_ATTRIBUTES = ("_meta", "_indices", "cuts")


def save(path: Any, state: dict[str, Any], steps: Steps, compression: str | None) -> None:
    """`state` has the buffer's attributes, with a dict for each env's buffer."""
    state = state | {"_indices": np.arange(steps.capacity)}
    if "buffers" in state:
        state["buffers"] = _stock_envs(state["buffers"], steps)
    path = arguments.path(path)
    with os_errors("write", path), atomic.draft_of(Path(path)) as draft, h5py.File(draft, "w") as file:
        to_hdf5(state, file, compression)
        meta = _branch(file, ["_meta"])
        for name, leaf in steps.leaves.items():
            *parents, key = _keys.path_of(name)
            if leaf == EMPTY:
                _branch(meta, [*parents, key])
            else:
                _write_array(_branch(meta, parents), key, steps, name, compression)


def _stock_envs(states: Sequence[Mapping[str, Any]], steps: Steps) -> Array:
    """Tianshou's would each hold a second copy of its steps. These have only the rewards and flags."""
    envs = np.empty(len(states), object)
    for number, state in enumerate(states):
        own = {name: array[number * steps.size : (number + 1) * steps.size] for name, array in steps.in_ram.items()}
        envs[number] = env = stock.ReplayBuffer(steps.size)
        vars(env).update(state, _meta=Batch(_keys.nest(own)))
    return envs


def _branch(group: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        group = group.require_group(_checked(key))
        group.attrs[_TYPE] = "Batch"
    return group


def _checked(key: str) -> str:
    if key in ("", ".") or "/" in key:
        raise UsageError(f"HDF5 can't hold the key {key!r}. Save this buffer as a pickle.")
    return key


def _write_array(group: Any, key: str, steps: Steps, name: str, compression: str | None) -> None:
    leaf = steps.leaves[name]
    is_pickled, shape = leaf.dtype == "object", (steps.capacity, *leaf.shape)
    if is_pickled:
        array = leaf.blank(steps.capacity)
    else:
        chunks = (min(steps.size, steps_in_a_piece([leaf])), *leaf.shape) if compression and all(shape) else None
        array = group.create_dataset(_checked(key), shape, leaf.dtype, compression=compression, chunks=chunks)
        array.attrs[_TYPE] = "Tensor" if leaf.tensor else "ndarray"
    for slots in steps.live():
        for run in _runs(slots, steps_in_a_piece([leaf])):
            array[run] = steps.read(np.arange(run.start, run.stop), [name])[name]
    if is_pickled:
        to_hdf5({_checked(key): array}, group, compression)


def _runs(slots: Array, most: int) -> Iterator[slice]:
    """The slots in their order, as slices."""
    for run in np.split(slots, np.flatnonzero(np.diff(slots) != 1) + 1):
        yield from (slice(run[start], run[: start + most][-1] + 1) for start in range(0, len(run), most))


class Saved(contextlib.AbstractContextManager["Saved"]):
    """An open file. `state` has the buffer's attributes, with a dict for each env's buffer."""

    def __init__(self, path: Any, device: str | None) -> None:
        self._path, self._device = arguments.path(path), device
        with os_errors("read", self._path):
            self._file = file = h5py.File(self._path, "r")
        if "_meta" not in file or "_insertion_idx" not in file.attrs:
            file.close()
            raise UsageError(f"{self._path!r} isn't from Tianshou 2's `save_hdf5`. For arrays, use `from_data`.")
        state: dict[str, Any] = dict(file.attrs) | {
            key: from_hdf5(file[key]) for key in file if key not in _NOT_ATTRIBUTES
        }
        self.state = _plain(state)
        self._cuts = file["cuts"][()] if "cuts" in file else []
        if "buffers" in state:
            self.state["buffers"] = [_attributes(env) for env in state["buffers"]]

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def require_kind_of(self, cls: type) -> None:
        is_vector, is_prioritized = "buffers" in self.state, "weight" in self.state
        kind = "Prioritized" * is_prioritized + "Vector" * is_vector + "ReplayBuffer"
        kind = "CachedReplayBuffer" if "main_buffer" in self.state else kind
        kind = "HERReplayBuffer" if "horizon" in self.state.get("buffers", [self.state])[0] else kind
        ours = issubclass(cls, stock.ReplayBufferManager), issubclass(cls, stock.PrioritizedReplayBuffer)
        if ours != (is_vector, is_prioritized) or kind.startswith(("Cached", "HER")):
            raise UsageError(f"{self._path!r} holds a {kind}, which {cls.__name__} can't load.")

    def copy_steps(self, steps: Steps, envs: Sequence[Any]) -> None:
        """Puts each step in the slot that it had."""
        arrays = dict(self._arrays(self._file["_meta"], ""))
        leaves = {name: Leaf.of(value) for name, value in self._read(arrays, slice(0, 1)).items()}
        for number, env in enumerate(envs):
            oldest = (vars(env)["_insertion_idx"] - len(env)) % steps.size
            steps.start_at(number, oldest)
            slots = number * steps.size + (oldest + np.arange(len(env))) % steps.size
            for run in _runs(slots, steps_in_a_piece(list(leaves.values()))):
                rows = _leaves.as_rows(self._read(arrays, run), leaves, count := run.stop - run.start)
                steps.append(rows | self._own_rows(np.arange(run.start, run.stop), steps), leaves, [number] * count)
            # Tianshou's `from_data` leaves this at 0.
            env.last_index[:] = slots[-1] % steps.size if len(slots) else 0
        steps.cut[self._cuts] = True

    def _own_rows(self, slots: Array, steps: Steps) -> dict[str, Array]:
        weights = {PRIORITY: self.state["weight"][slots]} if "weight" in self.state else {}
        return weights | {AFTER_CUT: np.isin(steps.before(slots), self._cuts)}

    def _arrays(self, group: Any, parent: str) -> Iterator[tuple[str, Any]]:
        for key, item in group.items():
            name = _keys.name_of(key, parent)
            if isinstance(item, h5py.Group):
                yield from self._arrays(item, name) if len(item) else [(name, None)]
            else:
                yield name, item if item.attrs[_TYPE] in ("ndarray", "Tensor") else pickle.loads(item[()])

    def _read(self, arrays: Mapping[str, Any], rows: slice) -> dict[str, Any]:
        values = {name: Batch() if array is None else array[rows] for name, array in arrays.items()}
        for name, array in arrays.items():
            if name in _keys.FLAGS:
                values[name] = np.asarray(values[name], bool)
            elif isinstance(array, h5py.Dataset) and array.attrs[_TYPE] == "Tensor":
                values[name] = torch.as_tensor(values[name], device=self._device)
        return values


def _attributes(env: stock.ReplayBuffer) -> dict[str, Any]:
    return {key: value for key, value in vars(env).items() if key not in _NOT_ATTRIBUTES}


def _plain(value: Any) -> Any:
    """HDF5 gives Python's numbers back as NumPy's."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return value.item() if isinstance(value, np.int64 | np.float64 | np.bool_) else value
