"""Says why a process's memory grows: a leak and of what, a buffer that is filling, a load, or the allocator."""

import numpy as np

from stepwell._doctor.diagnose import held, trend
from stepwell._doctor.diagnose.advice import ADVICE
from stepwell._doctor.diagnose.cases import Case, is_loading
from stepwell._doctor.diagnose.evidence import ENOUGH, Evidence
from stepwell._doctor.diagnose.findings import Finding, Strength, best_of, counted
from stepwell._doctor.diagnose.gains import filling, gain
from stepwell._doctor.record.process import Facts, Process
from stepwell._os.sizes import show_size

_SMALL_OBJECT = 64
_COPYING_REST = 20.0
# In every healthy Ray job this server grows, as it records tasks up to RAY_task_events_max_num_task_in_gcs.
_RAY_HISTORY = 1e9
_MOST_FOR_THE_PROBE = 50e6
_LEAST_RESERVED = 2e6


def diagnose(case: Case, is_silent: bool) -> Finding | None:
    """None while the evidence is too thin."""
    if case.process.name == "gcs_server" and case.rise < _RAY_HISTORY:
        return None
    if case.gauge == "file":
        return _mapped_file(case)
    if case.gauge == "copied":
        return _copied(case, is_silent)
    if case.gauge == "gpu" and case.rate_of("gpu_reserved") >= ENOUGH * case.trend.rate:
        return _cached_on_gpu(case)
    if is_loading(case.process, case.now):
        return _loading(case)
    if case.trend.steps == 1:
        return None
    if case.answers:
        return best_of([_explain(Evidence(case, answer)) for answer in case.answers])
    return _from_outside(case) if is_silent else None


def trimmed(process: Process, time: float, size: float) -> Finding:
    what = f"held {show_size(size)} that it had freed, which a trim of the C allocator gave back"
    finding = Finding("memory", process.pid, str(process), "allocator", what, "stable", remedy=ADVICE["allocator"])
    finding.curve, finding.first_seen = (process.series.times, process.series["anon"]), time
    return finding


def _explain(evidence: Evidence) -> Finding | None:
    case = evidence.case
    finding = held.recompiled(evidence) or held.weighed(evidence)
    if finding is None and (reserved := _reserved(case, evidence)):
        in_shared = held.unweighed(evidence) if case.gauge == "shmem" else None
        finding = in_shared or held.beside_a_buffer(evidence) or reserved
    if finding is None and ("done" in evidence.facts or case.process.died or case.process.is_exiting):
        finding = held.unweighed(evidence) or _retained(evidence) or _unheld(evidence)
        if finding.kind == "native" and _allocates_nothing(evidence):
            return None
        # Healthy processes creep, as caches and arenas settle. It takes less to convict a container that is weighed.
        if finding.verdict == "leak" and not _is_more_than_creep(case, min(max(case.level / 25, 10e6), 100e6)):
            return None
    if finding and finding.verdict == "leak" and evidence.facts.get("work_begins"):
        finding.doubt = f"it may still be loading, for the work that begins at {evidence.facts['work_begins']}"
    return finding


def _allocates_nothing(evidence: Evidence) -> bool:
    """Neither on the heap nor beside it. Then what rose is the probe's own memory, or was reserved earlier."""
    case = evidence.case
    return case.gauge == "anon" and not evidence.is_on_heap and _reserved_by_the_job(case, "data") < _LEAST_RESERVED


def _is_more_than_creep(case: Case, least: float) -> bool:
    return case.rise >= least and case.trend.steps != 2


def _from_outside(case: Case) -> Finding | None:
    if reserved := _reserved(case, None):
        return reserved
    is_surveyed = case.survey.get("looks", 2) > 1 and case.age >= 5
    if not is_surveyed or not _is_more_than_creep(case, min(max(case.level / 10, 24e6), 200e6)):
        return None
    things = {"shmem": "of shared memory", "anon": "of private memory"}.get(case.gauge, "of memory")
    return gain(case, "anonymous", things)


def _loading(case: Case) -> Finding:
    begins = next(each.facts["work_begins"] for each in case.process.talk.answers if each.time == case.process.loaded)
    doubt = f"its work hasn't begun, which it will at {begins}"
    return gain(case, "loading", "while it loads or collects its data", verdict="filling", doubt=doubt)


def _reserved(case: Case, evidence: Evidence | None) -> Finding | None:
    """Memory that was reserved earlier and is only now being written to, as that of `np.zeros` is."""
    remaining, series = case.survey.get("untouched"), case.process.series
    if not remaining or (evidence and evidence.is_on_heap):
        return None
    reserve = "data" if case.gauge == "anon" else "size"
    if trend.find(series.times, series[reserve], max(case.trend.rise * ENOUGH, 8e6)):
        return None
    # An array that doubles reserves its next stretch as it goes.
    keeps_pace = case.rate_of(reserve) >= ENOUGH * case.trend.rate and remaining < 2 * case.trend.rise
    if keeps_pace and _reserved_by_the_job(case, reserve) >= remaining / 2:
        return None
    finding = gain(case, "preallocated", "as it writes to memory reserved earlier", strength=Strength.OWN_LINE)
    if evidence:
        size, name = evidence.facts["largest"] or (0, None)
        finding.holder = name if size >= case.survey["largest"] / 16 else None
        finding.site = evidence.line("resident").get("site")
    return filling(case, finding, remaining)


