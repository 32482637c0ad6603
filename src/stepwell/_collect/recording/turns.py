"""Records a turn-based PettingZoo env: a step runs from one of a player's turns to its next."""

import itertools
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pettingzoo.utils.wrappers import BaseWrapper

from stepwell._collect.recording import steps
from stepwell._collect.recording.sink import Sink
from stepwell._errors import UsageError


@dataclass
class _Player:
    table: Sink
    stream: tuple[str, int]
    obs: Any = None
    # Its last action and the fields attached to it, until its next turn shows what came of them.
    move: steps.Step | None = None


class RecordedTurnEnv(BaseWrapper):  # type: ignore[misc]
    """It stores the observation that the caller got, since observing again may give another."""

    def __init__(self, env: Any, table: Sink | Callable[[Any], Sink], recipe: steps.Recipe) -> None:
        super().__init__(env)
        self._table, self._recipe = table, recipe
        self._streams = zip(itertools.repeat(uuid.uuid4().hex), itertools.count())
        self._players: dict[Any, _Player] = {}
        self._attached: steps.Step = {}
        self._was_reset = self._has_observed = False

    def attach(self, **fields: Any) -> None:
        """Adds these fields to the move of the player whose turn it is."""
        self._recipe.refuse_taken(fields)
        self._attached |= steps.snapshot(fields)

    def agent_iter(self, max_iter: int = 2**63) -> Any:
        return self.env.agent_iter(max_iter)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self._end_game()
        self._was_reset, self._has_observed, self._attached = False, False, {}
        self.env.reset(seed=seed, options=options)
        self._was_reset = True

    def last(self, observe: bool = True) -> Any:
        result = self.env.last(observe)
        if observe and self._is_playing():
            self._take_turn(self.env.agent_selection, *result)
        return result

    def observe(self, agent: Any) -> Any:
        obs = self.env.observe(agent)
        if self._is_playing() and agent == self.env.agent_selection:
            self._take_turn(agent, obs, *self.env.last(False)[1:])
        return obs

    def step(self, action: Any) -> None:
        if not self._was_reset:
            raise UsageError(steps.NEEDS_RESET)
        if self._is_playing() and not self._has_observed:
            self.last()
        if player := self._players.get(agent := self.env.agent_selection):
            player.move = {"action": steps.snapshot(action, self.env.action_space(agent))} | self._attached
        self._has_observed, self._attached = False, {}
        try:
            self.env.step(action)
        except BaseException:
            self._cut(list(self._players))
            raise
        self._cut(self._players.keys() - set(self.env.agents))

    def close(self) -> None:
        try:
            self._end_game()
        finally:
            self.env.close()

    def _is_playing(self) -> bool:
        return self._was_reset and bool(self.env.agents)

    def _take_turn(self, agent: Any, obs: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> None:
        obs = steps.snapshot(obs, self.env.observation_space(agent))
        ends = steps.as_flag(terminated, "terminated") or steps.as_flag(truncated, "truncated")
        player = self._players.get(agent)
        try:
            # Nothing is bootstrapped from a terminal observation, so a player that dies unseen keeps its last one.
            if player and player.move and (obs is not None or terminated):
                move, player.move, after = player.move, None, player.obs if obs is None else obs
                step = steps.transition(player.obs, move.pop("action"), reward, after, terminated, truncated)
                kept = self._recipe.finish(step | {"agent": steps.agent_field(agent)} | move, info, f"agent {agent!r}")
                steps.add(player.table, player.stream, kept, ends)
        except BaseException:
            self._cut([agent])
            raise
        if ends:
            self._cut([agent])
        else:
            self._players[agent] = player = player or self._welcome(agent)
            player.obs = obs
        self._has_observed = True

    def _welcome(self, agent: Any) -> _Player:
        table = steps.writable(self._table(agent)) if callable(self._table) else self._table
        return _Player(table, next(self._streams))

    def _end_game(self) -> None:
        """Many loops stop at the first player that is done, before the others have had their last turn."""
        env = self.env
        try:
            for agent in [agent for agent in self._players if env.terminations[agent] or env.truncations[agent]]:
                outcome = env._cumulative_rewards, env.terminations, env.truncations, env.infos  # noqa: SLF001
                self._take_turn(agent, env.observe(agent), *(by_agent[agent] for by_agent in outcome))
        finally:
            self._cut(list(self._players))

    def _cut(self, agents: Any) -> None:
        for agent in agents:
            if player := self._players.pop(agent, None):
                steps.cut_quietly(player.table, [player.stream])
