"""Holds a process's writes until their shards have acknowledged them, and sends them from a thread."""

import atexit
import collections
import concurrent.futures
import contextlib
import queue
import threading
import time
import uuid
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell._errors import StepwellError, UsageError
from stepwell._schema import schema
from stepwell._schema.convert import Array
from stepwell.integrations.ray._messages import CUT, LEASE, Write
from stepwell.integrations.ray._pending import Acknowledgement, Contents, PendingWrite
from stepwell.integrations.ray._shards import POLL, Shards, Unavailable
from stepwell.integrations.ray._wire import Packer

# Seconds that a write waits to be filled; and that one waits after its shard has refused it.
_LINGER, _RETRY = 0.05, 0.5
# A shard's writes: one on its way, one ready and one being filled.
_MAX_WRITES = 3


class _Lane:
    """The way to one shard. Only its first write is ever on its way, so they arrive in order."""

    def __init__(self, shard: int) -> None:
        self.shard, self.number = shard, 0
        self.writes: collections.deque[PendingWrite] = collections.deque()
        self.streams: set[int] = set()  # that the shard has open, or will have
        self.reply: concurrent.futures.Future[Any] | None = None
        self.sent = time.monotonic()
        self.has_failed = False  # its first write's last attempt
        self.error: BaseException | None = None  # of that attempt, if it was the shard's own

    def takes_rows(self) -> bool:
        return bool(self.writes) and self.writes[-1].is_open and not self.writes[-1].is_full


