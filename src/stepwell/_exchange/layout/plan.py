"""Says, for one part, which rows of which array each field takes."""

import dataclasses
from typing import NamedTuple

import numpy as np

from stepwell._exchange.arrays.column import Column, Merged
from stepwell._exchange.layout import advice, axis, envs, episodes, filler, vocabulary
from stepwell._exchange.layout.entries import Entry, entries_of, leader_of, quoted
from stepwell._exchange.layout.filler import Filler
from stepwell._exchange.layout.parts import Part
from stepwell._exchange.layout.runs import Runs
from stepwell._exchange.naming import refuse_clashes
from stepwell._exchange.source import Request
from stepwell._schema.convert import Array


class Take(NamedTuple):
    """A field's values: for each run, its column's rows from `first_rows` on."""

    key: str
    name: str
    column: Column
    first_rows: Array


@dataclasses.dataclass
class Plan:
    part: Part
    runs: Runs
    takes: list[Take] = dataclasses.field(default_factory=list)
    label_columns: dict[str, Column] = dataclasses.field(default_factory=dict)  # with a row for each run
    filler: Filler | None = None


def make_plan(part: Part, request: Request, *, may_have_filler: bool) -> Plan:
    entries = entries_of(part, request.naming)
    arrays = [entry for entry in entries if entry.column.shape and (part.place or not _is_metadata(entry))]
    if not any(entry.column.rows and 0 not in entry.column.shape for entry in arrays) and not part.place:
        return Plan(part, Runs.of_lengths(np.zeros(0)))
    request.require_room(leader_of(arrays).column.rows)
    is_asked_for_axis = (request.episodes or "").startswith("axis") and not part.place
    if not part.place and (flag := envs.flag_for_each_env(arrays, request)):
        plan = _plan_of_envs(part, arrays, flag, request)
    elif (not part.name or is_asked_for_axis) and axis.has_episode_axis(arrays, request):
        plan = _plan_with_axis(part, arrays, request)
    else:
        plan = _plan_flat(part, arrays, request, may_have_filler and not part.is_time_aligned)
    for entry in (entry for entry in entries if entry not in arrays and not entry.is_skipped):
        if part.name and not entry.column.shape and len(plan.runs.lengths) == 1:
            plan.label_columns[entry.name] = entry.column
        else:
            request.account.leave_out(entry.key, "isn't an array of steps")
    if not part.is_time_aligned:
        advice.advise(arrays, request.account)
    for name in plan.label_columns:
        request.account.note(f"{name!r} has one value for each episode, and becomes a label.")
    refuse_clashes((take.key, take.name) for take in plan.takes)
    return plan


def _is_metadata(entry: Entry) -> bool:
    return entry.key.startswith("metadata/")


def _plan_with_axis(part: Part, entries: list[Entry], request: Request) -> Plan:
    leader = leader_of(entries)
    if len(leader.column.shape) < 2 or not leader.column.shape[1]:
        raise ValueError(f"--episodes axis needs [episodes, T, ...], but {leader.key!r} is {leader.column.shape}")
    count, length = leader.column.shape[:2]
    request.account.note("Its arrays are shaped [episodes, T, ...].")
    lengths, spent = axis.find_lengths(entries, count, length, request)
    plan, misfits = Plan(part, Runs.of_lengths(lengths)), []
    for entry in (entry for entry in entries if not entry.is_skipped and entry is not spent):
        if entry.column.shape[:2] == (count, length):
            plan.takes.append(Take(entry.key, entry.name, Merged(entry.column), np.arange(count) * length))
        elif axis.is_timed(entry, count, length) and not entry.is_outcome:
            plan.takes += _pair(entry, Merged(entry.column), np.arange(count) * (length + 1), request)
        elif entry.column.rows == count and not (entry.is_outcome and len(entry.column.shape) > 1):
            plan.label_columns[entry.name] = entry.column
        else:
            misfits.append(entry)
    _refuse(misfits, leader, f"{count:,} episodes of {length:,} steps")
    return plan


def _plan_of_envs(part: Part, entries: list[Entry], flag: Entry, request: Request) -> Plan:
    steps, count = flag.column.shape[:2]
    request.account.note("Its arrays are shaped [T, envs, ...], and each env has episodes of its own.")
    request.require_room(steps * count)
    rows, takes, misfits = np.arange(steps * count), [], []
    for entry in (entry for entry in entries if not entry.is_skipped):
        if entry.column.shape[:2] == (steps, count):
            takes.append(Take(entry.key, entry.name, Merged(entry.column), rows))
        elif entry.column.shape[:2] == (steps + 1, count) and not entry.is_outcome:
            _doubt_last_successors(entry, request)
            takes += _pair(entry, Merged(entry.column), rows, request, rows_apart=count)
        else:
            misfits.append(entry)
    _refuse(misfits, flag, f"{steps:,} steps of {count:,} envs")
    return Plan(part, envs.runs_of(flag, request), takes)


