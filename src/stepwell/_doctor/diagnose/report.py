"""All that the doctor has to say of a job, at one moment."""

from dataclasses import dataclass, field
from typing import Any

from stepwell._doctor.diagnose.findings import Finding, counted, show_time, verdict_of
from stepwell._doctor.observe.record import Process


@dataclass
class Report:
    """`exit_code` is None while the job runs."""

    title: str
    exit_code: int | None = None
    seconds: float = 0.0
    findings: list[Finding] = field(default_factory=list)
    processes: list[Process] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        return verdict_of(self.findings)

    @property
    def cleared(self) -> str:
        """Says which processes are stable. Those that only came and went are no news."""
        named = {finding.pid for finding in self.findings}
        spawning = {each.pid for each in self.findings if each.resource == "processes" and each.verdict == "leak"}
        watched = [
            each for each in self.processes if (each.died or self.seconds) - each.born >= min(2, self.seconds / 2)
        ]
        stable = [each for each in watched if each.pid not in named and each.parent not in spawning]
        if not self.findings:
            return f"Nothing grows in its {counted(max(len(stable), 1), 'process')}."
        if len(stable) < 2:
            return "".join(f"{each} is stable." for each in stable)
        names = list(dict.fromkeys(each.name for each in stable))
        if names == ["a worker"]:
            return f"The {len(stable)} workers are stable."
        names.sort(key=lambda name: (name != "the driver", not name.startswith(("a worker", "ray::"))))
        return f"The {len(stable)} other processes are stable: {', '.join(names[:6])}{', ...' if names[6:] else '.'}"

    def as_json(self) -> dict[str, Any]:
        findings = [finding.as_json() for finding in self.findings]
        return {"verdict": self.verdict, "exit_code": self.exit_code, "findings": findings}

    def as_text(self) -> str:
        lines = [f"{self.verdict}, after {show_time(self.seconds)}."]
        alike: dict[object, list[Finding]] = {}
        for finding in self.findings:
            alike.setdefault((finding.resource, finding.kind, finding.site or finding.pid), []).append(finding)
        for first, *others in alike.values():
            lines += [f"- {first.summary}", f"  {first.remedy}"]
            if others:
                lines.append(f"  The same goes for pid {', '.join(str(other.pid) for other in others)}.")
        return "\n".join(filter(None, [*lines, self.cleared, *self.notes]))
