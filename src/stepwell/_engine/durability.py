"""Flushing."""

import contextlib

from stepwell._engine import recovery
from stepwell._engine.catalog import Checkpoint
from stepwell._engine.engine import Engine
from stepwell._engine.journal import Word
from stepwell._engine.open_table import OpenTable
from stepwell._errors import FileError, StepwellError


def flush(engine: Engine, closing: bool = False) -> None:
    """`closing`: the caller is the store's last user."""
    files = engine.files
    if files.readonly or files.temporary:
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
    if session.get(Word.SYNC_FAILED) and changes is None:
        engine.require_no_lost_steps()
    for table_id in table_ids:
        engine.table(table_id).native.settle(priorities=changes is None)
    if session.get(Word.SYNC_FAILED):
        for table_id in table_ids:
            _write_again(engine.table(table_id))
    _sync_data(engine)
    session.set(Word.SYNC_FAILED, 0)
    settings = settings | {"flushes": catalog.settings.flushes + 1, "length": catalog.space.length}
    heads = [["set", table_id, {"flushed": Checkpoint(*session.checkpoint(table_id)).dump()}] for table_id in table_ids]
    engine.journal.commit(["store", settings], *heads, *changes or [], sync=True, urgent=True)
    for table_id in table_ids:
        session.touch(table_id, False)


def _sync_data(engine: Engine) -> None:
    try:
        engine.files.sync(engine.files.data)
    except FileError as error:
        engine.session.set(Word.SYNC_FAILED, 1)
        outcome = "What has changed since the last flush isn't safe until a flush succeeds."
        # If this fails too, the next flush looks again.
        with contextlib.suppress(StepwellError):
            outcome = _drop_lost_steps(engine) or outcome
        raise type(error)(f"{error} {outcome}", error.errno) from error.__cause__


def _drop_lost_steps(engine: Engine) -> str:
    if engine.session.in_mid_change():
        return recovery.drop_lost_steps(engine, engine.table)
    with engine.changing:
        return recovery.drop_lost_steps(engine, engine.table)


def _write_again(table: OpenTable) -> None:
    """A failed sync leaves its pages marked clean, and any of the table's may be among them."""
    buffer = memoryview(bytearray(256 << 10))
    for tape, end in table.ends(table.head()).items():
        extents = table.entry.tape(tape)
        end = min(end, extents.end)
        for at in range(extents.start, end, len(buffer)):
            table.native.read(tape, at, part := buffer[: end - at])
            table.native.write(tape, at, part)


def recover(engine: Engine) -> None:
    """Under the lock. Recovers from a crash, and makes the outcome durable."""
    changes = recovery.recover(engine, engine.table)
    _checkpoint(engine, {"dirty": True}, [["set", table_id, values] for table_id, values in changes.items()])
