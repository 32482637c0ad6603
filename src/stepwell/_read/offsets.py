"""Reads some fields at other steps of each row's episode."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stepwell._engine.open_table import OpenTable
from stepwell._errors import UsageError
from stepwell._read import episode_index, jumps
from stepwell._read.batch import Batch, put, unflattened
from stepwell._read.outputs import Selection
from stepwell._read.request import Offsets
from stepwell._read.selecting import MixedSelection
from stepwell._schema import names
from stepwell._schema.convert import Array

# Gives the selection that reads these fields.
Select = Callable[[tuple[str, ...]], Selection | MixedSelection]


class _Group(NamedTuple):
    """Fields that have the same offsets."""

    given: list[str]  # as `offsets` names them
    fields: tuple[str, ...]
    columns: slice  # of all the groups' offsets


class OffsetReader:
    def __init__(self, fields: list[str], offsets: Offsets, where: str) -> None:
        """`fields` are all that the batch is to have."""
        self._fields, taken = fields, set[str]()
        by_distances: dict[tuple[int, ...], list[str]] = {}
        for name, distances in offsets:
            if twice := taken.intersection(under := names.select(name, fields, where)):
                raise UsageError(f"{where}: `offsets` names the field {min(twice)!r} twice.")
            taken.update(under)
            by_distances.setdefault(distances, []).append(name)
        self._own = tuple(name for name in fields if name not in taken)
        self._groups, start = [], 0
        for distances, given in by_distances.items():
            self._groups.append(
                _Group(given, tuple(names.select(given, fields, where)), slice(start, start + len(distances)))
            )
            start += len(distances)
        self._distances = np.array([distance for distances in by_distances for distance in distances], np.int64)

    def check_size(self, count: int, select: Select) -> None:
        select(self._own).check_size(count)
        for group in self._groups:
            select(group.fields).check_size(count * len(self._distances[group.columns]))

    def read(
        self, tables: Sequence[OpenTable], select: Select, ids: Array, sources: Array | None, gamma: float | None
    ) -> Batch | None:
        """None if a writer got in the way."""
        if (own := select(self._own).transitions(ids, sources, 1, gamma)) is None:
            return None
        values, is_pad = {name: own[name] for name in self._own}, dict[str, Array]()
        steps, are_pad = self._around(tables, ids, sources)
        for group in self._groups:
            padding = np.ascontiguousarray(are_pad[:, group.columns])
            its_sources = None if sources is None else np.repeat(sources, padding.shape[1])
            part = select(group.fields).transitions(steps[:, group.columns].ravel(), its_sources, 1, None)
            if part is None:
                return None
            values |= {name: _with_time_axis(name, part[name], padding) for name in group.fields}
            is_pad |= {name: padding.copy() for name in group.given}
        self._warn_of_jumps(tables, select, sources, ids, steps)
        batch = Batch()
        for name in self._fields:
            put(batch, name, values[name])
        vars(batch).update(vars(own), is_pad=is_pad)
        return batch

    def _warn_of_jumps(
        self, tables: Sequence[OpenTable], select: Select, sources: Array | None, ids: Array, steps: Array
    ) -> None:
        for fields in (self._own, *(group.fields for group in self._groups)):
            if (jump := select(fields).jump) >= 0:
                jumps.warn_if_crossed(tables, sources, np.column_stack([ids, steps]), jump)

    def _around(self, tables: Sequence[OpenTable], ids: Array, sources: Array | None) -> tuple[Array, Array]:
        if sources is None:
            return episode_index.around(tables[0], ids, self._distances)
        shape = len(ids), len(self._distances)
        steps, are_pad = np.empty(shape, np.int64), np.empty(shape, bool)
        for source in np.unique(sources).tolist():
            rows = sources == source
            steps[rows], are_pad[rows] = episode_index.around(tables[source], ids[rows], self._distances)
        return steps, are_pad


def _with_time_axis(name: str, column: Any, padding: Array) -> Any:
    is_reward = name.partition("/")[0] == "reward"
    if is_reward and isinstance(column, list):
        column = [value[:0] if is_pad else value for value, is_pad in zip(column, padding.flat, strict=True)]
    elif is_reward:
        column[padding.ravel()] = 0
    return unflattened(column, padding.shape)
