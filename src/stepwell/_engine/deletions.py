"""Which of a table's episodes have been deleted, as a bit for each."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from stepwell import _native
from stepwell._schema.convert import Array

_RUN = _native.EPISODES_IN_RUN
_RUN_BYTES = _RUN // 8


class _Run(NamedTuple):
    until: int  # all the steps of its deleted episodes have smaller ids
    bits: int


class Deletions:
    """An immutable set of episode ids. It keeps them in runs of ids, and only a run with a member takes room."""

    def __init__(self, runs: dict[int, _Run]) -> None:
        self._runs = runs

    @classmethod
    def of(cls, episodes: Array, until: int) -> Deletions:
        runs = {}
        for number, rows in _by_run(episodes):
            flags = np.zeros(_RUN, bool)
            flags[episodes[rows] % _RUN] = True
            runs[number] = _Run(until, int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little"))
        return cls(runs)

    @classmethod
    def load(cls, values: list[list[Any]]) -> Deletions:
        runs = {int(number): _Run(int(until), int(bits, 16)) for number, until, bits in values}
        if not all(0 <= number < 2**40 and 0 <= run.bits < 1 << _RUN for number, run in runs.items()):
            raise ValueError("a deleted episode is out of range")
        return cls(runs)

    def dump(self) -> list[list[Any]]:
        return [[number, run.until, f"{run.bits:x}"] for number, run in self._runs.items()]

    def __bool__(self) -> bool:
        return bool(self._runs)

    def __contains__(self, episode: int) -> bool:
        return bool((run := self._runs.get(episode // _RUN)) and run.bits >> episode % _RUN & 1)

    def __or__(self, other: Deletions) -> Deletions:
        runs = dict(self._runs)
        for number, run in other._runs.items():
            known = runs.get(number, run)
            runs[number] = _Run(max(run.until, known.until), run.bits | known.bits)
        return Deletions(runs)

    @functools.cached_property
    def native(self) -> _native.EpisodeSet | None:
        runs = [(number, run.bits.to_bytes(_RUN_BYTES, "little")) for number, run in self._runs.items()]
        return _native.EpisodeSet(runs) if runs else None

    @property
    def ram_bytes(self) -> int:
        return len(self._runs) * 4 * _RUN_BYTES

    def contains(self, episodes: Array) -> Array:
        found = np.zeros(len(episodes), bool)
        for number, rows in _by_run(episodes) if self._runs else ():
            if run := self._runs.get(number):
                bits = np.frombuffer(run.bits.to_bytes(_RUN_BYTES, "little"), np.uint8)
                found[rows] = np.unpackbits(bits, bitorder="little")[episodes[rows] % _RUN]
        return found

    def count_from(self, episode: int) -> int:
        return sum((run.bits >> max(0, episode - number * _RUN)).bit_count() for number, run in self._runs.items())

    def without_evicted(self, first: int) -> Deletions:
        runs = {number: run for number, run in self._runs.items() if run.until > first}
        return Deletions(runs) if len(runs) < len(self._runs) else self

    def below(self, episode: int) -> Deletions:
        """The members with ids below `episode`. After a power loss, the higher ids are given out again."""
        runs = {}
        for number, run in self._runs.items():
            if bits := run.bits % (1 << min(_RUN, max(0, episode - number * _RUN))):
                runs[number] = run._replace(bits=bits)
        return Deletions(runs)


NO_DELETIONS = Deletions({})


def _by_run(episodes: Array) -> Iterator[tuple[int, Array]]:
    """Each run's number, and the places of its episodes."""
    order = np.argsort(episodes, kind="stable")
    numbers, starts = np.unique(episodes[order] // _RUN, return_index=True)
    return zip(numbers.tolist(), np.split(order, starts[1:]), strict=False)
