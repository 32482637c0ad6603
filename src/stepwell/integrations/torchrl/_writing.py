"""The two things that `Storage.set` does: append rows at the cursor, or edit steps in place."""

import contextlib
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from torchrl.data.replay_buffers.storages.tensor import _flip_list

from stepwell._schema.convert import Array
from stepwell._slots.ring import Ring
from stepwell.integrations._refusals import BadState, Unsupported
from stepwell.integrations.torchrl import _form, _shape, _steps, _writers
from stepwell.integrations.torchrl._grid import Grid, as_tuple


def append(ring: Ring, cursor: Any, data: Any, max_size: int, ndim: int, buffers: Iterable[Any]) -> None:
    """If it is refused, the writers of `buffers` go back to where they were."""
    is_shaped = ndim == 1 or "form" in ring.notes
    limit = _shape.total(ring.catch_up())[0] if is_shaped else max_size
    rows = _written_at(Grid.of((limit,)), cursor)
    try:
        # Of the processes that race to write the first steps, one fixes the shape.
        with contextlib.nullcontext() if is_shaped else ring.locked:
            _append(ring, rows, _stacked(data) if rows.ndim else data, max_size, ndim)
    except BaseException:
        if rows.size:
            # Until there is a shape, a writer wraps around wherever its data suggests.
            stop = (int(rows.flat[-1]) + 1) % limit
            _writers.rewind(buffers, ring, [stop] if is_shaped else [stop, 0], rows.size)
        raise


def _append(ring: Ring, rows: Array, data: Any, max_size: int, ndim: int) -> None:
    lead = rows.ndim + ndim - 1
    form, tensors = _form.take_apart(data, lead)
    if ndim > 1 and "form" not in ring.notes:
        _shape.fix(ring, max_size, _form.axes_of(tensors, lead)[rows.ndim :])
    limit, *envs = _shape.total(ring.catch_up())
    cursor = _shape.next_row(ring)
    if not np.array_equal(rows.reshape(-1), (cursor + np.arange(rows.size)) % limit):
        raise Unsupported(
            f"Storage is for round-robin writes: expected index {cursor}, got {rows!s:.60}. "
            "If the last write was interrupted, repeat this one: a round-robin writer is now back in step."
        )
    _steps.append(ring, form, _form.flatten(tensors, (*rows.shape, *envs)), rows.size * math.prod(envs))


def edit(ring: Ring, filled: Grid, index: Any, data: Any) -> None:
    slots = _written_at(filled, index)
    form, tensors = _form.take_apart(_stacked(data) if slots.ndim else data, slots.ndim)
    _steps.overwrite(ring, slots.reshape(-1), form, _form.flatten(tensors, slots.shape))


def _written_at(grid: Grid, index: Any) -> Array:
    if (slots := grid.at(as_tuple(index))) is None or slots.ndim > len(grid.axes):
        raise Unsupported(f"Storage is written at an int, a slice or a flat list of ints, got {index!r:.60}.")
    return slots


def _stacked(data: Any) -> Any:
    """As in TorchRL, a list has an item for each step."""
    try:
        return _flip_list(data) if isinstance(data, list) else data
    except (RuntimeError, TypeError, ValueError) as error:
        raise BadState(
            f"Stacking the elements of the list resulted in an error ({error!s:.200}). For one tree, pass a tuple."
        ) from None
