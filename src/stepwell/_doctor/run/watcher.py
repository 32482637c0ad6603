"""Samples and diagnoses one run of a job, on a thread, so that its failure can't reach the job."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from stepwell._doctor.diagnose import postmortem
from stepwell._doctor.diagnose.diagnosis import Diagnosis
from stepwell._doctor.diagnose.findings import Finding
from stepwell._doctor.diagnose.report import Report
from stepwell._doctor.observe.probes import Probes
from stepwell._doctor.observe.record import Record

_QUICKEST, _CALM, _SLOWEST = 0.2, 1.0, 10.0
# The share of the cores, counting at most 8, that watching may take: while nothing grows, and while something does.
_DUTY, _DUTY_IN_A_CASE, _MAX_CORES = 0.0075, 0.025, 8
_MAX_FAILURES = 10


class Watcher:
    def __init__(
        self,
        title: str,
        record: Record,
        folder: Path | None,
        say: Callable[[str], None],
        show: Callable[[Report], None],
    ) -> None:
        self.record, self._title, self._say, self._show = record, title, say, show
        self._diagnosis = Diagnosis(record, Probes(record, folder))
        self._announced: dict[tuple[int, str], tuple[object, ...]] = {}
        self._failures: list[str] = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="stepwell-doctor", daemon=True)
        self._thread.start()

    def finish(self, exit_code: int | None) -> Report:
        """`exit_code` is the job's, as `subprocess` has it."""
        self._stopping.set()
        self._thread.join()
        self._attempt(self._look)
        report = self._report()
        if exit_code:
            self.record.blame_exit(exit_code)
            self._attempt(lambda: setattr(report, "findings", postmortem.explain(self.record, report.findings)))
        report.notes = [
            f"The doctor itself failed, and may have missed something: {each}" for each in self._failures[:1]
        ]
        return report

    def _run(self) -> None:
        cost, cores = 0.0, min(len(os.sched_getaffinity(0)), _MAX_CORES)
        while len(self._failures) < _MAX_FAILURES:
            began = time.thread_time()
            self._attempt(self._step)
            cost += (time.thread_time() - began - cost) / 4
            duty = cores * (_DUTY_IN_A_CASE if self._diagnosis.is_busy else _DUTY)
            pause = min(_QUICKEST + (self.record.now - self._diagnosis.warm_since) / 100, _CALM)
            if self._stopping.wait(min(max(pause, cost / duty), _SLOWEST)):
                return

    def _attempt(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self._failures.append(repr(error))

    def _look(self) -> None:
        self.record.sample()
        self._diagnosis.update()

    def _step(self) -> None:
        self._look()
        report = self._report()
        self._announce(report.findings)
        self._show(report)

    def _report(self) -> Report:
        return Report(self._title, None, self.record.now, self._diagnosis.findings, self.record.processes)

    def _announce(self, findings: list[Finding]) -> None:
        """Once for each diagnosis, when it has lasted or is pressing; and again if it turns out to be over."""
        current = {(each.pid, each.resource): each for each in reversed(findings) if each.verdict != "stable"}
        for key in [key for key in self._announced if key not in current]:
            if self._announced.pop(key)[0] == "leak" and key[0] in self.record.living:
                self._say(f"the growth of {key[1].replace('_', ' ')} in pid {key[0]} has stopped.")
        for key, finding in current.items():
            seconds = finding.seconds_to_limit
            is_ripe = self._diagnosis.age(finding) >= (8 if finding.site else 15)
            gist = (finding.verdict, finding.kind, finding.site, finding.holder)
            is_news = finding.verdict == "leak" or seconds is not None
            if is_news and self._announced.get(key) != gist and (is_ripe or (seconds is not None and seconds < 30)):
                if key in self._announced or gist not in self._announced.values():
                    self._say(finding.summary)
                self._announced[key] = gist
