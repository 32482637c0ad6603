"""Copies a store's live bytes into a new one."""

import contextlib
import dataclasses
import errno
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable
from pathlib import Path

from stepwell._engine import encoded
from stepwell._engine.catalog import Catalog, Entry
from stepwell._engine.engine import Engine
from stepwell._engine.files import Files
from stepwell._engine.journal import write_first_generation
from stepwell._engine.open_table import OpenTable
from stepwell._engine.space import Extents
from stepwell._errors import AlreadyExists, os_errors
from stepwell._os import atomic, processes
from stepwell._os.guards import Finally
from stepwell._os.syncing import sync_folder

_PARTIAL = re.compile(r"\.stepwell-(\d+)-(\d{1,9})-[0-9a-f]{8}\.partial")
_DAY = 86_400


class Snapshot:
    """Built under another name beside its path, and renamed once it is durable."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._refuse_existing()
        folder = os.path.dirname(path)
        _remove_abandoned(folder)
        self._files = Files(os.path.join(folder, f".stepwell-{_host()}-{os.getpid()}-{os.urandom(4).hex()}.partial"))
        self._catalog = Catalog()

    def take(self, engine: Engine, select: Callable[[], list[int]], sampler: Callable[[], object]) -> None:
        """`select()` gives the ids of the tables to copy, and `sampler()` the random state. Both run under the lock."""
        path = Path(self._path)
        with os_errors("create", self._path):
            with atomic.draft_of(path, os.path.basename(self._files.path)):
                with Finally(self._files.abandon):
                    self._files.open(resume=False, salvage=False, start=lambda: self._copy(engine, select, sampler))
                    self._files.keep()
                self._refuse_existing()
            try:
                sync_folder(path.parent)
            except BaseException:
                atomic.remove(path)
                raise

    def _refuse_existing(self) -> None:
        if os.path.lexists(self._path):
            raise AlreadyExists(f"can't make a snapshot at {self._path!r}: it exists. Choose a new path.", errno.EEXIST)

    def _copy(self, engine: Engine, select: Callable[[], list[int]], sampler: Callable[[], object]) -> None:
        catalog = self._catalog
        with engine.locked:
            for table_id, source in enumerate(select()):
                catalog.entries[table_id] = self._copy_table(engine.table(source))
            catalog.settings = dataclasses.replace(
                engine.catalog.settings,
                dirty=False,
                length=catalog.space.length,
                flushes=engine.catalog.settings.flushes + 1,
                sampler=sampler(),
                features=engine.catalog.settings.features or [],
            )
        write_first_generation(self._files, catalog)

    def _copy_table(self, table: OpenTable) -> Entry:
        description = encoded.describe(table)
        entry, space = Entry(table.entry.name, table.entry.uid), self._catalog.space
        entry.set(description.values | {"owner": None})
        offset = space.length
        for tape, start, size in description.tapes:
            entry.tapes[tape] = Extents((start, space.length, size) if size else (start,))
            space.length += size
        for chunk in encoded.read(table, description):
            self._files.write(self._files.data, offset, chunk)
            offset += len(chunk)
        return entry


def _host() -> int:
    """Names the processes among which a pid means the same."""
    return zlib.crc32(f"{processes.boot()} {processes.this_process()[0]}".encode())


def _remove_abandoned(folder: str) -> None:
    """Removes what killed snapshots have left. One from another host may still be running, so it gets a day."""
    with contextlib.suppress(OSError):
        for match in filter(None, map(_PARTIAL.fullmatch, os.listdir(folder))):
            path, pid = os.path.join(folder, match[0]), int(match[2])
            ended = int(match[1]) == _host() and processes.has_ended([processes.this_process()[0], pid])
            if ended or os.path.getmtime(path) < time.time() - _DAY:
                shutil.rmtree(path)
