"""Which worker holds which env, and requests to many workers at once."""

import math
import os
import pickle
import select
import sys
import time
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from stepwell._collect.workers import pickling
from stepwell._collect.workers.block import Block, nameless_file
from stepwell._collect.workers.failures import WorkerError
from stepwell._collect.workers.launch import Launcher
from stepwell._collect.workers.serving import Reply
from stepwell._collect.workers.settings import Settings
from stepwell._collect.workers.worker import Worker
from stepwell._errors import FileError, warn

Failures = dict[Worker, WorkerError]
Answers = tuple[list[Reply], Failures]

_CLOSING_SECONDS = 10.0
_EXITING_SECONDS = 2.0


class Pool:
    """Envs come in fixed groups. A group has one worker, and more only while its envs leave a full one.

    Attributes:
        vacant: The envs that no worker holds.
        remembered: For each env, pickled calls that are repeated whenever it is made.
        started: How many workers there have been.
    """

    def __init__(self, launcher: Launcher, groups: int, settings: Settings) -> None:
        self.workers: list[Worker] = []
        self.vacant = set(range(settings.count))
        self.remembered: list[dict[str, bytes]] = [{} for _ in self.vacant]
        self.started, self.pid, self.closed = 0, os.getpid(), False
        self._launcher, self._groups, self._timeout, self._settings = launcher, groups, settings.timeout, settings
        self._tick = min(1.0, (settings.timeout or math.inf) / 10)
        self._setup = [pickling.dumps(("prepare", settings, sys.argv, launcher.specs), to_trainer=False)]
        self._block_fd = -1
        self._block: Block | None = None

    def fill(self, doing: str) -> Answers:
        """Makes the vacant envs. Each one's result is its spaces, metadata and render mode."""
        homes = {worker.group: worker for worker in self.workers if not worker.full}
        groups = {index: index * self._groups // self._settings.count for index in self.vacant}
        new = {group: self._start(group) for group in sorted(set(groups.values()) - homes.keys())}
        for index, group in sorted(groups.items()):
            worker = homes.get(group) or new[group]
            worker.changing, worker.envs = True, sorted([*worker.envs, index])
        self.vacant = set()
        answers: Answers = [], {}
        for request in self._setup:
            answers[1].update(self._tell({worker: request for worker in new.values() if worker.usable}, doing)[1])
        recipes = {index: (self._launcher.recipes[index], [*self.remembered[index].values()]) for index in groups}
        replies, failures = self.ask("make", recipes, doing, but=answers[1])
        self._note_changed(failures := answers[1] | failures)
        return replies, failures

    def share(self, observation_space: Any, action_space: Any) -> Block:
        self._block = Block(self._block_fd, observation_space, action_space, self._settings.count, reserve=True)
        self._setup.append(pickling.dumps(("share", observation_space, action_space), to_trainer=False))
        for error in self._tell(dict.fromkeys(self.workers, self._setup[-1]), "while starting")[1].values():
            raise error
        return self._block

    def ask(self, name: str, values: Mapping[int, Any], doing: str, but: Collection[Worker] = ()) -> Answers:
        """Sends each worker the values of its envs, and waits."""
        shares = {worker: {i: values[i] for i in worker.envs if i in values} for worker in self.workers}
        for worker, share in shares.items():
            if share and worker not in but:
                worker.send(pickle.dumps((name, share)))
        return self.gather(doing, hasty=not self._settings.restarts)

    def gather(self, doing: str, limit: float = math.inf, hasty: bool = False) -> Answers:
        """Waits for the replies that are owed; with `hasty`, only until a worker is lost."""
        waiting = {worker.link.fileno(): worker for worker in self.workers if worker.owes and worker.usable}
        poll, replies = _poll(waiting), []
        failures: Failures = {}
        began = checked = time.monotonic()
        while waiting and not (hasty and failures and not all(worker.usable for worker in failures)):
            ready = poll.poll(min(self._tick, limit) * 1000)
            answers = {fd: waiting[fd].receive(doing) for fd, _ in ready}
            if not ready or time.monotonic() - checked > self._tick:
                checked = time.monotonic()
                silent = waiting.keys() - answers.keys() - {fd for fd, _ in poll.poll(0)}
                late = limit if checked - began >= limit else None
                answers |= {fd: error for fd in silent if (error := _examine(waiting[fd], doing, late))}
            for fd, answer in answers.items():
                poll.unregister(fd)
                worker = waiting.pop(fd)
                if isinstance(answer, WorkerError):
                    failures[worker] = answer
                elif answer:
                    replies.append(answer)
        return replies, failures

    def are_ready(self, seconds: float) -> bool:
        """Whether every worker has replied, waiting at most this long."""
        deadline = time.monotonic() + seconds
        polls = (_poll([worker.link.fileno()]) for worker in self.workers if worker.owes)
        return all(poll.poll(max(0.0, deadline - time.monotonic()) * 1000) for poll in polls)

    def settle(self) -> None:
        """After a failure or an interrupt: drops the replies still owed, and the workers that can't go on."""
        self.gather("", limit=math.inf if self._timeout else _CLOSING_SECONDS)
        self.discard([worker for worker in self.workers if worker.changing or not worker.usable or worker.has_exited()])

    def evict(self, envs: Collection[int], doing: str) -> Failures:
        """Closes these envs, and the workers that they leave empty."""
        for worker in self.workers:
            worker.changing = any(index in envs for index in worker.envs)
        replies, failures = self.ask("drop", dict.fromkeys(envs), doing)
        _warn_of_unclosed(replies)
        for worker in self.workers:
            worker.envs = [index for index in worker.envs if index not in envs]
        self.vacant.update(envs)
        self._note_changed(failures)
        self.discard([worker for worker in self.workers if not worker.envs and worker not in failures])
        return failures

    def discard(self, workers: Collection[Worker], patience: float = _EXITING_SECONDS) -> None:
        for worker in workers:
            worker.dismiss()
        deadline = time.monotonic() + patience
        for worker in workers:
            worker.close(deadline - time.monotonic())
            self.vacant.update(worker.envs)
            self.workers.remove(worker)

    def close(self, timeout: float | None = None) -> None:
        """Always returns, and leaves no process. An env that fails to close is a warning."""
        if os.getpid() != self.pid:
            return
        self.closed, patience = True, 0.0
        try:
            if timeout != 0:
                self._close_envs(timeout or (math.inf if self._timeout else _CLOSING_SECONDS))
                patience = _EXITING_SECONDS
        finally:
            self.discard(list(self.workers), patience)
            if self._block is not None:
                block, self._block = self._block, None
                block.close()
            if self._block_fd >= 0:
                fd, self._block_fd = self._block_fd, -1
                os.close(fd)

    def _close_envs(self, limit: float) -> None:
        self.gather("", limit=min(limit, _EXITING_SECONDS))
        for worker in self.workers:
            if worker.usable:
                worker.send(pickle.dumps(("drop", worker.envs)))
        replies, failures = self.gather("in `close`", limit)
        _warn_of_unclosed(replies)
        for error in failures.values():
            warn(str(error))

    def _note_changed(self, failures: Failures) -> None:
        for worker in self.workers:
            worker.changing &= worker.owes or worker in failures

    def _start(self, group: int) -> Worker:
        try:
            if self._block_fd < 0:
                self._block_fd = nameless_file("envs")
            self.workers.append(Worker(self._launcher, self._block_fd, self._timeout, group))
        except OSError as error:
            advice = "Use fewer `workers`, or raise the limit."
            raise FileError(f"can't start worker {len(self.workers) + 1}: {error}. {advice}", error.errno) from error
        self.started += 1
        return self.workers[-1]

    def _tell(self, requests: Mapping[Worker, bytes], doing: str) -> Answers:
        for worker, request in requests.items():
            worker.send(request)
        return self.gather(doing)


def _poll(fds: Iterable[int]) -> "select.poll":
    poll = select.poll()
    for fd in fds:
        poll.register(fd, select.POLLIN)
    return poll


def _examine(worker: Worker, doing: str, late: float | None) -> WorkerError | None:
    if worker.has_exited():
        return worker.died(doing)
    return worker.hung(doing, late) if late or worker.is_overdue() else None


def _warn_of_unclosed(replies: list[Reply]) -> None:
    for reply in replies:
        for index, trace in reply.get("unclosed", {}).items():
            warn(f"env {index} raised an exception in `close`.\n{trace}")
