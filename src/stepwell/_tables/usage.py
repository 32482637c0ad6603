"""How much tables and stores hold, and where its bytes go."""

from dataclasses import dataclass
from typing import NamedTuple

from stepwell._engine.layout import ROW_HEADER, Tape
from stepwell._engine.open_table import OpenTable
from stepwell._pickles import pickled_as
from stepwell._read import subsets
from stepwell._read.request import ALL_STEPS
from stepwell._tables import episodes
from stepwell._tables.store_handle import StoreHandle
from stepwell._tables.table_handle import TableHandle

LEAST_ROW_BYTES = ROW_HEADER


@pickled_as("Usage")
@dataclass(frozen=True)
class Usage:
    steps: int
    episodes: int  # that have a live step
    raw_bytes: int  # of the live steps, as they were added
    disk_bytes: int


@pickled_as("StoreUsage")
@dataclass(frozen=True)
class StoreUsage(Usage):
    ram_bytes: int  # an estimate of what the store adds to this process's RSS
    ram_budget: int
    disk_budget: int


class Space(NamedTuple):
    """Where a table's bytes go."""

    fixed: dict[str, int]  # what each field takes in each step's row or versions
    on_blobs: list[str]  # the fields that share the blob tape, without their successors
    blob_bytes: int
    pairs: dict[str, str]  # each X whose next_X can have the same bytes
    row_bytes: int  # what each step takes besides its blobs, at the least


def of_store(store: StoreHandle) -> StoreUsage:
    engine = store._open()
    with engine.locked:
        parts = [_measure(engine.table(id)) for id, entry in engine.catalog.entries.items() if entry.tapes]
        return StoreUsage(
            steps=sum(part.steps for part in parts),
            episodes=sum(part.episodes for part in parts),
            raw_bytes=sum(part.raw_bytes for part in parts),
            disk_bytes=engine.files.disk_bytes(),
            ram_bytes=engine.budget.used,
            ram_budget=engine.budget.ram,
            disk_budget=engine.catalog.settings.disk,
        )


def of_table(handle: TableHandle) -> Usage:
    with handle.store.locked:
        return _measure(handle._open())


def space_of(handle: TableHandle) -> Space:
    with handle.store.locked:
        table = handle._open()
        layout, blob_bytes = table.layout, table.head().blob - table.entry.tape(Tape.BLOBS).start
    fixed = {name: layout.fixed_cost(name) for name in layout.fields}
    return Space(fixed, layout.on_blobs, blob_bytes, layout.pairs, layout.width)


def steps_at_once(handle: TableHandle) -> int:
    """How many steps a long job may hold at a time."""
    with handle.store.locked:
        table = handle._open()
        step_bytes = _raw_bytes(table) // max(1, table.size())
    # A step also brings its id, its episode and its place, and Python objects for its ragged values.
    return max(1, handle.store.piece_bytes // (step_bytes + 256))


def _measure(table: OpenTable) -> Usage:
    """Under the lock."""
    steps = subsets.count(table, ALL_STEPS)
    return Usage(steps, episodes.count(table), _raw_bytes(table) * steps // max(1, table.size()), table.entry.size)


def _raw_bytes(table: OpenTable) -> int:
    first, next_id = table.native.span()
    layout = table.layout
    raw = (next_id - first) * layout.step_bytes
    if layout.ragged_total and first < next_id:
        raw += table.head().ragged - table.number(Tape.ROWS, first * layout.width + layout.ragged_total)
    return raw
