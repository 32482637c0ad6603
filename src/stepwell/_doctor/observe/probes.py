"""The doctor's side of the talk with the probes, through files in a private folder."""

import ast
import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepwell._doctor.observe import proc
from stepwell._doctor.observe.record import Process, Record
from stepwell._os import atomic

Facts = dict[str, Any]
_AT_ONCE = 8
# Imports are warm-up, unless they go on for longer than this.
_WARM_UP = 120.0
_SHORTEST, _LONGEST = 1.0, 30.0
# For a question to be picked up, and then for its answer. A crowded machine is slow at both.
_PATIENCE, _PATIENCE_ONCE_TAKEN = 8.0, 30.0


@dataclass
class Answer:
    facts: Facts
    time: float


@dataclass
class _Talk:
    asked: float | None = None
    seconds: float = 0.0
    topics: list[str] = field(default_factory=list)
    answers: dict[str, Answer] = field(default_factory=dict)
    # For each topic: how often it was asked about, and when it may be again.
    rounds: dict[str, int] = field(default_factory=dict)
    rest_until: dict[str, float] = field(default_factory=dict)


class Probes:
    """With no folder, as under `--pid`, nobody answers."""

    def __init__(self, record: Record, folder: Path | None) -> None:
        self._record, self._folder = record, folder
        self._talks: dict[Process, _Talk] = {}

    def answer(self, process: Process, topic: str) -> Answer | None:
        return self._talks[process].answers.get(topic) if process in self._talks else None

    def is_silent(self, process: Process) -> bool:
        """It has no probe, or a native call holds the GIL."""
        talk = self._talks.get(process, _Talk())
        if self._folder is None or talk.asked is None:
            return self._folder is None
        is_taken = not os.path.exists(self._folder / f"{process.pid}.ask")
        return self._record.now - talk.asked > (_PATIENCE_ONCE_TAKEN + 5 * talk.seconds if is_taken else _PATIENCE)

    def busy_since(self, process: Process) -> float | None:
        """When the burst began that is slowing it now."""
        talk = self._talks.get(process, _Talk())
        return None if self.is_silent(process) or {*talk.topics} <= {"files", "trim"} else talk.asked

    def ask(self, process: Process, wanted: dict[str, bool], pause: float = 0.0) -> None:
        """Asks about those topics that are due. One that is settled (True) is looked at again far more rarely.

        `pause` is the longest that the growth rests, which a burst must outlast.
        """
        talk, now = self._talks.setdefault(process, _Talk()), self._record.now
        due = [topic for topic, settled in wanted.items() if now >= self._due(talk, topic, settled)]
        if self._folder is None or not due or not self._may_ask(talk, due):
            return
        tries = 0 if all(wanted[topic] for topic in due) else min(talk.rounds.get(topic, 0) for topic in due)
        talk.seconds = min(
            max(_SHORTEST * 2 ** min(tries, 2), 2.2 * pause), 4 * _SHORTEST * 2 ** min(tries, 4), _LONGEST
        )
        talk.asked, talk.topics = now, due
        words = [str(talk.seconds), *due, *["patiently"] * (now - process.born > _WARM_UP and due != ["files"])]
        with contextlib.suppress(OSError):
            atomic.write(self._folder / f"{process.pid}.ask", " ".join(words).encode())

    def importers(self) -> list[Process]:
        """Who has been warming up since the last call."""
        found = []
        for path in self._folder.glob("*.importing") if self._folder else []:
            with contextlib.suppress(OSError, KeyError):
                path.rmdir()
                found.append(self._record.living[int(path.stem)])
        return [process for process in found if self._record.now - process.born <= _WARM_UP]

    def collect(self) -> None:
        if self._folder is None:
            return
        hearers = {"told": self._hear, "last": self._hear_last, "exit": self._hear_exit}
        for name in os.listdir(self._folder) if self._folder.is_dir() else []:
            pid, _, suffix = name.partition(".")
            if suffix in hearers and (facts := self._take(self._folder / name)):
                hearers[suffix](self._record.find(int(pid)), facts)
        for process, talk in list(self._talks.items()):
            if process.died is not None and talk.asked is not None:
                talk.asked = None
                (self._folder / f"{process.pid}.ask").unlink(missing_ok=True)
            if process.died is not None and process not in self._record.dead:
                del self._talks[process]

    def _may_ask(self, talk: _Talk, topics: list[str]) -> bool:
        """A long burst makes way for something new."""
        if talk.asked is not None:
            is_new = any(topic not in (*talk.topics, *talk.rounds, "trim") for topic in topics)
            return is_new and talk.seconds > 2 * _SHORTEST
        return (
            sum(each.asked is not None and not self.is_silent(other) for other, each in self._talks.items()) < _AT_ONCE
        )

    def _due(self, talk: _Talk, topic: str, settled: bool) -> float:
        """Bursts grow rarer, so that a long run with a leak spends next to none of its time in them."""
        rounds = talk.rounds.get(topic, 0)
        rest = 10 * 3.0 ** min(rounds, 6) if settled else 3.0 ** min(rounds, 8) - 3
        return talk.rest_until.get(topic, -1e9) + rest

    def _take(self, path: Path) -> Facts:
        with contextlib.suppress(OSError, ValueError, SyntaxError):
            taken = path.replace(path.with_name("taken"))
            return dict(ast.literal_eval(proc.text(taken)))
        return {}

    def _hear(self, process: Process, facts: Facts) -> None:
        talk, now = self._talks.setdefault(process, _Talk()), self._record.now
        for topic in facts["topics"]:
            earlier = talk.answers.get(topic)
            if facts.get("done") or earlier is None or not earlier.facts.get("done") or earlier.facts.get("importing"):
                talk.answers[topic] = Answer(facts, now)
            if facts.get("done"):
                talk.rounds[topic] = talk.rounds.get(topic, 0) + (not facts.get("importing"))
                talk.rest_until[topic] = now
        if facts.get("done"):
            talk.asked = None

    def _hear_exit(self, process: Process, facts: Facts) -> None:
        process.is_exiting = True

    def _hear_last(self, process: Process, facts: Facts) -> None:
        process.last_words = facts | {"time": self._record.now}
        for pid, code in list(facts.get("children", {}).items())[-16:]:
            self._record.find(pid).exit_code = code
