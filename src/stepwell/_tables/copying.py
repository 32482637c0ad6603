"""The one way to add steps again, with their streams, ends and cuts: for repairs, imports, exports and rebuilds."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stepwell._engine.layout import FINISHES, OPENS
from stepwell._engine.open_table import BACK, EPISODE, FLAGS, LINK, T
from stepwell._errors import UsageError
from stepwell._schema import arguments, names, pieces, schema
from stepwell._schema.convert import Array
from stepwell._schema.field import fixed_size
from stepwell._schema.labels import MAX_LABEL_BYTES
from stepwell._tables import episodes, labelling, usage
from stepwell._tables.store_handle import WritePolicy
from stepwell._tables.table_handle import Key, TableHandle

# The bits of `Places.end`.
FINISHES_EPISODE, ENDS_STREAM = 1, 2
_MAX_T = 2**39

Fill = Callable[[Array], Mapping[str, Any]]


class Places(NamedTuple):
    """All that a table knows of some steps besides their fields: an array each, with an item for each step."""

    stream: Array  # a number that only the steps of one stream have
    episode: Array
    t: Array
    end: Array


class Piece(NamedTuple):
    """Some steps, with all that a copy of them needs."""

    ids: Array
    steps: dict[str, Any]  # by flat name
    places: Places
    priorities: Array | None
    labels: list[bytes] | None  # as `PlaceReader.labels` gives them


class PlaceReader:
    """Reads the places of `ids`, in rising order. A stream is numbered by the row of its first step.

    Args:
        is_copied: Tells which of an array of ids are being copied. A stream ends where its next step isn't.
        running: Has as its keys the id of the newest step of each stream that is to go on in the copy.
    """

    def __init__(
        self,
        source: TableHandle,
        ids: range,
        is_copied: Callable[[Array], Array] | None = None,
        running: Mapping[int, object] | None = None,
    ) -> None:
        self._source, self._ids, self._is_copied = source, ids, is_copied
        self._running = np.array(list(running or ()), np.int64)
        self.streams: dict[int, int] = {}  # those that go on, by the id of their newest step so far
        self._first_steps: dict[int, int] = {}  # the episodes that begin in the last piece, by their rows in it

    def with_room_for_labels(self, id_pieces: Iterable[Array]) -> Iterator[Array]:
        """Cuts the pieces further, so that the labels of each fit `ram`. Read each before taking the next."""
        source, room = self._source, self._source.store.piece_bytes
        most = max(1, room // MAX_LABEL_BYTES)
        for ids in id_pieces:
            with source.store.locked:
                starts = self._episode_starts(ids) if labelling.tape_bytes(source) > room else ids[:0]
            yield from np.split(ids, ids.searchsorted(starts[most::most]))

    def _episode_starts(self, ids: Array) -> Array:
        """Those of the next `ids` that will bring their episode's labels. Under the lock."""
        ids = ids[self._source.are_readable(ids)]
        headers = self._source._open().headers_of(ids)
        has_previous = np.isin(ids - headers[:, BACK], np.concatenate([ids, np.fromiter(self.streams, np.int64)]))
        return np.asarray(ids[(headers[:, FLAGS] & OPENS != 0) | ~has_previous])

    def read(self, ids: Array) -> Places:
        with self._source.store.locked:
            headers = self._source._open().headers_of(ids)
        successors = ids + headers[:, LINK]
        goes_on = (successors > ids) & (successors < self._ids.stop)
        if self._is_copied:
            goes_on &= self._is_copied(successors)
        goes_on |= np.isin(ids, self._running)
        streams, opens = list[int](), headers[:, FLAGS] & OPENS != 0
        for id, back, more in zip(ids.tolist(), headers[:, BACK].tolist(), goes_on.tolist(), strict=True):
            if id - back not in self.streams:
                opens[len(streams)] = True
            streams.append(self.streams.pop(id - back, id - self._ids.start))
            if more:
                self.streams[id] = streams[-1]
        end = np.where(headers[:, FLAGS] & FINISHES, FINISHES_EPISODE, 0) | np.where(goes_on, 0, ENDS_STREAM)
        self._first_steps = dict(zip(np.flatnonzero(opens).tolist(), headers[opens, EPISODE].tolist(), strict=True))
        return Places(np.array(streams), headers[:, EPISODE], headers[:, T], end)

    def labels(self, count: int) -> list[bytes]:
        """JSON for each of the `count` steps that were read last. It is empty unless the step begins an episode."""
        texts = labelling.texts_of(self._source, list(self._first_steps.values()))
        by_row = dict(zip(self._first_steps, texts, strict=True))
        return [by_row.get(row, b"") for row in range(count)]


