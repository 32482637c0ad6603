"""What every export needs: a table that holds still, read in pieces."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from stepwell._api import episodes, store
from stepwell._api.handles import handle_of
from stepwell._api.view import StepsOfTable, View, fixed_steps, rule_of, table_of
from stepwell._read.subsets import FixedSteps
from stepwell._tables import usage

# Is told the share of the work that is done, from 0 to 1.
Progress = Callable[[float], object]


def steps_at_once(table: StepsOfTable) -> int:
    return usage.steps_at_once(handle_of(table))


def steps_of(source: StepsOfTable) -> FixedSteps:
    """Refuses an empty view, in words that say what it selects."""
    return fixed_steps(source, may_be_empty=not isinstance(source, View))


def episodes_of(source: StepsOfTable) -> Iterator[episodes.Episode]:
    """Unlike `source.episodes()`, it gives only what a view of the newest steps has of each."""
    first_id = int(fixed_steps(source).at(np.array([0]))[0]) if rule_of(source).newest else 0
    return (episodes.since(episode, first_id) for episode in source.episodes())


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
            copied = copy.tables[table.name]
            yield View(copied, rule_of(source)) if isinstance(source, View) else copied
