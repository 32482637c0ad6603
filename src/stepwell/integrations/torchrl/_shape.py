"""A storage's shape, `[rows, *envs]`. With `ndim=1`, `envs` is empty and a row is one step.

With more, the first steps fix `envs`. The ring's notes then have it, and each env is a stream. As in TorchRL,
`max_size` is then rounded up to whole rows.
"""

import math
from typing import Any

import torch

from stepwell._api.handles import handle_of
from stepwell._errors import FieldError, UsageError
from stepwell._slots.ring import Ring
from stepwell._slots.stores import StoreLike, find_store
from stepwell._tables.table_handle import TableHandle


def total(ring: Ring) -> torch.Size:
    return _of(ring, ring.capacity)


def filled(ring: Ring) -> torch.Size:
    return _of(ring, ring.size)


def _of(ring: Ring, slots: int) -> torch.Size:
    notes = ring.notes
    return torch.Size([slots // notes["width"], *notes.get("envs", ())])


def next_row(ring: Ring) -> int:
    width: int = ring.notes["width"]
    return ring.cursor // width


def newest_row(ring: Ring) -> int | None:
    return (next_row(ring) - 1) % total(ring)[0] if ring.added else None


def fix(ring: Ring, max_size: int, envs: tuple[int, ...]) -> None:
    """Under the lock. It can be done again until the first steps are stored."""
    if not (width := math.prod(envs)):
        raise FieldError(f"expected the steps of at least one env, got the shape {list(envs)} for them.")
    ring.note(envs=envs)
    ring.reshape(_rows(max_size, width), width)


def open_ring(max_size: int, ndim: int, store: StoreLike, directory: Any, name: str | None) -> Ring:
    """A table that is resumed keeps the shape that its first steps gave it."""
    found, capacity, width = find_store(store, directory), max_size, 1
    if isinstance(name, str) and name in found.tables and (table := handle_of(found.tables[name])).notes:
        if difference := mismatch(table, max_size, ndim):
            raise UsageError(
                f"can't resume {table.where}: {difference} "
                "Pass the arguments that it was made with, or choose another `name`."
            )
        capacity, width = table.capacity or max_size, table.notes["width"] if ndim > 1 else 1
    return Ring.open(capacity, store=store, directory=directory, name=name, width=width, shared=True)


def mismatch(table: TableHandle, max_size: int, ndim: int) -> str | None:
    """Says why the table isn't that of such a storage."""
    notes = table.notes or {}
    if not notes.get("shared"):
        return "it wasn't made by a Storage."
    has_ndim = 1 + len(notes.get("envs", ()))
    # Until it has had a step, the next write gives it a shape.
    if ndim > 1 and "form" not in notes:
        return None
    if (table.capacity, has_ndim) != (_rows(max_size, notes["width"]) * notes["width"], ndim):
        wanted = f"max_size {max_size} and ndim {ndim}"
        return f"expected a Storage with {wanted}, got one of {table.capacity} and {has_ndim}."
    return None


def _rows(max_size: int, width: int) -> int:
    return -(-max_size // width)
