"""Draws a table for each row of a batch, and then a step in it."""

from collections.abc import Sequence

import numpy as np

from stepwell._engine.open_table import OpenTable
from stepwell._errors import NotEnoughData, warn
from stepwell._read import draws
from stepwell._read.draws import Window
from stepwell._read.reader import Draw, Source
from stepwell._read.rng import Rng
from stepwell._schema.convert import Array


class MixedSource(Source):
    __slots__ = ("_equal", "_exact", "_prioritized", "_weights")

    def __init__(self, tables: Sequence[OpenTable], rng: Rng, weights: Array, exact: bool) -> None:
        super().__init__(tables, rng)
        self._weights, self._exact = weights, exact
        self._equal = bool((weights == weights[0]).all())
        self._prioritized = np.array([table.layout.alpha is not None for table in tables])

    def _draw(self, count: int, window: Window | None) -> Draw:
        sizes = np.empty(len(self._tables), np.int64)
        self._ranges().sizes(sizes)
        usable = (sizes > 0) & (self._weights > 0)
        if self._exact and (lacking := np.flatnonzero((self._weights > 0) & ~usable)).size:
            raise draws.nothing_to_draw(self._tables[lacking[0]], window)
        # A table can turn out to have nothing to draw. The batch is then drawn again without it.
        while (candidates := np.flatnonzero(usable)).size:
            sources = self._choose(count, candidates)
            ids, log_odds, barren = self._draw_within(sources, window)
            if not barren:
                return ids, sources, log_odds
            if self._exact or len(barren) == len(candidates):
                raise draws.nothing_to_draw(self._tables[barren[0]], window)
            usable[barren] = False
        raise self._empty()

    def _choose(self, count: int, candidates: Array) -> Array:
        generator = self._rng.generator
        if self._exact:
            shares = _shares(count, self._weights[candidates])
            if not shares.all():
                starved = self._tables[candidates[shares.argmin()]].where
                warn(f"with exact=True, {starved} gets none of {count:,} rows. Draw more, or leave `exact` out.")
            return generator.permutation(np.repeat(candidates, shares))
        if self._equal:
            return candidates[(generator.random(count) * len(candidates)).astype(np.int64)]
        bounds = np.cumsum(self._weights[candidates])
        chosen: Array = candidates[np.searchsorted(bounds[:-1], generator.random(count) * bounds[-1], side="right")]
        return chosen

    def _draw_within(self, sources: Array, window: Window | None) -> tuple[Array, Array | None, list[int]]:
        uniform, ids = self._rng.generator.random(len(sources)), np.empty(len(sources), np.int64)
        if not window and (emptied := self._ranges().draw_uniform(sources, uniform, ids)) >= 0:
            return ids, None, [emptied]
        special = sources if window else sources[self._prioritized[sources]]
        if not len(special):
            return ids, None, []
        log_odds, barren = np.zeros(len(sources)), []
        for index in np.unique(special).tolist():
            rows, table = sources == index, self._tables[index]
            points = uniform[rows]
            if drawn := draws.anchors(table, window, points) if window else draws.prioritized(table, points):
                ids[rows], log_odds[rows] = drawn
            else:
                barren.append(index)
        return ids, log_odds, barren

    def _empty(self) -> NotEnoughData:
        return NotEnoughData(f"none of the mixture's {len(self._tables):,} tables has a step to draw. Add steps first.")


def _shares(count: int, weights: Array) -> Array:
    """Whole numbers that add up to `count`; the largest remainders are rounded up."""
    ideal = weights / weights.sum() * count
    shares: Array = np.floor(ideal).astype(np.int64)
    shares[np.argsort(shares - ideal, kind="stable")[: count - shares.sum()]] += 1
    return shares
