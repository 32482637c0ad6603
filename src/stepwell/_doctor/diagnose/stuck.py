"""Finds growth that only a limit has stopped, in a process that catches the errors and runs on."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from stepwell._doctor.diagnose import cases, trend
from stepwell._doctor.diagnose.cases import Case
from stepwell._doctor.record.process import Process
from stepwell._doctor.record.readings import Limit, own_limits
from stepwell._doctor.record.record import Record

# For each gauge that has a limit, the gauges whose growth uses it up.
_USED_UP_BY = {
    "descriptors": ("descriptors",),
    "mappings": ("mappings",),
    "data": ("anon", "data"),
    "size": ("anon", "data", "shmem"),
}
# A process is at a limit once no more than this share is left of the room that it had after its imports.
_LEFT = 0.05


def find(record: Record) -> Iterator[tuple[Case, Limit]]:
    """Each case as it stood when it reached the limit."""
    for process in record.processes:
        for gauge, limit in own_limits(process.last, process.rlimits, record.map_count).items():
            if (time := _arrival(process, gauge, limit)) is not None:
                then = dataclasses.replace(process, series=process.series.until(time), died=None, is_exiting=False)
                for case in cases.of_process(then, time):
                    if case.gauge in _USED_UP_BY[gauge] and cases.still_matters(process, case.age, record):
                        yield case, limit


def _arrival(process: Process, gauge: str, limit: Limit) -> float | None:
    """When the process reached the limit, if it is there now, or was until it ended."""
    first = process.series.times.searchsorted(process.imported)
    times, used = process.series.times[first:], process.series[gauge][first:]
    if len(used) < 2:
        return None
    margin = _LEFT * (limit.total - used.min())
    if process.died is not None or process.is_exiting:
        used = used[: trend.before_teardown(times, used, margin)]
    is_there = used >= limit.total - margin
    return float(times[np.argmax(is_there)]) if is_there[-1] else None
