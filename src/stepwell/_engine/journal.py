"""Keeps this process's catalog in step with the journal, and adds to the journal. All under the lock."""

import dataclasses
import enum
import errno
import zlib
from collections.abc import Callable

from stepwell import _native
from stepwell._engine import records
from stepwell._engine.catalog import Catalog, UnknownFeature
from stepwell._engine.files import PAGE, Files
from stepwell._engine.records import HEADROOM, Position, Record
from stepwell._engine.space import round_up
from stepwell._errors import FileError, StoreFull, beyond_repair, damaged, taken_over

_ALL_ONES = 2**64 - 1
_NONSENSE = (ValueError, TypeError, LookupError, OverflowError, AttributeError, RecursionError, zlib.error)


class Word(enum.IntEnum):
    """The store's own numbers in the heads file."""

    JOURNAL = 1  # where the journal ends
    FREES = 2  # counts the records that let space go, so that a reader without the lock can tell
    DURABLE = 3  # how far the journal has been synced
    DURABLE_INVERSE = 4
    UNSURE = 5  # a write or a sync of the journal was cut short, so only a new generation can be trusted
    TICKETS = 6  # the processes that have opened the store since it was last unused
    BOOT = 7  # the kernel whose page cache holds these heads
    FILE = 8  # the data file that they belong to
    SYNC_FAILED = 9  # of the data file
    KEPT = 10  # the journal may be durable up to here, so the next record begins on a page of its own
    ROLLBACKS = 11  # counts the times that steps were taken back, because the filesystem had dropped them


def write_first_generation(files: Files, catalog: Catalog) -> None:
    data, at = records.encode_generation(0, catalog.dump())
    length = round_up(len(data) + HEADROOM, PAGE)
    files.write(files.catalog(1), 0, bytes(length))
    _write(files, at, data.ljust(length, b"\0"))


def _write(files: Files, end: Position, data: bytearray) -> None:
    files.write(files.catalog(end.generation), 0, memoryview(data))
    files.sync(files.catalog(end.generation))


