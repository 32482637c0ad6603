"""Catches the files that processes open for a moment to write, as native libraries do without telling Python."""

import contextlib
import os
import threading
import time
from dataclasses import dataclass, field

from stepwell._doctor.observe import proc

# Seconds of rest for each second of looking: few at first, and more with each second of the watch.
_FIRST_REST, _LAST_REST, _SLACKENING = 20, 200, 2


@dataclass
class _Suspect:
    # The descriptors that have been open at every look, which the watcher sees for itself.
    steady: set[str] | None = None
    caught: set[str] = field(default_factory=set)


class WritePoller:
    """One thread looks at all the suspects' descriptors, many times a second, for as long as there are suspects."""

    def __init__(self) -> None:
        self._suspects: dict[int, _Suspect] = {}
        self._thread = threading.Thread()

    def watch(self, pids: list[int]) -> None:
        self._suspects = {pid: self._suspects.get(pid) or _Suspect() for pid in pids}
        if pids and not self._thread.is_alive():
            self._thread = threading.Thread(target=self._run, name="stepwell-write-poller", daemon=True)
            # The job may have used up the limit on threads.
            with contextlib.suppress(RuntimeError):
                self._thread.start()

    def take(self, pid: int) -> list[str]:
        """The paths caught since the last call."""
        caught = self._suspects.get(pid, _Suspect()).caught
        return [caught.pop() for _ in range(len(caught))]

    def _run(self) -> None:
        began, used = time.monotonic(), time.thread_time()
        while sum(_look(pid, suspect) for pid, suspect in self._suspects.items()):
            before, used = used, time.thread_time()
            time.sleep((used - before) * min(_FIRST_REST + _SLACKENING * (time.monotonic() - began), _LAST_REST))


def _look(pid: int, suspect: _Suspect) -> bool:
    """Whether the process is still there."""
    try:
        numbers = set(os.listdir(f"/proc/{pid}/fd"))
    except OSError:
        return False
    suspect.steady = numbers if suspect.steady is None else suspect.steady & numbers
    for number in numbers - suspect.steady:
        link = f"/proc/{pid}/fd/{number}"
        with contextlib.suppress(OSError):
            path = os.readlink(link)
            # A number that was closed meanwhile may lead to another file by now.
            if path.startswith("/") and proc.is_writable(link) and os.readlink(link) == path:
                suspect.caught.add(path)
    return bool(numbers)