def _plan_flat(part: Part, entries: list[Entry], request: Request, may_have_filler: bool) -> Plan:
    leader = leader_of(entries)
    rows = leader.column.rows
    if not rows and part.name:
        return Plan(part, Runs.of_lengths(np.zeros(0)))
    runs = episodes.find_runs(part, entries, rows, request) if rows else Runs.of_lengths(np.zeros(0))
    plan, misfits = Plan(part, runs), []
    plan.filler = filler.find_filler(part.name, entries, runs) if may_have_filler and rows else None
    for entry in (entry for entry in entries if not entry.is_skipped and entry not in runs.spent):
        if takes := _takes_of(entry, plan, rows, request):
            plan.takes += takes
        elif _has_row_for_each_episode(entry, runs):
            plan.label_columns[entry.name] = entry.column
        else:
            misfits.append(entry)
    count = np.count_nonzero(runs.ends)
    _refuse(misfits, leader, f"{rows:,} steps in {count:,} {'episode' if count == 1 else 'episodes'}")
    if not part.is_time_aligned:
        _add_terminated(plan, entries, request)
    if plan.filler:
        filler.doubt_filler(part.name, plan.filler, request.account)
        plan.runs = runs._replace(lengths=np.maximum(runs.lengths - 1, 0))
    return plan


def _takes_of(entry: Entry, plan: Plan, rows: int, request: Request) -> list[Take]:
    column, starts = entry.column, plan.runs.starts
    if column.rows == rows:
        if (offset := filler.offset_of(entry, plan.filler) if plan.filler else 0) is None:
            return _pair(entry, column, starts, request)
        return [Take(entry.key, entry.name, column, starts + offset)]
    if (entry.is_outcome and not plan.part.is_time_aligned) or plan.runs.streams is not None:
        return []
    if column.rows == rows + len(starts):
        return _pair(entry, column, starts + np.arange(len(starts)), request)
    if column.rows == rows + 1:
        _doubt_last_successors(entry, request)
        return _pair(entry, column, starts, request)
    return []


def _doubt_last_successors(entry: Entry, request: Request) -> None:
    request.account.doubt(
        f"{entry.key!r} has one more row than there are steps, and not one more for each episode. So at an "
        f"episode's end, `next_{entry.name}` is the next episode's first."
    )


def _pair(entry: Entry, column: Column, first_rows: Array, request: Request, rows_apart: int = 1) -> list[Take]:
    """Of an array with one more row than the episode has steps. A value's successor lies `rows_apart` rows on."""
    takes = [Take(entry.key, entry.name, column, first_rows)]
    later = f"next_{entry.name}"
    if not request.naming.skips(later, later):
        request.account.note(f"{entry.key!r} has one more row than steps, and gives {entry.name!r} and {later!r}.")
        takes.append(Take(f"{entry.key}[1:]", later, column, first_rows + rows_apart))
    return takes


def _has_row_for_each_episode(entry: Entry, runs: Runs) -> bool:
    """An unfinished last episode may have none. Where a reward has one, it is the episode's return."""
    counts = (len(runs.lengths), np.count_nonzero(runs.ends == runs.ends[:1]))
    is_of_steps = entry.is_action or entry.is_called(vocabulary.OBSERVATIONS)
    return entry.column.rows in counts and runs.streams is None and not is_of_steps


def _add_terminated(plan: Plan, entries: list[Entry], request: Request) -> None:
    """Dreamer's `is_terminal` means just that, unlike a `done`. It keeps its own name too."""
    taken = {take.name: take for take in plan.takes}
    is_dreamers = "is_terminal" in taken and any(entry.key in ("is_first", "is_last") for entry in entries)
    if is_dreamers and "terminated" not in taken and not request.naming.skips("terminated"):
        plan.takes.append(taken["is_terminal"]._replace(name="terminated"))
        request.account.note("'is_terminal' is also stored as 'terminated'.")


def _refuse(misfits: list[Entry], leader: Entry, size: str) -> None:
    if misfits:
        shapes = ", ".join(f"{entry.key!r} {entry.column.shape}" for entry in misfits[:8])
        raise ValueError(
            f"each array needs a row for each step or for each episode. By {leader.key!r} there are {size}, but it has "
            f"{shapes}. Leave out {quoted(misfits)} with --skip, or say where episodes end: {episodes.OPTION}"
        )
