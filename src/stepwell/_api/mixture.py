"""Draws from many tables at once."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from stepwell._api.handles import handle_of
from stepwell._api.readable import BatchSource, Readable
from stepwell._api.table import Step, Table
from stepwell._api.view import StepsOfTable, View, rule_of
from stepwell._errors import UsageError
from stepwell._read.batch import Batch, anchors, check_origin
from stepwell._schema import arguments, schema
from stepwell._schema.convert import Array
from stepwell._schema.flags import flag
from stepwell._tables.table_handle import TableHandle, is_outdated, mixture_reader


class Mixture(Readable):
    """Draws batches from several tables or views at once, such as from replay and demonstrations.

    For each row it picks a table by weight, and then a step in that table. The rows come shuffled, and `batch.source`
    gives each row's table as an index into `tables`. Importance weights correct for the priorities within a table, and
    not for the tables' weights.

    `sample` and `sample_sequences` take the same arguments as a table's. They raise `FieldError` if the tables disagree
    on a field that is asked for. Floats of different widths do agree, and come back in the dtype of the first table
    that has steps.

    Args:
        tables: The tables or views, in a list or in a mapping such as `store.tables`. They may be in different stores.
        weights: A non-negative number for each table. If `tables` is a mapping, this may be one with the same keys. The
            default makes them equal. A table with nothing to draw is skipped.
        exact: Gives each table a fixed share of every batch, rounded to whole rows. A draw then raises `NotEnoughData`
            if one of the tables has nothing to draw.

    Raises:
        ValueError: `tables` is empty or holds something other than tables and views, or `weights` isn't one finite,
            non-negative number for each table with at least one above 0.

    Examples:
        >>> import stepwell
        >>> store = stepwell.open(seed=0)
        >>> replay, demos = store.table("replay"), store.table("demos")
        >>> ids, episode = replay.extend({"obs": [10, 11]}), demos.add_episode({"obs": [20, 21]})
        >>> batch = stepwell.Mixture([replay, demos], weights=[3, 1], exact=True).sample(8)
        >>> sorted(batch.source.tolist())
        [0, 0, 0, 0, 0, 0, 1, 1]
    """

    def __init__(
        self, tables: Iterable[Table | View] | Mapping[Any, Table | View], weights: Any = None, *, exact: bool = False
    ):
        if isinstance(tables, Mapping):
            if any(isinstance(key, StepsOfTable) for key in tables):
                raise UsageError("a mixture takes its tables and their weights apart: Mixture([a, b], weights=[1, 2]).")
            if isinstance(weights, Mapping) and weights.keys() == tables.keys():
                weights = [weights[name] for name in tables]
            tables = tables.values()
        self._tables = tuple(tables) if isinstance(tables, Iterable) else ()
        if not self._tables or not all(isinstance(table, StepsOfTable) for table in self._tables):
            raise UsageError(f"a mixture needs a list of at least one table or view, got {tables!r:.80}.")
        self._weights, self._exact = _clean_weights(weights, len(self._tables)), flag(exact, "exact")
        self._handles = [handle_of(table) for table in self._tables]
        self._stores = {handle.store for handle in self._handles}
        self._origin = tuple(handle.uid for handle in self._handles)
        self._rules = [rule_of(table) for table in self._tables]
        self._reader = mixture_reader(self._handles, self._rules, self._weights, self._exact)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Mixture, exact=self._exact), (self._tables, self._weights)

    def __repr__(self) -> str:
        return f"<stepwell.Mixture of {len(self._tables):,} tables>"

    def set_priorities(self, batch: Batch, priorities: Any) -> int:
        """Sets the priority of each row of a batch, in the table that the row came from.

        Rows from a table without priorities are passed over.

        Args:
            batch: A batch that this mixture drew.
            priorities: One finite, non-negative number for each row.

        Returns:
            How many writes were dropped, because their steps had been evicted or deleted.

        Raises:
            ValueError: This mixture didn't draw the batch, none of its tables has an `alpha`, or `priorities` isn't one
                valid priority for each row.

        Examples:
            >>> import stepwell
            >>> store = stepwell.open(seed=0)
            >>> replay, demos = store.table("replay", alpha=0.6), store.table("demos")
            >>> ids = replay.add({"obs": 10}), demos.add({"obs": 20})
            >>> mixture = stepwell.Mixture([replay, demos], exact=True)
            >>> mixture.set_priorities(mixture.sample(2), [0.5, 0.5])
            0
            >>> replay.priorities([0]).tolist()
            [0.5]
        """
        parts = self._parts(batch)
        alpha = max((table.alpha for table in self._handles if table.alpha is not None), default=None)
        values = arguments.priorities(priorities, alpha, "the mixture")
        ids = arguments.ids(anchors(batch), "the mixture").reshape(-1)
        if len(values) != len(ids):
            raise UsageError(f"expected {len(ids)} priorities, one for each row, got {len(values)}.")
        writes = []
        for table, rows in parts:
            if table.alpha is not None:
                table.store.require_writable()
                writes.append((table, table.issued(ids[rows]), values[rows]))
        return sum(table.set_priorities(own, part) for table, own, part in writes)

    def update(self, batch: Batch, values: Step) -> int:
        """Writes new values into the mutable fields of a batch's steps, in the tables that they came from.

        Args:
            batch: A batch that this mixture drew.
            values: A dict of some mutable fields. Each value has the shape of `batch.ids`, followed by its field's
                shape.

        Returns:
            How many writes were dropped, because they were to padding or to steps that had been evicted or deleted.

        Raises:
            FieldError: A field is unknown or isn't mutable in one of the batch's tables, or its values don't fit.
            ValueError: This mixture didn't draw the batch.

        Examples:
            >>> import stepwell
            >>> store, fields = stepwell.open(seed=0), {"value": stepwell.Field((), "float32", mutable=True)}
            >>> replay, demos = store.table("replay", fields=fields), store.table("demos", fields=fields)
            >>> ids = replay.add({"value": 1}), demos.add({"value": 2})
            >>> mixture = stepwell.Mixture([replay, demos], exact=True)
            >>> batch = mixture.sample(2)
            >>> mixture.update(batch, {"value": 10 * batch["value"]})
            0
            >>> demos.get([0])["value"].tolist()
            [20.0]
        """
        parts, all_ids = self._parts(batch), arguments.ids(batch.ids, "the mixture")
        cleaned: dict[object, dict[str, Array]] = {}
        writes = []
        for table, rows in parts:
            table.store.require_writable()
            ids = table.issued(all_ids.reshape(len(rows), -1)[rows]).reshape(-1)
            if (form := table.field_texts()) not in cleaned:
                cleaned[form] = schema.clean_update(values, table.fields, all_ids.shape, table.where)
            steps = np.repeat(rows, len(ids) // rows.sum())
            writes.append((table, ids, {name: column[steps] for name, column in cleaned[form].items()}))
        return sum(table.update(ids, columns) for table, ids, columns in writes)

    def _source(self) -> BatchSource:
        for store in self._stores:
            store.require_open()
        return self._reader

    def _successor(self, gone: BatchSource) -> BatchSource | None:
        for handle in self._handles:
            handle.span()  # moves the handle on to its table's successor, if there is one
        if is_outdated(self._reader, self._handles):
            self._reader = mixture_reader(self._handles, self._rules, self._weights, self._exact)
        return None if self._reader is gone else self._reader

    def _parts(self, batch: Batch) -> list[tuple[TableHandle, Array]]:
        """Each table of the batch, and a mask of its rows."""
        has_sources = isinstance(batch, Batch) and batch.source is not None
        source = arguments.ids(batch.source, "the mixture").reshape(-1) if has_sources else None
        if source is None or source.max() >= len(self._tables):
            raise UsageError("expected a batch that this mixture drew: only that says which table each row is from.")
        check_origin(batch, self._origin, "this mixture")
        return [(self._handles[index], source == index) for index in np.unique(source).tolist()]


def _clean_weights(weights: Any, count: int) -> Array:
    try:
        array = np.ones(count) if weights is None else np.array(weights, np.float64)
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.shape != (count,) or not np.isfinite(array).all() or array.min() < 0 or not array.any():
        raise UsageError(f"expected {count} finite, non-negative weights, not all 0, got {weights!r:.80}.")
    return array / array.max()  # type: ignore[no-any-return]
