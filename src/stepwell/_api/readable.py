"""The reading calls that tables, mixtures and sharded tables share."""

from collections.abc import Sequence
from typing import Any, Protocol

from stepwell._read.batch import Batch
from stepwell._read.request import MAX_BATCH, MAX_WINDOW, Wanted, Window
from stepwell._schema import arguments, names

Names = str | Sequence[str]


class BatchSource(Protocol):
    """Carries out the calls, once their arguments are clean."""

    def transitions(self, count: int, n_step: int, gamma: float, beta: float, fields: Wanted) -> Batch: ...

    def sequences(
        self, count: int, window: Window, first_only: tuple[str, ...], beta: float, fields: Wanted
    ) -> Batch: ...


class Readable:
    __slots__ = ()

    def sample(
        self, batch_size: int, *, n_step: int = 1, gamma: float = 0.99, beta: float = 0.4, fields: Names | None = None
    ) -> Batch:
        """Draws transitions `[B, ...]`, with replacement.

        An n-step window stops at its episode's end or newest step. `reward` is its discounted sum, `next_*`
        and the flags are its last step's, and other fields are its first step's.
        """
        return self._source().transitions(
            arguments.whole(batch_size, "batch_size", 1, MAX_BATCH),
            arguments.whole(n_step, "n_step", 1),
            arguments.real(gamma, "gamma", 1),
            arguments.real(beta, "beta", 1),
            None if fields is None else wanted(fields),
        )

    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        burn_in: int = 0,
        stride: int = 1,
        pad: bool = True,
        across_episodes: bool = False,
        first_only: Names = (),
        beta: float = 0.4,
        fields: Names | None = None,
    ) -> Batch:
        """Draws windows `[B, burn_in + length, ...]` of consecutive steps of one stream.

        A window's anchor, its first step after burn-in, lies at a multiple of `stride` in its episode. With
        `pad`, missing burn-in and an ended episode's tail are zeros; without, only full windows are drawn.
        `first_only` fields come back `[B, ...]`, for the first real step.
        """
        source, count = self._source(), arguments.whole(batch_size, "batch_size", 1, MAX_BATCH)
        window = Window(
            arguments.whole(burn_in, "burn_in", 0, MAX_WINDOW),
            arguments.whole(length, "length", 1, MAX_WINDOW),
            arguments.whole(stride, "stride", 1),
            bool(pad),
            bool(across_episodes),
        )
        first = names.as_names(first_only, "first_only")
        return source.sequences(count, window, first, arguments.real(beta, "beta", 1), wanted(fields))

    def _source(self) -> BatchSource:
        """Raises if it is closed."""
        raise NotImplementedError


def wanted(fields: Any) -> Wanted:
    return None if fields is None else names.as_names(fields, "fields")
