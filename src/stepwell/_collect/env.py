"""Records one Gymnasium env."""

import contextlib
import uuid
from collections.abc import Mapping
from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from stepwell._collect.record import Transform
from stepwell._errors import FieldError, StepwellError, UsageError
from stepwell._fields import names
from stepwell._fields.arguments import OwnStream
from stepwell._fields.convert import to_array
from stepwell._store.table import Table

_RECORDED = frozenset(("obs", "action", "reward", "next_obs", "terminated", "truncated"))


class RecordedEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any], table: Table, info: tuple[str, ...], transform: Transform | None):
        super().__init__(env)
        _refuse_taken(info, _RECORDED)
        self._table, self._info, self._transform = table, info, transform
        self._stream = OwnStream(uuid.uuid4().hex)
        self._obs: Any = None
        self._attached: dict[str, Any] = {}
        self._in_episode = False

    def attach(self, **fields: Any) -> None:
        """Adds these fields, such as a log-probability or a recurrent state, to the next step."""
        _refuse_taken(fields, _RECORDED | set(self._info))
        self._attached |= _copy(fields, None)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if self._in_episode:
            self._cut()
        self._obs, self._attached = None, {}
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs = _copy(obs, self.observation_space)
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._obs is None:
            raise UsageError("a recorded env needs `reset` before `step`, also if it was reset before it was wrapped.")
        step = {"obs": self._obs, "action": _copy(action, self.action_space)}
        attached, self._attached = self._attached, {}
        try:
            result = obs, reward, terminated, truncated, info = self.env.step(action)
            self._obs = _copy(obs, self.observation_space)
            step["reward"] = np.asarray(reward).tolist()
            step |= {"next_obs": self._obs, "terminated": bool(terminated), "truncated": bool(truncated)}
            self._store(step | attached | self._pick(info), info, bool(terminated or truncated))
        except BaseException:
            # The env has moved on without the table, so the next step must not follow the last.
            with contextlib.suppress(StepwellError):
                self._cut()
            raise
        return result

    def close(self) -> None:
        with contextlib.suppress(StepwellError):
            self._cut()
        super().close()

    def _store(self, step: dict[str, Any], info: dict[str, Any], ends: bool) -> None:
        # A transform may edit in place, and `next_obs` is needed again as the next `obs`.
        kept = self._transform(step | {"next_obs": _copy(self._obs, None)}, info) if self._transform else step
        if kept is None:
            return self._cut()
        self._table.add(kept, stream=self._stream)
        self._in_episode = not ends
        if ends:
            self._table.end_episode(self._stream)

    def _pick(self, info: dict[str, Any]) -> dict[str, Any]:
        if missing := [key for key in self._info if key not in info]:
            raise FieldError(f"the env's info has no {names.some(missing)}, only {names.some(info)}.")
        return {key: info[key] for key in self._info}

    def _cut(self) -> None:
        self._in_episode = False
        self._table._cut(self._stream)


def _refuse_taken(wanted: Any, taken: frozenset[str]) -> None:
    if clashes := sorted(taken.intersection(wanted)):
        raise FieldError(f"the recorded step already has {names.some(clashes)}. Use another name, or `transform`.")


def _copy(value: Any, space: Any) -> Any:
    """Envs and policies reuse their arrays. A Tuple space becomes a dict with the keys "0", "1" and so on."""
    if isinstance(space, gymnasium.spaces.Tuple):
        return {str(index): _copy(part, space[index]) for index, part in enumerate(value)}
    if isinstance(value, Mapping):
        spaces = space.spaces if isinstance(space, gymnasium.spaces.Dict) else {}
        return {key: _copy(part, spaces.get(key)) for key, part in value.items()}
    return value if isinstance(value, str | bytes | int | float | np.generic) else to_array(value).copy()
