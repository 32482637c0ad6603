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
        """Draws transitions `[B, ...]`, with replacement.

        An n-step window stops at its episode's end or newest step. `reward` is its discounted sum, `next_*`
        and the flags are its last step's, and other fields are its first step's.

        Args:
            offsets: Such as `{"obs": [-1, 0], "action": range(16)}`. Each named field gets a time axis, with the steps
                at those distances in the same episode. Beyond it the nearest repeats, and `batch.is_pad[name]` is true.
            seed: An int, or a tuple such as `(run, update)`. The draw then depends only on it and on the steps.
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
        """Draws windows `[B, burn_in + length, ...]` of consecutive steps of one stream.

        A window's anchor, its first step after burn-in, lies at a multiple of `stride` in its episode. With
        `pad`, missing burn-in and an ended episode's tail are zeros, and with `pad="edge"` they repeat the
        nearest step; without, only full windows are drawn. `first_only` fields come back `[B, ...]`, for the
        first real step. `seed` is as for `sample`.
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
        """Raises if it is closed."""
        raise NotImplementedError

    def _successor(self, gone: BatchSource) -> BatchSource | None:
        """Where a read goes on, if another table has taken the place of the one that it began with."""
        return None
