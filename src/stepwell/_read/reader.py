"""Samples and reads one table. `mixing.py` extends it to many."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from stepwell import _native
from stepwell._engine.open_table import OpenTable
from stepwell._errors import NotEnoughData, StepwellError
from stepwell._read import draws
from stepwell._read.batch import Batch
from stepwell._read.draws import Window
from stepwell._read.outputs import Query, Selection
from stepwell._read.rng import Rng
from stepwell._schema import arguments, names
from stepwell._schema.convert import Array

MAX_BATCH = 1 << 30
MAX_WINDOW = 1 << 24
_MAX_SELECTIONS = 8

# Ids; each one's table, if there are several; and the log of its odds against a uniform draw, if not all 0.
Draw = tuple[Array, Array | None, Array | None]


class Source:
    __slots__ = ("_rng", "_selections", "_spans", "_tables")

    def __init__(self, tables: Sequence[OpenTable], rng: Rng) -> None:
        self._tables, self._rng = tables, rng
        self._selections: dict[tuple[Any, ...], Selection] = {}
        self._spans: _native.Gather | None = None

    def sample(self, batch_size: Any, n_step: Any, gamma: Any, beta: Any, fields: Any) -> Batch:
        count = arguments.whole(batch_size, "batch_size", 1, MAX_BATCH)
        n_step, gamma = arguments.whole(n_step, "n_step", 1), arguments.real(gamma, "gamma", 1)
        beta = arguments.real(beta, "beta", 1)
        query = (_names(fields), n_step > 1)
        self._selection(query).check_size(count)

        def attempt() -> Batch | None:
            draw = self._draw(count, None)
            return _weighted(self._selection(query).transitions(draw[0], draw[1], n_step, gamma), draw, beta)

        return self._read(attempt)

    def sample_sequences(self, batch_size: Any, window: Window, first_only: Any, beta: Any, fields: Any) -> Batch:
        count, beta = arguments.whole(batch_size, "batch_size", 1, MAX_BATCH), arguments.real(beta, "beta", 1)
        burn_in, length, _, _, across = window = clean_window(window)
        query = (_names(fields), False, True, names.as_names(first_only, "first_only"))
        self._selection(query).check_size(count * (burn_in + length))

        def attempt() -> Batch | None:
            draw = self._draw(count, window)
            return _weighted(self._selection(query).sequences(draw[0], draw[1], burn_in, length, across), draw, beta)

        # Eviction between the draw and the read could take a burn-in that must be whole.
        return self._read(attempt, locked=bool(burn_in) and not window.pad)

    def get(self, ids: Array, length: int | None, fields: Any) -> Batch:
        selection = self._selection((_names(fields), False, length is not None))
        selection.check_size(len(ids) * (length or 1))
        draw = (ids, None, None)
        if length is None:
            return self._read(lambda: _weighted(selection.transitions(ids, None, 1, None), draw, 0))
        return self._read(lambda: _weighted(selection.sequences(ids, None, 0, length, False), draw, 0))

    def _draw(self, count: int, window: Window | None) -> Draw:
        table, uniform = self._tables[0], self._rng.generator.random(count)
        if window or table.layout.alpha is not None:
            drawn = draws.anchors(table, window, uniform) if window else draws.prioritized(table, uniform)
            if drawn:
                return drawn[0], None, drawn[1]
        elif self._ranges().draw_uniform(None, uniform, ids := np.empty(count, np.int64)) < 0:
            return ids, None, None
        raise draws.nothing_to_draw(table, window)

    def _ranges(self) -> _native.Gather:
        """Knows the tables' live ids."""
        if self._spans is None:
            plan = _native.Plan(self._tables[0].layout.native, [])
            self._spans = _native.Gather([table.native for table in self._tables], [plan] * len(self._tables))
        return self._spans

    def _selection(self, query: tuple[Any, ...]) -> Selection:
        selection = self._selections.get(query)
        if selection is None or (selection.empty and self._filled(selection.empty)):
            if not self._filled(self._tables):
                raise self._empty()
            if len(self._selections) >= _MAX_SELECTIONS:
                self._selections.clear()
            selection = self._selections[query] = Selection(self._tables, Query(*query))
        return selection

    def _filled(self, tables: Iterable[OpenTable]) -> bool:
        return any(table.native.span()[1] for table in tables)

    def _empty(self) -> NotEnoughData:
        return draws.nothing_to_draw(self._tables[0], None)

    def _read(self, attempt: Callable[[], Batch | None], locked: bool = False) -> Batch:
        """Tries without the locks, so that readers hold up nobody, and takes them only if that fails."""
        if not locked and (batch := attempt()) is not None:
            return batch
        engines = {table.engine for table in self._tables}
        with contextlib.ExitStack() as stack:
            for engine in sorted(engines, key=lambda engine: engine.files.identity()):
                stack.enter_context(engine.locked)
            batch = attempt()
        if batch is None:
            raise StepwellError("a read failed although it held the lock.")
        return batch


def clean_window(window: Window) -> Window:
    burn_in = arguments.whole(window.burn_in, "burn_in", 0, MAX_WINDOW)
    length = arguments.whole(window.length, "length", 1, MAX_WINDOW)
    stride = arguments.whole(window.stride, "stride", 1)
    return Window(burn_in, length, stride, bool(window.pad), bool(window.across_episodes))


def _names(fields: Any) -> tuple[str, ...] | None:
    return None if fields is None else names.as_names(fields, "fields")


def _weighted(batch: Batch | None, draw: Draw, beta: float) -> Batch | None:
    if batch is not None:
        ids, batch.source, log_odds = draw
        if log_odds is None:
            batch.weights = np.empty(len(ids), np.float32)
            batch.weights.fill(1)
        else:
            batch.weights = draws.weights(log_odds, beta)
    return batch
