"""Draws each of a view's steps equally often, or each of a table's that hasn't been deleted."""

import numpy as np

from stepwell._read import subsets
from stepwell._read.samplers.base import Choice, Draw, TableSampler
from stepwell._schema.convert import Array


class SubsetSampler(TableSampler):
    __slots__ = ()

    def choose(self, points: Array) -> Choice:
        ids, steps = self._members(points)
        return ids, np.ones(len(points)), steps, steps

    def draw(self, generator: np.random.Generator, count: int) -> Draw:
        ids, steps = self._members(generator.random(count))
        if not steps:
            raise self.nothing_to_draw()
        return ids, None, None

    def _members(self, points: Array) -> tuple[Array, int]:
        ids = np.empty(len(points), np.int64)
        return ids, subsets.with_subset(self.table, self.rule, lambda subset: subset.ids.draw(points, ids))
