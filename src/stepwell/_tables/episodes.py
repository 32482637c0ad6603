"""Finds a table's episodes, and walks along them."""

from typing import NamedTuple

from stepwell._engine.layout import EPISODE_SIZE, FINISHES, Tape
from stepwell._engine.open_table import EPISODE, FLAGS, OpenTable, T
from stepwell._errors import Missing, damaged
from stepwell._read.table_cache import stream_starts
from stepwell._schema.convert import Array
from stepwell._tables.table_handle import TableHandle

_ENDLESS = 2**62


class Span(NamedTuple):
    """An episode's live steps."""

    first: int
    last: int
    length: int
    finished: bool
    whole: bool


def live(handle: TableHandle) -> tuple[Array, range]:
    """The episodes that have a live step: those that have lost their start, and the rest."""
    with handle.store.locked:
        table = handle._open()
        return stream_starts(table).episodes, _begun(table)


def count(table: OpenTable) -> int:
    """Under the lock."""
    return len(stream_starts(table).episodes) + len(_begun(table))


def find(handle: TableHandle, id: int) -> Span:
    with handle.store.locked:
        table = handle._open()
        # Recovery doesn't mend the records of episodes that began before the table's first step.
        first = table.number(Tape.EPISODES, id * EPISODE_SIZE) if id >= table.entry.episode else -1
        if first < table.native.span()[0] and (first := stream_starts(table).oldest_of(id)) < 0:
            raise Missing(f"episode {id} of {table.where} has been evicted. Call `episodes()` again.")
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


def id_at(handle: TableHandle, id: int, span: Span, index: int) -> int:
    """Of a step of `span`, whose earlier ones may have been evicted since."""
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


def _has_record(table: OpenTable, id: int) -> bool:
    return id * EPISODE_SIZE >= table.entry.tape(Tape.EPISODES).start


def _recent_id(table: OpenTable, id: int, first: int) -> int:
    """A step near the episode's end. The record's hint is outside all checksums, so its row must bear it out."""
    hint = table.number(Tape.EPISODES, id * EPISODE_SIZE + 8) if _has_record(table, id) else first
    true = first < hint < table.native.span()[1] and table.headers(hint, hint + 1)[0, EPISODE] == id
    return hint if true else first
