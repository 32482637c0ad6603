"""One examination: a few seconds of looking, after which the process runs as before."""

import functools
import gc
import itertools
import resource
import sys
from time import monotonic, sleep, thread_time
from typing import Any

from . import allocations, blame, files, gauges, holders, is_asked, meter, objects, sites, tell, tracing

_RETAINED = 32_000_000
_SLOW_GAUGE = 0.002
_cancelled = False


class _Cancelled(Exception):
    pass


def cancel() -> None:
    """For a process that is exiting, or was forked in the middle of a burst."""
    global _cancelled
    _cancelled = True
    _stop()


def run(seconds: float, topics: list[str]) -> None:
    """Tells what it knows after each stage, since the job may not last."""
    global _cancelled
    _cancelled = False
    facts: dict[str, Any] = {"topics": topics}
    try:
        _examine(seconds, topics, facts)
    except _Cancelled:
        return
    except Exception as error:
        facts["error"] = repr(error)
    finally:
        _stop()
        objects.forget()
    tell("told", facts | {"done": True})


def _stop() -> None:
    meter.stop()
    allocations.stop()
    files.stop()


def _wait(seconds: float) -> None:
    end = monotonic() + seconds
    while (left := end - monotonic()) > 0:
        sleep(min(left, 0.1))
        # A new question takes the place of this one.
        if _cancelled or is_asked():
            raise _Cancelled


def _examine(seconds: float, topics: list[str], facts: dict[str, Any]) -> None:
    if "trim" in topics:
        facts["trimmed"] = _trim()
        return
    if "files" in topics:
        files.start()
    if topics == ["files"]:
        _wait(2 * seconds)
    elif not _is_importing(0.25) or "patiently" in topics:
        _look(seconds, topics, facts)
    else:
        facts["importing"] = True
    facts["files"] = files.stop()


def _is_importing(seconds: float) -> bool:
    modules = len(sys.modules)
    _wait(seconds)
    return len(sys.modules) > modules or _is_in_import()


def _is_in_import() -> bool:
    """One library can take many seconds to load. A user's module may do all of its work as it is imported."""
    for top in sys._current_frames().values():
        names = (frame.f_code.co_filename for frame in sites.stack(top))
        inner = itertools.takewhile(lambda name: sites.origin(name) != sites.USER, names)
        if any(name.startswith("<frozen importlib") for name in inner):
            return True
    return False


def _trim() -> int:
    """Only where much of the heap stays free, and so isn't just between two batches."""
    for _ in range(10):
        if gauges.heap_free() < max(_RETAINED, gauges.resident() / 4):
            return 0
        _wait(0.05)
    return gauges.trim()


def _look(seconds: float, topics: list[str], facts: dict[str, Any]) -> None:
    modules, began, first = len(sys.modules), monotonic(), holders.counts(holders.census())
    facts["rates"] = _rates(seconds)
    census = holders.census()
    grown = holders.grown(first, census, monotonic() - began)
    second = holders.counts(census)
    watched = {f"holder {each['name']}": census[each["key"]].value for each in grown if each["unit"] == "items"}
    facts["largest"] = max(((each.size, each.name) for each in census.values() if each.unit == "bytes"), default=None)
    del census
    facts |= {"holders": grown, "collecting": gc.isenabled()}
    facts["importing"] = "patiently" not in topics and (len(sys.modules) > modules + 5 or _is_in_import())
    if facts["importing"]:
        return
    tell("told", facts)

    chosen = {name: gauge for topic in topics for name, gauge in gauges.BY_TOPIC.get(topic, {}).items()}
    chosen |= {name: functools.partial(_count, value) for name, value in watched.items()}
    facts["lines"] = {} if tracing.is_taken() else _lines(seconds, chosen)
    del chosen, watched
    for line in filter(None, facts["lines"].values()):
        line |= {"is_own": sites.origin(str(line["site"])) == sites.USER, "rate": line["net"] / seconds}
    # A list that is emptied after each rollout has grown too, but doesn't go on growing.
    third = holders.counts(holders.census())
    facts["holders"] = [each for each in grown if third.get(each["key"], 0) >= second[each["key"]]]
    tell("told", facts)
    if "memory" in topics:
        facts["allocations"] = allocations.retained(seconds, _wait)
    facts["importing"] = "patiently" not in topics and len(sys.modules) > modules + 20


def _count(container: object) -> int:
    return (objects.length(container) or (0,))[0]


def _rates(seconds: float) -> dict[str, float]:
    """How fast the allocators grow, untraced. Lowest readings are compared, since temporaries come and go."""
    readers = {"heap": gauges.heap, "free": gauges.heap_free, "blocks": sys.getallocatedblocks}
    rows, began = [], monotonic()
    for _ in range(16):
        rows.append({name: read() for name, read in readers.items()})
        _wait(seconds / 16)
    apart = (monotonic() - began) * 11 / 16
    return {
        name: (min(row[name] for row in rows[-5:]) - min(row[name] for row in rows[:5])) / apart for name in readers
    }


def _lines(seconds: float, chosen: dict[str, gauges.Gauge]) -> dict[str, Any]:
    if _is_slow(gauges.heap) and _is_slow(gauges.heap):
        chosen.pop("heap", None)
    lines = meter.Meter(chosen)
    before, faults = lines.read(), gauges.faults(resource.RUSAGE_SELF) - gauges.faults()
    try:
        lines.start()
        _wait(seconds)
        # Following libraries slows the job so much that it may not get round to the user's lines, so it comes last.
        is_deep = not lines.tallies
        if is_deep:
            lines.deepen()
        _wait(seconds if is_deep else seconds / 3)
    finally:
        meter.stop()
    tallies = [tally for tally in list(lines.tallies.values()) if tally.runs]
    if not lines.tallies:
        return _in_one_call(lines, before)
    faults = gauges.faults(resource.RUSAGE_SELF) - gauges.faults() - faults
    touching = _touching(tallies, lines.names.index("faults"), faults) if "faults" in chosen else tallies
    return {
        name: blame.culprit(touching if name in ("heap", "resident") else tallies, index)
        for index, name in enumerate(lines.names)
    }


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


def _in_one_call(lines: meter.Meter, before: list[int]) -> dict[str, Any]:
    """No line ran at all, so what grew did so under the call that the main thread is in."""
    site = sites.of_frame(sys._current_frames()[min(sys._current_frames(), key=_is_not_main)])
    changes = zip(lines.names, before, lines.read(), strict=True)
    return {name: {"site": site, "line": site, "net": new - old, "runs": 0} for name, old, new in changes if new > old}


def _is_not_main(thread: int) -> bool:
    *_, bottom = sites.stack(sys._current_frames()[thread])
    return bottom.f_code.co_name not in ("<module>", "_run_module_as_main")
