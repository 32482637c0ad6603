"""A table of steps."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from stepwell._api import episodes as listing
from stepwell._api.episodes import Episode
from stepwell._api.readable import BatchSource
from stepwell._api.view import StepsOfTable, View
from stepwell._errors import UsageError, warn
from stepwell._read.batch import Batch, anchors, check_origin
from stepwell._read.request import Rule
from stepwell._schema import arguments, pieces
from stepwell._schema import labels as label_checks
from stepwell._schema.convert import Array
from stepwell._tables import encoded, labelling, tallies, usage, whole_episodes, writing_back
from stepwell._tables import episodes as stored
from stepwell._tables.table_handle import TableHandle

Step = Mapping[str, Any]


class _Store(Protocol):
    def _table_by_uid(self, name: str, uid: int) -> "Table": ...


class Table(StepsOfTable):
    """A sequence of steps that all have the same fields. Get one from `Store.table`.

    Each step has an id: the n-th step that is added has id n, counting from 0. `len(table)` is the number of steps that
    can be read. Any number of threads and processes may write and read a table, which pickles as a small handle.

    A call that is refused changes nothing. Any call that writes can raise `StoreFull`, and any call that reads can
    raise an `OSError` with the `errno` `EIO` if it meets damage on disk.

    Examples:
        >>> import stepwell
        >>> table = stepwell.open(seed=0).table("replay", capacity=3)
        >>> for t in range(5):
        ...     id = table.add({"obs": [t, 0.5], "reward": 1})
        >>> len(table), table.ids
        (3, range(2, 5))
        >>> table.sample(32)["obs"].shape
        (32, 2)
    """

    __slots__ = ("__weakref__", "_handle", "_store")

    def __init__(self, store: _Store, handle: TableHandle) -> None:
        self._store, self._handle = store, handle

    @property
    def name(self) -> str:
        """The table's name in its store."""
        return self._handle.name

    @property
    def capacity(self) -> int | None:
        """How many steps the table keeps, or None if it is never evicted from."""
        return self._handle.capacity

    @property
    def alpha(self) -> float | None:
        """The exponent of the priorities, or None if the table has no priorities."""
        return self._handle.alpha

    @property
    def ids(self) -> range:
        """The range from the oldest id that hasn't been evicted to the newest. It spans deleted episodes too."""
        return range(*self._handle.span())

    def __repr__(self) -> str:
        return f"<stepwell.Table {self.name!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        self._handle.store.require_open()
        return self._store._table_by_uid, (self.name, self._handle.uid)  # noqa: SLF001

    def add(self, step: Step, *, stream: Any = 0, priority: Any = None) -> int:
        """Copies one step into the table. It can be sampled at once, and the table keeps no reference to your arrays.

        Args:
            step: A dict of arrays, tensors, numbers, `str` or `bytes`. It may be nested, and the name "a/b" stands for
                `{"a": {"b": ...}}`. The first step fixes the fields that weren't declared, and every later step must
                have exactly those. A true `terminated` or `truncated` finishes the episode.
            stream: Says whose step this is, such as which env's or which agent's. Steps with the same key follow one
                another, and each process has keys of its own. An int key lasts, and links one episode to the next. A
                str or a tuple is forgotten when its episode ends, so endless new agent names cost nothing.
            priority: The step's priority, in a table with `alpha`. The default is the largest priority that the table
                has seen so far, or 1.

        Returns:
            The step's id.

        Raises:
            FieldError: The step lacks a field or has an extra one, or a value doesn't fit its field's shape or dtype.
            StoreFull: There is no room on the disk or in its budget, and nothing may be evicted.
            ValueError: `stream` or `priority` is invalid, or a priority is given to a table without `alpha`.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("replay")
            >>> table.add({"obs": [0.5, 1.5], "reward": 0, "terminated": False})
            0
            >>> table.add({"obs": [1.5, 2.5], "reward": 1, "terminated": True})
            1
            >>> table.episode(0)
            Episode(id=0, steps=2, finished=True, whole=True)
        """
        handle = self._handle
        if type(stream) is not int or not -(2**63) <= stream < 2**63:
            stream = arguments.stream(stream)
        if priority is not None:
            priority = arguments.priority(priority, handle.alpha, handle.where)
        return handle.add(step, stream, priority)

    def add_batch(self, steps: Step, *, streams: Any = None, mask: Any = None, priorities: Any = None) -> Array:
        """Adds one step from each of N streams, as a vector env gives them.

        Args:
            steps: A dict like the one that `add` takes, in which every value has a first axis of length N.
            streams: The key of each row's stream. The default is 0 to N - 1.
            mask: A bool for each row. A row where it is false is skipped.
            priorities: A priority for each row, in a table with `alpha`. The default is as for `add`.

        Returns:
            An array with each row's id, or -1 for a row that was skipped.

        Raises:
            FieldError: The steps don't fit the table's fields.
            StoreFull: There is no room, and nothing may be evicted. A very large call can leave some of its first rows
                stored, as `extend` describes.
            ValueError: Two rows have the same stream, `streams`, `mask` or `priorities` doesn't have one item for each
                row, or a priority is invalid.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("replay")
            >>> table.add_batch({"obs": [10, 20, 30]}).tolist()
            [0, 1, 2]
            >>> table.add_batch({"obs": [11, 21, 31]}, mask=[True, False, True]).tolist()
            [3, -1, 4]
            >>> table.episode(2).read()["obs"].tolist()
            [30, 31]
        """
        keys = None if streams is None else arguments.streams(streams)
        mask = None if mask is None else arguments.mask(mask, self._handle.where)
        priorities = None if priorities is None else self._clean_priorities(priorities)
        return self._handle.add_many(steps, keys, in_turns=False, mask=mask, priorities=priorities)

    def extend(self, steps: Step, *, stream: Any = 0, priorities: Any = None) -> Array:
        """Adds T consecutive steps of one stream. A true `terminated` or `truncated` among them finishes an episode.

        A call is normally stored whole or not at all. One that is longer than the table's `capacity`, or larger than
        1/32 of `disk` in a table that may be evicted from, is stored in parts. If the disk then fails midway, the first
        steps stay stored, each of them whole.

        Args:
            steps: A dict like the one that `add` takes, in which every value has a first axis of length T.
            stream: The key of their stream, as for `add`.
            priorities: A priority for each step, in a table with `alpha`. The default is as for `add`.

        Returns:
            An array of the steps' ids.

        Raises:
            FieldError: The steps don't fit the table's fields.
            StoreFull: There is no room, and nothing may be evicted.
            ValueError: `stream` is invalid, or `priorities` isn't one valid priority for each step.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("replay")
            >>> table.extend({"obs": [10, 11, 20], "terminated": [False, True, False]}).tolist()
            [0, 1, 2]
            >>> [(len(episode), episode.finished) for episode in table.episodes()]
            [(2, True), (1, False)]
        """
        handle, key = self._handle, arguments.stream(stream)
        self._warn_of_padding(steps)
        if priorities is not None:
            if pieces.can_slice(priorities) and 8 * len(priorities) > handle.store.piece_bytes:
                return handle.extend_converting(steps, key, priorities)
            priorities = self._clean_priorities(priorities)
        return handle.add_many(steps, [key], in_turns=True, mask=None, priorities=priorities)

    def add_episode(
        self, steps: Step | Episode, *, labels: Mapping[str, Any] | None = None, priorities: Any = None
    ) -> Episode:
        """Adds one finished episode, in a stream of its own. It is stored whole or not at all, also through a kill.

        Eviction is first in, first out, so this is also how to keep an episode for longer: copy it to another table.

        Args:
            steps: A dict like the one that `extend` takes, in which only the last step may have an end flag. Or an
                `Episode` of any table, which is copied with its labels and priorities. If that episode isn't finished,
                its copy is cut.
            labels: The episode's labels, as for `label`. They are set on top of those of a copied `Episode`.
            priorities: A priority for each step, in a table with `alpha`.

        Returns:
            The new episode.

        Raises:
            FieldError: The steps don't fit the table's fields, or one before the last has an end flag.
            ValueError: There are no steps or more than `capacity`, a label or a priority is invalid, or the table
                belongs to a drop-in buffer.
            KeyError: The `Episode` to copy has been evicted or deleted.
            StoreFull: There is no room, and nothing may be evicted.

        Examples:
            >>> import stepwell
            >>> store = stepwell.open()
            >>> episode = store.table("demos").add_episode({"obs": [10, 11, 12]}, labels={"task": "stack"})
            >>> copy = store.table("best").add_episode(episode)
            >>> len(copy), copy.labels
            (3, {'task': 'stack'})
        """
        handle = self._handle
        self._refuse_drop_in("adds its own steps")
        given = label_checks.clean({} if labels is None else labels, handle.where)
        if isinstance(steps, Episode):
            given = steps.labels | given
        text = label_checks.to_text(given, handle.where) if any(value is not None for value in given.values()) else b""
        priorities = None if priorities is None else self._clean_priorities(priorities)
        if isinstance(steps, Episode):
            source = listing.source_of(steps)
            with encoded.both_locked(handle.store, source.store):
                return Episode(self, whole_episodes.add_copy(handle, source, listing.span_of(steps), text, priorities))
        self._warn_of_padding(steps)
        with handle.store.locked:
            return Episode(self, whole_episodes.add_steps(handle, steps, text, priorities))

    def end_episode(self, stream: Any = 0) -> None:
        """Finishes the stream's running episode at its newest step. If it has none running, nothing happens.

        Use it where the steps have no `terminated` or `truncated` to say so.

        Args:
            stream: The stream's key, as it was given to `add`.

        Raises:
            ValueError: `stream` isn't an int, a str or a short tuple of them.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("replay")
            >>> ids = table.extend({"obs": [10, 11, 12]})
            >>> table.end_episode()
            >>> table.episode(0).finished
            True
        """
        self._handle.end(arguments.stream(stream), cut=False)

    def cut(self, stream: Any = 0) -> None:
        """Ends the stream's running episode without finishing it, as when you abandon it.

        The episode keeps its steps, never continues, and doesn't count as finished. The stream's next step starts a new
        episode, and no window joins the two, not even with `across_episodes`. A process's running episodes are also cut
        when it closes the store or dies.

        Args:
            stream: The stream's key, as it was given to `add`.

        Raises:
            ValueError: `stream` is invalid, or the table belongs to a drop-in buffer.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("replay")
            >>> ids = table.extend({"obs": [10, 11]})
            >>> table.cut()
            >>> ids = table.extend({"obs": [20]})
            >>> [(len(episode), episode.finished) for episode in table.episodes()]
            [(2, False), (1, False)]
        """
        self._refuse_drop_in("ends its own episodes")
        self._handle.end(arguments.stream(stream), cut=True)

    def label(self, episode: Episode | int, labels: Mapping[str, Any]) -> None:
        """Sets some labels of an episode, and leaves its other labels as they are.

        Labels are as safe from crashes as steps are, and go when the last step of their episode does. They come along
        in snapshots, repairs, copies, exports and imports.

        Args:
            episode: An `Episode` of this table, or its id, as in `batch.episode`. It may still be running.
            labels: A dict with `str` keys. A value is anything that JSON holds, and NumPy's scalars and arrays are
                converted. None removes a label. One episode's labels may take 64 KiB as JSON, in 16 levels.

        Raises:
            KeyError: The episode has been evicted or deleted, or never existed.
            ValueError: A value is one that JSON can't hold, such as NaN or infinity, the labels are too large, or
                `episode` is a bool or belongs to another table.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("demos")
            >>> episode = table.add_episode({"obs": [10, 11]}, labels={"task": "stack", "split": "test"})
            >>> table.label(episode, {"success": True, "split": None})
            >>> episode.labels
            {'task': 'stack', 'success': True}
        """
        handle = self._handle
        labelling.label(handle, listing.episode_id(episode, handle), label_checks.clean(labels, handle.where))

    def delete_episodes(self, episodes: Any) -> int:
        """Deletes episodes for good, so that their steps are never drawn, read, counted or exported again.

        Their steps act as evicted ones do: a read raises `KeyError`, a write is dropped and counted, and a window stops
        at them. No other id changes. If a deleted episode was running, its stream starts a new one. The steps still
        count against `capacity`, and their space returns when they are evicted. `Store.copy_table` makes a table
        without them.

        Args:
            episodes: One or many `Episode`s of this table or episode ids, or a `View` of this table.

        Returns:
            How many of those episodes were still there.

        Raises:
            KeyError: The table never had an episode with one of those ids.
            ValueError: `episodes` holds bools or another table's episodes, or the table belongs to a drop-in buffer.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("demos")
            >>> for success in [True, False, True]:
            ...     episode = table.add_episode({"obs": [10, 11]}, labels={"success": success})
            >>> table.delete_episodes(table.select_episodes({"success": False}))
            1
            >>> len(table), table.ids
            (4, range(0, 6))
        """
        self._refuse_drop_in("needs all of its steps")
        listed = episodes.episodes() if isinstance(episodes, View) else episodes
        return stored.delete(self._handle, listing.episode_ids(listed, self._handle))

    def update(self, ids: Any, values: Step) -> int:
        """Writes new values into the mutable fields of stored steps, such as a recurrent state.

        If a mutable `terminated` or `truncated` is set this way, n-step windows stop there. The episodes stay as they
        were added, whether a flag is set or cleared.

        Args:
            ids: The steps' ids in any shape, such as the `[B, T]` of a batch of sequences, or a `Batch` that was read
                from this table. Writes to -1 and to steps that have been evicted or deleted are dropped. If an id is
                repeated, its last value wins.
            values: A dict of some mutable fields. Each value has the shape of `ids`, followed by its field's shape.

        Returns:
            How many writes were dropped.

        Raises:
            FieldError: A field is unknown or isn't mutable, or its values don't fit.
            KeyError: The table never gave out one of the ids.
            ValueError: The ids aren't whole numbers, or the batch came from another table or from a `Mixture`.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("replay", fields={"value": stepwell.Field((), "float32", mutable=True)})
            >>> ids = table.extend({"value": [0, 0, 0]})
            >>> table.update([2, -1], {"value": [0.5, 9.0]})
            1
            >>> table.get(ids)["value"].tolist()
            [0.0, 0.0, 0.5]
        """
        handle = self._handle
        handle.store.require_writable()
        return writing_back.update(handle, self._own(ids).ids if isinstance(ids, Batch) else ids, values)

    def set_priorities(self, ids_or_batch: Any, priorities: Any) -> int:
        """Sets the priorities of stored steps.

        A step is drawn in proportion to `priority ** alpha`, so one with priority 0 is never drawn. Add a small
        constant to errors that can vanish.

        Args:
            ids_or_batch: The steps' ids, or a `Batch` that was read from this table. For a batch of sequences, each
                window's anchor gets the priority. Writes to -1 and to steps that have been evicted or deleted are
                dropped. If an id is repeated, its last priority wins.
            priorities: One finite, non-negative number for each id, or for each row of the batch.

        Returns:
            How many writes were dropped.

        Raises:
            ValueError: The table has no `alpha`, a priority is negative or not finite, their number is wrong, or the
                batch came from another table or from a `Mixture`.
            KeyError: The table never gave out one of the ids.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open(seed=0).table("replay", alpha=0.6)
            >>> ids = table.extend({"obs": [10, 11, 12]})
            >>> table.set_priorities(ids, [0.0, 2.5, 0.0])
            0
            >>> table.sample(4)["obs"].tolist()
            [11, 11, 11, 11]
        """
        handle = self._handle
        handle.store.require_writable()
        ids = anchors(self._own(ids_or_batch)) if isinstance(ids_or_batch, Batch) else ids_or_batch
        return writing_back.set_priorities(handle, ids, priorities)

    def priorities(self, ids: Any) -> Any:
        """Reads the priorities of stored steps as they were set, before `alpha` is applied.

        Args:
            ids: The steps' ids in any shape, or a `Batch` that was read from this table. For a batch of sequences, it
                reads the priority of each window's anchor.

        Returns:
            An array of floats in the shape of `ids`, or one float for one id.

        Raises:
            KeyError: A step has been evicted or deleted, or never existed.
            ValueError: The table has no `alpha`, or the batch came from another table or from a `Mixture`.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("replay", alpha=0.6)
            >>> ids = table.extend({"obs": [10, 11]}, priorities=[0.5, 3.0])
            >>> newest = table.add({"obs": 12})  # gets the largest priority so far
            >>> table.priorities(table.ids).tolist()
            [0.5, 3.0, 3.0]
        """
        arguments.require_alpha(self._handle.alpha, self._handle.where)
        ids = arguments.ids(anchors(self._own(ids)) if isinstance(ids, Batch) else ids, self._handle.where)
        return self._handle.priorities(ids)[()]

    def discard(self, *, before: int | None = None) -> None:
        """Evicts the oldest steps now, or all of them. New steps go on from the same next id.

        The disk blocks are given back once 8 MB of them have come together, and at `Store.close`. Steps that one
        `extend` added share their space, which returns when all of them are gone.

        Args:
            before: The steps with smaller ids than this are dropped. The default drops every step.

        Raises:
            ValueError: `before` isn't a whole number.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("replay")
            >>> ids = table.extend({"obs": [10, 11, 12]})
            >>> table.discard(before=2)
            >>> table.ids
            range(2, 3)
        """
        self._handle.discard(2**62 if before is None else arguments.whole(before, "before", -(2**62)))

    def episode(self, id: int) -> Episode:
        """Finds an episode by its id.

        Args:
            id: The episode's id, as in `batch.episode`. Unlike its place in `episodes()`, the id never changes.

        Returns:
            The episode as it is now.

        Raises:
            KeyError: The episode has been evicted or deleted, or never existed.
            ValueError: `id` isn't a whole number.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("replay")
            >>> ids = table.extend({"obs": [10, 11, 20], "terminated": [False, True, False]})
            >>> table.episode(table.get(2).episode)
            Episode(id=1, steps=1, finished=False, whole=True)
        """
        return Episode(self, listing.episode_id(id, self._handle))

    def newest(self, steps: int) -> View:
        """Makes a view of the newest steps. It moves on as steps are added.

        Args:
            steps: How many steps the view has, at most.

        Returns:
            A view of the steps that are the newest at the time of each of its calls.

        Raises:
            ValueError: `steps` isn't a whole number of at least 1.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open(seed=0).table("replay")
            >>> recent = table.newest(2)
            >>> ids = table.extend({"obs": [10, 11, 12, 13]})
            >>> sorted(set(recent.sample(100)["obs"].tolist()))
            [12, 13]
        """
        self._handle.store.require_open()
        return View(self, Rule(newest=arguments.whole(steps, "steps", 1)))

    def shift(self, ids: Any, by: Any) -> Any:
        """Finds the steps that come some steps later, or earlier, in the same episodes.

        Adding to an id doesn't do that, because the steps of several streams interleave. The cost doesn't grow with
        `by`. Hindsight goals are `table.shift(ids, rng.integers(table.remaining(ids) + 1))`.

        Args:
            ids: The ids to start from, in any shape. An id of -1 stays -1.
            by: How many steps to go on, or back if it is negative. It is broadcast together with `ids`.

        Returns:
            The ids that were reached. A shift past either end of an episode stops at that end.

        Raises:
            KeyError: A step has been evicted or deleted, or never existed.
            ValueError: `ids` and `by` aren't whole numbers, or their shapes can't be broadcast together.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("replay")
            >>> for t in range(3):
            ...     ids = table.add_batch({"obs": [10 + t, 20 + t]})  # two envs, so the first has ids 0, 2 and 4
            >>> table.shift(0, [1, 2, 100, -1]).tolist()
            [2, 4, 4, 0]
        """
        handle = self._handle
        ids, by = arguments.ids(ids, handle.where), arguments.ids(by, handle.where, what="`by`")
        if by.ndim and by.shape != ids.shape:
            try:
                ids, by = (np.asarray(array, order="C") for array in np.broadcast_arrays(ids, by))
            except ValueError:
                raise UsageError(
                    f"{handle.where}: ids of shape {ids.shape} don't go with `by` of {by.shape}."
                ) from None
        return handle.shift(ids, by)[()]

    def remaining(self, ids: Any) -> Any:
        """Counts the steps that follow each step in its episode, so far.

        Args:
            ids: The steps' ids, in any shape.

        Returns:
            The counts, in the shape of `ids`. The count for an id of -1 is 0.

        Raises:
            KeyError: A step has been evicted or deleted, or never existed.
            ValueError: The ids aren't whole numbers.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open().table("replay")
            >>> ids = table.extend({"terminated": [False, False, True, False]})
            >>> table.remaining(ids).tolist()
            [2, 1, 0, 0]
        """
        return self._handle.remaining(arguments.ids(ids, self._handle.where))[()]

    def usage(self) -> usage.Usage:
        """Measures what the table holds.

        Returns:
            A record of ints. `steps` counts the steps that can be read, and `episodes` the episodes that have such a
                step. `raw_bytes` is the size of those steps as they were added, and `disk_bytes` is what the table
                takes on disk.

        Examples:
            >>> import numpy as np, stepwell
            >>> table = stepwell.open().table("replay")
            >>> ids = table.extend({"obs": np.zeros((1000, 84, 84), np.uint8)})
            >>> usage = table.usage()
            >>> usage.steps, usage.raw_bytes, usage.disk_bytes < usage.raw_bytes
            (1000, 7056000, True)
        """
        return usage.of_table(self._handle)

    def _source(self) -> BatchSource:
        return self._handle.reader()

    def _successor(self, gone: BatchSource) -> BatchSource | None:
        self._handle.span()  # moves the handle on to its table's successor, if there is one
        return None if (reader := self._handle.reader()) is gone else reader

    def _added_and_length(self) -> tuple[int, int]:
        return self._handle.span()[1], len(self)

    def _add_to_tally(self, name: bytes, count: int, limit: int, start: int) -> int:
        return tallies.add_within(self._handle, name, count, limit, start)

    def _refuse_drop_in(self, because: str) -> None:
        self._handle.store.require_writable()
        if self._handle.notes is not None:
            raise UsageError(
                f"{self._handle.where} belongs to a drop-in buffer, which {because}. Copy it with `store.copy_table`."
            )

    def _warn_of_padding(self, steps: Any) -> None:
        if type(steps) is Batch and steps.mask is not None and not steps.mask.all():
            warn(f"{self._handle.where}: this window's padding is stored as real steps. Pick its rows by `mask` first.")

    def _clean_priorities(self, priorities: Any) -> Array:
        return arguments.priorities(priorities, self._handle.alpha, self._handle.where)

    def _own(self, batch: Batch) -> Batch:
        """Returns the batch, or refuses it if it was read from anything but this table or its views."""
        if batch.source is not None:
            raise UsageError(f"{self._handle.where}: this batch is from a mixture. Call the mixture's own method.")
        check_origin(batch, (self._handle.uid,), self._handle.where)
        return batch
