"""All that the doctor has to say of a job, at one moment."""

from dataclasses import dataclass, field
from typing import Any

from stepwell._doctor.diagnose.findings import Finding, counted, show_time, verdict_of
from stepwell._doctor.record.process import Process

# A job that has worked for less than this, after its imports, isn't cleared.
_LONG_ENOUGH = 60.0


@dataclass
class Report:
    """`exit_code` is None while the job runs."""

    title: str
    exit_code: int | None = None
    seconds: float = 0.0
    findings: list[Finding] = field(default_factory=list)
    processes: list[Process] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # By pid: growth that is neither explained nor over.
    doubts: dict[int, str] = field(default_factory=dict)
    # Until Slurm ends the job.
    seconds_left: float | None = None

    @property
    def verdict(self) -> str:
        return verdict_of(self.findings)

    @property
    def is_settled(self) -> bool:
        """One settled leak or death decides it. Any other verdict needs time, and nothing in doubt."""
        if any(each.is_settled and (each.verdict == "leak" or each.cause) for each in self.findings):
            return True
        return not (self._is_brief or self.doubts) and all(each.is_settled for each in self.findings)

    @property
    def headline(self) -> str:
        return self.verdict if self.is_settled else f"{self.verdict} so far, but it is too early to tell"

    @property
    def distinct_findings(self) -> list[tuple[Finding, str]]:
        """Each with a sentence on the other processes that it holds for, if there are any."""
        alike: dict[object, list[Finding]] = {}
        for finding in self.findings:
            alike.setdefault((finding.resource, finding.kind, finding.site or finding.pid), []).append(finding)
        return [
            (first, f"The same goes for {', '.join(other.who for other in others)}." if others else "")
            for first, *others in alike.values()
        ]

    @property
    def remarks(self) -> list[str]:
        """What follows the findings."""
        doubts = [f"{doubt}, and it is too early to tell whether that will go on." for doubt in self.doubts.values()]
        more = f"The same goes for {counted(len(doubts) - 3, 'other process')}." if len(doubts) > 3 else ""
        return [line for line in (*doubts[:3], more, self._cleared(), self.slurm_outlook, *self.notes) if line]

    @property
    def slurm_outlook(self) -> str:
        if self.seconds_left is None or any(finding.cause for finding in self.findings):
            return ""
        end = f"its Slurm end time, {show_time(self.seconds_left)} from now"
        soonest = min(
            (each.seconds_to_limit for each in self.findings if each.seconds_to_limit is not None), default=None
        )
        if soonest is not None and soonest < self.seconds_left:
            return f"At this pace the job won't last until {end}: it reaches a limit in {show_time(soonest)}."
        if self.doubts and soonest is None:
            return f"It is too early to tell whether the job will last until {end}."
        return f"At this pace the job will last until {end}."

    def as_json(self) -> dict[str, Any]:
        findings = [finding.as_json() for finding in self.findings]
        for finding in findings[:1]:
            finding["advice"] = f"{finding['advice']} {self.slurm_outlook}".strip()
        return {"verdict": self.verdict, "exit_code": self.exit_code, "findings": findings, "settled": self.is_settled}

    def as_text(self) -> str:
        lines = [f"{self.headline}, after {show_time(self.seconds)}."]
        for first, others in self.distinct_findings:
            lines.append(f"- {first.summary}")
            if (advice := f"  {first.advice}") not in lines:
                lines.append(advice)
            if others:
                lines.append(f"  {others}")
        return "\n".join([*lines, *self.remarks])

    def with_earlier(self, earlier: "Report | None") -> "Report":
        """After a restart. The last run may have been too short to show what made the others restart."""
        if earlier is None or earlier.verdict != "leak":
            return self
        if not any(finding.verdict == "leak" and finding.site for finding in self.findings):
            self.findings = [each for each in self.findings if each.cause] + earlier.findings
            self.processes, self.doubts = earlier.processes, {}
        for finding in self.findings:
            if finding.verdict == "leak":
                # It has been seen to run the job into a limit.
                finding.doubt = ""
        return self

    @property
    def _is_brief(self) -> bool:
        return self.seconds - max((each.imported for each in self.processes[:1]), default=0) < _LONG_ENOUGH

    def _cleared(self) -> str:
        """Says which processes are stable. Those that only came and went are no news."""
        named = {finding.pid for finding in self.findings} | self.doubts.keys()
        spawning = {each.pid for each in self.findings if each.resource == "processes" and each.verdict == "leak"}
        lasting = min(2, self.seconds / 2)
        watched = [each for each in self.processes if (each.died or self.seconds) - each.born >= lasting]
        stable = [each for each in watched if each.pid not in named and each.parent not in spawning]
        if not named:
            count = counted(max(len(stable), 1), "process")
            rarer = f"A leak that comes less often than every {show_time(self.seconds / 2)} wouldn't show yet."
            return f"Nothing is growing in its {count}. {rarer if self.seconds >= 4 else ''}".strip()
        if len(stable) < 2:
            return "".join(f"{each} is stable." for each in stable)
        names = list(dict.fromkeys(each.name for each in stable))
        if all(name.startswith("worker ") for name in names):
            return f"The {len(stable)} workers are stable."
        names.sort(key=lambda name: (name != "the driver", not name.startswith(("rank ", "ray::"))))
        return f"The {len(stable)} other processes are stable: {', '.join(names[:6])}{', ...' if names[6:] else '.'}"
