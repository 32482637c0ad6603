"""Checks a process's steps, and gives each of its streams a shard."""

import itertools
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepwell._errors import UsageError
from stepwell._schema import names, schema
from stepwell._schema.convert import Array
from stepwell._schema.field import fixed_size, item_size
from stepwell._tables.adding import warn_of_idle_names
from stepwell.integrations.ray._ids import Ids, add_piece
from stepwell.integrations.ray._messages import CUT, END
from stepwell.integrations.ray._outbox import Outbox
from stepwell.integrations.ray._shards import Shards

Key = int | bytes

# A write's size, and that of one for each shard that the writer uses.
_WRITE_BYTES, _ALL_WRITES_BYTES = 4 << 20, 16 << 20


@dataclass(slots=True)
class _Stream:
    number: int  # never used again once it is cut
    turn: int  # picks its shard
    shard: int
    has_grown: bool = False  # since `end_episode`


class Writer:
    """`fields` is None until the shards have agreed on them."""

    def __init__(self, shards: Shards, alpha: float | None, declared: str, fields: str | None) -> None:
        self._shards, self._alpha, self.declared = shards, alpha, schema.from_text(declared)
        self.fields = schema.from_text(fields) if fields else None
        self.outbox: Outbox | None = None
        self._streams: dict[Key, _Stream] = {}
        self._numbers, self._turns = itertools.count(), itertools.count()
        self._flags: list[int] = []
        self._comebacks, self._lock = 0, threading.RLock()

    def known_fields(self) -> schema.Fields | None:
        if self.fields is None and (text := next(filter(None, self._ask_fields()), None)):
            self.fields = schema.from_text(text)
        return self.fields

    def add(self, step: Any, key: Key, priority: float | None) -> Ids:
        with self._lock:
            outbox, columns = self._clean(step, False, {})
            columns = tuple(column if isinstance(column, list) else column[None] for column in columns)
            given = None if priority is None else np.array([priority])
            return self._run(Ids((), outbox.settle), outbox, key, columns, self._priorities(given, 1))

    def extend(self, steps: Any, key: Key, given: Array | None) -> Ids:
        with self._lock:
            outbox, columns = self._clean(steps, True, {"priorities": given})
            count = len(columns[0])
            return self._run(Ids((count,), outbox.settle), outbox, key, columns, self._priorities(given, count))

    def add_batch(self, steps: Any, keys: list[Key] | None, mask: Array | None, given: Array | None) -> Ids:
        with self._lock:
            outbox, columns = self._clean(steps, True, {"streams": keys, "mask": mask, "priorities": given})
            count = len(columns[0])
            keys = list(range(count)) if keys is None else keys
            rows = list(range(count)) if mask is None else np.flatnonzero(mask).tolist()
            if len({keys[row] for row in rows}) < len(rows):
                raise UsageError(f"{self._shards.where}: a row repeats a stream. Use `extend` for steps of one stream.")
            given = given if given is None or mask is None else given * mask
            ids, priorities = Ids((count,), outbox.settle), self._priorities(given, len(rows) and count)
            self._across(ids, outbox, keys, columns, priorities, rows)
            if named := [row for row in rows if not _lasts(keys[row])]:
                for row in np.array(named)[self._finishing(columns)[named]].tolist():
                    self.end(keys[row], cut=True)
            return ids

    def end(self, key: Key, cut: bool) -> None:
        with self._lock:
            if not self.outbox or not (stream := self._streams.get(key)):
                return
            if stream.has_grown and not cut:
                self.outbox.end(stream.shard, END, stream.number)
            stream.has_grown = False
            if cut or not _lasts(key):
                self.outbox.end(stream.shard, CUT, stream.number)
                del self._streams[key]

    def leave(self) -> None:
        if self.outbox:
            self.outbox.leave()

    def _clean(self, steps: Any, batched: bool, per_row: dict[str, Any]) -> tuple[Outbox, tuple[Any, ...]]:
        """Refuses bad steps here, before any is on its way."""
        where = self._shards.where
        flat = names.flatten(steps, where)
        fields = self.known_fields() or schema.infer(flat, self.declared, batched, where)
        columns = schema.clean(flat, fields, batched, where)
        for name, items in per_row.items():
            if items is not None and len(items) != len(columns[0]):
                raise UsageError(f"{where}: got {len(columns[0])} steps, but {len(items)} items in `{name}`.")
        if self.fields is None:
            self._agree(fields)
            return self._clean(steps, batched, per_row)
        self.outbox = self.outbox or self._start(self.fields)
        self._shards.report()
        self.outbox.check()
        self._shards.down()
        if self._comebacks != self._shards.comebacks:
            self._return_home()
        return self.outbox, columns

    def _ask_fields(self) -> list[str | None]:
        return [description[3] for description in self._shards.ask_all("describe").values()]

    def _agree(self, fields: schema.Fields) -> None:
        """Of two writers that begin at once, the first shard picks one."""
        warn_of_idle_names(fields, self._shards.where)
        (text,) = self._shards.insist("agree", lambda live: {live[0]: (schema.to_text(fields),)}).values()
        self._shards.ask_all("agree", text)
        self.fields = schema.from_text(text)

    def _start(self, fields: schema.Fields) -> Outbox:
        """Writers take turns, so that those with one stream don't all pick the same shard."""
        homes = self._homes()
        for ticket in self._shards.ask("ticket", {self._choose(0): ()}).values():
            self._turns = itertools.count(ticket)
        self._flags = [
            index
            for index, (name, field) in enumerate(fields.items())
            if name in ("terminated", "truncated") and fixed_size(field) == item_size(field) and field.dtype.kind != "c"
        ]
        return Outbox(self._shards, fields, min(_WRITE_BYTES, _ALL_WRITES_BYTES // len(homes)))

    def _priorities(self, given: Array | None, count: int) -> Array | None:
        if self._alpha is None or not count:
            return None
        shards = self._shards
        if given is None:
            return np.full(count, -shards.note_priority(shards.top_priority or 1.0))
        shards.note_priority(given.max())
        return given

    def _run(self, ids: Ids, outbox: Outbox, key: Key, columns: tuple[Any, ...], priorities: Array | None) -> Ids:
        """A named stream is a new one after each episode."""
        count, start = len(columns[0]), 0
        ends = [] if _lasts(key) else (np.flatnonzero(self._finishing(columns)) + 1).tolist()
        for index, stop in enumerate([*ends, count]):
            while start < stop:
                stream = self._route(key)
                if piece := outbox.put(stream.shard, stream.number, columns, priorities, range(start, stop)):
                    add_piece(ids, piece)
                    start = piece[0].stop
            if index < len(ends):
                self.end(key, cut=True)
        return ids

    def _across(
        self, ids: Ids, outbox: Outbox, keys: list[Key], columns: Any, priorities: Array | None, rows: list[int]
    ) -> None:
        while rows:
            by_shard: dict[int, tuple[list[int], list[int]]] = {}
            for row in rows:
                stream = self._route(keys[row])
                own, numbers = by_shard.setdefault(stream.shard, ([], []))
                own.append(row)
                numbers.append(stream.number)
            rows = []
            for shard, (own, numbers) in by_shard.items():
                if piece := outbox.put(shard, numbers, columns, priorities, own):
                    add_piece(ids, piece)
                rows += own[len(piece[0]) if piece else 0 :]

    def _finishing(self, columns: tuple[Any, ...]) -> Array:
        flags = [columns[index].reshape(-1) != 0 for index in self._flags]
        return np.logical_or.reduce([np.zeros(len(columns[0]), bool), *flags])  # type: ignore[no-any-return]

    def _route(self, key: Key) -> _Stream:
        """A stream whose shard is down is cut, and goes on elsewhere."""
        stream = self._streams.get(key)
        if stream is None or self._shards.is_down(stream.shard):
            stream = self._move(key, stream.turn if stream else next(self._turns))
        stream.has_grown = True
        return stream

    def _move(self, key: Key, turn: int) -> _Stream:
        shard = self._choose(turn)
        self.end(key, cut=True)
        stream = self._streams[key] = _Stream(next(self._numbers), turn, shard)
        return stream

    def _homes(self) -> list[int]:
        return self._shards.nearby or list(range(len(self._shards)))

    def _choose(self, turn: int) -> int:
        homes = self._homes()
        if not self._shards.is_down(home := homes[turn % len(homes)]):
            return home
        live = self._shards.live()
        others = [shard for shard in homes if shard in live] or live
        return others[turn // len(homes) % len(others)]

    def _return_home(self) -> None:
        """Otherwise a shard that is back would keep its old steps for ever."""
        self._comebacks, homes = self._shards.comebacks, self._homes()
        for key, stream in list(self._streams.items()):
            if stream.shard != (home := homes[stream.turn % len(homes)]) and not self._shards.is_down(home):
                self._move(key, stream.turn)


def _lasts(key: Key) -> bool:
    return isinstance(key, int) or key.startswith(b"L")
