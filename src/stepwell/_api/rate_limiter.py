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
        """As `tallies.add_within`."""


class RateLimiter:
    """Holds the rows that learners draw from a table to a multiple of the steps that actors add, in any processes.

    Both count from now. Its pickled copies share the count, which is kept in the store.

    Args:
        table: A `Table` or a `ShardedTable`.
        samples_per_add: The rows that each added step earns, once the table has `min_steps`.
        min_steps: Until the table has this many, actors never wait, and learners do.
        slack: How many rows the learners may be ahead or behind. By default those of 64 steps, and at least 1,024.

    Example:
        >>> import stepwell
        >>> with stepwell.open() as store:
        ...     table = store.table("replay")
        ...     limiter = stepwell.RateLimiter(table, samples_per_add=8)
        ...     limiter.wait_to_add()
        ...     _ = table.add({"reward": 1})
        ...     limiter.wait_to_sample(32, timeout=10)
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
        """Waits until the learners are far enough on for `count` more steps, or raises `TimeoutError`."""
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
        """Waits until the actors are far enough on for `count` more rows, and counts those as drawn."""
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
