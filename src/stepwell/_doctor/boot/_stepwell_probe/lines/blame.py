"""Picks the line that a gauge's growth comes from.

The line that takes the most is often innocent: it makes a temporary that another line frees. The leaking line is the
one whose net change equals the growth of the whole.
"""

import math
from collections.abc import Iterable
from typing import Any

from .. import sites


class Tally:
    """What one line did to each gauge, in one thread."""

    def __init__(self, thread: int, site: str | None, line: sites.Line) -> None:
        self.thread, self.site, self.line = thread, site, line
        self.runs = self.idle = 0
        self.seconds = self.began = self.span = 0.0
        self.net: list[int] = []
        self.first: list[int] = []
        self.last: tuple[list[int], list[int]] = ([], [])

    def add(self, before: list[int], after: list[int], start: float, end: float) -> None:
        if not self.runs:
            self.first, self.began, self.net = before, start, [0] * len(before)
        if before == after:
            self.idle += 1
        else:
            # A line that has changed something once never counts as idle again.
            self.idle = -(1 << 60)
            self.net = [net + new - old for net, old, new in zip(self.net, before, after, strict=True)]
        self.last, self.span = (before, after), start - self.began
        self.seconds += end - start
        self.runs += 1

    def growth(self, gauge: int) -> int:
        """The gauge's rise over whole rounds of this line, in which temporaries cancel."""
        return self.last[0][gauge] - self.first[gauge]

    def share(self, gauge: int, otherwise: float) -> float:
        net, growth = self.net[gauge], self.growth(gauge)
        in_rounds = net - (self.last[1][gauge] - self.last[0][gauge])
        return in_rounds / growth if growth >= otherwise / 3 and in_rounds > 0 else net / otherwise


def culprit(tallies: Iterable[Tally], gauge: int) -> dict[str, Any] | None:
    threads: dict[int, list[Tally]] = {}
    for tally in tallies:
        threads.setdefault(tally.thread, []).append(tally)
    suspects = [found for lines in threads.values() if (found := _in_thread(lines, gauge))]
    if not suspects:
        return None
    # A thread that waits sees the others' growth too, but takes far longer over it.
    most = max(tally.net[gauge] for tally, _ in suspects)
    tally, rival = min((pair for pair in suspects if pair[0].net[gauge] >= most / 2), key=lambda pair: pair[0].seconds)
    facts = {"site": tally.site, "line": sites.show(tally.line), "rival": rival}
    return facts | {"net": tally.net[gauge], "growth": tally.growth(gauge)}


def _in_thread(lines: list[Tally], gauge: int) -> tuple[Tally, str | None] | None:
    """The best line, and another that fits as well."""
    growth = max(lines, key=lambda line: line.span).growth(gauge)
    if growth <= 0:
        growth = sum(line.net[gauge] for line in lines)
    takers = [line for line in _without_temporaries(lines, gauge) if line.net[gauge] >= growth / 8 > 0]
    misfits = sorted((abs(math.log(line.share(gauge, growth))), index) for index, line in enumerate(takers))
    if not misfits:
        return None
    tied = len(misfits) > 1 and misfits[1][0] - misfits[0][0] < 0.02
    if not tied:
        return takers[misfits[0][1]], None
    # Data is made in a temporary before it is copied into what stays.
    temporary, kept = sorted((takers[index] for _, index in misfits[:2]), key=lambda line: line.began)
    return kept, temporary.site


def _without_temporaries(lines: list[Tally], gauge: int) -> list[Tally]:
    """Drops each taker whose take another line gives back, unless several lines take that much."""
    takers = [line for line in lines if line.net[gauge] > 0]
    for giver in sorted((line for line in lines if line.net[gauge] < 0), key=lambda line: line.net[gauge])[:50]:
        given = -giver.net[gauge]
        matches = [line for line in takers if abs(line.net[gauge] - given) <= given / 50]
        if len(matches) == 1 and len(takers) > 1:
            takers.remove(matches[0])
    return takers
