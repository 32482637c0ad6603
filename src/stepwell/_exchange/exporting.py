"""What every export needs: a table that holds still, read in pieces."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from stepwell._api import store
from stepwell._api.table import Table
from stepwell._errors import AlreadyExists, os_errors

# Is told the share of the work that is done, from 0 to 1.
Progress = Callable[[float], object]


def piece_bytes(holder: store.Store) -> int:
    return min(4 << 20, holder._engine.budget.ram // 64)


def steps_at_once(table: Table) -> int:
    usage = table.usage()
    # A step also brings its id, its episode and its place, and Python objects for its ragged values.
    return max(1, piece_bytes(table._store) // (usage.raw_bytes // max(1, usage.steps) + 256))


@contextlib.contextmanager
def held_still(table: Table, scratch: Path) -> Iterator[Table]:
    """A writer would evict the oldest steps before they are read, so a ring in use is read from a snapshot."""
    engine = table._open().engine
    if table.capacity is None or engine.session.alone():
        yield table
        return
    with tempfile.TemporaryDirectory(prefix=".stepwell-", dir=scratch) as folder:
        table._store.snapshot(Path(folder, "copy"), tables=[table.name])
        with store.open(Path(folder, "copy"), ram=engine.budget.ram, readonly=True) as copy:
            yield copy.tables[table.name]


@contextlib.contextmanager
def whole_file(path: Path, *, replace: bool) -> Iterator[BinaryIO]:
    """A file that appears complete or not at all."""
    if not replace and os.path.lexists(path):
        raise AlreadyExists(f"{str(path)!r} exists already. Remove it, or choose another name.", errno.EEXIST)
    partial = path.parent / f".stepwell-{os.urandom(6).hex()}"
    with os_errors("write", str(path)), partial.open("xb") as file:
        try:
            yield file
            file.flush()
            os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
