"""Reads picked steps as the `SingleAgentEpisode`s that a learner takes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from stepwell._slots import objects
from stepwell.integrations.rllib import _trees
from stepwell.integrations.rllib._drawing import Pick
from stepwell.integrations.rllib._steps import Steps


class Reader:
    """Each of its calls reads one part of many steps at once, and gives a list."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._fields = steps, tuple(steps.ring.table.fields)

    def transitions(
        self, picks: Sequence[Pick], weights: Iterable[float], gamma: float, with_infos: bool, with_outputs: bool
    ) -> list[Any]:
        """Each is one step long, and spans its pick."""
        firsts, lasts = [pick.id for pick in picks], [pick.track.ids[pick.stop - 1] for pick in picks]
        nothing: list[Any] = [None] * len(picks)
        parts = zip(
            picks,
            zip(self.values("obs", firsts), self.values("next_obs", lasts), strict=True),
            self.values("action", firsts),
            self._returns(picks, gamma),
            zip(self._first_infos(picks), self._next_infos(lasts), strict=True) if with_infos else nothing,
            self._outputs(firsts) if with_outputs else nothing,
            weights,
            strict=True,
        )
        return [
            self._episode(
                pick, 0, list(obs), [action], [reward], infos and list(infos), _for_one_step(outputs, pick, weight)
            )
            for pick, obs, action, reward, infos, outputs, weight in parts
        ]

    def slices(self, picks: Sequence[Pick], lookback: int, for_learner: bool = True) -> list[Any]:
        """Each has all of its pick's steps, and up to `lookback` before them."""
        spans = [Pick(track, max(0, at - lookback), length + min(at, lookback)) for track, at, length in picks]
        ids, episodes = _ids_of(spans), []
        columns = [self.values(name, ids) for name in ("next_obs", "action", "reward")]
        columns += [self._next_infos(ids), self._outputs(ids)]
        firsts = zip(self.values("obs", [span.id for span in spans]), self._first_infos(spans), strict=True)
        for pick, rows, (obs, info) in zip(picks, _rows_of(spans), firsts, strict=True):
            next_obs, actions, rewards, infos, outputs = (column[rows] for column in columns)
            by_key = {key: [each[key] for each in outputs] for key in outputs[0] if all(key in o for o in outputs)}
            if for_learner:
                by_key |= {"n_step": [1] * len(actions), "weights": [1.0] * len(actions)}
            before = len(actions) - pick.length
            episodes.append(self._episode(pick, before, [obs, *next_obs], actions, rewards, [info, *infos], by_key))
        return [episode.to_numpy() for episode in episodes]

    def values(self, name: str, ids: Sequence[int]) -> list[Any]:
        if not (fields := _trees.under(name, self._fields)):
            return [{} for _ in ids]
        columns, build = self._steps.ring.get(np.array(ids, np.int64), fields), _trees.builder(name, self._fields)
        return [build(columns, row) for row in range(len(ids))]

    def _returns(self, picks: Sequence[Pick], gamma: float) -> list[Any]:
        rewards, returns = self.values("reward", _ids_of(picks)), []
        for rows in _rows_of(picks):
            total, *earlier = reversed(rewards[rows])
            for reward in earlier:
                total = reward + gamma * total
            returns.append(total)
        return returns

    def _first_infos(self, picks: Sequence[Pick]) -> list[Any]:
        """An observation's info lies in the step before, or else in the track's header."""
        infos = self._next_infos([track.ids[max(0, at - 1)] for track, at, _ in picks])
        header = self._steps.header
        return [info if pick.at else header(pick.id).first_info for pick, info in zip(picks, infos, strict=True)]

    def _next_infos(self, ids: Sequence[int]) -> list[Any]:
        return [objects.unpack(packed, self._steps.ring) if packed else {} for packed in self.values("next_info", ids)]

    def _outputs(self, ids: Sequence[int]) -> list[dict[str, Any]]:
        both = zip(self.values("outputs", ids), self.values("other_outputs", ids), strict=True)
        return [objects.unpack(other, self._steps.ring) if other else usual for usual, other in both]

    def _episode(
        self, pick: Pick, lookback: int, observations: Any, actions: Any, rewards: Any, infos: Any, outputs: Any
    ) -> Any:
        track, (observation_space, action_space) = pick.track, self._steps.spaces
        is_at_end = pick.stop == len(track.ids)
        return SingleAgentEpisode(
            track.agent_episode_id,
            observations=observations,
            observation_space=observation_space,
            infos=infos,
            actions=actions,
            action_space=action_space,
            rewards=rewards,
            terminated=is_at_end and track.terminated,
            truncated=is_at_end and track.truncated,
            extra_model_outputs=outputs,
            t_started=track.t_started + pick.at,
            len_lookback_buffer=lookback,
            agent_id=track.agent_id,
            module_id=track.module_id,
            multi_agent_episode_id=None if track.module is None else track.episode_id,
        )


def _for_one_step(outputs: dict[str, Any] | None, pick: Pick, weight: float) -> dict[str, list[Any]]:
    return {key: [value] for key, value in (outputs or {}).items()} | {"weights": [weight], "n_step": [pick.length]}


def _ids_of(picks: Sequence[Pick]) -> list[int]:
    return [id for pick in picks for id in pick.track.ids[pick.at : pick.stop]]


def _rows_of(picks: Sequence[Pick]) -> Iterator[slice]:
    """Where each pick lies in `_ids_of(picks)`."""
    start = 0
    for pick in picks:
        yield slice(start, start := start + pick.length)


class StoredEpisodes(Sequence[Any]):
    """The episodes that a single-agent buffer holds now. Indexing reads a copy of one."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._tracks = steps, list(steps.tracks.values())

    def __len__(self) -> int:
        return len(self._tracks)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        track = self._tracks[index]
        return Reader(self._steps).slices([Pick(track, 0, len(track.ids))], 0, for_learner=False)[0]
