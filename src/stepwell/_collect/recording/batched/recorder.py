"""Pairs each env's observation and action with the result that follows, whichever call brings it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from stepwell._collect import vector_infos
from stepwell._collect.recording import layers, steps
from stepwell._collect.recording.batched import calls, infos, rows, traits
from stepwell._collect.recording.batched.actions import Actions
from stepwell._collect.recording.batched.finals import Finals
from stepwell._collect.recording.batched.order import Order
from stepwell._collect.recording.batched.resets import Resets
from stepwell._collect.recording.batched.writer import Writer
from stepwell._collect.recording.sink import Sink
from stepwell._collect.workers.failures import Refused
from stepwell._errors import UsageError
from stepwell._schema.convert import Array


class Recorder:
    """A wrapper makes each call of its env through `reset`, `send` or `wait`. What `step` returns goes to `receive`."""

    def __init__(self, env: Any, table: Sink, recipe: steps.Recipe, autoreset: Any) -> None:
        mode, count = traits.mode_of(env, autoreset), traits.count_of(env)
        self._env, self._space = env, _single_space(env, "observation")
        self._order, self._writer = Order(env, count), Writer(table, recipe, count)
        self._resets, self._finals = Resets(env, count, mode, autoreset is not None), Finals(env, self._space)
        self.actions = Actions(env, _single_space(env, "action"), recipe, self._order)
        if mode is AutoresetMode.SAME_STEP:
            self._finals.warn_of_wrappers()
            if layers.has_from(env, "ale_py") and (lost := set(recipe.info_keys) - {"env_id"}):
                raise infos.overwritten(min(lost))
        self._obs: Any = None
        self._reset_keys: set[Any] = set()
        # Whether `_obs` is what each env will act on, and whether its stream may have a running episode.
        self._known, self._running = np.zeros(count, bool), np.zeros(count, bool)

    def wait(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """For a call that returns the result of actions that were sent earlier."""
        try:
            result = call(*args, **kwargs)
        except BaseException as error:
            self._lose_track(error)
            raise
        return self.receive(result)

    def reset(self, call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        choice = calls.read_choice(self._env, len(self._known), args, kwargs)
        chosen = self._order.everyone if choice.ids is None else choice.ids
        self._order.require_idle(chosen, "be reset. An asynchronous pool takes one `reset`, so make a new pool")
        try:
            result = call(*args, **kwargs)
            self._cut(chosen)
            self._known[chosen], self._order.busy[chosen] = False, True
            self._take_reset(*calls.read_reset(result), chosen, choice.is_sure)
        except BaseException as error:
            self._lose_track(error)
            raise
        if len(chosen) == len(self._known):
            self.actions.detach()
        return result

    def send(self, call: Callable[..., Any], actions: Any, /, *args: Any, **kwargs: Any) -> Any:
        """In a pool, the argument after the actions says which envs they are for."""
        if self._obs is None:
            raise UsageError(steps.NEEDS_RESET)
        ids, fields = self.actions.prepare(actions, args[0] if args else kwargs.get("env_id"))
        try:
            result = call(actions, *args, **kwargs)
            self.actions.keep(ids, fields)
            self._order.busy[ids] = True
        except BaseException as error:
            self._lose_track(error)
            raise
        return result

    def receive(self, returned: Any) -> Any:
        """Stores the steps that a result completes, and returns it."""
        try:
            result = calls.read_step(returned, self._space)
            ids = self._order.of_result(result.infos, len(result.reward))
            acted, ended = self._known[ids] & self._order.busy[ids], result.terminated | result.truncated
            only_reset, replaced = self._resets.in_step(ids, acted, ended, result.infos)
            real = acted & ~only_reset
            has_steps = rows.any_true(real)
            before = rows.some(self._obs, ids) if has_steps and ids is not self._order.everyone else self._obs
            self._observe(ids, result.obs, result.infos)
            self._known[ids], self._order.busy[ids] = True, False
        except BaseException as error:
            self._lose_track(error)
            raise
        if has_steps:
            self._store(before, result, ids, real, replaced)
        return returned

    def cut_all(self) -> None:
        self._cut(self._order.everyone)

    def _lose_track(self, error: BaseException) -> None:
        """After an error the envs may have moved or not, so their next step has no `obs` to store."""
        if not isinstance(error, Refused):
            self._known[:] = self._order.busy[:] = False
            self.actions.detach()
            self.cut_all()

    def _store(self, before: Any, result: calls.Result, ids: Array, real: Array, replaced: Array) -> None:
        batch = steps.Step(obs=before, **self.actions.of(ids), reward=result.reward, next_obs=result.obs)
        batch |= {"terminated": result.terminated, "truncated": result.truncated}
        self._running[ids] |= real
        try:
            lost = _restarted(result.infos, len(ids))
            if rows.any_true(replaced := replaced & real & ~lost):
                lost |= self._finals.restore(batch, result.infos, replaced)
            if rows.any_true(lost):
                self._cut(ids[lost])
            self._writer.add(batch, ids, real & ~lost, infos.StepInfos(result.infos, replaced, self._reset_keys))
        except BaseException:
            self.cut_all()
            raise
        self._running[ids] &= ~(result.terminated | result.truncated)

    def _take_reset(self, obs: Any, given: Any, chosen: Array, is_sure: bool) -> None:
        """A pool's `async_reset` returns nothing, and its `reset` the first envs that are ready."""
        if obs is None:
            return self._resets.note_reset(chosen, chosen[:0], {})
        obs = steps.snapshot(obs, self._space)
        ids = self._order.of_result(given, rows.count_of(obs, "the result of `reset`"), chosen)
        self._resets.note_reset(chosen, ids, given)
        others = ~np.isin(ids, chosen)
        if not is_sure and self._obs is not None:
            self._cut(ids[others & rows.differ(rows.some(self._obs, ids), obs)])
        # A pool may return a step of another env here, without its reward and flags.
        stepped = ids[others & self._order.busy[ids]]
        self._cut(stepped)
        self._observe(ids, obs, given)
        self._known[ids[~others]], self._known[stepped], self._order.busy[ids] = True, False, False

    def _observe(self, ids: Array, obs: Any, given: Any) -> None:
        if self._obs is None:
            # Only the first reset shows these, since a simulator may go on adding to one dict.
            self._reset_keys = infos.keys_of(given) - {"env_id"}
        if ids is self._order.everyone:
            self._obs = obs
        else:
            self._obs = rows.put(rows.blank(obs, len(self._known)) if self._obs is None else self._obs, ids, obs, "obs")

    def _cut(self, ids: Array) -> None:
        self._writer.cut(ids[self._running[ids]])
        self._running[ids] = False


def _single_space(env: Any, name: str) -> Any:
    """Only its structure and dtypes are used, so the batched one will do."""
    space = getattr(env, f"single_{name}_space", None)
    return getattr(env, f"{name}_space", None) if space is None else space


def _restarted(given: Any, count: int) -> Array:
    """The rows that only report that a worker was replaced."""
    if isinstance(given, Mapping) and vector_infos.RESTARTED not in given:
        return np.zeros(count, bool)
    return np.array([bool(vector_infos.of_env(given, row, count).get(vector_infos.RESTARTED)) for row in range(count)])
