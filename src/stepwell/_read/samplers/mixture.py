"""Draws a table for each row of a batch, and then a step in it."""

from collections.abc import Sequence

import numpy as np

from stepwell._engine.open_table import OpenTable
from stepwell._errors import NotEnoughData, warn
from stepwell._read.samplers.base import Draw, TableSampler, log_odds
from stepwell._read.samplers.uniform import UniformSampler, spans_of
from stepwell._schema.convert import Array


class MixtureSampler:
    """`exact` fixes each table's share of a batch."""

    def __init__(self, samplers: Sequence[TableSampler], weights: Array, exact: bool) -> None:
        self._samplers, self._weights, self._exact = samplers, weights, exact
        self._equal = bool((weights == weights[0]).all())
        # One native call draws for all the uniform samplers, however many there are.
        self._spans = spans_of([sampler.table for sampler in samplers])
        self._uniform = np.array([type(sampler) is UniformSampler for sampler in samplers])
        self._any_uniform, self._all_uniform = self._uniform.any(), self._uniform.all()
        self._weighted = np.flatnonzero(weights)
        self._bounds = np.cumsum(weights[self._weighted])

    def draw(self, generator: np.random.Generator, count: int) -> Draw:
        # Looking at every table costs more than a draw. One that meets no empty table has the right odds without that.
        if not self._exact:
            sources = self._choose_tables(generator, count, self._weighted)
            ids, odds, barren = self._draw_within(sources, generator.random(count))
            if not barren:
                return ids, sources, odds
        return self._draw_from_usable(generator, count)

    def _draw_from_usable(self, generator: np.random.Generator, count: int) -> Draw:
        sizes = np.empty(len(self._samplers), np.int64)
        self._spans.sizes(sizes)
        usable = (sizes > 0) & (self._weights > 0)
        if self._exact and (lacking := np.flatnonzero((self._weights > 0) & ~usable)).size:
            raise self._samplers[lacking[0]].nothing_to_draw()
        # A table can turn out to have nothing to draw. The batch is then drawn again without it.
        while (candidates := np.flatnonzero(usable)).size:
            sources = self._choose_tables(generator, count, candidates)
            ids, odds, barren = self._draw_within(sources, generator.random(count))
            if not barren:
                return ids, sources, odds
            if self._exact or len(barren) == len(candidates):
                raise self._samplers[barren[0]].nothing_to_draw()
            usable[barren] = False
        raise all_are_empty([sampler.table for sampler in self._samplers])

    def _choose_tables(self, generator: np.random.Generator, count: int, candidates: Array) -> Array:
        if self._exact:
            shares = _shares(count, self._weights[candidates])
            if not shares.all():
                starved = self._samplers[candidates[shares.argmin()]].table.where
                warn(f"with exact=True, {starved} gets none of {count:,} rows. Draw more, or leave `exact` out.")
            return generator.permutation(np.repeat(candidates, shares))
        if self._equal:
            return candidates[(generator.random(count) * len(candidates)).astype(np.int64)]
        bounds = self._bounds if candidates is self._weighted else np.cumsum(self._weights[candidates])
        chosen: Array = candidates[np.searchsorted(bounds[:-1], generator.random(count) * bounds[-1], side="right")]
        return chosen

    def _draw_within(self, sources: Array, points: Array) -> tuple[Array, Array | None, list[int]]:
        """Returns the ids, their log odds, and the tables that had nothing to draw."""
        ids = np.empty(len(sources), np.int64)
        if self._any_uniform and (emptied := self._spans.draw_uniform(sources, points, ids)) >= 0:
            return ids, None, [emptied]
        if self._all_uniform or not len(others := sources[~self._uniform[sources]]):
            return ids, None, []
        odds, barren = np.zeros(len(sources)), []
        for index in np.unique(others).tolist():
            rows = sources == index
            ids[rows], masses, total, candidates = self._samplers[index].choose(points[rows])
            if total > 0:
                odds[rows] = log_odds(masses, total, candidates)
            else:
                barren.append(index)
        return ids, odds, barren


def all_are_empty(tables: Sequence[OpenTable]) -> NotEnoughData:
    return NotEnoughData(f"none of the mixture's {len(tables):,} tables has a step to draw. Add steps first.")


def _shares(count: int, weights: Array) -> Array:
    """Whole numbers that add up to `count`; the largest remainders are rounded up."""
    ideal = weights / weights.sum() * count
    shares: Array = np.floor(ideal).astype(np.int64)
    shares[np.argsort(shares - ideal, kind="stable")[: count - shares.sum()]] += 1
    return shares
