"""The fields that a read asks for, and the batches that hold them."""

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stepwell import _native
from stepwell._engine.layout import END_FLAGS, Layout
from stepwell._engine.open_table import OpenTable
from stepwell._errors import FieldError, UsageError, warn
from stepwell._os import cgroups, sizes
from stepwell._read.arrays import maker
from stepwell._read.batch import Batch, put
from stepwell._read.request import Window
from stepwell._schema import bfloat16, names
from stepwell._schema.convert import Array, from_bytes
from stepwell._schema.field import Field, fixed_size, is_ragged, is_text


class Role(enum.IntEnum):
    """Which steps of its window an output holds."""

    EACH = 0
    FIRST = 1
    LAST = 2
    SUM = 3


class Query(NamedTuple):
    fields: tuple[str, ...] | None = None
    n_step: bool = False
    sequences: bool = False
    first_only: tuple[str, ...] = ()


class _Output(NamedTuple):
    name: str
    field: Field
    role: Role
    shape: Any
    dtype: Any  # None if ragged
    size: int


class Selection:
    """Reads the same fields from one or more tables.

    `transitions` and `sequences` return None if a writer got in the way. Under the tables' locks they never do.
    """

    def __init__(self, tables: Sequence[OpenTable], ready: Sequence[OpenTable], query: Query) -> None:
        """Only rows of the `ready` tables are read. Those agree on the fields."""
        self._outputs = _outputs(ready[0], query)
        if query.n_step:
            _warn_of_near_misses(ready[0])
        wanted = tuple((output.name, output.role) for output in self._outputs)
        are_ready = set(ready)
        stand_in = [table if table in are_ready else ready[0] for table in tables]
        self._gather = _native.Gather([b.native for b in stand_in], [_plan(b.layout, wanted) for b in stand_in])
        self._origin = origin_of(tables)
        self._pool = ready[0].store.session.pool
        self._makers: tuple[int, list[Callable[[], Any]]] = (-1, [])  # for the latest size of batch
        self.names = [output.name for output in self._outputs]
        self._plain = all(o.dtype is not None and o.role != Role.SUM and "/" not in o.name for o in self._outputs)
        self._row_bytes = sum(output.size + 64 * (output.dtype is None) for output in self._outputs) + 32

        self._has_discount = all(table.layout.is_flag("terminated") for table in ready)
        reward = ready[0].layout.fields.get("reward")
        self._discount_shape = (1,) * len(reward.shape) if reward and not is_ragged(reward) else ()
        self._discount_dtype = np.dtype(np.float64 if reward and reward.dtype == np.float64 else np.float32)

    def transitions(self, ids: Array, sources: Array | None, n_step: int, gamma: float | None) -> Batch | None:
        count, makers = self._makers
        if count != len(ids):
            count = len(ids)
            makers = [self._maker((count, *o.shape), o.dtype, count * o.size) for o in self._outputs]
            self._makers = count, makers
        arrays = [make() for make in makers]
        episodes, ts, discounts = np.empty(count, ids.dtype), np.empty(count, ids.dtype), None
        if gamma is not None and self._has_discount:
            discounts = np.empty((count, *self._discount_shape), self._discount_dtype)
        if not self._gather.transitions(ids, sources, arrays, n_step, gamma or 0.0, episodes, ts, discounts):
            return None
        batch = Batch(zip(self.names, arrays, strict=True)) if self._plain else self._assemble(arrays, 0)
        batch.ids, batch.episode, batch.t, batch.discount = ids, episodes, ts, discounts
        batch._origin = self._origin  # noqa: SLF001
        return batch

    def sequences(self, ids: Array, sources: Array | None, window: Window) -> Batch | None:
        burn_in, length, across = window.burn_in, window.length, window.across_episodes
        shape = (len(ids), burn_in + length)
        leading = [shape if output.role == Role.EACH else shape[:1] for output in self._outputs]
        arrays = [
            self._maker((*axes, *o.shape), o.dtype, math.prod(axes) * o.size)()
            for axes, o in zip(leading, self._outputs, strict=True)
        ]
        numbers = self._maker((3, *shape), np.int64, 24 * shape[0] * shape[1])()
        flags = np.empty((2, *shape), bool)
        if not self._gather.sequences(ids, sources, arrays, burn_in, length, across, window.edge, numbers, flags):
            return None
        batch = self._assemble(arrays, shape[1])
        batch.ids, batch.episode, batch.t = numbers
        batch.is_first, batch.is_last = flags
        batch.mask = batch.ids >= 0
        batch._burn_in, batch._origin = burn_in, self._origin  # noqa: SLF001
        return batch

    @property
    def jump(self) -> int:
        """A step that some read has met, whose X isn't the previous step's next_X; or -1."""
        return self._gather.jump

    @property
    def mostly_stops_at_once(self) -> bool:
        """Whether jumps have held most of its n-step transitions to one step."""
        return self._gather.mostly_stops_at_once

    def check_size(self, steps: int) -> None:
        check_batch_size(steps, self._row_bytes)

    def _maker(self, shape: tuple[int, ...], dtype: Any, size: int) -> Callable[[], Any]:
        """Makes an output's array, or None if it is ragged."""
        return type(None) if dtype is None else maker(self._pool, shape, dtype, size)

    def _assemble(self, arrays: list[Any], length: int) -> Batch:
        batch = Batch()
        for output, value in zip(self._outputs, arrays, strict=True):
            if output.dtype is None:
                value = [from_bytes(piece, output.field) for piece in value]
                if output.role == Role.EACH:
                    value = [value[start : start + length] for start in range(0, len(value), length)]
            elif output.role == Role.SUM:
                value = value.astype(output.field.dtype if bfloat16.kind_of(output.field.dtype) == "f" else np.float32)
            put(batch, output.name, value)
        return batch


