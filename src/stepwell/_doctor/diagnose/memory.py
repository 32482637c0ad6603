"""Says why a process's memory grows: a leak and of what, a buffer that is filling, or the allocator."""

import dataclasses
from typing import Any

from stepwell._doctor.diagnose import trend
from stepwell._doctor.diagnose.advice import ADVICE
from stepwell._doctor.diagnose.cases import Case
from stepwell._doctor.diagnose.findings import Finding, short, show_time
from stepwell._doctor.observe import proc
from stepwell._doctor.observe.patterns import is_library, pattern
from stepwell._doctor.observe.probes import Facts
from stepwell._os.sizes import show_size

# The share of the growth that a suspect must account for.
_ENOUGH = 0.4
_SMALL_OBJECT = 64
# In every healthy Ray job this server grows, as it records tasks up to RAY_task_events_max_num_task_in_gcs.
_RAY_HISTORY = 1e9
_IN_BYTES = ("heap", "resident", "size")


def survey(case: Case) -> None:
    if mappings := proc.mappings(case.process.pid):
        case.maps = [*case.maps[-2:], mappings]


def diagnose(case: Case, is_silent: bool) -> Finding | None:
    """None while the evidence is too thin."""
    if case.gauge == "file":
        return _mapped_file(case)
    if not case.facts and not is_silent:
        return None
    finding = _held(case) or _touched(case) or _retained(case) or _unheld(case)
    if finding.kind == "native" and "allocations" not in case.facts and case.process.died is None and not is_silent:
        return None
    # Healthy processes creep, as caches and arenas settle. It takes less to convict a container that is seen to grow.
    if finding.kind == "allocator" or (finding.holder and finding.kind != "native"):
        return finding
    if case.process.name == "gcs_server" and case.rise < _RAY_HISTORY:
        return None
    if case.facts:
        return finding if case.rise >= min(max(case.level / 25, 10e6), 100e6) else None
    return finding if case.rise >= min(max(case.level / 10, 24e6), 200e6) and case.age >= 5 and case.maps[1:] else None


def trimmed(pid: int, who: str, size: float) -> Finding:
    what = f"held {show_size(size)} that it had freed, which a trim of the C allocator gave back"
    return Finding("memory", pid, who, "allocator", what, "stable", remedy=ADVICE["allocator"])


def _new(case: Case, kind: str, things: str, rate: float | None = None, **more: Any) -> Finding:
    rate = case.trend.rate if rate is None else rate
    what = f"gains {show_size(rate)}/s {things}"
    more.setdefault("remedy", ADVICE.get(kind, ""))
    return Finding("memory", case.process.pid, str(case.process), kind, what, rate=rate, **more)


def _line(case: Case, gauge: str) -> Facts:
    """If a burst misses the leak, a library's background thread is left as the best suspect, but takes too little."""
    line = case.facts.get("lines", {}).get(gauge) or {}
    is_bystander = line and gauge in _IN_BYTES and not line["is_own"] and line["rate"] < case.trend.rate / 20
    return {} if is_bystander else line


def _is_on_heap(case: Case) -> bool:
    return bool(case.facts.get("rates", {}).get("heap", 0) >= _ENOUGH * case.trend.rate)


def _allocating_line(case: Case) -> Facts:
    """The heap's line is the best: a leak can settle in the pages that a temporary was first to touch."""
    heap, resident = _line(case, "heap"), _line(case, "resident")
    # A job that stalled while its heap was timed still shows it growing between the lines.
    is_on_heap = _is_on_heap(case) or heap.get("growth", 0) >= _ENOUGH * resident.get("growth", 0) > 0
    reserved = _line(case, "size") if case.gauge == "data" else {}
    return (heap if is_on_heap else {}) or reserved or resident


def _held(case: Case) -> Finding | None:
    """Containers that were seen to grow, by enough to explain it."""
    holders, rate = case.facts.get("holders", []), case.trend.rate
    endless = [each for each in holders if not _will_stop(case, each)]
    graphs = [each for each in endless if "graph" in each["marks"]]
    if graphs:
        return _kept_by(case, graphs[0], "autograd", "of autograd graphs")
    bounded = [each for each in holders if each not in endless]
    endless_rate, bounded_rate = (sum(each["bytes_rate"] for each in group) for group in (endless, bounded))
    if endless_rate + bounded_rate < _ENOUGH * rate and not any("graph" in each["marks"] for each in bounded):
        return None
    if endless_rate >= bounded_rate / 10 and endless_rate >= rate / 20:
        holder = max(endless, key=lambda each: each["bytes_rate"])
        rate *= endless_rate / (endless_rate + bounded_rate)
        # An array that is copied as it grows leaves gaps, which blur the view from outside. Its own size is exact.
        rate = max(rate, holder["bytes_rate"]) if holder["unit"] == "bytes" and rate < endless_rate / 2 else rate
        return _kept_by(case, holder, "python", "of Python objects", rate)
    holder = max(bounded, key=lambda each: each["bytes_rate"])
    # The items' own sizes are the better measure, unless much is missing from them.
    filling = bounded_rate if rate / 1.5 < bounded_rate < rate * 1.5 else rate
    remaining = _seconds_to_fill(holder) * filling - (case.process.series.times[-1] - case.heard) * rate
    finding = _kept_by(case, holder, "bounded", f"as a container fills to its {holder['capacity']:,} items")
    return _filling(case, finding, max(remaining, 0))


def _seconds_to_fill(holder: Facts) -> float:
    return float((holder["capacity"] - holder["count"]) / holder["rate"])


def _will_stop(case: Case, holder: Facts) -> bool:
    """A capacity that should long have been reached was a wrong guess."""
    return holder["capacity"] is not None and case.trend.end - case.heard < 2 * _seconds_to_fill(holder) + 10


