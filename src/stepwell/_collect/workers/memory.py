"""How much memory a worker uses, together with the processes that its envs started."""

import contextlib
import time

import psutil

_INTERVAL = 0.05


class Gauge:
    def __init__(self) -> None:
        self._own = psutil.Process()
        self._children: list[psutil.Process] = []
        self._next_search = self.due = 0.0

    def read(self, search: bool = False) -> int:
        """The summed RSS."""
        now = time.monotonic()
        if search or now >= self._next_search:
            # Finding children reads all of /proc, so it gets a thousandth of the time at most.
            spent = time.thread_time()
            with contextlib.suppress(psutil.Error, OSError):
                self._children = self._own.children(recursive=True)
            self._next_search = now + max(0.5, 1000 * (time.thread_time() - spent))
        self.due = now + _INTERVAL
        return sum(map(_rss, [self._own, *self._children]))


def _rss(process: psutil.Process) -> int:
    try:
        return int(process.memory_info().rss)
    except (psutil.Error, OSError):
        return 0
