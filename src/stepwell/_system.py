"""What the machine says of itself, and sizes as people write them."""

import contextlib
import numbers
import os
import re
import socket
import tempfile
from fractions import Fraction
from pathlib import Path

import psutil

from stepwell._errors import FileError, UsageError, os_errors

_SIZE = re.compile(r"(\d{1,20}\.?\d{0,20}|\.\d{1,20})(e\d{1,2})?\s*(?:([kmgt])(i?b|i)?|b|bytes)?")
_IN_MEMORY = {"tmpfs", "ramfs"}
_MAX_SIZE = 2**60


def parse_size(size: object, name: str) -> int:
    """Bytes. `GB` is 10**9; `GiB` is 2**30, and so is a bare `g`, as for Slurm and Docker."""
    value: float | Fraction = 0
    if isinstance(size, str) and (match := _SIZE.fullmatch(size.strip().lower().replace("_", ""))):
        number, exponent, prefix, suffix = match.groups("")
        power = "kmgt".index(prefix) + 1 if prefix else 0
        value = Fraction(number + exponent) * (1000 if suffix == "b" else 1024) ** power
    elif isinstance(size, numbers.Real) and not isinstance(size, bool):
        value = int(size) if isinstance(size, numbers.Integral) else float(size)
    if not 1 <= value <= _MAX_SIZE:
        raise UsageError(
            f"{name}: expected a positive size such as 500_000_000, '512MB' or '1.5 GiB', got {size!r:.60}."
        )
    return int(value)


def show_size(size: float) -> str:
    power = next((power for power in (4, 3, 2, 1) if size >= 999.5 * 1000 ** (power - 1)), 0)
    return f"{size / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def memory_limit(root: Path = Path("/")) -> int:
    """The machine's memory, or the tightest limit of a cgroup that holds this process."""
    limits = [psutil.virtual_memory().total]
    lines = []
    with contextlib.suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        for folder in (Path(group), *Path(group).parents):
            with contextlib.suppress(OSError, ValueError):
                limits.append(int((root / "sys/fs/cgroup" / mount / folder.relative_to("/") / name).read_text()))
    return min(limits)


def filesystem(path: str) -> str:
    """The type of the filesystem that holds `path`, such as `ext4`."""
    return _type_at(path, _mounts())


def _mounts() -> dict[str, str]:
    with os_errors("list the mounts under", "/"):
        return {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}


def _type_at(path: str, mounts: dict[str, str]) -> str:
    real = Path(os.path.realpath(path))
    return next((mounts[str(folder)] for folder in (real, *real.parents) if str(folder) in mounts), "")


def temporary_folder() -> str:
    """A writable folder on a real disk: files on tmpfs would be RAM."""
    # The mounts come first: with no descriptor to spare, `gettempdir` blames the folders.
    mounts = _mounts()
    folders = [tempfile.gettempdir(), "/var/tmp", os.path.expanduser("~"), "."]
    for folder in folders:
        if os.access(folder, os.W_OK | os.X_OK) and _type_at(folder, mounts) not in _IN_MEMORY:
            return os.path.abspath(folder)
    raise FileError(f"found no writable folder on a real disk among {folders}. Set TMPDIR, or give the store a path.")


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
