"""Follows each gauge of each process from the first sign of growth until it rests."""

import collections
from dataclasses import dataclass, field, replace

from stepwell._doctor.diagnose import trend
from stepwell._doctor.diagnose.findings import Finding
from stepwell._doctor.diagnose.trend import Trend
from stepwell._doctor.observe.probes import Facts
from stepwell._doctor.observe.proc import Mapping
from stepwell._doctor.observe.record import Process, Record

# The least rise that opens a case. For memory it is also at least a hundredth of the level.
LEAST = {
    "anon": 4e6,
    "shmem": 8e6,
    "file": 24e6,
    "data": 64e6,
    "descriptors": 10,
    "mappings": 40,
    "threads": 8,
    "children": 6,
    "written": 8e6,
}


@dataclass(eq=False)
class Case:
    process: Process
    gauge: str
    trend: Trend
    opened: float
    # When the growth began, and from what level. The trend may cover only its newest part.
    since: float
    base: float
    finding: Finding | None = None
    # What the probe said, when, and whether that names a line.
    facts: Facts = field(default_factory=dict)
    heard: float = 0.0
    answers: int = 0
    settled: bool = False
    # When the newest burst began, and was last known to run.
    burst: tuple[float, float] = (-1e9, -1e9)
    # The first and the newest look from outside.
    surveyed: float = -1e9
    targets: list[collections.Counter[str]] = field(default_factory=list)
    mapped: set[str] = field(default_factory=set)
    maps: list[list[Mapping]] = field(default_factory=list)

    @property
    def level(self) -> float:
        return float(getattr(self.process.last, self.gauge))

    @property
    def age(self) -> float:
        return self.trend.end - self.since

    @property
    def rise(self) -> float:
        return max(self.trend.rise, self.trend.floor - self.base)

    @property
    def calm_from(self) -> float:
        """A burst slows the job, and then a leak can hide for a while in the memory that the probe freed."""
        return self.burst[1] + min(4e6 / self.trend.rate, 30) * (self.gauge == "anon")

    def rate_of(self, gauge: str) -> float:
        return trend.rate_over(self.trend, self.process.series.times, self.process.series[gauge])

    def is_survey_due(self, now: float) -> bool:
        """Looks from outside grow rarer as the case grows old."""
        if now - self.surveyed < min(max(0.9, (now - self.opened) / 4), 60):
            return False
        self.surveyed = now
        return True


class Cases:
    def __init__(self, record: Record) -> None:
        self._record = record
        self.open: dict[tuple[Process, str], Case] = {}
        self._warm_until: dict[Process, float] = {}

    def update(self) -> None:
        for process in self._record.living.values():
            for gauge in LEAST:
                self._follow(process, gauge)
        for key, case in list(self.open.items()):
            died = case.process.died
            # What a worker took went with it. That matters if the job ends soon after, or the worker was killed.
            if died is not None and case.process is not self._record.driver:
                is_past = self._record.now - died > max(case.age, 5) and not case.process.exit_code
                if is_past or case.process not in self._record.dead:
                    del self.open[key]
        self._warm_until = {process: time for process, time in self._warm_until.items() if process.died is None}

    def excuse(self, process: Process, until: float) -> None:
        """Until then the process was importing: its growth starts afresh."""
        if until > self._warm_until.get(process, 0):
            self._warm_until[process] = until
            self.open = {key: case for key, case in self.open.items() if case.process is not process or case.settled}

    def _follow(self, process: Process, gauge: str) -> None:
        first = process.series.times.searchsorted(self._warm_until.get(process, 0))
        times, values = process.series.times[first:], process.series[gauge][first:]
        least = max(LEAST[gauge], min(process.last.anon / 100, 25e6) * (gauge == "anon"))
        found, case = trend.find(times, values, least), self.open.get((process, gauge))
        if found and case:
            disturbed = min(case.calm_from, found.end) - max(case.burst[0], found.start)
            case.trend = replace(found, rate=case.trend.rate) if disturbed > found.seconds / 3 else found
        elif found:
            base = found.floor - 0.8 * found.rise
            self.open[process, gauge] = Case(process, gauge, found, self._record.now, found.start, base)
        elif case and len(times) and not trend.goes_on(case.trend, times, values, _grace(case)):
            del self.open[process, gauge]


def _grace(case: Case) -> float:
    """An old leak must rest for longer to count as over, and a rest during a burst doesn't count."""
    # An array that is copied as it grows makes the level swing by its whole size.
    is_copied = any(holder["unit"] == "bytes" for holder in case.facts.get("holders", [])[:1])
    return min((3 if is_copied else 0.4) * case.age, 120) + max(case.calm_from - max(case.trend.end, case.burst[0]), 0)
