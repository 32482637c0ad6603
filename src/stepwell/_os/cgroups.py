"""The limits that cgroups put on a process."""

import contextlib
from pathlib import Path

import psutil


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
