"""Seeded calls on a store that has one writer. They are planned first, so that a parent knows what its child did."""

import itertools
from dataclasses import dataclass, field

import numpy as np
from crashes import payloads
from crashes.payloads import STREAM, TABLES

import stepwell

# Small enough to wrap every few dozen calls.
DISK = 600_000
# The first step of a table has this priority and no later one has more, so it is what "the largest" means.
TOP_PRIORITY = 100.0
ADDS = ("add", "add_batch", "extend")
_KEYS = (0, 1, 2, "agent")
_ODDS = {
    "add": 8, "add_batch": 4, "extend": 7, "end_episode": 2, "update": 3, "set_priorities": 3,
    "flush": 1.5, "discard": 0.5, "create": 0.5, "drop": 0.5, "reopen": 0.4,
}  # fmt: skip
_runs = itertools.count(1)


@dataclass
class Call:
    kind: str
    table: str = ""
    ids: list = field(default_factory=list)
    tags: list = field(default_factory=list)
    priorities: list | None = None
    version: int = 0
    stream: object = None
    values: dict | None = None

    def __repr__(self):
        return f"{self.kind} {self.table} {self.ids[:1]}+{len(self.ids)}"


class Planner:
    def __init__(self, rng, ledger):
        self._rng, self._run = rng, next(_runs)
        self._tags = {name: dict(book.tags) for name, book in ledger.books.items()}
        self._next = {name: book.next for name, book in ledger.books.items()}
        self._last = {}  # the newest id, by table and stream

    def plan(self, kind=None, table=None, count=None):
        rng = self._rng
        kind = kind or rng.choices(list(_ODDS), list(_ODDS.values()))[0]
        choices = {"update": ["state"], "set_priorities": ["state", "vectors"]}.get(kind, list(TABLES))
        name = table or rng.choice(choices)
        if kind in ADDS:
            return self._add(kind, name, count or rng.choice((3, 10, 25, 25, 110)))
        if kind in ("update", "set_priorities"):
            recent = range(max(0, self._next[name] - TABLES[name]["capacity"] - 5), self._next[name])
            ids = rng.sample(recent, min(len(recent), count or rng.choice((1, 5, 40))))
            call = Call(kind, name, ids, [self._tags[name].get(id, 0) for id in ids], version=rng.randrange(1, 10**6))
            call.values = payloads.mutable(np.array(call.tags, np.int64), call.version)
            call.priorities = self._priorities(ids) if kind == "set_priorities" else None
            return call
        if kind == "end_episode":
            last = self._last.get((name, stream := rng.randrange(4)))
            return Call(kind, name, [] if last is None else [last], stream=_KEYS[stream])
        if kind == "discard":
            return Call(kind, name, [max(0, self._next[name] - rng.choice((0, 20, 50)))])
        if kind == "reopen":
            self._run, self._last = next(_runs), {}
        return Call(kind, values=payloads.steps("text", range(60)) if kind == "create" else None)

    def rewind(self, name, stop):
        """A failed call has added only the ids below `stop`."""
        tags, self._next[name] = self._tags[name], stop
        for stream in range(4):
            own = [id for id, tag in tags.items() if id < stop and tag // STREAM == self._run * 4 + stream]
            self._last[name, stream] = max(own, default=None)
        self._tags[name] = {id: tag for id, tag in tags.items() if id < stop}

    def _add(self, kind, name, count):
        stream = self._rng.randrange(4)
        call = Call(kind, name, stream=_KEYS[stream])
        for one in {"add": [stream], "add_batch": [0, 1, 2], "extend": [stream] * count}[kind]:
            id, last = self._next[name], self._last.get((name, one))
            self._tags[name][id] = (self._run * 4 + one) * STREAM if last is None else self._tags[name][last] + 1
            self._next[name], self._last[name, one] = id + 1, id
            call.ids.append(id)
            call.tags.append(self._tags[name][id])
        call.values = payloads.step(name, call.tags[0]) if kind == "add" else payloads.steps(name, call.tags)
        call.priorities = self._priorities(call.ids) if "alpha" in TABLES[name] else None
        return call

    def _priorities(self, ids):
        return [self._rng.choice((0, 1, 1, 1)) * self._rng.uniform(0.1, 9) if id else TOP_PRIORITY for id in ids]


class Writer:
    """Makes the calls."""

    def __init__(self, path, ram, disk=DISK):
        self._options = {"path": path, "ram": ram, "disk": disk, "seed": 0}
        self.store, self.tables = None, {}

    def open(self):
        self.store = stepwell.open(**self._options)
        self.tables = {name: self.store.table(name, **options) for name, options in TABLES.items()}
        return self

    def close(self):
        store, self.store = self.store, None
        if store:
            store.close()

    def make(self, call):
        table, priorities = self.tables.get(call.table), call.priorities
        match call.kind:
            case "add":
                id = table.add(call.values, stream=call.stream, priority=priorities and priorities[0])
                assert [id] == call.ids
            case "add_batch":
                assert table.add_batch(call.values, priorities=priorities).tolist() == call.ids
            case "extend":
                assert table.extend(call.values, stream=call.stream, priorities=priorities).tolist() == call.ids
            case "end_episode":
                table.end_episode(call.stream)
            case "update" if call.ids:
                table.update(call.ids, call.values)
            case "set_priorities" if call.ids:
                table.set_priorities(call.ids, priorities)
            case "discard":
                table.discard(before=call.ids[0])
            case "flush":
                self.store.flush()
            case "create" if "spare" not in self.store.tables:
                self.store.table("spare", fields=TABLES["text"]["fields"]).extend(call.values)
            case "drop" if "spare" in self.store.tables:
                self.store.drop("spare")
            case "reopen":
                self.close()
                self.open()


def fill(path, ram, rng, ledger, disk=DISK):
    """Makes a closed store whose rings have all wrapped."""
    writer, planner = Writer(path, ram, disk).open(), Planner(rng, ledger)
    for _ in range(8):
        for name in TABLES:
            for kind in ("extend", "add_batch", "end_episode", "add"):
                ledger.begin(call := planner.plan(kind, name, 45))
                writer.make(call)
                ledger.acknowledge(call)
    assert all(table.ids.start > 0 for table in writer.tables.values()) or disk != DISK
    writer.close()
    ledger.secure()
