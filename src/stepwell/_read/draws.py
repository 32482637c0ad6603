"""Draws steps, and the anchors of windows, from one table."""

import math
from typing import NamedTuple

import numpy as np

from stepwell import _native
from stepwell._engine.open_table import Backing
from stepwell._errors import NotEnoughData
from stepwell._read.stream_starts import Fronts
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
        self.fronts = Fronts()
        self.anchors: dict[Window, _native.Anchors] = {}  # the most recently used last


def fronts(backing: Backing) -> tuple[Array, Array]:
    """Under the lock."""
    return _state(backing).fronts.find(backing)


def prioritized(backing: Backing, uniform: Array) -> tuple[Array, Array] | None:
    """Ids, and the log of how much likelier each was than in a uniform draw; None with nothing to draw."""
    ids, masses = np.empty(len(uniform), np.int64), np.empty(len(uniform))
    total = backing.ring.draw(uniform, ids, masses)
    return (ids, _log_odds(masses, total, len(range(*backing.ring.span())))) if total > 0 else None


def anchors(backing: Backing, window: Window, uniform: Array) -> tuple[Array, Array] | None:
    """The same, for the anchors of windows."""
    ids, masses = np.empty(len(uniform), np.int64), np.empty(len(uniform))
    total, count = _draw_anchors(backing, window, uniform, ids, masses)
    return (ids, _log_odds(masses, total, count)) if total > 0 else None


def total_mass(backing: Backing, window: Window | None) -> float:
    """Of all that can be drawn. Without priorities, each step or anchor has mass 1."""
    steps, one_draw = len(range(*backing.ring.span())), (np.zeros(1), np.empty(1, np.int64), np.empty(1))
    if steps and window:
        return _draw_anchors(backing, window, *one_draw)[0]
    return backing.ring.draw(*one_draw) if steps and backing.layout.alpha is not None else steps


def weights(log_odds: Array, beta: float) -> Array:
    return np.maximum(np.exp(beta * (log_odds.min() - log_odds)), _LEAST_WEIGHT, dtype=np.float32)  # type: ignore[no-any-return]


def nothing_to_draw(backing: Backing, window: Window | None) -> NotEnoughData:
    steps = len(range(*backing.ring.span()))
    if not steps:
        return NotEnoughData(f"{backing.where} is empty. Add steps before sampling.")
    if not window:
        return NotEnoughData(f"{backing.where}: all of its {steps:,} steps have priority 0, so none can be drawn.")
    whole = f"{window.length} steps from its anchor on, or its episode's end" if window.pad else "all its steps"
    within = "stream" if window.across_episodes else "episode"
    return NotEnoughData(
        f"{backing.where}: none of its {steps:,} steps can anchor a window of {window.burn_in} + {window.length} with "
        f"stride {window.stride}. A window needs {whole} in one {within}"
        f"{'' if backing.layout.alpha is None else ', and a priority above 0'}. Add steps, or ask for less."
    )


def _draw_anchors(backing: Backing, window: Window, uniform: Array, ids: Array, masses: Array) -> tuple[float, int]:
    """Fills `ids` and `masses`. Returns the total mass, and the number of anchors."""
    while True:
        with backing.engine.locked:
            index = _index(backing, window)
            if not index.advance(backing.ring, _SCAN):
                continue
            if window.burn_in and not window.pad:
                index.forbid(backing.ring, _without_burn_in(backing, window))
            return index.draw(backing.ring, uniform, ids, masses), index.count


def _log_odds(masses: Array, total: float, count: int) -> Array:
    # Logarithms, since the ratio of two masses can overflow.
    return np.log(masses) + (math.log(max(count, 1)) - math.log(total))


def _state(backing: Backing) -> _State:
    state: _State = backing.sampling or _State()
    backing.sampling = state
    return state


def _index(backing: Backing, window: Window) -> _native.Anchors:
    """Indexes that haven't been used lately make way for this one."""
    indexes, budget = _state(backing).anchors, backing.engine.budget
    index = indexes.pop(window, None) or _native.Anchors(*window)
    name = ("windows", backing.slot)
    needed = max(index.bytes, len(range(*backing.ring.span())) * 17 // 64 + 2048)

    def total() -> int:
        return needed + sum(other.bytes for other in indexes.values())

    while indexes and (len(indexes) >= _MAX_SHAPES or not budget.fits(total() - budget.charged(name))):
        del indexes[next(iter(indexes))]
    budget.require(total() - budget.charged(name), f"the index of windows in {backing.where}")
    budget.charge(name, total())
    indexes[window] = index
    return index


def _without_burn_in(backing: Backing, window: Window) -> Array:
    """The steps that eviction has left with fewer predecessors than the burn-in."""
    starts, _ = fronts(backing)
    numbers = np.empty((3, len(starts), window.burn_in), np.int64)
    flags = np.empty((2, len(starts), window.burn_in), bool)
    gather = _native.Gather([backing.ring], [_native.Plan(backing.layout.native, [])])
    gather.sequences(starts, None, [], 0, window.burn_in, window.across_episodes, numbers, flags)
    return numbers[0]  # type: ignore[no-any-return]
