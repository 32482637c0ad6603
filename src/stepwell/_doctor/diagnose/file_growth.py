"""Files that pile up in /dev/shm or on a disk.

Other programs write there too. So a process is charged only with files that it is seen to hold or to open, and with
new ones that are named like those. How fast a folder or a disk fills is no evidence, even if it is just as fast as the
process writes: the jobs of a sweep are all alike.
"""

import contextlib
import os
from collections.abc import Iterable

from stepwell._doctor.diagnose import trend
from stepwell._doctor.diagnose.advice import ADVICE
from stepwell._doctor.diagnose.cases import Case
from stepwell._doctor.diagnose.findings import Finding, short, show_rate
from stepwell._doctor.diagnose.trend import Trend
from stepwell._doctor.observe import folders, limits, proc
from stepwell._doctor.observe.patterns import kin, pattern
from stepwell._doctor.observe.record import Process, Record
from stepwell._doctor.observe.series import Array, Series
from stepwell._os.sizes import show_size

_LEAST = {"bytes": 2e6, "files": 4}
# Jobs are meant to write to disk: only a disk that will be full this soon is news.
_DISK_HORIZON = 86_400.0
_STORE_FILE = "stepwell."


class SharedMemory:
    """All that is in /dev/shm, whoever's. Its growth is the reason to look for an owner."""

    def __init__(self) -> None:
        self._series = Series(["bytes", "files"])
        self._state: object = None
        self._totals = (0, 0)

    def is_growing(self, now: float) -> bool:
        state = (limits.of_folder(limits.SHM), limits.of_folder(limits.SHM, files=True))
        if state != self._state:
            sizes = [found.st_blocks * 512 for _, found in folders.walk(limits.SHM)]
            self._state, self._totals = state, (sum(sizes), len(sizes))
        self._series.add(now, self._totals)
        # Another program's comings and goings could hide a steady trend, so any recent rise will do.
        recent = self._series.times >= now - max(20, now / 2)
        return any(_mostly_rises(self._series[name][recent], least) for name, least in _LEAST.items())


def _mostly_rises(values: Array, least: float) -> bool:
    steps = values[1:] - values[:-1]
    return bool((steps > 0).sum() >= max(3, 2 * (steps < 0).sum()) and steps.clip(0).sum() >= least)


