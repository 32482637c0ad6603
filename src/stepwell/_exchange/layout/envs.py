"""Arrays shaped `[T, envs, ...]`, as in a vector env's rollouts and Stable-Baselines3's buffers."""

import numpy as np

from stepwell._exchange.arrays.column import Merged
from stepwell._exchange.layout import flags
from stepwell._exchange.layout.entries import Entry, find
from stepwell._exchange.layout.runs import Runs
from stepwell._exchange.source import Request
from stepwell._tables.copying import ENDS_STREAM, FINISHES_EPISODE


def flag_for_each_env(entries: list[Entry], request: Request) -> Entry | None:
    """The flag that `--episodes` names, if it has a second axis."""
    kind, _, key = (request.episodes or "").partition(":")
    if kind not in ("ends", "starts"):
        return None
    entry = find(entries, key)
    has_envs = len(entry.column.shape) > 1 and ((entry.column.shape[1] or 0) > 1 or _is_of_one_env(entries))
    return entry if has_envs and flags.is_flag(Merged(entry.column)) else None


def _is_of_one_env(entries: list[Entry]) -> bool:
    """A flat file's flags may be shaped `[T, 1]` too, but then its observations aren't `[T, 1, ...]`."""
    shapes = [entry.column.shape for entry in entries if not entry.is_skipped]
    return all(shape[1:2] == (1,) for shape in shapes) and any(len(shape) > 2 for shape in shapes)


def runs_of(flag: Entry, request: Request) -> Runs:
    """Each step is a run, since the next row is another env's."""
    steps, count = flag.column.shape[:2]
    marked = flags.true_rows(Merged(flag.column))
    lasts = marked if str(request.episodes).startswith("ends") else marked[marked >= count] - count
    ends = np.zeros(steps * count, np.int64)
    ends[lasts] = FINISHES_EPISODE
    ends[-count:] |= ENDS_STREAM
    return Runs(np.ones(steps * count, np.int64), ends, np.tile(np.arange(count), steps))
