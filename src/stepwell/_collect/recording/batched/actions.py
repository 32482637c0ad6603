"""Each env's last action, with the fields attached to it, until its result comes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from stepwell._collect.recording import layers, steps
from stepwell._collect.recording.batched import rows
from stepwell._collect.recording.batched.order import Order
from stepwell._collect.workers.failures import WrongType
from stepwell._errors import FieldError
from stepwell._schema import names
from stepwell._schema.convert import Array


class Actions:
    def __init__(self, env: Any, space: Any, recipe: steps.Recipe, order: Order) -> None:
        self._space, self._recipe, self._order = space, recipe, order
        self._is_envpool = layers.has_from(env, "envpool")
        self._lone_space = layers.attribute(env, "single_action_space") if len(order.everyone) == 1 else None
        self._attached: steps.Step = {}
        self._kept: steps.Step = {}

    def attach(self, fields: dict[str, Any]) -> None:
        self._recipe.refuse_taken(fields)
        copies = steps.snapshot(fields)
        names.flatten(copies, "attach")
        # A pool is told only with the actions how many envs are to step.
        if not self._order.is_pool:
            self._require_rows(copies, len(self._order.last))
        self._attached |= copies

    def detach(self) -> None:
        self._attached = {}

    def prepare(self, actions: Any, env_id: Any) -> tuple[Array, steps.Step]:
        """The envs that are to act, and a copy of their fields. It changes nothing."""
        if self._is_envpool and isinstance(actions, Mapping):
            env_id, actions = actions.get("env_id") if env_id is None else env_id, _without_ids(actions)
        ids = self._order.of_actions(env_id)
        action = _with_axis(steps.snapshot(actions, self._space), self._lone_space)
        if wrong := rows.misfit(action, len(ids), "action"):
            raise WrongType(f"the actions, {wrong}.")
        self._require_rows(self._attached, len(ids))
        fields = {"action": action} | self._attached
        if self._kept and ids is not self._order.everyone and (odd := fields.keys() ^ self._kept.keys()):
            raise FieldError(f"attach: where only some envs step, {names.some(odd)} must come with all steps or none.")
        return ids, fields

    def keep(self, ids: Array, fields: steps.Step) -> None:
        if ids is not self._order.everyone:
            fields = rows.put(self._kept or rows.blank(fields, len(self._order.everyone)), ids, fields, "the step")
        self._kept, self._attached = fields, {}

    def of(self, ids: Array) -> steps.Step:
        return self._kept if ids is self._order.everyone else dict(rows.some(self._kept, ids))

    def _require_rows(self, fields: steps.Step, count: int) -> None:
        if wrong := rows.misfit(fields, count):
            raise FieldError(f"attach, field {wrong}.")


def _without_ids(actions: Mapping[str, Any]) -> Any:
    """EnvPool also takes a dict that has the envs' ids beside their actions."""
    parts = {key: part for key, part in actions.items() if key not in ("env_id", "players", "players.env_id")}
    return parts["action"] if parts.keys() == {"action"} else parts


def _with_axis(action: Any, space: Any) -> Any:
    """With one env, ManiSkill takes an action that has no axis for the envs."""
    if space is None:
        return action
    if isinstance(space, spaces.Dict) and isinstance(action, dict):
        return {key: _with_axis(part, space.spaces.get(key)) for key, part in action.items()}
    is_numbers = isinstance(action, np.ndarray | np.generic | int | float)
    return np.asarray(action)[None] if is_numbers and np.shape(action) == getattr(space, "shape", None) else action
