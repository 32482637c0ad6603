"""The count and the cap of restarts, and the seeds of the envs that they make."""

from collections import Counter
from typing import Any

import numpy as np

from stepwell._collect.workers.failures import WorkerError, show_envs
from stepwell._collect.workers.worker import Worker
from stepwell._errors import warn
from stepwell._schema.convert import Array

MAX_IN_A_ROW = 5
ENOUGH_STEPS = 100
_ALWAYS_WARNED = 8


class Restarts:
    """The cap is on failures with no progress between them, so that a flaky simulator can run for a month."""

    def __init__(self, count: int) -> None:
        self._failures = 0
        self._in_a_row: Counter[int] = Counter()
        self._progress = np.zeros(count, np.int64)
        self._seeds: list[int | None] = [None] * count
        self._lives = [0] * count

    def note_step(self, ended: Array, cut: list[int]) -> None:
        self._progress += np.where(ended, ENOUGH_STEPS, 1)
        if cut:
            self._progress[cut] = 0

    def allow(self, worker: Worker, error: WorkerError) -> None:
        """Warns of the restart, or raises."""
        progressed = (self._progress[worker.envs] >= ENOUGH_STEPS).any()
        self._progress[worker.envs] = 0
        self._in_a_row[worker.group] = 1 if progressed else self._in_a_row[worker.group] + 1
        if self._in_a_row[worker.group] > MAX_IN_A_ROW:
            del self._in_a_row[worker.group]
            error.args = (
                f"gave up after {MAX_IN_A_ROW} restarts in a row, none of which finished an episode "
                f"or {ENOUGH_STEPS} steps: {error}",
            )
            raise error
        self._failures += 1
        # Python keeps the text of each warning that it has shown, so they must grow rare.
        if self._failures <= _ALWAYS_WARNED or self._failures.bit_count() == 1:
            warn(f"restarting {show_envs(worker.envs)} after failure {self._failures:,}: {error}")

    def seeded(self, index: int, request: dict[str, Any], replaced: bool) -> dict[str, Any]:
        """The arguments of a reset. A new env gets a seed of its own, so that it replays no earlier episode."""
        if request.get("seed") is not None:
            self._seeds[index], self._lives[index] = request["seed"], 0
        elif replaced:
            self._lives[index] += 1
            sequence = np.random.SeedSequence(self._seeds[index], spawn_key=(index, self._lives[index]))
            return request | {"seed": int(sequence.generate_state(1)[0] >> 1)}
        return request
