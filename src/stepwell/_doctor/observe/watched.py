"""One living process, as the observer reads it."""

from stepwell._doctor.observe import proc
from stepwell._doctor.observe.files import OwnFiles
from stepwell._doctor.observe.surveys import Pages, Targets
from stepwell._doctor.record.process import Facts
from stepwell._doctor.record.readings import Reading

_RECOUNT_EVERY = 16
# What a forked process shares is read again once it has touched this many pages, but only so often.
_MANY_FAULTS, _SHARED_SECONDS = 256, 1.0


class Survey:
    """The closer looks at one growth of one gauge."""

    def __init__(self, gauge: str, now: float, before: "Survey | None") -> None:
        self.since = self.wanted = now
        self.made = -1e9
        self.targets = Targets()
        # A buffer that fills slowly in huge pages rests for so long that each of them seems a new growth.
        self.pages: Pages = before.pages if before else Pages(gauge)


class Watched:
    def __init__(self, pid: int, started: int) -> None:
        self.pid, self.started = pid, started
        self.looks = 0
        self.command: list[str] = []
        self.environment: dict[str, str] = {}
        self.name = ""
        self.description: Facts = {}
        # As its probe last told them: live, reserved, limit.
        self.gpu_counts = [0, 0, 0]
        self.surveys: dict[str, Survey] = {}
        # By resource, with the time at which their measuring began.
        self.files: dict[str, tuple[OwnFiles, float]] = {}
        self._last = Reading()
        self._faults, self._shared_read = -_MANY_FAULTS, -1e9
        self._shared: float | None = None

    def read(self, stat: proc.Stat, now: float, children: int, gpu: int) -> Reading | None:
        if (reading := proc.read(self.pid)) is None:
            return None
        is_due = reading.size != self._last.size or self.looks % _RECOUNT_EVERY == 0
        live, reserved, limit = self.gpu_counts
        self._last = reading._replace(
            mappings=proc.count_mappings(self.pid) if is_due else self._last.mappings,
            private=max(reading.anon - self._read_shared(stat, reading, now), 0),
            children=children,
            gpu=max(gpu, reserved),
            gpu_live=live,
            gpu_reserved=reserved,
            gpu_limit=limit,
        )
        self.looks += 1
        return self._last

    def _read_shared(self, stat: proc.Stat, reading: Reading, now: float) -> float:
        """What it has yet to copy. Pages that others copy become its own too, but aren't its doing."""
        if not stat.is_forked:
            self._shared = None
            return 0
        faults = stat.faults - self._faults
        if self._shared is None or (faults >= _MANY_FAULTS and now - self._shared_read >= _SHARED_SECONDS):
            shared = min(max(proc.shared_dirty(self.pid) - reading.shmem, 0), reading.anon)
            least = 0 if self._shared is None else self._shared - faults * proc.PAGE
            self._shared, self._faults, self._shared_read = max(shared, least), stat.faults, now
        return self._shared
