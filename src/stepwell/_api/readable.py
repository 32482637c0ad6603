"""The reading calls that tables, mixtures and sharded tables share."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol

from stepwell._api import reading_options
from stepwell._api.reading_options import Names
from stepwell._errors import Gone, UsageError
from stepwell._read.batch import Batch
from stepwell._read.request import MAX_BATCH, MAX_WINDOW, Offsets, Seed, Wanted, Window
from stepwell._schema import arguments, names
from stepwell._schema.flags import flag


class BatchSource(Protocol):
    """Carries out the calls, once their arguments are clean."""

    def transitions(
        self,
        count: int,
        n_step: int,
        gamma: float,
        beta: float,
        fields: Wanted,
        seed: Seed | None,
        offsets: Offsets | None,
    ) -> Batch: ...

    def sequences(
        self, count: int, window: Window, first_only: tuple[str, ...], beta: float, fields: Wanted, seed: Seed | None
    ) -> Batch: ...


class Readable:
    __slots__ = ()

    def sample(
        self,
        batch_size: int,
        *,
        n_step: int = 1,
        gamma: float = 0.99,
        beta: float = 0.4,
        fields: Names | None = None,
        offsets: Mapping[str, Any] | None = None,
        seed: int | tuple[int, ...] | None = None,
    ) -> Batch:
        """Draws a batch of transitions at random, with replacement.

        Args:
            batch_size: How many transitions to draw.
            n_step: Makes each transition span up to this many steps. Its `reward` is their discounted sum, its `next_*`
                fields and end flags are the last step's, and all other fields are the first step's. It spans fewer
                where it reaches its episode's end or newest step, or a step whose `next_X` isn't the following step's
                `X`.
            gamma: The discount for each step, from 0 to 1. It is used for the n-step `reward` and `batch.discount`.
            beta: The exponent of the importance weights in `batch.weights`, from 0 to 1. It matters only with
                priorities.
            fields: The name of a field to read, or a list of names. A dict's name picks all that it holds. The default
                is every field.
            offsets: Also reads other steps of the same episode, as in `{"obs": [-1, 0], "action": range(16)}`. Each
                named field gets a time axis, with the steps at those distances from the drawn one. A dict's name stands
                for all that it holds, and a name needn't be in `fields` too. Beyond the episode's stored steps the
                nearest one repeats, `reward` is 0, and `batch.is_pad[name]` is true. A step is drawn only once the
                steps at its offsets are written or its episode has ended.
            seed: An int, or a tuple such as `(run, update)`. The draw then depends only on the seed and on what is
                stored, so a run can resume exactly, even with a `Loader` that draws ahead. Giving the same seed twice
                running warns once.

        Returns:
            A batch whose arrays are shaped `[batch_size, ...]`. They are yours, and never change afterwards.

        Raises:
            NotEnoughData: There is nothing to draw. The call doesn't wait for steps.
            FieldError: `fields` or `offsets` names a field that doesn't exist.
            ValueError: An argument is out of range, `offsets` is combined with an `n_step` above 1, or the batch would
                be larger than the job's memory.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open(seed=0).table("replay")
            >>> ids = table.extend({"obs": [10, 11, 12], "reward": [1, 1, 1], "terminated": [False, False, True]})
            >>> batch = table.sample(64, n_step=2, gamma=0.5)
            >>> sorted(set(zip(batch["obs"].tolist(), batch["reward"].tolist(), batch.discount.tolist())))
            [(10, 1.5, 0.25), (11, 1.5, 0.0), (12, 1.0, 0.0)]
            >>> batch = table.sample(64, offsets={"obs": [-1, 0]})
            >>> batch["obs"].shape, batch.is_pad["obs"].shape, batch["reward"].shape
            ((64, 2), (64, 2), (64,))
        """
        source, count = self._source(), arguments.whole(batch_size, "batch_size", 1, MAX_BATCH)
        n_step, gamma = arguments.whole(n_step, "n_step", 1), arguments.real(gamma, "gamma", 1)
        beta, fields = arguments.real(beta, "beta", 1), None if fields is None else reading_options.wanted(fields)
        distances = None if offsets is None else reading_options.offsets(offsets, "`n_step`" if n_step > 1 else None)
        seed = None if seed is None else reading_options.seed(seed)
        while True:
            try:
                return source.transitions(count, n_step, gamma, beta, fields, seed, distances)
            except Gone:
                if (successor := self._successor(source)) is None:
                    raise
            source = successor

    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        burn_in: int = 0,
        stride: int = 1,
        pad: bool | Literal["edge"] = True,
        across_episodes: bool = False,
        first_only: Names = (),
        beta: float = 0.4,
        fields: Names | None = None,
        seed: int | tuple[int, ...] | None = None,
    ) -> Batch:
        """Draws a batch of windows at random, with replacement. A window is consecutive steps of one stream.

        A window is named by its anchor, which is its first step after the burn-in, and it has its anchor's priority. It
        can be drawn once its stream has written its last step, or with padding once its episode has ended. A window
        runs across a step whose `next_X` isn't the following step's `X`, and the table warns once when one does.

        The first call with a new shape of window reads the header of every step once, and later calls read only those
        of the new steps.

        Args:
            batch_size: How many windows to draw.
            length: How many steps a window has from its anchor on.
            burn_in: How many more steps it has before its anchor, as for warming up a recurrent state.
            stride: Anchors lie at multiples of this in their episode.
            pad: What to do where a window reaches past its episode. True fills missing burn-in, and the tail of a
                finished or cut episode, with zeros, so that every step gets trained on. "edge" repeats the nearest real
                step instead, with a `reward` of 0. In either padding, `batch.mask` is false and the ids are -1. False
                draws only full windows.
            across_episodes: Lets a window run through the earlier and later episodes of its stream.
            first_only: The names of fields that come back for the window's first real step alone, shaped
                `[batch_size, ...]`, such as a recurrent state.
            beta: The exponent of the importance weights in `batch.weights`, from 0 to 1.
            fields: The fields to read, as for `sample`.
            seed: Fixes the draw, as for `sample`.

        Returns:
            A batch whose arrays are shaped `[batch_size, burn_in + length, ...]`, with the attributes `mask`,
                `is_first` and `is_last`.

        Raises:
            NotEnoughData: No window of this shape can be drawn yet.
            FieldError: `fields` or `first_only` names a field that doesn't exist.
            ValueError: An argument is out of range, `pad` is any text but "edge", or the batch would be larger than the
                job's memory.

        Examples:
            >>> import stepwell
            >>> table = stepwell.open(seed=0).table("replay")
            >>> episode = table.add_episode({"obs": [10, 11, 12]})
            >>> batch = table.sample_sequences(64, 2, burn_in=1, stride=2)
            >>> sorted(set(map(tuple, batch["obs"].tolist())))
            [(0, 10, 11), (11, 12, 0)]
            >>> sorted(set(map(tuple, batch.mask.tolist())))
            [(False, True, True), (True, True, False)]
        """
        source, count = self._source(), arguments.whole(batch_size, "batch_size", 1, MAX_BATCH)
        if isinstance(pad, str) and pad != "edge":
            raise UsageError(f"pad: expected True, False or 'edge', got {pad!r:.60}.")
        window = Window(
            arguments.whole(burn_in, "burn_in", 0, MAX_WINDOW),
            arguments.whole(length, "length", 1, MAX_WINDOW),
            arguments.whole(stride, "stride", 1),
            isinstance(pad, str) or flag(pad, "pad"),
            flag(across_episodes, "across_episodes"),
            edge=isinstance(pad, str),
        )
        first = names.as_names(first_only, "first_only")
        beta, fields, seed = arguments.real(beta, "beta", 1), reading_options.wanted(fields), reading_options.seed(seed)
        while True:
            try:
                return source.sequences(count, window, first, beta, fields, seed)
            except Gone:
                if (successor := self._successor(source)) is None:
                    raise
            source = successor

    def _source(self) -> BatchSource:
        """What carries out the reading calls. Raises if the store is closed."""
        raise NotImplementedError

    def _successor(self, gone: BatchSource) -> BatchSource | None:
        """Where a read goes on, if another table has taken the place of the one that it began with."""
        return None
