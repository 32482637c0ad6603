"""Where each field lies in a row, and what a row's header and references say."""

from format.cursors import Up
from format.fields import successor

HEADER, REFERENCE = 24, 14
FLAGS = OPENS, FINISHES, JUMPS, CARRIED_IN_PREVIOUS = 1, 2, 4, 8


class Header:
    def __init__(self, row):
        numbers = map(Up(row).number, (4, 4, 1, 1, 4, 5, 5))
        self.checksum, link, mark, self.flags, self.back, self.t, self.episode = numbers
        self.ahead = 0 if link >> 31 else link
        self.finished = bool(self.flags & FINISHES) or (mark ^ 0xA5).bit_count() <= 1


class Reference:
    def __init__(self, data, blobs):
        low, self.size, self.checksum = map(Up(data).number, (6, 4, 4))
        self.address = blobs.address(low, 48)


class Layout:
    """`places` has the slice of the row for each field that has one."""

    def __init__(self, fields, letters):
        self.letters, self.places, self.width = letters, {}, HEADER
        if carried := self.named("C"):
            self.carried_reference = self._allot(REFERENCE)
            self.places = {successor(name): self._allot(fields[successor(name)].size) for name in carried}
            self.successors = slice(self.carried_reference.stop, self.width)
        for name in self.named("IPFR"):
            if name not in self.places:
                sizes = {"P": 5, "F": REFERENCE, "R": REFERENCE}
                self.places[name] = self._allot(sizes.get(letters[name]) or fields[name].size)
        if self.named("R"):
            self._allot(8)

    def named(self, wanted):
        return [name for name, letter in self.letters.items() if letter in wanted]

    def _allot(self, size):
        self.width += size
        return slice(self.width - size, self.width)
