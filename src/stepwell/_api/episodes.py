"""A table's episodes, as a lazy sequence of light records."""

from __future__ import annotations

import bisect
import contextlib
import copy
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, overload

import numpy as np

from stepwell._api.handles import HasHandle, handle_of
from stepwell._api.reading_options import wanted
from stepwell._errors import Missing, UsageError
from stepwell._pickles import pickled_as
from stepwell._read.batch import Batch, only_row
from stepwell._read.request import ALL_STEPS, MAX_WINDOW, Rule
from stepwell._schema import arguments
from stepwell._schema.convert import Array
from stepwell._tables import episodes, labelling
from stepwell._tables.table_handle import TableHandle


class _Table(HasHandle[TableHandle], Protocol):
    def get(self, ids: Any, *, length: int | None = None, fields: Any = None) -> Batch: ...


class Episode:
    """A light record of one episode. Get one from `Table.episodes`, `Table.episode` or `Table.add_episode`.

    It describes the steps that the episode had when the record was made, and `len(episode)` counts them. To see what a
    running episode has gained since, ask the table for it again. Two records are equal if they are of the same
    episode of the same table, whenever they were made.

    Attributes:
        id (int): Numbers the table's episodes from 0, in the order in which they began. It never changes.
        finished (bool): Whether an end flag, `Table.end_episode` or `Table.add_episode` ended it. An episode that is
            still running, or that was cut, isn't finished.
        whole (bool): Whether it still had its first step, so that none of it had been evicted.

    Examples:
        >>> import stepwell
        >>> table = stepwell.open().table("replay", capacity=3)
        >>> ids = table.extend({"obs": [10, 11, 20, 21], "terminated": [False, True, False, False]})
        >>> table.episodes()[0]
        Episode(id=0, steps=1, finished=True, whole=False)
        >>> table.episodes()[1]
        Episode(id=1, steps=2, finished=False, whole=True)
    """

    __slots__ = ("_first", "_last", "_length", "_table", "finished", "id", "whole")

    def __init__(self, table: _Table, id: int) -> None:
        self._table, self.id = table, id
        self._first, self._last, self._length, self.finished, self.whole = episodes.find(handle_of(table), id)

    def __len__(self) -> int:
        return self._length

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Episode):
            return NotImplemented
        return self.id == other.id and source_of(self).is_same_as(source_of(other))

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"Episode(id={self.id}, steps={len(self)}, finished={self.finished}, whole={self.whole})"

    @property
    def labels(self) -> dict[str, Any]:
        """A copy of the episode's labels as they are now. Use `Table.label` to change them.

        Raises:
            KeyError: The episode has been evicted or deleted.
        """
        return labelling.of_episode(handle_of(self._table), self.id)

    def read(self, start: int = 0, stop: int | None = None, fields: Any = None) -> Batch:
        """Reads the episode's steps, or a slice of them.

        Args:
            start: The first step to read, counted as in a slice of a list. Index 0 is the oldest step that the episode
                had when this record was made.
            stop: The step to stop before. The default reads to the end.
            fields: The fields to read, as for `Table.sample`.

        Returns:
            A batch whose arrays are shaped `[T, ...]`.

        Raises:
            KeyError: Those steps have since been evicted or deleted.
            FieldError: `fields` names a field that doesn't exist.
            ValueError: `start` or `stop` isn't a whole number.

        Examples:
            >>> import stepwell
            >>> episode = stepwell.open().table("demos").add_episode({"obs": [10, 11, 12], "action": [0, 1, 0]})
            >>> episode.read()["action"].tolist()
            [0, 1, 0]
            >>> episode.read(-2, fields="obs")
            {'obs': array([11, 12])}
        """
        try:
            steps = range(self._length)[start:stop]
        except TypeError:
            raise UsageError(
                f"expected whole numbers for start and stop, got {start!r:.30} and {stop!r:.30}."
            ) from None
        if not steps:
            return self._table.get([], fields=fields)
        return _read(self._table, id_at(self, steps.start), len(steps), fields)


def id_at(episode: Episode, index: int) -> int:
    """The id of its step at that index."""
    return episodes.id_at(source_of(episode), episode.id, span_of(episode), index)


def since(episode: Episode, first_id: int) -> Episode:
    """A record of the episode's steps from `first_id` on. It must have at least one such step."""
    if episode._first >= first_id:
        return episode
    skipped = bisect.bisect_left(range(len(episode)), first_id, key=lambda index: id_at(episode, index))
    part = copy.copy(episode)
    part._first, part._length, part.whole = id_at(episode, skipped), len(episode) - skipped, False
    return part


