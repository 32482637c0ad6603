"""A table of steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from stepwell._api.episodes import Episode, Episodes
from stepwell._engine import reclaim
from stepwell._engine.open_table import OpenTable
from stepwell._errors import Missing, NotEnoughData, UsageError
from stepwell._read.batch import Batch
from stepwell._read.draws import Window
from stepwell._read.reader import MAX_WINDOW, Source
from stepwell._schema import arguments, schema
from stepwell._schema.convert import Array
from stepwell._schema.field import Field
from stepwell._tables import usage
from stepwell._tables.adding import add_cleaned

if TYPE_CHECKING:
    from stepwell._api.store import Store

Step = Mapping[str, Any]
Names = str | Sequence[str]


class Table:
    """Steps with the same fields, numbered from 0 as they are added. Get one from `Store.table`."""

    __slots__ = ("__weakref__", "_backing", "_source", "_store")

    def __init__(self, store: Store, backing: OpenTable) -> None:
        self._store, self._backing = store, backing
        self._source = Source([backing], store._shared.rng)

    @property
    def name(self) -> str:
        return self._backing.entry.name

    @property
    def capacity(self) -> int | None:
        return self._current().entry.capacity

    @property
    def alpha(self) -> float | None:
        return self._backing.entry.alpha

    @property
    def fields(self) -> Mapping[str, Field]:
        """By flat name, such as "obs/pixels". Before the first step, only the declared ones."""
        backing = self._current()
        return backing.layout.fields or MappingProxyType(schema.from_text(backing.entry.declared))

    @property
    def ids(self) -> range:
        """The live ids."""
        return range(*self._open().native.span())

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<stepwell.Table {self.name!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._store._table_by_uid, (self.name, self._open().entry.uid)

    def add(self, step: Step, *, stream: Any = 0, priority: Any = None) -> int:
        """Copies one step into the table, and returns its id. It can be sampled at once."""
        backing, evict = self._writable(), self._store._evict
        if type(stream) is not int or not -(2**63) <= stream < 2**63:
            stream = arguments.stream(stream)
        if priority is not None:
            priority = arguments.priority(priority, backing.layout.alpha, backing.where)
        id = backing.native.add(step, stream, priority, evict) if isinstance(step, dict) else None
        if id is None:
            return add_cleaned(backing, step, lambda columns: backing.native.add(columns, stream, priority, evict))
        return id

    def add_batch(self, steps: Step, *, streams: Any = None, mask: Any = None, priorities: Any = None) -> Array:
        """Adds one step from each of N streams, by default `0..N-1`. A row that `mask` skips gets id -1."""
        keys = None if streams is None else arguments.streams(streams)
        mask = None if mask is None else arguments.mask(mask, self._backing.where)
        return self._add_many(steps, keys, False, mask, priorities)

    def extend(self, steps: Step, *, stream: Any = 0, priorities: Any = None) -> Array:
        """Adds T consecutive steps of one stream, and returns their ids. Flags inside it end episodes."""
        return self._add_many(steps, [arguments.stream(stream)], True, None, priorities)

    def end_episode(self, stream: Any = 0) -> None:
        """Finishes the stream's episode at its newest step, if it has one running."""
        self._writable().native.end(arguments.stream(stream), cut=False)

    def update(self, ids: Any, values: Step) -> int:
        """Writes back mutable fields, for ids of any shape. Returns how many ids were evicted or -1."""
        backing = self._writable()
        ids = self._issued(self._own(ids).ids if isinstance(ids, Batch) else ids)
        return self._update(ids.reshape(-1), schema.clean_update(values, self.fields, ids.shape, backing.where))

    def set_priorities(self, ids_or_batch: Any, priorities: Any) -> int:
        """Sets one non-negative priority for each id, or each row of a batch. Returns how many were evicted or -1."""
        backing = self._writable()
        values = arguments.priorities(priorities, backing.layout.alpha, backing.where)
        ids = self._issued(self._own(ids_or_batch)._anchors() if isinstance(ids_or_batch, Batch) else ids_or_batch)
        if ids.size != len(values):
            raise UsageError(f"{backing.where}: expected {ids.size} priorities, one for each row, got {len(values)}.")
        return backing.native.set_priorities(ids, values)

    def priorities(self, ids: Any) -> Any:
        """The priorities as they were set, in the shape of `ids`. An evicted id raises `KeyError`."""
        backing = self._open()
        arguments.priorities([], backing.layout.alpha, backing.where)
        ids = arguments.ids(self._own(ids)._anchors() if isinstance(ids, Batch) else ids, backing.where)
        values = np.empty(ids.shape)
        backing.native.priorities(ids, values)
        return values[()]

    def discard(self, *, before: int | None = None) -> None:
        """Drops the steps with ids below `before`, or all. Later steps go on from the same next id."""
        backing = self._writable()
        before = 2**62 if before is None else arguments.whole(before, "before", -(2**62))
        with backing.engine.changing:
            first, next_id = backing.native.span()
            if min(before, next_id) > first:
                reclaim.discard(backing, min(before, next_id))

    def sample(
        self, batch_size: int, *, n_step: int = 1, gamma: float = 0.99, beta: float = 0.4, fields: Names | None = None
    ) -> Batch:
        """Draws transitions `[B, ...]`, with replacement.

        An n-step window stops at its episode's end or newest step. `reward` is its discounted sum, `next_*`
        and the flags are its last step's, and other fields are its first step's.
        """
        self._open()
        return self._source.sample(batch_size, n_step, gamma, beta, fields)

    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        burn_in: int = 0,
        stride: int = 1,
        pad: bool = True,
        across_episodes: bool = False,
        first_only: Names = (),
        beta: float = 0.4,
        fields: Names | None = None,
    ) -> Batch:
        """Draws windows `[B, burn_in + length, ...]` of consecutive steps of one stream.

        A window's anchor, its first step after burn-in, lies at a multiple of `stride` in its episode. With
        `pad`, missing burn-in and an ended episode's tail are zeros; without, only full windows are drawn.
        `first_only` fields come back `[B, ...]`, for the first real step.
        """
        self._open()
        window = Window(burn_in, length, stride, pad, across_episodes)
        return self._source.sample_sequences(batch_size, window, first_only, beta, fields)

    def get(self, ids: Any, *, length: int | None = None, fields: Names | None = None) -> Batch:
        """Reads steps by id; an int gives one step with no batch axis. An evicted id raises `KeyError`.

        With `length`, reads the window that starts at each id, padded where its episode ends.
        """
        where = self._open().where
        wanted = arguments.ids(ids, where)
        if wanted.ndim > 1:
            raise UsageError(f"{where}: expected an id or a flat list of them, got shape {wanted.shape}.")
        length = None if length is None else arguments.whole(length, "length", 1, MAX_WINDOW)
        try:
            batch = self._source.get(wanted.reshape(-1).copy(), length, fields)
        except NotEnoughData:
            raise Missing(f"{where} has no steps yet.") from None
        return batch if wanted.ndim else batch._only_row()

    def episodes(self) -> Sequence[Episode]:
        """The episodes that have a live step, oldest first. Nothing is read until an item is."""
        return Episodes(self)

    def usage(self) -> usage.Usage:
        """`.steps`, `.episodes`, `.raw_bytes` and `.disk_bytes`."""
        backing = self._open()
        with backing.engine.locked:
            return usage.of_table(backing)

    def _cut(self, stream: Any) -> None:
        """Ends the stream for good, without finishing its episode."""
        self._writable().native.end(arguments.stream(stream), cut=True)

    def _open(self) -> OpenTable:
        if self._store._closed:
            raise self._store._refusal()
        return self._backing

    def _current(self) -> OpenTable:
        self._open().native.span()
        return self._backing

    def _writable(self) -> OpenTable:
        if not self._store._writable:
            raise self._store._refusal()
        return self._backing

    def _add_many(self, steps: Step, keys: list[Any] | None, one: bool, mask: Array | None, priorities: Any) -> Array:
        backing, evict = self._writable(), self._store._evict
        if priorities is not None:
            priorities = arguments.priorities(priorities, backing.layout.alpha, backing.where)

        def write(values: Any) -> bytearray | None:
            return backing.native.add_many(values, keys or [], one, mask, priorities, evict)

        if (ids := write(steps) if isinstance(steps, dict) and keys != [] else None) is None:
            per_row = {"streams": None if one else keys, "mask": mask, "priorities": priorities}
            ids = add_cleaned(backing, steps, write, per_row)
        return np.frombuffer(ids, np.int64)

    def _own(self, batch: Batch) -> Batch:
        if batch.source is not None:
            raise UsageError(f"{self._backing.where}: this batch is from a mixture. Call the mixture's own method.")
        batch._check_origin((self._backing.entry.uid,), self._backing.where)
        return batch

    def _issued(self, ids: Any) -> Array:
        """Ids to write to. One that this table never gave out is a mistake, not a late write."""
        backing = self._backing
        clean, next_id = arguments.ids(ids, backing.where), backing.native.span()[1]
        if clean.size and (clean.max() >= next_id or clean.min() < -1):
            wrong = clean.max() if clean.max() >= next_id else clean.min()
            raise Missing(
                f"{backing.where} never had a step {wrong}: its ids are below {next_id}. Nothing was changed."
            )
        return clean

    def _update(self, ids: Array, columns: dict[str, Array]) -> int:
        if not (ids >= 0).any():
            return len(ids)
        index = self._backing.layout.index
        return self._backing.native.update(ids, [index[name] for name in columns], tuple(columns.values()))
