"""A table of steps."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from stepwell._api import episodes as listing
from stepwell._api.episodes import Episode
from stepwell._api.readable import BatchSource
from stepwell._api.view import StepsOfTable, View
from stepwell._errors import UsageError, warn
from stepwell._read.batch import Batch, anchors, check_origin
from stepwell._read.request import Rule
from stepwell._schema import arguments, pieces
from stepwell._schema import labels as label_checks
from stepwell._schema.convert import Array
from stepwell._tables import encoded, labelling, tallies, usage, whole_episodes, writing_back
from stepwell._tables import episodes as stored
from stepwell._tables.table_handle import TableHandle

Step = Mapping[str, Any]


class _Store(Protocol):
    def _table_by_uid(self, name: str, uid: int) -> "Table": ...


class Table(StepsOfTable):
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
    def ids(self) -> range:
        """From the oldest live id to the newest. Those of deleted episodes are among them."""
        return range(*self._handle.span())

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
        self._warn_of_padding(steps)
        if priorities is not None:
            if pieces.can_slice(priorities) and 8 * len(priorities) > handle.store.piece_bytes:
                return handle.extend_converting(steps, key, priorities)
            priorities = self._clean_priorities(priorities)
        return handle.add_many(steps, [key], in_turns=True, mask=None, priorities=priorities)

    def add_episode(
        self, steps: Step | Episode, *, labels: Mapping[str, Any] | None = None, priorities: Any = None
    ) -> Episode:
        """Adds one finished episode, in a stream of its own. It is stored whole or not at all, also through a kill.

        Args:
            steps: `[T, ...]`, with an end flag at most on the last. Or another table's `Episode`, whose labels and
                priorities come along, and which stays cut if it isn't finished.
            labels: As for `label`.
        """
        handle = self._handle
        self._refuse_drop_in("adds its own steps")
        given = label_checks.clean({} if labels is None else labels, handle.where)
        given = steps.labels | given if isinstance(steps, Episode) else given
        text = label_checks.to_text(given, handle.where) if any(value is not None for value in given.values()) else b""
        priorities = None if priorities is None else self._clean_priorities(priorities)
        if isinstance(steps, Episode):
            source = listing.source_of(steps)
            with encoded.both_locked(handle.store, source.store):
                return Episode(self, whole_episodes.add_copy(handle, source, listing.span_of(steps), text, priorities))
        self._warn_of_padding(steps)
        with handle.store.locked:
            return Episode(self, whole_episodes.add_steps(handle, steps, text, priorities))

    def end_episode(self, stream: Any = 0) -> None:
        """Finishes the stream's episode at its newest step, if it has one running."""
        self._handle.end(arguments.stream(stream), cut=False)

    def cut(self, stream: Any = 0) -> None:
        """Ends the stream's running episode without finishing it. Its next step starts a new stream and episode."""
        self._refuse_drop_in("ends its own episodes")
        self._handle.end(arguments.stream(stream), cut=True)

    def label(self, episode: Episode | int, labels: Mapping[str, Any]) -> None:
        """Sets some labels of an episode, which may be running. A value is what JSON holds, and None removes one."""
        handle = self._handle
        labelling.label(handle, listing.episode_id(episode, handle), label_checks.clean(labels, handle.where))

    def delete_episodes(self, episodes: Any) -> int:
        """Takes episodes, or their ids, out of all reads for good. Returns how many of them were still there.

        No other id changes. They still count against `capacity`, and their space returns with eviction.
        """
        self._refuse_drop_in("needs all of its steps")
        listed = episodes.episodes() if isinstance(episodes, View) else episodes
        return stored.delete(self._handle, listing.episode_ids(listed, self._handle))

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

    def episode(self, id: int) -> Episode:
        """By its id, which never changes. Raises `KeyError` if it is gone."""
        return Episode(self, listing.episode_id(id, self._handle))

    def newest(self, steps: int) -> View:
        """A view of the newest steps at the time of each call."""
        self._handle.store.require_open()
        return View(self, Rule(newest=arguments.whole(steps, "steps", 1)))

    def shift(self, ids: Any, by: Any) -> Any:
        """The ids so many steps later in the same episodes, or earlier if negative, stopping at their ends.

        The two are broadcast together, and -1 stays -1. Its cost doesn't grow with `by`.
        """
        handle = self._handle
        ids, by = arguments.ids(ids, handle.where), arguments.ids(by, handle.where, what="`by`")
        if by.ndim and by.shape != ids.shape:
            try:
                ids, by = (np.asarray(array, order="C") for array in np.broadcast_arrays(ids, by))
            except ValueError:
                raise UsageError(
                    f"{handle.where}: ids of shape {ids.shape} don't go with `by` of {by.shape}."
                ) from None
        return handle.shift(ids, by)[()]

    def remaining(self, ids: Any) -> Any:
        """How many steps follow each id in its episode, so far. For -1 it is 0."""
        return self._handle.remaining(arguments.ids(ids, self._handle.where))[()]

    def usage(self) -> usage.Usage:
        """`.steps`, `.episodes`, `.raw_bytes` and `.disk_bytes`."""
        return usage.of_table(self._handle)

    def _source(self) -> BatchSource:
        return self._handle.reader()

    def _successor(self, gone: BatchSource) -> BatchSource | None:
        self._handle.span()
        return None if (reader := self._handle.reader()) is gone else reader

    def _added_and_length(self) -> tuple[int, int]:
        return self._handle.span()[1], len(self)

    def _add_to_tally(self, name: bytes, count: int, limit: int, start: int) -> int:
        return tallies.add_within(self._handle, name, count, limit, start)

    def _refuse_drop_in(self, because: str) -> None:
        self._handle.store.require_writable()
        if self._handle.notes is not None:
            raise UsageError(
                f"{self._handle.where} belongs to a drop-in buffer, which {because}. Copy it with `store.copy_table`."
            )

    def _warn_of_padding(self, steps: Any) -> None:
        if type(steps) is Batch and steps.mask is not None and not steps.mask.all():
            warn(f"{self._handle.where}: this window's padding is stored as real steps. Pick its rows by `mask` first.")

    def _clean_priorities(self, priorities: Any) -> Array:
        return arguments.priorities(priorities, self._handle.alpha, self._handle.where)

    def _own(self, batch: Batch) -> Batch:
        if batch.source is not None:
            raise UsageError(f"{self._handle.where}: this batch is from a mixture. Call the mixture's own method.")
        check_origin(batch, (self._handle.uid,), self._handle.where)
        return batch
