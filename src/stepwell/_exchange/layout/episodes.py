"""The one rule for where episodes end in arrays that have a row for each step."""

import contextlib
from collections.abc import Callable

import numpy as np

from stepwell._exchange.layout import flags, jumps, offsets, vocabulary
from stepwell._exchange.layout.entries import Entry, find, quoted
from stepwell._exchange.layout.parts import Part
from stepwell._exchange.layout.runs import Runs
from stepwell._exchange.source import Request

OPTION = "--episodes with ends:KEY, starts:KEY, lengths:KEY, number:KEY or axis"
_READINGS = (
    (vocabulary.LENGTHS, "lengths", offsets.runs_of_lengths),
    (vocabulary.ENDS, "ends", offsets.runs_of_ends),
    (vocabulary.STARTS, "starts", offsets.runs_of_starts),
    (vocabulary.SPLITS, "starts", offsets.runs_of_starts),
)


def find_runs(part: Part, entries: list[Entry], steps: int, request: Request) -> Runs:
    finder = _Finder(entries, steps, request)
    if part.place:
        return Runs(np.array([steps]), np.array([part.place.end]))
    if request.episodes not in (None, "flat"):
        kind, _, key = str(request.episodes).partition(":")
        return finder.as_told(kind, find(entries, key))
    if part.name:
        if runs := finder.by_offsets_in_part():
            return runs
        finder.doubt_inner_ends(np.array([0, steps]), "its files or groups")
        return Runs.of_lengths(np.array([steps]), last_is_cut=not part.is_finished)
    return finder.by_offsets() or finder.by_numbers() or finder.by_flags()


