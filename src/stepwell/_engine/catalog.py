"""What a store holds, as each process builds it by applying the journal's records.

A record is a list of operations, which take effect together or not at all. docs/format.md lists them.
"""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from stepwell import _native
from stepwell._engine.deletions import NO_DELETIONS, Deletions
from stepwell._engine.files import PAGE
from stepwell._engine.kinds import Stored
from stepwell._engine.kinds import check as check_kinds
from stepwell._engine.layout import Tape
from stepwell._engine.records import Record
from stepwell._engine.space import Extents, Space
from stepwell._schema import names, schema

NO_EXTENTS = Extents()
# The note of a table that has taken another's place.
LINEAGE = "lineage"
# A store names each later addition to its format that it uses, and a release that doesn't know one refuses it.
KNOWN_FEATURES: frozenset[str] = frozenset()


class UnknownFeature(Exception):
    pass


class Checkpoint(NamedTuple):
    """A table's head, as `native/io/heads.hpp` explains it. `summed` is -1 if the sum tree must be rebuilt."""

    next: int = 0
    blob: int = 0
    episodes: int = 0
    ragged: int = 0
    gap: int = 0
    top_priority: float = 0.0
    summed: int = 0
    labels: int = 0

    def dump(self) -> list[Any]:
        """Format 1 has no labels."""
        return list(self if self.labels else self[:-1])


class LabelSpan(NamedTuple):
    start: int = 0  # the address of the oldest record
    tidy_size: int = 0  # of the records, when they were last tidied


class Seal(NamedTuple):
    """No step from `id` on refers to a row below `row`, or to blob bytes below `blob`."""

    id: int = 0
    row: int = 0
    blob: int = 0


