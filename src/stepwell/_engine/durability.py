"""Flushing, and finding the steps again after a crash."""

import zlib

from stepwell import _native
from stepwell._engine.catalog import Checkpoint, Seal
from stepwell._engine.engine import Engine
from stepwell._engine.files import Files
from stepwell._engine.journal import Word
from stepwell._engine.layout import Tape
from stepwell._engine.open_table import OpenTable
from stepwell._errors import FileError
from stepwell._os import processes

# Heads that outlived their writer in the page cache are believed once this many of the newest steps verify.
_SPOT_CHECK = 2048


def flush(engine: Engine, closing: bool = False) -> None:
    """`closing`: the caller is the store's last user."""
    files = engine.files
    if files.frozen or files.temporary:
        return
    if engine.session.in_mid_change():
        # A signal handler has cut into a change. Recovery finds every step whose bytes are durable.
        for fd in files.fds:
            files.sync(fd)
        return
    with engine.locked:
        busy = engine.session.touched(engine.catalog.id_count)
    # Most of the wait happens here, where it holds up no other writer.
    if busy and not closing:
        _sync_data(engine)
    with engine.changing:
        # The next run won't know of an append that was cut short, and of the rows that it left.
        for table_id in filter(engine.session.appending, engine.catalog.entries if closing else ()):
            engine.renew_salt(table_id)
        _checkpoint(engine, {"dirty": False} if closing and engine.catalog.settings.dirty else {})


def flush_and_count(engine: Engine, flushes: int) -> None:
    """Under the lock. Syncs the whole data file, and raises the count of flushes to at least `flushes`."""
    _checkpoint(engine, {"dirty": True})
    if flushes > engine.catalog.settings.flushes:
        engine.journal.commit(["store", {"flushes": flushes}])


def _checkpoint(engine: Engine, settings: dict[str, object], changes: list[object] | None = None) -> None:
    catalog, session = engine.catalog, engine.session
    table_ids = [table_id for table_id in session.touched(catalog.id_count) if table_id in catalog.entries]
    if not table_ids and not settings:
        return None if engine.journal.is_durable() else engine.journal.sync()
    for table_id in table_ids:
        engine.table(table_id).native.settle(priorities=changes is None)
    if session.get(Word.SYNC_FAILED):
        for table_id in table_ids:
            _write_again(engine.table(table_id))
    _sync_data(engine)
    session.set(Word.SYNC_FAILED, 0)
    settings = settings | {"flushes": catalog.settings.flushes + 1, "length": catalog.space.length}
    heads = [["set", table_id, {"flushed": session.checkpoint(table_id)}] for table_id in table_ids]
    engine.journal.commit(["store", settings], *heads, *changes or [], sync=True, urgent=True)
    for table_id in table_ids:
        session.touch(table_id, False)


def _sync_data(engine: Engine) -> None:
    try:
        engine.files.sync(engine.files.data)
    except FileError:
        engine.session.set(Word.SYNC_FAILED, 1)
        raise


def _write_again(table: OpenTable) -> None:
    """A failed sync leaves its pages marked clean, and any of the table's may be among them."""
    buffer = memoryview(bytearray(256 << 10))
    for tape, end in table.ends(table.head()).items():
        extents = table.entry.tape(tape)
        end = min(end, extents.end)
        for at in range(extents.start, end, len(buffer)):
            table.native.read(tape, at, part := buffer[: end - at])
            table.native.write(tape, at, part)


def identity(files: Files) -> tuple[int, int]:
    """The page cache and the file that heads written now belong to, as two numbers for the heads file."""
    file = f"{files.identity()} {_native.birth_time(files.data)}"
    return zlib.crc32(processes.boot().encode()) + 1, zlib.crc32(file.encode()) + 1


def heads_survived(engine: Engine) -> bool:
    """Whether the last users were merely killed. All that they wrote is then still there, heads included."""
    session = engine.session
    if (session.get(Word.BOOT), session.get(Word.FILE)) != identity(engine.files):
        return False
    for table_id, entry in engine.catalog.entries.items():
        head = Checkpoint(*session.checkpoint(table_id))
        if not session.sound(table_id) or head.next < max(entry.flushed.next, entry.first, head.summed):
            return False
        if head.next > entry.flushed.next:
            session.touch(table_id, True)
            native = engine.table(table_id).native
            native.settle(priorities=False)
            start = max(native.span()[0], entry.flushed.next, head.next - _SPOT_CHECK)
            if native.verify(start, head.next, mend=False)[0] < head.next:
                return False
    return True


def recover(engine: Engine) -> None:
    """Rebuilds the heads from the last flush, and keeps the later steps as far as their checksums hold."""
    changes: list[object] = []
    for table_id, entry in engine.catalog.entries.items():
        head = _roll_forward(engine.table(table_id)) if entry.fields else Checkpoint()
        engine.session.restore(table_id, head, interrupted=True)
        seals = [Seal(min(seal.id, head.next), min(seal.row, head.next), seal.blob) for seal in entry.seals]
        changes.append(["set", table_id, {"salts": entry.salted(head.next), "crashed": head.next, "seals": seals}])
    _checkpoint(engine, {"dirty": True}, changes)


def _roll_forward(table: OpenTable) -> Checkpoint:
    entry, session = table.entry, table.store.session
    flushed, stop = entry.flushed, table.room()
    # An append that was refused or cut short may have left whole steps past the head.
    if session.sound(table.table_id) and session.appending(table.table_id):
        stop = min(stop, table.head().next)
    start = max(flushed.next, entry.first)
    blob = max(flushed.blob, entry.seals[-1].blob, entry.tape(Tape.BLOBS).start)
    counters = (blob, max(flushed.episodes, entry.episode), flushed.ragged, flushed.gap)
    table.follow(entry, recovering=True)
    mend = not table.store.files.frozen
    next_id, _, _, counters = table.native.verify(start, max(start, stop), mend, recovering=True, counters=counters)
    return Checkpoint(next_id, *counters, flushed.top_priority, -1 if entry.alpha is not None else 0)