class Journal:
    """`changed` is told which tables to look at again, or None for all."""

    def __init__(self, files: Files, session: _native.Session, changed: Callable[[set[int] | None], None]) -> None:
        self._files, self._session, self._changed = files, session, changed
        self.catalog = Catalog()
        self.at = Position()
        # False while records are being applied: an interrupt or a fork then leaves the catalog half made.
        self._whole = False
        self.is_fenced = False  # another host's catalog would be noticed

    def refresh(self) -> None:
        word = self._session.get(Word.JOURNAL)
        generation, end = divmod(word, 2**32)
        if self._whole and generation == self.at.generation:
            self._whole = False
            table_ids: set[int] | None
            self.at, table_ids = self._replay(self.catalog, self.at, end)
        else:
            self._whole = False
            (self.catalog, self.at), table_ids = self._load(generation % 2, end), None
        if self.at.word != word:
            raise damaged(self._files.path, "its catalog ends too soon")
        self._publish_locally(table_ids)

    def load_newest(self, up_to: int | None = None) -> bool:
        """Goes by the files, since the heads may be from before a crash; or by a live writer's end of the journal.

        Returns False if records that were known to be durable are gone.
        """
        self._whole = False
        if up_to is not None:
            generation, end = divmod(up_to, 2**32)
            self.catalog, self.at = self._load(generation % 2, end)
            return self.at.word == up_to
        # These come first, because a writer on another host may move them on.
        durable, inverse = self._stored_word(Word.DURABLE), self._stored_word(Word.DURABLE_INVERSE)
        starts = [start for index in (0, 1) if (start := records.beginning(self._files, index))]
        for start in sorted(starts, key=lambda start: -start.generation):
            self.catalog, self.at = self._load(start.generation % 2, None)
            if self.at.start:
                break
        if not self.at.start:
            raise beyond_repair(self._files.path, "it has no catalog")
        return durable ^ inverse != _ALL_ONES or durable <= self.at.word

    def adopt(self) -> None:
        """Makes what `load_newest` found the store's catalog."""
        if self._session.get(Word.JOURNAL) != self.at.word or self._session.get(Word.DURABLE) > self.at.word:
            self._session.set(Word.DURABLE_INVERSE, self._session.get(Word.DURABLE))
            self._session.set(Word.JOURNAL, self.at.word)
        self._session.set(Word.KEPT, self.at.word)
        self._publish_locally(None)

    def tell_tables(self, table_ids: set[int] | None) -> None:
        self._changed(table_ids)

    def mark_caught_up(self, word: int) -> None:
        """Until the heads file shows another end of the journal than `word`."""
        self._whole = True
        self._session.caught_up(word, self.catalog.settings.flushes % (2**32 - 1))

    def renew(self) -> None:
        """After a crash: records that outlived an earlier, lost one must never follow its replacement."""
        # The generation that is about to be overwritten may be the only durable one.
        self._files.sync(self._files.catalog(self.at.generation))
        self.compact()

    def commit(self, *operations: object, sync: bool = False, urgent: bool = False) -> None:
        """An `urgent` record frees or saves something, so it may use up the headroom."""
        record: Record = list(operations)
        at = self._append(record, sync, urgent)
        self._whole = False
        if any(operation[0] in ("keep", "drop") for operation in record):
            self._session.set(Word.FREES, (self._session.get(Word.FREES) + 1) & _ALL_ONES)
        self._announce(at)
        if sync:
            self._note_durable()
        self._publish_locally(self.catalog.apply(record))
        if sync:
            self.require_own()

    def sync(self) -> None:
        if self._session.get(Word.UNSURE):
            return self.compact()
        # A failed sync leaves its pages marked clean, so that a later one would skip them.
        self._session.set(Word.UNSURE, 1)
        self._files.sync(self._files.catalog(self.at.generation))
        self._session.set(Word.UNSURE, 0)
        self._note_durable()
        self.require_own()

    def is_durable(self) -> bool:
        return self._session.get(Word.DURABLE) == self.at.word and not self._session.get(Word.UNSURE)

    def require_own(self) -> None:
        """Refuses to go on once another host has begun a generation of the catalog."""
        if not self.is_fenced:
            return
        # A compaction that was cut short here leaves the start of the next generation too.
        newest = self.at.generation + self._session.get(Word.UNSURE)
        for index in (0, 1):
            _native.revalidate(self._files.catalog(index))
            if (start := records.first_header(self._files, index)) and (
                start.generation > newest or (start.generation == self.at.generation and start.nonce != self.at.nonce)
            ):
                self._session.taken_over = True
                raise taken_over(self._files.path)

    def compact(self) -> None:
        self.require_own()
        data, at = records.encode_generation(self.at.generation + 1, self.catalog.dump())
        self._extend(len(data))
        self._session.set(Word.UNSURE, 1)
        _write(self._files, at, data)
        self._whole = False
        self._announce(at)
        self._note_durable()
        self.catalog.space.settle()
        self._publish_locally(set())

    def flaws(self) -> int:
        """Reads the journal again. Returns how many of its records have lost a copy, or both."""
        at = Position(self.at.generation, self.at.nonce)
        for _, at in records.read(self._files, at, self.at.offset):  # noqa: B007, B020
            pass
        return at.flaws + self.at.number - at.number

    def data_limit(self, disk: int | None = None) -> int:
        """How long the data file may get. The rest is for the heads, the catalog, and the filesystem's own blocks."""
        disk = disk or self.catalog.settings.disk
        catalogs = sum(max(self._files.size(self._files.catalog(i)), 3 * self.at.start + (44 << 10)) for i in (0, 1))
        return (disk - disk // 128 - catalogs - self._files.size(self._files.heads) - 4 * PAGE) // PAGE * PAGE

    def make_room_for_head(self, table_id: int) -> None:
        size, needed = self._files.size(self._files.heads), heads_size(table_id + 1)
        # The catalog's files may have grown into the budget already, and then have that room inside.
        wanted = self.at.start * 3 // 2 + 5 * PAGE
        growth = sum(max(0, wanted - self._files.size(self._files.catalog(index))) for index in (0, 1))
        if (more := max(0, needed - size) + growth) and more > self._room():
            raise _catalog_full(self._files, self.catalog)
        if needed > size:
            self._files.write(self._files.heads, size, bytes(needed - size))

    def _append(self, record: Record, sync: bool, urgent: bool) -> Position:
        if self._session.get(Word.UNSURE) or self.at.offset > self.at.start * 3 // 2 + (24 << 10):
            try:
                self.compact()
            except StoreFull:
                if not urgent or self._session.get(Word.UNSURE):
                    raise
        # Should the disk destroy the page that it is writing, no durable record goes with it.
        offset = round_up(self.at.offset, PAGE) if self._session.get(Word.KEPT) == self.at.word else self.at.offset
        data, at = records.encode(dataclasses.replace(self.at, offset=offset), record)
        fd = self._files.catalog(at.generation)
        try:
            self._extend(at.offset + (0 if urgent else HEADROOM))
        except StoreFull:
            if self.at.offset == self.at.start:
                raise
            self.compact()
            return self._append(record, sync, urgent)
        self._session.set(Word.UNSURE, 1)
        self._files.write(fd, offset, data)
        if sync:
            self._files.sync(fd)
        return at

    def _announce(self, at: Position) -> None:
        self._session.set(Word.JOURNAL, at.word)
        self._session.set(Word.UNSURE, 0)
        self.at = at

    def _extend(self, length: int) -> None:
        """Both files, so that a full disk still has room for the next generation."""
        for fd in map(self._files.catalog, (0, 1)):
            if length <= (size := self._files.size(fd)):
                continue
            if round_up(length, PAGE) - size > self._room():
                raise _catalog_full(self._files, self.catalog)
            self._files.write(fd, size, bytes(round_up(length, PAGE) - size))

    def _room(self) -> int:
        """What the budget has left for the catalog and the heads."""
        disk, files = self.catalog.settings.disk, self._files
        data = max(files.size(files.data), self.catalog.space.length)
        return disk - disk // 256 - sum(map(files.size, files.fds[:3])) - data - 2 * PAGE

    def _load(self, index: int, end: int | None) -> tuple[Catalog, Position]:
        catalog, start = Catalog(), records.beginning(self._files, index)
        return catalog, self._replay(catalog, start, end)[0] if start else Position()

    def _replay(self, catalog: Catalog, at: Position, end: int | None) -> tuple[Position, set[int]]:
        table_ids: set[int] = set()
        try:
            for record, after in records.read(self._files, at, end):
                table_ids |= catalog.apply(record)
                at = after
        except UnknownFeature as error:
            raise FileError(
                f"store {self._files.path!r} uses the feature {error.args[0]!r:.60}, which this Stepwell doesn't know. "
                "Upgrade Stepwell.",
                errno.ENOTSUP,
            ) from None
        except _NONSENSE as error:
            raise damaged(self._files.path, f"its catalog makes no sense ({error!r:.80})") from error
        return at, table_ids

    def _publish_locally(self, table_ids: set[int] | None) -> None:
        self.tell_tables(table_ids)
        self.mark_caught_up(self.at.word)

    def _note_durable(self) -> None:
        self._session.set(Word.KEPT, self.at.word)
        self._session.set(Word.DURABLE, self.at.word)
        self._session.set(Word.DURABLE_INVERSE, self.at.word ^ _ALL_ONES)

    def _stored_word(self, word: Word) -> int:
        return int.from_bytes(self._files.read(self._files.heads, 8 * word, 8), "little")


def heads_size(table_ids: int) -> int:
    return round_up((table_ids + 1) * 128, PAGE)


def _catalog_full(files: Files, catalog: Catalog) -> StoreFull:
    return StoreFull(
        f"{files.location}: its disk budget of {catalog.settings.disk:,} bytes has no room left for the catalog "
        f"of its {len(catalog.entries):,} tables. Open it with a larger `disk`."
    )
