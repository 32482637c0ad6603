"""Names a leak of things that are counted: descriptors, mappings, threads and child processes."""

import dataclasses

from stepwell._doctor.diagnose import patterns
from stepwell._doctor.diagnose.advice import ADVICE
from stepwell._doctor.diagnose.cases import LEAST, Case
from stepwell._doctor.diagnose.evidence import Evidence, site_of
from stepwell._doctor.diagnose.findings import Finding, Strength, best_of, show_rate
from stepwell._doctor.record.process import Facts

RESOURCES = {"descriptors": "descriptors", "mappings": "mappings", "threads": "threads", "children": "processes"}
_THINGS = {
    "tensor": "torch tensors in shared memory",
    "shared_memory": "shared memory",
    "anonymous": "anonymous memory",
}
_RUNNING = ("Process", "Popen", "Thread")
_NAMED_MAPPINGS, _ANONYMOUS_MAPPINGS = 20, 500


def diagnose(case: Case) -> Finding | None:
    bare = _from_outside(case) if case.trend.steps != 1 else None
    if bare is None:
        return None
    finding = best_of([_placed(bare, Evidence(case, answer)) for answer in case.answers]) or bare
    # A service that is starting up gains connections and threads too, so with no line to blame it takes more.
    is_slight = case.rise < 3 * LEAST[case.gauge] and case.gauge != "mappings"
    return None if finding.site is None and (is_slight or case.trend.steps == 2) else finding


def describe(resource: str, targets: Facts) -> tuple[str, str, str]:
    """The commonest kind, its description, and the key of its advice."""
    kind, pattern = targets.get("kind", "unknown"), targets.get("pattern")
    things = _THINGS.get(kind, f"{kind}s") + (f" ({pattern})" if pattern else "")
    if kind == "file" and targets["is_mapped"]:
        return kind, things, "mapped_file"
    is_specific = kind in ("file", "pipe", "socket", "tensor")
    return kind, things, kind if is_specific else resource.removesuffix("s")


def _from_outside(case: Case) -> Finding | None:
    resource, rate = RESOURCES[case.gauge], case.trend.rate
    if resource == "threads":
        kind, what, remedy = "thread", f"gains {show_rate(rate, 'threads')}", "thread"
    elif resource == "processes":
        name = case.survey.get("children")
        kind = remedy = "zombie" if name == "zombie" else "process"
        what = f"gains {show_rate(rate, 'child processes')}" + (f" ({name})" if name else "")
    else:
        kind, things, remedy = describe(resource, case.survey)
        # The allocators map and unmap as they please, and neighbouring mappings merge.
        least = _ANONYMOUS_MAPPINGS if kind == "anonymous" else _NAMED_MAPPINGS
        if resource == "mappings" and case.survey.get("added", 0) < least:
            return None
        what = f"gains {show_rate(rate, resource)}" + ("" if kind == "unknown" else f" for {things}")
    return Finding(resource, case.process.pid, str(case.process), kind, what, rate=rate, remedy=ADVICE[remedy])


def _placed(bare: Finding, evidence: Evidence) -> Finding:
    """The site is the line that keeps them, if dropping them would close them; or else the one that opens them."""
    if bare.resource == "mappings" and (evidence.facts.get("compiles") or {}).get("count", 0) >= 2:
        site = evidence.facts["compiles"]["site"]
        return dataclasses.replace(bare, site=site, remedy=ADVICE["recompilation"], strength=Strength.HOLDER)
    line = evidence.facts.get("lines", {}).get("size" if bare.resource == "mappings" else bare.resource) or {}
    finding = dataclasses.replace(bare, site=line.get("site"), strength=Strength.of_line(line))
    suspects = [each for each in evidence.holders if "handle" in each["marks"] or finding.site in each["sites"]]
    holder = max(suspects, key=lambda each: (patterns.of(each).is_telling, each["is_own"]), default=None)
    if holder is None:
        return finding
    finding.holder, adding, pattern = holder["name"], site_of(holder), patterns.of(holder)
    if pattern.is_telling:
        finding.remedy = f"They belong to {pattern.things}. {pattern.cure}"
    is_kept = holder.get("is_traced") and (holder["is_own"] or pattern.is_telling) and "handle" in holder["marks"]
    if is_kept and bare.resource in ("descriptors", "mappings") and not holder["items"].endswith(_RUNNING):
        if finding.site not in (None, adding):
            finding.remedy = f"They are opened at {finding.site}. {finding.remedy}"
        finding.site, finding.strength = adding, Strength.HOLDER
    elif adding and finding.site and adding != finding.site:
        finding.remedy = f"They are kept at {adding}. {finding.remedy}"
    if finding.site is None and adding and "done" in evidence.facts:
        finding.site, finding.strength = adding, Strength.OWN_LINE
    return finding
