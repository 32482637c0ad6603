"""A table's episodes, as a lazy sequence of light records."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, overload

from stepwell._engine.layout import EPISODE_SIZE, FINISHES, OPENS, Tape
from stepwell._engine.open_table import EPISODE, FLAGS, OpenTable, T
from stepwell._errors import Missing, UsageError, damaged
from stepwell._pickles import pickled_as
from stepwell._read import draws
from stepwell._read.batch import Batch

if TYPE_CHECKING:
    from stepwell._api.table import Table

_ENDLESS = 2**62


@pickled_as("Episode")
class Episode:
    """An episode's live steps, as they were when the record was made.

    Attributes:
        id: Counts the table's episodes from 0, in the order in which they began.
        finished: Whether a flag or `end_episode` ended it; not if it is still running, or was cut.
        whole: Whether none of it had been evicted.
    """

    __slots__ = ("_first", "_last", "_length", "_table", "finished", "id", "whole")

    def __init__(self, table: Table, id: int, first: int) -> None:
        backing = table._backing
        header = backing.headers(first, first + 1)[0]
        if header[EPISODE] != id:
            raise damaged(backing.engine.files.path, f"in {backing.where}, the record of episode {id} is wrong")
        last = backing.native.walk(_recent_id(backing, id, first), _ENDLESS)
        end = backing.headers(last, last + 1)[0]
        self._table, self._first, self._last, self._length = table, first, last, int(end[T] - header[T]) + 1
        self.id, self.finished, self.whole = id, bool(end[FLAGS] & FINISHES), bool(header[T] == 0)

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"Episode(id={self.id}, steps={len(self)}, finished={self.finished}, whole={self.whole})"

    def read(self, start: int = 0, stop: int | None = None, fields: Any = None) -> Batch:
        """The steps `[start:stop]`, as a batch `[T, ...]`. Raises `KeyError` if they have since been evicted."""
        try:
            steps = range(self._length)[start:stop]
        except TypeError:
            raise UsageError(
                f"expected whole numbers for start and stop, got {start!r:.30} and {stop!r:.30}."
            ) from None
        if not steps:
            return self._table.get([], fields=fields)
        return self._table.get(self._id_at(steps.start), length=len(steps), fields=fields)

    def _pieces(self, fields: Any, most: int) -> Iterator[Batch]:
        """All its steps, `most` at a time. Unlike repeated reads, this takes time in proportion to its length."""
        backing, id = self._table._open(), self._first
        for done in range(0, self._length, most):
            if done:
                with backing.engine.locked:
                    id = backing.native.walk(id, most)
            yield self._table.get(id, length=min(most, self._length - done), fields=fields)

    def _id_at(self, index: int) -> int:
        backing = self._table._open()
        if self._last - self._first == self._length - 1:
            return self._first + index
        with backing.engine.locked:
            first, skipped = self._first, 0
            if first < backing.native.span()[0] and (start_id := _without_start(backing).get(self.id)) is not None:
                t = int(backing.headers(self._last, self._last + 1)[0, T]) - self._length + 1
                skipped = int(backing.headers(start_id, start_id + 1)[0, T]) - t
                first, skipped = (start_id, skipped) if skipped <= index else (first, 0)
            return backing.native.walk(first, index - skipped)


@pickled_as("Episodes")
class Episodes(Sequence[Episode]):
    """The episodes that had a live step when this was made, oldest first."""

    def __init__(self, table: Table) -> None:
        self._table = table
        backing = table._open()
        with backing.engine.locked:
            self._older = sorted(_without_start(backing))
            self._newer = _begun(backing)

    @staticmethod
    def count_of(backing: OpenTable) -> int:
        return len(_without_start(backing)) + len(_begun(backing))

    def __len__(self) -> int:
        return len(self._older) + len(self._newer)

    def __repr__(self) -> str:
        return f"<{len(self):,} episodes of {self._table._backing.where}>"

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> list[Episode]: ...
    def __getitem__(self, index: int | slice) -> Episode | list[Episode]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"{self._table._backing.where} has {len(self):,} episodes, so none at index {index}.")
        index %= len(self)
        id = self._older[index] if index < len(self._older) else self._newer[index - len(self._older)]
        backing = self._table._open()
        with backing.engine.locked:
            # Recovery doesn't mend the records of episodes that began before the table's first step.
            first = backing.number(Tape.EPISODES, id * EPISODE_SIZE) if id >= backing.entry.episode else -1
            if first < backing.native.span()[0] and (first := _without_start(backing).get(id, -1)) < 0:
                raise Missing(f"episode {id} of {backing.where} has been evicted. Call `episodes()` again.")
            return Episode(self._table, id, first)

    def __iter__(self) -> Iterator[Episode]:
        """Skips the episodes that are evicted along the way."""
        for index in range(len(self)):
            episode = None
            with contextlib.suppress(Missing):
                episode = self[index]
            if episode is not None:
                yield episode


def _begun(backing: OpenTable) -> range:
    """The episodes whose first step is live."""
    return range(backing.first_episode(backing.native.span()[0]), backing.head().episodes)


def _without_start(backing: OpenTable) -> dict[int, int]:
    """The oldest live id of each episode that has lost its start."""
    ids, headers = draws.stream_starts(backing)
    inside = headers[:, FLAGS] & OPENS == 0
    return dict(zip(headers[inside, EPISODE].tolist(), ids[inside].tolist(), strict=True))


def _has_record(backing: OpenTable, id: int) -> bool:
    return id * EPISODE_SIZE >= backing.entry.tape(Tape.EPISODES).start


def _recent_id(backing: OpenTable, id: int, first: int) -> int:
    """A step near the episode's end. The record's hint is outside all checksums, so its row must bear it out."""
    hint = backing.number(Tape.EPISODES, id * EPISODE_SIZE + 8) if _has_record(backing, id) else first
    true = first < hint < backing.native.span()[1] and backing.headers(hint, hint + 1)[0, EPISODE] == id
    return hint if true else first
