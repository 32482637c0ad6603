"""Turns the way that a job died into its cause, and names the process to blame."""

import dataclasses
import os.path
import signal
from typing import Any

from stepwell._doctor.diagnose import forecast, handles
from stepwell._doctor.diagnose.advice import ADVICE
from stepwell._doctor.diagnose.findings import Finding, counted
from stepwell._doctor.diagnose.symptoms import Death, last_site, showing
from stepwell._doctor.record.process import Process
from stepwell._doctor.record.readings import SHM, Limit, tightest
from stepwell._doctor.record.record import Record
from stepwell._os.sizes import show_size

_CRASHES = (-signal.SIGKILL, -signal.SIGBUS, -signal.SIGSEGV, -signal.SIGABRT)
_RECENT = 30.0
_GAUGES = {"memory": "anon", "processes": "children", "shared_memory": "shmem", "disk": "written", "gpu_memory": "gpu"}


def explain(record: Record, findings: list[Finding]) -> list[Finding]:
    """The findings, led by the one that killed the job."""
    autopsy = _Postmortem(record, findings)
    cause = autopsy.cause()
    if cause is None:
        return findings
    for victim, error in showing("peer", autopsy.recent)[:1]:
        cause.cause = f"{cause.cause} The {error} in {victim} only follows from that."
    return [cause, *(each for each in findings if (each.pid, each.resource) != (cause.pid, cause.resource))]


