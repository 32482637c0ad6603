"""Lists the files below a folder, at a bounded cost."""

import collections
import contextlib
import itertools
import os
import stat
from collections.abc import Iterator

from stepwell._doctor.observe.patterns import stem

Files = Iterator[tuple[str, os.stat_result]]
_MAX_ENTRIES = 20_000


def walk(folder: str, prefix: str = "") -> Files:
    for entry in itertools.islice(_entries(folder, prefix), _MAX_ENTRIES):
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


def _entries(folder: str, prefix: str) -> Iterator[os.DirEntry[str]]:
    """Level by level, so that one deep tree doesn't use up the count. `prefix` is for the first level."""
    pending = collections.deque([(folder, prefix)])
    while pending:
        folder, prefix = pending.popleft()
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(prefix):
                    yield entry
                    if entry.is_dir(follow_symlinks=False):
                        pending.append((entry.path, ""))
