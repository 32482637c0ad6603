"""The steps that a rule picks, less the deleted ones."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from stepwell import _native
from stepwell._engine.open_table import OpenTable
from stepwell._pickles import pickled_as
from stepwell._read import episode_index
from stepwell._read.label_index import LabelFollower
from stepwell._read.request import ALL_STEPS, Rule
from stepwell._read.table_cache import SCAN, Key, kept, kept_already, when_ready
from stepwell._schema import labels, pieces
from stepwell._schema.convert import Array

Result = TypeVar("Result")


def is_plain(table: OpenTable, rule: Rule) -> bool:
    """Whether the rule picks all live ids, as far as this process has heard."""
    return rule == ALL_STEPS and not table.entry.deleted


def advance(table: OpenTable, rule: Rule, for_rule: Rule | None = None) -> _native.Subset | None:
    """Under the lock. Gives the subset once it has caught up."""
    key = Key("steps", rule)
    follower: _Follower | None = kept_already(table, key)
    if follower and follower.subset.is_current(table.native):
        return follower.subset

    def needs(_: _Follower) -> int:
        # A bit for each id and a count for each 256, twice over while they move to a larger place.
        return 8192 + len(rule.episodes or b"") + table.size() * 3 // 8

    follower = kept(table, key, functools.partial(_Follower, table, rule), needs, for_rule or rule)
    return follower.subset if follower.advance(table) else None


def with_subset(table: OpenTable, rule: Rule, job: Callable[[_native.Subset], Result]) -> Result:
    return when_ready(table, functools.partial(advance, table, rule), job)


def count(table: OpenTable, rule: Rule) -> int:
    live = table.size()
    return live if is_plain(table, rule) else with_subset(table, rule, lambda subset: subset.ids.count())


def fix(table: OpenTable, rule: Rule) -> FixedSteps:
    ids = range(*table.native.span())
    if is_plain(table, rule):
        return FixedSteps(ids, None)
    return with_subset(table, rule, lambda subset: FixedSteps(range(*table.native.span()), subset.ids.copy()))


@pickled_as("FixedSteps")
class FixedSteps:
    """Some ids, as they were at one moment, with a bit for each at most. `members` is None if it has all of `span`."""

    def __init__(self, span: range, members: _native.IdSet | tuple[int, int, bytes] | None) -> None:
        self.span = span
        self._members = _native.IdSet(*members) if isinstance(members, tuple) else members
        self._count = len(span) if self._members is None else self._members.count()

    def __reduce__(self) -> tuple[Any, ...]:
        return FixedSteps, (self.span, None if self._members is None else self._members.state())

    def __len__(self) -> int:
        return self._count

    def at(self, ranks: Array) -> Array:
        """The ids with these places in the order of ids."""
        if self._members is None:
            return ranks + self.span.start
        self._members.select(ids := np.array(ranks, np.int64, order="C"))
        return ids

    def contains(self, ids: Array) -> Array:
        found: Array = (ids >= self.span.start) & (ids < self.span.stop)
        if self._members is not None:
            self._members.contains(np.ascontiguousarray(ids), found)
        return found

    def pieces(self, size: int) -> Iterator[Array]:
        return map(self.at, pieces.of_range(range(len(self)), size))


class _Follower:
    """Keeps a native subset in step with the labels and the steps."""

    def __init__(self, table: OpenTable, rule: Rule) -> None:
        self._rule, self._labels = rule, LabelFollower()
        self._wanted = [(key, json.loads(value)) for key, value in rule.labels]
        self._listed = None if rule.episodes is None else np.frombuffer(rule.episodes, np.int64)
        takes_unlabelled = all(value is None for _, value in self._wanted)
        self.subset = _native.Subset(takes_unlabelled and self._listed is None)
        if takes_unlabelled and self._listed is not None:
            self.subset.set_members(table.native, self._listed, np.ones(len(self._listed), bool))

    def advance(self, table: OpenTable) -> bool:
        if self._wanted and not self._labels.is_caught_up(table):
            self._follow_labels(table)
            if not self._labels.is_caught_up(table):
                return False
        index = None
        if self.subset.needs_index(table.native) and (index := episode_index.advance(table, self._rule)) is None:
            return False
        floor = 0 if self._rule.newest is None else self._floor(table, self._rule.newest)
        return floor is not None and self.subset.advance(table.native, index, SCAN, floor)

    def _follow_labels(self, table: OpenTable) -> None:
        records = self._labels.next_records(table)
        verdicts = {
            text: self._matches(labels.from_text(text, table.where)) for text in {each.text for each in records}
        }
        episodes = np.array([record.episode for record in records], np.int64)
        are_members = np.array([verdicts[record.text] for record in records], bool)
        if self._listed is not None:
            are_members &= self._listed.searchsorted(episodes) < self._listed.searchsorted(episodes, "right")
        self.subset.set_members(table.native, episodes, are_members)
        self._labels.passed(records)

    def _matches(self, its_labels: labels.Labels) -> bool:
        return all(its_labels.get(key) == value for key, value in self._wanted)

    def _floor(self, table: OpenTable, newest: int) -> int | None:
        """The oldest of the table's newest steps, once that is known."""
        if not table.entry.deleted:
            return max(0, table.native.span()[1] - newest)
        if (readable := advance(table, ALL_STEPS, for_rule=self._rule)) is None:
            return None
        if (older := readable.ids.count() - newest) <= 0:
            return 0
        readable.ids.select(ids := np.array([older], np.int64))
        return int(ids[0])
