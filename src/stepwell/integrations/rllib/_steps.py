"""One module's steps: a table, and the index of its tracks."""

import bisect
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stepwell._api.handles import handle_of
from stepwell._errors import FieldError
from stepwell._schema import arguments, pieces
from stepwell._schema.convert import Array
from stepwell._slots import objects
from stepwell._slots.least import Least
from stepwell._slots.ring import Ring
from stepwell.integrations.rllib import _rows, _trees
from stepwell.integrations.rllib._rows import ERASED, Header

_IDS_AT_ONCE = 16_384
_FLAGS = ("terminated", "truncated")
# How a table's advice about a wrong dtype or shape begins. This buffer's user has no table to declare or to copy.
_TABLE_ADVICE = re.compile(r" (Declare the field|Store the frames before scaling|Reshape it).*")
_OUR_ADVICE = " The first chunk fixed this shape and dtype. Use the same ones in every step, from the first reset on."


@dataclass(slots=True, eq=False)
class Track:
    """Consecutive steps of one agent in one episode. Unlike a table's stream, it goes on in a copy of the table."""

    module: Any
    episode_id: Any
    agent_id: Any
    module_id: Any
    agent_episode_id: Any
    t_started: int
    ids: "array[int]" = field(default_factory=lambda: array("q"))
    terminated: bool = False
    truncated: bool = False

    @property
    def is_done(self) -> bool:
        return self.terminated or self.truncated


