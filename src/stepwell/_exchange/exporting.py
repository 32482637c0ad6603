"""What every export needs: a table that holds still, read in pieces."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from stepwell._api import store
from stepwell._api.handles import handle_of
from stepwell._api.view import StepsOfTable, View, rule_of, table_of
from stepwell._tables import usage

# Is told the share of the work that is done, from 0 to 1.
Progress = Callable[[float], object]


def steps_at_once(table: StepsOfTable) -> int:
    return usage.steps_at_once(handle_of(table))


@contextlib.contextmanager
def held_still(source: StepsOfTable, scratch: Path) -> Iterator[StepsOfTable]:
    """A writer would evict the oldest steps before they are read, so a ring in use is read from a snapshot."""
    table, holder = table_of(source), handle_of(source).store
    if table.capacity is None or holder.is_alone():
        yield source
        return
    with tempfile.TemporaryDirectory(prefix=".stepwell-", dir=scratch) as folder:
        store.store_of(table).snapshot(Path(folder, "copy"), tables=[table.name])
        with store.open(Path(folder, "copy"), ram=holder.ram, readonly=True) as copy:
            yield (
                View(copy.tables[table.name], rule_of(source)) if isinstance(source, View) else copy.tables[table.name]
            )
