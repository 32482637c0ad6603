"""Closer looks from outside at a gauge that grows. Each is summed up, so that the record stays small."""

import collections
from collections.abc import Iterable

from stepwell._doctor.observe import proc
from stepwell._doctor.observe.patterns import commonest, is_library, kind_of, pattern
from stepwell._doctor.record.process import Facts

# The share of the growth that reserved memory must account for.
_ENOUGH = 0.4
# Huge pages come 2 MB at a time, so a few looks may show none. More are compared until they span this much growth.
_TELLING_GROWTH = 8e6
_LEAST_BETWEEN_LOOKS = 1e6
_FEWEST_LOOKS, _MOST_LOOKS = 3, 8


class Targets:
    """What a process's descriptors or mappings lead to, or what its children are."""

    def __init__(self) -> None:
        self._first: collections.Counter[str] | None = None
        self._newest: collections.Counter[str] = collections.Counter()

    def add(self, targets: list[str]) -> tuple[list[str], int]:
        """Those that are new since the first look, or else all; and the number of new ones."""
        # A process that is shutting down would show only what it has left.
        if len(targets) >= self._newest.total():
            self._newest = collections.Counter(targets)
        self._first = self._newest if self._first is None else self._first
        added = self._newest - self._first
        return list((added or self._newest).elements()), added.total()


def describe(targets: list[str], mapped: Iterable[str]) -> Facts:
    """The commonest kind of them, the pattern of its paths, and whether those files are mapped too."""
    kind, paths = commonest(targets)
    return {"kind": kind, "pattern": paths, "is_mapped": len({*targets} & {*mapped}) >= len({*targets}) / 2}


class Pages:
    """Finds memory that was reserved earlier and is only now being written to, as that of `np.zeros` is."""

    def __init__(self, gauge: str) -> None:
        self._gauge = gauge
        self._looks: list[list[proc.Mapping]] = []

    def look(self, pid: int) -> Facts:
        if mappings := [each for each in proc.mappings(pid) if _gauge_of(each) == self._gauge]:
            self._keep(mappings)
        touched = self._being_touched() if len(self._looks) > 1 else []
        facts: Facts = {"looks": len(self._looks), "untouched": sum(each.untouched for each in touched)}
        if touched:
            facts["largest"] = max(each.end - each.start for each in touched)
            facts["pattern"] = pattern(each.path for each in touched)
        return facts

    def _keep(self, newest: list[proc.Mapping]) -> None:
        looks = self._looks
        if len(looks) >= _FEWEST_LOOKS and abs(_growth(looks[-2], newest)) < _LEAST_BETWEEN_LOOKS:
            looks.pop()
        looks.append(newest)
        while len(looks) > _FEWEST_LOOKS and abs(_growth(looks[1], newest)) >= _TELLING_GROWTH:
            del looks[0]
        del looks[:-_MOST_LOOKS]

    def _being_touched(self) -> list[proc.Mapping]:
        """Those whose untouched part has shrunk, if they account for the growth. Neighbours merge at either end."""
        before, after = self._looks[0], self._looks[-1]
        starts, ends = {each.start: each for each in before}, {each.end: each for each in before}
        pairs = [(old, new) for new in after if (old := starts.get(new.start) or ends.get(new.end))]
        pairs = [(old, new) for old, new in pairs if new.untouched < old.untouched and not is_library(new.path)]
        explained = sum(old.untouched - new.untouched for old, new in pairs)
        return [new for _, new in pairs] if explained >= _ENOUGH * _growth(before, after) > 0 else []


def _growth(before: list[proc.Mapping], after: list[proc.Mapping]) -> int:
    return sum(each.resident for each in after) - sum(each.resident for each in before)


def _gauge_of(mapping: proc.Mapping) -> str:
    if not mapping.path.startswith("/"):
        return "anon"
    return "file" if kind_of(mapping.path) == "file" else "shmem"
