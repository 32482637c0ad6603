"""One shard: a store with one table. It runs as an actor, one call at a time, and any call may come twice."""

import errno
import itertools
import math
import os
import sqlite3
import time
import warnings
from typing import Any

import numpy as np

import stepwell
from stepwell._api.handles import handle_of
from stepwell._errors import FieldError, FileError, os_errors
from stepwell._schema import arguments, names, schema
from stepwell._schema.convert import Array
from stepwell._tables import tallies
from stepwell._tables.usage import StoreUsage
from stepwell.integrations.ray import _messages, _wire
from stepwell.integrations.ray._messages import ACROSS, CUT, END, RUN, Drawn, Query, Reply, Settings, Write
from stepwell.integrations.ray._receipts import Receipts

STORE, RECEIPTS = "store", "receipts.sqlite"
_ATTRIBUTES = ("ids", "episode", "t", "discount", "mask", "is_first", "is_last")
# Seconds that the shard's previous process may take to go.
_HANDOVER_SECONDS = 10
# As in native/select/sum_tree.hpp.
_LOG_LEAST_MASS = math.log(1e-300)


class Shard:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._is_open = settings, False
        self._top_priority, self._tickets, self._packer = 0.0, itertools.count(), _wire.Packer()
        # For each writer, the least recently heard first: when that was, and its streams.
        self._writers: dict[str, tuple[float, set[int]]] = {}

    def serve(self, call: str, top_priority: float, *args: Any) -> Reply:
        """Opens the store at the first call, so that an error reaches a caller and the next call tries again."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                if not self._is_open:
                    self._open()
                self._expire()
                value = getattr(self, call)(*args)
            except sqlite3.Error as error:
                busy = "locked" in str(error)
                advice = "Another ShardedTable has this shard open. Close it, or use its handle." if busy else ""
                message = f"can't keep the receipts in {self._settings.folder!r}: {error}. {advice}"
                raise FileError(message.strip(), errno.EBUSY if busy else errno.EIO) from None
        self._top_priority = max(self._top_priority, top_priority, self._handle.top_priority())
        return Reply(value, self._top_priority, self._handle.span()[1], [str(warning.message) for warning in caught])

    def close(self) -> None:
        """For good: a late call is refused."""
        if self._is_open:
            self._store.close()
            self._receipts.close()

    def describe(self) -> tuple[int | None, float | None, str, str | None]:
        return self._table.capacity, self._table.alpha, *self._handle.field_texts()

    def ticket(self) -> int:
        return next(self._tickets)

    def agree(self, fields: str) -> str:
        """Fixes the fields, unless they are. Returns those that hold."""
        if not self._handle.field_texts()[1]:
            self._handle.fix_fields(schema.from_text(fields))
        return str(self._handle.field_texts()[1])

    def write(self, message: Write) -> list[tuple[int, int]]:
        """Adds the rows that it doesn't have yet. Returns the ranges of all the rows' ids."""
        if (fields := self.agree(message.fields)) != message.fields:
            raise FieldError(f"the shard in {self._settings.folder!r} has the fields {fields}, not {message.fields}.")
        first = self._table.ids.stop
        if (spans := self._receipts.begin(message.writer, message.number, first)) is None:
            return []
        streams = self._writers.pop(message.writer, (0, set()))[1]
        self._writers[message.writer] = time.monotonic(), streams
        self._apply(message, sum(stop - start for start, stop in spans), streams)
        if not streams:
            del self._writers[message.writer]
        return [*spans, (first, self._table.ids.stop)]

    def draw(self, query: Query, count: int, far: bool) -> Drawn:
        """`far`: the client is on another node."""
        table, window = self._table, query.window
        sampler = self._handle.sampler(query.anchors)
        if not (mass := sampler.mass()):
            return Drawn(0, {}, {}, str(sampler.nothing_to_draw()))
        if not count:
            return Drawn(mass, {}, {})
        if window:
            options = window._asdict()
            options["pad"] = "edge" if options.pop("edge") else window.pad
            batch = table.sample_sequences(
                count, **options, first_only=query.first_only, fields=query.fields, seed=query.seed
            )
        else:
            offsets = None if query.offsets is None else dict(query.offsets)
            batch = table.sample(
                count, n_step=query.n_step, gamma=query.gamma, fields=query.fields, offsets=offsets, seed=query.seed
            )
        attributes = {name: value for name in _ATTRIBUTES if (value := getattr(batch, name)) is not None}
        attributes |= {_messages.IS_PAD + name: mask for name, mask in (batch.is_pad or {}).items()}
        if table.alpha is not None:
            attributes["log_mass"] = np.maximum(table.alpha * np.log(table.priorities(batch)), _LOG_LEAST_MASS)
        columns = names.flatten(batch, "the batch")
        return Drawn(mass, self._packer.pack(columns, table.fields) if far else columns, attributes)

    def set_priorities(self, ids: Array, priorities: Array) -> int:
        return self._table.set_priorities(self._still_issued(ids), priorities)

    def update(self, ids: Array, columns: dict[str, Array]) -> int:
        return self._table.update(self._still_issued(ids), columns)

    def length(self) -> int:
        return len(self._table)

    def add_to_tally(self, name: bytes, count: int, limit: int, start: int) -> int:
        return tallies.add_within(self._handle, name, count, limit, start)

    def usage(self) -> StoreUsage:
        return self._store.usage()

    def flush(self) -> None:
        self._store.flush()

    def _open(self) -> None:
        name, folder, ram, disk, capacity, alpha, declared, seed = self._settings
        with os_errors("make the folder", folder := os.path.expanduser(folder)):
            os.makedirs(folder, exist_ok=True)
        receipts = Receipts(os.path.join(folder, RECEIPTS), _HANDOVER_SECONDS)
        store = stepwell.open(os.path.join(folder, STORE), ram=ram, disk=disk, seed=seed)
        table = store.table(name, capacity=capacity, fields=schema.from_text(declared), alpha=alpha)
        receipts.recover(table.ids.stop)
        self._handle = handle_of(table)
        self._top_priority = self._handle.top_priority()
        self._receipts, self._store, self._table, self._is_open = receipts, store, table, True

    def _apply(self, message: Write, done: int, streams: set[int]) -> None:
        start = 0
        count = message.operations[-1][2] if message.operations else 0
        framed = {name: column for name, column in message.columns.items() if isinstance(column, _wire.Framed)}
        columns: dict[str, Any] = message.columns | _wire.unpack([(framed, np.arange(count))], count)
        if (priorities := message.priorities) is not None:
            priorities = np.where(priorities < 0, np.maximum(-priorities, self._top_priority), priorities)
        for kind, numbers, stop in message.operations:
            rows = slice(max(start, done), stop)
            if kind in (RUN, ACROSS) and stop > done:
                streams.update(own := numbers[rows.start - start :] if kind == ACROSS else [numbers])
                keys = [_key(message.writer, number) for number in own]
                steps = tuple(column[rows] for column in columns.values())
                self._add(steps, keys, kind == RUN, None if priorities is None else priorities[rows])
            elif kind == END and stop >= done:
                self._handle.end(_key(message.writer, numbers), cut=False)
            elif kind == CUT:
                self._handle.end(_key(message.writer, numbers), cut=True)
                streams.discard(numbers)
            start = stop

    def _add(self, steps: tuple[Any, ...], keys: list[Any], in_turns: bool, priorities: Array | None) -> None:
        """The client has cleaned the columns."""
        if not self._handle.add_columns(steps, keys, in_turns, priorities):
            raise FieldError(f"the shard in {self._settings.folder!r} got columns that don't fit its fields.")

    def _expire(self) -> None:
        """A dead writer's episodes never continue, so their last windows needn't wait."""
        while self._writers:
            writer, (heard, streams) = next(iter(self._writers.items()))
            if time.monotonic() - heard < _messages.LEASE:
                return
            for number in streams:
                self._handle.end(_key(writer, number), cut=True)
            del self._writers[writer]

    def _still_issued(self, ids: Array) -> Array:
        """A power loss may have taken steps that a client has seen."""
        return np.where(ids < self._table.ids.stop, ids, -1)


def _key(writer: str, number: int) -> int | bytes:
    return arguments.stream(arguments.OwnStream(f"{writer} {number}"))
