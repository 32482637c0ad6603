"""The records on a table's label tape. Each holds all of one episode's labels, and its last one counts.

A record is written past the tape's end, and published with the table's head, as steps are. All under the lock.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from stepwell._engine.catalog import Checkpoint
from stepwell._engine.layout import Tape
from stepwell._engine.open_table import OpenTable
from stepwell._errors import damaged
from stepwell._schema.labels import MAX_LABEL_BYTES

# A checksum of the rest, the text's size, the episode, the table's next id, the salt of the id before that, and the
# store's count of flushes. The last three tell a record that a crash has left over from one that belongs there.
_HEADER = struct.Struct("<IIQQII")
_READ_BYTES = 2 * MAX_LABEL_BYTES + _HEADER.size


class LabelRecord(NamedTuple):
    address: int
    end: int
    episode: int
    text: bytes
    origin: tuple[int, int, int]  # the last three numbers of its header


def record_size(text: bytes) -> int:
    return _HEADER.size + len(text)


def span(table: OpenTable) -> tuple[int, int]:
    return table.entry.labels.start, table.store.session.labels_end(table.table_id)


def write(table: OpenTable, head: Checkpoint, episode: int, text: bytes) -> int:
    """At that head's end of the tape, which must have room. Returns the new end, for the caller to publish."""
    rest = _HEADER.pack(0, len(text), episode, *_origin(table, head.next))[4:] + text
    table.native.write(Tape.LABELS, head.labels, _checksum(head.labels, rest).to_bytes(4, "little") + rest)
    return head.labels + record_size(text)


def text_at(table: OpenTable, address: int) -> bytes:
    header = bytearray(_HEADER.size)
    table.native.read(Tape.LABELS, address, header)
    end = min(span(table)[1], address + _HEADER.size + _HEADER.unpack(header)[1])
    return next(records(table, address, end)).text


def records(table: OpenTable, start: int, stop: int) -> Iterator[LabelRecord]:
    for record in sound_records(table, start, stop):
        yield record
        start = record.end
    if start < stop:
        raise damaged(table.store.files.path, f"in {table.where}, a record of labels has the wrong checksum")


def sound_records(table: OpenTable, start: int, stop: int, past_damage: bool = False) -> Iterator[LabelRecord]:
    """Up to the first that is damaged; or with `past_damage`, all that can be found."""
    while start < stop:
        table.native.read(Tape.LABELS, base := start, buffer := bytearray(min(_READ_BYTES, stop - start)))
        # A record that begins in the first part ends inside the buffer.
        while start < min(stop, base + MAX_LABEL_BYTES):
            if record := _parse(buffer, base, start):
                yield record
            elif not past_damage:
                return
            start = record.end if record else start + 1


def recovered_end(table: OpenTable, next_id: int) -> int:
    """Keeps the records since the last flush, as far as they are sound and the steps before them have survived."""
    entry = table.entry
    end = max(entry.flushed.labels, entry.labels.start)
    for record in sound_records(table, end, entry.tape(Tape.LABELS).end):
        its_next, salt, flushes = record.origin
        _, true_salt, true_flushes = _origin(table, its_next)
        has_salt = salt == true_salt or its_next <= entry.salts[0][0]
        if its_next > next_id or flushes != true_flushes or not has_salt:
            break
        end = record.end
    return end


def _origin(table: OpenTable, next_id: int) -> tuple[int, int, int]:
    salts = table.entry.salts
    salt = next((salt for id, salt in reversed(salts) if id < next_id), salts[0][1])
    return next_id, salt, table.store.catalog.settings.flushes % 2**32


def _checksum(address: int, rest: bytes | bytearray) -> int:
    return zlib.crc32(rest, address % 2**32)


def _parse(buffer: bytearray, base: int, address: int) -> LabelRecord | None:
    at = address - base
    if at + _HEADER.size > len(buffer):
        return None
    checksum, size, episode, its_next, salt, flushes = _HEADER.unpack_from(buffer, at)
    stop = at + _HEADER.size + size
    if not 0 < size <= MAX_LABEL_BYTES or stop > len(buffer) or episode >= 2**40:
        return None
    if _checksum(address, buffer[at + 4 : stop]) != checksum:
        return None
    return LabelRecord(address, base + stop, episode, bytes(buffer[stop - size : stop]), (its_next, salt, flushes))
