"""Sorts what descriptors and mappings lead to into kinds, and names a family of paths."""

import collections
import os
import re
from collections.abc import Iterable

_NUMBER = re.compile(r"\d+")


def kind_of(target: str) -> str:
    if target.startswith(("/dev/shm/torch_", "/memfd:torch")):
        return "tensor"
    if target.startswith(("/dev/shm/", "/memfd:", "/dev/zero", "/SYSV")):
        return "shared_memory"
    if target.startswith("/"):
        return "file"
    if not target or target.startswith("["):
        return "anonymous"
    # Such as "pipe:[123]" and "anon_inode:[eventfd]".
    return target.removeprefix("anon_inode:").strip("[").partition(":")[0].strip("]")


def is_library(path: str) -> bool:
    return ".so" in os.path.basename(path)


def stem(names: list[str]) -> str:
    """How they all begin, up to their numbers."""
    return os.path.commonprefix(names).rstrip("0123456789")  # noqa: RUF071


def pattern(paths: Iterable[str]) -> str:
    """Such as `/tmp/run/episode_*.log`."""
    names = sorted({path.removesuffix(" (deleted)") for path in paths})
    if len(names) == 1:
        return names[0]
    prefix = stem(names)
    suffix = stem([name[len(prefix) :][::-1] for name in names])[::-1]
    return f"{prefix}*{suffix}"


def families(paths: Iterable[str]) -> list[list[str]]:
    """Paths by kind and folder, the largest group first. Numbered folders count as one."""
    groups = collections.defaultdict(list)
    for path in paths:
        groups[kind_of(path), _NUMBER.sub("", os.path.dirname(path))].append(path)
    return sorted(groups.values(), key=len, reverse=True)


def kin(paths: Iterable[str]) -> list[list[str]]:
    """Each run of three or more paths that differ only in their numbers, and then the families of the rest."""
    runs = collections.defaultdict(list)
    for path in paths:
        runs[_NUMBER.sub("0", path)].append(path)
    rest = (path for run in runs.values() if len(run) < 3 for path in run)
    return [run for run in runs.values() if len(run) >= 3] + families(rest)


def commonest(targets: Iterable[str]) -> tuple[str, str]:
    """The kind that most are of, and their pattern if they have paths."""
    targets = list(targets)
    if not targets:
        return "unknown", ""
    kind = collections.Counter(map(kind_of, targets)).most_common(1)[0][0]
    groups = families(target for target in targets if kind_of(target) == kind)
    group = groups[0] if len(groups[0]) > 2 else [path for group in groups for path in group]
    # A log or two in the same folder would blur the pattern.
    initial, count = collections.Counter(os.path.basename(path)[:1] for path in group).most_common(1)[0]
    if count >= 0.8 * len(group):
        group = [path for path in group if os.path.basename(path)[:1] == initial]
    return kind, pattern(group) if group[0].startswith("/") else ""
