"""Builds a table that appears whole or not at all."""

import contextlib
import errno
import os
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from stepwell._api.store import Store, _clean_name
from stepwell._api.table import Table
from stepwell._engine import tables
from stepwell._engine.engine import Engine
from stepwell._errors import AlreadyExists, UsageError
from stepwell._exchange.exporting import Progress
from stepwell._exchange.places import ENDS_STREAM, FINISHES_EPISODE, Places
from stepwell._os.processes import has_ended, this_process
from stepwell._schema import arguments, schema
from stepwell._schema.convert import Array

_UNFINISHED = "unfinished import "
_MAX_T = 2**39


class Source(Protocol):
    """A file or a dataset that has been opened."""

    name: str

    def add_to(self, store: Store, name: str, progress: Progress) -> None: ...


class Importer:
    """Adds steps in their order, each to its own stream. It never evicts to make room."""

    def __init__(self, table: Table, where: str) -> None:
        self._table, self._backing, self._where = table, table._backing, where
        self._running: set[int] = set()

    def add(self, steps: Mapping[str, Any], places: Places, priorities: Any = None) -> None:
        backing, fields = self._backing, self._table.fields
        columns = schema.clean(steps, fields, True, self._where)
        if not 0 <= places.t.min() <= places.t.max() < _MAX_T:
            raise UsageError(f"{self._where}: a step's place in its episode is out of range.")
        if priorities is not None:
            priorities = arguments.priorities(priorities, backing.entry.alpha, self._where)
        if not backing.layout.fields:
            tables.fix_fields(backing, backing.entry.declared, fields)
            backing.native.span()
        streams, ts, ends = places.stream.tolist(), places.t.tolist(), places.end.tolist()
        start = 0
        while start < len(streams):
            stop = self._run_end(start, streams, ts, ends)
            self._write(slice(start, stop), columns, priorities, streams[start:stop], ts[start])
            for stream, end in zip(streams[start:stop], ends[start:stop], strict=True):
                if end:
                    self._end(stream, end)
            start = stop

    def cut_all(self) -> None:
        for stream in list(self._running):
            self._end(stream, ENDS_STREAM)

    def _run_end(self, start: int, streams: list[int], ts: list[int], ends: list[int]) -> int:
        """One call takes steps of one stream, or steps that are all of different streams."""
        stop, seen = start + 1, {streams[start]}
        while stop < len(streams) and streams[stop] == streams[start] and not ends[stop - 1]:
            stop += 1
        if stop == start + 1 and streams[start] in self._running:
            while stop < len(streams) and streams[stop] not in seen and streams[stop] in self._running:
                seen.add(streams[stop])
                stop += 1
        return stop

    def _write(self, rows: slice, columns: tuple[Any, ...], priorities: Array | None, streams: Any, t: int) -> None:
        one, first_t = streams[0] == streams[-1], 0 if streams[0] in self._running else t
        self._running.add(streams[0])
        values, keys = tuple(column[rows] for column in columns), streams[:1] if one else streams
        self._backing.native.add_many(
            values, keys, one, None, None if priorities is None else priorities[rows], False, first_t=first_t
        )

    def _end(self, stream: int, end: int) -> None:
        if end & FINISHES_EPISODE:
            self._backing.native.end(stream, cut=False)
        if end & ENDS_STREAM:
            self._backing.native.end(stream, cut=True)
            self._running.remove(stream)


@contextlib.contextmanager
def new_table(
    store: Store, name: str, fields: schema.Fields, where: str, capacity: int | None = None, alpha: float | None = None
) -> Iterator[Importer]:
    """The table takes its name once all of it is durable. What a killed import leaves, the next one removes."""
    if not store._writable:
        raise store._refusal()
    engine, name, declared = store._engine, _clean_name(name), schema.declare(fields, where)
    interim = _UNFINISHED + os.urandom(4).hex()
    with engine.changing:
        _refuse_taken(engine, name)
        _drop_abandoned(engine)
        table_id = tables.create(engine, interim, capacity, declared, alpha, owner=this_process())
    try:
        importer = Importer(store.tables[interim], where)
        yield importer
        importer.cut_all()
        store.flush()
        with engine.changing:
            _refuse_taken(engine, name)
            engine.journal.commit(["rename", table_id, name], ["set", table_id, {"owner": None}], urgent=True)
    finally:
        if interim in store.tables:
            store.drop(interim)
    store.flush()


def _refuse_taken(engine: Engine, name: str) -> None:
    if name in engine.catalog.ids_by_name:
        message = f"store {engine.files.path!r} has a table {name!r} already. Import under another name."
        raise AlreadyExists(message, errno.EEXIST)


def _drop_abandoned(engine: Engine) -> None:
    for table_id, entry in list(engine.catalog.entries.items()):
        theirs = entry.name.startswith(_UNFINISHED) and entry.owner != this_process()
        if theirs and entry.owner and (engine.session.alone() or has_ended(entry.owner)):
            tables.drop(engine, table_id)