@dataclass(slots=True)
class Entry:
    """One table."""

    name: str
    uid: int
    capacity: int | None = None
    alpha: float | None = None
    declared: str = "[]"
    fields: str | None = None  # fixed by the first step
    first: int = 0  # no smaller id is live, whatever the capacity
    episode: int = 0  # no episode with a smaller id begins at `first` or later
    crashed: int = 0  # the ids below this have been through a recovery
    flushed: Checkpoint = field(default_factory=Checkpoint)
    salts: list[tuple[int, int]] = field(default_factory=list)  # from an id on, what its checksum starts from
    seals: list[Seal] = field(default_factory=lambda: [Seal()])  # the first one applies to `first`
    tapes: dict[int, Extents] = field(default_factory=dict)
    notes: dict[str, Any] | None = None  # any JSON, for the layers above
    owner: list[int] | None = None  # of a draft: the process that it goes away with
    kinds: Stored | None = None  # of the fixed fields, unless format 1 fixed them
    labels: LabelSpan = field(default_factory=LabelSpan)
    deleted: Deletions = NO_DELETIONS

    def tape(self, tape: int) -> Extents:
        return self.tapes.get(tape, NO_EXTENTS)

    @property
    def size(self) -> int:
        return sum(extents.size for extents in self.tapes.values())

    @property
    def lineage(self) -> int:
        """Its uid, or that of the first table whose place it has taken."""
        return int((self.notes or {}).get(LINEAGE, self.uid))

    @property
    def pinned(self) -> bool:
        """A table with notes loses steps only to its capacity, never to the disk budget."""
        return self.notes is not None

    @property
    def evictable(self) -> bool:
        return self.capacity is not None and not self.pinned

    def salted(self, id: int) -> list[tuple[int, int]]:
        """Its salts, with a new one from `id` on."""
        return [*(salt for salt in self.salts if salt[0] < id), (id, random_number(4))]

    def set(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            setattr(self, name, _ENTRY_TYPES[name](value))
        while len(self.seals) > 1 and self.seals[1].id <= self.first:
            del self.seals[0]
        while len(self.salts) > 1 and self.salts[1][0] <= self.first:
            del self.salts[0]
        self.deleted = self.deleted.without_evicted(self.first)
        if not self.seals or not self.salts:
            raise ValueError("a table has no seal or no salt")
        if self.kinds is not None and values.keys() & {"fields", "kinds"}:
            check_kinds(self.fields, self.kinds)

    def dump(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in _ENTRY_TYPES}
        values |= {"flushed": self.flushed.dump(), "deleted": self.deleted.dump() or None}
        values["labels"] = list(self.labels) if any(self.labels) else None
        values = _without_none(values, "kinds", "labels", "deleted")
        return values | {"tapes": [[tape, *extents.numbers] for tape, extents in self.tapes.items()]}


@dataclass(slots=True)
class Settings:
    """The store's own values."""

    disk: int = 0
    length: int = PAGE  # of the data file, at the last flush
    dirty: bool = False  # it has been opened for writing since it was last closed
    runs: int = 0  # how often that has happened
    flushes: int = 0
    sampler: Any = None  # of a snapshot: the random state that its first reader goes on from
    features: list[str] | None = None  # None in format 1


class Catalog:
    def __init__(self) -> None:
        self.settings = Settings()
        self.entries: dict[int, Entry] = {}  # by table id, in order of creation
        self.ids_by_name: dict[str, int] = {}
        self.id_count = 0
        self._vacant: dict[int, None] = {}  # the ids below `id_count` that no table has
        self.space = Space()

    def free_id(self) -> int:
        return next(reversed(self._vacant), self.id_count)

    def apply(self, record: Record) -> set[int]:
        """Returns the ids of the tables that changed. What doesn't make sense raises some built-in error."""
        for name, *arguments in record:
            _OPERATIONS[name](self, *arguments)
        return {operation[1] for operation in record if operation[0] not in ("store", "space", "settle")}

    def dump(self) -> Iterator[Record]:
        yield [["store", _without_none(dataclasses.asdict(self.settings), "features")]]
        entries = list(self.entries.items())
        for start in range(0, len(entries), 100):
            yield [["table", table_id, entry.dump()] for table_id, entry in entries[start : start + 100]]
        yield [["space", self.space.length]]

    def _store(self, values: dict[str, Any]) -> None:
        if unknown := set(values.get("features", ())) - KNOWN_FEATURES:
            raise UnknownFeature(min(map(str, unknown)))
        for name, value in values.items():
            setattr(self.settings, name, _SETTING_TYPES[name](value))

    def _space(self, length: int) -> None:
        used = (piece for entry in self.entries.values() for tape in entry.tapes.values() for piece in tape.pieces())
        self.space = Space(_number(length), used)

    def _settle(self) -> None:
        self.space.settle()

    def _table(self, table_id: int, values: dict[str, Any]) -> None:
        entry = Entry(values["name"], values["uid"])
        entry.set(values)
        if table_id in self.entries or entry.name in self.ids_by_name or _number(table_id) >= _native.MAX_TABLES:
            raise ValueError("a table is there twice")
        self.entries[table_id], self.ids_by_name[entry.name] = entry, table_id
        self._vacant |= dict.fromkeys(range(self.id_count, table_id))
        self._vacant.pop(table_id, None)
        self.id_count = max(self.id_count, table_id + 1)

    def _set(self, table_id: int, values: dict[str, Any]) -> None:
        if values.keys() & {"name", "tapes"}:
            raise ValueError("a table's name and tapes can't be set")
        self.entries[table_id].set(values)

    def _rename(self, table_id: int, name: str) -> None:
        if name in self.ids_by_name:
            raise ValueError("a table is there twice")
        entry = self.entries[table_id]
        del self.ids_by_name[entry.name]
        entry.name, self.ids_by_name[name] = _name(name), table_id

    def _seal(self, table_id: int, *seal: int) -> None:
        self.entries[table_id].seals.append(Seal(*map(_number, seal)))

    def _delete(self, table_id: int, runs: list[list[Any]]) -> None:
        self.entries[table_id].deleted |= Deletions.load(runs)

    def _grow(self, table_id: int, tape: int, offset: int, size: int) -> None:
        self.space.take(_number(offset), _number(size))
        self.entries[table_id].tapes.setdefault(Tape(tape).value, Extents()).grow(offset, size)

    def _keep(self, table_id: int, tape: int, start: int, end: int) -> None:
        extents = self.entries[table_id].tapes.setdefault(Tape(tape).value, Extents())
        self.space.pending += extents.keep(_number(start), _number(end))

    def _drop(self, table_id: int) -> None:
        entry = self.entries.pop(table_id)
        self._vacant[table_id] = None
        del self.ids_by_name[entry.name]
        self.space.pending += [piece for extents in entry.tapes.values() for piece in extents.pieces()]


def random_number(size: int) -> int:
    return int.from_bytes(os.urandom(size), "little")


def _without_none(values: dict[str, Any], *newer: str) -> dict[str, Any]:
    """Until a store is upgraded, its catalog must hold no name that is newer than format 1."""
    return {name: value for name, value in values.items() if name not in newer or value is not None}


def _number(value: Any) -> int:
    if type(value) is not int or not 0 <= value <= 2**62:
        raise ValueError(f"{value!r:.40} is no count")
    return value


def _checkpoint(values: list[Any]) -> Checkpoint:
    *counts, top_priority, summed, labels = values if len(values) == len(Checkpoint._fields) else [*values, 0]
    return Checkpoint._make([*map(_number, counts), _real(top_priority), _number(summed + 1) - 1, _number(labels)])


def _real(value: Any) -> float:
    if not 0 <= value <= 1e281:
        raise ValueError(f"{value!r:.40} is out of range")
    return float(value)


def _name(text: str) -> str:
    if not names.is_unicode(text):
        raise ValueError("a table's name isn't Unicode")
    return text


@functools.lru_cache(maxsize=16)
def _schema(text: str) -> str:
    """The cache also lets tables share one copy of the text."""
    schema.from_text(text)
    return text


def _sampler(saved: Any) -> Any:
    if saved is not None:
        np.random.PCG64(saved["seed"]).state = saved["state"]
    return saved


_OPERATIONS = {
    name: getattr(Catalog, f"_{name}")
    for name in ("store", "space", "settle", "table", "set", "rename", "seal", "delete", "grow", "keep", "drop")
}
_SETTING_TYPES: dict[str, Any] = dict.fromkeys(("disk", "length"), _number) | {
    **dict.fromkeys(("runs", "flushes"), lambda count: _number(min(count, 2**62))),
    "dirty": bool,
    "sampler": _sampler,
    "features": list,
}
_ENTRY_TYPES: dict[str, Any] = dict.fromkeys(("uid", "first", "episode", "crashed"), _number) | {
    "name": _name,
    "capacity": lambda value: value if value is None else _number(value - 1) + 1,
    "alpha": lambda value: value if value is None else _real(value),
    "declared": _schema,
    "fields": lambda value: value if value is None else _schema(value),
    "kinds": lambda value: value if value is None else Stored("".join(value[0]), bool(value[1])),
    "flushed": _checkpoint,
    "labels": lambda values: LabelSpan(*map(_number, values)),
    "deleted": Deletions.load,
    "notes": lambda values: values if values is None else {**values},
    "owner": lambda values: values if values is None else [*map(_number, values)],
    "salts": lambda values: sorted((_number(id), _number(salt) % 2**32) for id, salt in values),
    "seals": lambda values: [Seal(*map(_number, seal)) for seal in values],
    "tapes": lambda values: {Tape(tape).value: Extents(map(_number, numbers)) for tape, *numbers in values},
}
