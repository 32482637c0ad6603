"""Decides when to trace. Tracing slows the job, so it gets about a second, and then only code that seldom runs."""

import resource
from collections.abc import Callable
from time import thread_time
from typing import Any

from .. import gauges, sites, waiting
from . import blame, meter
from .adders import Adders

_SLOW_GAUGE = 0.002
_GLANCE = 0.005
# How long rare code may be traced in all, and for how long the usual lines must run for it to count as over.
_RARE_SECONDS, _BACK_TO_USUAL = 3.0, 0.05


class Following:
    def __init__(self, chosen: dict[str, gauges.Gauge], adders: Adders) -> None:
        # It is timed twice, since one slow reading may be chance.
        if "heap" in chosen and _is_slow(gauges.heap) and _is_slow(gauges.heap):
            chosen = {name: gauge for name, gauge in chosen.items() if name != "heap"}
        self._meter = meter.Meter(chosen, adders)
        self._before = self._meter.read()
        self._faults = 0
        # The user's lines that stayed on the stacks all along, such as the call of `main()`.
        self._waiting = _own_lines()
        self.seconds = 0.0

    @property
    def tallies(self) -> list[blame.Tally]:
        return [tally for tally in list(self._meter.tallies.values()) if tally.runs]

    @property
    def has_run(self) -> bool:
        """Whether any line that is followed has run."""
        return bool(self._meter.tallies)

    def usual_lines(self, seconds: float, is_enough: Callable[[], bool]) -> None:
        self._meter.adders.skip()
        self._trace(seconds, is_enough)
        self._waiting &= _own_lines()

    def library_lines(self, seconds: float, is_enough: Callable[[], bool]) -> None:
        """If none of the user's lines has run. This slows the job so much that it comes last."""
        if not self.has_run:
            self._meter.deepen()
            self.usual_lines(seconds, is_enough)

    def rare_lines(self, seconds: float, is_enough: Callable[[], bool]) -> None:
        """Glances at the job's stacks, and traces whenever they show a line that `usual_lines` didn't see."""
        usual = {line for _, line in list(self._meter.tallies)} | self._waiting
        budget = self.seconds + _RARE_SECONDS
        for _ in waiting.ticks(seconds, _GLANCE):
            if is_enough() or self.seconds >= budget:
                return
            if unusual := _own_lines() - usual:
                self._trace(budget - self.seconds, _is_back_among(usual))
                usual |= unusual
            else:
                self._meter.adders.skip()

    def culprits(self) -> dict[str, Any]:
        """For each gauge, the line that its growth comes from."""
        names, tallies = self._meter.names, self.tallies
        if not self.has_run:
            return self._in_one_call()
        touching = _touching(tallies, names.index("faults"), self._faults) if "faults" in names else tallies
        found = {
            name: blame.culprit(touching if name in ("heap", "resident") else tallies, index)
            for index, name in enumerate(names)
        }
        return {name: self._with_rate(line) for name, line in found.items() if line}

    def _trace(self, seconds: float, is_enough: Callable[[], bool]) -> None:
        faults, elapsed = _faults_of_the_job(), 0.0
        try:
            self._meter.start()
            for elapsed in waiting.ticks(seconds, 4 * _GLANCE):  # noqa: B007
                if is_enough():
                    break
        finally:
            meter.stop()
        self._faults += _faults_of_the_job() - faults
        self.seconds += elapsed

    def _in_one_call(self) -> dict[str, Any]:
        """No line ran at all, so what grew did so under the call that the main thread is in."""
        site = sites.of_frame(sites.main_frame())
        changes = zip(self._meter.names, self._before, self._meter.read(), strict=True)
        lines = {name: {"site": site, "line": site, "net": new - old} for name, old, new in changes if new > old}
        return {name: self._with_rate(line) for name, line in lines.items()}

    def _with_rate(self, line: dict[str, Any]) -> dict[str, Any]:
        is_own = sites.origin(str(line["site"])) == sites.USER
        return line | {"is_own": is_own, "rate": line["net"] / max(self.seconds, _GLANCE)}


def _own_lines() -> set[sites.Line]:
    return {line for line in map(sites.line_of, sites.frames()) if sites.is_own(line)}


def _is_back_among(usual: set[sites.Line]) -> Callable[[], bool]:
    calm_glances = 0

    def is_back() -> bool:
        nonlocal calm_glances
        calm_glances = calm_glances + 1 if _own_lines() <= usual else 0
        return calm_glances * 4 * _GLANCE >= _BACK_TO_USUAL

    return is_back


def _faults_of_the_job() -> int:
    return gauges.faults(resource.RUSAGE_SELF) - gauges.faults()


def _is_slow(gauge: gauges.Gauge) -> bool:
    """By its own work, since on a busy machine anything can take long."""
    began = thread_time()
    gauge()
    return thread_time() - began > _SLOW_GAUGE


def _touching(tallies: list[blame.Tally], gauge: int, total: int) -> list[blame.Tally]:
    """The lines of those threads that touched new pages. The others only looked on."""
    threads: dict[int, int] = {}
    for tally in tallies:
        threads[tally.thread] = threads.get(tally.thread, 0) + tally.net[gauge]
    return [tally for tally in tallies if threads[tally.thread] >= total / 10]