def _reserved_by_the_job(case: Case, reserve: str) -> float:
    """Since the growth began, and without what the probe may have taken for its examinations."""
    series, talk = case.process.series, case.process.talk

    def gained(start: float, end: float) -> float:
        before, after = np.interp([max(start, case.since), max(end, case.since)], series.times, series[reserve])
        return float(max(after - before, 0))

    examinations = {answer.asked: answer.time for answer in talk.answers}
    # The newest may still be under way, or have been cut short by the end of the process.
    if talk.asked and talk.asked >= max(talk.answered.values(), default=0):
        examinations[talk.asked] = case.now
    meanwhile = sum(gained(start, end) for start, end in examinations.items())
    return gained(case.since, case.now) - min(meanwhile, _MOST_FOR_THE_PROBE)


def _mapped_file(case: Case) -> Finding | None:
    if not case.survey.get("untouched"):
        return None
    return filling(
        case, gain(case, "page_cache", f"of the pages of {case.survey['pattern']}"), case.survey["untouched"]
    )


def _copied(case: Case, is_silent: bool) -> Finding | None:
    """Every forked worker copies some pages as it gets going, and as its garbage collector runs."""
    found = [answer.facts["copying"] for answer in case.answers if "copying" in answer.facts]
    read: Facts = max(found, key=lambda each: bool(each.get("name")), default={})
    if not (found or is_silent) or case.level < (40e6 if read.get("count", 0) >= 10_000 else 300e6):
        return None
    things = "by copy on write, of pages that it shared with its parent"
    finding = gain(case, "copy_on_write", things, site=read.get("site"), holder=read.get("name"))
    left = case.process.last.anon - case.process.last.private
    finding.outlook = f"; it has copied {show_size(case.level)}, and may copy {show_size(left)} more"
    finding.remaining, finding.strength = left, Strength.HOLDER if finding.holder else Strength.NOTHING
    if case.level - np.interp(case.times[-1] - _COPYING_REST, case.times, case.values) < case.level / 100:
        finding.what = f"has gained {show_size(case.level)} {things}"
        finding.verdict, finding.outlook, finding.remaining = "filling", ", and has stopped for now", 0.0
    if finding.holder:
        finding.remedy = f"`{read['path']}` holds {counted(read['count'], 'Python object')}. {finding.remedy}"
    return finding


def _cached_on_gpu(case: Case) -> Finding | None:
    things = "as its allocator's cache grows, while its live tensors stay level"
    return None if case.trend.steps == 1 else gain(case, "allocator", things, verdict="stable", remedy=ADVICE["cache"])


def _retained(evidence: Evidence) -> Finding | None:
    case = evidence.case
    if case.gauge != "anon" or evidence.is_on_heap or evidence.facts["rates"]["free"] < ENOUGH * evidence.rate:
        return None
    if pinning := [each for each in evidence.endless if "tensor" in each["marks"] and not each["emptied"]]:
        finding = held.kept_by(evidence, pinning[0])
        finding.remedy = f"{ADVICE['fragments']} {finding.remedy}"
        return finding
    return gain(case, "allocator", "of pages that it has freed, while its live bytes stay level", verdict="stable")


def _unheld(evidence: Evidence) -> Finding:
    case, facts = evidence.case, evidence.facts
    line, made = evidence.allocating_line(), held.made_at(evidence)
    # To tracemalloc a full ring of objects looks like growth, since it never saw those that leave: so the count of
    # objects must be rising too, or the heap at the same line.
    is_rising = facts["rates"]["blocks"] * _SMALL_OBJECT >= ENOUGH * evidence.rate / 2 or made == line.get("site")
    is_python = made and is_rising and sum(facts["allocations"].values()) >= ENOUGH * evidence.rate / 2
    site = made if is_python else line.get("site")
    if adding := [each for each in evidence.endless if site in each["sites"] and (is_python or each["marks"])]:
        return held.kept_by(evidence, adding[0])
    if is_python:
        remedy = ADVICE["unheld" if facts["collecting"] else "uncollected"]
        if library := facts.get("library"):
            remedy = (
                f"They are made inside {library}. {ADVICE['numba'] if library in ('numba', 'llvmlite') else remedy}"
            )
        return gain(case, "python", "of Python objects", site=made, remedy=remedy, strength=Strength.OWN_LINE)
    kinds = {"data": "of address space that it doesn't touch", "shmem": "of shared memory", "gpu_live": "of tensors"}
    finding = gain(case, "native", kinds.get(case.gauge, "of native memory"), site=site)
    finding.strength = min(Strength.of_line(line), Strength.LIBRARY_LINE if line.get("rival") else Strength.OWN_LINE)
    finding.remedy = ADVICE.get(case.gauge, finding.remedy)
    if line.get("line", site) != site:
        finding.remedy = f"Inside the library, the line is {line['line']}. {finding.remedy}"
    if line.get("rival"):
        finding.remedy = f"{line['rival']} takes as much, and may be the one. {finding.remedy}"
    return finding
