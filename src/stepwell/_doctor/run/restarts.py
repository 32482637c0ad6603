"""How a job asks to be started again, and when the doctor declines."""

import contextlib
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from stepwell._errors import UsageError
from stepwell._os import atomic

EXIT_CODE = 75  # EX_TEMPFAIL
MAX_RESTARTS, MAX_STALLS = 100, 5
_OFFER, _REQUEST, _DRIVER = "restartable", "restart", "driver"
_BRIEF = 30.0


@dataclass
class Request:
    resource: str | None = None
    # How many of the guard's checks there were, and how many found room.
    checks: int = 0
    passed: int = 0
    # A count that rises from run to run, where the job has one.
    progress: float | None = None
    # False from a worker or a thread, whose exit leaves the job running.
    will_exit: bool = True
    pid: int = field(default_factory=os.getpid)


def folder() -> Path | None:
    """That of the doctor over this process."""
    name = os.environ.get("STEPWELL_DOCTOR")
    return Path(name) if name else None


def note_driver(where: Path, pid: int) -> None:
    with contextlib.suppress(OSError):
        (where / _DRIVER).write_text(str(pid))


def driver() -> int | None:
    return _pid(_DRIVER)


def offer(where: Path) -> None:
    (where / _OFFER).write_text(str(os.getpid()))


def is_offered() -> bool:
    return _pid(_OFFER) is not None


def send(request: Request) -> None:
    where = folder()
    if where is None or not is_offered():
        raise UsageError(
            "guard.restart(): no doctor with --restart is there to start this job again. "
            "Run it as `stepwell doctor --restart -- python train.py`."
        )
    atomic.write(where / _REQUEST, json.dumps(asdict(request)).encode())


def received(where: Path) -> Request | None:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return Request(**json.loads((where / _REQUEST).read_text()))
    return None


def _pid(name: str) -> int | None:
    where = folder()
    with contextlib.suppress(OSError, ValueError):
        if where and psutil.pid_exists(pid := int((where / name).read_text())):
            return pid
    return None


class Policy:
    def __init__(self) -> None:
        self.restarts = self._stalls = 0
        self._progress: float | None = None

    def refusal(self, request: Request, seconds: float) -> str | None:
        """Why a job that ran that long is not to be started again. If there is no reason, it counts the restart."""
        if request.progress is not None:
            is_stalled = self._progress is not None and request.progress <= self._progress
            self._progress = max(request.progress, self._progress or request.progress)
        else:
            is_stalled = request.passed == 0 and (request.checks > 0 or seconds < _BRIEF)
        self._stalls = self._stalls + 1 if is_stalled else 0
        if self._stalls >= MAX_STALLS:
            return f"{MAX_STALLS} runs in a row made no progress: each asked for a restart at once, or got no further"
        if self.restarts >= MAX_RESTARTS:
            return f"it has been restarted {MAX_RESTARTS} times, which is the most"
        self.restarts += 1
        return None
