"""Sees each call through, whichever workers fail or fill up along the way."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from stepwell._collect.spaces import Path
from stepwell._collect.vector_infos import RESTARTED
from stepwell._collect.workers import pickling
from stepwell._collect.workers.block import Block
from stepwell._collect.workers.failures import WorkerError
from stepwell._collect.workers.infos import Info, Unpacker
from stepwell._collect.workers.pool import Answers, Failures, Pool
from stepwell._collect.workers.restarts import Restarts
from stepwell._collect.workers.serving import STEP
from stepwell._collect.workers.settings import Settings
from stepwell._schema.convert import Array


@dataclass
class News:
    """By env, for the envs that have any.

    Attributes:
        finals: In same-step mode, the last observation and `info` of an episode that has ended.
        rewards: Those that are vectors.
    """

    infos: dict[int, Info] = field(default_factory=dict)
    finals: dict[int, tuple[Any, Info]] = field(default_factory=dict)
    rewards: dict[int, Array] = field(default_factory=dict)
    results: dict[int, bytes] = field(default_factory=dict)


class Supervisor:
    def __init__(self, pool: Pool, block: Block, settings: Settings) -> None:
        self.steps, self.ended = 0, np.zeros(settings.count, bool)
        self._pool, self._block, self._settings = pool, block, settings
        self._unpacker, self._restarts = Unpacker(), Restarts(settings.count)
        # Envs whose episode went with its worker, which the caller has yet to hear.
        self._lost: set[int] = set()
        # Envs that leave a full worker in this step.
        self._moving: set[int] = set()

    def observe(self) -> Any:
        if self._settings.restarts:
            self._block.observations.save()
        return self._block.observations.read()

    def reset(self, requests: Mapping[int, dict[str, Any]]) -> News:
        doing, news = f"in `reset`, after step {self.steps:,}", News()
        self._move(self._in_full_workers() & requests.keys(), doing)
        self._reset(requests, doing, news)
        self._lost -= requests.keys()
        self._block.observations.restore(self._lost)
        self._block.set_outcome(list(requests), truncated=False)
        self.ended[list(requests)] = False
        return news

    def start_step(self, loose: dict[Path, Any]) -> None:
        self.steps += 1
        if self._settings.worker_ram and self._settings.mode is AutoresetMode.NEXT_STEP:
            self._moving = {index for index in self._in_full_workers() if self.ended[index]}
        skipped = self._lost | self._moving
        for worker in self._pool.workers:
            if loose or skipped:
                share = {path: [column[index] for index in worker.envs] for path, column in loose.items()}
                worker.send(pickling.dumps(("step", share, skipped), to_trainer=False))
            else:
                worker.send(STEP)

    def finish_step(self) -> News:
        doing, news, block = f"in step {self.steps:,}", News(), self._block
        self._absorb(self._pool.gather(doing, hasty=not self._settings.restarts), news)
        if self._settings.worker_ram and self._settings.mode is AutoresetMode.SAME_STEP:
            self._moving = self._in_full_workers() & news.finals.keys()
        cut = self._replace(doing, news) if self._lost or self._moving else []
        self.ended = block.terminated | block.truncated
        if self._settings.restarts:
            self._restarts.note_step(self.ended, cut)
        return news

    def apply(self, calls: Mapping[int, bytes], name: str) -> tuple[dict[int, bytes], list[WorkerError]]:
        """Returns the results, and what the calls raised: that is no reason to restart."""
        doing, news = f"in `{name}`, after step {self.steps:,}", News()
        raised: list[WorkerError] = []
        while not raised and (todo := {index: call for index, call in calls.items() if index not in news.results}):
            replies, failures = self._pool.ask("apply", todo, doing)
            raised = [error for worker, error in failures.items() if worker.usable]
            self._absorb((replies, {worker: error for worker, error in failures.items() if not worker.usable}), news)
            self._reset({}, doing, News())
        return news.results, raised

    def _replace(self, doing: str, news: News) -> list[int]:
        """Finishes the step for the envs that change workers. Returns those whose episode is cut."""
        moving, self._moving = self._moving, set()
        self._move(moving, doing)
        self._reset({index: {} for index in self._lost}, doing, news)
        next_step = self._settings.mode is AutoresetMode.NEXT_STEP
        # An env that was only due for its reset has lost nothing.
        resting = {index for index in moving | self._lost if next_step and self.ended[index]}
        cut, self._lost = sorted(self._lost - resting), set()
        self._block.set_outcome(list(resting), truncated=False)
        self._block.set_outcome(cut, truncated=True)
        for index in cut:
            news.rewards.pop(index, None)
            if self._settings.mode is AutoresetMode.SAME_STEP:
                news.finals[index] = self._block.observations.saved(index), {RESTARTED: True}
                news.infos.setdefault(index, {})[RESTARTED] = True
            else:
                self._block.observations.restore([index])
                news.infos[index] = {RESTARTED: True}
        return cut

    def _reset(self, requests: Mapping[int, dict[str, Any]], doing: str, news: News) -> None:
        """Resets these envs. Those without a worker are made and reset too, until none is left."""
        todo, new = set(requests), set[int]()
        while todo or self._pool.vacant:
            if self._pool.vacant:
                todo, new = todo | self._pool.vacant, new | self._pool.vacant
                self._survive(self._pool.fill(f"in its constructor, after step {self.steps:,}")[1])
                continue
            pickled = {}
            for index in todo:
                request = self._restarts.seeded(index, requests.get(index, {}), index in new)
                pickled[index] = pickling.dumps(request, to_trainer=False)
                news.infos.pop(index, None)
            self._absorb(self._pool.ask("reset", pickled, doing), news)
            todo = set()

    def _in_full_workers(self) -> set[int]:
        return {index for worker in self._pool.workers if worker.full for index in worker.envs}

    def _move(self, envs: set[int], doing: str) -> None:
        if envs := envs - self._pool.vacant:
            self._survive(self._pool.evict(envs, doing))

    def _absorb(self, answers: Answers, news: News) -> None:
        replies, failures = answers
        for reply in replies:
            for pickled in reply.get("pickles", ()):
                self._unpacker.unpack(pickled)
            for index, (observation, info) in reply.get("finals", {}).items():
                news.finals[index] = pickle.loads(observation), info
            news.infos.update(reply.get("infos", ()))
            news.rewards.update(reply.get("rewards", ()))
            news.results.update(reply.get("results", ()))
            self._block.observations.loose.update(reply.get("loose", ()))
        if failures:
            self._survive(failures)

    def _survive(self, failures: Failures) -> None:
        for worker, error in failures.items():
            if not self._settings.restarts:
                raise error
            self._restarts.allow(worker, error)
            self._lost.update(worker.envs)
        self._pool.discard(failures)
