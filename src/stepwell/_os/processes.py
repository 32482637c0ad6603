"""Names hosts and processes, and tells whether they still run."""

import contextlib
import os
import socket
from pathlib import Path

import psutil


def boot() -> str:
    """Names this run of this kernel, and so this page cache. Containers share their host's."""
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{socket.gethostname()} {psutil.boot_time()}"


def is_stopped(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    except (psutil.Error, ValueError):
        return False


def this_process() -> list[int]:
    """Its namespace and its id in there: containers may share a store."""
    with contextlib.suppress(OSError):
        return [os.stat("/proc/self/ns/pid").st_ino, os.getpid()]
    return [0, os.getpid()]


def has_ended(process: list[int]) -> bool:
    """False if there is no telling."""
    try:
        return process[0] == this_process()[0] and psutil.Process(process[1]).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
