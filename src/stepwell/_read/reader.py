"""Draws ids with a sampler, and reads them into a batch: from one table, or from a mixture."""

# Otherwise each call would evaluate the annotations of its inner functions.
from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from stepwell._engine.open_store import lock_all
from stepwell._engine.open_table import OpenTable
from stepwell._errors import Missing, NotEnoughData, StepwellError
from stepwell._read import jumps
from stepwell._read.batch import Batch, meet_frameworks
from stepwell._read.offsets import OffsetReader
from stepwell._read.outputs import Query, Selection
from stepwell._read.request import ANY_STEP, Offsets, Rule, Seed, Wanted, Window, window_ahead
from stepwell._read.rng import Rng, SeedWatch, seeded
from stepwell._read.samplers.base import Draw, Sampler, is_empty, weights
from stepwell._read.samplers.choosing import sampler_for
from stepwell._read.samplers.mixture import MixtureSampler, all_are_empty
from stepwell._read.selecting import MixedSelection, select
from stepwell._schema.convert import Array

# How many selections a reader keeps for reuse, and likewise how many samplers and readers of offsets.
_MAX_KEPT = 32

# A selection, and the tables that it leaves out. Until it has a step, a table's fields can still change.
_Kept = tuple[Selection | MixedSelection, list[OpenTable]]


