"""The handle of a sharded table."""

from __future__ import annotations

import dataclasses
import os
import threading
import weakref
import zlib
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from stepwell._api.readable import BatchSource, Readable
from stepwell._api.store import PathLike
from stepwell._api.table import Step
from stepwell._errors import Missing, NotEnoughData, NotSharded, StepwellError, UsageError
from stepwell._read.batch import Batch, anchors, check_origin, meet_frameworks
from stepwell._read.outputs import check_batch_size
from stepwell._read.request import Offsets, Seed, Wanted, Window
from stepwell._schema import arguments, names, schema
from stepwell._schema.convert import Array
from stepwell._schema.field import Field, fixed_size
from stepwell._tables.store_handle import Size
from stepwell._tables.usage import StoreUsage
from stepwell.integrations.ray import _starting
from stepwell.integrations.ray._drawing import Drawer
from stepwell.integrations.ray._messages import Query
from stepwell.integrations.ray._shards import Unavailable
from stepwell.integrations.ray._starting import DISK_TIMEOUT, Plan
from stepwell.integrations.ray._writer import Writer

# A process has one handle of each table, as it has one open store of each path.
_handles: weakref.WeakValueDictionary[str, ShardedTable] = weakref.WeakValueDictionary()
_handles_lock = threading.Lock()
_ONLY_OF_TABLES = (
    *("add_episode", "delete_episodes", "episode", "episodes", "label", "newest", "select_episodes"),
    *("epoch", "get", "remaining", "shift", "stats"),
)


