"""Which windows a buffer holds. As in DreamerV3, they are the last `capacity` to have got their last step."""

import bisect
import collections
from dataclasses import dataclass, field

import numpy as np

from stepwell._api.table import Table
from stepwell._schema import pieces
from stepwell._schema.convert import Array
from stepwell._tables.table_handle import Key

# Steps are let go so many times in each turn of the buffer.
_BLOCKS = 128
_LEAST_PATIENCE = 1024


@dataclass
class _Worker:
    added: int = 0
    waiting: collections.deque[int] = field(default_factory=collections.deque)  # steps that start no window yet


class Windows:
    """Windows are numbered as they are completed, and known by the id of their last step.

    Each step but a worker's first `length - 1` completes one. So numbers and ids rise together in long *runs*, and
    nothing has to be kept for each window.
    """

    def __init__(self, length: int, capacity: int | None) -> None:
        self._length, self._capacity = length, capacity or 2**62
        self.block = max(16, self._capacity // _BLOCKS)
        self.count = 0  # the evicted ones included
        self.workers: dict[Key, _Worker] = {}
        self._run_numbers: list[int] = []  # of each run's first window
        self._run_offsets: list[int] = []  # a window's last id, minus its number
        self._oldest_steps: dict[int, int] = {}  # for each block of windows

    @classmethod
    def of_table(cls, table: Table, length: int, capacity: int | None) -> "Windows":
        windows = cls(length, capacity)
        for ids in pieces.of_range(table.ids, 4096):
            firsts = table.shift(ids, 1 - length)
            # A shift stops at the stream's oldest step.
            whole = firsts != table.shift(ids, 2 - length) if length > 1 else slice(None)
            for first, last in zip(firsts[whole].tolist(), ids[whole].tolist(), strict=True):
                windows._insert(first, last)
        return windows

    def __len__(self) -> int:
        return min(self.count, self._capacity)

    def follow(self, stream: Key, id: int) -> bool:
        """Takes note of a new step. Returns whether it completes a window."""
        worker = self.workers.get(stream) or self.workers.setdefault(stream, _Worker())
        worker.added += 1
        worker.waiting.append(id)
        if completes := len(worker.waiting) == self._length:
            self._insert(worker.waiting.popleft(), id)
        return completes

    def last_id(self, age: int) -> int:
        """Of the window that has so many newer ones."""
        number = self.count - 1 - age
        return number + self._run_offsets[bisect.bisect(self._run_numbers, number) - 1]

    def draw(self, rng: np.random.Generator, count: int, inserted: int) -> list[int]:
        """The last ids of uniformly drawn windows, which are those that DreamerV3 draws after `inserted` windows.

        Its list of keys ends with the newest, and the others take the places before that in turns.
        """
        size = len(self)
        places: Array = rng.integers(0, size, count)
        ages = np.where(places == size - 1, 0, 1 + (inserted - 2 - places) % max(1, size - 1))
        return [self.last_id(age) for age in ages.tolist()]

    def oldest_needed(self, next_id: int) -> int:
        """No window needs the steps before this id.

        A worker that has stalled for longer than the buffer reaches back is forgotten, or it would keep every step.
        """
        patience = self._capacity + max(_LEAST_PATIENCE, 2 * len(self.workers) * self._length)
        for stream, worker in list(self.workers.items()):
            if worker.waiting and worker.waiting[0] < next_id - patience:
                del self.workers[stream]
        oldest = self.count - len(self)
        self._oldest_steps = {block: id for block, id in self._oldest_steps.items() if block >= oldest // self.block}
        ended = max(0, bisect.bisect(self._run_numbers, oldest) - 1)
        del self._run_numbers[:ended], self._run_offsets[:ended]
        waiting = [worker.waiting[0] for worker in self.workers.values() if worker.waiting]
        return min([next_id, *waiting, *self._oldest_steps.values()])

    def _insert(self, first: int, last: int) -> None:
        if not self._run_offsets or self._run_offsets[-1] != last - self.count:
            self._run_numbers.append(self.count)
            self._run_offsets.append(last - self.count)
        block = self.count // self.block
        if first < self._oldest_steps.get(block, last + 1):
            self._oldest_steps[block] = first
        self.count += 1
