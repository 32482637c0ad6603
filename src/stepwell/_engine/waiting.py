"""When to stop waiting for another process."""

import errno
import threading

from stepwell._errors import FileError
from stepwell._os import processes

POLL_SECONDS = 0.05
STOPPED_SECONDS = 5.0
# A holder that runs may be copying a large snapshot, so it gets much longer.
RUNNING_SECONDS = 3600.0

_last_seen_running = threading.local()


def check_wait(path: str, pid: int, times: int) -> None:
    """Called for the `times`-th time in one wait. It counts calls, so that a stop of our own is no wait."""
    if times <= 1 or not processes.is_stopped(pid):
        _last_seen_running.times = times
    stopped = (times - _last_seen_running.times) * POLL_SECONDS >= STOPPED_SECONDS
    if stopped or times * POLL_SECONDS >= RUNNING_SECONDS:
        state = "is stopped" if stopped else "hasn't let go for an hour"
        raise FileError(
            f"store {path!r} is locked by process {pid}, which {state}. Continue it (kill -CONT {pid}) or end it.",
            errno.ETIMEDOUT,
        )