def origin_of(tables: Sequence[OpenTable]) -> tuple[int, ...]:
    return tuple(table.entry.lineage for table in tables)


def check_batch_size(steps: int, step_bytes: int) -> None:
    size = steps * step_bytes
    if size > 1 << 30 and size > (limit := cgroups.memory_limit()):
        raise UsageError(
            f"a batch of {steps:,} steps would take {sizes.show_size(size)}, and this job has "
            f"{sizes.show_size(limit)} of memory. Ask for fewer or shorter rows."
        )


def _outputs(table: OpenTable, query: Query) -> list[_Output]:
    fields, where = table.layout.fields, table.where
    wanted = list(fields) if query.fields is None else names.select(query.fields + query.first_only, fields, where)
    first_only = set(names.select(query.first_only, fields, where))
    outputs = []
    for name in wanted:
        field = fields[name]
        role = Role.EACH if query.sequences and name not in first_only else Role.FIRST
        dtype, size = None if is_ragged(field) else field.dtype, fixed_size(field)
        if query.n_step and (name.startswith("next_") or name.partition("/")[0] in END_FLAGS):
            role = Role.LAST
        elif query.n_step and name.partition("/")[0] == "reward":
            if is_ragged(field) or field.dtype.kind == "c":
                kind = "text" if is_text(field) else "ragged or complex"
                raise FieldError(
                    f"{where}, field {name!r}: n_step can't sum a {kind} reward. Leave it out of `fields`."
                )
            role, dtype, size = Role.SUM, np.float64, size // field.dtype.itemsize * 8
        outputs.append(_Output(name, field, role, field.shape, dtype, size))
    return outputs


def _warn_of_near_misses(table: OpenTable) -> None:
    """With such a name, a row would mix one step's value with n steps' values."""
    fields = table.layout.fields
    tops = {name.partition("/")[0] for name in fields}
    if "reward" not in tops and (near := tops & {"r", "rew", "rews", "rewards"}):
        warn(f"{table.where}: n_step sums only `reward`, so {names.some(near)} is the first step's. Rename it.")
    near = {name for name in fields if "next" in name.lower() or name.startswith("new_")}
    if near and not any(name.startswith("next_") for name in fields):
        warn(f"{table.where}: n_step moves only `next_*` on, so {names.some(near)} is the first step's. Rename it.")


def form_of(table: OpenTable, query: Query) -> dict[str, Field]:
    """The shape and dtype of each field that it reads."""
    return {output.name: Field(output.field.shape, output.field.dtype) for output in _outputs(table, query)}


def _plan(layout: Layout, wanted: tuple[tuple[str, Role], ...]) -> _native.Plan:
    if (plan := layout.plans.get(wanted)) is None:
        if len(layout.plans) >= 32:
            layout.plans.clear()
        outputs = [(layout.index[name], int(role), name.partition("/")[0] != "reward") for name, role in wanted]
        plan = layout.plans[wanted] = _native.Plan(layout.native, outputs)
    return plan
