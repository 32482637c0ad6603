"""A part's arrays with their names, and the number of its steps."""

import dataclasses
import re
from collections.abc import Collection, Iterable

from stepwell._exchange.arrays.column import Column
from stepwell._exchange.layout import vocabulary
from stepwell._exchange.layout.parts import Part
from stepwell._exchange.naming import Naming
from stepwell._schema import names


@dataclasses.dataclass(frozen=True, eq=False)
class Entry:
    key: str
    name: str  # of its field
    column: Column
    is_skipped: bool  # it isn't stored, but may still say where episodes end

    def is_called(self, words: Collection[str] | re.Pattern[str]) -> bool:
        """In the file, or by `rename`."""
        spellings = {vocabulary.plain(self.key), vocabulary.plain(self.name)}
        if isinstance(words, re.Pattern):
            return any(map(words.fullmatch, spellings))
        return not spellings.isdisjoint(words)

    @property
    def is_action(self) -> bool:
        return vocabulary.is_action(self.key) or vocabulary.is_action(self.name)

    @property
    def is_reward(self) -> bool:
        return vocabulary.is_reward(self.key) or vocabulary.is_reward(self.name)

    @property
    def is_outcome(self) -> bool:
        """Whether it belongs to a step as a whole, and not to the observation before or after it."""
        return self.is_action or self.is_reward or self.is_called(vocabulary.END_FLAGS | vocabulary.GOES_ON_FLAGS)


def entries_of(part: Part, naming: Naming) -> list[Entry]:
    def entry(key: str, column: Column) -> Entry:
        usual = part.usual_names.get(key)
        return Entry(key, naming.name_of(key, usual), column, naming.skips(key, usual))

    return [entry(key, column) for key, column in part.columns.items()]


def leader_of(entries: list[Entry]) -> Entry:
    """The array whose rows are the steps: the actions, or else the rewards, or else the longest."""
    kept = [entry for entry in entries if not entry.is_skipped] or entries
    for candidates in (
        [entry for entry in kept if entry.is_action],
        [entry for entry in kept if "action" in entry.key.lower() and "mask" not in entry.key.lower()],
        [entry for entry in kept if entry.is_reward],
    ):
        if candidates:
            return max(candidates, key=lambda entry: entry.column.rows)
    return max(kept, key=lambda entry: entry.column.rows)


def find(entries: list[Entry], key: str) -> Entry:
    """The one that `--episodes` names."""
    for entry in entries:
        if key in (entry.key, entry.name, f"meta/{entry.key}", f"data/{entry.key}"):
            return entry
    raise ValueError(f"--episodes names {key!r:.80}, but its arrays are {names.some(entry.key for entry in entries)}")


def quoted(entries: Iterable[Entry]) -> str:
    return names.some(entry.key for entry in entries)
