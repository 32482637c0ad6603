"""The catalog's files: a log of checksummed records, rewritten into the other file when it has grown.

Every record is written twice, so that one bad spot loses nothing. A *generation* begins with records that
describe the whole catalog, and counts only if the last of those, an empty one, is there. Bytes between records
mean nothing.
"""

import json
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from stepwell._engine.files import PAGE, Files

Record = list[Any]

# After the magic and the checksum: the generation, a random number for this writing of it, the record's
# number in it, where its first copy begins, and the size of the zlib-compressed JSON that follows.
_HEADER = struct.Struct("<4sIIIIII")
_MAGIC = b"\xf5SWL"
_MAX_RECORD = 64 << 20
# Zeros are written ahead, so that a full disk can still take a flush, and a sync changes no metadata.
HEADROOM = 8 << 10


@dataclass(frozen=True)
class Position:
    """A place between two records."""

    generation: int = 0
    nonce: int = 0
    number: int = 0
    offset: int = 0
    start: int = 0  # where the generation's opening records end, or 0 if they haven't yet
    flaws: int = 0  # records so far of which only one copy is whole

    @property
    def word(self) -> int:
        """The position as the processes tell it to each other."""
        return self.generation << 32 | self.offset


def encode(at: Position, record: Record) -> tuple[bytes, Position]:
    payload = zlib.compress(json.dumps(record, separators=(",", ":")).encode(), 1)
    body = _HEADER.pack(_MAGIC, 0, at.generation, at.nonce, at.number, at.offset, len(payload))[8:] + payload
    data = (_MAGIC + zlib.crc32(body).to_bytes(4, "little") + body) * 2
    return data, _after(at, record, at.offset + len(data), 0)


def encode_generation(generation: int, records: Iterable[Record]) -> tuple[bytearray, Position]:
    at, whole = Position(generation, int.from_bytes(os.urandom(4), "little")), bytearray()
    for record in (*records, []):
        data, at = encode(at, record)
        whole += data
    return whole, at


def beginning(files: Files, index: int) -> Position | None:
    """The start of the generation that a catalog file holds."""
    data = files.read(files.catalog(index), 0, files.size(files.catalog(index)))
    for offset in _candidates(data):
        generation, nonce, number = _HEADER.unpack_from(data, offset)[2:5]
        if number == 0 and generation % 2 == index and _payload(data, offset):
            return Position(generation, nonce)
    return None


def first_header(files: Files, index: int) -> Position | None:
    """Like `beginning`, in two small reads. None unless the first record's first copy is whole."""
    data = files.read(files.catalog(index), 0, _HEADER.size)
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        return None
    _, _, generation, nonce, _, _, size = _HEADER.unpack(data)
    data += files.read(files.catalog(index), _HEADER.size, min(size, PAGE))
    return Position(generation, nonce) if _payload(data, 0) else None


def read(files: Files, at: Position, end: int | None = None) -> Iterator[tuple[Record, Position]]:
    """The records after `at`, for as long as they follow each other without a gap."""
    fd, base = files.catalog(at.generation), at.offset
    data = files.read(fd, base, max(0, min(files.size(fd), 2**32 if end is None else end) - base))
    while found := _find(data, base, at):
        offset, payload = found
        size = _HEADER.size + len(payload)
        whole = data[offset : offset + size] == data[offset + size : offset + 2 * size]
        record = json.loads(zlib.decompressobj().decompress(payload, _MAX_RECORD))
        at = _after(at, record, base + offset + 2 * size, not whole)
        yield record, at


def _after(at: Position, record: Record, offset: int, flaws: int) -> Position:
    start = at.start or (0 if record else offset)
    return replace(at, number=at.number + 1, offset=offset, start=start, flaws=at.flaws + flaws)


def _find(data: bytes, base: int, at: Position) -> tuple[int, bytes] | None:
    """Where in `data`, which was read from `base` on, the next record begins; and a whole copy's payload."""
    for offset in _candidates(data, at.offset - base):
        _, _, generation, nonce, number, begins, _ = _HEADER.unpack_from(data, offset)
        wanted = (generation, nonce, number) == (at.generation, at.nonce, at.number)
        if wanted and at.offset <= begins <= base + offset and (payload := _payload(data, offset)):
            return begins - base, payload
    return None


def _candidates(data: bytes, offset: int = 0) -> Iterator[int]:
    while 0 <= (offset := data.find(_MAGIC, offset)) <= len(data) - _HEADER.size:
        yield offset
        offset += 1


def _payload(data: bytes, offset: int) -> bytes | None:
    _, checksum, *_, size = _HEADER.unpack_from(data, offset)
    body = data[offset + 8 : offset + _HEADER.size + size]
    return body[_HEADER.size - 8 :] if zlib.crc32(body) == checksum else None
