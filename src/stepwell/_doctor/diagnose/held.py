"""Memory that the probe has traced to what keeps it."""

import dataclasses

from stepwell._doctor.diagnose import patterns
from stepwell._doctor.diagnose.evidence import ENOUGH, Evidence, seconds_to_fill, site_of
from stepwell._doctor.diagnose.findings import Finding, Strength, counted
from stepwell._doctor.diagnose.gains import filling, gain
from stepwell._doctor.record.process import Facts

# For how long a container that the code does empty gets the benefit of the doubt, and for how long it is doubted.
_FIRST_TOOTH, _LONGEST_TOOTH = 45.0, 180.0
# The same for one whose old items are removed by a rule, such as their age.
_LONGEST_WINDOW = 900.0
_LEAST_HELD = 4e6


def recompiled(evidence: Evidence) -> Finding | None:
    compiles = evidence.facts.get("compiles")
    own_rate = sum(evidence.bytes_rate(each) for each in evidence.holders if each["is_own"] and each["sites"])
    if not compiles or compiles["count"] < 2 or own_rate >= ENOUGH * evidence.rate:
        return None
    finding = gain(evidence.case, "recompilation", "of code that JAX compiles again and again", site=compiles["site"])
    name = compiles["function"].removeprefix("jit(").removesuffix(")")
    finding.holder, finding.strength = f"JAX's cache for {name}" if name else "JAX's cache", Strength.HOLDER
    return finding


def weighed(evidence: Evidence) -> Finding | None:
    """Containers that were seen to grow, by enough to explain it."""
    endless, weigh = evidence.endless, evidence.bytes_rate
    bounded = [each for each in evidence.holders if evidence.will_stop(each)]
    endless_rate, bounded_rate = sum(map(weigh, endless)), sum(map(weigh, bounded))
    if graph := _graph(endless):
        return kept_by(evidence, graph)
    if endless_rate + bounded_rate < ENOUGH * evidence.rate and not _graph(bounded):
        return None
    if endless_rate >= bounded_rate / 10 and endless_rate >= evidence.rate / 20:
        holder = max(endless, key=lambda each: weigh(each) * _plausibility(each))
        rate = evidence.rate * endless_rate / (endless_rate + bounded_rate)
        # An array that is copied as it grows leaves gaps, which blur the view from outside. Its own size is exact.
        rate = max(rate, weigh(holder)) if holder["unit"] == "bytes" and rate < endless_rate / 2 else rate
        # What each new hook or figure goes on to collect is its fault.
        around = [each for each in endless if holder["path"].startswith(each["path"]) and patterns.of(each).is_telling]
        return kept_by(evidence, around[0] if around else holder, rate)
    return _fills(evidence, max(bounded, key=weigh), bounded_rate)


def beside_a_buffer(evidence: Evidence) -> Finding | None:
    """A container that leaks while a larger buffer fills."""
    holder = max(evidence.endless, key=evidence.bytes_rate, default=None)
    rate = evidence.bytes_rate(holder) if holder else 0
    if holder and rate >= evidence.rate / 20 and rate * holder["count"] / holder["rate"] >= _LEAST_HELD:
        return kept_by(evidence, holder, rate)
    return None


def unweighed(evidence: Evidence) -> Finding | None:
    """A container whose items own more than Python can see: figures, simulators, handles."""
    suspects = [each for each in evidence.holders if "opaque" in each["marks"] or each["path"].endswith("_hooks")]
    suspects = [each for each in suspects if each["sites"] or patterns.of(each).is_telling]
    suspects = [each for each in suspects if each.get("later", each["count"] + 1) > each["count"]]
    if not suspects:
        return None
    made = evidence.allocating_line().get("site")
    holder = max(
        suspects, key=lambda each: (patterns.of(each).is_telling, each["is_own"], made in each["sites"], each["count"])
    )
    return _fills(evidence, holder, evidence.rate) if evidence.will_stop(holder) else kept_by(evidence, holder)


