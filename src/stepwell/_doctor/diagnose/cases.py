"""Finds the gauges that grow. Each such growth is a case, which the rest of the diagnosis explains."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stepwell._doctor.diagnose import trend
from stepwell._doctor.diagnose.trend import Trend
from stepwell._doctor.record.process import Answer, Facts, Process
from stepwell._doctor.record.record import Record
from stepwell._doctor.record.series import Array

# The least rise that opens a case. For "anon" it is also at least a hundredth of the level.
LEAST = {
    "anon": 4e6,
    "copied": 24e6,
    "shmem": 8e6,
    "file": 24e6,
    "data": 64e6,
    "gpu_live": 4e6,
    "gpu": 32e6,
    "descriptors": 10,
    "mappings": 40,
    "threads": 8,
    "children": 6,
    "written": 8e6,
}
# What a probe is asked about for each.
TOPICS = {"anon": "memory", "shmem": "memory", "data": "memory", "copied": "copying", "gpu_live": "gpu", "gpu": "gpu"}
TOPICS |= {"descriptors": "descriptors", "mappings": "mappings", "threads": "threads", "children": "processes"}
# A growth is only the shadow of any of these: a thread has a stack, a large block a mapping.
_CAUSES = {"data": ("anon", "threads"), "file": ("mappings",), "mappings": ("threads",), "gpu": ("gpu_live",)}
_IN_STEPS = ("anon", "shmem", "gpu_live", "gpu", "descriptors", "threads", "children")
# A job that loads is asked this often whether it still does.
LOAD_CHECK = 3.0
_MUCH_COPIED = 100e6
_STILL_KNOWN = 200.0


@dataclass(eq=False)
class Case:
    process: Process
    gauge: str
    trend: Trend
    now: float

    @property
    def times(self) -> Array:
        return self.process.series.times

    @property
    def values(self) -> Array:
        return values_of(self.process, self.gauge)

    @property
    def level(self) -> float:
        return float(self.values[-1])

    @property
    def survey(self) -> Facts:
        return self.process.surveys.get(self.gauge, {})

    @property
    def first_seen(self) -> float:
        return float(self.survey.get("since", self.now))

    @property
    def since(self) -> float:
        """When the growth began. The trend may cover only its newest part."""
        return max(min(self.trend.start, self.first_seen), _warm(self.process, self.gauge, self.now))

    @property
    def age(self) -> float:
        return max(self.trend.end - self.since, 0)

    @property
    def rise(self) -> float:
        return max(self.trend.rise, self.trend.floor - float(np.interp(self.since, self.times, self.values)))

    @property
    def is_rising(self) -> bool:
        """As against resting for longer than it ever has, though not yet for so long that it counts as over."""
        return self.now - self.trend.end <= 1.5 * self.trend.pause + 2

    @property
    def is_resting(self) -> bool:
        """For so long that it may be over. A job also rests as it evaluates, saves or shuts down."""
        rest = float(self.times[-1]) - self.trend.end
        return rest > max(3 * self.trend.pause + 2, self.age / 5, 10)

    @cached_property
    def answers(self) -> list[Answer]:
        """The probe's examinations of this growth, the newest last."""
        answers = self.process.talk.about(TOPICS.get(self.gauge, ""))
        began = max(self.since, self.process.imported)
        return [each for each in answers if each.asked >= began and each.facts.keys() & {"holders", "copying"}]

    def rate_of(self, gauge: str) -> float:
        return trend.rate_over(self.trend, self.times, self.process.series[gauge])


def values_of(process: Process, gauge: str) -> Array:
    """ "copied" is what a forked process no longer shares of what it inherited."""
    if gauge != "copied":
        return process.series[gauge]
    shared = process.series["anon"] - process.series["private"]
    return np.maximum.accumulate(shared) - shared


def is_loading(process: Process, now: float) -> bool:
    newest = process.talk.about("memory")[-1:] or process.talk.about("gpu")[-1:]
    return bool(newest) and newest[0].time == process.loaded and now - process.loaded < 3 * LOAD_CHECK


def find(record: Record) -> list[Case]:
    found = [case for process in record.processes for case in of_process(process, record.now)]
    return [case for case in found if still_matters(case.process, case.age, record)]


def of_process(process: Process, now: float) -> list[Case]:
    cases = {case.gauge: case for case in _growing(process, now)}
    return [case for case in cases.values() if not _is_shadow(case, cases)]


def still_matters(process: Process, age: float, record: Record) -> bool:
    """What a worker took went with it. That matters if the job ends soon after, or the worker was killed."""
    if process.died is None or process is record.driver or process.exit_code:
        return True
    return record.now - process.died <= max(min(age, 60), 5)


def _growing(process: Process, now: float) -> Iterator[Case]:
    now = now if process.died is None else process.died
    for gauge, least in LEAST.items():
        if (gauge == "copied" and not process.is_forked) or (process.died and gauge not in process.surveys):
            continue
        first = process.series.times.searchsorted(_warm(process, gauge, now))
        times, values = process.series.times[first:], values_of(process, gauge)[first:]
        least = max(least, min(process.last.anon / 100, 25e6)) if gauge == "anon" else least
        if len(values) < 2 or values.max() - values.min() < least:
            continue
        if process.died is not None or process.is_exiting:
            count = trend.before_teardown(times, values, max(least, (values.max() - values.min()) / 3))
            times, values = times[:count], values[:count]
        is_known = now - process.surveys.get(gauge, {}).get("time", -np.inf) < _STILL_KNOWN
        found = trend.find(times, values, least)
        if gauge in _IN_STEPS and (steps := trend.find_steps(times, values, least / 2)):
            found = _better(found, steps, least)
        if found is None and is_known:
            found = trend.find_lately(times, values, least)
        if found is None and gauge == "copied" and values[-1] - values[0] >= _MUCH_COPIED:
            found = trend.overall(times, values)
        if found:
            yield Case(process, gauge, found, now)


def _better(steady: Trend | None, steps: Trend, least: float) -> Trend | None:
    """A slow creep may go on beside the steps, and one step's own rise may look steady."""
    if steps.step * steps.steps < least * (4 if steps.steps == 1 else 1):
        return steady
    if steady is None or (steps.steps > 1 and (steps.rise > 2 * steady.rise or steady.seconds < steps.pause)):
        return steps
    return steady


def _warm(process: Process, gauge: str, now: float) -> float:
    """Growth before this time is no leak."""
    if not process.loaded or TOPICS.get(gauge) not in ("memory", "gpu") or is_loading(process, now):
        return process.imported
    return max(process.imported, process.loaded + 2 * LOAD_CHECK)


def _is_shadow(case: Case, cases: dict[str, Case]) -> bool:
    if case.gauge == "anon" and "threads" in cases:
        return case.trend.rate < 200_000 * cases["threads"].trend.rate
    return any(gauge in cases for gauge in _CAUSES.get(case.gauge, ()))
