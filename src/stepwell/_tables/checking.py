"""Verifies a whole store, and repairs it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from stepwell._engine import durability
from stepwell._engine.layout import EPISODE_SIZE, OPENS, Tape
from stepwell._engine.open_table import EPISODE, FLAGS, OpenTable
from stepwell._errors import Gone, Missing, written_elsewhere
from stepwell._tables import labelling
from stepwell._tables.repair import close_gaps
from stepwell._tables.store_handle import StoreHandle
from stepwell._tables.table_handle import TableHandle

# The lock is let go after each so many steps.
_RUN = 4096
_MAX_LISTED = 20


def check(store: StoreHandle, repair: bool) -> list[str]:
    if repair:
        store.require_writable()
    engine = store._open()
    problems = list(engine.salvaged)
    with engine.changing:
        # A crash may tear one copy of a record, which is no damage.
        may_be_torn = engine.follower and engine.follower.catalog_awaits_renewal
        if not may_be_torn and (flaws := engine.journal.flaws()):
            problems.append(f"the catalog has lost a copy of {flaws} records{'; it was rewritten' * repair}")
            if repair:
                engine.journal.compact()
    checks = []
    for name in store.table_names():
        with contextlib.suppress(Missing, Gone):  # it has been dropped since
            checks.append(_Check(TableHandle.find(store, name), repair))
    store.require_open()
    # Closing one table's gaps can evict another's steps, so all are counted first.
    if repair and any(each.bad for each in checks):
        for each in checks:
            each.close_gaps()
        for each in checks:
            each.count_evicted()
    problems += [f"table {each.name!r}: {problem}" for each in checks for problem in each.problems]
    if problems and engine.follower and engine.follower.was_changed_elsewhere():
        raise written_elsewhere(store.path)
    if repair:
        engine.salvaged = []
        durability.flush(engine)
    return problems


class _Check:
    """Verifies one table. With `repair`, it mends at once all that takes no room."""

    def __init__(self, handle: TableHandle, repair: bool) -> None:
        self._handle, self._table, self._repair = handle, handle._table, repair
        self.name, self.bad = handle.name, list[tuple[range, str]]()
        self.problems = [*self._check_steps(), *self._check_priorities(), *self._check_labels()]
        self._sound = self._table.size() - sum(len(ids) for ids, _ in self.bad)

    def close_gaps(self) -> None:
        if self.bad:
            outcome, deleted = close_gaps(self._handle, [ids for ids, _ in self.bad])
            self.problems.append(outcome)
            self._sound -= deleted
            self._check_evicted_episodes()

    def count_evicted(self) -> None:
        if (evicted := self._sound - self._table.size()) > 0:
            self.problems.append(f"the disk budget evicted {evicted:,} sound steps, to make room for the repair")

    def _check_steps(self) -> Iterator[str]:
        # Both must run, since each also mends what it finds.
        links_are_right = self._verify()
        episodes_are_right = bool(self.bad) or self._check_evicted_episodes()
        if not (links_are_right and episodes_are_right):
            yield f"links between steps are wrong{'; they were rewritten' * self._repair}"
        for ids, reason in self.bad[:_MAX_LISTED]:
            span = f"step {ids.start} is" if len(ids) == 1 else f"steps {ids.start} to {ids[-1]} are"
            yield f"{span} {'lost' if self._repair else 'damaged'} ({reason})"
        if rest := self.bad[_MAX_LISTED:]:
            yield f"so are {sum(len(ids) for ids, _ in rest):,} more steps, in {len(rest):,} places"

    def _check_priorities(self) -> Iterator[str]:
        native = self._table.native
        with self._table.store.changing:
            sound = self._table.layout.alpha is None or native.priorities_sound()
            if self._repair and not sound:
                native.distrust_priorities()
                native.settle(priorities=True)
        if not sound:
            yield f"priorities are damaged{'; those got the largest priority, as new steps do' * self._repair}"

    def _check_labels(self) -> Iterator[str]:
        if not labelling.check(self._handle, self._repair):
            yield f"some labels are damaged{'; their episodes have their earlier labels, or none' * self._repair}"

    def _verify(self) -> bool:
        """Fills `bad`. Returns whether the sound steps' links are right."""
        table, bad, linked = self._table, self.bad, True
        at, stop = table.native.span()
        while True:
            with table.store.changing:
                table.native.settle(priorities=False)
                if (at := max(at, table.native.span()[0])) >= stop:
                    return linked
                at, reason, links_right, _ = table.native.verify(at, min(stop, at + _RUN), mend=self._repair)
                if self._repair and not links_right:
                    table.store.session.touch(table.table_id, True)
            linked &= links_right
            if reason:
                start = at
                # A run of damaged steps is listed once, with the reason for its first.
                if bad and bad[-1][0].stop == at:
                    run, reason = bad.pop()
                    start = run.start
                at += 1
                bad.append((range(start, at), reason))

    def _check_evicted_episodes(self) -> bool:
        """Returns whether the records of evicted episodes are right. A repair has searches begin after them.

        The search for the first live episode reads those records, and no live row vouches for them.
        """
        table = self._table
        with table.store.changing:
            first, episode = table.native.span()[0], _first_opened(table)
            evicted = range(table.entry.episode, episode)
            right = all(table.number(Tape.EPISODES, id * EPISODE_SIZE) < first for id in evicted)
            if self._repair and not right:
                table.store.journal.commit(["set", table.table_id, {"first": first, "episode": episode}], urgent=True)
        return right


def _first_opened(table: OpenTable) -> int:
    """The oldest episode whose first step is live, going by the rows."""
    first, next_id = table.native.span()
    for start in range(first, next_id, _RUN):
        headers = table.headers(start, min(next_id, start + _RUN))
        if len(opened := headers[headers[:, FLAGS] & OPENS != 0, EPISODE]):
            return int(opened[0])
    return table.head().episodes
