"""The fields that a pair of spaces asks for, and how the arguments of `add` become a row of them."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape

from stepwell._collect.spaces import Space, is_fixed
from stepwell._errors import FieldError
from stepwell._pickles import pickled_as
from stepwell._schema.convert import Array
from stepwell._schema.field import Field
from stepwell._schema.names import some
from stepwell.integrations._casting import fit, numbers
from stepwell.integrations._refusals import Unsupported

Value = TypeVar("Value")


@pickled_as("Sb3Form")
class Form:
    """A Dict observation's key `k` is the fields `obs/k` and `next_obs/k`."""

    def __init__(self, observation_space: Space, action_space: Space, envs: int, edits_dones: bool) -> None:
        self._envs, self._keys = envs, None
        parts = {"obs": observation_space}
        if isinstance(observation_space, spaces.Dict):
            self._keys = {key: quote(str(key), safe="") for key in observation_space.spaces}
            parts = {f"obs/{part}": observation_space[key] for key, part in self._keys.items()}
        for name, space in (parts | {"action": action_space}).items():
            if not is_fixed(space):
                raise Unsupported(f"{name}: expected a Box, Discrete, MultiDiscrete or MultiBinary space, got {space}.")
        first = {name: Field(get_obs_shape(space), space.dtype) for name, space in parts.items()}
        self.at_start = [*first, "action"]
        self.at_end = [*(f"next_{name}" for name in first), "done", "timeout"]
        self.fields = {
            **first,
            **{f"next_{name}": field for name, field in first.items()},
            "action": Field(get_action_dim(action_space), ReplayBuffer._maybe_cast_dtype(action_space.dtype)),
            "reward": Field((), np.float32),
            "done": Field((), np.float32, edits_dones),
            "timeout": Field((), np.float32),
        }

    def row(self, obs: Any, next_obs: Any, **others: Any) -> dict[str, Any]:
        row = {name: self._fitted(name, value) for name, value in others.items()}
        return row | {"obs": self._observation("obs", obs), "next_obs": self._observation("next_obs", next_obs)}

    def observation(self, name: str, get: Callable[[str], Value]) -> Value | dict[Any, Value]:
        """Puts together "obs" or "next_obs" from what `get` gives for each of its fields."""
        return get(name) if self._keys is None else {key: get(f"{name}/{part}") for key, part in self._keys.items()}

    def _observation(self, name: str, value: Any) -> Any:
        if self._keys is None:
            return self._fitted(name, value)
        if not isinstance(value, Mapping) or self._keys.keys() - value.keys():
            got = some(value) if isinstance(value, Mapping) else type(value).__name__
            raise FieldError(f"{name}: expected a dict with the keys {some(self._keys)}, got {got}.")
        return {part: self._fitted(f"{name}/{part}", value[key]) for key, part in self._keys.items()}

    def _fitted(self, name: str, value: Any) -> Array:
        field: Any = self.fields[name]
        array = numbers(value, name)
        # Discrete values come without their axis, and actions in the shape of their space.
        if (name == "action" or field.shape == (1,)) and array.size == self._envs * field.shape[0]:
            array = array.reshape(self._envs, -1)
        # `VecTransposeImage` gives strided views, which NumPy gathers faster than the table does.
        return np.ascontiguousarray(fit(name, array, (self._envs,), field))


def timeouts(infos: Any, envs: int) -> list[bool]:
    if isinstance(infos, Mapping) or not np.iterable(infos) or not all(isinstance(info, Mapping) for info in infos):
        raise FieldError(
            f"infos: expected a dict for each of {envs} envs, got {infos!r:.60}. With a Gymnasium vector env, "
            "add `terminations` as `done`, and make the buffer with `handle_timeout_termination=False`."
        )
    return [info.get("TimeLimit.truncated", False) for info in infos]
