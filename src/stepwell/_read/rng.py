"""A process's random stream for one store."""

from typing import Any

import numpy as np

from stepwell._errors import warn


def seeded(seed: tuple[int, ...]) -> np.random.Generator:
    """A generator that depends only on the seed.

    The seed is spelled out in a fixed width, since NumPy would take (1,) for (1, 0), and a large number for several
    small ones.
    """
    parts = b"".join(part.to_bytes(20, "little") for part in (len(seed), *seed))
    return np.random.Generator(np.random.PCG64(np.frombuffer(parts, "<u4")))


class SeedWatch:
    """Warns once if two draws running have the same seed."""

    def __init__(self) -> None:
        self._last: tuple[int, ...] | None = None
        self._has_warned = False

    def note(self, seed: tuple[int, ...]) -> None:
        is_repeat, self._last = seed == self._last, seed
        if is_repeat and not self._has_warned:
            self._has_warned = True
            warn(
                f"two draws running have the same seed, {seed if seed[1:] else seed[0]}, and so the same rows. "
                "Give each its own, such as `seed=(run, update)`."
            )


class Rng:
    """`place` tells apart the runs of a store and the processes of a run, which share a seed."""

    def __init__(self, seed: int | None, place: tuple[int, ...]) -> None:
        self.seed, self._place = seed, place
        self._forks = self._pickles = 0
        self.generator = self._start()

    def before_fork(self) -> None:
        self._forks += 1

    def after_fork(self) -> None:
        self._place, self._forks = (*self._place, self._forks), 0
        self.generator = self._start()

    def next_origin(self) -> tuple[int, ...]:
        """Differs for each pickle of a handle that draws from this."""
        self._pickles += 1
        return *self._place, self._pickles

    def state(self) -> dict[str, Any]:
        return {"seed": self.seed, "state": self.generator.bit_generator.state}

    def resume(self, saved: dict[str, Any]) -> None:
        """Goes on from a snapshot's state, unless another seed was asked for."""
        if self.seed in (None, saved["seed"]):
            self.seed, self.generator.bit_generator.state = saved["seed"], saved["state"]

    def _start(self) -> np.random.Generator:
        return np.random.Generator(np.random.PCG64(np.random.SeedSequence(self.seed, spawn_key=self._place)))
