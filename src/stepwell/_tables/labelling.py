"""Reads and sets episodes' labels, and gives back the space of those that no longer count."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import TypeVar

from stepwell._engine import label_log, reclaim
from stepwell._engine.allocator import Allocator
from stepwell._engine.catalog import Checkpoint
from stepwell._engine.layout import Tape
from stepwell._engine.open_table import OpenTable
from stepwell._errors import StoreFull
from stepwell._read import label_index
from stepwell._read.label_index import LabelIndex
from stepwell._read.table_cache import when_ready
from stepwell._schema import labels
from stepwell._schema.labels import Labels
from stepwell._tables import episodes
from stepwell._tables.table_handle import TableHandle

Result = TypeVar("Result")

# The tape is tidied when it has doubled since the last time, and grown by this much.
_LEAST_GROWTH = 16 << 10
_MAX_LISTED_KEYS = 1000


def has_any(handle: TableHandle) -> bool:
    return tape_bytes(handle) > 0


def tape_bytes(handle: TableHandle) -> int:
    """What all labels take, with the outdated ones that haven't been tidied away."""
    start, end = label_log.span(handle._current())
    return end - start


def of_episode(handle: TableHandle, episode: int) -> Labels:
    def read(table: OpenTable, index: LabelIndex) -> Labels:
        episodes.require_readable(table, episode)
        return labels.from_text(index.text(table, episode) or b"{}", table.where)

    return _with_index(handle, read)


def texts_of(handle: TableHandle, episode_ids: list[int]) -> list[bytes]:
    """Each episode's labels as JSON, or empty bytes if it has none."""
    return _with_index(handle, lambda table, index: [index.text(table, episode) for episode in episode_ids])


def keys(handle: TableHandle) -> dict[str, int]:
    """How many episodes have each label."""

    def count(table: OpenTable, index: LabelIndex) -> dict[str, int]:
        is_readable, counts = episodes.readable_test(table), collections.Counter[str]()
        for record in index.last_records(table):
            for key in labels.from_text(record.text, table.where) if is_readable(record.episode) else ():
                if key in counts or len(counts) < _MAX_LISTED_KEYS:
                    counts[key] += 1
        return dict(sorted(counts.items()))

    return _with_index(handle, count)


def label(handle: TableHandle, episode: int, changes: Labels) -> None:
    def change(table: OpenTable, index: LabelIndex) -> None:
        episodes.require_readable(table, episode)
        before = index.text(table, episode) or b"{}"
        if (text := labels.to_text(labels.from_text(before, table.where) | changes, table.where)) != before:
            tidy(handle)
            append(handle, episode, text, handle.store.policy.evict)

    handle.store.require_writable()
    _with_index(handle, change)


def append(handle: TableHandle, episode: int, text: bytes, evict: bool) -> None:
    with handle.store._engine.changing:
        table = handle._current()
        table.store.session.publish_labels(table.table_id, write(handle, table.head(), episode, text, evict))


def write(handle: TableHandle, head: Checkpoint, episode: int, text: bytes, evict: bool) -> int:
    """Writes a record inside a change that will leave the table at `head`. Returns the tape's end, to be published."""
    table, needed = handle._table, head._replace(labels=head.labels + label_log.record_size(text))
    if needed.labels > table.entry.tape(Tape.LABELS).end:
        Allocator(table, handle.store._engine.table, evict, head, needed, coming=0, is_whole=True).make()
    return label_log.write(table, head, episode, text)


def tidy(handle: TableHandle) -> None:
    """Drops the oldest records if their episodes are gone.

    If most of the rest are outdated, it writes the current ones again at the tape's end, and drops all before them.
    """

    def drop_or_move(table: OpenTable, index: LabelIndex) -> None:
        is_readable, (start, end) = episodes.readable_test(table), label_log.span(table)
        oldest, needed = end, 0
        for record in label_log.records(table, start, end):
            if is_readable(record.episode):
                oldest = min(oldest, record.address)
                needed += (record.end - record.address) * (index.address(record.episode) == record.address)
        if end - oldest > 2 * needed:
            with contextlib.suppress(StoreFull):
                _write_again(handle, (record for record in index.last_records(table) if is_readable(record.episode)))
                oldest = end
        _drop_before(handle, oldest)

    table = handle._current()
    start, end = label_log.span(table)
    if end - start > 2 * table.entry.labels.tidy_size + _LEAST_GROWTH:
        _with_index(handle, drop_or_move)


def check(handle: TableHandle, repair: bool) -> bool:
    """Returns whether all records are sound. A repair keeps those that are."""
    with handle.store.locked:
        table = handle._current()
        start, end = label_log.span(table)
        if max((record.end for record in label_log.sound_records(table, start, end)), default=start) >= end:
            return True
        if repair:
            _write_again(handle, label_log.sound_records(table, start, end, past_damage=True))
            _drop_before(handle, end)
            table.sampling = None
        return False


def _write_again(handle: TableHandle, records: Iterable[label_log.LabelRecord]) -> None:
    """Copies records to the tape's end. It flushes, since the copies must be durable before the originals go."""
    for record in records:
        append(handle, record.episode, record.text, evict=False)
    handle.store.flush()


def _drop_before(handle: TableHandle, address: int) -> None:
    with handle.store._engine.changing:
        table = handle._current()
        # A power loss must not bring back episodes whose labels have gone.
        table.store.journal.commit(*reclaim.trim(table, 0, labels_start=address)[0], urgent=True)


def _with_index(handle: TableHandle, job: Callable[[OpenTable, LabelIndex], Result]) -> Result:
    def on_table(table: OpenTable) -> Result:
        return when_ready(table, functools.partial(label_index.advance, table), functools.partial(job, table))

    return handle._on_table(on_table)
