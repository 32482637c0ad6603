"""Finds a row's copy on the blob tape through its locator."""

import numpy as np
from format.cursors import Down


def row_copy(locator, layout, blobs):
    """The row with its addresses restored, or None if it has no copy."""
    low, code = divmod(int.from_bytes(locator, "little"), 32)
    if code == 0:
        return None
    cursor = Down(blobs, blobs.address(low, 35))
    bits = np.frombuffer(cursor.take((layout.width + 7) // 8), np.uint8)
    present = iter(cursor.take(int(np.unpackbits(bits).sum())))
    row = bytearray(next(present) if bit else 0 for bit in np.unpackbits(bits, count=layout.width, bitorder="little"))
    for name in layout.named("F"):
        address = slice(layout.places[name].start, layout.places[name].start + 6)
        row[address] = ((cursor.place - int.from_bytes(row[address], "little")) % 2**48).to_bytes(6, "little")
    return bytes(row)
