"""The batch of arrays `[B, T, ...]` that a single-agent buffer gives without `sample_episodes`.

An item is an observation, the action that followed it and the reward that led to it. A row starts anywhere, and after
an episode's last observation it goes on with the first of another.
"""

from typing import Any

import numpy as np
from ray.rllib.utils.spaces.space_utils import batch

from stepwell.integrations.rllib._drawing import Draw, Pick
from stepwell.integrations.rllib._reading import Reader

_FLAGS = ("is_first", "is_last", "is_terminated", "is_truncated")


def sample(draw: Draw, rows: int, length: int) -> tuple[dict[str, Any], list[Pick]]:
    """Also returns the pieces that it is made of. Their lengths count observations."""
    pieces = [piece for _ in range(rows) for piece in _fill_a_row(draw, length)]
    places = [(track, at + step) for track, at, count in pieces for step in range(count)]
    reader = Reader(draw.steps)
    # The last observation has no step of its own, so it is read from the one before, whose action it repeats.
    own = [track.ids[min(at, len(track.ids) - 1)] for track, at in places]
    # An item's observation and reward lie in the step before it. A track's first item has its own `obs`, and no reward.
    firsts = iter(reader.values("obs", [piece.id for piece in pieces if not piece.at]))
    before = [track.ids[max(at - 1, 0)] for track, at in places]
    reached = zip(places, reader.values("next_obs", before), reader.values("reward", before), strict=True)
    items = [(obs, reward) if at else (next(firsts), 0.0) for (_, at), obs, reward in reached]
    columns = {"obs": [obs for obs, _ in items], "actions": reader.values("action", own)}
    columns["rewards"] = [reward for _, reward in items]
    arrays = {name: _in_rows(values, length) for name, values in columns.items()}
    return arrays | {name: flags.reshape(rows, length) for name, flags in _flags(pieces).items()}, pieces


def _fill_a_row(draw: Draw, room: int) -> list[Pick]:
    pieces: list[Pick] = []
    while room:
        track, at, _ = draw.picks(1)[0]
        at = 0 if pieces else at
        pieces.append(Pick(track, at, min(room, len(track.ids) + 1 - at)))
        room -= pieces[-1].length
    return pieces


def _in_rows(values: list[Any], length: int) -> Any:
    return batch([batch(values[start : start + length]) for start in range(0, len(values), length)])


def _flags(pieces: list[Pick]) -> dict[str, Any]:
    flags, start = np.zeros((len(_FLAGS), sum(piece.length for piece in pieces)), bool), 0
    for piece in pieces:
        track, is_at_end = piece.track, piece.stop > len(piece.track.ids)
        terminated, truncated = is_at_end and track.terminated, is_at_end and track.truncated and not track.terminated
        flags[0, start] = True
        start += piece.length
        flags[1:, start - 1] = True, terminated, truncated
    return dict(zip(_FLAGS, flags, strict=True))