class Steps:
    """The steps of one module, grouped into tracks.

    A table drops only its oldest rows. So a row that was evicted or refused belongs to no track, but stays in the table
    until the rows before it have gone.

    Args:
        module: Its id, or None for the steps of single-agent episodes.
    """

    def __init__(self, ring: Ring, module: Any) -> None:
        self.ring, self.module = ring, module
        self.tracks: dict[int, Track] = {}  # by their first ids, oldest first
        self.count = 0
        self.spaces: tuple[Any, Any] = (None, None)  # of observations and actions
        self._bounds: tuple[int, Least] | None = None

    def new_track(self, header: Header) -> Track:
        return Track(self.module, *header[1:-1])

    def is_continued_by(self, track: Track, chunk: Any) -> bool:
        """Whether the chunk starts at the time and with the observation at which the track stops."""
        if track.is_done or track.t_started + len(track.ids) != chunk.t_started or not len(chunk.observations):
            return False
        given = dict(_trees.leaves(chunk.get_observations(0), "next_obs"))
        stored = self.ring.get(np.array(track.ids[-1:]), _trees.under("next_obs", self.ring.table.fields))
        return given.keys() == stored.keys() and all(_is_stored_as(given[name], stored[name][0]) for name in given)

    def append(self, track: Track, chunk: Any, header: Header, env_steps: int, priority: float | None) -> None:
        table, count = self.ring.writable, len(chunk)
        if "track" not in table.fields:
            handle_of(table).declare(_rows.DECLARED)
        first = track.ids[0] if track.ids else table.ids.stop
        packed_header = b"" if track.ids else objects.pack(tuple(header), self.ring, "an episode's ids and first info")
        rows = _rows.of_chunk(chunk, self.ring) | {
            "track": np.full(count, first),
            "header": [packed_header, *[b""] * (count - 1)],
            "env_steps": np.full(count, env_steps),
        }
        priorities = None if priority is None else np.full(count, priority)
        try:
            ids = handle_of(table).add_many(rows, [_stream(first)], True, None, priorities)
        except FieldError as error:
            raise FieldError(_TABLE_ADVICE.sub(_OUR_ADVICE, str(error))) from None
        track.ids.frombytes(ids.tobytes())
        track.terminated, track.truncated = bool(chunk.is_terminated), bool(chunk.is_truncated)
        self.tracks[first] = track
        self.count += count
        self.spaces = chunk.observation_space, chunk.action_space

    def finish(self, track: Track, terminated: bool, truncated: bool) -> None:
        """For an end that came after the track's last step."""
        self.ring.writable.update([track.ids[-1]], {"terminated": [terminated], "truncated": [truncated]})
        self.ring.handle.end(_stream(track.ids[0]), cut=False)
        track.terminated, track.truncated = terminated, truncated

    def evict(self, tracks: list[Track]) -> None:
        for track in tracks:
            del self.tracks[track.ids[0]]
            self.count -= len(track.ids)
        table = self.ring.writable
        oldest = next(iter(self.tracks), table.ids.stop)
        for track in tracks:
            if not track.is_done:
                self.ring.handle.end(_stream(track.ids[0]), cut=True)
        table.discard(before=oldest)
        for track in tracks:
            self._erase(np.array(track.ids[bisect.bisect(track.ids, oldest) :]))

    def take_back(self, start: int) -> None:
        """Erases the rows from that id on. The index must then be loaded again."""
        if len(ids := np.arange(start, self.ring.table.ids.stop)):
            for first in np.unique(self.ring.get(ids, ["track"])["track"]).tolist():
                self.ring.handle.end(_stream(first), cut=True)
            self._erase(ids)

    def locate(self, ids: Array) -> Iterator[tuple[Track, int] | None]:
        """Each row's track and its place in that, if it has one."""
        for id, first in zip(ids.tolist(), self.ring.get(ids, ["track"])["track"].tolist(), strict=True):
            track = self.tracks.get(first)
            at = bisect.bisect_left(track.ids, id) if track else 0
            yield (track, at) if track and at < len(track.ids) and track.ids[at] == id else None

    def set_priorities(self, ids: Array, priorities: Array) -> None:
        """Skips the rows that have no track, whose priority stays 0."""
        table = handle_of(self.ring.writable)
        with self.ring.locked:
            held = ids >= table.span()[0]
            held[held] = table.priorities(ids[held]) > 0
            self._least().set_priorities(table, ids[held], priorities[held])

    def least_priority(self) -> float:
        with self.ring.locked:
            return self._least().find(self.ring.handle)

    def header(self, first: int) -> Header:
        return Header(*objects.unpack(self.ring.table.get([first], fields="header")["header"][0], self.ring))

    def load(self) -> Iterator[tuple[Track, int, int]]:
        """Builds the index anew. Yields each track, with its episode's number and length at its last step."""
        self.tracks, self.count, self._bounds = {}, 0, None
        for first, ids in sorted(self._ids_by_track().items()):
            header, last = self.header(first), self.ring.table.get(ids[-1], fields=["env_steps", *_FLAGS])
            track = self.tracks[first] = self.new_track(header)
            track.ids, track.terminated, track.truncated = ids, *(bool(last[flag]) for flag in _FLAGS)
            self.count += len(ids)
            yield track, header.episode_number, int(last["env_steps"])

    def _ids_by_track(self) -> dict[int, "array[int]"]:
        """Of the tracks that still have their first row."""
        found: dict[int, array[int]] = {}
        span = self.ring.table.ids
        for ids in pieces.of_range(span, _IDS_AT_ONCE):
            firsts = self.ring.get(ids, ["track"])["track"]
            order = np.argsort(firsts, kind="stable")
            keys, starts = np.unique(firsts[order], return_index=True)
            for first, group in zip(keys.tolist(), np.split(ids[order], starts[1:]), strict=True):
                if first == group[0] or first in found:
                    found.setdefault(first, array("q")).frombytes(group.tobytes())
        return found

    def _least(self) -> Least:
        """A `Least` has room for a fixed number of rows, so it is made again when the table outgrows it."""
        if self._bounds is None or self._bounds[0] < len(self.ring.table):
            room = 2 * len(self.ring.table)
            self._bounds = room, Least(room)
        return self._bounds[1]

    def _erase(self, ids: Array) -> None:
        """Marks rows as belonging to no track. That writes in place, so a full disk budget doesn't stop it."""
        if len(ids):
            self.ring.writable.update(ids, {"track": np.full(len(ids), ERASED)})
            if self.ring.table.alpha is not None:
                self.ring.writable.set_priorities(ids, np.zeros(len(ids)))


def _is_stored_as(value: Any, stored: Any) -> bool:
    if isinstance(stored, str | bytes):
        return bool(value == stored)
    return np.asarray(value).astype(stored.dtype, copy=False).tobytes() == bytes(stored.tobytes())


def _stream(first: int) -> Any:
    return arguments.stream(("track", first))
