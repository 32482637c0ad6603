"""What the doctor concludes, and how it words amounts."""

import enum
import math
import re
from dataclasses import dataclass, field
from typing import Any

from stepwell._doctor.record.process import Facts
from stepwell._doctor.record.readings import Limit
from stepwell._doctor.record.series import Array
from stepwell._os.sizes import show_size

VERDICTS = ("leak", "filling", "stable")
IN_BYTES = ("memory", "gpu_memory", "shared_memory", "disk")


class Strength(enum.IntEnum):
    """How far a finding has been traced."""

    NOTHING = 0
    LIBRARY_LINE = 1
    OWN_LINE = 2
    HOLDER = 3

    @classmethod
    def of_line(cls, line: Facts) -> "Strength":
        return cls.NOTHING if not line else cls.OWN_LINE if line["is_own"] else cls.LIBRARY_LINE


@dataclass
class Finding:
    """`what` is the diagnosis without its process, its place or its forecast: "gains 3 MB/s of native memory"."""

    resource: str
    pid: int
    who: str
    kind: str
    what: str
    verdict: str = "leak"
    rate: float = 0.0
    site: str | None = None
    holder: str | None = None
    remedy: str = ""
    limit: Limit | None = None
    seconds_to_limit: float | None = None
    # For what is filling: how much more it will take.
    remaining: float | None = None
    outlook: str = ""
    # How the job died of it.
    cause: str = ""
    curve: tuple[Array, Array] | None = field(default=None, repr=False)
    strength: Strength = Strength.NOTHING
    first_seen: float = 0.0
    # Why it is too early to tell, if it is.
    doubt: str = ""
    # The job's working folder, which paths in the wording leave out.
    folder: str = ""

    @property
    def is_settled(self) -> bool:
        return bool(self.cause) or not self.doubt

    @property
    def urgency(self) -> tuple[bool, int, float, float]:
        seconds = math.inf if self.seconds_to_limit is None else self.seconds_to_limit
        return not self.cause, VERDICTS.index(self.verdict), seconds, -self.rate

    @property
    def summary(self) -> str:
        if self.what:
            place = f", {'under' if self.kind == 'native' else 'at'} {self.site}" if self.site else ""
            holder = f", held by {self.holder}" if self.holder else ""
            text = f"{self.cause} {self.who} {self.what}{place}{holder}{self.outlook}{self._forecast()}."
        else:
            holder = f" They were held by {self.holder}." if self.holder else ""
            place = f" It was at {self.site}." if self.site else ""
            text = f"{self.cause}{holder}{place}"
        return self._shorten(text.strip())

    @property
    def advice(self) -> str:
        doubt = "" if self.is_settled else f"It is too early to tell: {self.doubt}."
        return self._shorten(f"{doubt} {self.remedy}".strip())

    def as_json(self) -> dict[str, Any]:
        return {
            "resource": self.resource,
            "pid": self.pid,
            "kind": self.kind,
            "rate_per_second": float(self.rate),
            "limit": self.limit and int(self.limit.total),
            "seconds_to_limit": None if self.seconds_to_limit is None else float(self.seconds_to_limit),
            "site": self.site,
            "holder": self.holder,
            "advice": f"{self.summary} {self.advice}".strip(),
            "first_seen": float(self.first_seen),
            "settled": self.is_settled,
        }

    def _shorten(self, text: str) -> str:
        return re.sub(rf"(?<![^\s(]){re.escape(self.folder)}/", "", text) if self.folder else text

    def _forecast(self) -> str:
        if self.limit is None or self.seconds_to_limit is None or self.cause:
            return ""
        in_bytes = self.resource in IN_BYTES and not self.limit.name.startswith("file")
        total = show_size(self.limit.total) if in_bytes else f"{self.limit.total:,.0f}"
        if self.seconds_to_limit == 0:
            return f"; it has reached the {self.limit.name}, {total}"
        return f"; the {self.limit.name}, {total}, is {show_time(self.seconds_to_limit)} away"


def verdict_of(findings: list[Finding]) -> str:
    return min((finding.verdict for finding in findings), key=VERDICTS.index, default="stable")


def best_of(findings: list[Finding | None]) -> Finding | None:
    """Of what each examination found, the newest last. A later one doesn't replace a line that was better traced."""
    found = [finding for finding in findings if finding]
    strongest = max((finding.strength for finding in found), default=None)
    best = [finding for finding in reversed(found) if finding.strength == strongest]
    if strongest == Strength.HOLDER:
        return best[0]
    sites = [finding.site for finding in best]
    return max(best, key=lambda finding: sites.count(finding.site), default=None)


def show_time(seconds: float) -> str:
    units = (("day", 86_400), ("hour", 3_600), ("minute", 60))
    name, length = next((unit for unit in units if seconds >= 2 * unit[1]), ("second", 1))
    return counted(round(seconds / length), name)


def show_rate(rate: float, things: str) -> str:
    count, period = (
        (rate, "second") if rate >= 1 else (rate * 60, "minute") if rate >= 1 / 60 else (rate * 3600, "hour")
    )
    return f"{count:,.{0 if count >= 9.95 else 1}f} {things} {'an' if period == 'hour' else 'a'} {period}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"
