"""The codec that predicts blocks of pixels, and stores how far off that is."""

import math

import numpy as np
from format.checksums import require
from format.cursors import Down, Up
from format.pictures import Pictures

BLOCK = 32


def _group(data, code):
    width = 8 if code == 7 else code
    if width == 0:
        return [0] * 8
    packed = int.from_bytes(data.take(width), "big")
    return [(packed >> width * index) % 2**width - 2 ** (width - 1) for index in reversed(range(8))]


def _block(data, codes, depth):
    """The residuals, as `[pixel, byte]`."""
    return np.reshape([_group(data, codes >> 3 * group & 7) for group in range(4 * depth)], (depth, BLOCK)).T


def _corrected(prediction, errors, kind):
    if kind in ("16 bits", "32 bits"):
        shifts = 8 * np.arange(prediction.shape[1])
        return ((prediction + errors) << shifts).sum(axis=1, keepdims=True) >> shifts & 255
    if kind != "grey":
        errors[:, [0, 2]] += errors[:, [1]]
    return (prediction + errors) % 256


def residuals(body, size, parent, met):
    data, operations = Up(body), Down(body, len(body))
    pictures = Pictures(data, size)
    met["pixels"][pictures.kind] += 1
    frame = bytearray(parent or size)
    block = -1
    while data.place < operations.place:
        operation = operations.number((4 + 12 * pictures.depth + 7) // 8)
        from_above, skipped, codes = operation & 1, operation >> 1 & 7, operation >> 4
        block += 1 + (data.varint() if skipped == 7 else skipped)
        picture, index = divmod(block, math.ceil(pictures.area / BLOCK))
        pixels, start = pictures.pixels(frame)[picture], index * BLOCK
        length = min(BLOCK, pictures.area - start)
        require(not from_above or start >= pictures.width >= length, "a prediction from no earlier block")
        met["predictions"]["above" if from_above else "same place"] += 1
        met["skipped blocks"][skipped] += 1
        prediction = pixels[start - pictures.width if from_above else start :][:length]
        errors = _block(data, codes, pictures.depth)[:length]
        pixels[start : start + length] = _corrected(prediction, errors, pictures.kind)
    require(data.place == operations.place, "data that doesn't meet its operations")
    return bytes(frame)
