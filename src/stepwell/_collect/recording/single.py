"""Records one Gymnasium env."""

import uuid
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.wrappers import Autoreset

from stepwell._collect.recording import layers, steps
from stepwell._collect.recording.sink import Sink
from stepwell._errors import UsageError
from stepwell._pickles import pickled_as
from stepwell._schema.arguments import OwnStream

_UNKNOWN = object()


@pickled_as("RecordedEnv")
class RecordedEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    # The first release's pickles lack these.
    _resets_next_step = _has_num_envs = False

    def __init__(self, env: gymnasium.Env[Any, Any], table: Sink, recipe: steps.Recipe) -> None:
        super().__init__(env)
        self._table, self._recipe, self._stream = table, recipe, OwnStream(uuid.uuid4().hex)
        self._obs: Any = None
        self._attached: steps.Step = {}
        self._in_episode = False
        self._resets_next_step = any(isinstance(layer, Autoreset) for layer in layers.wrappers_of(env))
        self._has_num_envs = layers.attribute(env, "num_envs") is not None

    def attach(self, **fields: Any) -> None:
        """Adds these fields, such as a log-probability or a recurrent state, to the next step."""
        self._recipe.refuse_taken(fields)
        self._attached |= steps.snapshot(fields)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if self._in_episode:
            self._cut()
        self._obs, self._attached = None, {}
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs = steps.snapshot(obs, self.observation_space)
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._obs is None:
            raise UsageError(steps.NEEDS_RESET)
        taken = steps.snapshot(action, self.action_space)
        # If `step` raises, the env may have moved or not, so the step after it has no `obs` to store.
        before, self._obs = self._obs, _UNKNOWN
        attached, self._attached = self._attached, {}
        try:
            result = obs, reward, terminated, truncated, info = self.env.step(action)
            if self._has_num_envs and np.ndim(terminated):
                raise UsageError("this env returns batches of one, though its spaces don't say so. Pass `autoreset=`.")
            after = steps.snapshot(obs, self.observation_space)
            # Under Gymnasium's `Autoreset`, the step after an episode's last only resets the env.
            self._obs = _UNKNOWN if self._resets_next_step and (terminated or truncated) else after
            if before is not _UNKNOWN:
                step = steps.transition(before, taken, reward, after, terminated, truncated) | attached
                self._in_episode = not (step["terminated"] or step["truncated"])
                steps.add(self._table, self._stream, self._recipe.finish(step, info, "the env"), not self._in_episode)
        except BaseException:
            self._cut()
            raise
        return result

    def close(self) -> None:
        self._cut()
        super().close()

    def _cut(self) -> None:
        self._in_episode = False
        steps.cut_quietly(self._table, [self._stream])
