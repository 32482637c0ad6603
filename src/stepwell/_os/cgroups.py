"""The limits that cgroups put on a process. `root` is where /proc and /sys are."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

# Version 1 spells "no limit" as a huge number.
_NO_LIMIT = 2**60


def folders(controller: str, pid: int | str = "self", root: Path = Path("/")) -> Iterator[Path]:
    """A process's cgroup and those above it, in either version. In a container, only the top of that path exists."""
    lines = _text(root / f"proc/{pid}/cgroup") or _text(root / "proc/self/cgroup")
    for line in lines.splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        # Controllers that share a mount, as "cpu,cpuacct" do, each have a link to it.
        mount = root / "sys/fs/cgroup" / (controller if controllers else "")
        for ancestor in (Path(group), *Path(group).parents):
            if (folder := mount / ancestor.relative_to("/")).is_dir():
                yield folder


def number(path: Path) -> int | None:
    """None if the file is missing, or holds a word such as "max"."""
    word = _text(path).strip()
    return int(word) if word.isdigit() else None


def memory_limit_of(folder: Path) -> int | None:
    limit = number(folder / "memory.max") or number(folder / "memory.limit_in_bytes")
    return limit if limit and limit < _NO_LIMIT else None


def memory_limit(root: Path = Path("/")) -> int:
    """The machine's memory, or the tightest limit of a cgroup that holds this process."""
    limits = filter(None, map(memory_limit_of, folders("memory", root=root)))
    return min([psutil.virtual_memory().total, *limits])


def usable_cores(root: Path = Path("/")) -> int:
    """The least of the affinity mask, which Slurm and `taskset` set, and the quotas, which containers set."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *filter(None, map(_core_quota, folders("cpu", root=root)))])


def _core_quota(folder: Path) -> int | None:
    words = _text(folder / "cpu.max").split() or [_text(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
    with contextlib.suppress(ValueError):
        quota, period = map(int, words)
        if quota > 0:
            return math.ceil(quota / period)
    return None


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
