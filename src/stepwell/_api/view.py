"""The reading calls that a table shares with its views, and the views."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from stepwell._api import epochs, reading_options
from stepwell._api.episodes import Episode, Episodes, episode_ids, is_unchanged
from stepwell._api.readable import BatchSource, Readable
from stepwell._api.reading_options import Names
from stepwell._errors import Missing, NotEnoughData, NotOnView, UsageError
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
        """Each `Field`, by its flat name such as "obs/pixels". Before the first step it has only the declared ones."""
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
        """Reads steps by their ids.

        Args:
            ids: The ids, in any shape. One int gives one step, with no batch axis.
            length: Reads the window of this many steps that starts at each id. Past the end of its episode it is padded
                with zeros, and `batch.mask` is false.
            fields: The fields to read, as for `sample`.
            offsets: Also reads other steps of the same episode, as for `sample`.
            missing: What to do about a step that has been evicted or deleted. "error" raises. "skip" leaves it out, and
                `batch.ids` says which steps came. Skipping needs a flat list of ids.

        Returns:
            A batch whose arrays begin with the shape of `ids`.

        Raises:
            KeyError: A step has been evicted or deleted. An id that the table never gave out raises even with "skip".
            FieldError: `fields` or `offsets` names a field that doesn't exist.
            ValueError: An argument is invalid, or `offsets` is combined with `length`.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("replay", capacity=3)
            >>> ids = table.extend({"obs": [10, 11, 12, 13]})  # evicts id 0
            >>> table.get([3, 1])["obs"].tolist()
            [13, 11]
            >>> table.get(2, length=3)["obs"].tolist()
            [12, 13, 0]
            >>> table.get([0, 1], missing="skip").ids.tolist()
            [1]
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
        if ids.ndim == 1:
            return batch
        return with_leading_axes(batch, ids.shape) if ids.ndim else only_row(batch)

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
        """Makes an epoch: a series of batches that together hold each step once.

        The steps are fixed now, and those that are evicted or deleted later are left out. A batch whose steps have all
        gone is skipped, so ranks keep in step only while nothing is evicted or deleted.

        Args:
            batch_size: How many steps a batch has. The last batches may have fewer.
            seed: An int, or a tuple such as `(run, epoch)`, that fixes the order. Without one, each pass over the epoch
                is shuffled afresh.
            shuffle: With False, the steps come in the order of their ids.
            start: How many batches to skip, at no cost, in order to resume over the same steps.
            shard: `(rank, count)`, to share the epoch among `count` processes. Each rank gets steps of its own, in the
                same number of batches, of which none is empty.
            offsets: Also reads other steps of the same episode, as for `sample`.
            fields: The fields to read, as for `sample`.

        Returns:
            An iterable of batches, which has a `len`. Each loop over it is a whole pass.

        Raises:
            NotEnoughData: There are no steps, or too few to give every rank the same number of batches.
            FieldError: `fields` or `offsets` names a field that doesn't exist.
            ValueError: `start` or `shard` is given without a `seed` while `shuffle` is on, `start` is past the last
                batch, or another argument is invalid.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("demos")
            >>> episode = table.add_episode({"obs": [10, 11, 12, 13, 14]})
            >>> epoch = table.epoch(2, seed=0)
            >>> len(epoch), sorted(obs for batch in epoch for obs in batch["obs"].tolist())
            (3, [10, 11, 12, 13, 14])
            >>> [batch["obs"].tolist() for batch in table.epoch(2, shuffle=False, start=1)]
            [[12, 13], [14]]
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
        """Lists the episodes that still have a step, oldest first. Running episodes are among them.

        A view lists its episodes with all of their stored steps, also where a view of the newest steps has only a part
        of one.

        Returns:
            A sequence of `Episode`s, which reads nothing until you take an item. A loop over it skips the episodes that
                are evicted along the way, while indexing such an episode raises `KeyError`.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("replay")
            >>> ids = table.extend({"reward": [1, 2, 5], "terminated": [False, True, True]})
            >>> [float(episode.read()["reward"].sum()) for episode in table.episodes()]
            [3.0, 5.0]
        """
        return Episodes(self._whole_table(), self._rule)

    def stats(self, fields: Names | None = None) -> dict[str, stats.FieldStats]:
        """Computes statistics of the numeric fields, as for normalizing them. It reads the steps once, within `ram`.

        There is a figure for each element of a field, but for each channel of a frame, which is a field whose height
        and width are 16 or more. A NaN carries into its element's figures, as in NumPy.

        The quantiles are estimated from up to 20,000 random values of each element, or fewer if `ram` is small. With
        99% confidence, their rank is off by at most `quantile_error`. That is 1.2% for 20,000 values, and 0 if all
        values were used.

        Args:
            fields: The name of a field, or a list of names. The default is every numeric field.

        Returns:
            A dict with a record for each field, by its flat name. The record has `count`, the number of steps; the
                float64 arrays `mean`, `std`, `min` and `max`; `quantiles`, whose first axis is for 1, 10, 50, 90 and
                99%; and `quantile_error`.

        Raises:
            NotEnoughData: There are no steps.
            FieldError: `fields` names a field that doesn't exist, or that doesn't hold real numbers.
            ValueError: `ram` is too small for so many elements. The message gives the minimum.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("demos")
            >>> episode = table.add_episode({"action": [[0.0, 10.0], [2.0, 30.0]]})
            >>> action = table.stats()["action"]
            >>> action.count, action.mean.tolist(), action.std.tolist(), action.quantiles.shape
            (2, [1.0, 20.0], [1.0, 10.0], (5, 2))
        """
        return stats.of_steps(self._handle, fixed_steps(self), reading_options.wanted(fields))

    def select_episodes(self, which: Mapping[str, Any] | Callable[[Episode], Any] | Any) -> View:
        """Makes a view of some episodes. On a view, it narrows that view further.

        Args:
            which: A dict of labels, all of which an episode must have with equal values. None matches a missing label.
                Episodes join and leave such a view as their labels change. Or `Episode`s or episode ids, or a function
                that takes an `Episode` and returns whether to keep it. These are applied once, now.

        Returns:
            A view of those episodes' steps.

        Raises:
            KeyError: The table never had an episode with one of those ids.
            ValueError: A label is one that JSON can't hold, or `which` holds bools or another table's episodes.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("demos")
            >>> good = table.select_episodes({"success": True})
            >>> first = table.add_episode({"obs": [10, 11]}, labels={"success": True})
            >>> second = table.add_episode({"obs": [20, 21, 22]})
            >>> [episode.id for episode in good.episodes()]
            [0]
            >>> len(table.select_episodes(lambda episode: len(episode) > 2))
            3
        """
        handle, rule = self._handle, self._rule
        handle.store.require_open()
        if isinstance(which, Mapping):
            wanted = ((key, json.dumps(value)) for key, value in labels.clean(which, handle.where).items())
            return View(self._whole_table(), rule._replace(labels=tuple(sorted({*rule.labels, *wanted}))))
        if callable(which):
            ids = np.unique(np.fromiter((each.id for each in self.episodes() if _holds(which, each)), np.int64))
        else:
            ids = np.unique(episode_ids(which, handle))
        if rule.episodes is not None:
            ids = np.intersect1d(ids, np.frombuffer(rule.episodes, np.int64))
        return View(self._whole_table(), rule._replace(episodes=ids.tobytes()))

    def _whole_table(self) -> StepsOfTable:
        return self


class View(StepsOfTable):
    """Some of a table's steps. Get one from `Table.select_episodes` or `Table.newest`.

    A view copies nothing, reads nothing until it is asked to, and pickles as a small handle. It has a table's reading
    calls, which are `sample`, `sample_sequences`, `get`, `epoch`, `episodes`, `stats` and `select_episodes`, and it has
    `fields` and `len`. It can go into a `Mixture`, a `Dataset`, `Store.copy_table` and `export_table`.

    A view limits which steps are drawn, by priority if its table has priorities. Offsets, windows and `get` may read
    steps outside it. Its batches work with its table's `update` and `set_priorities`. An empty view raises
    `NotEnoughData` at a draw, an epoch, its statistics, a copy or an export.

    Examples:
        >>> import stepwell
        >>> table = stepwell.open(seed=0).table("demos")
        >>> first = table.add_episode({"obs": [10, 11]}, labels={"split": "train"})
        >>> second = table.add_episode({"obs": [20, 21]}, labels={"split": "test"})
        >>> train = table.select_episodes({"split": "train"})
        >>> len(train), sorted(set(train.sample(100)["obs"].tolist()))
        (2, [10, 11])
    """

    __slots__ = ("_handle", "_reader", "_rule", "_table")

    def __init__(self, table: StepsOfTable, rule: Rule) -> None:
        self._table, self._handle, self._rule = table, table._handle, rule  # noqa: SLF001
        self._reader: Reader | None = None

    def __repr__(self) -> str:
        return f"<stepwell.View of {self._handle.where}: {self._rule}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._table, *self._rule)

    # A type checker would otherwise accept any attribute.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or not hasattr(type(self._table), name):
                raise AttributeError(f"'View' object has no attribute {name!r}")
            raise NotOnView(
                f"a View has no `{name}`. Use `table.{name}`, where `table` is the view's {self._handle.where}. "
                "A view's steps have the same ids as in its table."
            )

    def _whole_table(self) -> StepsOfTable:
        return self._table

    def _source(self) -> BatchSource:
        self._reader = self._handle.reader_of(self._rule, self._reader)
        return self._reader

    def _successor(self, gone: BatchSource) -> BatchSource | None:
        self._handle.span()  # moves the handle on to its table's successor, if there is one
        return None if (reader := self._source()) is gone else reader


def rule_of(steps: StepsOfTable) -> Rule:
    return steps._rule  # noqa: SLF001


def table_of(steps: StepsOfTable) -> Any:
    """A view's `Table`, or a table itself."""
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
