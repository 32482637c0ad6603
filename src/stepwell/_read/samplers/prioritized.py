"""Draws steps in proportion to `priority ** alpha`, through the table's sum tree."""

import numpy as np

from stepwell._read.samplers.base import Choice, TableSampler
from stepwell._schema.convert import Array


class PrioritizedSampler(TableSampler):
    __slots__ = ()

    def choose(self, points: Array) -> Choice:
        ids, masses = np.empty(len(points), np.int64), np.empty(len(points))
        return ids, masses, self.table.native.draw(points, ids, masses), self.table.size()

    def _why_none_of(self, steps: int) -> str:
        return f"{self.table.where}: all of its {steps:,} steps have priority 0, so none can be drawn."
