"""The picture header, and the two orders in which a frame can hold its pixels."""

import numpy as np

PIXELS = ("grey", "colour", "planes", "four channels", "16 bits", "32 bits")


class Pictures:
    def __init__(self, data, size):
        self.kind, self.width = PIXELS[data.varint()], data.varint()
        self.depth = (1, 3, 3, 4, 2, 4)[PIXELS.index(self.kind)]
        self.area = data.varint() if self.kind == "planes" else size // self.depth
        self.count = size // (self.area * self.depth)

    def pixels(self, frame):
        """A view of the frame as `[picture, pixel, byte]`."""
        frame = np.frombuffer(frame, np.uint8)
        if self.kind == "planes":
            return frame.reshape(self.count, 3, self.area).swapaxes(1, 2)
        return frame.reshape(1, self.area, self.depth)