class FileGrowth:
    """The files of one process, in /dev/shm or else on disks."""

    def __init__(self, process: Process, in_shm: bool, record: Record) -> None:
        self.process, self._in_shm, self._record = process, in_shm, record
        self._claims: dict[str, str | None] = {}
        self._held: set[str] = set()
        self._since = record.began_at - 1
        self._series = Series(["bytes", "files"])
        self._first: dict[str, int] | None = None
        self._trends: dict[str, Trend] = {}
        self._folder = limits.SHM if in_shm else f"/proc/{process.pid}/cwd"
        self.finding: Finding | None = None

    @property
    def is_growing(self) -> bool:
        return bool(self._trends)

    @property
    def has_claims(self) -> bool:
        return bool(self._claims)

    def claim(self, opened: dict[str, tuple[str | None, int]]) -> None:
        self._claims |= {path: site for path, (site, _) in opened.items() if self._is_here(path)}

    def claim_unseen(self, paths: Iterable[str]) -> None:
        """Those that were opened at no known line."""
        self._claims |= {path: self._claims.get(path) for path in paths if self._is_here(path)}

    def update(self, writing: Case | None) -> None:
        own = self._measure()
        self._first = own if self._first is None else self._first
        self._series.add(self._record.now, (sum(own.values()), len(own)))
        for name in ("bytes", "files") if self._in_shm else ("bytes",):
            times, values = self._series.times, self._series[name]
            if found := trend.find(times, values, _LEAST[name]):
                self._trends[name] = found
            elif name in self._trends and not trend.goes_on(
                self._trends[name], times, values, 0.4 * self._trends[name].seconds
            ):
                del self._trends[name]
        # What a job tidies away as it ends doesn't change the finding.
        is_tidying = any(self._series[name][-1] < found.floor for name, found in self._trends.items())
        if not is_tidying:
            self.finding = self._diagnose(self._grown(own), writing)

    def _is_here(self, path: str) -> bool:
        return path.startswith(f"{limits.SHM}/") if self._in_shm else not path.startswith(("/dev/", "/proc/", "/memfd"))

    def _grown(self, sizes: dict[str, int]) -> list[str]:
        """The family of files that has gained the most."""
        gains = {path: size - (self._first or {}).get(path, -1) for path, size in sizes.items()}
        groups = kin(path for path, gain in gains.items() if gain > 0)
        group = max(groups, key=lambda paths: sum(map(gains.__getitem__, paths)), default=[])
        most = max(map(gains.__getitem__, group), default=0)
        return [path for path in group if gains[path] >= most / 20]

    def _measure(self) -> dict[str, int]:
        held = {target: link for link, target in proc.descriptors(self.process.pid).items()}
        held |= {path: path for path in proc.mapped_paths(self.process.pid) if self._in_shm and path not in held}
        # A deleted file in /dev/shm goes with its last user, and is counted as that one's memory or descriptor.
        held = {path: link for path, link in held.items() if not (self._in_shm and path.endswith(" (deleted)"))}
        if not self._in_shm:
            held = {path: link for path, link in held.items() if self._is_here(path) and proc.is_writable(link)}
            self.claim_unseen(self._held - held.keys())
        self._claims = {path: site for path, site in list(self._claims.items())[-500:] if os.path.exists(path)}
        sizes = {}
        for path, link in (held | {path: path for path in self._claims}).items():
            with contextlib.suppress(OSError):
                if self._is_here(path) and folders.is_new(found := os.stat(link), self._since):
                    sizes[path] = found.st_blocks * 512
        self._held = held.keys() & sizes.keys()
        alike = (each for group in kin(self._claims) if len(group) >= 3 for each in folders.like(group))
        return sizes | {path: found.st_blocks * 512 for path, found in alike if folders.is_new(found, self._since)}

    def _diagnose(self, grown: list[str], writing: Case | None) -> Finding | None:
        name = next((name for name in ("bytes", "files") if name in self._trends), None)
        if name is None:
            return None
        rate = self._trends[name].rate
        if grown and not self._in_shm:
            self._folder = os.path.dirname(grown[0])
        limit = limits.of_folder(self._folder, files=name == "files")
        if limit and self._in_shm and name == "bytes":
            limit = limits.tightest([limit, *self._record.memory])
        if limit is None or (not self._in_shm and limit.room / rate > _DISK_HORIZON):
            return None
        amount = show_rate(rate, "files") if name == "files" else f"{show_size(rate)}/s"
        where = pattern(grown) if grown else "its files"
        resource = "shared_memory" if self._in_shm else "disk"
        finding = Finding(resource, self.process.pid, str(self.process), "file", f"adds {amount} to {where}", rate=rate)
        writer = writing and writing.facts.get("lines", {}).get("disk")
        sites = [site for path in grown if (site := self._claims.get(path))]
        finding.site = max(sites, key=sites.count, default=writer["site"] if writer else None)
        finding.limit, finding.seconds_to_limit, finding.remedy = limit, limit.room / rate, ADVICE[resource]
        if writer and writer.get("rival") and not sites:
            finding.remedy = f"{short(writer['rival'])} writes as much, and may be the one. {finding.remedy}"
        finding.curve = (self._series.times, self._series[name])
        if grown and all(map(_is_store, grown)):
            finding.verdict, finding.kind, finding.remedy = "filling", "store", ADVICE["store"]
            finding.seconds_to_limit = None
        return finding


def _is_store(path: str) -> bool:
    return _STORE_FILE in os.path.basename(path)
