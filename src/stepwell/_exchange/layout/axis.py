"""Arrays shaped `[episodes, T, ...]`: telling them from flat ones, and the episodes' true lengths."""

import numpy as np

from stepwell._exchange.arrays.column import Merged
from stepwell._exchange.layout import flags, offsets, vocabulary
from stepwell._exchange.layout.entries import Entry, find, leader_of
from stepwell._exchange.source import Request
from stepwell._schema.convert import Array

_LEAST_GUESSED_LENGTH = 8


def is_timed(entry: Entry, episodes: int, length: int) -> bool:
    return entry.column.shape[:2] in ((episodes, length), (episodes, length + 1))


def has_episode_axis(entries: list[Entry], request: Request) -> bool:
    """Flat steps of several agents or envs have the same shapes, so where nothing decides, the user is told."""
    if request.episodes:
        return request.episodes.partition(":")[0] == "axis"
    kept, shape = [entry for entry in entries if not entry.is_skipped], leader_of(entries).column.shape
    if len(shape) < 2 or shape[1] is None or shape[1] < 2:
        return False
    timed = [entry for entry in kept if is_timed(entry, *shape[:2])]
    if not _could_be_episodes(timed, [entry for entry in kept if entry not in timed], shape[0]):
        return False
    if _is_surely_episodes(entries, timed, *shape[:2]):
        return True
    if scattered := _scattered_flag(entries, *shape[:2]):
        request.account.doubt(
            f"{scattered.key!r} has {shape[1]:,} flags in a row. If the arrays are shaped [T, envs, ...], use "
            f"--episodes ends:{scattered.key}, or starts:{scattered.key} if it marks first steps. "
            "If they are shaped [episodes, T, ...], use --episodes axis."
        )
        return False
    is_guessed = shape[1] > shape[0] and shape[1] >= _LEAST_GUESSED_LENGTH
    request.account.doubt(
        f"its arrays are taken for {shape[0]:,} episodes of {shape[1]:,} steps. "
        f"If they are {shape[0]:,} steps, use --episodes flat."
        if is_guessed
        else f"its arrays are taken for {shape[0]:,} steps. "
        f"If they are {shape[0]:,} episodes of {shape[1]:,} steps, use --episodes axis."
    )
    return bool(is_guessed)


def find_lengths(entries: list[Entry], episodes: int, length: int, request: Request) -> tuple[Array, Entry | None]:
    """With the array that holds nothing but them, if there is one."""
    key = (request.episodes or "").partition(":")[2]
    entry = find(entries, key) if key else _named_lengths(entries, episodes)
    if entry is None:
        request.require_room(episodes * length)
        _doubt_padding(entries, episodes, length, request)
        return np.full(episodes, length), None
    request.account.note(f"Their lengths are given by {entry.key!r}, and the rest is padding.")
    if entry.column.shape[:2] == (episodes, length) and length > 1 and flags.is_flag(Merged(entry.column)):
        return _lengths_of_flags(entry, episodes, length), None
    lengths = offsets.whole_numbers(entry, episodes)
    if len(lengths) != episodes or lengths.max() > length:
        raise ValueError(f"{entry.key!r} isn't a length of at most {length:,} for each of {episodes:,} episodes")
    return lengths, entry


def _could_be_episodes(timed: list[Entry], others: list[Entry], episodes: int) -> bool:
    has_time = any(len(entry.column.shape) > 2 or entry.is_reward for entry in timed)
    are_labels = all(entry.column.rows == episodes and not entry.is_outcome for entry in others)
    is_reward_timed = any(entry.is_reward for entry in timed)
    are_small = is_reward_timed or all(len(entry.column.shape) == 1 for entry in others)
    return len(timed) > 1 and has_time and are_labels and are_small


def _is_surely_episodes(entries: list[Entry], timed: list[Entry], episodes: int, length: int) -> bool:
    has_one_more = any(entry.column.shape[1] == length + 1 for entry in timed)
    # Otherwise, frames [steps, 3, H, W] beside actions [steps, 2] would do.
    is_time_needed = any(entry.is_reward or (entry.is_action and len(entry.column.shape) > 2) for entry in timed)
    if _named_lengths(entries, episodes) or (has_one_more and is_time_needed):
        return True
    ends = np.concatenate([np.zeros(0, np.int64), *_end_flags(entries, episodes, length).values()])
    return len(np.unique(ends[ends % length == length - 1])) == episodes and not (ends % length == 0).any()


def _named_lengths(entries: list[Entry], episodes: int) -> Entry | None:
    named = (entry for entry in entries if entry.is_called(vocabulary.LENGTHS) and not entry.is_skipped)
    return next((entry for entry in named if entry.column.shape in ((episodes,), (episodes, 1))), None)


def _end_flags(entries: list[Entry], episodes: int, length: int) -> dict[Entry, Array]:
    """Where each is true, counted through all episodes."""
    named = (entry for entry in entries if entry.is_called(vocabulary.END_FLAGS))
    merged = {entry: Merged(entry.column) for entry in named if entry.column.shape[:2] == (episodes, length)}
    return {entry: flags.true_rows(column) for entry, column in merged.items() if flags.is_flag(column)}


def _scattered_flag(entries: list[Entry], episodes: int, length: int) -> Entry | None:
    """One that is false again later in its row, as no episode's is."""
    for entry, ends in _end_flags(entries, episodes, length).items():
        if not np.isin(ends[ends % length < length - 1] + 1, ends).all():
            return entry
    return None


def _doubt_padding(entries: list[Entry], episodes: int, length: int, request: Request) -> None:
    for entry, ends in _end_flags(entries, episodes, length).items():
        if (ends % length < length - 1).any():
            request.account.doubt(
                f"{entry.key!r} is true before the end of some episodes. "
                f"If what follows is padding, use --episodes axis:{entry.key}."
            )


def _lengths_of_flags(entry: Entry, episodes: int, length: int) -> Array:
    """From a mask of the real steps, a mask of the padding, or a flag at the last real step."""
    episode, t = np.divmod(flags.true_rows(Merged(entry.column)), length)
    is_end = entry.is_called(vocabulary.END_FLAGS)
    if np.count_nonzero(t == 0) == episodes and not is_end:
        lengths = np.zeros(episodes, np.int64)
        np.maximum.at(lengths, episode, t + 1)
        return lengths
    is_padding = "pad" in f"{entry.key} {entry.name}".lower()
    if not is_end and not is_padding and len(np.unique(episode)) < len(episode):
        raise ValueError(
            f"{entry.key!r} may turn true at an episode's last step or at its first row of padding. "
            f"Say which, with --rename {entry.key}=dones or --rename {entry.key}=is_pad"
        )
    lengths = np.full(episodes, length)
    np.minimum.at(lengths, episode, t if is_padding else t + 1)
    return lengths
