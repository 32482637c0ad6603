"""Turns a body into a frame of `size` bytes. `parent` is a frame or None, and `met` counts what was met."""

from format.checksums import require
from format.cursors import Down, Up
from format.pictures import Pictures
from format.residuals import residuals


def raw(body, size, parent, met):
    return body


def patches(body, size, parent, met):
    met["patches"]["changes" if body else "repeats"] += 1
    if not body:
        return parent
    data, operations = Up(body), Down(body, len(body))
    row, count = data.varint(), data.varint()
    frame, place = bytearray(parent), 0
    for index in range(count):
        if index % 4 == 0:
            sources = operations.number()
        source, skip, mask = sources >> index % 4 * 2 & 3, operations.number(), operations.number()
        place += 32 * skip if source == 3 else skip
        origins = [{1: place - 1, 2: place + i - row}.get(source, place + i) for i in range(8)]
        require(min(origins) >= 0 and place + 8 <= size, "a patch outside its frame")
        met["patch sources"][source] += 1
        frame[place : place + 8] = [data.number() if mask >> i & 1 else frame[origins[i]] for i in range(8)]
    require(data.place == operations.place, "data that doesn't meet its operations")
    return bytes(frame)


def copies(body, size, parent, met):
    data, operations = Up(body), Down(body, len(body))
    unit, frame = data.varint(), bytearray()
    while data.place < operations.place:
        operation = operations.number(4)
        given, copied, from_parent = operation & 63, operation >> 6 & 1023, operation >> 16 & 1
        offset = (operation >> 17) - (operation >> 31 << 15)
        frame += data.take(given * unit)
        met["copied from"]["parent" if from_parent else "itself"] += copied
        if from_parent:
            frame += parent[len(frame) + offset * unit :][: copied * unit]
        else:
            for _ in range(copied * unit):
                frame.append(frame[-offset * unit])
    require(data.place == operations.place, "data that doesn't meet its operations")
    return bytes(frame)


def palette(body, size, parent, met):
    data = Up(body)
    pictures = Pictures(data, size)
    met["pixels of palettes"][pictures.kind] += 1
    colours = [list(data.take(pictures.depth)) for _ in range(data.number() + 1)]
    inner = CODECS[data.number()]
    met["codecs in a palette"][inner.__name__] += 1
    indexes = inner(body[data.place :], size // pictures.depth, None, met)
    frame = bytearray(size)
    pixels = pictures.pixels(frame)
    pixels.flat = [byte for index in indexes for byte in colours[index]]
    return bytes(frame)


CODECS = {1: raw, 2: patches, 3: residuals, 4: copies, 5: palette}