def kept_by(evidence: Evidence, holder: Facts, rate: float | None = None) -> Finding:
    """The site is the line that adds to the container, where that is known, since it is the one to change."""
    pattern, case = patterns.of(holder), evidence.case
    kind = "autograd" if "graph" in holder["marks"] else "python"
    finding = gain(case, kind, f"of {pattern.things}", rate, holder=holder["name"])
    lines = [holder["made"] if pattern.is_set_up else None, site_of(holder), made_at(evidence)]
    finding.site = next(filter(None, lines), None) or evidence.allocating_line().get("site") or holder["made"]
    finding.strength = Strength.HOLDER if holder["sites"] else Strength.LIBRARY_LINE
    finding.remedy = " ".join([*_particulars(holder, finding.site), pattern.cure])
    if holder["evicted"] and case.age < _LONGEST_WINDOW:
        finding.doubt, finding.verdict = f"{holder['evicted']} removes old items, and may yet keep up", "filling"
    elif holder["emptied"] and case.age < _LONGEST_TOOTH:
        finding.doubt = f"{holder['emptied']} empties it, and may yet do so"
        finding.verdict = "filling" if case.age < _FIRST_TOOTH else "leak"
    elif holder["emptied"]:
        finding.remedy = f"{holder['emptied']} would empty it, but isn't reached. {finding.remedy}"
    return finding


def made_at(evidence: Evidence) -> str | None:
    """The line whose Python allocations stay the most."""
    allocations: dict[str, float] = evidence.facts.get("allocations", {})
    return max(allocations, key=allocations.__getitem__, default=None)


def _plausibility(holder: Facts) -> float:
    """Linked objects, or a container with no name, may be only the inside of another holder."""
    if patterns.of(holder).is_telling:
        return 4
    return 0.25 if holder["unit"] == "objects" or holder["name"] is None else 1


def _graph(holders: list[Facts]) -> Facts | None:
    """Every tensor that follows from the guilty one has as long a graph, but isn't carried over to the next step."""
    graphs = [each for each in holders if "graph" in each["marks"]]
    carried = [each for each in graphs if each["unit"] == "nodes" and each["sites"]]
    lists = [each for each in graphs if each["unit"] != "nodes"]
    best = sorted(carried, key=lambda each: not each["feeds_itself"])
    lasting = sorted(lists, key=lambda each: (bool(each["emptied"]), not each["sites"]))
    return next(iter([*best, *lasting, *(each for each in graphs if each["count"] >= 1000)]), None)


def _particulars(holder: Facts, site: str | None) -> list[str]:
    said = []
    if holder["name"] and holder["unit"] in ("items", "objects"):
        kind = f" ({holder['items']})" if holder["items"] else ""
        count = counted(holder["count"], holder["unit"].removesuffix("s"))
        said.append(f"`{holder['path']}` held {count}{kind} when it was examined.")
    if holder["made"] not in (None, site):
        said.append(f"It belongs to what is made at {holder['made']}.")
    if others := [each for each in holder["sites"] if each != site]:
        also = "also " if site in holder["sites"] else ""
        said.append(f"It is {also}added to at {' and '.join(others)}.")
    elif holder.get("caller"):
        said.append(f"The line is reached from {holder['caller']}.")
    return said


def _fills(evidence: Evidence, holder: Facts, weighed_rate: float) -> Finding:
    case, rate = evidence.case, evidence.rate
    # The items' own sizes are the better measure, unless much is missing from them.
    pace = weighed_rate if rate / 1.5 < weighed_rate < rate * 1.5 else rate
    remaining = seconds_to_fill(holder) * pace - (case.times[-1] - evidence.answer.time) * rate
    things = f"as a container fills to its {holder['capacity']:,} {holder['unit']}"
    finding = gain(case, "bounded", things, site=site_of(holder), holder=holder["name"], strength=Strength.HOLDER)
    remedy = f"{holder['bound']} keeps it to that." if holder["bound"] else ""
    if {"graph", "view"} & {*holder["marks"]}:
        remedy = f"{remedy} Its items are larger than they need be. {patterns.of(holder).cure}".strip()
    if remaining <= 0:
        finding.doubt, finding.strength = "it should be full by now, and may have gone past its bound", Strength.NOTHING
    return filling(case, dataclasses.replace(finding, remedy=remedy), max(remaining, 0))
