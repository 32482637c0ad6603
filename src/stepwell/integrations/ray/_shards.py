"""A process's line to the shards: calls, what the replies tell, and which shards are down.

Ray restarts a dead shard, and sends its unanswered calls again. So a call waits for as long as its shard is away, and
all that is left to do here is to stop waiting.
"""

import collections
import concurrent.futures
import functools
import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import ray
from ray.exceptions import ActorDiedError, ActorUnschedulableError, RayError, RayTaskError

from stepwell._errors import StepwellError, UsageError, warn
from stepwell.integrations.ray import _placement
from stepwell.integrations.ray._messages import Reply
from stepwell.integrations.ray._placement import Place

POLL = 0.05


class Unavailable(StepwellError, ConnectionError):
    """Shards that a call can't do without are down."""


class Shards:
    """Any thread may use it."""

    def __init__(self, where: str, actors: list[Any], places: list[Place], timeout: float) -> None:
        self.where, self.actors, self.places, self.timeout = where, actors, places, timeout
        self.top_priority, self.next_ids = 0.0, [0] * len(actors)
        self.comebacks = 0
        # For each shard that is down, a call that it will answer when it is back.
        self._down: dict[int, concurrent.futures.Future[Any]] = {}
        self._news: collections.deque[str] = collections.deque(maxlen=64)
        self._lock = threading.RLock()
        self._session = _session()

    def __len__(self) -> int:
        return len(self.actors)

    @functools.cached_property
    def nearby(self) -> list[int]:
        return _placement.nearby(self.places)

    def is_connected(self) -> bool:
        """To be asked before each use of Ray, which would otherwise start a new cluster."""
        return ray.is_initialized() and self._session == _session()

    def require_connection(self) -> None:
        if not self.is_connected():
            raise UsageError(f"{self.where} belongs to a Ray session that has ended, or to the parent of this fork.")

    def send(self, shard: int, call: str, *arguments: Any) -> Any:
        self.require_connection()
        return self.actors[shard].serve.remote(call, self.top_priority, *arguments)

    def read(self, shard: int, reply: Reply) -> Any:
        self.note_priority(reply.top_priority)
        with self._lock:
            self.next_ids[shard] = max(self.next_ids[shard], reply.next_id)
        self._news.extend(f"{self.name(shard)}: {message}" for message in reply.warnings)
        return reply.value

    def note_priority(self, priority: float) -> float:
        """Every call and reply passes on the largest, so that a new step gets the whole table's."""
        with self._lock:
            self.top_priority = max(self.top_priority, float(priority))
            return self.top_priority

    def ask(self, call: str, arguments: Mapping[int, tuple[Any, ...]], timeout: float | None = None) -> dict[int, Any]:
        """Asks these shards at once, and returns the answers of those that are up."""
        timeout = timeout or self.timeout
        refs = {shard: self.send(shard, call, *own) for shard, own in arguments.items() if not self.is_down(shard)}
        ready = set(ray.wait(list(refs.values()), num_returns=len(refs), timeout=timeout)[0]) if refs else set()
        answers = {}
        for shard, ref in refs.items():
            if ref not in ready:
                self.give_up(shard, f"it hasn't answered for {timeout:g} s")
                continue
            try:
                answers[shard] = self.read(shard, ray.get(ref, timeout=timeout))
            except RayError as error:
                if refusal := self.explain(shard, error):
                    raise refusal from None
        self.report()
        return answers

    def ask_all(self, call: str, *arguments: Any) -> dict[int, Any]:
        return self.insist(call, lambda live: dict.fromkeys(live, arguments))

    def insist(self, call: str, arguments: Callable[[list[int]], Mapping[int, tuple[Any, ...]]]) -> dict[int, Any]:
        """Gets at least one answer. `arguments` says whom to ask what, given the shards that are up."""
        for _ in range(2):
            if answers := self.ask(call, arguments(self.live())):
                return answers
        raise Unavailable(
            f"{self.where}: no shard has answered in {self.timeout:g} s. If they are up, raise `timeout`."
        )

    def explain(self, shard: int, error: BaseException) -> BaseException | None:
        """The shard's own error, or None if it is down."""
        if isinstance(error, RayTaskError):
            return error.cause if isinstance(error.cause, StepwellError) else error
        self.give_up(shard, f"Ray says: {' '.join(str(error).split()):.300}")
        return None

    def give_up(self, shard: int, why: str) -> None:
        if shard not in self._down:
            ping = self.send(shard, "length").future()
            if self._down.setdefault(shard, ping) is ping:
                self._news.append(f"{self.name(shard)} is down, and is left out until it is back; {why}.")

    def is_down(self, shard: int) -> bool:
        if (ping := self._down.get(shard)) is None:
            return False
        if not ping.done() or self.is_lost(shard):
            return True
        with self._lock:
            self.comebacks += self._down.pop(shard, None) is not None
        return False

    def is_lost(self, shard: int) -> bool:
        """Whether Ray will never restart it."""
        ping = self._down.get(shard)
        return bool(ping and ping.done() and isinstance(ping.exception(), ActorDiedError | ActorUnschedulableError))

    def down(self) -> list[int]:
        return [shard for shard in list(self._down) if self.is_down(shard)]

    def live(self) -> list[int]:
        """At least one shard: it waits for one if all are down."""
        deadline = time.monotonic() + self.timeout
        while not (live := [shard for shard in range(len(self)) if not self.is_down(shard)]):
            if time.monotonic() > deadline or all(map(self.is_lost, range(len(self)))):
                self.report()
                raise Unavailable(f"{self.where}: all of its shards are down, or the table was closed by its creator.")
            time.sleep(POLL)
        return live

    def report(self) -> None:
        """Warns on the caller's thread of what any thread has heard."""
        while self._news:
            with self._lock:
                news = [self._news.popleft() for _ in range(len(self._news))]
            for message in news:
                warn(message)

    def name(self, shard: int) -> str:
        return f"{self.where}, shard {shard} on {self.places[shard].address}"


def _session() -> tuple[int, str, str]:
    context = ray.get_runtime_context()
    return os.getpid(), context.get_node_id(), context.get_job_id()
