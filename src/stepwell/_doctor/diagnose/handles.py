"""Names a leak of things that are counted: descriptors, mappings, threads and child processes."""

import collections
from collections.abc import Iterable

from stepwell._doctor.diagnose.advice import ADVICE
from stepwell._doctor.diagnose.cases import LEAST, Case
from stepwell._doctor.diagnose.findings import Finding, show_rate
from stepwell._doctor.observe import proc
from stepwell._doctor.observe.patterns import commonest, is_library
from stepwell._doctor.observe.record import Record

RESOURCES = {"descriptors": "descriptors", "mappings": "mappings", "threads": "threads", "children": "processes"}
_THINGS = {
    "tensor": "torch tensors in shared memory",
    "shared_memory": "shared memory",
    "anonymous": "anonymous memory",
}
_NAMED_MAPPINGS, _ANONYMOUS_MAPPINGS = 20, 500


def survey(case: Case, record: Record) -> None:
    pid = case.process.pid
    if case.gauge == "children":
        children = [(child, stat) for child, stat in record.tree.members.items() if stat.parent == pid]
        targets = ["zombie" if stat.is_zombie else record.find(child).name for child, stat in children[-200:]]
    elif case.gauge == "descriptors":
        targets = list(proc.descriptors(pid).values())
        case.mapped = {*targets} & {*proc.mapped_paths(pid)} or case.mapped
    else:
        targets = [path for path in proc.mapped_paths(pid) if not is_library(path)] * (case.gauge == "mappings")
    # A process that is shutting down would show only what it has left.
    if targets and (not case.targets or len(targets) >= case.targets[-1].total()):
        case.targets = [*case.targets[:1], collections.Counter(targets)]


def diagnose(case: Case) -> Finding | None:
    resource, process = RESOURCES[case.gauge], case.process
    added = case.targets[-1] - case.targets[0] if case.targets else collections.Counter()
    targets = list((added or (case.targets or [added])[-1]).elements())
    if resource == "threads":
        kind, what, remedy = "thread", f"gains {show_rate(case.trend.rate, 'threads')}", "thread"
    elif resource == "processes":
        name = max(set(targets), key=targets.count, default="")
        kind = remedy = "zombie" if name == "zombie" else "process"
        what = f"gains {show_rate(case.trend.rate, 'child processes')}" + f" ({name})" * bool(name)
    else:
        kind, things, remedy = describe(resource, targets, case.mapped)
        # The allocators map and unmap as they please, and neighbouring mappings merge.
        if resource == "mappings" and added.total() < (_ANONYMOUS_MAPPINGS if kind == "anonymous" else _NAMED_MAPPINGS):
            return None
        what = f"gains {show_rate(case.trend.rate, resource)}" + f" for {things}" * bool(targets)
    site, holder = _place(case, "size" if resource == "mappings" else resource)
    # A service that is starting up gains connections and threads too, so with no line to blame it takes more.
    if site is None and case.rise < 3 * LEAST[case.gauge] and resource != "mappings":
        return None
    finding = Finding(resource, process.pid, str(process), kind, what, rate=case.trend.rate, site=site, holder=holder)
    finding.remedy = ADVICE[remedy]
    return finding


def describe(resource: str, targets: list[str], mapped: Iterable[str]) -> tuple[str, str, str]:
    """The commonest kind, its description, and the key of its advice."""
    kind, pattern = commonest(targets)
    things = _THINGS.get(kind, f"{kind}s") + f" ({pattern})" * bool(pattern)
    if kind == "file" and (resource == "mappings" or len({*targets} & {*mapped}) >= len({*targets}) / 2):
        return kind, things, "mapped_file"
    is_specific = kind in ("file", "pipe", "socket", "tensor")
    return kind, things, kind if is_specific else resource.removesuffix("s")


def _place(case: Case, gauge: str) -> tuple[str | None, str | None]:
    lines = case.facts.get("lines", {})
    site = (lines.get(gauge) or {}).get("site")
    for holder in case.facts.get("holders", []):
        adding = (lines.get(f"holder {holder['name']}") or {}).get("site")
        if "handle" in holder["marks"] or (site and adding == site):
            return site or adding, holder["name"]
    return site, None
