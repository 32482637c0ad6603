"""Opens and closes a store, alone or beside other processes."""

import contextlib
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass

from stepwell._engine import durability, hosts, reclaim, recovery
from stepwell._engine.catalog import Catalog
from stepwell._engine.engine import Engine
from stepwell._engine.files import PAGE, Files
from stepwell._engine.journal import Word, heads_size, write_first_generation
from stepwell._engine.ram_budget import default_ram
from stepwell._errors import StoreFull, UsageError, damaged, os_errors
from stepwell._os.guards import Finally

MIN_DISK = 250_000


@dataclass(frozen=True)
class Options:
    ram: int | None = None
    disk: int | None = None
    resume: bool = True
    readonly: bool = False
    must_exist: bool = False
    salvage: bool = False  # makes do with files that are cut short, for a repair


def open_engine(files: Files, options: Options, keep: Callable[[Engine, int], None]) -> None:
    """Gives `keep` the engine, and a number that no other process of this run has had. If that fails, it closes."""
    undoing: list[Callable[[], None]] = [files.abandon]

    def undo() -> None:
        for step in undoing:
            step()

    with Finally(undo):
        files.open(options.resume, options.salvage, lambda: _start(files, options))
        if (size := files.size(files.heads)) < PAGE and not files.readonly:
            files.write(files.heads, size, bytes(PAGE - size))
        engine = Engine(files, options.ram or default_ram())
        undoing.insert(0, engine.close)
        if not engine.session.alone() and engine.session.get(Word.BOOT) != hosts.identity(files)[0]:
            raise hosts.in_use_elsewhere(files.path)
        ticket = _join_as_reader(engine) if files.readonly else _join_as_writer(engine, options)
        files.keep()
        files.release_gate()
        keep(engine, ticket)
        undoing.clear()


def _join_as_reader(engine: Engine) -> int:
    with engine.locked:
        return engine.session.user() - 1


def _join_as_writer(engine: Engine, options: Options) -> int:
    if engine.session.alone():
        _take_over(engine, options)
    else:
        engine.files.sign_gate()
    if not engine.files.temporary:
        engine.take_lease()
    begin_writing(engine, options.disk)
    with engine.locked:
        ticket = engine.session.get(Word.TICKETS)
        engine.session.set(Word.TICKETS, ticket + 1)
    return ticket


def begin_writing(engine: Engine, disk: int | None) -> None:
    """Nothing may be written until the catalog durably says that something may have been."""
    with engine.changing:
        settings = engine.catalog.settings
        if disk and disk < settings.disk:
            _check_disk(engine, disk)
        engine.sampler = engine.sampler or settings.sampler
        values = {"dirty": True, "runs": settings.runs + 1, "sampler": None, "disk": disk or settings.disk}
        engine.journal.commit(["store", values], sync=True, urgent=True)


def leave(engine: Engine) -> None:
    """Comes before `engine.close`. It flushes, and the last writer to leave marks the store as whole.

    It keeps the gate: of two that close at once, the second then finds itself alone.
    """
    files, session = engine.files, engine.session
    if files.readonly or files.temporary or session.taken_over:
        return
    # A step that another thread added after the last flush would be lost.
    session.shut_others_out()
    with contextlib.suppress(StoreFull), engine.changing:
        reclaim.return_all_blocks(engine)
    durability.flush(engine)
    session.part_from_children()
    files.take_gate()
    files.sign_gate()
    if session.alone():
        durability.flush(engine, closing=True)


