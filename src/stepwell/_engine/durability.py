"""Flushing, and finding the steps again after a crash."""

import zlib

from stepwell import _native
from stepwell._engine.catalog import Checkpoint, Seal
from stepwell._engine.engine import Engine
from stepwell._engine.files import Files
from stepwell._engine.journal import Word
from stepwell._engine.layout import Tape
from stepwell._engine.open_table import Backing
from stepwell._errors import FileError
from stepwell._os import processes

# Heads that outlived their writer in the page cache are believed once this many of the newest steps verify.
_SPOT_CHECK = 2048


def flush(engine: Engine, closing: bool = False) -> None:
    """`closing`: the caller is the store's last user."""
    files = engine.files
    if files.frozen or files.temporary:
        return
    if engine.volume.in_mid_change():
        # A signal handler has cut into a change. Recovery finds every step whose bytes are durable.
        for fd in files.fds:
            files.sync(fd)
        return
    with engine.locked:
        busy = engine.volume.touched(engine.catalog.slot_count)
    # Most of the wait happens here, where it holds up no other writer.
    if busy and not closing:
        _sync_data(engine)
    with engine.changing:
        # The next run won't know of an append that was cut short, and of the rows that it left.
        for slot in filter(engine.volume.appending, engine.catalog.entries if closing else ()):
            engine.renew_salt(slot)
        _checkpoint(engine, {"dirty": False} if closing and engine.catalog.settings.dirty else {})


def flush_and_count(engine: Engine, flushes: int) -> None:
    """Under the lock. Syncs the whole data file, and raises the count of flushes to at least `flushes`."""
    _checkpoint(engine, {"dirty": True})
    if flushes > engine.catalog.settings.flushes:
        engine.log.commit(["store", {"flushes": flushes}])


def _checkpoint(engine: Engine, settings: dict[str, object], changes: list[object] | None = None) -> None:
    catalog, volume = engine.catalog, engine.volume
    slots = [slot for slot in volume.touched(catalog.slot_count) if slot in catalog.entries]
    if not slots and not settings:
        return None if engine.log.is_durable() else engine.log.sync()
    for slot in slots:
        engine.backing(slot).ring.settle(priorities=changes is None)
    if volume.get(Word.SYNC_FAILED):
        for slot in slots:
            _write_again(engine.backing(slot))
    _sync_data(engine)
    volume.set(Word.SYNC_FAILED, 0)
    settings = settings | {"flushes": catalog.settings.flushes + 1, "length": catalog.space.length}
    heads = [["set", slot, {"flushed": volume.checkpoint(slot)}] for slot in slots]
    engine.log.commit(["store", settings], *heads, *changes or [], sync=True, urgent=True)
    for slot in slots:
        volume.touch(slot, False)


def _sync_data(engine: Engine) -> None:
    try:
        engine.files.sync(engine.files.data)
    except FileError:
        engine.volume.set(Word.SYNC_FAILED, 1)
        raise


def _write_again(backing: Backing) -> None:
    """A failed sync leaves its pages marked clean, and any of the table's may be among them."""
    buffer = memoryview(bytearray(256 << 10))
    for tape, end in backing.ends(backing.head()).items():
        extents = backing.entry.tape(tape)
        end = min(end, extents.end)
        for at in range(extents.start, end, len(buffer)):
            backing.ring.read(tape, at, part := buffer[: end - at])
            backing.ring.write(tape, at, part)


def identity(files: Files) -> tuple[int, int]:
    """The page cache and the file that heads written now belong to, as two numbers for the heads file."""
    file = f"{files.identity()} {_native.birth_time(files.data)}"
    return zlib.crc32(processes.boot().encode()) + 1, zlib.crc32(file.encode()) + 1


def heads_survived(engine: Engine) -> bool:
    """Whether the last users were merely killed. All that they wrote is then still there, heads included."""
    volume = engine.volume
    if (volume.get(Word.BOOT), volume.get(Word.FILE)) != identity(engine.files):
        return False
    for slot, entry in engine.catalog.entries.items():
        head = Checkpoint(*volume.checkpoint(slot))
        if not volume.sound(slot) or head.next < max(entry.flushed.next, entry.first, head.summed):
            return False
        if head.next > entry.flushed.next:
            volume.touch(slot, True)
            ring = engine.backing(slot).ring
            ring.settle(priorities=False)
            start = max(ring.span()[0], entry.flushed.next, head.next - _SPOT_CHECK)
            if ring.verify(start, head.next, mend=False)[0] < head.next:
                return False
    return True


def recover(engine: Engine) -> None:
    """Rebuilds the heads from the last flush, and keeps the later steps as far as their checksums hold."""
    changes: list[object] = []
    for slot, entry in engine.catalog.entries.items():
        head = _roll_forward(engine.backing(slot)) if entry.fields else Checkpoint()
        engine.volume.restore(slot, head, interrupted=True)
        seals = [Seal(min(seal.id, head.next), min(seal.row, head.next), seal.blob) for seal in entry.seals]
        changes.append(["set", slot, {"salts": entry.salted(head.next), "crashed": head.next, "seals": seals}])
    _checkpoint(engine, {"dirty": True}, changes)


def _roll_forward(backing: Backing) -> Checkpoint:
    entry, volume = backing.entry, backing.engine.volume
    flushed, stop = entry.flushed, backing.room()
    # An append that was refused or cut short may have left whole steps past the head.
    if volume.sound(backing.slot) and volume.appending(backing.slot):
        stop = min(stop, backing.head().next)
    start = max(flushed.next, entry.first)
    blob = max(flushed.blob, entry.seals[-1].blob, entry.tape(Tape.BLOBS).start)
    counters = (blob, max(flushed.episodes, entry.episode), flushed.ragged, flushed.gap)
    backing.follow(entry, recovering=True)
    mend = not backing.engine.files.frozen
    next_id, _, _, counters = backing.ring.verify(start, max(start, stop), mend, recovering=True, counters=counters)
    return Checkpoint(next_id, *counters, flushed.top_priority, -1 if entry.alpha is not None else 0)
