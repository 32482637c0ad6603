"""The buffer that samples by priority. Each module has priorities of its own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from ray.rllib.utils.replay_buffers import prioritized_episode_buffer as stock

from stepwell._errors import UsageError
from stepwell._schema import arguments
from stepwell._schema.convert import Array
from stepwell.integrations._casting import numbers
from stepwell.integrations._refusals import Unsupported
from stepwell.integrations.rllib._buffer import EpisodeReplayBuffer
from stepwell.integrations.rllib._drawing import Draw, Pick
from stepwell.integrations.rllib._request import Request
from stepwell.integrations.rllib._steps import Steps

_LEAST_PRIORITY = 1e-12


class PrioritizedEpisodeReplayBuffer(EpisodeReplayBuffer, stock.PrioritizedEpisodeReplayBuffer):
    """Stands in for RLlib's `PrioritizedEpisodeReplayBuffer`, and for `MultiAgentPrioritizedEpisodeReplayBuffer`.

    To plug it into DQN or SAC, use `install`. It draws transitions only, so a stateful module needs an
    `EpisodeReplayBuffer`. The arguments that aren't listed here mean what they do in RLlib.

    Args:
        **kwargs: The options of this module's `EpisodeReplayBuffer`, among them `store` and `name`.

    Raises:
        ValueError: An argument is invalid, or the table `name` exists and was made with other arguments.

    Examples:
        >>> from ray.rllib.env.single_agent_episode import SingleAgentEpisode
        >>> from stepwell.integrations.rllib import PrioritizedEpisodeReplayBuffer
        >>> buffer = PrioritizedEpisodeReplayBuffer(1000, alpha=0.6)
        >>> steps = {"observations": [0, 1, 2], "actions": [1, 0], "rewards": [0.0, 1.0]}
        >>> buffer.add(SingleAgentEpisode(**steps, len_lookback_buffer=0))
        >>> len(buffer.sample(2, n_step=1, beta=0.4))
        2
        >>> buffer.update_priorities([0.5, 2.0])
    """

    _alpha: float

    def __init__(self, capacity: int = 10000, *, batch_length_T: int = 1, alpha: float = 1.0, **kwargs: Any) -> None:
        self._alpha = arguments.real(alpha, "alpha", arguments.MAX_ALPHA)
        super().__init__(capacity, batch_length_T=batch_length_T, **kwargs)
        # By module: the ids of the last sample, and the largest priority that `update_priorities` has been given.
        self._last_sampled: dict[Any, Array] = {}
        self._largest = {
            key: max(steps.ring.handle.top_priority(), 1.0) for key, steps in self._episodes.tables.items()
        }

    def add(self, episodes: Any, weight: float | Mapping[Any, float] | None = None) -> None:  # type: ignore[override]
        """Adds chunks of episodes. Their priority is `weight`, which may be a dict by module, or the largest so far."""

        def priority_of(module: Any) -> float:
            given = weight.get(module) if isinstance(weight, Mapping) else weight
            if given is None:
                return self._largest.get(module, 1.0)
            if (values := numbers(given, "weight", np.float64)).size != 1:
                raise UsageError(f"weight: expected one number, or a dict of them by module, got {given!r:.60}.")
            return float(self._clean(values, 1)[0])

        self._add(episodes, priority_of)

    def update_priorities(self, priorities: Any, module_id: Any = None) -> None:
        """Sets a priority for each of that module's transitions in the last sample. Evicted ones are skipped."""
        if (module := self._scope(module_id)) is None and self._is_multi_agent():
            raise UsageError(f"module_id: expected one of {self.get_module_ids()}, got None.")
        ids = self._last_sampled.get(module, np.zeros(0, np.int64))
        values = self._clean(priorities, len(ids))
        if len(ids):
            self._episodes.tables[module].set_priorities(ids, values)
            self._largest[module] = max(self._largest.get(module, 1.0), float(values.max()))
            del self._last_sampled[module]

    def _choose(self, request: Request, steps: Steps) -> tuple[Draw, list[Pick]]:
        """A learner puts the transitions of one episode side by side, and gives their errors in that order."""
        if request.slice_length:
            raise Unsupported(
                "batch_length_T isn't supported with priorities: give a stateful module an `EpisodeReplayBuffer`."
            )
        draw, picks = super()._choose(request, steps)
        by_episode: dict[Any, list[Pick]] = {}
        for pick in picks:
            by_episode.setdefault((pick.track.episode_id, pick.track.agent_id), []).append(pick)
        return draw, [pick for group in by_episode.values() for pick in group]

    def _weights(self, steps: Steps, picks: list[Pick], beta: float) -> list[float]:
        ids = self._last_sampled[steps.module] = np.array([pick.id for pick in picks])
        return list(((steps.least_priority() / steps.ring.handle.priorities(ids)) ** (self._alpha * beta)).tolist())

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"last_sampled": dict(self._last_sampled), "largest": dict(self._largest)}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._last_sampled, self._largest = dict(state["last_sampled"]), dict(state["largest"])

    def _clean(self, priorities: Any, count: int) -> Array:
        values = numbers(priorities, "priorities", np.float64).reshape(-1)
        if len(values) != count:
            raise UsageError(f"expected {count} priorities, got {len(values)}. An update is for the last sample, once.")
        return arguments.priorities(np.maximum(values, _LEAST_PRIORITY), self._alpha, "the buffer")
