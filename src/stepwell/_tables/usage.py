"""What `usage()` returns."""

from dataclasses import dataclass

from stepwell._api.episodes import Episodes
from stepwell._engine.layout import Tape
from stepwell._engine.open_table import OpenTable
from stepwell._pickles import pickled_as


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


def of_table(backing: OpenTable) -> Usage:
    """Under the lock."""
    first, next_id = backing.native.span()
    layout = backing.layout
    raw = (next_id - first) * layout.step_bytes
    if layout.ragged_total and first < next_id:
        raw += backing.head().ragged - backing.number(Tape.ROWS, first * layout.width + layout.ragged_total)
    return Usage(next_id - first, Episodes.count_of(backing), raw, backing.entry.size)
