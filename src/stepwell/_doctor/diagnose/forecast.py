"""Which limit a finding runs into first, and when."""

import math

from stepwell._doctor.diagnose.advice import ADVICE
from stepwell._doctor.diagnose.cases import Case
from stepwell._doctor.diagnose.findings import Finding
from stepwell._doctor.observe import proc
from stepwell._doctor.observe.limits import SHM, Limit, tightest
from stepwell._doctor.observe.record import Record

Forecast = tuple[float, Limit]


def apply(case: Case, finding: Finding, others: list[Finding], record: Record) -> None:
    """`others` are all the findings that take RAM, this one included: they use up a shared limit together."""
    forecasts = _memory(case, finding, others, record) if finding.resource == "memory" else _count(case, record)
    seconds, finding.limit = min(forecasts, key=lambda each: (each[0], each[1].room), default=(math.inf, None))
    finding.seconds_to_limit = seconds if seconds < math.inf else None
    if finding.kind in ("bounded", "preallocated"):
        finding.remedy = f"{finding.remedy} {ADVICE['fits' if seconds == math.inf else 'overflows']}".strip()


def seconds_to_use(room: float, takers: list[tuple[float, float | None]]) -> float:
    """Each taker has a rate, and stops once it has taken what remains for it, or never."""
    now, rate = 0.0, sum(rate for rate, _ in takers)
    for stop, own in sorted((math.inf if rest is None else rest / own, own) for own, rest in takers):
        if rate * (stop - now) >= room:
            return now + room / rate
        now, room, rate = stop, room - rate * (stop - now), rate - own
    return math.inf


def _memory(case: Case, finding: Finding, others: list[Finding], record: Record) -> list[Forecast]:
    forecasts = []
    if finding.kind == "page_cache":
        return []
    if case.gauge != "data" and (shared := tightest(record.memory)):
        takers = [
            (each.rate, each.remaining) for each in others if finding.remaining is None or each.remaining is not None
        ]
        forecasts.append((seconds_to_use(shared.room, takers), shared))
    if finding.kind == "preallocated":
        in_shm = case.gauge == "shmem" and any(each.path.startswith(SHM) for each in case.maps[-1])
        if in_shm and record.shm:
            forecasts.append((seconds_to_use(record.shm.room, [(finding.rate, finding.remaining)]), record.shm))
        return forecasts
    own, reserving = record.own_limits(case.process), case.rate_of("data")
    for gauge in own.keys() & ({"size"} if case.gauge == "shmem" else {"size", "data"}):
        # The whole address space moves in jumps, as arenas are reserved. Its private part shows the rate better.
        rate = reserving if reserving > finding.rate / 2 and case.gauge != "shmem" else finding.rate
        forecasts.append((seconds_to_use(own[gauge].room, [(rate, finding.remaining)]), own[gauge]))
    return forecasts


def _count(case: Case, record: Record) -> list[Forecast]:
    own, rate = record.own_limits(case.process), case.trend.rate
    if case.gauge in ("descriptors", "mappings"):
        return [(own[case.gauge].room / rate, own[case.gauge])] if case.gauge in own else []
    tasks = sum(process.last.threads for process in record.living.values())
    children = [process for process in record.living.values() if process.parent == case.process.pid][-3:]
    each = max((child.last.threads for child in children), default=1) if case.gauge == "children" else 1
    forecasts = [(limit.room / rate / each, limit) for limit in record.machine.tasks(case.process.rlimits, tasks)]
    # Each thread or process also takes other things, and one of those may run out first.
    if case.gauge == "threads":
        costs = [(own[gauge], case.rate_of(gauge)) for gauge in own.keys() - {"descriptors"}]
    else:
        size = min((proc.own_share(child.pid) or 0 for child in children), default=0)
        costs = [(limit, size * rate) for limit in record.memory]
    for limit, taking in costs:
        if taking > 0:
            seconds = limit.room / taking
            forecasts.append(
                (seconds, Limit(f"most that the {limit.name} allows", case.level + rate * seconds, case.level))
            )
    return forecasts
