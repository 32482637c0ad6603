"""The episodes that a buffer holds, oldest first. As in RLlib, an episode is as old as its first chunk."""

import contextlib
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from stepwell.integrations._refusals import BadType
from stepwell.integrations.rllib._rows import Header
from stepwell.integrations.rllib._steps import Track
from stepwell.integrations.rllib._tables import Tables

# Gives the priority of a module's new steps.
PriorityOf = Callable[[Any], float | None]


@dataclass(slots=True, eq=False)
class Episode:
    number: int
    env_steps: int = 0
    tracks: list[Track] = field(default_factory=list)


@dataclass
class Change:
    """What an add brought, or what it evicted. The counters' keys are pairs of an agent and a module."""

    episodes: int = 0
    env_steps: int = 0
    tracks: Counter[tuple[Any, Any]] = field(default_factory=Counter)
    steps: Counter[tuple[Any, Any]] = field(default_factory=Counter)

    def count(self, track: Track, steps: int, is_whole: bool) -> None:
        self.tracks[track.agent_id, track.module] += is_whole
        self.steps[track.agent_id, track.module] += steps


class Episodes:
    """An index that follows from the tables, so it is built again whenever those have changed without it."""

    def __init__(self, tables: Tables, capacity: int) -> None:
        self.tables, self._capacity = tables, capacity
        self.by_id: OrderedDict[Any, Episode] = OrderedDict()
        self.env_steps = 0
        self._spans: list[tuple[int, int]] | None = None

    def current(self) -> "Episodes":
        """Returns itself, after loading the index again if that is out of date."""
        if self._spans != self.tables.spans():
            self.load()
        return self

    def load(self, lengths: Mapping[Any, int] | None = None) -> None:
        """`lengths` has the env steps of episodes by their ids, where those are known better than the rows say."""
        self._spans, spans = None, self.tables.spans()
        found = [each for steps in self.tables.values() for each in steps.load()]
        self.by_id.clear()
        for track, number, env_steps in sorted(found, key=lambda each: each[1]):
            episode = self.by_id.setdefault(track.episode_id, Episode(number))
            episode.tracks.append(track)
            episode.env_steps = max(episode.env_steps, env_steps, (lengths or {}).get(track.episode_id, 0))
        self.env_steps = sum(episode.env_steps for episode in self.by_id.values())
        self._spans = spans

    def add(self, chunks: Sequence[Any], priority_of: PriorityOf) -> tuple[Change, Change]:
        """Returns what was added, and what was evicted."""
        self._check_kinds(chunks)
        self.tables.main.writable  # noqa: B018 (it refuses a second writing process)
        added, late_ends = Change(), list[tuple[Track, Any]]()
        with self._all_or_none():
            for chunk in chunks:
                late_ends += self._add(chunk, priority_of, added)
        for track, part in late_ends:
            self.tables[track.module].finish(track, bool(part.is_terminated), bool(part.is_truncated))
        return added, self.evict()

    def evict(self) -> Change:
        """The oldest episodes, until the rest fit or only one is left."""
        self._spans, evicted, tracks = None, Change(), list[Track]()
        while self.env_steps > self._capacity and len(self.by_id) > 1:
            _, episode = self.by_id.popitem(last=False)
            self.env_steps -= episode.env_steps
            evicted.episodes += 1
            evicted.env_steps += episode.env_steps
            tracks += episode.tracks
        for track in tracks:
            evicted.count(track, len(track.ids), True)
        for module in {track.module for track in tracks}:
            self.tables[module].evict([track for track in tracks if track.module == module])
        self._spans = self.tables.spans()
        return evicted

    @contextlib.contextmanager
    def _all_or_none(self) -> Iterator[None]:
        stops = {module: steps.ring.table.ids.stop for module, steps in self.current().tables.items()}
        self._spans = None
        try:
            yield
        except BaseException:
            for module, steps in self.tables.items():
                steps.take_back(stops.get(module, 0))
            raise

    def _add(self, chunk: Any, priority_of: PriorityOf, added: Change) -> Iterator[tuple[Track, Any]]:
        """Yields the tracks that it ends without adding a step, each with the part that says how."""
        episode = self._lengthened_by(chunk, added)
        newest = {(track.agent_id, track.module): track for track in episode.tracks}
        for agent, module, part in _parts(chunk):
            track = newest.get((agent, module))
            if track and not self.tables[module].is_continued_by(track, part):
                track = None
            if len(part):
                steps, header = self.tables.of(module), _header(episode, chunk, agent, module, part)
                if track is None:
                    episode.tracks.append(track := steps.new_track(header))
                added.count(track, len(part), not track.ids)
                steps.append(track, part, header, episode.env_steps, priority_of(module))
            elif track and part.is_done:
                yield track, part

    def _lengthened_by(self, chunk: Any, added: Change) -> Episode:
        """Counts the chunk's steps into its episode, and returns that. An episode is listed once it has a step."""
        episode = self.by_id.get(chunk.id_)
        if episode is None:
            episode = Episode(next(reversed(self.by_id.values())).number + 1 if self.by_id else 0)
            if chunk.env_steps() or chunk.agent_steps():
                self.by_id[chunk.id_] = episode
                added.episodes += 1
        episode.env_steps += len(chunk)
        self.env_steps += len(chunk)
        added.env_steps += len(chunk)
        return episode

    def _check_kinds(self, chunks: Sequence[Any]) -> None:
        for chunk in chunks:
            if not isinstance(chunk, SingleAgentEpisode | MultiAgentEpisode):
                raise BadType(f"expected a SingleAgentEpisode or a MultiAgentEpisode, got {type(chunk).__name__}.")
        # Both sets have True for multi-agent episodes, and False for single-agent ones.
        given = {isinstance(chunk, MultiAgentEpisode) for chunk in chunks}
        stored = {module is not None for module, steps in self.current().tables.items() if steps.count}
        if len(given | stored) > 1:
            raise BadType("a buffer holds single-agent episodes or multi-agent ones, and this would give it both.")


def _parts(chunk: Any) -> list[tuple[Any, Any, Any]]:
    """Each agent, the module whose table takes its steps, and its `SingleAgentEpisode`."""
    if isinstance(chunk, SingleAgentEpisode):
        return [(chunk.agent_id, None, chunk)]
    return [(agent, chunk.module_for(agent), part) for agent, part in chunk.agent_episodes.items()]


def _header(episode: Episode, chunk: Any, agent: Any, module: Any, part: Any) -> Header:
    module_id = part.module_id if module is None else module
    return Header(episode.number, chunk.id_, agent, module_id, part.id_, part.t_started, part.get_infos(0))
