"""Opens and closes a store, alone or beside other processes."""

import errno
import os
import shutil
from dataclasses import dataclass

from stepwell._engine import durability, reclaim
from stepwell._engine.catalog import Catalog
from stepwell._engine.engine import Engine
from stepwell._engine.files import PAGE, Files
from stepwell._engine.journal import Word, heads_size, write_first_generation
from stepwell._engine.ram_budget import default_ram
from stepwell._errors import FileError, UsageError, damaged, os_errors

MIN_DISK = 250_000


@dataclass(frozen=True)
class Options:
    ram: int | None = None
    disk: int | None = None
    resume: bool = True
    readonly: bool = False
    salvage: bool = False  # makes do with files that are cut short, for a repair


def open_engine(files: Files, options: Options) -> tuple[Engine, int]:
    """Returns the engine, and how many processes have opened the store since it was last unused."""
    with files.opening(not options.readonly, options.resume, options.salvage, lambda: _start(files, options)):
        if (size := files.size(files.heads)) < PAGE and not files.frozen:
            files.write(files.heads, size, bytes(PAGE - size))
        engine = Engine(files, options.ram or default_ram())
        try:
            files.sign_gate()
            if files.frozen or engine.session.alone():
                _take_over(engine, options)
            elif engine.session.get(Word.BOOT) != durability.identity(files)[0]:
                raise FileError(
                    f"store {files.path!r} is open on another host. One host at a time can use a store.", errno.EBUSY
                )
            if not options.readonly:
                begin_writing(engine, options.disk)
            with engine.locked:
                ticket = engine.session.get(Word.TICKETS)
                engine.session.set(Word.TICKETS, ticket + 1)
        except BaseException:
            engine.session.close()
            raise
    return engine, ticket


def begin_writing(engine: Engine, disk: int | None) -> None:
    """Nothing may be written until the catalog durably says that something may have been."""
    with engine.changing:
        if engine.files.frozen:
            raise FileError(f"can't write to store {engine.files.path!r}: {os.strerror(errno.EACCES)}.", errno.EACCES)
        settings = engine.catalog.settings
        if disk and disk < settings.disk:
            _check_disk(engine, disk)
        engine.sampler = engine.sampler or settings.sampler
        values = {"dirty": True, "runs": settings.runs + 1, "sampler": None, "disk": disk or settings.disk}
        engine.journal.commit(["store", values], sync=True, urgent=True)


def close_engine(engine: Engine) -> None:
    """The last user to leave marks the store as whole, if it is allowed to write."""
    try:
        if not engine.files.frozen and not engine.files.temporary:
            engine.session.part_from_children()
            with engine.files.gate():
                engine.files.sign_gate()
                if engine.session.alone():
                    durability.flush(engine, closing=True)
                # Leaving inside the gate: of two that close at once, the second then finds itself alone.
                engine.close()
    finally:
        engine.close()


def _start(files: Files, options: Options) -> None:
    catalog = Catalog()
    catalog.settings.disk = options.disk or max(MIN_DISK, shutil.disk_usage(files.path).free * 9 // 10)
    write_first_generation(files, catalog)


def _take_over(engine: Engine, options: Options) -> None:
    """Nobody else has the store open, so nothing in the heads file can be taken on trust."""
    files, journal, session = engine.files, engine.journal, engine.session
    if not journal.load_newest():
        problem = "its catalog has lost its newest records"
        if not options.salvage:
            raise damaged(files.path, problem)
        engine.salvaged.append(f"{problem}, and with them any steps and tables that only they named")
        journal.catalog.settings.dirty = True
    if files.salvaged:
        engine.salvaged.append("its header was rewritten")
    _check_length(engine, options)
    if session.get(Word.BOOT) != durability.identity(files)[0]:
        session.set(Word.SYNC_FAILED, 0)
    in_step = session.get(Word.JOURNAL) == journal.at.word
    if (size := files.size(files.heads)) < heads_size(journal.catalog.id_count) and not files.frozen:
        files.write(files.heads, size, bytes(heads_size(journal.catalog.id_count) - size))
    journal.adopt()
    with engine.changing:
        if not (journal.catalog.settings.dirty and in_step and durability.heads_survived(engine)):
            session.set(Word.FILE, 0)
            if not files.frozen and (journal.catalog.settings.dirty or (journal.at.flaws and not in_step)):
                journal.renew()
            if journal.catalog.settings.dirty:
                durability.recover(engine)
            else:
                for table_id, entry in journal.catalog.entries.items():
                    session.restore(table_id, entry.flushed)
        engine.forget_open_tables()
        session.set(Word.TICKETS, 0)
        for word, value in zip((Word.BOOT, Word.FILE), durability.identity(files), strict=True):
            session.set(word, value)


def _check_length(engine: Engine, options: Options) -> None:
    """A mapped page past the file's end, or in a hole of a full disk, would be SIGBUS."""
    files, catalog = engine.files, engine.catalog
    size, length = files.size(files.data), catalog.space.length
    if length > catalog.settings.disk:
        raise damaged(files.path, "its catalog names more space than its budget")
    if size < catalog.settings.length:
        problem = f"its data file has {size:,} bytes, not {catalog.settings.length:,}"
        if not options.salvage:
            raise damaged(files.path, problem)
        engine.salvaged.append(problem)
    if files.frozen:
        return engine.budget.limit_mapping(size)
    if size < length:
        with os_errors("extend store", files.path):
            os.ftruncate(files.data, length)
    # A power loss, or a sparse copy such as `cp` makes, leaves holes where blocks were reserved.
    familiar = (engine.session.get(Word.BOOT), engine.session.get(Word.FILE)) == durability.identity(files)
    if engine.reserves and (not familiar or os.fstat(files.data).st_blocks * 512 < length):
        for piece in catalog.space.taken():
            files.allocate(*piece, reserve=True)


def _check_disk(engine: Engine, disk: int) -> None:
    """Makes sure that the store fits a smaller budget. Only its sole user can shorten the file."""
    reclaim.settle(engine)
    space, alone = engine.catalog.space, engine.session.alone() and not engine.shared
    length = space.used_length() if alone else max(space.length, engine.files.size(engine.files.data))
    if (short := length - engine.journal.data_limit(disk)) > 0:
        raise UsageError(
            f"store {engine.files.path!r} already takes more than disk={disk:,} bytes. "
            f"The minimum is disk={disk + short * 130 // 128 + 2 * PAGE:,}; a snapshot of it may need less."
        )
    if alone:
        shorter = ["store", {"length": min(length, engine.catalog.settings.length)}]
        engine.journal.commit(["space", length], shorter, sync=True, urgent=True)
        with os_errors("shorten store", engine.files.path):
            os.ftruncate(engine.files.data, length)