def _start(files: Files, options: Options) -> None:
    catalog = Catalog()
    catalog.settings.features = []
    catalog.settings.disk = options.disk or max(MIN_DISK, shutil.disk_usage(files.path).free * 9 // 10)
    write_first_generation(files, catalog)


def _take_over(engine: Engine, options: Options) -> None:
    """No other writer on this host has the store open, so nothing in the heads file can be taken on trust."""
    files, journal, session = engine.files, engine.journal, engine.session
    host, file = hosts.identity(files)
    moved = session.get(Word.BOOT) not in (0, host)
    whole = journal.load_newest()
    may_be_in_use = moved and (journal.catalog.settings.dirty or not whole) and hosts.changed_lately(files)
    if may_be_in_use:
        if hosts.keep_changing(files):
            raise hosts.in_use_elsewhere(files.path)
        whole = journal.load_newest()
    files.sign_gate()
    if not whole:
        problem = "its catalog has lost its newest records"
        if not options.salvage:
            raise damaged(files.path, problem)
        engine.salvaged.append(f"{problem}, and with them any steps and tables that only they named")
        journal.catalog.settings.dirty = True
    if files.salvaged:
        engine.salvaged.append("its header was rewritten")
    engine.salvaged += engine.check_length(options.salvage)
    _fill_holes(engine)
    in_step = session.get(Word.JOURNAL) == journal.at.word
    if not in_step or session.get(Word.BOOT) != host:
        session.set(Word.FILE, 0)
    if session.get(Word.BOOT) != host:
        _claim_heads(engine, host)
    journal.adopt()
    with engine.changing:
        dirty = journal.catalog.settings.dirty
        if dirty and recovery.heads_survived(engine, engine.table):
            recovery.finish_setting_priorities(engine, engine.table)
        else:
            session.set(Word.FILE, 0)
            if dirty or moved or (journal.at.flaws and not in_step):
                journal.renew()
            if may_be_in_use:
                hosts.outlast_lease()
            if dirty:
                durability.recover(engine)
            else:
                recovery.restore_flushed(engine)
        engine.forget_open_tables()
        session.set(Word.TICKETS, 0)
        session.set(Word.FILE, file)


def _claim_heads(engine: Engine, host: int) -> None:
    """Other hosts must see at once whose they are, which a write through the mapping doesn't promise."""
    files = engine.files
    engine.session.set(Word.SYNC_FAILED, 0)
    engine.session.set(Word.BOOT, host)
    files.write(files.heads, 8 * Word.BOOT, host.to_bytes(8, "little"))
    if not engine.is_local:
        files.sync(files.heads)


def _fill_holes(engine: Engine) -> None:
    """A mapped page past a file's end, or in a hole of a full disk, would be SIGBUS."""
    files, catalog = engine.files, engine.catalog
    if (size := files.size(files.heads)) < heads_size(catalog.id_count):
        files.write(files.heads, size, bytes(heads_size(catalog.id_count) - size))
    length = catalog.space.length
    if files.size(files.data) < length:
        with os_errors("extend", files.location):
            os.ftruncate(files.data, length)
    # A power loss, or a sparse copy such as `cp` makes, leaves holes where blocks were reserved.
    if engine.reserves and (not recovery.heads_are_ours(engine) or os.fstat(files.data).st_blocks * 512 < length):
        for piece in catalog.space.taken():
            files.allocate(*piece, reserve=True)


def _check_disk(engine: Engine, disk: int) -> None:
    """Makes sure that the store fits a smaller budget. Only its sole user can shorten the file."""
    reclaim.settle(engine)
    space, alone = engine.catalog.space, engine.session.alone() and not (engine.shared or engine.session.has_readers())
    length = space.used_length() if alone else max(space.length, engine.files.size(engine.files.data))
    if (short := length - engine.journal.data_limit(disk)) > 0:
        raise UsageError(
            f"store {engine.files.path!r} already takes more than disk={disk:,} bytes. "
            f"The minimum is disk={disk + short * 130 // 128 + 2 * PAGE:,}; a snapshot of it may need less."
        )
    if alone:
        shorter = ["store", {"length": min(length, engine.catalog.settings.length)}]
        engine.journal.commit(["space", length], shorter, sync=True, urgent=True)
        with os_errors("shorten", engine.files.location):
            os.ftruncate(engine.files.data, length)