def span_of(episode: Episode) -> episodes.Span:
    return episodes.Span(episode._first, episode._last, len(episode), episode.finished, episode.whole)


def source_of(episode: Episode) -> TableHandle:
    return handle_of(episode._table)


def is_unchanged(episode: Episode) -> bool:
    """Whether all of its steps can still be read."""
    return bool(source_of(episode).are_readable(np.array([episode._first]))[0])


def episode_id(given: Any, table: TableHandle) -> int:
    """The id of one of the table's episodes, which the user gave as an `Episode` or as an id."""
    if not isinstance(given, Episode):
        try:
            return arguments.whole(given, "episode", -(2**62))
        except UsageError:
            raise UsageError(f"{table.where}: expected one `Episode`, or its id, got {given!r:.60}.") from None
    if not source_of(given).is_same_as(table):
        raise UsageError(
            f"{table.where} got episode {given.id} of another, {source_of(given).where}. Nothing was changed."
        )
    return given.id


def episode_ids(given: Any, table: TableHandle) -> Array:
    """A flat array of ids, for one or many episodes that the user gave. The -1 of padding is left out."""
    if isinstance(given, Episodes) and handle_of(given._table).is_same_as(table):
        return np.concatenate([given._older, np.arange(given._newer.start, given._newer.stop)])
    if isinstance(given, str | bytes | Mapping) or callable(given):
        raise UsageError(
            f"{table.where}: expected `Episode`s or their ids, as whole numbers, got {given!r:.60}. "
            "`select_episodes({key: value})` finds them by their labels."
        )
    if isinstance(given, Episode):
        given = [given]
    elif isinstance(given, np.ndarray) and given.dtype == object:  # as from `rng.choice(table.episodes(), 5)`
        given = given.ravel().tolist()
    if isinstance(given, Iterable) and not isinstance(given, range) and not hasattr(given, "shape"):
        given = [episode_id(each, table) if isinstance(each, Episode) else each for each in given]
        if any(isinstance(each, bool | np.bool_) for each in given):
            given = np.array(given, bool)
    ids, issued = arguments.ids(given, table.where, what="episodes").reshape(-1), episodes.issued(table)
    if len(wrong := ids[(ids < -1) | (ids >= issued)]):
        raise Missing(f"{table.where} never had an episode {wrong[0]}: its episodes' ids are below {issued}.")
    return np.asarray(ids[ids >= 0])


def pieces(episode: Episode, fields: Any, most: int) -> Iterator[Batch]:
    """All its steps, `most` at a time. Unlike repeated reads, this takes time in proportion to its length."""
    table, id = episode._table, episode._first
    for done in range(0, len(episode), most):
        if done:
            id = episodes.walk(handle_of(table), id, most)
        yield _read(table, id, min(most, len(episode) - done), fields)


def _read(table: _Table, id: int, length: int, fields: Any) -> Batch:
    """Unlike a window, an episode is shown as it is, with no warning of jumps."""
    length = arguments.whole(length, "length", 1, MAX_WINDOW)
    return only_row(handle_of(table).get(np.array([id], np.int64), length, wanted(fields)))


@pickled_as("Episodes")
class Episodes(Sequence[Episode]):
    """The episodes that had a live step when this was made, oldest first."""

    def __init__(self, table: _Table, rule: Rule = ALL_STEPS) -> None:
        self._table = table
        self._older, self._newer = episodes.live(handle_of(table), rule)

    def __len__(self) -> int:
        return len(self._older) + len(self._newer)

    def __repr__(self) -> str:
        return f"<{len(self):,} episodes of {handle_of(self._table).where}>"

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> list[Episode]: ...
    def __getitem__(self, index: int | slice) -> Episode | list[Episode]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"{handle_of(self._table).where} has {len(self):,} episodes, so none at index {index}.")
        index %= len(self)
        id = self._older[index] if index < len(self._older) else self._newer[index - len(self._older)]
        return Episode(self._table, int(id))

    def __iter__(self) -> Iterator[Episode]:
        """Skips the episodes that are evicted along the way."""
        for index in range(len(self)):
            episode = None
            with contextlib.suppress(Missing):
                episode = self[index]
            if episode is not None:
                yield episode
