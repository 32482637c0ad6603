"""The diagnosis is a function of the record alone. It reads no clock, no file and no process."""

from collections.abc import Iterator
from typing import NamedTuple

from stepwell._doctor.diagnose import cases, file_growth, forecast, handles, memory, postmortem, questions, stuck
from stepwell._doctor.diagnose.advice import ADVICE
from stepwell._doctor.diagnose.cases import Case
from stepwell._doctor.diagnose.findings import Finding, Strength, show_time
from stepwell._doctor.diagnose.questions import Explained
from stepwell._doctor.diagnose.report import Report
from stepwell._doctor.record.process import Process, Question
from stepwell._doctor.record.record import Record
from stepwell._os.sizes import show_size

# Growth that leaves more time than this is no one's problem.
_HORIZON = 90 * 86_400.0
# For how long memory must have grown before a leak counts as settled. Counted things take half as long.
_SETTLED_AFTER = {Strength.HOLDER: 30.0, Strength.OWN_LINE: 45.0, Strength.LIBRARY_LINE: 60.0, Strength.NOTHING: 60.0}
# For a moment anything may write to memory that was reserved earlier, as a new thread does to its stack.
_PREALLOCATED_AFTER = 15.0


class Diagnosis(NamedTuple):
    report: Report
    # What the observer should find out next: the gauges and the files to look at, and the questions for the probes.
    surveys: list[tuple[int, str]]
    files: list[tuple[int, str]]
    questions: dict[int, Question]


def diagnose(record: Record) -> Diagnosis:
    growing = cases.find(record)
    explained = [(case, _explain(case, record)) for case in growing if case.gauge != "written"]
    forecast.apply([(case, finding) for case, finding in explained if finding], record)
    piles = list(_piles(record, growing))
    by_process: dict[Process, list[Finding | None]] = {}
    for process, _, finding in piles:
        by_process.setdefault(process, []).append(finding)
    findings = [finding for _, finding in explained if finding]
    findings += _stopped_by_a_limit(record, findings)
    findings += file_growth.without_onlookers([finding for *_, finding in piles if finding])
    return Diagnosis(
        _report(record, findings, explained),
        [(case.process.pid, case.gauge) for case in growing if _is_running(case.process) and case.gauge != "written"],
        [(process.pid, resource) for process, resource, _ in piles if _is_running(process)],
        questions.for_probes(record, explained, by_process),
    )


def _is_running(process: Process) -> bool:
    return process.died is None and not process.is_exiting


def _explain(case: Case, record: Record) -> Finding | None:
    is_count, is_silent = case.gauge in handles.RESOURCES, questions.is_silent(case.process, record)
    finding = handles.diagnose(case) if is_count else memory.diagnose(case, is_silent)
    if finding is None:
        return None
    if finding.verdict == "leak" and case.is_resting and finding.kind != "copy_on_write":
        return None
    finding.curve, finding.first_seen = (case.times, case.values), case.first_seen
    finding.doubt = finding.doubt or _why_too_early(case, finding)
    if is_silent and not case.answers and finding.verdict == "leak":
        reason = "attached" if not record.has_probes else "lost_path" if case.process.lost_path else "no_probe"
        finding.remedy = f"{finding.remedy} {ADVICE[reason]}".strip()
    return finding


def _why_too_early(case: Case, finding: Finding) -> str:
    """Empty once the growth has gone on for long enough to settle the finding."""
    if finding.verdict == "leak" and case.trend.steps == 2:
        return "it has risen only twice"
    return f"it has grown for only {show_time(case.age)}" if case.age < _seconds_to_settle(case, finding) else ""


def _seconds_to_settle(case: Case, finding: Finding) -> float:
    if finding.verdict != "leak":
        return _PREALLOCATED_AFTER if finding.kind == "preallocated" else 0.0
    # Compiling for a few fixed shapes is warm-up, and takes a while.
    if finding.remedy.endswith(ADVICE["recompilation"]):
        return _SETTLED_AFTER[Strength.NOTHING]
    is_counted = case.gauge in handles.RESOURCES or case.gauge == "copied"
    return _SETTLED_AFTER[finding.strength] / (2 if is_counted else 1)


def _stopped_by_a_limit(record: Record, known: list[Finding]) -> list[Finding]:
    """A leak that has come to rest at a limit is a leak all the same."""
    found: list[Finding] = []
    for case, limit in stuck.find(record):
        finding = _explain(case, record)
        named = {(each.pid, each.resource) for each in (*known, *found)}
        if finding and finding.verdict == "leak" and (finding.pid, finding.resource) not in named:
            process = record.find(finding.pid)
            finding.curve = (process.series.times, process.series[case.gauge])
            finding.limit, finding.seconds_to_limit, finding.doubt = limit, 0.0, ""
            found.append(finding)
    return found


def _piles(record: Record, growing: list[Case]) -> Iterator[tuple[Process, str, Finding | None]]:
    """Each process and resource whose files are worth measuring."""
    writers, in_shm = {case.process for case in growing if case.gauge == "written"}, file_growth.is_shm_growing(record)
    for process in record.processes:
        for resource, is_suspect in (("shared_memory", in_shm), ("disk", process in writers)):
            if growth := file_growth.growth_of(process, resource, record.now):
                yield process, resource, file_growth.diagnose(process, resource, *growth, record)
            elif is_suspect and process.died is None:
                yield process, resource, None


def _report(record: Record, findings: list[Finding], explained: Explained) -> Report:
    for process in record.processes:
        for answer in process.talk.about("trim")[-1:]:
            if (size := answer.facts.get("trimmed", 0)) >= questions.WORTH_A_TRIM / 2:
                same = (process.pid, "memory", "allocator")
                findings = [each for each in findings if (each.pid, each.resource, each.kind) != same]
                findings.append(memory.trimmed(process, answer.time, size))
    findings = [each for each in findings if each.resource != "memory" or (each.seconds_to_limit or 0) < _HORIZON]
    findings.sort(key=lambda finding: finding.urgency)
    end = record.end or {}
    if end.get("exit_code") and not end["is_restarting"]:
        findings = postmortem.explain(record, findings)
    for finding in findings:
        finding.folder = record.folder
    report = Report(record.title, None, record.now, findings, record.processes, list(record.notes))
    named = {finding.pid for finding in findings if finding.verdict != "stable"}
    report.doubts = {case.process.pid: doubt for case, found in explained if not found and (doubt := _doubt(case))}
    report.doubts = {pid: doubt for pid, doubt in report.doubts.items() if pid not in named}
    report.seconds_left = None if record.deadline is None else max(record.deadline - record.now, 0)
    if end:
        code = end["exit_code"] or 0
        report.exit_code = code if code >= 0 else 128 - code
    return report


def _doubt(case: Case) -> str | None:
    """Growth that isn't explained yet, and so can't be cleared."""
    if case.gauge in ("file", "data", "mappings", "copied") or case.process.name == "gcs_server":
        return None
    is_count = case.gauge in handles.RESOURCES
    rise = case.trend.step * case.trend.steps or case.rise
    if case.trend.steps and rise < 3 * cases.LEAST[case.gauge]:
        return None
    amount = f"{rise:,.0f} {handles.RESOURCES[case.gauge]}" if is_count else show_size(rise)
    steps = {0: f"in {show_time(case.age)}", 1: "at once", 2: "in two steps"}.get(case.trend.steps, "in steps")
    where = " on the GPU" if case.gauge.startswith("gpu") else ""
    return f"{case.process} has gained {amount}{where} {steps}"
