"""The reading calls that a table shares with its views, and the views."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from stepwell._api import epochs, reading_options
from stepwell._api.episodes import Episode, Episodes, episode_ids, is_unchanged
from stepwell._api.readable import BatchSource, Readable
from stepwell._api.reading_options import Names
from stepwell._errors import Missing, NotEnoughData, UsageError
from stepwell._pickles import pickled_as
from stepwell._read.batch import Batch, only_row, with_leading_axes
from stepwell._read.request import ALL_STEPS, MAX_BATCH, MAX_WINDOW, Rule
from stepwell._read.subsets import FixedSteps
from stepwell._schema import arguments, labels
from stepwell._schema.field import Field
from stepwell._schema.flags import flag
from stepwell._tables import stats
from stepwell._tables.table_handle import Reader, TableHandle


class StepsOfTable(Readable):
    """All of a table's steps, or those that a rule picks."""

    __slots__ = ()

    _handle: TableHandle
    _rule: Rule = ALL_STEPS

    @property
    def fields(self) -> Mapping[str, Field]:
        """By flat name, such as "obs/pixels". Before the first step, only the declared ones."""
        return self._handle.fields

    def __len__(self) -> int:
        return self._handle.count(self._rule)

    def get(
        self,
        ids: Any,
        *,
        length: int | None = None,
        fields: Names | None = None,
        offsets: Mapping[str, Any] | None = None,
        missing: Literal["error", "skip"] = "error",
    ) -> Batch:
        """Reads steps by id, in the shape of `ids`; an int gives one step with no batch axis.

        Args:
            length: Reads the window that starts at each id, padded where its episode ends.
            offsets: As for `sample`.
            missing: An evicted or deleted id raises `KeyError`; or with "skip", it is left out of a flat list.
        """
        handle = self._handle
        handle.store.require_open()
        ids, wanted = arguments.ids(ids, handle.where), reading_options.wanted(fields)
        length = None if length is None else arguments.whole(length, "length", 1, MAX_WINDOW)
        distances = reading_options.offsets(offsets, "`length`" if length else None)
        if not isinstance(missing, str) or missing not in ("error", "skip"):
            raise UsageError(f"missing: expected 'error' or 'skip', got {missing!r:.60}.")
        if missing == "skip" and ids.ndim != 1:
            raise UsageError(f"{handle.where}: missing='skip' needs a flat list of ids, got shape {ids.shape}.")
        try:
            if missing == "skip":
                return handle.get_readable(handle.issued(ids), length, wanted, distances, warn_of_jumps=True)
            batch = handle.get(ids.flatten(), length, wanted, distances, warn_of_jumps=True)
        except NotEnoughData:
            raise Missing(f"{handle.where} has no steps yet.") from None
        return batch if ids.ndim == 1 else with_leading_axes(batch, ids.shape) if ids.ndim else only_row(batch)

    def epoch(
        self,
        batch_size: int,
        *,
        seed: int | tuple[int, ...] | None = None,
        shuffle: bool = True,
        start: int = 0,
        shard: tuple[int, int] = (0, 1),
        offsets: Mapping[str, Any] | None = None,
        fields: Names | None = None,
    ) -> epochs.Epoch:
        """Batches that hold each step once. The steps are fixed now; those evicted or deleted later are left out.

        Args:
            seed: Fixes the order. Without one, each pass is shuffled afresh.
            start: Skips so many batches, to resume.
            shard: `(rank, count)`. Each rank gets its own steps, in the same number of batches.
            offsets: As for `sample`.
        """
        plan = epochs.Plan(
            arguments.whole(batch_size, "batch_size", 1, MAX_BATCH),
            reading_options.seed(seed),
            flag(shuffle, "shuffle"),
            arguments.whole(start, "start", 0),
            *epochs.clean_shard(shard),
            reading_options.offsets(offsets),
            reading_options.wanted(fields),
        )
        return epochs.Epoch(self._whole_table(), fixed_steps(self), plan)

    def episodes(self) -> Sequence[Episode]:
        """The episodes that have a live step, oldest first. Nothing is read until an item is."""
        return Episodes(self._whole_table(), self._rule)

    def stats(self, fields: Names | None = None) -> dict[str, stats.FieldStats]:
        """For each numeric field, by flat name: `.count`, `.mean`, `.std`, `.min`, `.max` and `.quantiles`.

        They are for each element, but for each channel of a frame. The quantiles are at 1, 10, 50, 90 and 99%, along
        their first axis. They are estimates, whose rank is within `.quantile_error`.
        """
        return stats.of_steps(self._handle, fixed_steps(self), reading_options.wanted(fields))

    def select_episodes(self, which: Mapping[str, Any] | Callable[[Episode], Any] | Any) -> View:
        """A view of some episodes.

        Args:
            which: A dict of labels that must all be equal, where None matches a missing one. Episodes come and go as
                their labels change. Or episodes, their ids, or a function of an `Episode`, which are all fixed now.
        """
        handle, rule = self._handle, self._rule
        handle.store.require_open()
        if isinstance(which, Mapping):
            wanted = ((key, json.dumps(value)) for key, value in labels.clean(which, handle.where).items())
            return View(self._whole_table(), rule._replace(labels=tuple(sorted({*rule.labels, *wanted}))))
        chosen = (episode.id for episode in self.episodes() if _holds(which, episode)) if callable(which) else None
        ids = np.unique(episode_ids(which, handle) if chosen is None else np.fromiter(chosen, np.int64))
        if rule.episodes is not None:
            ids = np.intersect1d(ids, np.frombuffer(rule.episodes, np.int64))
        return View(self._whole_table(), rule._replace(episodes=ids.tobytes()))

    def _whole_table(self) -> StepsOfTable:
        return self