def _kept_by(case: Case, holder: Facts, kind: str, things: str, rate: float | None = None) -> Finding:
    """The site is the line that adds to the container, where that is known, since it is the one to change."""
    allocations = case.facts.get("allocations", {})
    made = max(allocations, key=allocations.get, default=None) if holder["unit"] != "nodes" else None
    site = _line(case, f"holder {holder['name']}").get("site") or made or _allocating_line(case).get("site")
    finding = _new(case, kind, things, rate, site=site, holder=holder["name"])
    others = {_line(case, f"holder {each['name']}").get("site") for each in case.facts["holders"]}
    if made and made not in {site, *others} and allocations[made] >= _ENOUGH * finding.rate:
        finding.remedy = f"They are made at {short(made)}. {finding.remedy}"
    return finding


def _touched(case: Case) -> Finding | None:
    """Memory that was reserved earlier and is only now being written to, as `np.zeros` is."""
    touched = _being_touched(case)
    if case.gauge == "data" or not touched or _is_on_heap(case):
        return None
    remaining, series = sum(each.untouched for each in touched), case.process.series
    reserve = "data" if case.gauge == "anon" else "size"
    if trend.find(series.times, series[reserve], max(case.trend.rise / 10, 8e6)):
        return None
    # An array that doubles reserves its next stretch as it goes.
    if case.rate_of(reserve) >= _ENOUGH * case.trend.rate and remaining < 2 * case.trend.rise:
        return None
    size, name = case.facts.get("largest") or (0, None)
    holder = name if size >= max(each.end - each.start for each in touched) / 4 else None
    site = _line(case, "resident").get("site")
    return _filling(
        case, _new(case, "preallocated", "as it writes to memory reserved earlier", site=site, holder=holder), remaining
    )


def _being_touched(case: Case) -> list[proc.Mapping]:
    """The mappings whose untouched part has shrunk, if they account for the growth. Neighbours merge at either end."""
    if len(case.maps) < 2:
        return []
    before, after = ([each for each in maps if _gauge_of(each) == case.gauge] for maps in (case.maps[0], case.maps[-1]))
    starts, ends = {each.start: each for each in before}, {each.end: each for each in before}
    pairs = [(old, new) for new in after if (old := starts.get(new.start) or ends.get(new.end))]
    pairs = [(old, new) for old, new in pairs if new.untouched < old.untouched]
    growth = sum(each.resident for each in after) - sum(each.resident for each in before)
    explained = sum(old.untouched - new.untouched for old, new in pairs)
    return [new for _, new in pairs] if explained >= _ENOUGH * growth > 0 else []


def _gauge_of(mapping: proc.Mapping) -> str:
    if not mapping.path.startswith("/"):
        return "anon"
    return "shmem" if mapping.path.startswith(("/dev/shm/", "/dev/zero", "/memfd:", "/SYSV")) else "file"


def _filling(case: Case, finding: Finding, remaining: float) -> Finding:
    series = case.process.series
    level = show_size((series["anon"] + series["shmem"] + series["file"])[-3:].max() + remaining)
    outlook = f", and will stop at about {level} in {show_time(remaining / finding.rate)}"
    return dataclasses.replace(finding, outlook=outlook, verdict="filling", remaining=remaining)


def _mapped_file(case: Case) -> Finding | None:
    touched = [each for each in _being_touched(case) if not is_library(each.path)]
    if not touched:
        return None
    things = f"of the pages of {pattern([each.path for each in touched])}"
    return _filling(case, _new(case, "page_cache", things), sum(each.untouched for each in touched))


def _retained(case: Case) -> Finding | None:
    rates = case.facts.get("rates")
    if not rates or _is_on_heap(case) or rates["free"] < _ENOUGH * case.trend.rate or case.gauge != "anon":
        return None
    return _new(case, "allocator", "of pages that it has freed, while its live bytes stay level", verdict="stable")


def _unheld(case: Case) -> Finding:
    if not case.facts:
        return _new(case, "anonymous", "of private memory" if case.gauge != "shmem" else "of shared memory")
    line, allocations, rate = _allocating_line(case), case.facts.get("allocations", {}), case.trend.rate
    made = max(allocations, key=allocations.get, default=None)
    # To tracemalloc a full ring of objects looks like growth, since it never saw those that leave: so the count of
    # objects must be rising too, or the heap at the same line.
    is_rising = case.facts["rates"]["blocks"] * _SMALL_OBJECT >= _ENOUGH * rate / 2 or made == line.get("site")
    if made and is_rising and sum(allocations.values()) >= _ENOUGH * rate / 2:
        remedy = ADVICE["unheld" if case.facts["collecting"] else "uncollected"]
        holder = _added_to_at(case, made)
        return _new(
            case, "python", "of Python objects", site=made, holder=holder, remedy=ADVICE["python"] if holder else remedy
        )
    kinds = {"data": "of address space that it doesn't touch", "shmem": "of shared memory"}
    things = kinds.get(case.gauge, "of native memory")
    finding = _new(case, "native", things, site=line.get("site"), holder=_added_to_at(case, line.get("site")))
    if line.get("line", finding.site) != finding.site:
        finding.remedy = f"Inside the library, the line is {short(line['line'])}. {finding.remedy}"
    if line.get("rival"):
        finding.remedy = f"{short(line['rival'])} takes as much, and may be the one. {finding.remedy}"
    return finding


def _added_to_at(case: Case, site: str | None) -> str | None:
    names = (holder["name"] for holder in case.facts["holders"] if not _will_stop(case, holder))
    return next((name for name in names if site and _line(case, f"holder {name}").get("site") == site), None)
