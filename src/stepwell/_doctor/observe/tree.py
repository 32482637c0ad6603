"""Which processes belong to a job."""

import collections
import contextlib
import os
from pathlib import Path

import psutil

from stepwell._doctor.observe import proc


class Tree:
    """A process stays in the tree when its parent dies. One orphaned before it was seen is known by its environment."""

    def __init__(self, root: int, folder: Path | None = None) -> None:
        self.root, self._folder = root, folder
        self.members: dict[int, proc.Stat] = {}
        self._others: set[int] = set()

    def refresh(self) -> dict[int, proc.Stat]:
        pids = set(psutil.pids())
        self._others &= pids
        stats = {pid: stat for pid in pids - self._others if (stat := proc.stat(pid))}
        known, members = self.members, {}
        for pid, stat in sorted(stats.items(), key=lambda item: (item[1].started, item[0])):
            if pid in known and known[pid].started == stat.started:
                members[pid] = stat._replace(parent=known[pid].parent)
            elif stat.parent in members or (pid == self.root and not known) or self._is_marked(pid):
                members[pid] = stat
            else:
                self._others.add(pid)
        self.members = members
        return members

    def children(self) -> collections.Counter[int]:
        """How many each process has, zombies included. Orphans count as the root's."""
        parents = (stat.parent for pid, stat in self.members.items() if pid != self.root)
        return collections.Counter(parent if parent in self.members else self.root for parent in parents)

    def living(self) -> list[int]:
        return [pid for pid, stat in self.members.items() if not stat.is_zombie]

    def send(self, number: int) -> bool:
        """Signals every living member, and says whether there was one."""
        self.refresh()
        for pid in self.living():
            with contextlib.suppress(OSError):
                os.kill(pid, number)
        return bool(self.living())

    def _is_marked(self, pid: int) -> bool:
        return self._folder is not None and proc.environment(pid).get("STEPWELL_DOCTOR") == str(self._folder)
