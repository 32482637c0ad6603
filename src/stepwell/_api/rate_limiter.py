"""Holds actors and learners to a ratio."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from typing import Protocol, runtime_checkable

from stepwell._errors import Timeout, UsageError
from stepwell._schema import arguments

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.0002, 0.01
_MAX_RATIO = 1e9


@runtime_checkable
class Limitable(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def capacity(self) -> int | None: ...

    def __len__(self) -> int: ...

    def _added_and_length(self) -> tuple[int, int]:
        """How many steps it has ever been given, and how many it has."""

    def _add_to_tally(self, name: bytes, count: int, limit: int, start: int) -> int:
        """Adds `count` to the shared tally unless that is above `limit`, and returns what it was before."""


class RateLimiter:
    """Holds actors and learners, in any processes, to a ratio of rows drawn to steps added.

    Actors call `wait_to_add` before they add, and learners call `wait_to_sample` before they draw. Until the table has
    `min_steps`, learners wait and actors don't. Each step that is added after that, and after the limiter was made,
    earns the learners `samples_per_add` rows. Either side waits if it would get more than `slack` rows ahead. The side
    that is behind never waits, so the two can't block each other. No wait holds the store's lock.

    Make one limiter and pass it to the other processes: the count lies in the store, and a limiter's pickled copies
    share it. A table keeps the counts of its 64 most recently used limiters, and an older limiter starts again from an
    even balance.

    Args:
        table: A `Table` or a `ShardedTable`.
        samples_per_add: How many rows may be drawn for each step that is added. It may be a fraction.
        min_steps: How many steps the table must have before learners may draw.
        slack: How many rows the learners may be ahead or behind. The default is the rows that 64 steps earn, and at
            least 1,024.

    Raises:
        ValueError: `table` is something else, such as a view, `samples_per_add` isn't above 0, `min_steps` is more than
            the table's capacity, or `slack` is negative.

    Examples:
        >>> import stepwell
        >>> table = stepwell.open(seed=0).table("replay")
        >>> limiter = stepwell.RateLimiter(table, samples_per_add=8)
        >>> limiter.wait_to_add()  # in each actor
        >>> id = table.add({"reward": 1})
        >>> limiter.wait_to_sample(32, timeout=60)  # in the learner
        >>> batch = table.sample(32)
    """

    def __init__(self, table: Limitable, samples_per_add: float, *, min_steps: int = 1, slack: float | None = None):
        if not isinstance(table, Limitable):
            raise UsageError(f"a rate limiter needs a table, got {table!r:.60}.")
        self._table, self._ratio = table, arguments.real(samples_per_add, "samples_per_add", _MAX_RATIO)
        if not self._ratio:
            raise UsageError("samples_per_add: expected a number above 0, got 0.")
        self._min_steps = arguments.whole(min_steps, "min_steps", 0, table.capacity or 2**62)
        self._slack = max(1024, 64 * self._ratio) if slack is None else arguments.real(slack, "slack", 1e18)
        added, length = table._added_and_length()  # noqa: SLF001
        self._earns_from = added + max(0, self._min_steps - length)
        self._tally = os.urandom(8)
        self._drawn(earned=0)

    def __repr__(self) -> str:
        return f"<stepwell.RateLimiter of table {self._table.name!r}: {self._ratio:g} samples for each step>"

    def wait_to_add(self, count: int = 1, *, timeout: float | None = None) -> None:
        """Waits until the learners have drawn enough for more steps to be added.

        It reserves nothing, so each actor can overshoot by the steps of one such call.

        Args:
            count: How many steps the caller is about to add.
            timeout: The most seconds to wait. The default waits without end.

        Raises:
            TimeoutError: The learners are still behind after `timeout`. The message says by how much.
            ValueError: `count` or `timeout` is negative.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("replay")
            >>> limiter = stepwell.RateLimiter(table, samples_per_add=8, min_steps=0, slack=16)
            >>> limiter.wait_to_add(2)
            >>> ids = table.extend({"reward": [1, 1]})
            >>> try:
            ...     limiter.wait_to_add(timeout=0.01)
            ... except TimeoutError:
            ...     print("The learners must draw first.")
            The learners must draw first.
        """
        count = arguments.whole(count, "count", 0)

        def why_not() -> str | None:
            earned, length = self._earned_and_length()
            owed = earned - (drawn := self._drawn(earned))
            if length < self._min_steps or owed <= 0 or owed + count * self._ratio <= self._slack:
                return None
            return (
                f"the learners are behind: they have drawn {drawn:,} of the {earned:,} rows that the steps have earned"
            )

        self._wait(why_not, timeout, f"add {count:,} steps")

    def wait_to_sample(self, count: int, *, timeout: float | None = None) -> None:
        """Waits until the actors have added enough for more rows to be drawn, and counts those rows as drawn.

        Args:
            count: How many rows the caller is about to draw.
            timeout: The most seconds to wait. The default waits without end.

        Raises:
            TimeoutError: The actors are still behind after `timeout`. The message says by how much, and the rows aren't
                counted.
            ValueError: `count` or `timeout` is negative.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("replay")
            >>> limiter = stepwell.RateLimiter(table, samples_per_add=8, min_steps=2)
            >>> try:
            ...     limiter.wait_to_sample(32, timeout=0.01)
            ... except TimeoutError as error:
            ...     print(str(error).partition(", but ")[2])
            the actors are behind: the table has 0 steps, and min_steps is 2.
            >>> ids = table.extend({"reward": [1, 1]})
            >>> limiter.wait_to_sample(32, timeout=0.01)
        """
        count = arguments.whole(count, "count", 0, 2**40)

        def why_not() -> str | None:
            earned, length = self._earned_and_length()
            if length < self._min_steps:
                return f"the actors are behind: the table has {length:,} steps, and min_steps is {self._min_steps:,}"
            # While any row is owed the learners may go on, and otherwise the actors may.
            limit = max(math.floor(earned + self._slack) - count, earned - 1)
            if (drawn := self._table._add_to_tally(self._tally, count, limit, earned)) <= limit:  # noqa: SLF001
                return None
            return f"the actors are behind: their steps have earned {earned:,} rows, and {drawn:,} have been drawn"

        self._wait(why_not, timeout, f"sample {count:,} rows")

    def _earned_and_length(self) -> tuple[int, int]:
        added, length = self._table._added_and_length()  # noqa: SLF001
        return min(2**62, math.floor(max(0, added - self._earns_from) * self._ratio)), length

    def _drawn(self, earned: int) -> int:
        return self._table._add_to_tally(self._tally, 0, 0, earned)  # noqa: SLF001

    def _wait(self, why_not: Callable[[], str | None], timeout: float | None, wish: str) -> None:
        seconds = math.inf if timeout is None else arguments.real(timeout, "timeout", math.inf)
        deadline, pause = time.monotonic() + seconds, _SHORTEST_PAUSE
        while reason := why_not():
            if (left := deadline - time.monotonic()) <= 0:
                raise Timeout(f"table {self._table.name!r}: waited {seconds:g} s to {wish}, but {reason}.")
            time.sleep(min(pause, left))
            pause = min(2 * pause, _LONGEST_PAUSE)
