"""One pass over some steps, in batches."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from stepwell._api.handles import HasHandle, handle_of
from stepwell._errors import NotEnoughData, UsageError
from stepwell._pickles import pickled_as
from stepwell._read.batch import Batch
from stepwell._read.request import Offsets, Seed, Wanted
from stepwell._read.rng import seeded
from stepwell._read.shuffling import Shuffle
from stepwell._read.subsets import FixedSteps
from stepwell._schema import arguments
from stepwell._schema.convert import Array
from stepwell._tables.table_handle import TableHandle

# The order is worked out for about this many steps at a time.
_AT_ONCE = 4096


@pickled_as("EpochPlan")
class Plan(NamedTuple):
    batch_size: int
    seed: Seed | None
    shuffle: bool
    start: int
    rank: int
    ranks: int
    offsets: Offsets | None
    fields: Wanted


def clean_shard(shard: Any) -> tuple[int, int]:
    if isinstance(shard, str) or not np.iterable(shard) or len(parts := list(shard)) != 2:
        raise UsageError(f"shard: expected (rank, count), such as (0, 4), got {shard!r:.60}.")
    count = arguments.whole(parts[1], "shard's count", 1)
    return arguments.whole(parts[0], "shard's rank", 0, count - 1), count


@pickled_as("Epoch")
class Epoch:
    """The batches of `epoch`. Each iteration is a whole pass, over the steps that there were when it was made."""

    def __init__(self, table: HasHandle[TableHandle], steps: FixedSteps, plan: Plan) -> None:
        self._table, self._steps, self._plan = table, steps, plan
        if plan.shuffle and plan.seed is None and (plan.start or plan.ranks > 1):
            raise UsageError("`start` and `shard` need a `seed`, since each call must shuffle in the same way.")
        self._first = len(steps) * plan.rank // plan.ranks
        self._count = len(steps) * (plan.rank + 1) // plan.ranks - self._first
        self._batches = -(-len(steps) // (plan.ranks * plan.batch_size))
        where = handle_of(table).where
        if len(steps) // plan.ranks < self._batches:
            raise NotEnoughData(
                f"{where}: {len(steps):,} steps can't give each of {plan.ranks:,} ranks the same number of batches of "
                f"up to {plan.batch_size:,}, with none empty. Use fewer ranks, or larger batches."
            )
        if plan.start > self._batches:
            raise UsageError(f"{where}: start={plan.start:,} is past the epoch's {self._batches:,} batches.")
        # Wrong names are refused now.
        handle_of(table).get(np.empty(0, np.int64), None, plan.fields, plan.offsets)

    def __len__(self) -> int:
        return self._batches - self._plan.start

    def __repr__(self) -> str:
        return f"<an epoch of {len(self):,} batches of {handle_of(self._table).where}>"

    def __iter__(self) -> Iterator[Batch]:
        handle, plan = handle_of(self._table), self._plan
        generator = handle.store.rng.generator if plan.seed is None else seeded(plan.seed)
        ids = self._ids(Shuffle(len(self._steps), generator) if plan.shuffle else None)
        batches = (handle.get_readable(each, None, plan.fields, plan.offsets) for each in ids)
        return (batch for batch in batches if len(batch.ids))

    def _ids(self, shuffle: Shuffle | None) -> Iterator[Array]:
        """The ids of each of this rank's batches."""
        size = self._plan.batch_size
        together = -(-_AT_ONCE // size)
        for first in range(self._plan.start, self._batches, together):
            numbers = np.arange(first, min(first + together, self._batches) + 1)
            # Each later batch must be left at least one step.
            bounds = np.minimum(numbers * size, self._count - (self._batches - numbers))
            places = self._first + np.arange(bounds[0], bounds[-1])
            yield from np.split(self._steps.at(shuffle.at(places) if shuffle else places), bounds[1:-1] - bounds[0])
