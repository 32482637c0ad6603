"""The writes that go to a shard as one message."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell._schema.convert import Array
from stepwell._schema.field import fixed_size, is_ragged
from stepwell._schema.schema import Fields
from stepwell.integrations.ray import _spares
from stepwell.integrations.ray._messages import ACROSS, RUN, Operation
from stepwell.integrations.ray._wire import Column, Packer

Contents = tuple[dict[str, Column], Array | None]

_MAX_ROWS = 8192
# What a row and a ragged value take besides their bytes.
_OVERHEAD = 64


class Acknowledgement:
    """All that is kept of a write once its shard has acknowledged it."""

    def __init__(self, shard: int) -> None:
        self.shard = shard
        self.ids: Array | None = None


class PendingWrite:
    def __init__(self, shard: int, fields: Fields, limit: int, born: float) -> None:
        self.ack, self.born, self.is_open = Acknowledgement(shard), born, True
        self.operations: list[Operation] = []
        self._fields, self._room = fields, limit
        self._row_bytes = sum(map(fixed_size, fields.values())) + _OVERHEAD
        self._capacity = max(1, min(_MAX_ROWS, limit // self._row_bytes))
        self._columns: list[Any] = []
        self._priorities: Array | None = None
        self._contents: Contents = ({}, None)

    def __len__(self) -> int:
        return self.operations[-1][2] if self.operations else 0

    @property
    def is_full(self) -> bool:
        return len(self) >= self._capacity or self._room <= 0

    def put(self, streams: int | list[int], columns: Sequence[Any], priorities: Array | None, rows: Any) -> int:
        """Copies as many of `rows`, a range or a list, as it has room for. Returns how many."""
        start = len(self)
        rows = rows[: self._capacity - start]
        if ragged := [column for column in columns if isinstance(column, list)]:
            sizes = np.cumsum([sum(len(c[row]) + _OVERHEAD for c in ragged) + self._row_bytes for row in rows])
            rows = rows[: sizes.searchsorted(self._room) + 1]
            self._room -= int(sizes[len(rows) - 1])
        if not self._columns:
            self._allocate(priorities is not None)
        to = slice(start, start + len(rows))
        index = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
        for own, column in zip(self._columns, columns, strict=True):
            own[to] = [column[row] for row in rows] if isinstance(column, list) else column[index]
        if priorities is not None and self._priorities is not None:
            self._priorities[to] = priorities[index]
        # The rows count from here on, so an interrupt before leaves nothing of them.
        if isinstance(streams, list):
            self.operations.append((ACROSS, streams[: len(rows)], to.stop))
        elif self.operations and self.operations[-1][:2] == (RUN, streams):
            self.operations[-1] = (RUN, streams, to.stop)
        else:
            self.operations.append((RUN, streams, to.stop))
        return len(rows)

    def contents(self, packer: Packer) -> Contents:
        """Once it is closed. They are packed only at the first call."""
        if self._columns and (count := len(self)):
            columns = {name: column[:count] for name, column in zip(self._fields, self._columns, strict=True)}
            priorities = None if self._priorities is None else self._priorities[:count]
            self._contents, self._columns = (packer.pack(columns, self._fields, self._streams()), priorities), []
        return self._contents

    def _allocate(self, prioritized: bool) -> None:
        self._priorities = np.empty(self._capacity) if prioritized else None
        self._columns = [
            [] if is_ragged(field) else _spares.empty((self._capacity, *field.shape), field.dtype)  # type: ignore[arg-type]
            for field in self._fields.values()
        ]

    def _streams(self) -> Array:
        """Of each row."""
        streams, start = np.empty(len(self), np.int64), 0
        for _, numbers, stop in self.operations:
            streams[start:stop], start = numbers, stop
        return streams
