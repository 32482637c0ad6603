"""Lists the files below a folder, at a bounded cost."""

import collections
import contextlib
import itertools
import os
import stat
import time
from collections.abc import Iterator

from stepwell._doctor.patterns import stem

Files = Iterator[tuple[str, os.stat_result]]
_MAX_ENTRIES = 20_000
_REST_PER_SECOND_OF_LISTING = 200


def walk(folder: str, prefix: str = "") -> Files:
    for entry in itertools.islice(_entries(folder, prefix, hidden=True), _MAX_ENTRIES):
        with contextlib.suppress(OSError):
            if not entry.is_dir(follow_symlinks=False):
                yield entry.path, entry.stat()


def like(paths: list[str]) -> Files:
    """Those that are named as these are."""
    folder, prefix = os.path.split(stem(paths))
    lengths = {len(path) for path in paths}
    return ((path, found) for path, found in walk(folder, prefix) if len(prefix) > 2 or len(path) in lengths)


def is_new(found: os.stat_result, since: float) -> bool:
    return stat.S_ISREG(found.st_mode) and found.st_ctime >= since


class WorkingFolder:
    """The files below a process's working folder that have changed since some time, whoever wrote them."""

    def __init__(self, pid: int, since: float) -> None:
        self._link, self._since = f"/proc/{pid}/cwd", since
        self._sizes: dict[str, int] = {}
        self._due = 0.0

    def sizes(self) -> dict[str, int]:
        """The slower the folder is to list, the longer the last answer stands."""
        if time.monotonic() >= self._due:
            began = time.thread_time()
            with contextlib.suppress(OSError):
                self._sizes = {path: found.st_blocks * 512 for path, found in self._new(os.readlink(self._link))}
            self._due = time.monotonic() + _REST_PER_SECOND_OF_LISTING * (time.thread_time() - began)
        return self._sizes

    def _new(self, folder: str) -> Files:
        for entry in itertools.islice(_entries(folder, "", hidden=False), _MAX_ENTRIES):
            with contextlib.suppress(OSError):
                if entry.is_file(follow_symlinks=False) and is_new(found := entry.stat(), self._since):
                    yield entry.path, found


def _entries(folder: str, prefix: str, *, hidden: bool) -> Iterator[os.DirEntry[str]]:
    """Level by level, so that one deep tree doesn't use up the count. `prefix` is for the first level."""
    pending = collections.deque([(folder, prefix)])
    while pending:
        folder, prefix = pending.popleft()
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(prefix) and (hidden or not entry.name.startswith(".")):
                    yield entry
                    if entry.is_dir(follow_symlinks=False):
                        pending.append((entry.path, ""))
