"""The spread of each numeric field, from one pass over the steps."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepwell._errors import FieldError, NotEnoughData, UsageError
from stepwell._os.sizes import show_size
from stepwell._pickles import pickled_as
from stepwell._read.request import Wanted
from stepwell._read.subsets import FixedSteps
from stepwell._schema import names
from stepwell._schema.convert import Array
from stepwell._schema.field import Field, is_ragged, is_text
from stepwell._schema.pictures import picture_axes
from stepwell._tables import usage
from stepwell._tables.table_handle import TableHandle

LEVELS = (0.01, 0.1, 0.5, 0.9, 0.99)
# How many values of each element are kept for its quantiles: the most, if `ram` allows, and the fewest that will do.
_MOST_KEPT, _LEAST_KEPT = 20_000, 100


@pickled_as("FieldStats")
@dataclass(frozen=True, eq=False)
class FieldStats:
    """Each array is float64, with a number for each element of the field, or for each channel of a frame."""

    count: int  # of steps
    mean: Array
    std: Array
    min: Array
    max: Array
    quantiles: Array  # with a first axis for 1, 10, 50, 90 and 99%
    quantile_error: float  # in rank, at 99% confidence; 0 where they are exact


def of_steps(handle: TableHandle, steps: FixedSteps, wanted: Wanted) -> dict[str, FieldStats]:
    fields = _numeric(handle, wanted)
    # The values that are kept are there three times over while they are sorted out.
    budget = handle.store.ram // 32
    elements = sum(math.prod(_kept_shape(name, field)) + 1 for name, field in fields.items())
    if (kept := min(_MOST_KEPT, budget // 8 // max(1, elements))) < _LEAST_KEPT:
        raise UsageError(
            f"{handle.where}: the statistics of {elements:,} elements need more `ram`. "
            f"Name fewer `fields`, or raise it to {show_size(elements * _LEAST_KEPT * 8 * 33)!r}."
        )
    summaries = {name: _Summary(name, field, kept) for name, field in fields.items()}
    # A byte becomes a float64.
    for ids in steps.pieces(max(1, usage.steps_at_once(handle) // 8)) if fields else ():
        batch = handle.get_readable(ids, None, tuple(fields))
        for name, summary in summaries.items() if len(batch.ids) else ():
            summary.add(batch[name])
    if any(not summary.steps for summary in summaries.values()):
        raise NotEnoughData(f"{handle.where}: all of its steps were evicted while they were being read.")
    return {name: summary.result() for name, summary in summaries.items()}


def _numeric(handle: TableHandle, wanted: Wanted) -> dict[str, Field]:
    fields = handle.fields
    chosen = list(fields) if wanted is None else names.select(wanted, fields, handle.where)
    numeric = {name: field for name in chosen if not is_text(field := fields[name]) and field.dtype.kind != "c"}
    if refused := [name for name in wanted or () if name in fields and name not in numeric]:
        raise FieldError(f"{handle.where}: {refused[0]!r} is a {fields[refused[0]]}, and statistics need real numbers.")
    return numeric


def _pooled_axes(name: str, field: Field) -> list[int]:
    """The axes of a column whose values count together: the steps, and a frame's rows and columns."""
    # A chunk of actions can be as large as a small frame.
    if len(field.shape) == 2 and {"action", "actions"} & set(re.split(r"[/._]", name)):
        return [0]
    return [0, *(picture_axes(field) or ())]


def _kept_shape(name: str, field: Field) -> tuple[int, ...]:
    shape: Any = field.shape[1:] if is_ragged(field) else field.shape
    return tuple(np.delete(shape, _pooled_axes(name, field)[1:]).astype(int).tolist())


class _Summary:
    """Moments by Chan's formula. For the quantiles it keeps the values whose random keys are the smallest."""

    def __init__(self, name: str, field: Field, kept: int) -> None:
        self._field, self._shape, self._most = field, _kept_shape(name, field), kept
        self._pooled = _pooled_axes(name, field)
        self._elements = elements = math.prod(self._shape)
        self.steps = self._count = 0
        self._mean, self._squares = np.zeros(elements), np.zeros(elements)
        self._min, self._max = np.full(elements, np.inf), np.full(elements, -np.inf)
        self._random, self._threshold = np.random.default_rng(0), 1.0
        self._keys, self._kept, self._held = [np.empty(0)], [np.empty((elements, 0))], 0

    def add(self, column: Any) -> None:
        self.steps += len(column)
        column = np.concatenate(column) if is_ragged(self._field) else column
        if not column.size:
            return
        moved = np.moveaxis(column, self._pooled, range(-len(self._pooled), 0))
        with np.errstate(all="ignore"):
            values = np.array(moved, np.float64, order="C").reshape(self._elements, -1)
            self._keep_some(values)
            self._add_moments(values)

    def result(self) -> FieldStats:
        self._sort_out()
        kept, nothing = self._kept[0], np.full(self._elements, np.nan)
        with np.errstate(all="ignore"):
            quantiles = np.quantile(kept, LEVELS, axis=1) if kept.size else np.array([nothing] * len(LEVELS))
            # Between an infinity and its neighbour there is nothing to interpolate.
            if np.isinf(kept).any():
                quantiles = np.quantile(kept, LEVELS, axis=1, method="nearest")
        spread = (self._mean, np.sqrt(self._squares / max(1, self._count)), self._min, self._max)
        mean, std, low, high = ((values if self._count else nothing).reshape(self._shape)[()] for values in spread)
        # The Dvoretzky-Kiefer-Wolfowitz bound.
        error = 0.0 if self._held == self._count else math.sqrt(math.log(2 / 0.01) / (2 * self._held))
        return FieldStats(self.steps, mean, std, low, high, quantiles.reshape(len(LEVELS), *self._shape), error)

    def _add_moments(self, values: Array) -> None:
        """Merges the values' moments into those so far, and overwrites `values` on the way."""
        count, mean = values.shape[1], values.mean(axis=1)
        self._min, self._max = np.minimum(self._min, values.min(axis=1)), np.maximum(self._max, values.max(axis=1))
        values -= mean[:, None]
        total, apart = self._count + count, mean - self._mean
        self._squares += np.einsum("ij,ij->i", values, values) + apart**2 * (self._count * count / total)
        # An infinite mean stays so, where a step towards the new one would make it NaN.
        self._mean += np.where(np.isfinite(apart), apart * (count / total), mean)
        self._count = total

    def _keep_some(self, values: Array) -> None:
        count = self._random.binomial(values.shape[1], self._threshold)
        self._kept.append(values[:, self._random.choice(values.shape[1], count, replace=False, shuffle=False)])
        self._keys.append(self._random.random(count) * self._threshold)
        self._held += count
        if self._held > self._most * 5 // 4 or len(self._keys) > 256:
            self._sort_out()

    def _sort_out(self) -> None:
        keys, kept = np.concatenate(self._keys), np.concatenate(self._kept, axis=1)
        if len(keys) > self._most:
            self._threshold = np.partition(keys, self._most)[self._most]
            keys, kept = keys[keys < self._threshold], kept[:, keys < self._threshold]
        self._keys, self._kept, self._held = [keys], [kept], len(keys)
