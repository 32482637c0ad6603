"""The steps of a buffer, with its windows and its online queue."""

import collections
import os
from collections.abc import Iterable, Mapping

import numpy as np

from stepwell._errors import FieldError
from stepwell._schema.convert import Array
from stepwell._slots.ring import Ring
from stepwell._tables.table_handle import Key
from stepwell.integrations.dreamerv3._steps import Steps
from stepwell.integrations.dreamerv3._windows import Windows

# A `stepid` is its table's random token, and then the step's id.
TOKEN_BYTES, STEPID_BYTES = 12, 20


class Contents:
    """The windows follow from the table, and are found again whenever it isn't as this process left it.

    The caller has the ring's lock.
    """

    def __init__(self, ring: Ring, length: int, capacity: int | None) -> None:
        self.ring, self.steps = ring, Steps(ring)
        self.queue: collections.deque[int] = collections.deque()  # the last ids of fresh windows
        self.inserted = 0
        self._length, self._capacity = length, capacity
        self._token = np.frombuffer(bytes.fromhex(ring.notes["token"]), np.uint8)
        self._span: tuple[int, int] | None = None
        self._windows, self._pid = Windows(length, capacity), os.getpid()

    @property
    def windows(self) -> Windows:
        if (span := self.ring.handle.span()) != self._span:
            self._windows = Windows.of_table(self.ring.table, self._length, self._capacity)
            self.inserted, self._span = max(self.inserted, self._windows.count), span
        return self._windows

    def add(self, step: Mapping[str, Array], stream: Key, online: bool) -> bool:
        """Returns whether that completes a window."""
        windows = self._windows_to_add_to()
        if stream not in windows.workers:
            self.ring.handle.end(stream, cut=True)
        id = self.steps.add(step, stream)
        if completes := windows.follow(stream, id):
            self.inserted += 1
            # As in DreamerV3, fresh windows start at a worker's second step.
            if online and (windows.workers[stream].added - 1) % self._length == 0:
                self.queue.append(id)
                self._drop_evicted_from_queue()
        self._span = self.ring.handle.span()
        return completes

    def end(self, streams: Iterable[Key]) -> None:
        for stream in streams:
            self.windows.workers.pop(stream, None)
            self.ring.handle.end(stream, cut=True)

    def sample(self, count: int, rng: np.random.Generator, takes_fresh: bool) -> dict[str, Array]:
        windows = self.windows
        self._drop_evicted_from_queue()
        lasts = [self.queue.popleft() for _ in range(min(count, len(self.queue)) if takes_fresh else 0)]
        lasts += windows.draw(rng, count - len(lasts), self.inserted)
        batch = self.steps.read(self.ring.table.shift(np.array(lasts), 1 - self._length), length=self._length)
        ids = batch["stepid"]
        batch["stepid"] = stepids = np.empty((*ids.shape, STEPID_BYTES), np.uint8)
        stepids[..., :TOKEN_BYTES], stepids[..., TOKEN_BYTES:] = (
            self._token,
            ids[..., None].astype(">i8").view(np.uint8),
        )
        return batch

    def update(self, stepids: Array, values: Mapping[str, Array]) -> None:
        """Writes each row of values from its first step on, unless that is gone or another buffer's."""
        if stepids.dtype != np.uint8 or stepids.ndim != 3 or stepids.shape[2] != STEPID_BYTES:
            raise FieldError(f"key 'stepid': expected uint8 [B, T, 20], got {stepids.dtype} {stepids.shape}.")
        if not (values and stepids.size and self.steps.forms):
            return
        lengths = next(iter(values.values())).shape[1:2] or stepids.shape[1:2]
        values = self.steps.checked(values, (len(stepids), *lengths))
        table, firsts = self.ring.writable, stepids[:, 0, TOKEN_BYTES:].copy().view(">i8").astype(np.int64)
        is_ours = (stepids[:, 0, :TOKEN_BYTES] == self._token).all(1, keepdims=True)
        is_live = is_ours & (table.ids.start <= firsts) & (firsts < table.ids.stop)
        if is_live.any():
            ids = table.shift(np.where(is_live, firsts, -1), np.arange(*lengths))
            # Past a worker's newest step, a shift repeats that one.
            ids[:, 1:][ids[:, 1:] == ids[:, :-1]] = -1
            self.steps.write(ids, values)

    def _windows_to_add_to(self) -> Windows:
        table, windows = self.ring.writable, self.windows
        if self._pid != os.getpid():
            # Streams don't go on in a forked child.
            windows.workers, self._pid = {}, os.getpid()
        if (next_id := table.ids.stop) % windows.block == 0:
            table.discard(before=windows.oldest_needed(next_id))
            self._span = self.ring.handle.span()
        return windows

    def _drop_evicted_from_queue(self) -> None:
        windows = self._windows
        while self.queue and (not windows or self.queue[0] < windows.last_id(len(windows) - 1)):
            self.queue.popleft()
