"""Turns the record into findings, and asks the probes for what is missing."""

from stepwell._doctor.diagnose import forecast, handles, memory
from stepwell._doctor.diagnose.cases import Case, Cases
from stepwell._doctor.diagnose.file_growth import Pile, SharedMemory
from stepwell._doctor.diagnose.findings import Finding
from stepwell._doctor.observe.probes import Facts, Probes
from stepwell._doctor.observe.record import Patient, Record
from stepwell._doctor.observe.write_poller import Stakeout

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
        self._shm, self._stakeout = SharedMemory(), Stakeout()
        self._piles: dict[tuple[Patient, bool], Pile] = {}
        self._trimmed_at: dict[Patient, float] = {}

    def update(self) -> None:
        self._probes.collect()
        for patient in self._probes.importers():
            self._cases.excuse(patient, self._record.now)
            self.warm_since = self._record.now
        self._cases.update()
        for case in list(self._cases.open.values()):
            self._hear(case)
        cases = [case for case in self._cases.open.values() if case.gauge != "written" and not self._follows(case)]
        for case in self._cases.open.values():
            case.finding = self._diagnose(case) if case in cases else None
        self._forecast(cases)
        self._update_piles()
        for patient in self._record.living.values():
            self._ask(patient, cases)
        self.findings = self._gather()

    @property
    def is_busy(self) -> bool:
        return any(not case.settled and case.gauge in _TOPICS for case in self._cases.open.values())

    def _gather(self) -> list[Finding]:
        found = [case.finding for case in self._cases.open.values() if case.finding]
        found += [pile.finding for pile in self._piles.values() if pile.finding]
        for patient in self._record.patients:
            answer = self._probes.answer(patient, "trim")
            if answer and answer.facts.get("trimmed", 0) >= _WORTH_A_TRIM / 2:
                found = [each for each in found if (each.pid, each.kind) != (patient.pid, "allocator")]
                found.append(memory.trimmed(patient.pid, str(patient), answer.facts["trimmed"]))
                found[-1].curve = (patient.series.times, patient.series["anon"])
        near = [each for each in found if each.resource != "memory" or (each.seconds_to_limit or 0) < _HORIZON]
        return sorted(near, key=lambda finding: finding.urgency)

    def age(self, finding: Finding) -> float:
        """For how long it has been growing, where that is known."""
        ages = [case.age for case in self._cases.open.values() if case.finding is finding]
        return ages[0] if ages else self._record.now

    def _hear(self, case: Case) -> None:
        if (asked := self._probes.busy_since(case.patient)) is not None:
            case.burst = (asked, self._record.now)
        answer = self._probes.answer(case.patient, _TOPICS.get(case.gauge, ""))
        if answer is None or answer.time < case.opened or answer.facts is case.facts:
            return
        if answer.facts.get("importing"):
            self._cases.excuse(case.patient, answer.time)
        elif "holders" in answer.facts and (not case.settled or _worth(answer.facts) >= max(_worth(case.facts), 1)):
            case.facts, case.heard = answer.facts, answer.time
            case.answers += "done" in answer.facts

    def _follows(self, case: Case) -> bool:
        """Whether this growth is only the shadow of another: a thread has a stack, a large block a mapping."""
        causes = {"data": ("anon", "threads"), "file": ("mappings",), "mappings": ("threads",)}.get(case.gauge, ())
        if case.gauge == "anon" and (threads := self._cases.open.get((case.patient, "threads"))):
            return case.trend.rate < 200_000 * threads.trend.rate
        return any((case.patient, gauge) in self._cases.open for gauge in causes)

    def _diagnose(self, case: Case) -> Finding | None:
        patient, is_count = case.patient, case.gauge in handles.RESOURCES
        is_over = patient.died is not None or patient.is_exiting or case.level < case.trend.floor
        if not is_over and case.is_survey_due(self._record.now):
            handles.survey(case, self._record) if is_count else memory.survey(case)
        if is_over and case.finding and case.heard < self._record.now:
            return case.finding
        finding = handles.diagnose(case) if is_count else memory.diagnose(case, self._probes.is_silent(patient))
        if finding:
            finding.curve = (patient.series.times, patient.series[case.gauge])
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
        for patient in self._record.living.values():
            writing = self._cases.open.get((patient, "written"))
            for key, is_suspect in (((patient, True), in_shm), ((patient, False), writing is not None)):
                pile = self._piles.get(key)
                if is_suspect or (pile and pile.is_growing):
                    pile = self._piles[key] = pile or Pile(*key, self._record)
                    answer = self._probes.answer(patient, "files")
                    pile.claim(answer.facts.get("files", {}) if answer else {})
                    pile.claim_unseen([] if key[1] else self._stakeout.take(patient.pid))
                    pile.update(writing)
                elif pile:
                    del self._piles[key]
        kept = self._record.patients
        self._piles = {key: pile for key, pile in self._piles.items() if key[0] in kept}
        self._stakeout.watch([owner.pid for owner, is_shm in self._piles if not is_shm and owner.died is None])
        self._trimmed_at = {patient: level for patient, level in self._trimmed_at.items() if patient.died is None}

    def _ask(self, patient: Patient, cases: list[Case]) -> None:
        own = [case for case in cases if case.patient is patient and case.gauge in _TOPICS]
        wanted: dict[str, bool] = {}
        # A burst would see nothing of what has come to rest.
        rising = [case for case in own if self._record.now - case.trend.end <= 1.5 * case.trend.pause + 2]
        for case in rising:
            wanted[_TOPICS[case.gauge]] = wanted.get(_TOPICS[case.gauge], True) and case.settled
        for (owner, in_shm), pile in self._piles.items():
            if owner is patient:
                wanted["files"] = bool(pile.finding and pile.finding.site and pile.has_claims)
                if pile.finding and not in_shm and not pile.finding.site:
                    wanted["disk"] = False
        if self._needs_trim(patient, own):
            wanted = {"trim": False}
        if wanted:
            self._probes.ask(patient, wanted, min((case.trend.pause for case in rising if not case.settled), default=0))

    def _needs_trim(self, patient: Patient, cases: list[Case]) -> bool:
        """Once for each level: when the allocator is seen to keep more and more, or memory has come to rest high."""
        level, series = patient.last.anon, patient.series
        answer = self._probes.answer(patient, "trim")
        if answer and answer.time >= self._record.now:
            self._trimmed_at[patient] = level + answer.facts.get("trimmed", 0)
        if level < 1.5 * self._trimmed_at.get(patient, 0) + _WORTH_A_TRIM or (answer and answer.facts.get("trimmed")):
            return False
        if cases:
            return any(case.finding and case.finding.kind == "allocator" for case in cases)
        recent = series["anon"][series.times >= self._record.now - 3]
        return self._record.now - patient.born > 3 and bool(recent.max() - recent.min() < level / 20)


def _worth(facts: Facts) -> int:
    """2 for an answer that names a line of the user's, 1 for only a library's, 0 for none."""
    return max((1 + line["is_own"] for line in facts.get("lines", {}).values() if line), default=0)
