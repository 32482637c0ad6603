"""Finds the steps again after a crash, or after the filesystem has dropped some. All under the lock."""

import contextlib
from collections.abc import Callable
from typing import Any

from stepwell._engine import hosts, label_log
from stepwell._engine.catalog import Checkpoint, Seal
from stepwell._engine.journal import Word, heads_size
from stepwell._engine.layout import Tape
from stepwell._engine.open_store import OpenStore
from stepwell._engine.open_table import OpenTable
from stepwell._errors import FileError

# Heads that outlived their writer in the page cache are believed once this many of the newest steps verify.
_SPOT_CHECK = 2048

# Gives a store's tables by their ids.
Tables = Callable[[int], OpenTable]


def heads_are_ours(store: OpenStore) -> bool:
    """Whether they were written under this kernel, for this data file."""
    return (store.session.get(Word.BOOT), store.session.get(Word.FILE)) == hosts.identity(store.files)


def heads_survived(store: OpenStore, tables: Tables) -> bool:
    """Whether the last users were merely killed. All that they wrote is then still there, heads included."""
    session = store.session
    if not heads_are_ours(store) or (session.get(Word.SYNC_FAILED) and not store.is_local):
        return False
    for table_id, entry in store.catalog.entries.items():
        head = Checkpoint(*session.checkpoint(table_id))
        if not session.sound(table_id) or head.next < max(entry.flushed.next, entry.first, head.summed):
            return False
        if head.next > entry.flushed.next:
            session.touch(table_id, True)
            # A network filesystem may have refused any page that the killed writer left.
            if _unsound_steps(tables(table_id), head.next - _SPOT_CHECK if store.is_local else 0):
                return False
    return True


def finish_setting_priorities(store: OpenStore, tables: Tables) -> None:
    """Only the heads tell a priority that a kill tore from a damaged one, and they may not survive the next crash."""
    for table_id in store.catalog.entries:
        if Checkpoint(*store.session.checkpoint(table_id)).summed < 0:
            # The store must open on a full disk too. The table's first use tries again.
            with contextlib.suppress(FileError):
                tables(table_id).native.settle(priorities=True)


def restore_flushed(store: OpenStore) -> None:
    """For a store that was closed."""
    for table_id, entry in store.catalog.entries.items():
        store.session.restore(table_id, entry.flushed)


def recover(store: OpenStore, tables: Tables) -> dict[int, dict[str, Any]]:
    """Rebuilds the heads from the last flush, and keeps the later steps as far as their checksums hold.

    Returns the values that each table's entry must get.
    """
    heads = _roll_all_forward(store, tables)
    _restore(store, heads)
    return _changes(store, heads)


def drop_lost_steps(store: OpenStore, tables: Tables) -> str:
    """NFS learns of a full quota only when it writes pages back, and then forgets them.

    Takes each table back to its last sound step, as after a power loss. Returns what was lost, in words, if anything.
    """
    session, entries = store.session, store.catalog.entries
    touched = [tables(table_id) for table_id in session.touched(store.catalog.id_count) if table_id in entries]
    if not any(_unsound_steps(table, 0) or _has_unsound_labels(table) for table in touched):
        return ""
    before = sum(table.head().next for table in touched)
    # Each process cuts its streams once it has seen this, since they may lead to lost steps.
    session.set(Word.ROLLBACKS, session.get(Word.ROLLBACKS) + 1)
    heads = _roll_all_forward(store, tables)
    changes = _changes(store, heads)
    store.journal.commit(*(["set", table_id, values] for table_id, values in changes.items()), urgent=True)
    _restore(store, heads)
    lost = before - sum(table.head().next for table in touched)
    return (
        f"Its filesystem has dropped data that it had accepted: the newest {lost:,} steps are lost, and their ids "
        "will be given out again. Updates, priorities and labels since the last flush may be lost too. "
        "Flushed steps are safe."
    )


def _unsound_steps(table: OpenTable, start: int) -> int:
    """How many of the unflushed steps from `start` on lie at or after the first that doesn't verify."""
    first, next_id = table.native.span()
    if (start := max(start, first, table.entry.flushed.next)) >= next_id:
        return 0
    table.native.settle(priorities=False)
    return next_id - table.native.verify(start, next_id, mend=False)[0]


def _has_unsound_labels(table: OpenTable) -> bool:
    head = table.head()
    return label_log.recovered_end(table, head.next) < head.labels


def _roll_all_forward(store: OpenStore, tables: Tables) -> dict[int, Checkpoint]:
    entries = store.catalog.entries
    return {id: _roll_forward(tables(id)) if entry.fields else Checkpoint() for id, entry in entries.items()}


def _restore(store: OpenStore, heads: dict[int, Checkpoint]) -> None:
    for table_id, head in heads.items():
        store.session.restore(table_id, head, interrupted=True)


def _changes(store: OpenStore, heads: dict[int, Checkpoint]) -> dict[int, dict[str, Any]]:
    changes = {}
    for table_id, head in heads.items():
        entry = store.catalog.entries[table_id]
        seals = [Seal(min(seal.id, head.next), min(seal.row, head.next), seal.blob) for seal in entry.seals]
        changes[table_id] = {"salts": entry.salted(head.next), "crashed": head.next, "seals": seals}
        if entry.deleted:
            changes[table_id]["deleted"] = entry.deleted.below(head.episodes).dump()
    return changes


def _roll_forward(table: OpenTable) -> Checkpoint:
    entry, stop = table.entry, table.room()
    flushed = entry.flushed
    # An append that was refused or cut short may have left whole steps past the head.
    if (last_head := _head_before_append(table)) is not None:
        stop = min(stop, last_head)
    start = max(flushed.next, entry.first)
    blob = max(flushed.blob, entry.seals[-1].blob, entry.tape(Tape.BLOBS).start)
    counters = (blob, max(flushed.episodes, entry.episode), flushed.ragged, flushed.gap)
    table.follow(entry, recovering=True)
    next_id, _, _, counters = table.native.verify(start, max(start, stop), True, recovering=True, counters=counters)
    summed = -1 if entry.alpha is not None else 0
    return Checkpoint(next_id, *counters, flushed.top_priority, summed, label_log.recovered_end(table, next_id))


def _head_before_append(table: OpenTable) -> int | None:
    """The next id, if the heads file is sound and shows an append that never finished."""
    store = table.store
    if not store.has_heads or store.files.size(store.files.heads) < heads_size(table.table_id + 1):
        return None
    return store.session.unfinished_append(table.table_id)
