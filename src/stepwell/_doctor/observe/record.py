"""What the doctor has seen of a job. It lives in the doctor's process, and so outlasts the job."""

import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepwell._doctor.observe import limits, proc
from stepwell._doctor.observe.series import Series
from stepwell._doctor.observe.tree import Tree

_KEPT_DEAD = 32
_SLOW_EVERY = 4


@dataclass(eq=False)
class Process:
    pid: int
    parent: int
    started: int
    born: float
    name: str = ""
    is_exiting: bool = False
    died: float | None = None
    # As `subprocess` has it: minus the number of a signal.
    exit_code: int | None = None
    last: proc.Reading = field(default_factory=proc.Reading)
    rlimits: dict[str, int] = field(default_factory=dict)
    series: Series = field(default_factory=lambda: Series(proc.Reading._fields))
    last_words: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"pid {self.pid} ({self.name})"

    @property
    def memory(self) -> float:
        """The most that it held lately. A dying process's last reading may be of an empty shell."""
        return float((self.series["anon"] + self.series["shmem"])[-3:].max(initial=0))


class Record:
    def __init__(self, pid: int, folder: Path | None = None, root: Path = Path("/")) -> None:
        self.tree, self.machine = Tree(pid, folder), limits.Machine(pid, root)
        self.began, self.began_at, self.now = time.monotonic(), time.time(), 0.0
        self.living: dict[int, Process] = {}
        self.dead: list[Process] = []
        self.driver = Process(pid, 0, 0, 0.0, "the driver")
        self.memory = self.machine.memory()
        self.shm = limits.of_folder(limits.SHM)
        self.oom_kills = self.machine.oom_kills()
        self._command: list[str] = []
        self._rounds = 0

    @property
    def processes(self) -> list[Process]:
        return [*self.living.values(), *self.dead]

    def sample(self) -> None:
        members = self.tree.refresh()
        self.now = time.monotonic() - self.began
        for pid, process in list(self.living.items()):
            stat = members.get(pid)
            if stat is None or stat.is_zombie or stat.started != process.started:
                self._bury(process, stat)
        children = self.tree.children()
        for pid in self.tree.living():
            if not (pid in self.living and self.living[pid].is_exiting) and (reading := proc.read(pid)):
                self._add(self.living.get(pid) or self._admit(pid), reading._replace(children=children[pid]))
        if self.driver.died is None:
            self.memory, self.shm = self.machine.memory(), limits.of_folder(limits.SHM)
        self._rounds += 1

    def find(self, pid: int) -> Process:
        """The process of that id, which may have lived too briefly to be seen."""
        known = [process for process in (*self.living.values(), *self.dead[::-1], self.driver) if process.pid == pid]
        if not known:
            known.append(Process(pid, self.driver.pid, 0, self.now, "a worker", died=self.now))
            self._keep(known[0])
        return known[0]

    def blame_exit(self, code: int) -> None:
        """A shell turns its command's death by a signal into an exit code: that one is the last of its children."""
        self.driver.exit_code = code
        children = [each for each in self.dead if each.parent == self.driver.pid and each.exit_code is None]
        if 128 < code < 160 and children:
            children[-1].exit_code = 128 - code

    def own_limits(self, process: Process) -> dict[str, limits.Limit]:
        """Against its recent peaks, since it is a peak that hits a limit."""
        recent = process.series.times >= process.series.times[-1] - 3 if len(process.series) else []
        peaks = proc.Reading(*(process.series[name][recent].max(initial=0) for name in proc.Reading._fields))
        return limits.of_process(peaks, process.rlimits, self.machine.map_count)

    def _admit(self, pid: int) -> Process:
        stat = self.tree.members[pid]
        is_driver = pid == self.driver.pid and self.driver.died is None
        process = self.living[pid] = self.driver if is_driver else Process(pid, stat.parent, 0, self.now)
        process.started = stat.started
        return process

    def _add(self, process: Process, reading: proc.Reading) -> None:
        mappings = process.last.mappings
        is_due = len(process.series) < _SLOW_EVERY or self._rounds % _SLOW_EVERY == 0
        if is_due:
            process.rlimits = proc.rlimits(process.pid) or process.rlimits
            self._name(process)
        if reading.size != process.last.size or self._rounds % _SLOW_EVERY**2 == 0:
            mappings = proc.count_mappings(process.pid)
        process.last = reading._replace(mappings=mappings)
        process.series.add(self.now, process.last)

    def _name(self, process: Process) -> None:
        command = proc.command(process.pid)
        if process is self.driver:
            self._command = command
        elif command:
            self.machine.notice(process.pid, command)
            process.name = "a worker" if command == self._command else _name_of(command)

    def _bury(self, process: Process, stat: proc.Stat | None) -> None:
        process.died = self.now
        if stat and stat.is_zombie and process.exit_code is None:
            process.exit_code = os.waitstatus_to_exitcode(stat.wait_status)
        del self.living[process.pid]
        self._keep(process)

    def _keep(self, process: Process) -> None:
        self.dead.append(process)
        if len(self.dead) > _KEPT_DEAD:
            # The newest half stays, for the post-mortem; of the rest, the largest.
            self.dead.remove(min(self.dead[: _KEPT_DEAD // 2], key=lambda dead: (dead is self.driver, dead.memory)))


def _name_of(command: list[str]) -> str:
    line = " ".join(command)
    if "multiprocessing." in line:
        return "the resource tracker" if "resource_tracker" in line else "a worker"
    if command[0].startswith("ray::"):
        return command[0].partition(".")[0].strip()[:60]
    scripts = [word for word in command[:4] if word.endswith(".py")]
    return os.path.basename((scripts or command)[0])[:60]