class _Postmortem:
    def __init__(self, record: Record, findings: list[Finding]) -> None:
        self._record, self._findings, self._end = record, findings, record.end or {}
        processes = dict.fromkeys([record.driver, *record.processes])
        self.recent = [each for each in processes if each.died is None or each.died > record.now - _RECENT]

    def cause(self) -> Finding | None:
        readers = {"descriptors": self._descriptors, "tasks": self._tasks, "space": self._space}
        readers |= {"gpu": self._gpu, "memory": self._memory}
        for symptom, read in readers.items():
            if deaths := showing(symptom, self.recent):
                return read(deaths[0])
        crashed = [each for each in self.recent if each.exit_code in _CRASHES]
        for victim in sorted(crashed, key=lambda each: (each.died or self._record.now, -each.memory)):
            if finding := self._signalled(victim):
                return finding
        return self._lost_peer()

    def _blame(self, process: Process, resource: str, kind: str, cause: str, **changes: Any) -> Finding:
        """What was known of that process while it lived, or else a finding with only the cause."""
        known = [each for each in self._findings if (each.pid, each.resource) == (process.pid, resource)]
        curve = (process.series.times, process.series[_GAUGES.get(resource, resource)])
        bare = Finding(resource, process.pid, str(process), kind, "", "stable", remedy=ADVICE[kind], curve=curve)
        bare.first_seen = self._record.now
        finding = dataclasses.replace(known[0] if known else bare, cause=cause, **changes)
        finding.site = finding.site or (None if finding.what else last_site(process))
        finding.seconds_to_limit = 0.0 if changes.get("limit") else finding.seconds_to_limit
        return finding

    def _fastest(self, resource: str) -> Process | None:
        found = [each for each in self._findings if each.resource == resource and each.kind != "page_cache"]
        return self._record.find(max(found, key=lambda each: each.rate).pid) if found else None

    def _descriptors(self, death: Death) -> Finding:
        # A worker's error is often passed on, and raised again by a process that has descriptors to spare.
        culprit = max(self.recent, key=lambda each: _descriptors(each).used / _descriptors(each).total)
        limit, words = _descriptors(culprit), culprit.last_words
        cause = f"{death}: {'it' if culprit is death.victim else culprit} had used up its {limit.total:,} descriptors."
        finding = self._blame(culprit, "descriptors", "descriptor", cause, limit=limit, verdict="leak")
        if not finding.what or finding.kind == "unknown":
            finding.kind, things, remedy = handles.describe("descriptors", words.get("targets", {}))
            if finding.kind != "unknown":
                finding.cause += f" Most were for {things}."
            finding.remedy = ADVICE[remedy]
        if not finding.what:
            finding.rate = limit.used / max((culprit.died or self._record.now) - culprit.born, 0.1)
        finding.holder = finding.holder or words.get("holder")
        finding.site = finding.site or last_site(culprit) or last_site(death.victim)
        return finding

    def _tasks(self, death: Death) -> Finding:
        def threads(process: Process) -> float:
            return float(max(process.last.threads, process.last_words.get("threads", 0)))

        busiest, parent = max(self.recent, key=threads), max(self.recent, key=lambda each: each.last.children)
        if max(threads(busiest), parent.last.children) < 16:
            # There was no room for its stack.
            return self._memory(death)
        if threads(busiest) >= parent.last.children:
            cause = f"{death}: {busiest} had {counted(threads(busiest), 'thread')}."
            return self._blame(busiest, "threads", "thread", cause, verdict="leak", seconds_to_limit=0.0)
        cause = f"{death}: {parent} had {counted(parent.last.children, 'child process')}."
        return self._blame(parent, "processes", "process", cause, verdict="leak", seconds_to_limit=0.0)

    def _space(self, death: Death) -> Finding:
        errors = death.victim.last_words.get("errors", [])
        path = next((error["path"] for error in errors if error["path"]), "")
        in_shm = SHM in path + death.error or (not path and self._is_shm_full(death.victim))
        resource = "shared_memory" if in_shm else "disk"
        limit = self._space_left(SHM if in_shm else os.path.dirname(path))
        size = f", of {show_size(limit.total)}," if limit and (in_shm or path) else ""
        cause = f"{death}: {SHM if in_shm else 'the disk'}{size} was full."
        return self._blame(self._fastest(resource) or death.victim, resource, "full", cause, limit=limit)

    def _space_left(self, folder: str) -> Limit | None:
        """As the job ended."""
        found = self._end["space"].get(folder)
        return Limit(*found) if found else None

    def _gpu(self, death: Death) -> Finding:
        culprit = self._fastest("gpu_memory") or max(self.recent, key=lambda each: each.last.gpu)
        culprit = culprit if culprit.last.gpu else death.victim
        gpu, held = forecast.gpu_of(culprit, self._record), culprit.series["gpu"][-3:].max(initial=0)
        cause = f"{death}. {culprit} held {show_size(held)} on the GPU." if held else f"{death}."
        return self._blame(culprit, "gpu_memory", "out_of_memory", cause, limit=gpu and gpu[0])

    def _is_shm_full(self, victim: Process) -> bool:
        """Now, or nearly so at the last look: a segment that has no name goes with the job."""
        seen = (self._record.shm, self._space_left(SHM))
        return any(limit and limit.room < max(limit.total / 20, victim.last.shmem) for limit in seen)

    def _memory(self, death: Death) -> Finding:
        victim, own = death.victim, self._record.own_limits(death.victim)
        mappings = max(victim.last_words.get("mappings", 0), victim.last.mappings)
        if "mappings" in own and mappings >= 0.95 * own["mappings"].total:
            cause = f"{death}: it had used up its {own['mappings'].total:,} mappings."
            return self._blame(victim, "mappings", "mapping", cause, limit=own["mappings"], verdict="leak")
        limit = tightest(own[gauge] for gauge in own.keys() & {"size", "data"})
        if limit and "on memory" not in death.error:
            cause = f"{death}: it had reached its {limit.name}, {show_size(limit.total)}."
            return self._blame(victim, "memory", "out_of_memory", cause, limit=limit)
        return self._out_of_ram(victim, str(death))

    def _out_of_ram(self, victim: Process, death: str) -> Finding:
        """All processes share this limit, so the one that died may not be the one that took the memory."""
        culprit = self._fastest("memory") or max(self.recent, key=lambda each: each.memory)
        limit = tightest(self._record.memory)
        cause = f"{death}, holding {show_size(victim.memory)}"
        cause += f"; the {limit.name} is {show_size(limit.total)}." if limit else "."
        if culprit is not victim:
            cause += f" The one to blame is {culprit}, which held {show_size(culprit.memory)}."
        return self._blame(culprit, "memory", "out_of_memory", cause, limit=limit)

    def _signalled(self, victim: Process) -> Finding | None:
        number = signal.Signals(-(victim.exit_code or 0))
        if number == signal.SIGBUS:
            if self._is_shm_full(victim):
                return self._space(Death(victim, f"SIGBUS, on a page of {SHM}"))
            cause = f"{victim} died of SIGBUS: it touched a page of a mapped file that had no storage behind it."
            return self._blame(victim, "disk", "truncated", cause)
        if number != signal.SIGKILL:
            own = self._record.own_limits(victim)
            is_near = any(own[gauge].used > 0.9 * own[gauge].total for gauge in own.keys() - {"descriptors"})
            return self._memory(Death(victim, number.name)) if is_near else None
        if self._end["oom_kills"]:
            return self._out_of_ram(victim, f"The kernel ran out of memory and killed {victim}")
        if any(limit.used > 0.95 * limit.total for limit in self._record.memory):
            return self._out_of_ram(victim, f"{victim} was killed, most likely for want of memory")
        return self._ended(victim) if victim is self._record.driver else None

    def _lost_peer(self) -> Finding | None:
        mourners = [death.victim for death in showing("peer", self.recent)]
        ended = [each for each in self.recent if each not in mourners and (each.exit_code or each.last_words)]
        # As it exits, `multiprocessing` ends the other workers with SIGTERM.
        first = min(ended, key=lambda each: (each.exit_code == -signal.SIGTERM, each.died or 1e18), default=None)
        return self._ended(first) if first and mourners else None

    def _ended(self, process: Process) -> Finding:
        code, errors = process.exit_code or 0, process.last_words.get("errors")
        if errors:
            how = f"died of {errors[-1]['kinds'][0]} at {last_site(process)}"
        else:
            how = f"was killed by {_signal_name(-code)}" if code < 0 else f"exited with {code}"
        cause = f"{process} {how}, holding {show_size(process.memory)}." if process.memory else f"{process} {how}."
        if code == -signal.SIGKILL:
            cause += " The kernel counted no kill for memory."
        kind = "killed" if code in (-signal.SIGKILL, -signal.SIGTERM) else "crashed"
        return self._blame(process, "processes", kind, cause, curve=None)


def _descriptors(process: Process) -> Limit:
    total = process.last_words.get("limit") or process.rlimits.get("NOFILE") or 2**30
    used = max(process.last_words.get("descriptors", 0), process.series["descriptors"][-3:].max(initial=0))
    return Limit("descriptor limit (ulimit -n)", total, used)


def _signal_name(number: int) -> str:
    return {each.value: each.name for each in signal.Signals}.get(number, f"signal {number}")
