"""Draws each live step equally often. It takes no lock."""

from collections.abc import Sequence

import numpy as np

from stepwell import _native
from stepwell._engine.open_table import OpenTable
from stepwell._read.samplers.base import Choice, Draw, TableSampler
from stepwell._schema.convert import Array


class UniformSampler(TableSampler):
    __slots__ = ("_spans",)

    def __init__(self, table: OpenTable) -> None:
        super().__init__(table)
        self._spans = spans_of([table])

    def choose(self, points: Array) -> Choice:
        ids = np.empty(len(points), np.int64)
        steps = self.table.size() if self._spans.draw_uniform(None, points, ids) < 0 else 0
        return ids, np.ones(len(points)), steps, steps

    def draw(self, generator: np.random.Generator, count: int) -> Draw:
        ids = np.empty(count, np.int64)
        if self._spans.draw_uniform(None, generator.random(count), ids) >= 0:
            raise self.nothing_to_draw()
        return ids, None, None


def spans_of(tables: Sequence[OpenTable]) -> _native.Gather:
    """Reads no field, and knows the tables' live ids."""
    plan = _native.Plan(tables[0].layout.native, [])
    return _native.Gather([table.native for table in tables], [plan] * len(tables))
