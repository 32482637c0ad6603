"""Finds an episode's labels on the label tape. All under the lock."""

from array import array
from collections.abc import Iterator

from stepwell._engine import label_log
from stepwell._engine.label_log import LabelRecord
from stepwell._engine.open_table import OpenTable
from stepwell._read.request import ALL_STEPS
from stepwell._read.table_cache import Key, kept

_KEY = Key("labels")
_RUN = 512
# A first look at many labels lets go of the lock after each so many bytes.
_SCAN_BYTES = 256 << 10


class LabelFollower:
    """Walks along a table's label tape, and remembers how far it has come."""

    def __init__(self) -> None:
        self._position = 0

    def is_caught_up(self, table: OpenTable) -> bool:
        start, end = label_log.span(table)
        return max(start, self._position) >= end

    def next_records(self, table: OpenTable) -> list[LabelRecord]:
        """Some of the records that are new. The same ones are returned again until they are given to `passed`."""
        start, end = label_log.span(table)
        start, found = max(start, self._position), []
        for record in label_log.records(table, start, end):
            found.append(record)
            if record.end - start > min(_SCAN_BYTES, table.store.budget.piece_bytes // 8):
                break
        return found

    def passed(self, records: list[LabelRecord]) -> None:
        self._position = records[-1].end


class LabelIndex:
    """The address of each episode's last record."""

    def __init__(self) -> None:
        self._follower, self._start = LabelFollower(), 0
        self._runs: dict[int, array[int]] = {}

    def advance(self, table: OpenTable) -> bool:
        """Returns True once it has caught up."""
        if (start := table.entry.labels.start) != self._start:
            self._runs, self._start = {number: run for number, run in self._runs.items() if max(run) >= start}, start
        if self._follower.is_caught_up(table):
            return True
        for record in (records := self._follower.next_records(table)):
            number, place = divmod(record.episode, _RUN)
            if number not in self._runs:
                self._runs[number] = array("q", [-1]) * _RUN
            self._runs[number][place] = record.address
        self._follower.passed(records)
        return self._follower.is_caught_up(table)

    def address(self, episode: int) -> int:
        """-1 if it has no record."""
        run = self._runs.get(episode // _RUN)
        return run[episode % _RUN] if run and run[episode % _RUN] >= self._start else -1

    def text(self, table: OpenTable, episode: int) -> bytes:
        """Empty if it has no record."""
        return b"" if (address := self.address(episode)) < 0 else label_log.text_at(table, address)

    def last_records(self, table: OpenTable) -> Iterator[LabelRecord]:
        records = label_log.records(table, *label_log.span(table))
        return (record for record in records if self.address(record.episode) == record.address)

    def ram_bytes(self) -> int:
        return (len(self._runs) + 8) * (8 * _RUN + 192)


def advance(table: OpenTable) -> LabelIndex | None:
    """Gives the index once it has caught up."""
    index = kept(table, _KEY, LabelIndex, LabelIndex.ram_bytes, ALL_STEPS)
    return index if index.advance(table) else None
