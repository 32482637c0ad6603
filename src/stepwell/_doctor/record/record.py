"""One run of a job, built up from events. An event is a dict that JSON can hold, so that a log can rebuild the same."""

from collections.abc import Callable

from stepwell._doctor.record.process import Answer, Facts, Files, Process, Question
from stepwell._doctor.record.readings import Limit, Reading, own_limits
from stepwell._doctor.record.series import Series

Event = Facts
_LOOKS_AT_AN_END = 20
_KEPT_DEAD, _KEPT_ANSWERS = 32, 4
# Imports are warm-up, unless they go on for longer than this.
WARM_UP = 120.0


class Record:
    """Times are in seconds since the run began."""

    def __init__(self, start: Event) -> None:
        self.title: str = start["title"]
        self.folder: str = start["folder"]
        self.has_probes: bool = start["has_probes"]
        self.restarts: int = start["restarts"]
        self.map_count: int = start["map_count"]
        self.now = 0.0
        self.driver = Process(start["pid"], 0, 0.0, "the driver")
        self.living: dict[int, Process] = {}
        self.dead: list[Process] = []
        # The limits that processes share. Each GPU comes with the processes that use it.
        self.memory: list[Limit] = []
        self.shm: Limit | None = None
        self.gpus: list[tuple[Limit, list[int]]] = []
        # All that is in /dev/shm, whoever's.
        self.shm_files = Series(["bytes", "files"])
        # When Slurm will end the job.
        self.deadline: float | None = None
        # How the run ended, once it has.
        self.end: Facts | None = None
        self.notes: list[str] = []
        self._gauges: list[str] = start["gauges"]

    @property
    def processes(self) -> list[Process]:
        return [*self.living.values(), *self.dead]

    def find(self, pid: int) -> Process:
        """The process of that id, which may have lived too briefly to be seen."""
        known = [process for process in (*self.living.values(), *self.dead[::-1], self.driver) if process.pid == pid]
        if not known:
            known.append(Process(pid, self.driver.pid, self.now, "a worker", died=self.now))
            self._keep(known[0])
        return known[0]

    def own_limits(self, process: Process) -> dict[str, Limit]:
        """Against its recent peaks, since it is a peak that hits a limit."""
        recent = process.series.times >= process.series.times[-1] - 3 if len(process.series) else []
        peaks = Reading(*(process.series[name][recent].max(initial=0) for name in Reading._fields))
        return own_limits(peaks, process.rlimits, self.map_count)

    def apply(self, event: Event) -> None:
        self.now = max(self.now, event["time"])
        handler: Callable[[Event], None] = getattr(self, f"_on_{event['event']}")
        handler(event)

    def _on_born(self, event: Event) -> None:
        is_driver = event["pid"] == self.driver.pid and self.driver.died is None
        self.living[event["pid"]] = self.driver if is_driver else Process(event["pid"], event["parent"], self.now)

    def _on_described(self, event: Event) -> None:
        process = self.find(event["pid"])
        process.name, process.rlimits = event["name"], dict(event["rlimits"])
        process.is_forked, process.lost_path = event["is_forked"], event["lost_path"]

    def _on_look(self, event: Event) -> None:
        for pid, values in event["readings"].items():
            process = self.find(int(pid))
            process.last = Reading(**dict(zip(self._gauges, map(float, values), strict=True)))
            process.series.add(self.now, process.last)
        if self.driver.died is None:
            self.memory, self.shm = [Limit(*each) for each in event["memory"]], event["shm"] and Limit(*event["shm"])
            self.gpus = [(Limit(*limit), pids) for limit, pids in event["gpus"]]
        self.shm_files.add(self.now, event["shm_files"])

    def _on_died(self, event: Event) -> None:
        process = self.living.pop(event["pid"])
        process.died, process.talk.question = self.now, None
        process.exit_code = event["exit_code"] if process.exit_code is None else process.exit_code
        self._keep(process)

    def _on_survey(self, event: Event) -> None:
        self.find(event["pid"]).surveys[event["gauge"]] = event

    def _on_files(self, event: Event) -> None:
        kinds = self.find(event["pid"]).files
        files = kinds.get(event["resource"])
        if files is None or files.facts["since"] != event["since"]:
            files = kinds[event["resource"]] = Files()
        files.series.add(self.now, (event["bytes"], event["files"]))
        # What a job tidies away as it ends doesn't change what is known of it.
        if event["bytes"] < files.series["bytes"][-_LOOKS_AT_AN_END:].max() / 100:
            event = event | {"pattern": None, "site": None, "is_store": None}
        files.facts |= {key: value for key, value in event.items() if value is not None}

    def _on_importing(self, event: Event) -> None:
        process = self.find(event["pid"])
        is_examined = any("holders" in answer.facts and "done" in answer.facts for answer in process.talk.answers)
        if self.now - process.born <= WARM_UP and not is_examined:
            process.imported = self.now

    def _on_asked(self, event: Event) -> None:
        talk = self.find(event["pid"]).talk
        talk.question, talk.asked, talk.is_taken = Question(*event["question"]), self.now, False

    def _on_taken(self, event: Event) -> None:
        self.find(event["pid"]).talk.is_taken = True

    def _on_told(self, event: Event) -> None:
        process, facts = self.find(event["pid"]), event["facts"]
        talk = process.talk
        if facts.get("importing"):
            self._on_importing(event)
        if facts.get("work_begins") and "holders" not in facts:
            process.loaded = self.now
        finished = [answer for answer in talk.answers if "done" in answer.facts]
        talk.answers = _without_stale([*finished, Answer(facts, talk.asked, self.now)])
        if "done" in facts:
            talk.question = None
            is_round = not facts.get("importing") and process.loaded < self.now
            talk.rounds |= {topic: talk.rounds.get(topic, 0) + is_round for topic in facts["topics"]}
            talk.answered |= dict.fromkeys(facts["topics"], self.now)

    def _on_exiting(self, event: Event) -> None:
        self.find(event["pid"]).is_exiting = True

    def _on_last_words(self, event: Event) -> None:
        self.find(event["pid"]).last_words = event["facts"] | {"time": self.now}
        for pid, code in list(event["facts"].get("children", {}).items())[-16:]:
            self.find(int(pid)).exit_code = code

    def _on_deadline(self, event: Event) -> None:
        self.deadline = self.now + event["seconds_left"]

    def _on_note(self, event: Event) -> None:
        self.notes.append(str(event["text"]))

    def _on_end(self, event: Event) -> None:
        """A shell turns its command's death by a signal into an exit code: that one is the last of its children."""
        self.end, code = event, event["exit_code"]
        if code:
            self.driver.exit_code = code
            children = [each for each in self.dead if each.parent == self.driver.pid and each.exit_code is None]
            if 128 < code < 160 and children:
                children[-1].exit_code = 128 - code

    def _keep(self, process: Process) -> None:
        self.dead.append(process)
        if len(self.dead) > _KEPT_DEAD:
            # The newest half stays, for the post-mortem; of the rest, the largest.
            self.dead.remove(min(self.dead[: _KEPT_DEAD // 2], key=lambda dead: (dead is self.driver, dead.memory)))


def _without_stale(answers: list[Answer]) -> list[Answer]:
    """Keeps the newest few examinations, and the newest answer of every other sort."""
    examined = [answer for answer in answers if "holders" in answer.facts][-_KEPT_ANSWERS:]
    others = {tuple(answer.facts["topics"]): answer for answer in answers if "holders" not in answer.facts}
    return sorted([*examined, *others.values()], key=lambda answer: answer.time)
