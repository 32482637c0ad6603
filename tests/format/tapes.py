"""A run of byte addresses that lies in extents of the data file. It is read by slicing."""

from format.checksums import require

ROWS, BLOBS, EPISODES, STATE, PRIORITIES, MASSES, LOCATORS, LABELS = 0, 1, 2, 3, 5, 6, 10, 11


class Tape:
    def __init__(self, file, start=0, extents=()):
        self.file, self.start, self.extents = file, start, list(extents)

    def _pieces(self, start, end):
        """The offsets and sizes in the file of what lies between two addresses."""
        address = self.start
        for offset, size in self.extents:
            low, high = max(start, address), min(end, address + size)
            if low < high:
                yield offset + low - address, high - low
            address += size

    def keep(self, start, end):
        self.start, self.extents = start, list(self._pieces(start, end))

    def __getitem__(self, span):
        data = b"".join(self.file[offset : offset + size] for offset, size in self._pieces(span.start, span.stop))
        require(len(data) == span.stop - span.start, "an address outside its tape")
        return data

    def entry(self, id, width):
        return self[id * width : (id + 1) * width]

    def address(self, low, bits):
        """The first address from the start on that has these low bits."""
        return self.start + (low - self.start) % 2**bits