class ShardedTable(Readable):
    """A table over one store for each shard actor. It is a context manager, and pickles into tasks and actors.

    Its draws are over all shards that are up, and see this process's earlier writes.

    Args:
        path: A folder on each node's own disk. A table of this name in it is resumed.
        shards: By default the stored number, else one for each node that has a CPU.
        ram, disk: Each shard's budgets, as for `stepwell.open`.
        capacity: In steps, of the whole table. Each shard keeps an equal share.
        alpha, fields: As for `Store.table`.
        seed: Of the shards' draws, and of this process's.
        timeout: The seconds that a shard may take to answer or restart before it is left out.
    """

    def __init__(
        self,
        name: str,
        *,
        path: PathLike,
        shards: int | None = None,
        ram: Size | None = None,
        disk: Size | None = None,
        capacity: int | None = None,
        alpha: float | None = None,
        fields: Mapping[str, Any] | None = None,
        seed: int | None = None,
        timeout: float = 15,
    ) -> None:
        seed = None if seed is None else arguments.whole(seed, "seed", 0, 2**128)
        self._attach(_starting.start(name, path, shards, ram, disk, capacity, alpha, fields, seed, timeout), seed)
        self._is_creator = True

    def _attach(self, plan: Plan, seed: int | None) -> None:
        self._plan, self._shards, self._where = plan, plan.connect(), f"table {plan.name!r}"
        self._writer = Writer(self._shards, plan.alpha, plan.declared, plan.fields)
        self._origin = (zlib.crc32(os.fsencode(plan.places[0].folder)),)
        self._drawer = Drawer(self._shards, seed)
        self._is_creator = self._is_closed = False
        weakref.finalize(self, self._writer.leave).atexit = False
        _handles[plan.uid] = self

    @property
    def name(self) -> str:
        return self._plan.name

    @property
    def shards(self) -> int:
        """How many there are. `id % table.shards` is a step's shard."""
        return len(self._shards)

    @property
    def capacity(self) -> int | None:
        return self._plan.capacity

    @property
    def alpha(self) -> float | None:
        return self._plan.alpha

    @property
    def fields(self) -> Mapping[str, Field]:
        """By flat name. Before the first step, only the declared ones."""
        return MappingProxyType(self._writable().known_fields() or self._writer.declared)

    def __enter__(self) -> ShardedTable:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        self._catch_up()
        return sum(self._shards.ask_all("length").values())

    def __repr__(self) -> str:
        return f"<stepwell ShardedTable {self.name!r} of {self.shards} shards{' closed' * self._is_closed}>"

    def __getattr__(self, name: str) -> Any:
        if name not in _ONLY_OF_TABLES:
            raise AttributeError(f"'ShardedTable' object has no attribute {name!r}")
        raise NotSharded(f"a ShardedTable has no `{name}`. That needs a `stepwell.Table`, such as one shard's own.")

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self._writable().fields
        return _unpickle, (self._plan._replace(fields=schema.to_text(fields) if fields else None),)

    def add(self, step: Step, *, stream: Any = 0, priority: Any = None) -> Any:
        """Copies one step, to be sent with others. Using the id that it returns waits for the acknowledgement."""
        priority = None if priority is None else arguments.priority(priority, self.alpha, self._where)
        return self._writable().add(step, arguments.stream(stream), priority)

    def add_batch(self, steps: Step, *, streams: Any = None, mask: Any = None, priorities: Any = None) -> Any:
        """As `Table.add_batch`, with ids as `add` gives them."""
        keys = None if streams is None else arguments.streams(streams)
        mask = None if mask is None else arguments.mask(mask, self._where)
        return self._writable().add_batch(steps, keys, mask, self._priorities(priorities))

    def extend(self, steps: Step, *, stream: Any = 0, priorities: Any = None) -> Any:
        """As `Table.extend`, with ids as `add` gives them."""
        return self._writable().extend(steps, arguments.stream(stream), self._priorities(priorities))

    def end_episode(self, stream: Any = 0) -> None:
        """Finishes the stream's episode at its newest step, if it has one running."""
        self._writable().end(arguments.stream(stream), cut=False)

    def cut(self, stream: Any = 0) -> None:
        """As `Table.cut`."""
        self._writable().end(arguments.stream(stream), cut=True)

    def set_priorities(self, ids_or_batch: Any, priorities: Any) -> int:
        """As `Table.set_priorities`. Rows of a shard that is down are dropped, and counted."""
        values = arguments.priorities(priorities, self.alpha, self._where)
        ids = self._issued(ids_or_batch, anchors).reshape(-1)
        if len(ids) != len(values):
            raise UsageError(f"{self._where}: expected {len(ids)} priorities, one for each row, got {len(values)}.")
        return self._write_back("set_priorities", ids, lambda rows: values[rows])

    def update(self, ids: Any, values: Step) -> int:
        """As `Table.update`. Rows of a shard that is down are dropped, and counted."""
        ids = self._issued(ids, lambda batch: batch.ids)
        columns = schema.clean_update(values, self.fields, ids.shape, self._where)
        return self._write_back("update", ids.reshape(-1), lambda rows: {n: c[rows] for n, c in columns.items()})

    def flush(self) -> None:
        """Waits until this process's writes are acknowledged, and makes all that the shards hold durable."""
        outbox, refusal = self._writable().outbox, None
        try:
            if outbox:
                outbox.settle()
        except StepwellError as error:
            refusal = error
        # Only a shard that answers at all gets the time that its disk may need.
        up = self._shards.ask_all("length")
        for shard in up.keys() - self._shards.ask("flush", dict.fromkeys(up, ()), DISK_TIMEOUT).keys():
            refusal = refusal or Unavailable(f"{self._shards.name(shard)} went down before it had flushed.")
        if refusal:
            raise refusal

    def usage(self) -> StoreUsage:
        """As `Store.usage`, summed over the shards that are up."""
        self._catch_up()
        parts = map(dataclasses.astuple, self._shards.ask_all("usage").values())
        return StoreUsage(*map(sum, zip(*parts, strict=True)))

    def close(self) -> None:
        """Cuts this process's running episodes, and flushes. In the table's creator, it then stops the shards."""
        if self._is_closed or not self._shards.is_connected():
            self._is_closed = True
            return
        try:
            if self._writer.outbox:
                self._writer.outbox.cut_all()
            if self._writer.outbox or self._is_creator:
                self.flush()
        finally:
            self._is_closed = True
            self._writer.leave()
            if self._is_creator:
                _starting.stop(self._plan, self._shards)

    def _writable(self) -> Writer:
        if self._is_closed:
            raise UsageError(f"{self._where} is closed. Make a new ShardedTable on the same path to resume it.")
        self._shards.require_connection()
        return self._writer

    def _catch_up(self) -> None:
        if outbox := self._writable().outbox:
            outbox.settle(strict=False)

    def _priorities(self, priorities: Any) -> Array | None:
        return None if priorities is None else arguments.priorities(priorities, self.alpha, self._where)

    def _added_and_length(self) -> tuple[int, int]:
        length = len(self)
        return sum(self._shards.next_ids), length

    def _add_to_tally(self, name: bytes, count: int, limit: int, start: int) -> int:
        """The first shard that is up keeps it."""
        answers = self._shards.insist("add_to_tally", lambda live: {live[0]: (name, count, limit, start)})
        return int(*answers.values())

    def _source(self) -> BatchSource:
        return _Source(self._draw)

    def _draw(self, query: Query, count: int, beta: float) -> Batch:
        self._catch_up()
        if (fields := self._writer.known_fields()) is None:
            raise NotEnoughData(f"{self._where} is empty. Add steps before sampling.")
        offsets = dict(query.offsets or ())
        wanted = names.select((*(query.fields or fields), *query.first_only, *offsets), fields, self._where)
        length = query.window.burn_in + query.window.length if query.window else 1
        lengths = {name: len(offsets[given]) for given in offsets for name in names.select(given, fields, self._where)}
        check_batch_size(
            count, sum((fixed_size(fields[name]) or 64) * lengths.get(name, length) for name in wanted) + 32 * length
        )
        batch = self._drawer.draw(query, count, beta)
        vars(batch).update(_origin=self._origin)
        meet_frameworks()
        return batch

    def _issued(self, value: Any, of_batch: Callable[[Batch], Any]) -> Array:
        """An id that no shard gave out is a mistake, and must be refused before any shard has changed."""
        self._writable()
        if isinstance(value, Batch) and value.source is not None:
            raise UsageError(f"{self._where}: this batch is from a mixture.")
        if isinstance(value, Batch):
            check_origin(value, self._origin, self._where)
        ids = arguments.ids(of_batch(value) if isinstance(value, Batch) else value, self._where)
        own, shards = np.divmod(ids, self.shards)
        if (own >= np.take(self._shards.next_ids, shards)).any():
            self._shards.ask_all("length")
        unknown = (own >= np.take(self._shards.next_ids, shards)) & ~np.isin(shards, self._shards.down())
        if (wrong := ids[unknown | (ids < -1)]).size:
            raise Missing(f"{self._where} never had a step {wrong[0]}. Nothing was changed.")
        return ids

    def _write_back(self, call: str, ids: Array, values: Callable[[Array], Any]) -> int:
        own, shards = np.divmod(ids, self.shards)
        rows = {shard: np.flatnonzero((shards == shard) & (ids >= 0)) for shard in np.unique(shards[ids >= 0]).tolist()}
        dropped = self._shards.ask(call, {shard: (own[part], values(part)) for shard, part in rows.items()})
        return len(ids) - int(sum(len(rows[shard]) - count for shard, count in dropped.items()))


class _Source(NamedTuple):
    """The reading calls, as queries to the shards."""

    draw: Callable[[Query, int, float], Batch]

    def transitions(
        self,
        count: int,
        n_step: int,
        gamma: float,
        beta: float,
        fields: Wanted,
        seed: Seed | None,
        offsets: Offsets | None,
    ) -> Batch:
        return self.draw(Query(fields, n_step, gamma, seed=seed, offsets=offsets), count, beta)

    def sequences(
        self, count: int, window: Window, first_only: tuple[str, ...], beta: float, fields: Wanted, seed: Seed | None
    ) -> Batch:
        return self.draw(Query(fields, window=window, first_only=first_only, seed=seed), count, beta)


def _unpickle(plan: Plan) -> ShardedTable:
    with _handles_lock:
        table = _handles.get(plan.uid)
        if table is None or table._is_closed:  # noqa: SLF001
            table = ShardedTable.__new__(ShardedTable)
            table._attach(plan, None)  # noqa: SLF001
        return table
