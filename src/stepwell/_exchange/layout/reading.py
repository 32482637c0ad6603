"""Reads the steps that a plan describes, a piece at a time."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from stepwell._errors import UsageError
from stepwell._exchange.arrays.column import Block, Column, Cursor, pick
from stepwell._exchange.layout.plan import Plan, Take
from stepwell._exchange.source import Account, Piece
from stepwell._schema import labels, pieces
from stepwell._schema.convert import Array
from stepwell._tables.copying import ENDS_STREAM, Places

_LABELS_AT_ONCE = 16


class PlanReader:
    """Is given the plans in their order. Their episodes share a stream for as long as each follows on from the last."""

    def __init__(self, account: Account, at_once: int) -> None:
        self._account, self._at_once = account, at_once
        self._stream = self._next_t = 0
        self._noted_count = itertools.count(1)
        self._waiting: dict[int, int] = {}  # the streams of an export of ours that go on, by their `next_id`

    def read(self, plan: Plan) -> Iterator[Piece]:
        runs, takes_of = plan.runs, dict[Column, list[Take]]()
        for take in plan.takes:
            takes_of.setdefault(take.column, []).append(take)
        if not takes_of or not runs.lengths.any():
            return
        cursors = {column: Cursor(column, self._at_once) for column in takes_of}
        labeller, stops, streams = _Labeller(plan, self._account), np.cumsum(runs.lengths), self._streams_of(plan)
        first_t = plan.part.place.first_t if plan.part.place else 0
        for steps in pieces.of_range(range(int(stops[-1])), self._at_once):
            run = np.searchsorted(stops, steps, side="right")
            t = steps - (stops[run] - runs.lengths[run])
            values: dict[str, Block] = {}
            for column, takes in takes_of.items():
                values |= _read(cursors[column], {take.name: take.first_rows[run] + t for take in takes})
            ends = np.where(steps == stops[run] - 1, runs.ends[run], 0)
            yield Piece(values, Places(streams[run], run, t + first_t, ends), None, labeller.at_first_steps(run, t))
        for cursor in (*cursors.values(), *labeller.cursors.values()):
            cursor.finish()

    def _streams_of(self, plan: Plan) -> Array:
        runs, first_t = plan.runs, plan.part.place.first_t if plan.part.place else 0
        if runs.streams is not None:
            return np.asarray(-1 - runs.streams)
        if (place := plan.part.place) and place.first_id is not None:
            return np.array([self._noted_stream(place.first_id, place.next_id)])
        # Only a new stream can begin in mid-episode, and a filtered data set may lack an episode's other part.
        self._stream += first_t != self._next_t
        streams = np.full(len(runs.lengths), self._stream)
        self._stream += bool(runs.ends[-1] & ENDS_STREAM)
        self._next_t = 0 if runs.ends[-1] else first_t + int(runs.lengths[-1])
        return streams

    def _noted_stream(self, first_id: int, next_id: int | None) -> int:
        # These numbers are negative, so that no episode without notes joins them.
        stream = self._waiting.pop(first_id, None) or -next(self._noted_count)
        if next_id is not None:
            self._waiting[next_id] = stream
        return stream


def _read(cursor: Cursor, rows_of: dict[str, Array]) -> dict[str, Block]:
    """An observation and its successor are read once."""
    rows = np.unique(np.concatenate(list(rows_of.values()))) if len(rows_of) > 1 else next(iter(rows_of.values()))
    block = cursor.take(rows)
    if isinstance(block, np.ndarray) and block.dtype.kind in "OSTU":
        block = block.tolist()
    if len(rows_of) == 1:
        return dict.fromkeys(rows_of, block)
    return {name: pick(block, np.searchsorted(rows, its_rows)) for name, its_rows in rows_of.items()}


class _Labeller:
    def __init__(self, plan: Plan, account: Account) -> None:
        self._plan, self._account, self.cursors = plan, account, dict[str, Cursor]()
        for name, column in plan.label_columns.items():
            if column.row_bytes > 8 * labels.MAX_LABEL_BYTES:
                self._leave_out(name)
            else:
                self.cursors[name] = Cursor(column, _LABELS_AT_ONCE)

    def at_first_steps(self, run: Array, t: Array) -> list[bytes] | None:
        if not self.cursors and not self._plan.part.labels:
            return None
        texts = [b""] * len(run)
        for row in np.flatnonzero(t == 0):
            texts[row] = self._text_of(int(run[row]))
        return texts

    def _text_of(self, run: int) -> bytes:
        given = dict(self._plan.part.labels)
        for name, cursor in self.cursors.items():
            if run < self._plan.label_columns[name].rows:
                given[name] = cursor.take(np.array([run]))[0]
        # The smallest go first, so that a scene's long XML can't crowd them out.
        kept: dict[str, Any] = {}
        for name in sorted(given, key=lambda name: len(str(given[name]))):
            try:
                kept = labels.clean(kept | {name: _decoded(given[name])}, "")
            except (UsageError, UnicodeError):
                self._leave_out(name)
        return labels.to_text(kept, "") if kept else b""

    def _leave_out(self, name: str) -> None:
        limit = labels.MAX_LABEL_BYTES >> 10
        self._account.leave_out(name, f"can't be a label of some episodes: labels are JSON of at most {limit} KiB")


def _decoded(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "SO":
        return [_decoded(part) for part in value] if value.ndim else _decoded(value.item())
    return value.decode() if isinstance(value, bytes) else value
