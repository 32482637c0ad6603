"""Records a PettingZoo parallel env: a stream for each life of each agent."""

import itertools
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pettingzoo.utils.wrappers import BaseParallelWrapper

from stepwell._collect.recording import steps
from stepwell._collect.recording.sink import Sink
from stepwell._errors import FieldError, UsageError


@dataclass
class _Life:
    table: Sink
    stream: tuple[str, int]
    obs: Any
    # Kept here, because an env may forget an agent's spaces as the agent leaves.
    observation_space: Any
    action_space: Any


class RecordedParallelEnv(BaseParallelWrapper):  # type: ignore[misc]
    """Nothing is kept of an agent that has left, so endless new names cost nothing."""

    def __init__(self, env: Any, table: Sink | Callable[[Any], Sink], recipe: steps.Recipe) -> None:
        super().__init__(env)
        self._table, self._recipe, self._was_reset = table, recipe, False
        self._streams = zip(itertools.repeat(uuid.uuid4().hex), itertools.count())
        self._lives: dict[Any, _Life] = {}
        self._attached: dict[str, dict[Any, Any]] = {}

    def attach(self, **fields: Mapping[Any, Any]) -> None:
        """Adds these fields, each a dict by agent as the actions are, to the next step."""
        self._recipe.refuse_taken(fields)
        for name, values in fields.items():
            if not isinstance(values, Mapping):
                raise FieldError(f"attach, field {name!r}: expected a dict by agent, got {type(values).__name__}.")
        self._attached |= steps.snapshot(fields)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._cut_all()
        self._was_reset, self._attached = False, {}
        result = observations, _ = self.env.reset(seed=seed, options=options)
        self._welcome(observations, set())
        self._was_reset = True
        return result

    def step(self, actions: Mapping[Any, Any]) -> Any:
        if not self._was_reset:
            raise UsageError(steps.NEEDS_RESET)
        acting = {agent: life for agent, life in self._lives.items() if agent in actions}
        taken = {agent: steps.snapshot(actions[agent], life.action_space) for agent, life in acting.items()}
        for name, values in self._attached.items():
            if missing := [agent for agent in acting if agent not in values]:
                raise FieldError(f"attach, field {name!r}: it has no value for agent {missing[0]!r}.")
        attached, self._attached = self._attached, {}
        try:
            result = observations, _, terminations, truncations, _ = self.env.step(actions)
            done = {
                agent
                for flags in (terminations, truncations)
                for agent in flags
                if steps.as_flag(flags[agent], "end flag")
            }
            staying = set(self.env.agents) - done
            for agent, life in list(self._lives.items()):
                own = {name: values.get(agent) for name, values in attached.items()}
                stored = agent in taken and self._store(agent, life, taken[agent], own, result)
                if not (stored and agent in staying):
                    self._cut(agent)
            self._welcome(observations, done)
        except BaseException:
            self._cut_all()
            raise
        return result

    def close(self) -> None:
        self._cut_all()
        self.env.close()

    def _store(self, agent: Any, life: _Life, action: Any, attached: steps.Step, result: Any) -> bool:
        observations, rewards, terminations, truncations, infos = result
        terminated = steps.as_flag(terminations.get(agent, False), "terminated")
        truncated, before = steps.as_flag(truncations.get(agent, False), "truncated"), life.obs
        # Nothing is bootstrapped from a terminal observation, so an agent that dies unseen keeps its last one.
        if agent not in rewards or not (agent in observations or terminated):
            return False
        life.obs = steps.snapshot(observations[agent], life.observation_space) if agent in observations else before
        step = steps.transition(before, action, rewards[agent], life.obs, terminated, truncated)
        step["agent"] = steps.agent_field(agent)
        kept = self._recipe.finish(step | attached, infos.get(agent, {}), f"agent {agent!r}")
        steps.add(life.table, life.stream, kept, terminated or truncated)
        return True

    def _welcome(self, observations: Mapping[Any, Any], done: set[Any]) -> None:
        for agent in self.env.agents:
            if agent in observations and agent not in self._lives and agent not in done:
                table = steps.writable(self._table(agent)) if callable(self._table) else self._table
                spaces = self.env.observation_space(agent), self.env.action_space(agent)
                obs = steps.snapshot(observations[agent], spaces[0])
                self._lives[agent] = _Life(table, next(self._streams), obs, *spaces)

    def _cut(self, agent: Any) -> None:
        life = self._lives.pop(agent)
        steps.cut_quietly(life.table, [life.stream])

    def _cut_all(self) -> None:
        for agent in list(self._lives):
            self._cut(agent)
