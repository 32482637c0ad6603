"""A random order of any number of things, of which any part can be found without the rest."""

import numpy as np

from stepwell._schema.convert import Array

_ROUNDS = 12
_MIXERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
# Up to this many, a list is small, and so short a cipher would favour some orders.
_MAX_LISTED = 4096


class Shuffle:
    """A Feistel cipher on the least even number of bits that holds `count`. A result past that is enciphered again."""

    def __init__(self, count: int, generator: np.random.Generator) -> None:
        self._count, self._half = count, np.uint64(((count - 1).bit_length() + 1) // 2)
        self._listed = generator.permutation(count) if count <= _MAX_LISTED else None
        self._keys = generator.integers(2**64, size=_ROUNDS, dtype=np.uint64)

    def at(self, places: Array) -> Array:
        """Which things come at these places."""
        if self._listed is not None:
            return np.asarray(self._listed[places])
        found = self._encipher(places.astype(np.uint64))
        while len(outside := np.flatnonzero(found >= self._count)):
            found[outside] = self._encipher(found[outside])
        return found.astype(np.int64)

    def _encipher(self, numbers: Array) -> Array:
        left, right = numbers >> self._half, numbers & (np.uint64(1) << self._half) - np.uint64(1)
        for key in self._keys:
            mixed = (right ^ key) * _MIXERS[0]
            mixed = (mixed ^ mixed >> np.uint64(32)) * _MIXERS[1]
            left, right = right, left ^ mixed >> np.uint64(64) - self._half
        return np.asarray(left << self._half | right)