class Outbox:
    """`limit` is the size of a write."""

    def __init__(self, shards: Shards, fields: schema.Fields, limit: int) -> None:
        self._shards, self._fields, self._limit = shards, fields, limit
        self._writer, self._text, self._packer = uuid.uuid4().hex, schema.to_text(fields), Packer()
        self._lanes: dict[int, _Lane] = {}
        self._changed = threading.Condition()
        # Ray's threads and finalizers wake the sender, and must never wait for a lock.
        self._wake: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._filling = self._leaving = False
        self._failure: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="stepwell-outbox", daemon=True)
        self._thread.start()
        _outboxes.add(self)

    def put(
        self, shard: int, streams: int | list[int], columns: Sequence[Any], priorities: Array | None, rows: Any
    ) -> tuple[Any, Acknowledgement, int] | None:
        """Waits for room, and takes the first of `rows`. Returns those and their place; None if the shard is down."""
        with self._changed:
            lane = self._lane(shard)
            while len(lane.writes) + (not lane.takes_rows()) > _MAX_WRITES:
                self.check()
                if self._shards.is_down(shard):
                    return None
                self._changed.wait(POLL)
            pending = self._open_write(lane, for_rows=True)
            lane.streams.update(streams if isinstance(streams, list) else [streams])
            try:
                self._filling, start = True, len(pending)
                taken = pending.put(streams, columns, priorities, rows)
            finally:
                self._filling = False
            if pending.is_full:
                self._wake.put(None)
            return rows[:taken], pending.ack, start

    def end(self, shard: int, kind: int, stream: int) -> None:
        with self._changed:
            pending = self._open_write(lane := self._lane(shard), for_rows=False)
            pending.operations.append((kind, stream, len(pending)))
            if kind == CUT:
                lane.streams.discard(stream)

    def check(self) -> None:
        """Raises what a shard has refused steps with. They are kept, and offered again."""
        for error in (self._failure, *(lane.error for lane in list(self._lanes.values()))):
            if error:
                raise error.with_traceback(None)

    def settle(self, acks: list[Acknowledgement] | None = None, strict: bool = True) -> None:
        """Waits for these writes, or all so far. Unless `strict`, it passes over shards that can't take them."""
        with self._changed:
            if acks is None:
                acks = [lane.writes[-1].ack for lane in self._lanes.values() if lane.writes]
            for shard in {ack.shard for ack in acks if ack.ids is None}:
                self._lane(shard).writes[-1].is_open = False
                self._wake.put(None)
            while any(ack.ids is None and not self._is_stuck(self._lanes[ack.shard]) for ack in acks):
                self._shards.require_connection()
                self._changed.wait(POLL)
            self._shards.report()
            for shard in sorted({ack.shard for ack in acks if ack.ids is None} if strict else ()):
                if error := self._failure or self._lanes[shard].error:
                    raise error.with_traceback(None)
                if count := sum(map(len, self._lanes[shard].writes)):
                    raise Unavailable(
                        f"{self._shards.name(shard)} is down, and hasn't acknowledged {count:,} steps. "
                        "This process keeps them until it is back."
                    )

    def leave(self) -> None:
        """Has the thread deliver what is left, cut the streams, and end. A finalizer may call it."""
        self._leaving = True
        self._wake.put(None)

    def is_connected(self) -> bool:
        return self._shards.is_connected()

    def cut_all(self) -> None:
        with self._changed:
            for lane in self._lanes.values():
                for stream in list(lane.streams):
                    self.end(lane.shard, CUT, stream)

    def _lane(self, shard: int) -> _Lane:
        if self._filling:
            raise UsageError(
                f"{self._shards.where} was called from a signal handler, in the middle of a write. "
                "Set a flag, and make the call from your loop."
            )
        return self._lanes[shard] if shard in self._lanes else self._lanes.setdefault(shard, _Lane(shard))

    def _open_write(self, lane: _Lane, for_rows: bool) -> PendingWrite:
        if not lane.writes or not lane.writes[-1].is_open or (for_rows and lane.writes[-1].is_full):
            lane.writes.append(PendingWrite(lane.shard, self._fields, self._limit, time.monotonic()))
            self._wake.put(None)
        return lane.writes[-1]

    def _is_stuck(self, lane: _Lane) -> bool:
        return bool(self._failure or lane.error) or self._shards.is_down(lane.shard)

    def _run(self) -> None:
        try:
            while self._shards.is_connected():
                if self._leaving:
                    self.cut_all()
                    if all(self._is_over(lane) for lane in self._lanes.values()):
                        return
                pause = min((self._tend(lane) for lane in list(self._lanes.values())), default=1)
                with contextlib.suppress(queue.Empty):
                    self._wake.get(timeout=pause)
                    while True:
                        self._wake.get_nowait()
        except BaseException as error:
            self._failure = error

    def _is_over(self, lane: _Lane) -> bool:
        return not lane.writes or bool(lane.error) or self._shards.is_lost(lane.shard)

    def _tend(self, lane: _Lane) -> float:
        """Returns the seconds until the lane next needs looking after."""
        now, shards = time.monotonic(), self._shards
        if lane.reply and lane.reply.done():
            self._receive(lane, lane.reply)
        if not lane.reply:
            return self._send(lane, now)
        if shards.is_down(lane.shard):
            lane.sent = now
        elif now - lane.sent > shards.timeout:
            shards.give_up(lane.shard, f"it hasn't answered for {shards.timeout:g} s")
        # The next write is packed while the shard works on this one.
        if len(lane.writes) > 1 and lane.writes[1].is_full:
            self._pack(lane.writes[1])
        return min(_RETRY, shards.timeout / 4)

    def _send(self, lane: _Lane, now: float) -> float:
        with self._changed:
            if not lane.writes and lane.streams and now - lane.sent > LEASE / 8:
                self._open_write(lane, for_rows=False)
            if not lane.writes or self._shards.is_lost(lane.shard):
                return 1
            pending = lane.writes[0]
            due = pending.born + _LINGER if pending.is_open and not pending.is_full else now
            if (due := lane.sent + _RETRY if lane.has_failed else due) > now:
                return due - now
        contents = self._pack(pending)
        message = Write(self._writer, lane.number, self._text, pending.operations, *contents)
        reply = lane.reply = self._shards.send(lane.shard, "write", message).future()
        lane.sent = time.monotonic()
        reply.add_done_callback(self._wake.put)
        return 0

    def _pack(self, pending: PendingWrite) -> Contents:
        with self._changed:
            pending.is_open = False
        return pending.contents(self._packer)

    def _receive(self, lane: _Lane, reply: concurrent.futures.Future[Any]) -> None:
        failure = reply.exception()
        error = failure and self._shards.explain(lane.shard, failure)
        with self._changed:
            lane.reply, lane.has_failed, lane.error = None, bool(failure), error
            if not failure:
                ids = np.concatenate([np.arange(*span) for span in self._shards.read(lane.shard, reply.result())])
                lane.writes.popleft().ack.ids = ids * len(self._shards) + lane.shard
                lane.number += 1
            self._changed.notify_all()


_outboxes: weakref.WeakSet[Outbox] = weakref.WeakSet()


# Ray's own hook was registered when Ray was imported, so it runs after this one.
@atexit.register
def _deliver_the_rest() -> None:
    for outbox in list(_outboxes):
        if outbox.is_connected():
            with contextlib.suppress(StepwellError):
                outbox.cut_all()
                outbox.settle(strict=False)