class StepWriter:
    """Adds steps in their order, each at its place. Its streams are its own, and it must end with `cut_all`.

    Args:
        where: How errors name the steps' source.
        evict: Whether the disk budget may evict to make room.
    """

    def __init__(self, target: TableHandle, where: str, *, evict: bool = False) -> None:
        self._target, self._where, self._policy = target, where, WritePolicy(evict, target.store.policy.compress)
        self._prefix = f"copy {os.urandom(6).hex()} "
        self._running: dict[int, Key] = {}
        self.count = 0  # of the steps added so far

    def add(
        self,
        steps: Mapping[str, Any],
        places: Places,
        priorities: Any = None,
        labels: Sequence[bytes] | None = None,
        *,
        by_flags: bool = False,
    ) -> None:
        """`steps` has flat names. Only `places` ends episodes, unless `by_flags` lets the steps' flags do so too.

        `labels` has JSON for each step whose episode is to get it, and is empty for the others.
        """
        fields = self._target.fields
        columns = schema.clean(steps, fields, True, self._where)
        self._target.fix_fields(fields)
        self.add_columns(columns, places, priorities, labels, by_flags=by_flags)

    def add_columns(
        self,
        columns: tuple[Any, ...],
        places: Places,
        priorities: Any,
        labels: Sequence[bytes] | None,
        *,
        by_flags: bool = False,
    ) -> None:
        """Like `add`, for steps that `schema.clean` has already converted to the table's fixed fields."""
        if not 0 <= places.t.min() <= places.t.max() < _MAX_T:
            raise UsageError(f"{self._where}: a step's place in its episode is out of range.")
        if priorities is not None:
            priorities = arguments.priorities(priorities, self._target.alpha, self._where)
        finishes = None if by_flags else places.end & FINISHES_EPISODE != 0
        streams, ends = places.stream.tolist(), places.end.tolist()
        start = 0
        while start < len(streams):
            rows = slice(start, self._run_end(start, streams, ends, labels))
            values = tuple(column[rows] for column in columns)
            with self._target.store.locked:
                episode = episodes.issued(self._target) if labels and labels[start] else None
                self._write(values, streams[rows], int(places.t[start]), _part(priorities, rows), _part(finishes, rows))
                if labels and episode is not None and episode < episodes.issued(self._target):
                    labelling.append(self._target, episode, labels[start], self._policy.evict)
            for stream, end in zip(streams[rows], ends[rows], strict=True):
                if end:
                    self._end(stream, end)
            start = rows.stop

    def finish(self, stream: int) -> None:
        """Ends the episode at the stream's last step so far."""
        self._end(stream, FINISHES_EPISODE)

    def hand_over(self, stream: int, key: Key) -> None:
        """Lets a running stream go on under the table's own key."""
        self._target._writable().native.rename_stream(self._running.pop(stream), key)

    def cut_all(self) -> None:
        for stream in list(self._running):
            self._end(stream, ENDS_STREAM)

    def _run_end(self, start: int, streams: list[int], ends: list[int], labels: Sequence[bytes] | None) -> int:
        """The row before which the native call that begins at `start` must stop.

        One call takes steps of one stream, or steps that are all of different streams. Only its first step may bring
        labels.
        """

        def may_join(row: int) -> bool:
            return row < len(streams) and not (labels and labels[row])

        stop, seen = start + 1, {streams[start]}
        while may_join(stop) and streams[stop] == streams[start] and not ends[stop - 1]:
            stop += 1
        if stop == start + 1 and streams[start] in self._running:
            while may_join(stop) and streams[stop] not in seen and streams[stop] in self._running:
                seen.add(streams[stop])
                stop += 1
        return stop

    def _write(
        self, values: tuple[Any, ...], streams: list[int], t: int, priorities: Array | None, finishes: Array | None
    ) -> None:
        is_new = streams[0] not in self._running
        if is_new:
            self._running[streams[0]] = arguments.stream(arguments.OwnStream(f"{self._prefix}{streams[0]}"))
        one_stream = streams[0] == streams[-1]
        keys = [self._running[stream] for stream in (streams[:1] if one_stream else streams)]
        self._target._writable().native.add_many(
            values, keys, one_stream, None, priorities, self._policy, first_t=t if is_new else 0, finishes=finishes
        )
        self.count += len(streams)

    def _end(self, stream: int, end: int) -> None:
        if end & FINISHES_EPISODE:
            self._target.end(self._running[stream], cut=False)
        if end & ENDS_STREAM:
            self._target.end(self._running.pop(stream), cut=True)


def copy_steps(source: TableHandle, ids: range, target: TableHandle, fill: Fill | None) -> None:
    """Copies steps into a table that is to take the source's place. This process's running streams go on in it.

    The caller has the lock. `fill(ids)` gives the fields that the source lacks, or whose values change.
    """
    running = source._open().native.open_streams()
    places, writer = PlaceReader(source, ids, running=running), StepWriter(target, source.where)
    step_bytes = sum(map(fixed_size, target.fields.values()))
    at_once = max(1, min(usage.steps_at_once(source), source.store.piece_bytes // (step_bytes + 256)))
    for some in places.with_room_for_labels(pieces.of_range(ids, at_once)):
        if piece := read_piece(source, places, some):
            writer.add(
                {**piece.steps, **(fill(piece.ids) if fill else {})}, piece.places, piece.priorities, piece.labels
            )
    for newest in running.keys() & places.streams.keys():
        writer.hand_over(places.streams[newest], running[newest])
    writer.cut_all()


def read_piece(source: TableHandle, reader: PlaceReader, ids: Array) -> Piece | None:
    """Reads those of the steps that haven't been evicted or deleted. Returns None if all have."""
    with source.store.locked:
        if not len(ids := ids[source.are_readable(ids)]):
            return None
        places, priorities = reader.read(ids), None if source.alpha is None else source.priorities(ids)
        labels = reader.labels(len(ids)) if labelling.has_any(source) else None
        return Piece(ids, read_fields(source, ids), places, priorities, labels)


def next_in_stream(source: TableHandle, id: int) -> int | None:
    """The id of the step that follows in the stream, in the same episode or in the next."""
    with source.store.locked:
        distance = int(source._open().headers_of(np.array([id]))[0, LINK])
    return id + distance if distance > 0 else None


def read_fields(source: TableHandle, ids: Array) -> dict[str, Any]:
    return names.flatten(source.get(ids, length=None, fields=None), source.where)


def _part(array: Array | None, rows: slice) -> Array | None:
    return None if array is None else array[rows]
