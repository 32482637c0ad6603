"""The shared memory that holds a step of all envs. Its file has no name, so it ends with its last user."""

import contextlib
import errno
import math
import mmap
import os
import pickle
import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from stepwell._collect import spaces
from stepwell._collect.spaces import Path, Space
from stepwell._collect.workers.failures import WrongType
from stepwell._errors import FieldError, FileError
from stepwell._os.cgroups import memory_limit
from stepwell._os.sizes import show_size
from stepwell._schema.convert import Array, to_numbers

_ALIGNMENT = 64


def nameless_file(label: str) -> int:
    """A memfd doesn't count against the size of /dev/shm, which containers keep small."""
    with contextlib.suppress(AttributeError, OSError):
        return os.memfd_create(f"stepwell-{label}")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _reserve(fd: int, size: int) -> None:
    """Takes every page now, since a page that can't be had later is a SIGBUS."""
    what = f"can't reserve {show_size(size)} of shared memory for the envs' observations and actions"
    if size > (limit := memory_limit()):
        raise FileError(f"{what}: the job may use {show_size(limit)}. Use fewer envs.", errno.ENOMEM)
    try:
        os.ftruncate(fd, size)
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(fd, 0, size)
    except OSError as error:
        raise FileError(f"{what}: {error.strerror}. Use fewer envs, or raise the limit.", error.errno) from error


class Block:
    """A row for each env. The trainer writes only while the workers wait, and a worker only its own rows."""

    def __init__(self, fd: int, observation_space: Space, action_space: Space, count: int, reserve: bool) -> None:
        fixed = [
            (leaf.shape or (), np.dtype(leaf.dtype))
            for space in (observation_space, action_space)
            for _, leaf in spaces.leaves(space)
            if spaces.is_fixed(leaf)
        ]
        columns = [((), np.dtype(kind)) for kind in (np.float64, bool, bool)] + fixed
        starts = [0]
        for shape, dtype in columns:
            starts.append(starts[-1] + -(-count * math.prod(shape) * dtype.itemsize // _ALIGNMENT) * _ALIGNMENT)
        if reserve:
            _reserve(fd, starts[-1])
        memory = mmap.mmap(fd, starts[-1])
        arrays = (
            np.frombuffer(memory, dtype, count * math.prod(shape), start).reshape(count, *shape)
            for (shape, dtype), start in zip(columns, starts, strict=False)
        )
        self.rewards, self.terminated, self.truncated = next(arrays), next(arrays), next(arrays)
        self.observations = Observations(observation_space, count, arrays)
        self.actions = Actions(action_space, count, arrays)

    def set_outcome(self, rows: Any, truncated: bool) -> None:
        self.rewards[rows], self.terminated[rows], self.truncated[rows] = 0, False, truncated

    def close(self) -> None:
        """The mapping goes with its last array, also while a traceback holds these objects."""
        for holder in (self.observations, self.actions, self):
            vars(holder).clear()


class _Columns:
    """An array for each leaf of fixed size. Values of other leaves are *loose*: they go in messages."""

    def __init__(self, space: Space, count: int, arrays: Any) -> None:
        self._space, self._count = space, count
        self._leaves: list[tuple[Path, Space, Array | None]] = [
            (path, leaf, next(arrays) if spaces.is_fixed(leaf) else None) for path, leaf in spaces.leaves(space)
        ]
        self._only = self._leaves[0][2] if spaces.is_fixed(space) else None


class Observations(_Columns):
    def __init__(self, space: Space, count: int, arrays: Any) -> None:
        super().__init__(space, count, arrays)
        self.loose: dict[int, bytes] = {}  # In the trainer: each row's loose values, pickled.

    def write(self, row: int, observation: Any) -> dict[Path, Any] | None:
        """Returns the loose values."""
        if self._only is not None:
            self._only[row] = _fitted(observation, self._only, ())
            return None
        loose = {}
        for path, _, column in self._leaves:
            if column is None:
                loose[path] = spaces.pick(observation, path)
            else:
                column[row] = _fitted(spaces.pick(observation, path), column, path)
        return loose

    def read(self) -> Any:
        """A new batch."""
        if self._only is not None:
            return self._only.copy()
        rows = [pickle.loads(self.loose[row]) for row in range(self._count)] if self.loose else []
        values = (
            spaces.stack(leaf, [row[path] for row in rows]) if column is None else column.copy()
            for path, leaf, column in self._leaves
        )
        return spaces.build(self._space, values)

    def save(self) -> None:
        """Keeps all rows aside, since a worker may die halfway through writing one."""
        self._saved = {path: column.copy() for path, _, column in self._leaves if column is not None}
        self._saved_loose = dict(self.loose)

    def saved(self, row: int) -> Any:
        values = pickle.loads(self._saved_loose[row]) if self._saved_loose else {}
        values |= {path: column[row].copy() for path, column in self._saved.items()}
        return spaces.build(self._space, (values[path] for path, _, _ in self._leaves))

    def restore(self, rows: Iterable[int]) -> None:
        for row in rows:
            if self.write(row, self.saved(row)):
                self.loose[row] = self._saved_loose[row]


class Actions(_Columns):
    def write(self, actions: Any) -> dict[Path, Any]:
        """Returns the loose columns. One that isn't of its space's dtype is loose too, so that nothing is rounded."""
        loose: dict[Path, Any] = {}
        for path, leaf, column in self._leaves:
            given = self._column(actions, path, leaf)
            if column is not None and given.dtype == column.dtype and given.shape == column.shape:
                column[:] = given
            else:
                loose[path] = given
        return loose

    def read(self, rows: Array, loose: dict[Path, Any]) -> Any:
        """An action for each of these rows, which the env may keep."""
        columns = [loose[path] if path in loose or array is None else array[rows] for path, _, array in self._leaves]
        if self._only is not None:
            return columns[0]
        return [spaces.build(self._space, (column[at] for column in columns)) for at in range(len(rows))]

    def _column(self, actions: Any, path: Path, leaf: Space) -> Any:
        try:
            given = spaces.pick(actions, path)
            if not spaces.is_fixed(leaf):
                given = list(iterate(batch_space(leaf, self._count), given))
            elif (given := given if type(given) is np.ndarray else to_numbers(given)).dtype.kind not in "biufO":
                raise TypeError
            if len(given) == self._count:
                return given
            got = f"{len(given)}"
        except (LookupError, TypeError, ValueError):
            got = f"{actions!r:.80}"
        name = spaces.show("actions", path)
        raise WrongType(f"expected {name} to hold a value of {leaf} for each of {self._count} envs, got {got}.")


def _fitted(value: Any, column: Array, path: Path) -> Array:
    """Plain assignment would broadcast a wrong shape, and wrap or truncate a wrong dtype."""
    array: Array = value if type(value) is np.ndarray else to_numbers(value)
    if array.shape == column.shape[1:]:
        if array.dtype == column.dtype or array.dtype.kind + column.dtype.kind in ("ff", "if", "uf", "bf"):
            return array
        with np.errstate(invalid="ignore"):
            if np.array_equal(array.astype(column.dtype), array):
                return array
    raise FieldError(
        f"{spaces.show('observation', path)} doesn't fit its space: expected {column.dtype} {column.shape[1:]}, "
        f"got {array.dtype} {array.shape}."
    )
