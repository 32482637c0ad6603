"""Files that pile up in /dev/shm or on a disk.

Other programs write there too. So a process is charged only with files that it is seen to hold or to open, and with
new ones that are named like those.
"""

import contextlib
import itertools
import os
import stat
from collections.abc import Iterator

from stepwell._doctor import limits, proc, trend
from stepwell._doctor.advice import ADVICE
from stepwell._doctor.cases import Case
from stepwell._doctor.findings import Finding, show_rate
from stepwell._doctor.patterns import families, pattern, stem
from stepwell._doctor.record import Patient, Record
from stepwell._doctor.series import Array, Series
from stepwell._doctor.trend import Trend
from stepwell._system import show_size

_MAX_FILES = 20_000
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
            sizes = [found.st_blocks * 512 for _, found in _walk(limits.SHM)]
            self._state, self._totals = state, (sum(sizes), len(sizes))
        self._series.add(now, self._totals)
        # Another program's comings and goings could hide a steady trend, so any recent rise will do.
        recent = self._series.times >= now - max(20, now / 2)
        return any(_mostly_rises(self._series[name][recent], least) for name, least in _LEAST.items())


def _mostly_rises(values: Array, least: float) -> bool:
    steps = values[1:] - values[:-1]
    return bool((steps > 0).sum() >= max(3, 2 * (steps < 0).sum()) and steps.clip(0).sum() >= least)


class Pile:
    """The files of one process, in /dev/shm or else on disks."""

    def __init__(self, patient: Patient, in_shm: bool, record: Record) -> None:
        self.patient, self._in_shm, self._record = patient, in_shm, record
        self._claims: dict[str, str | None] = {}
        self._series = Series(["bytes", "files", "filesystem"])
        self._first: dict[str, int] | None = None
        self._sizes: dict[str, int] = {}
        self._trends: dict[str, Trend] = {}
        self._folder = limits.SHM if in_shm else f"/proc/{patient.pid}/cwd"
        self.finding: Finding | None = None

    @property
    def is_growing(self) -> bool:
        return bool(self._trends)

    @property
    def has_claims(self) -> bool:
        return bool(self._claims)

    def claim(self, opened: dict[str, tuple[str | None, int]]) -> None:
        self._claims |= {path: site for path, (site, _) in opened.items() if self._is_here(path)}

    def update(self, writing: Case | None) -> None:
        self._sizes = self._measure()
        self._first = self._sizes if self._first is None else self._first
        grown = self._grown()
        if grown and not self._in_shm:
            self._folder = os.path.dirname(grown[0])
        space = limits.of_folder(self._folder)
        self._series.add(self._record.now, (sum(self._sizes.values()), len(self._sizes), space.used if space else 0))
        for name in ("bytes", "files") if self._in_shm else ("bytes", "filesystem"):
            times, values = self._series.times, self._series[name]
            if found := trend.find(times, values, _LEAST.get(name, 8e6)):
                self._trends[name] = found
            elif name in self._trends and not trend.goes_on(
                self._trends[name], times, values, 0.4 * self._trends[name].seconds
            ):
                del self._trends[name]
        # What a job tidies away as it ends doesn't change the finding.
        is_tidying = any(self._series[name][-1] < found.floor for name, found in self._trends.items())
        # Nor does another program's writing, which hides this one's share of the disk's growth for a while.
        is_hidden = writing is not None and "bytes" not in self._trends
        if not is_tidying:
            self.finding = self._diagnose(grown, writing) or (self.finding if is_hidden and self._trends else None)

    def _is_here(self, path: str) -> bool:
        return path.startswith(f"{limits.SHM}/") if self._in_shm else not path.startswith(("/dev/", "/proc/", "/memfd"))

    def _grown(self) -> list[str]:
        """The family of files that has gained the most."""
        gains = {path: size - (self._first or {}).get(path, -1) for path, size in self._sizes.items()}
        groups = families(path for path, gain in gains.items() if gain > 0)
        group = max(groups, key=lambda paths: sum(map(gains.__getitem__, paths)), default=[])
        most = max(map(gains.__getitem__, group), default=0)
        return [path for path in group if gains[path] >= most / 20]

    def _measure(self) -> dict[str, int]:
        held = {target: link for link, target in proc.descriptors(self.patient.pid).items()}
        held |= {path: path for path in proc.mapped_paths(self.patient.pid) if self._in_shm and path not in held}
        # A deleted file in /dev/shm goes with its last user, and is counted as that one's memory or descriptor.
        held = {path: link for path, link in held.items() if not (self._in_shm and path.endswith(" (deleted)"))}
        self._claims = {path: site for path, site in list(self._claims.items())[-500:] if os.path.exists(path)}
        sizes = {}
        for path, link in (held | {path: path for path in self._claims}).items():
            with contextlib.suppress(OSError):
                if self._is_here(path) and self._is_new(found := os.stat(link)):
                    sizes[path] = found.st_blocks * 512
        for group in families(self._claims):
            if len(group) >= 3:
                sizes |= {path: found.st_blocks * 512 for path, found in _like(group) if self._is_new(found)}
        return sizes

    def _is_new(self, found: os.stat_result) -> bool:
        return stat.S_ISREG(found.st_mode) and found.st_ctime >= self._record.began_at - 1

    def _diagnose(self, grown: list[str], writing: Case | None) -> Finding | None:
        name = next((name for name in ("bytes", "files", "filesystem") if name in self._trends), None)
        if name is None:
            return None
        rate = self._trends[name].rate
        # A native library's files go unseen. They are this process's if the disk fills just as fast as it writes.
        if name == "filesystem" and not (writing and abs(rate / writing.trend.rate - 1) < 0.15):
            return None
        limit = limits.of_folder(self._folder, files=name == "files")
        if limit and self._in_shm and name == "bytes":
            limit = limits.tightest([limit, *self._record.memory])
        if limit is None or (not self._in_shm and limit.room / rate > _DISK_HORIZON):
            return None
        amount = show_rate(rate, "files") if name == "files" else f"{show_size(rate)}/s"
        where = pattern(grown) if grown and name != "filesystem" else "files on the disk of its working folder"
        resource = "shared_memory" if self._in_shm else "disk"
        finding = Finding(resource, self.patient.pid, str(self.patient), "file", f"adds {amount} to {where}", rate=rate)
        writer = writing and writing.facts.get("lines", {}).get("disk")
        sites = [site for path in grown if (site := self._claims.get(path))]
        finding.site = max(sites, key=sites.count, default=writer["site"] if writer else None)
        finding.limit, finding.seconds_to_limit, finding.remedy = limit, limit.room / rate, ADVICE[resource]
        finding.curve = (self._series.times, self._series[name])
        if grown and all(map(_is_store, grown)):
            finding.verdict, finding.kind, finding.remedy = "filling", "store", ADVICE["store"]
            finding.seconds_to_limit = None
        return finding


def _is_store(path: str) -> bool:
    return _STORE_FILE in os.path.basename(path)


def _like(paths: list[str]) -> Iterator[tuple[str, os.stat_result]]:
    folder, prefix = os.path.split(stem(paths))
    lengths = {len(path) for path in paths}
    return ((path, found) for path, found in _walk(folder, prefix) if len(prefix) > 2 or len(path) in lengths)


def _walk(folder: str, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    def everything(folder: str, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in (entry for entry in entries if entry.name.startswith(prefix)):
                with contextlib.suppress(OSError):
                    is_folder = entry.is_dir(follow_symlinks=False)
                    yield from everything(entry.path, "") if is_folder else [(entry.path, entry.stat())]

    return itertools.islice(everything(folder, prefix), _MAX_FILES)
