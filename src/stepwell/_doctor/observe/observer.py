"""Looks at a job, and puts what it sees into the record as events. It draws no conclusions."""

import os
import time
from pathlib import Path
from typing import Any

from stepwell._doctor.observe import limits, names, nvml, proc, slurm, surveys
from stepwell._doctor.observe.files import OwnFiles, SharedMemory
from stepwell._doctor.observe.mailbox import BOOT, Mailbox
from stepwell._doctor.observe.patterns import is_library
from stepwell._doctor.observe.tree import Tree
from stepwell._doctor.observe.watched import Survey, Watched
from stepwell._doctor.observe.write_poller import WritePoller
from stepwell._doctor.record import log
from stepwell._doctor.record.process import Facts, Question
from stepwell._doctor.record.readings import SHM, Reading
from stepwell._doctor.record.record import Event, Record

_DESCRIBE_EVERY = 4
# A growth that was out of sight for this long counts as a new one.
_FORGOTTEN = 20.0


class Observer:
    """`folder` is where the probes answer, if there are any. `root` is where /proc and /sys are."""

    def __init__(self, title: str, pid: int, folder: Path | None, restarts: int = 0, root: Path = Path("/")) -> None:
        self.tree, self._machine = Tree(pid, folder), limits.Machine(pid, root)
        self._mailbox = Mailbox(folder) if folder else None
        self._began, self._began_at = time.monotonic(), time.time()
        self._oom_kills = self._machine.oom_kills()
        self._watched: dict[int, Watched] = {}
        self._names, self._shm, self._write_poller = names.Names(), SharedMemory(), WritePoller()
        start = {"event": "start", "stepwell_doctor_log": log.VERSION, "time": 0.0, "began_at": self._began_at}
        start |= {"title": title, "pid": pid, "folder": os.getcwd(), "restarts": restarts, "has_probes": bool(folder)}
        start |= {"map_count": self._machine.map_count, "gauges": Reading._fields}
        self.record = Record(start)
        self._events: list[Event] = [start]

    def take_events(self) -> list[Event]:
        """Those since the last call."""
        events, self._events = self._events, []
        return events

    def emit(self, kind: str, /, **facts: Any) -> None:
        event = {"event": kind, "time": self.record.now, **facts}
        self.record.apply(event)
        self._events.append(event)

    def look(self) -> None:
        members = self.tree.refresh()
        self.record.now = round(time.monotonic() - self._began, 3)
        for pid, watched in list(self._watched.items()):
            stat = members.get(pid)
            if stat is None or stat.is_zombie or stat.started != watched.started:
                self._bury(pid, stat)
        for pid in self.tree.living():
            self._admit(pid, members[pid])
        self._hear()
        gpus, children, readings = nvml.gpus(), self.tree.children(), {}
        for pid, watched in self._watched.items():
            used = sum(gpu.processes.get(pid, 0) for gpu in gpus)
            is_exiting = self.record.living[pid].is_exiting
            if not is_exiting and (reading := watched.read(members[pid], self.record.now, children[pid], used)):
                readings[str(pid)] = [int(value) for value in reading]
        shared = {"memory": self._machine.memory(), "shm": limits.of_folder(SHM), "shm_files": self._shm.totals()}
        used_by = [(gpu.memory, [pid for pid in gpu.processes if pid in members]) for gpu in gpus]
        self.emit("look", readings=readings, gpus=used_by, **shared)

    def note_deadline(self) -> None:
        if (seconds := slurm.seconds_left()) is not None:
            self.emit("deadline", seconds_left=seconds)

    def end(self, exit_code: int | None, is_restarting: bool) -> None:
        errors = [error for each in self.record.processes for error in each.last_words.get("errors", [])]
        folders = {os.path.dirname(error["path"]) for error in errors} | {"", SHM}
        space = {folder: limits.of_folder(folder or ".") for folder in folders}
        kills = self._machine.oom_kills() - self._oom_kills
        self.emit("end", exit_code=exit_code, is_restarting=is_restarting, oom_kills=kills, space=space)
        self._write_poller.watch([])

    def ask(self, pid: int, question: Question) -> None:
        if self._mailbox:
            self._mailbox.ask(pid, question)
            self.emit("asked", pid=pid, question=question)

    def survey(self, pid: int, gauge: str) -> None:
        """Called for as long as the gauge grows. The looks grow rarer as the growth grows old."""
        known, now = self._watched[pid].surveys, self.record.now
        if gauge not in known or now - known[gauge].wanted > _FORGOTTEN:
            known[gauge] = Survey(gauge, now, before=known.get(gauge))
        survey = known[gauge]
        survey.wanted = now
        if now - survey.made >= min(max(0.9, (now - survey.since) / 4), 60):
            survey.made = now
            self.emit("survey", pid=pid, gauge=gauge, since=survey.since, **self._survey(pid, gauge, survey))

    def measure_files(self, suspects: list[tuple[int, str]]) -> None:
        """Each suspect is a pid, with "disk" or "shared_memory". The files of all others are forgotten."""
        for pid, watched in self._watched.items():
            watched.files = {resource: each for resource, each in watched.files.items() if (pid, resource) in suspects}
        for pid, resource in suspects:
            new = (OwnFiles(pid, resource == "shared_memory", self._began_at - 1), self.record.now)
            files, since = self._watched[pid].files.setdefault(resource, new)
            files.claim_unseen(self._write_poller.take(pid) if resource == "disk" else [])
            self.emit("files", pid=pid, resource=resource, since=since, **files.measure())
        self._write_poller.watch([pid for pid, resource in suspects if resource == "disk"])

    def _survey(self, pid: int, gauge: str, survey: Survey) -> Facts:
        if gauge in ("anon", "shmem", "file"):
            return survey.pages.look(pid)
        if gauge in ("descriptors", "mappings"):
            mapped = [path for path in proc.mapped_paths(pid) if not is_library(path)]
            targets, added = survey.targets.add([*proc.descriptors(pid).values()] if gauge == "descriptors" else mapped)
            return surveys.describe(targets, mapped) | {"added": added}
        if gauge not in ("threads", "children"):
            return {}
        living = self.record.living
        tasks = self._machine.tasks(living[pid].rlimits, sum(each.last.threads for each in living.values()))
        children = [child for child, stat in self.tree.members.items() if stat.parent == pid][-200:]
        kinds = [living[child].name.partition(" ")[0] if child in living else "zombie" for child in children]
        targets, _ = survey.targets.add(kinds)
        size = min((proc.own_share(child) or 0 for child in children[-3:] if gauge == "children"), default=0)
        return {"limits": tasks, "children": max(set(targets), key=targets.count, default=""), "child_size": size}

    def _admit(self, pid: int, stat: proc.Stat) -> None:
        if pid not in self._watched:
            self._watched[pid] = Watched(pid, stat.started)
            self.emit("born", pid=pid, parent=stat.parent)
        watched = self._watched[pid]
        if watched.looks < _DESCRIBE_EVERY or watched.looks % _DESCRIBE_EVERY == 0:
            self._describe(watched, stat)

    def _describe(self, watched: Watched, stat: proc.Stat) -> None:
        command = proc.command(watched.pid)
        if command and command != watched.command:
            watched.command, watched.environment = command, proc.environment(watched.pid)
            self._machine.notice(watched.pid, command)
            watched.name = self._name(watched, self._watched.get(stat.parent))
        description = {
            "name": watched.name or "a worker",
            "rlimits": proc.rlimits(watched.pid) or watched.description.get("rlimits", {}),
            "is_forked": stat.is_forked,
            "lost_path": str(BOOT) not in watched.environment.get("PYTHONPATH", ""),
        }
        if description != watched.description:
            watched.description = description
            self.emit("described", pid=watched.pid, **description)

    def _name(self, watched: Watched, parent: Watched | None) -> str:
        if watched.pid == self.record.driver.pid:
            return "the driver"
        if rank := names.rank(watched.environment, parent.environment if parent else {}):
            return rank
        if (not parent or watched.command != parent.command) and (program := names.of_program(watched.command)):
            return program
        return watched.name if watched.name.startswith("worker ") else self._names.worker(parent.name if parent else "")

    def _bury(self, pid: int, stat: proc.Stat | None) -> None:
        del self._watched[pid]
        code = os.waitstatus_to_exitcode(stat.wait_status) if stat and stat.is_zombie else None
        self.emit("died", pid=pid, exit_code=code)
        if self._mailbox:
            self._mailbox.withdraw(pid)

    def _hear(self) -> None:
        if self._mailbox is None:
            return
        for pid, process in self.record.living.items():
            if process.talk.question and not process.talk.is_taken and not self._mailbox.is_waiting(pid):
                self.emit("taken", pid=pid)
        for pid, kind, facts in self._mailbox.collect():
            watched = self._watched.get(pid)
            if kind == "last":
                targets, mapped = facts.pop("descriptors"), facts.pop("mapped")
                facts |= {"descriptors": len(targets), "targets": surveys.describe(targets, mapped)}
                self.emit("last_words", pid=pid, facts=facts)
            elif kind == "told":
                self._hear_answer(pid, watched, facts)
            elif watched and kind == "gpu":
                watched.gpu_counts = facts["totals"]
            elif watched:
                self.emit("exiting" if kind == "exit" else kind, pid=pid)

    def _hear_answer(self, pid: int, watched: Watched | None, facts: Facts) -> None:
        opened, name = facts.pop("files", {}), facts.pop("name")
        if watched:
            for files, _ in watched.files.values():
                files.claim(opened)
            if name and watched.name.startswith("worker ") and name not in watched.name:
                watched.name += f", {name[:40]}"
        self.emit("told", pid=pid, facts=facts)
