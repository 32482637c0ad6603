"""A table of steps."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from stepwell._api.episodes import Episode, Episodes
from stepwell._api.readable import BatchSource, Names, Readable, wanted
from stepwell._errors import Missing, NotEnoughData, UsageError, warn
from stepwell._read.batch import Batch, anchors, check_origin, only_row
from stepwell._read.request import MAX_WINDOW
from stepwell._schema import arguments, pieces
from stepwell._schema.convert import Array
from stepwell._schema.field import Field
from stepwell._tables import usage, writing_back
from stepwell._tables.table_handle import TableHandle

Step = Mapping[str, Any]


class _Store(Protocol):
    def _table_by_uid(self, name: str, uid: int) -> "Table": ...


class Table(Readable):
    """Steps with the same fields, numbered from 0 as they are added. Get one from `Store.table`."""

    __slots__ = ("__weakref__", "_handle", "_store")

    def __init__(self, store: _Store, handle: TableHandle) -> None:
        self._store, self._handle = store, handle

    @property
    def name(self) -> str:
        return self._handle.name

    @property
    def capacity(self) -> int | None:
        return self._handle.capacity

    @property
    def alpha(self) -> float | None:
        return self._handle.alpha

    @property
    def fields(self) -> Mapping[str, Field]:
        """By flat name, such as "obs/pixels". Before the first step, only the declared ones."""
        return self._handle.fields

    @property
    def ids(self) -> range:
        """The live ids."""
        return range(*self._handle.span())

    def __len__(self) -> int:
        first, next_id = self._handle.span()
        return next_id - first

    def __repr__(self) -> str:
        return f"<stepwell.Table {self.name!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        self._handle.store.require_open()
        return self._store._table_by_uid, (self.name, self._handle.uid)  # noqa: SLF001

    def add(self, step: Step, *, stream: Any = 0, priority: Any = None) -> int:
        """Copies one step into the table, and returns its id. It can be sampled at once.

        Args:
            step: A dict of arrays, tensors, numbers or text, which may be nested. The first step fixes the fields.
                A true `terminated` or `truncated` finishes the episode.
            stream: Says whose step it is, such as an env's or an agent's: an int, a str or a tuple of them.
            priority: For a table with `alpha`. By default the largest so far.

        Raises:
            FieldError: The step doesn't fit the table's fields.
            StoreFull: There is no room, and nothing may be evicted.

        Example:
            >>> import stepwell
            >>> with stepwell.open() as store:
            ...     table = store.table("replay")
            ...     [table.add({"obs": [0.5, 1.5], "reward": 1}, stream=env) for env in range(2)]
            [0, 1]
        """
        handle = self._handle
        if type(stream) is not int or not -(2**63) <= stream < 2**63:
            stream = arguments.stream(stream)
        if priority is not None:
            priority = arguments.priority(priority, handle.alpha, handle.where)
        return handle.add(step, stream, priority)

    def add_batch(self, steps: Step, *, streams: Any = None, mask: Any = None, priorities: Any = None) -> Array:
        """Adds one step from each of N streams, by default `0..N-1`. A row that `mask` skips gets id -1."""
        keys = None if streams is None else arguments.streams(streams)
        mask = None if mask is None else arguments.mask(mask, self._handle.where)
        priorities = None if priorities is None else self._clean_priorities(priorities)
        return self._handle.add_many(steps, keys, in_turns=False, mask=mask, priorities=priorities)

    def extend(self, steps: Step, *, stream: Any = 0, priorities: Any = None) -> Array:
        """Adds T consecutive steps of one stream, and returns their ids. Flags inside it end episodes."""
        handle, key = self._handle, arguments.stream(stream)
        if type(steps) is Batch and steps.mask is not None and not steps.mask.all():
            warn(f"{handle.where}: this window's padding is stored as real steps. Pick its rows by `mask` first.")
        if priorities is not None:
            if pieces.can_slice(priorities) and 8 * len(priorities) > handle.store.piece_bytes:
                return handle.extend_converting(steps, key, priorities)
            priorities = self._clean_priorities(priorities)
        return handle.add_many(steps, [key], in_turns=True, mask=None, priorities=priorities)

    def end_episode(self, stream: Any = 0) -> None:
        """Finishes the stream's episode at its newest step, if it has one running."""
        self._handle.end(arguments.stream(stream), cut=False)

    def cut(self, stream: Any = 0) -> None:
        """Ends the stream's running episode without finishing it. Its next step starts a new stream and episode."""
        handle = self._handle
        if handle.notes is not None:
            raise UsageError(f"{handle.where} belongs to a drop-in buffer, which ends its own episodes.")
        handle.end(arguments.stream(stream), cut=True)

    def update(self, ids: Any, values: Step) -> int:
        """Writes back mutable fields, for ids of any shape. Returns how many ids were evicted or -1."""
        handle = self._handle
        handle.store.require_writable()
        return writing_back.update(handle, self._own(ids).ids if isinstance(ids, Batch) else ids, values)

    def set_priorities(self, ids_or_batch: Any, priorities: Any) -> int:
        """Sets one non-negative priority for each id, or each row of a batch. Returns how many were evicted or -1."""
        handle = self._handle
        handle.store.require_writable()
        ids = anchors(self._own(ids_or_batch)) if isinstance(ids_or_batch, Batch) else ids_or_batch
        return writing_back.set_priorities(handle, ids, priorities)

    def priorities(self, ids: Any) -> Any:
        """The priorities as they were set, in the shape of `ids`. An evicted id raises `KeyError`."""
        self._clean_priorities([])
        ids = arguments.ids(anchors(self._own(ids)) if isinstance(ids, Batch) else ids, self._handle.where)
        return self._handle.priorities(ids)[()]

    def discard(self, *, before: int | None = None) -> None:
        """Drops the steps with ids below `before`, or all. Later steps go on from the same next id."""
        self._handle.discard(2**62 if before is None else arguments.whole(before, "before", -(2**62)))

    def get(self, ids: Any, *, length: int | None = None, fields: Names | None = None) -> Batch:
        """Reads steps by id; an int gives one step with no batch axis. An evicted id raises `KeyError`.

        With `length`, reads the window that starts at each id, padded where its episode ends.
        """
        self._handle.store.require_open()
        where = self._handle.where
        ids = arguments.ids(ids, where)
        if ids.ndim > 1:
            raise UsageError(f"{where}: expected an id or a flat list of them, got shape {ids.shape}.")
        length = None if length is None else arguments.whole(length, "length", 1, MAX_WINDOW)
        try:
            batch = self._handle.get(ids.reshape(-1).copy(), length, wanted(fields), warn_of_jumps=True)
        except NotEnoughData:
            raise Missing(f"{where} has no steps yet.") from None
        return batch if ids.ndim else only_row(batch)

    def episodes(self) -> Sequence[Episode]:
        """The episodes that have a live step, oldest first. Nothing is read until an item is."""
        return Episodes(self)

    def usage(self) -> usage.Usage:
        """`.steps`, `.episodes`, `.raw_bytes` and `.disk_bytes`."""
        return usage.of_table(self._handle)

    def _source(self) -> BatchSource:
        return self._handle.reader()

    def _successor(self, gone: BatchSource) -> BatchSource | None:
        self._handle.span()
        return None if (reader := self._handle.reader()) is gone else reader

    def _clean_priorities(self, priorities: Any) -> Array:
        return arguments.priorities(priorities, self._handle.alpha, self._handle.where)

    def _own(self, batch: Batch) -> Batch:
        if batch.source is not None:
            raise UsageError(f"{self._handle.where}: this batch is from a mixture. Call the mixture's own method.")
        check_origin(batch, (self._handle.uid,), self._handle.where)
        return batch
