"""Finds where a flat file's episodes meet with no flag: there, `obs` isn't the previous row's `next_obs`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stepwell._schema import schema
from stepwell._schema.convert import Array
from stepwell._schema.field import is_ragged


class JumpFinder:
    """Is shown all steps in their order. A file without `obs` goes by its other pairs of X and next_X."""

    def __init__(self, fields: schema.Fields) -> None:
        paired = [name for name in fields if _has_successor(name, fields)]
        self._paired = [name for name in paired if name.partition("/")[0] == "obs"] or paired
        flags = [name for name in ("terminated", "truncated") if name in fields and not is_ragged(fields[name])]
        self._flags = [name for name in flags if all(length == 1 for length in fields[name].shape)]
        self._last: dict[str, Array] = {}
        self.jumps = self.joints = 0  # so far: the rows that jump with no flag, and those that follow on

    @property
    def fields(self) -> list[str]:
        """Those that it looks at. With none, it finds nothing."""
        return [*self._paired, *(f"next_{name}" for name in self._paired), *self._flags] if self._paired else []

    def find(self, steps: Mapping[str, Any]) -> Array:
        """For each row, whether it jumps although no flag has ended the episode before it."""
        count = len(steps[self._paired[0]])
        jumps, is_inside = np.zeros(count, bool), np.arange(count) >= (0 if self._last else 1)
        for name in self._paired:
            jumps |= _differ(steps[name], self._previous(steps, f"next_{name}"))
        for name in self._flags:
            is_inside &= self._previous(steps, name).reshape(count) == 0
        self._last = {name: steps[name][-1:].copy() for name in self.fields}
        self.jumps += int((jumps & is_inside).sum())
        self.joints += int((~jumps & is_inside).sum())
        return jumps & is_inside

    def _previous(self, steps: Mapping[str, Any], name: str) -> Array:
        return np.concatenate([self._last.get(name, steps[name][:1]), steps[name][:-1]])


def _has_successor(name: str, fields: schema.Fields) -> bool:
    field, later = fields[name], fields.get(f"next_{name}")
    return later is not None and later.shape == field.shape and not is_ragged(field) and not is_ragged(later)


def _differ(one: Array, other: Array) -> Array:
    """For each row. Floats of two widths are compared in the narrower, and NaN equals itself."""
    if one.dtype.kind == other.dtype.kind == "f":
        narrower = min(one.dtype, other.dtype, key=lambda dtype: dtype.itemsize)
        with np.errstate(over="ignore"):
            one, other = one.astype(narrower, copy=False), other.astype(narrower, copy=False)
    different = (one != other) & ((one == one) | (other == other))
    return np.asarray(different.any(axis=tuple(range(1, one.ndim))))