class Reader:
    """Reads one table. Its arguments have been checked."""

    __slots__ = ("_offset_readers", "_rng", "_rules", "_samplers", "_seeds", "_selections", "tables")

    def __init__(self, tables: Sequence[OpenTable], rules: Sequence[Rule], rng: Rng) -> None:
        self.tables, self._rules, self._rng = tables, rules, rng
        self._selections: dict[tuple[Any, ...], _Kept] = {}
        # With the count of changes that they were chosen after. One assignment replaces both, so that neither an
        # interrupt nor another thread can leave an old sampler under a new count.
        self._samplers: tuple[int, dict[Window | None, Sampler]] = (OpenTable.filter_changes, {})
        self._offset_readers: dict[tuple[Wanted, Offsets], OffsetReader] = {}
        self._seeds = SeedWatch()

    def transitions(
        self,
        count: int,
        n_step: int,
        gamma: float,
        beta: float,
        fields: Wanted,
        seed: Seed | None,
        offsets: Offsets | None,
    ) -> Batch:
        if seed:
            self._seeds.note(seed)
        if offsets is not None:
            return self._with_offsets(count, gamma, beta, fields, seed, offsets)
        query = (fields, n_step > 1)
        self._selection(query).check_size(count)

        def attempt() -> Batch | None:
            draw = self._draw(None, count, seed)
            return _weighted(self._selection(query).transitions(draw[0], draw[1], n_step, gamma), draw, beta)

        batch = self._read(attempt)
        if n_step > 1 and self._selection(query).mostly_stops_at_once:
            jumps.warn_of_idle_n_step(self.tables)
        return batch

    def sequences(
        self, count: int, window: Window, first_only: tuple[str, ...], beta: float, fields: Wanted, seed: Seed | None
    ) -> Batch:
        if seed:
            self._seeds.note(seed)
        query = (fields, False, True, first_only)
        self._selection(query).check_size(count * (window.burn_in + window.length))

        def attempt() -> Batch | None:
            draw = self._draw(window, count, seed)
            return _weighted(self._selection(query).sequences(draw[0], draw[1], window), draw, beta)

        # Eviction between the draw and the read could take a burn-in that must be whole.
        batch = self._read(attempt, locked=not window.pad and (bool(window.burn_in) or window.across_episodes))
        jumps.warn_if_crossed(self.tables, batch.source, batch.ids, self._selection(query).jump)
        return batch

    def get(
        self, ids: Array, length: int | None, fields: Wanted, offsets: Offsets | None, warn_of_jumps: bool
    ) -> Batch:
        draw = (ids, None, None)
        if offsets is not None:
            reader = self._offset_reader(fields, offsets, len(ids))
            return self._read(lambda: _weighted(reader.read(self.tables, self._select, ids, None, None), draw, 0))
        selection = self._selection((fields, False, length is not None))
        selection.check_size(len(ids) * (length or 1))
        if length is None:
            return self._read(lambda: _weighted(selection.transitions(ids, None, 1, None), draw, 0))
        window = ANY_STEP._replace(length=length)
        batch = self._read(lambda: _weighted(selection.sequences(ids, None, window), draw, 0))
        jumps.warn_if_crossed(self.tables, None, batch.ids, selection.jump if warn_of_jumps else -1)
        return batch

    def _with_offsets(
        self, count: int, gamma: float, beta: float, fields: Wanted, seed: Seed | None, offsets: Offsets
    ) -> Batch:
        reader, window = self._offset_reader(fields, offsets, count), window_ahead(offsets)

        def attempt() -> Batch | None:
            draw = self._draw(window, count, seed)
            return _weighted(reader.read(self.tables, self._select, draw[0], draw[1], gamma), draw, beta)

        return self._read(attempt)

    def _offset_reader(self, fields: Wanted, offsets: Offsets, count: int) -> OffsetReader:
        if (reader := self._offset_readers.get((fields, offsets))) is None:
            if len(self._offset_readers) >= _MAX_KEPT:
                self._offset_readers.clear()
            names = self._selection((None if fields is None else (*fields, *dict(offsets)), False)).names
            reader = self._offset_readers[fields, offsets] = OffsetReader(names, offsets, self.tables[0].where)
        reader.check_size(count, self._select)
        return reader

    def _select(self, fields: tuple[str, ...]) -> Selection | MixedSelection:
        return self._selection((fields, False))

    def _draw(self, window: Window | None, count: int, seed: Seed | None) -> Draw:
        # Without a seed, a sampler may be late to hear of a deletion: the read then fails, and is made again.
        for table in self.tables if seed else ():
            table.size()
        changes, samplers = self._samplers
        if changes != OpenTable.filter_changes:
            samplers = {}
            self._samplers = OpenTable.filter_changes, samplers
        sampler = samplers.get(window) or self._keep_sampler(samplers, window)
        return sampler.draw(seeded(seed) if seed else self._rng.generator, count)

    def _make_sampler(self, window: Window | None) -> Sampler:
        return sampler_for(self.tables[0], window, self._rules[0])

    def _keep_sampler(self, samplers: dict[Window | None, Sampler], window: Window | None) -> Sampler:
        if len(samplers) >= _MAX_KEPT:
            samplers.clear()
        sampler = samplers[window] = self._make_sampler(window)
        return sampler

    def _selection(self, query: tuple[Any, ...]) -> Selection | MixedSelection:
        kept = self._selections.get(query)
        if kept is None or (kept[1] and self._filled(kept[1])):
            ready: list[OpenTable] = []
            empty: list[OpenTable] = []
            for table in self.tables:
                (ready if table.native.span()[1] else empty).append(table)
            if not ready:
                raise self._empty()
            if len(self._selections) >= _MAX_KEPT:
                self._selections.clear()
            kept = self._selections[query] = select(self.tables, ready, Query(*query)), empty
        return kept[0]

    def _filled(self, tables: Iterable[OpenTable]) -> bool:
        return any(table.native.span()[1] for table in tables)

    def _empty(self) -> NotEnoughData:
        return is_empty(self.tables[0])

    def _read(self, attempt: Callable[[], Batch | None], locked: bool = False) -> Batch:
        """Tries without the locks, so that readers hold up nobody, and takes them only if that fails."""
        try:
            if not locked and (batch := attempt()) is not None:
                return batch
        except Missing:
            pass
        with lock_all(table.store for table in self.tables):
            batch = attempt()
        if batch is None:
            raise StepwellError("a read failed although it held the lock.")
        return batch


class MixtureReader(Reader):
    __slots__ = ("_exact", "_weights")

    def __init__(
        self, tables: Sequence[OpenTable], rules: Sequence[Rule], rng: Rng, weights: Array, exact: bool
    ) -> None:
        super().__init__(tables, rules, rng)
        self._weights, self._exact = weights, exact

    def _make_sampler(self, window: Window | None) -> Sampler:
        samplers = [sampler_for(table, window, rule) for table, rule in zip(self.tables, self._rules, strict=True)]
        return MixtureSampler(samplers, self._weights, self._exact)

    def _empty(self) -> NotEnoughData:
        return all_are_empty(self.tables)


def _weighted(batch: Batch | None, draw: Draw, beta: float) -> Batch | None:
    if batch is not None:
        meet_frameworks()
        ids, batch.source, log_odds = draw
        if log_odds is None:
            batch.weights = np.empty(len(ids), np.float32)
            batch.weights.fill(1)
        else:
            batch.weights = weights(log_odds, beta)
    return batch
