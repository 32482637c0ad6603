"""What a sampler is."""

import math
from typing import Protocol

import numpy as np

from stepwell._engine.open_table import OpenTable
from stepwell._errors import NotEnoughData
from stepwell._read import subsets
from stepwell._read.request import ALL_STEPS, Rule
from stepwell._schema.convert import Array

_LEAST_WEIGHT = np.finfo(np.float32).tiny

# Ids; each one's table, if there are several; and the log of its odds against a uniform draw, if not all 0.
Draw = tuple[Array, Array | None, Array | None]
# Ids; each one's mass; the mass of all that could have been drawn; and the number of those.
Choice = tuple[Array, Array, float, int]


class Sampler(Protocol):
    def draw(self, generator: np.random.Generator, count: int) -> Draw:
        """With replacement. Raises `NotEnoughData` if there is nothing to draw."""


class TableSampler:
    """Draws from one table. Each id that it can draw has a mass, and is drawn in proportion to that."""

    __slots__ = ("rule", "table")

    def __init__(self, table: OpenTable, rule: Rule = ALL_STEPS) -> None:
        self.table, self.rule = table, rule

    def choose(self, points: Array) -> Choice:
        """Turns each point of [0, 1) into an id. With a total mass of 0, the ids mean nothing."""
        raise NotImplementedError

    def mass(self) -> float:
        return self.choose(np.zeros(1))[2] if self.table.size() else 0

    def draw(self, generator: np.random.Generator, count: int) -> Draw:
        ids, masses, total, candidates = self.choose(generator.random(count))
        if not total > 0:
            raise self.nothing_to_draw()
        return ids, None, log_odds(masses, total, candidates)

    def nothing_to_draw(self) -> NotEnoughData:
        steps = subsets.count(self.table, self.rule)
        return NotEnoughData(self._why_none_of(steps)) if steps else is_empty(self.table, self.rule)

    def _why_none_of(self, steps: int) -> str:
        return str(is_empty(self.table, self.rule))


def is_empty(table: OpenTable, rule: Rule = ALL_STEPS) -> NotEnoughData:
    if table.size() and rule != ALL_STEPS:
        return NotEnoughData(f"the view of {table.where} with {rule} is empty. `stepwell info` lists the labels' keys.")
    if table.size():
        return NotEnoughData(f"{table.where} is empty: all of its episodes have been deleted.")
    return NotEnoughData(f"{table.where} is empty. Add steps before sampling.")


def log_odds(masses: Array, total: float, count: int) -> Array:
    # Logarithms, since the ratio of two masses can overflow.
    return np.log(masses) + (math.log(max(count, 1)) - math.log(total))


def weights(odds: Array, beta: float) -> Array:
    """Importance weights for these log odds, with the largest scaled to 1."""
    scaled: Array = np.maximum(np.exp(beta * (odds.min() - odds)), _LEAST_WEIGHT, dtype=np.float32)
    return scaled