class View(StepsOfTable):
    """Some of a table's steps, from `Table.select_episodes` or `Table.newest`. It reads nothing until it is asked to.

    It limits which steps are drawn; offsets, windows and `get` may read outside it.
    """

    __slots__ = ("_handle", "_reader", "_rule", "_table")

    def __init__(self, table: StepsOfTable, rule: Rule) -> None:
        self._table, self._handle, self._rule = table, table._handle, rule  # noqa: SLF001
        self._reader: Reader | None = None

    def __repr__(self) -> str:
        return f"<stepwell.View of {self._handle.where}: {self._rule}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._table, *self._rule)

    def _whole_table(self) -> StepsOfTable:
        return self._table

    def _source(self) -> BatchSource:
        self._reader = self._handle.reader_of(self._rule, self._reader)
        return self._reader

    def _successor(self, gone: BatchSource) -> BatchSource | None:
        self._handle.span()
        return None if (reader := self._source()) is gone else reader


def rule_of(steps: StepsOfTable) -> Rule:
    return steps._rule  # noqa: SLF001


def table_of(steps: StepsOfTable) -> Any:
    """The `Table`."""
    return steps._whole_table()  # noqa: SLF001


def require_table_or_view(source: object, name: str) -> StepsOfTable:
    if not isinstance(source, StepsOfTable):
        raise UsageError(f"{name}: expected a table or a view, got {source!r:.60}.")
    return source


def fixed_steps(steps: StepsOfTable, may_be_empty: bool = False) -> FixedSteps:
    return steps._handle.fix_steps(steps._rule, may_be_empty)  # noqa: SLF001


def _holds(test: Callable[[Episode], Any], episode: Episode) -> bool:
    try:
        return bool(test(episode))
    except Missing:
        # A writer may have evicted it while it was being looked at.
        if is_unchanged(episode):
            raise
        return False


@pickled_as("load_view")
def _unpickle(table: StepsOfTable, *rule: Any) -> View:
    return View(table, Rule(*rule))
