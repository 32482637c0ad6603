"""What every export needs: a table that holds still, read in pieces."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from stepwell._api import store
from stepwell._api.handles import handle_of
from stepwell._api.table import Table
from stepwell._tables import usage

# Is told the share of the work that is done, from 0 to 1.
Progress = Callable[[float], object]


def steps_at_once(table: Table) -> int:
    return usage.steps_at_once(handle_of(table))


@contextlib.contextmanager
def held_still(table: Table, scratch: Path) -> Iterator[Table]:
    """A writer would evict the oldest steps before they are read, so a ring in use is read from a snapshot."""
    holder = handle_of(table).store
    if table.capacity is None or holder.is_alone():
        yield table
        return
    with tempfile.TemporaryDirectory(prefix=".stepwell-", dir=scratch) as folder:
        store.store_of(table).snapshot(Path(folder, "copy"), tables=[table.name])
        with store.open(Path(folder, "copy"), ram=holder.ram, readonly=True) as copy:
            yield copy.tables[table.name]
