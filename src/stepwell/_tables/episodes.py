"""Finds a table's episodes, and walks along them."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stepwell import _native
from stepwell._engine.deletions import Deletions
from stepwell._engine.layout import EPISODE_SIZE, FINISHES, Tape
from stepwell._engine.open_table import EPISODE, FLAGS, OpenTable, T
from stepwell._errors import Missing, damaged
from stepwell._read import subsets
from stepwell._read.request import ALL_STEPS, Rule
from stepwell._read.table_cache import stream_starts
from stepwell._schema import pieces
from stepwell._schema.convert import Array
from stepwell._tables.table_handle import TableHandle

_AT_ONCE = 4096
_ENDLESS = 2**62


class Span(NamedTuple):
    """An episode's live steps."""

    first: int
    last: int
    length: int
    finished: bool
    whole: bool


def live(handle: TableHandle, rule: Rule = ALL_STEPS) -> tuple[Array, range]:
    """The episodes that have a step to read, in order: some listed, and then a range."""
    table = handle._current()
    if rule.newest is not None:
        return _with_steps(handle, handle.fix_steps(rule, may_be_empty=True)), range(0)
    if rule != ALL_STEPS:
        return subsets.with_subset(table, rule, lambda subset: _members(table, subset)), range(0)
    with handle.store.locked:
        if deleted := table.entry.deleted:
            return _passing(table, lambda ids: ~deleted.contains(ids)), range(0)
        return stream_starts(table).episodes, _begun(table)


def count(table: OpenTable) -> int:
    """Under the lock."""
    older, begun, deleted = stream_starts(table).episodes, _begun(table), table.entry.deleted
    return len(older) + len(begun) - int(deleted.contains(older).sum()) - deleted.count_from(begun.start)


def issued(handle: TableHandle) -> int:
    """How many episodes have begun."""
    with handle.store.locked:
        return handle._current().head().episodes


def readable_test(table: OpenTable) -> Callable[[int], bool]:
    """Under the lock. Tells whether an episode has a step that can be read now."""
    older, begun, deleted = set(stream_starts(table).episodes.tolist()), _begun(table), table.entry.deleted
    return lambda id: (id in begun or id in older) and id not in deleted


def require_readable(table: OpenTable, id: int) -> int:
    """Under the lock. Returns the episode's oldest live step."""
    if id not in range(begun := table.head().episodes):
        raise Missing(f"{table.where} never had an episode {id}: its episodes' ids go from 0 to below {begun}.")
    if id in table.entry.deleted:
        raise Missing(f"episode {id} of {table.where} has been deleted.")
    # Recovery doesn't mend the records of episodes that began before the table's first step.
    first = table.number(Tape.EPISODES, id * EPISODE_SIZE) if id >= table.entry.episode else -1
    if first < table.native.span()[0] and (first := stream_starts(table).oldest_of(id)) < 0:
        raise Missing(f"episode {id} of {table.where} has been evicted. Call `episodes()` again.")
    return first


def delete(handle: TableHandle, ids: Array) -> int:
    """Deletes these episodes, and returns how many of them were still there."""
    handle.store.require_writable()
    with handle.store.locked:
        table, ids = handle._current(), np.unique(ids)
        is_live = (ids >= _begun(table).start) | np.isin(ids, stream_starts(table).episodes)
        if len(ids := ids[is_live & ~table.entry.deleted.contains(ids)]):
            runs = Deletions.of(ids, until=table.native.span()[1]).dump()
            with handle.store._engine.changing:
                table.store.journal.commit(["delete", table.table_id, runs], urgent=True)
            _cut_streams_in(table, ids)
        return len(ids)


def _cut_streams_in(table: OpenTable, episode_ids: Array) -> None:
    """Cuts this process's streams whose running episode is one of these.

    A stream also notices a deletion at its next step, but by then eviction may have taken the record of it.
    """
    keys = table.native.open_streams()
    newest = np.array(sorted(keys), np.int64)
    newest = newest[newest >= table.native.span()[0]]
    headers = table.headers_of(newest)
    for id in newest[np.isin(headers[:, EPISODE], episode_ids) & (headers[:, FLAGS] & FINISHES == 0)].tolist():
        table.native.end(keys[id], cut=True)


def find(handle: TableHandle, id: int) -> Span:
    with handle.store.locked:
        table = handle._open()
        first = require_readable(table, id)
        header = table.headers(first, first + 1)[0]
        if header[EPISODE] != id:
            raise damaged(handle.store.path, f"in {table.where}, the record of episode {id} is wrong")
        last = table.native.walk(_recent_id(table, id, first), _ENDLESS)
        end = table.headers(last, last + 1)[0]
    return Span(first, last, int(end[T] - header[T]) + 1, bool(end[FLAGS] & FINISHES), bool(header[T] == 0))


def walk(handle: TableHandle, id: int, steps: int) -> int:
    """The id so many steps later in the same episode, or its last."""
    with handle.store.locked:
        return handle._open().native.walk(id, steps)


def ids_of(handle: TableHandle, span: Span) -> Array:
    """The ids of all its steps, which must be live."""
    if span.last - span.first == span.length - 1:
        return np.arange(span.first, span.last + 1)
    return np.asarray(handle.get(np.array([span.first]), span.length, ()).ids[0].copy())


def id_at(handle: TableHandle, id: int, span: Span, index: int) -> int:
    """The id of the step at `index` in `span`, which is of episode `id`. Earlier steps may have been evicted since."""
    if span.last - span.first == span.length - 1:
        return span.first + index
    with handle.store.locked:
        table = handle._open()
        if span.first < table.native.span()[0] and (oldest := stream_starts(table).oldest_of(id)) >= 0:
            first_t = int(table.headers(span.last, span.last + 1)[0, T]) - span.length + 1
            evicted = int(table.headers(oldest, oldest + 1)[0, T]) - first_t
            if evicted <= index:
                return table.native.walk(oldest, index - evicted)
        return table.native.walk(span.first, index)


def _begun(table: OpenTable) -> range:
    """The episodes whose first step is live."""
    return range(table.first_episode(table.native.span()[0]), table.head().episodes)


def _passing(table: OpenTable, test: Callable[[Array], Array]) -> Array:
    """The ids of the live episodes for which `test` is true."""
    older, newer = stream_starts(table).episodes, pieces.of_range(_begun(table), _AT_ONCE)
    return np.concatenate([ids[test(ids)] for ids in itertools.chain([older], newer)])


def _members(table: OpenTable, subset: _native.Subset) -> Array:
    def are_members(ids: Array) -> Array:
        subset.has_episodes(table.native, ids, found := np.empty(len(ids), bool))
        return found

    return _passing(table, are_members)


def _with_steps(handle: TableHandle, steps: subsets.FixedSteps) -> Array:
    found = (np.unique(handle.get_readable(ids, None, ()).episode) for ids in steps.pieces(_AT_ONCE))
    return np.unique(np.concatenate([np.empty(0, np.int64), *found]))


def _has_record(table: OpenTable, id: int) -> bool:
    return id * EPISODE_SIZE >= table.entry.tape(Tape.EPISODES).start


def _recent_id(table: OpenTable, id: int, first: int) -> int:
    """A step near the episode's end. The record's hint is outside all checksums, so its row must bear it out."""
    hint = table.number(Tape.EPISODES, id * EPISODE_SIZE + 8) if _has_record(table, id) else first
    is_right = first < hint < table.native.span()[1] and table.headers(hint, hint + 1)[0, EPISODE] == id
    return hint if is_right else first
