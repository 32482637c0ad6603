"""Turns the record into findings, and asks the probes for what is missing."""

from stepwell._doctor.diagnose import forecast, handles, memory
from stepwell._doctor.diagnose.cases import Case, Cases
from stepwell._doctor.diagnose.file_growth import FileGrowth, SharedMemory
from stepwell._doctor.diagnose.findings import Finding
from stepwell._doctor.observe.probes import Facts, Probes
from stepwell._doctor.observe.record import Process, Record
from stepwell._doctor.observe.write_poller import WritePoller

_TOPICS = {"anon": "memory", "shmem": "memory", "data": "memory", "written": "disk"} | handles.RESOURCES
# Growth that leaves more time than this is no one's problem.
_HORIZON = 90 * 86_400.0
_WORTH_A_TRIM = 48e6


class Diagnosis:
    def __init__(self, record: Record, probes: Probes) -> None:
        self._record, self._probes, self._cases = record, probes, Cases(record)
        self.findings: list[Finding] = []
        # When a process was last seen importing. The job's real work, and its leaks, begin after that.
        self.warm_since = 0.0
        self._shm, self._write_poller = SharedMemory(), WritePoller()
        self._file_growths: dict[tuple[Process, bool], FileGrowth] = {}
        self._trimmed_at: dict[Process, float] = {}

    def update(self) -> None:
        self._probes.collect()
        for process in self._probes.importers():
            self._cases.excuse(process, self._record.now)
            self.warm_since = self._record.now
        self._cases.update()
        for case in list(self._cases.open.values()):
            self._hear(case)
        cases = [case for case in self._cases.open.values() if case.gauge != "written" and not self._follows(case)]
        for case in self._cases.open.values():
            case.finding = self._diagnose(case) if case in cases else None
        self._forecast(cases)
        self._update_piles()
        for process in self._record.living.values():
            self._ask(process, cases)
        self.findings = self._gather()

    @property
    def is_busy(self) -> bool:
        return any(not case.settled and case.gauge in _TOPICS for case in self._cases.open.values())

    def _gather(self) -> list[Finding]:
        found = [case.finding for case in self._cases.open.values() if case.finding]
        found += [growth.finding for growth in self._file_growths.values() if growth.finding]
        for process in self._record.processes:
            answer = self._probes.answer(process, "trim")
            if answer and answer.facts.get("trimmed", 0) >= _WORTH_A_TRIM / 2:
                found = [each for each in found if (each.pid, each.kind) != (process.pid, "allocator")]
                found.append(memory.trimmed(process.pid, str(process), answer.facts["trimmed"]))
                found[-1].curve = (process.series.times, process.series["anon"])
        near = [each for each in found if each.resource != "memory" or (each.seconds_to_limit or 0) < _HORIZON]
        return sorted(near, key=lambda finding: finding.urgency)

    def age(self, finding: Finding) -> float:
        """For how long it has been growing, where that is known."""
        ages = [case.age for case in self._cases.open.values() if case.finding is finding]
        return ages[0] if ages else self._record.now

    def _hear(self, case: Case) -> None:
        if (asked := self._probes.busy_since(case.process)) is not None:
            case.burst = (asked, self._record.now)
        answer = self._probes.answer(case.process, _TOPICS.get(case.gauge, ""))
        if answer is None or answer.time < case.opened or answer.facts is case.facts:
            return
        if answer.facts.get("importing"):
            self._cases.excuse(case.process, answer.time)
        elif "holders" in answer.facts and (not case.settled or _worth(answer.facts) >= max(_worth(case.facts), 1)):
            case.facts, case.heard = answer.facts, answer.time
            case.answers += "done" in answer.facts

    def _follows(self, case: Case) -> bool:
        """Whether this growth is only the shadow of another: a thread has a stack, a large block a mapping."""
        causes = {"data": ("anon", "threads"), "file": ("mappings",), "mappings": ("threads",)}.get(case.gauge, ())
        if case.gauge == "anon" and (threads := self._cases.open.get((case.process, "threads"))):
            return case.trend.rate < 200_000 * threads.trend.rate
        return any((case.process, gauge) in self._cases.open for gauge in causes)

    def _diagnose(self, case: Case) -> Finding | None:
        process, is_count = case.process, case.gauge in handles.RESOURCES
        is_over = process.died is not None or process.is_exiting or case.level < case.trend.floor
        if not is_over and case.is_survey_due(self._record.now):
            handles.survey(case, self._record) if is_count else memory.survey(case)
        if is_over and case.finding and case.heard < self._record.now:
            return case.finding
        finding = handles.diagnose(case) if is_count else memory.diagnose(case, self._probes.is_silent(process))
        if finding:
            finding.curve = (process.series.times, process.series[case.gauge])
        is_named = bool(finding.site or finding.verdict != "leak" if finding else _worth(case.facts))
        # Longer bursts may yet find a line of the user's behind a library's.
        is_doubtful = _worth(case.facts) == 1 and case.answers < 3
        case.settled = case.heard >= case.trend.start and is_named and not is_doubtful
        return finding

    def _forecast(self, cases: list[Case]) -> None:
        found = [(case, case.finding) for case in cases if case.finding]
        in_ram = [finding for case, finding in found if case.gauge in ("anon", "shmem")]
        for case, finding in found:
            if finding.limit is None:
                forecast.apply(case, finding, in_ram, self._record)

    def _update_piles(self) -> None:
        in_shm = self._shm.is_growing(self._record.now)
        for process in self._record.living.values():
            writing = self._cases.open.get((process, "written"))
            for key, is_suspect in (((process, True), in_shm), ((process, False), writing is not None)):
                growth = self._file_growths.get(key)
                if is_suspect or (growth and growth.is_growing):
                    growth = self._file_growths[key] = growth or FileGrowth(*key, self._record)
                    answer = self._probes.answer(process, "files")
                    growth.claim(answer.facts.get("files", {}) if answer else {})
                    growth.claim_unseen([] if key[1] else self._write_poller.take(process.pid))
                    growth.update(writing)
                elif growth:
                    del self._file_growths[key]
        kept = self._record.processes
        self._file_growths = {key: growth for key, growth in self._file_growths.items() if key[0] in kept}
        self._write_poller.watch(
            [owner.pid for owner, is_shm in self._file_growths if not is_shm and owner.died is None]
        )
        self._trimmed_at = {process: level for process, level in self._trimmed_at.items() if process.died is None}

    def _ask(self, process: Process, cases: list[Case]) -> None:
        own = [case for case in cases if case.process is process and case.gauge in _TOPICS]
        wanted: dict[str, bool] = {}
        # A burst would see nothing of what has come to rest.
        rising = [case for case in own if self._record.now - case.trend.end <= 1.5 * case.trend.pause + 2]
        for case in rising:
            wanted[_TOPICS[case.gauge]] = wanted.get(_TOPICS[case.gauge], True) and case.settled
        for (owner, in_shm), growth in self._file_growths.items():
            if owner is process:
                wanted["files"] = bool(growth.finding and growth.finding.site and growth.has_claims)
                if growth.finding and not in_shm and not growth.finding.site:
                    wanted["disk"] = False
        if self._needs_trim(process, own):
            wanted = {"trim": False}
        if wanted:
            self._probes.ask(process, wanted, min((case.trend.pause for case in rising if not case.settled), default=0))

    def _needs_trim(self, process: Process, cases: list[Case]) -> bool:
        """Once for each level: when the allocator is seen to keep more and more, or memory has come to rest high."""
        level, series = process.last.anon, process.series
        answer = self._probes.answer(process, "trim")
        if answer and answer.time >= self._record.now:
            self._trimmed_at[process] = level + answer.facts.get("trimmed", 0)
        if level < 1.5 * self._trimmed_at.get(process, 0) + _WORTH_A_TRIM or (answer and answer.facts.get("trimmed")):
            return False
        if cases:
            return any(case.finding and case.finding.kind == "allocator" for case in cases)
        recent = series["anon"][series.times >= self._record.now - 3]
        return self._record.now - process.born > 3 and bool(recent.max() - recent.min() < level / 20)


def _worth(facts: Facts) -> int:
    """2 for an answer that names a line of the user's, 1 for only a library's, 0 for none."""
    return max((1 + line["is_own"] for line in facts.get("lines", {}).values() if line), default=0)
