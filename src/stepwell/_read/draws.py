"""Draws steps, and the anchors of windows, from one table."""

import math
from typing import NamedTuple

import numpy as np

from stepwell import _native
from stepwell._engine.open_table import OpenTable
from stepwell._errors import NotEnoughData
from stepwell._read.stream_starts import StreamStarts
from stepwell._schema.convert import Array

# A first look at a large table lets go of the lock after each so many rows.
_SCAN = 1 << 16
_MAX_SHAPES = 8
_LEAST_WEIGHT = np.finfo(np.float32).tiny


class Window(NamedTuple):
    burn_in: int
    length: int
    stride: int
    pad: bool
    across_episodes: bool


class _State:
    def __init__(self) -> None:
        self.stream_starts = StreamStarts()
        self.anchors: dict[Window, _native.WindowIndex] = {}  # the most recently used last


def stream_starts(table: OpenTable) -> tuple[Array, Array]:
    """Under the lock."""
    return _state(table).stream_starts.find(table)


def prioritized(table: OpenTable, uniform: Array) -> tuple[Array, Array] | None:
    """Ids, and the log of how much likelier each was than in a uniform draw; None with nothing to draw."""
    ids, masses = np.empty(len(uniform), np.int64), np.empty(len(uniform))
    total = table.native.draw(uniform, ids, masses)
    return (ids, _log_odds(masses, total, len(range(*table.native.span())))) if total > 0 else None


def anchors(table: OpenTable, window: Window, uniform: Array) -> tuple[Array, Array] | None:
    """The same, for the anchors of windows."""
    ids, masses = np.empty(len(uniform), np.int64), np.empty(len(uniform))
    total, count = _draw_anchors(table, window, uniform, ids, masses)
    return (ids, _log_odds(masses, total, count)) if total > 0 else None


def total_mass(table: OpenTable, window: Window | None) -> float:
    """Of all that can be drawn. Without priorities, each step or anchor has mass 1."""
    steps, one_draw = len(range(*table.native.span())), (np.zeros(1), np.empty(1, np.int64), np.empty(1))
    if steps and window:
        return _draw_anchors(table, window, *one_draw)[0]
    return table.native.draw(*one_draw) if steps and table.layout.alpha is not None else steps


def weights(log_odds: Array, beta: float) -> Array:
    return np.maximum(np.exp(beta * (log_odds.min() - log_odds)), _LEAST_WEIGHT, dtype=np.float32)  # type: ignore[no-any-return]


def nothing_to_draw(table: OpenTable, window: Window | None) -> NotEnoughData:
    steps = len(range(*table.native.span()))
    if not steps:
        return NotEnoughData(f"{table.where} is empty. Add steps before sampling.")
    if not window:
        return NotEnoughData(f"{table.where}: all of its {steps:,} steps have priority 0, so none can be drawn.")
    whole = f"{window.length} steps from its anchor on, or its episode's end" if window.pad else "all its steps"
    within = "stream" if window.across_episodes else "episode"
    return NotEnoughData(
        f"{table.where}: none of its {steps:,} steps can anchor a window of {window.burn_in} + {window.length} with "
        f"stride {window.stride}. A window needs {whole} in one {within}"
        f"{'' if table.layout.alpha is None else ', and a priority above 0'}. Add steps, or ask for less."
    )


def _draw_anchors(table: OpenTable, window: Window, uniform: Array, ids: Array, masses: Array) -> tuple[float, int]:
    """Fills `ids` and `masses`. Returns the total mass, and the number of anchors."""
    while True:
        with table.engine.locked:
            index = _index(table, window)
            if not index.advance(table.native, _SCAN):
                continue
            if window.burn_in and not window.pad:
                index.forbid(table.native, _without_burn_in(table, window))
            return index.draw(table.native, uniform, ids, masses), index.count


def _log_odds(masses: Array, total: float, count: int) -> Array:
    # Logarithms, since the ratio of two masses can overflow.
    return np.log(masses) + (math.log(max(count, 1)) - math.log(total))


def _state(table: OpenTable) -> _State:
    state: _State = table.sampling or _State()
    table.sampling = state
    return state


def _index(table: OpenTable, window: Window) -> _native.WindowIndex:
    """Indexes that haven't been used lately make way for this one."""
    indexes, budget = _state(table).anchors, table.engine.budget
    index = indexes.pop(window, None) or _native.WindowIndex(*window)
    name = ("windows", table.table_id)
    needed = max(index.bytes, len(range(*table.native.span())) * 17 // 64 + 2048)

    def total() -> int:
        return needed + sum(other.bytes for other in indexes.values())

    while indexes and (len(indexes) >= _MAX_SHAPES or not budget.fits(total() - budget.charged(name))):
        del indexes[next(iter(indexes))]
    budget.require(total() - budget.charged(name), f"the index of windows in {table.where}")
    budget.charge(name, total())
    indexes[window] = index
    return index


def _without_burn_in(table: OpenTable, window: Window) -> Array:
    """The steps that eviction has left with fewer predecessors than the burn-in."""
    starts, _ = stream_starts(table)
    numbers = np.empty((3, len(starts), window.burn_in), np.int64)
    flags = np.empty((2, len(starts), window.burn_in), bool)
    gather = _native.Gather([table.native], [_native.Plan(table.layout.native, [])])
    gather.sequences(starts, None, [], 0, window.burn_in, window.across_episodes, numbers, flags)
    return numbers[0]  # type: ignore[no-any-return]
