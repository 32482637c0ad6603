"""Chooses the steps at which samples start."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepwell._errors import NotEnoughData
from stepwell._schema.convert import Array
from stepwell.integrations.rllib._steps import Steps, Track

# The first rounds draw only what is missing, and so use the generator as RLlib does. The later ones draw plenty.
_SPARING_ROUNDS, _ROUNDS, _PLENTY = 16, 48, 256


class Pick(NamedTuple):
    """`length` consecutive steps of a track, from its step number `at` on."""

    track: Track
    at: int
    length: int

    @property
    def id(self) -> int:
        return self.track.ids[self.at]

    @property
    def stop(self) -> int:
        return self.at + self.length


@dataclass
class Draw:
    """Draws steps from one table, by priority if it has them. A step at which no sample can start is drawn again.

    Args:
        lengths: Each sample gets one of these at random, or fewer steps if its track ends sooner.
        needs: For a length, how many steps the track must have from the sample's start on.
        lookback: How many steps must come before the start, unless the track begins its episode.
    """

    steps: Steps
    rng: np.random.Generator
    lengths: range
    needs: Callable[[int], int]
    lookback: int = 0
    redrawn: int = 0

    def picks(self, count: int) -> list[Pick]:
        picks: list[Pick] = []
        for round in range(_ROUNDS if self.steps.count else 0):
            missing = count - len(picks)
            picks += self._try(self._ids(missing if round < _SPARING_ROUNDS else max(missing, _PLENTY)))[:missing]
            if len(picks) == count:
                return picks
        return picks + self._among_those_that_fit(count - len(picks))

    def _ids(self, count: int) -> Array:
        table = self.steps.ring.handle
        if table.alpha is None:
            first, stop = table.span()
            return first + self.rng.integers(stop - first, size=count)
        return table.sampler().choose(self.rng.random(count))[0]

    def _try(self, ids: Array) -> list[Pick]:
        picks = []
        for place, length in zip(self.steps.locate(ids), self._lengths(len(ids)), strict=True):
            if place and place[1] in self._starts(place[0], length):
                picks.append(_pick(*place, length))
            elif place:
                self.redrawn += 1
        return picks

    def _among_those_that_fit(self, count: int) -> list[Pick]:
        """Lists them all, for when they are too rare to be hit by chance."""
        starts = ((track, self._starts(track, self.lengths[0])) for track in self.steps.tracks.values())
        ids = np.concatenate([np.zeros(0, np.int64), *(track.ids[at.start : at.stop] for track, at in starts if at)])
        if not len(ids):
            raise self._nothing_fits()
        table = self.steps.ring.table
        masses = np.ones(len(ids)) if table.alpha is None else table.priorities(ids) ** table.alpha
        places = self.steps.locate(self.rng.choice(ids, count, p=masses / masses.sum()))
        return [_pick(*place, length) for place, length in zip(places, self._lengths(count), strict=True) if place]

    def _lengths(self, count: int) -> list[int]:
        if len(self.lengths) == 1:
            return [self.lengths[0]] * count
        return list(self.rng.integers(self.lengths.start, self.lengths.stop, count).tolist())

    def _starts(self, track: Track, length: int) -> range:
        return range(self.lookback if track.t_started else 0, len(track.ids) - self.needs(length) + 1)

    def _nothing_fits(self) -> NotEnoughData:
        owner = "the buffer" if self.steps.module is None else f"module {self.steps.module!r}"
        if not self.steps.count:
            return NotEnoughData(f"{owner} has no steps. Add episodes before sampling.")
        return NotEnoughData(
            f"{owner} has {self.steps.count:,} steps, but no episode with the {self.needs(self.lengths[0])} in a row "
            f"that a sample needs{', after its lookback' if self.lookback else ''}. Add more before sampling."
        )


def _pick(track: Track, at: int, length: int) -> Pick:
    return Pick(track, at, min(length, len(track.ids) - at))
