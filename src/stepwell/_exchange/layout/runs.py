"""Where a part's episodes lie."""

from typing import NamedTuple

import numpy as np

from stepwell._exchange.layout.entries import Entry
from stepwell._schema.convert import Array
from stepwell._tables.copying import ENDS_STREAM, FINISHES_EPISODE


class Runs(NamedTuple):
    """Runs of rows that follow each other in one episode. Each is a whole episode, unless episodes interleave."""

    lengths: Array
    ends: Array  # as `Places.end` has it, for each run's last step
    streams: Array | None = None  # only where episodes interleave
    spent: tuple[Entry, ...] = ()  # the arrays that say nothing but this, and aren't stored

    @property
    def starts(self) -> Array:
        return np.asarray(np.cumsum(self.lengths) - self.lengths)

    @classmethod
    def of_lengths(cls, lengths: Array, *, last_is_cut: bool = False) -> "Runs":
        ends = np.full(len(lengths), FINISHES_EPISODE)
        if last_is_cut:
            ends[-1] = ENDS_STREAM
        return cls(np.asarray(lengths, np.int64), ends)

    @classmethod
    def split_at(cls, boundaries: Array, steps: int, *, last_is_cut: bool = False) -> "Runs":
        return cls.of_lengths(np.diff(np.union1d(boundaries, [0, steps])), last_is_cut=last_is_cut)
