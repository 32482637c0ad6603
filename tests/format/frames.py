"""Framed values of format 2: records, their parents, and the stacks that they make."""

import numpy as np
from format.bodies import CODECS
from format.checksums import checksum, require, u32
from format.cursors import Down, unzigzag

PARENTS = ("none", "before", "base")


def stacked(frames, run, newest_first):
    """The bytes of a value, from its frames, oldest first."""
    ordered = frames[::-1] if newest_first else frames
    return np.stack([np.frombuffer(frame, np.uint8).reshape(-1, run) for frame in ordered], axis=1).tobytes()


class Record:
    """`before` and `base` are the addresses at which those records end."""

    def __init__(self, blobs, end):
        trailer = Down(blobs, end)
        last = trailer.number()
        self.codec, self.parent, self.link = CODECS[last & 15], PARENTS[last >> 4 & 3], last >> 6
        self.seed = last & 63
        body_size = trailer.varint()
        to_before = unzigzag(trailer.varint()) if self.link else 0
        if self.link == 2:
            trailer.varint()  # A hint.
        if self.parent == "base":
            to_base, self.base_size, self.base_hash = unzigzag(trailer.varint()), trailer.varint(), trailer.number(4)
        self.body = trailer.take(body_size)
        self.size = end - trailer.place
        self.before = trailer.place - to_before
        self.base = trailer.place - to_base if self.parent == "base" else None


class Frames:
    def __init__(self, blobs, met):
        self.blobs, self.met, self.decoded = blobs, met, {}

    def value(self, field, reference, expected, links=0):
        """The stack whose newest frame lies `links` frames before the reference's, and whose checksum is `expected`."""
        newest_first, axis, count = reference.size >> 30 & 1, reference.size >> 26 & 15, (reference.size >> 21 & 31) + 1
        run = field.size_from(axis) // count if count > 1 else field.size
        ends = [reference.address]
        while len(ends) < links + count:
            ends.insert(0, Record(self.blobs, ends[0]).before)
        frames, hashes = zip(*(self._frame(end, field.size // count) for end in ends[:count]), strict=True)
        found = checksum(2 * run + newest_first, b"".join(map(u32, hashes)))
        require(found == expected, f"the checksum of {field.name}")
        self.met["newest first"][newest_first] += 1
        self.met["frames in a stack"][count] += 1
        return stacked(frames, run, newest_first)

    def _frame(self, end, size):
        """A frame's bytes and its hash."""
        if end not in self.decoded:
            self.decoded[end] = self._decode(Record(self.blobs, end), size)
        return self.decoded[end]

    def _decode(self, record, size):
        parent, parent_hash = None, 0
        if record.parent == "before":
            parent, parent_hash = self._frame(record.before, size)
        elif record.parent == "base":
            parent, parent_hash = self._frame(record.base, size)
            base = Record(self.blobs, record.base)
            require((base.parent, base.size, parent_hash) == ("none", record.base_size, record.base_hash), "a base")
        self.met["codecs"][record.codec.__name__] += 1
        self.met["parents"][record.parent] += 1
        self.met["links"][record.link] += 1
        frame = record.codec(record.body, size, parent, self.met)
        require(len(frame) == size, "the size of a frame")
        return frame, checksum((parent_hash + record.seed) % 2**32, record.body)
