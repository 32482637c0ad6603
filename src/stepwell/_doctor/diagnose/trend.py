"""Tells steady growth from warm-up, steps, noise and a sawtooth.

A leak raises the floor: the lowest reading of each stretch of time is above that of the stretch before, by about as
much each time. Peaks say nothing, since temporaries come and go.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stepwell._doctor.observe.series import Array

Edges = NDArray[np.intp]
_PARTS = 5
_SHORTEST = 2.0
_EVEN = 0.35


@dataclass(frozen=True)
class Trend:
    start: float
    # When it last rose, and the longest that it had paused before.
    end: float
    pause: float
    rate: float
    floor: float

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def rise(self) -> float:
        return self.rate * self.seconds


def find(times: Array, values: Array, least: float) -> Trend | None:
    """The longest stretch, up to now, over which the values have risen steadily and by at least `least`."""
    if len(times) < 2 * _PARTS or values[-1] - values.min() < least:
        return None
    # Most gauges are at rest, which a glance at their last two fifths shows.
    if values[-1] - values[times.searchsorted(0.4 * times[0] + 0.6 * times[-1]) - 1 :].min() < least / 10:
        return None
    slowing = np.inf
    for edges in _windows(times):
        rises = np.diff(np.minimum.reduceat(values, edges))
        length = times[-1] - times[edges[0]]
        if values[-1] - values[edges[0] :].min() < least:
            return None
        if rises.min() <= 0 or rises.mean() * _PARTS < least:
            continue
        if (rises[1:] < (0.92 if slowing == np.inf else 0.995) * rises[:-1]).all():
            slowing = length
        # A short enough piece of a curve that levels off looks straight, as does one tooth of a saw.
        is_even = rises.min() >= _EVEN * rises.max() and length < slowing / 4
        if is_even and length >= 2.5 * _longest_tooth(times, values, rises.sum() / 2):
            return _fit(times, values, edges, rises.mean())
    return None


def goes_on(trend: Trend, times: Array, values: Array, grace: float) -> bool:
    """Whether a trend found earlier still holds, though the newest readings are too ragged for `find`.

    It may rest for `grace` seconds: a job that is shutting down does so too.
    """
    grace = max(grace, 3.0, 3 * trend.pause)
    if times[-1] - trend.end < grace:
        return True
    recent = times >= times[-1] - grace
    if recent.sum() < 3 or values[recent].min() < trend.floor:
        return False
    return slope(times[recent], values[recent]) >= trend.rate / 2


def slope(times: Array, values: Array) -> float:
    offsets = times - times.mean()
    return float(offsets @ values / (offsets @ offsets)) if len(times) > 1 else 0.0


def rate_over(trend: Trend, times: Array, values: Array) -> float:
    """How fast another gauge's floor rose meanwhile."""
    first = int(np.searchsorted(times, trend.start))
    edges = np.unique(np.linspace(first, len(times), _PARTS, endpoint=False).astype(int))
    return _floor_slope(times, values, edges, max(values[-1] - values[first], 0) / _PARTS) if len(edges) > 2 else 0.0


def _windows(times: Array) -> Iterator[Edges]:
    """Where each part begins, for ever shorter windows."""
    length = times[-1] - times[0]
    while length >= _SHORTEST:
        edges = np.searchsorted(times, times[-1] - length * np.arange(_PARTS, 0, -1) / _PARTS)
        if len({*edges.tolist()}) == _PARTS and len(times) - edges[0] >= 8:
            yield edges
        length *= 0.75


def _fit(times: Array, values: Array, edges: Edges, step: float) -> Trend | None:
    first = int(edges[0])
    kept = np.minimum.accumulate(values[first:][::-1])[::-1]
    rises = times[first:][np.unique((kept - kept[0]) // (step / 8), return_index=True)[1]]
    pause = float(np.diff(rises).max())
    rate = _floor_slope(times, values, edges, step)
    if rate <= 0 or times[-1] - rises[-1] > 1.5 * pause + 0.5:
        return None
    return Trend(float(times[first]), float(rises[-1]), pause, rate, float(values[int(edges[-1]) :].min()))


def _floor_slope(times: Array, values: Array, edges: Edges, step: float) -> float:
    """Through each part's last low point, which is a stair's corner or a tooth's root. The first may be warm-up."""
    lows = []
    for start, part in zip(edges[1:], np.split(values, edges)[2:], strict=True):
        lows.append(start + np.flatnonzero(part <= part.min() + step / 20)[-1])
    # A stair that hasn't ended yet has no corner.
    lows = lows[:-1] if len(lows) > 2 and lows[-1] == len(values) - 1 else lows
    return slope(times[lows], values[lows])


def _longest_tooth(times: Array, values: Array, depth: float) -> float:
    """The longest climb that ended in a fall of `depth` or more."""
    longest, peak, falling = 0.0, 0, False
    levels = values.tolist()
    for index, value in enumerate(levels):
        if value >= levels[peak] or (falling and value > levels[index - 1]):
            peak, falling = index, False
        elif levels[peak] - value >= depth:
            low = np.flatnonzero(values[:peak] <= value + (levels[peak] - value) / 10)
            longest, falling = max(longest, times[peak] - times[low[-1] if len(low) else 0]), True
    return longest