class _Finder:
    def __init__(self, entries: list[Entry], steps: int, request: Request) -> None:
        self._entries, self._steps, self._request, self._account = entries, steps, request, request.account
        self._short = [entry for entry in entries if entry.column.rows != steps]

    def as_told(self, kind: str, entry: Entry) -> Runs:
        self._account.note(f"Episodes are as --episodes {kind}:{entry.key} says.")
        if entry.column.rows != self._steps or (kind == "lengths" and self._steps == 1):
            if kind == "number":
                raise ValueError(f"{entry.key!r} has {entry.column.rows:,} rows, but there are {self._steps:,} steps")
            read = next(read for _, name, read in _READINGS if name == kind)
            return read(entry, self._steps)._replace(spent=(entry,))
        if kind == "number":
            return self._of_numbers(entry)
        if kind == "lengths" or not flags.is_flag(entry.column):
            raise ValueError(
                f"{entry.key!r} has a row for each step, so it isn't offsets or lengths. For ends:KEY or starts:KEY it "
                "must be one flag a step, and for number:KEY the number of the step's episode"
            )
        boundaries = flags.true_rows(entry.column) + (kind == "ends")
        return Runs.split_at(boundaries, self._steps, last_is_cut=kind == "ends" and self._steps not in boundaries)

    def by_offsets(self) -> Runs | None:
        return self._of_offsets(self._short)

    def by_offsets_in_part(self) -> Runs | None:
        """A file in a folder may list several episodes of its own, as diffusion_policy's `replay_buffer.zarr` does."""
        named = (entry for entry in self._short if entry.is_called(vocabulary.SURELY_OF_EPISODES))
        runs = self._of_offsets(
            [entry for entry in named if 1 < entry.column.rows < self._steps and not entry.is_skipped]
        )
        if runs:
            self._account.note(f"A file or group that has {quoted(runs.spent)} holds several episodes.")
        return runs

    def by_numbers(self) -> Runs | None:
        named = (entry for entry in self._entries if entry.is_called(vocabulary.NUMBERS) and entry not in self._short)
        return self._agreed({("number", entry): self._of_numbers(entry) for entry in named})

    def by_flags(self) -> Runs:
        boundaries, marks = flags.find_marks(self._entries, self._steps)
        if not marks and (runs := self._by_unnamed_offsets()):
            return runs
        if marks:
            self._account.note(f"Episodes are marked by {quoted(marks)}.")
        unmarked = self._jumps(boundaries)
        if not marks and not len(unmarked):
            self._account.doubt(f"found no end of an episode, so it is one episode. If not, use {OPTION}.")
        has_only_starts = bool(marks) and all(entry.is_called(vocabulary.START_FLAGS) for entry in marks)
        last_is_cut = self._steps not in boundaries and not has_only_starts
        return Runs.split_at(np.concatenate([boundaries, unmarked]), self._steps, last_is_cut=last_is_cut)

    def doubt_inner_ends(self, edges: np.ndarray, decider: str) -> None:
        for entry in (entry for entry in self._entries if entry not in self._short):
            if kind := self._kind_of_inner_marks(entry, np.append(edges, 0)):
                self._account.doubt(
                    f"episodes were taken from {decider}, but {entry.key!r} "
                    f"{'also changes' if kind == 'number' else 'is also true'} inside some. "
                    f"To end episodes there, use --episodes {kind}:{entry.key}."
                )
                return

    def _kind_of_inner_marks(self, entry: Entry, edges: np.ndarray) -> str | None:
        """How `--episodes` would read the array, if it marks episodes elsewhere than at `edges`."""
        if entry.is_called(vocabulary.END_FLAGS):
            marked = flags.find_marks([entry], self._steps).boundaries
            # A flag that stays true up to the episode's end, as robomimic's `dones` does, is no cause for doubt.
            return None if np.isin(np.setdiff1d(marked, edges) + 1, marked).all() else "ends"
        if entry.is_called(vocabulary.START_FLAGS):
            return None if np.isin(flags.find_marks([entry], self._steps).boundaries, edges).all() else "starts"
        if entry.is_called(vocabulary.NUMBERS):
            return None if np.isin(flags.rows_with_new_number(entry), edges).all() else "number"
        return None

    def _of_offsets(self, entries: list[Entry]) -> Runs | None:
        found = {
            (kind, entry): runs
            for entry in entries
            for words, kind, read in _READINGS
            if entry.is_called(words) and (runs := self._read(read, kind, entry))
        }
        runs = self._agreed(found)
        return runs and runs._replace(spent=tuple(entry for _, entry in found))

    def _read(self, read: Callable[[Entry, int], Runs], kind: str, entry: Entry) -> Runs | None:
        try:
            return read(entry, self._steps)
        except ValueError as fault:
            if entry.is_skipped:
                return None
            raise ValueError(f"{fault}. If they aren't episodes' {kind}, use `--skip {entry.key}`") from None

    def _agreed(self, found: dict[tuple[str, Entry], Runs]) -> Runs | None:
        if not found:
            return None
        runs, deciders = next(iter(found.values())), quoted(entry for _, entry in found)
        if any(not np.array_equal(other.lengths, runs.lengths) for other in found.values()):
            options = " or ".join(f"{kind}:{entry.key}" for kind, entry in found)
            raise ValueError(f"{deciders} give different episodes. Choose with --episodes {options}")
        self._account.note(f"Episodes are given by {deciders}.")
        if runs.streams is None:
            self.doubt_inner_ends(np.cumsum(runs.lengths), deciders)
        return runs

    def _of_numbers(self, entry: Entry) -> Runs:
        runs = flags.runs_of_numbers(entry, self._entries)
        if runs.streams is not None:
            self._account.doubt(
                f"numbers in {entry.key!r} come back after others. Steps with the same number are taken for one "
                "episode, until a flag ends it."
            )
        return runs

    def _by_unnamed_offsets(self) -> Runs | None:
        """Whatever they are called, integers that add up to the steps are lengths, and those that rise to it ends."""
        found = {}
        for entry in self._short:
            if np.dtype(entry.column.dtype).kind in "iu" and not entry.is_outcome and not entry.is_skipped:
                with contextlib.suppress(ValueError):
                    values = offsets.whole_numbers(entry, self._steps // 2)
                    if len(values) and values[-1] == self._steps:
                        found["ends", entry] = offsets.runs_of_ends(entry, self._steps)
                    else:
                        found["lengths", entry] = offsets.runs_of_lengths(entry, self._steps)
        for kind, entry in found:
            self._account.doubt(
                f"{entry.key!r} is taken for the episodes' {kind}. If it isn't, use --skip {entry.key}."
            )
        return self._agreed(found)

    def _jumps(self, boundaries: np.ndarray) -> np.ndarray:
        if not (pairs := jumps.find_pairs([entry for entry in self._entries if entry not in self._short])):
            return boundaries[:0]
        found = jumps.find_jumps(pairs, boundaries, self._request.piece_bytes)
        mismatch = f"`{pairs[0][0].name}` isn't the previous row's `{pairs[0][1].name}`"
        if found is None:
            self._account.doubt(
                f"in most rows {mismatch}, so that ends no episode. If the rows are shuffled, only single steps of "
                "this table mean anything, and no window or n-step return does."
            )
            return boundaries[:0]
        if len(found):
            self._account.doubt(
                f"in {len(found):,} places that no flag marks, {mismatch}. An episode ends at each of these jumps. "
                "With --episodes ends:KEY, only that flag ends one."
            )
        return found
