"""Framed values of format 1."""

from format.checksums import checksum, feed, require, u32
from format.cursors import Up, unzigzag
from format.frames import stacked


def _follow(cursor, origin):
    """Reads a link, and gives its frame's start and whether that frame is raw."""
    distance, is_raw = divmod(cursor.varint(), 2)
    return origin - unzigzag(distance), is_raw


def _patched(parent, literals, operations):
    frame, place = bytearray(parent), 0
    for skip, mask in zip(operations[::2], operations[1::2], strict=True):
        place += skip
        if mask:
            for i in range(8):
                if mask >> i & 1:
                    frame[place + i] = literals.number()
            place += 8
        else:
            length, fills = divmod(literals.varint(), 2)
            if fills:
                frame[place : place + length] = literals.take(1) * length
            place += length
    return bytes(frame)


def _frame(blobs, start, is_raw, size):
    """A frame's bytes and its hash."""
    cursor = Up(blobs, start)
    if is_raw:
        frame = cursor.take(size)
        return frame, checksum(1, frame)
    parent, parent_hash = _frame(blobs, *_follow(cursor, start), size)
    literal_count, operation_count = cursor.varint(), cursor.varint()
    frame = _patched(parent, Up(cursor.take(literal_count)), cursor.take(2 * operation_count))
    return frame, checksum(parent_hash, blobs[start : cursor.place])


def value(blobs, field, reference):
    record = Up(blobs, reference.address)
    count, newest_first = divmod(record.varint(), 2)
    run = record.varint() if count > 1 else field.size
    start, decoded = reference.address, []
    for _ in range(count):
        start, is_raw = _follow(record, start)
        decoded.append(_frame(blobs, start, is_raw, field.size // count))
    frames, hashes = zip(*decoded, strict=True)
    found = feed(checksum(1, blobs[reference.address : record.place]), b"".join(map(u32, hashes)))
    require(found == reference.checksum, f"the checksum of {field.name}")
    return stacked(frames, run, newest_first)
