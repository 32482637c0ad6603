"""Keeps a store to one writing host, also where locks are local to a host, as on BeeGFS or NFS with `nolock`.

A writer holds a *lease*: twice a second it touches a file, and looks whether the catalog is still its own. Whoever
finds the store left open by another host watches the files first. If they stay quiet, it begins a new generation of
the catalog, by which a writer that was only asleep knows that it must stop.
"""

import contextlib
import errno
import os
import threading
import time
import zlib

from stepwell import _native
from stepwell._engine.files import Files
from stepwell._errors import FileError
from stepwell._os import processes

LEASE_SECONDS = 0.5
# Lustre's times count whole seconds.
QUIET_SECONDS = 3.0
# Files that are this old needn't be watched. Two hosts' clocks may differ by less.
_LONG_AGO = 600


def identity(files: Files) -> tuple[int, int]:
    """The page cache and the file that heads written now belong to, as two numbers for the heads file."""
    file = f"{files.identity()} {_native.birth_time(files.data)}"
    return zlib.crc32(processes.boot().encode()) + 1, zlib.crc32(file.encode()) + 1


def in_use_elsewhere(path: str) -> FileError:
    return FileError(f"store {path!r} is open on another host. One host at a time can use a store.", errno.EBUSY)


def touch(files: Files) -> None:
    with contextlib.suppress(OSError):
        os.utime(files.locks)


def last_changes(files: Files) -> list[int]:
    """Each file's time of change, as its server knows it."""
    present = [fd for fd in files.fds if fd >= 0]
    for fd in present:
        _native.revalidate(fd)
    return [os.fstat(fd).st_mtime_ns for fd in present]


def changed_lately(files: Files) -> bool:
    return max(last_changes(files)) / 1e9 > time.time() - _LONG_AGO


def keep_changing(files: Files) -> bool:
    """Waits until they have been quiet for a while, or go on changing. A killed job's last writes don't count."""
    began = quiet_since = time.monotonic()
    seen = last_changes(files)
    while time.monotonic() - quiet_since < QUIET_SECONDS:
        time.sleep(QUIET_SECONDS / 30)
        if (now := last_changes(files)) != seen:
            seen, quiet_since = now, time.monotonic()
            if quiet_since - began > QUIET_SECONDS:
                return True
    return False


def outlast_lease() -> None:
    """A writer that woke at the last moment goes on until its next look."""
    time.sleep(QUIET_SECONDS / 3)


class Heartbeat:
    """Touches a file for a writer that makes no call."""

    def __init__(self, files: Files) -> None:
        self._files, self._stopped = files, False
        threading.Thread(target=self._run, name="stepwell-lease", daemon=True).start()

    def stop(self) -> None:
        self._stopped = True

    def _run(self) -> None:
        while not self._stopped:
            touch(self._files)
            time.sleep(LEASE_SECONDS)
