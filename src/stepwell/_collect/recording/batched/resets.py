"""Which rows of a step's result show an env that has reset itself."""

from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from stepwell._collect.recording import layers
from stepwell._collect.recording.batched import calls, finals, rows, traits
from stepwell._errors import UsageError
from stepwell._schema.convert import Array, to_array


class Resets:
    def __init__(self, env: Any, count: int, mode: AutoresetMode | None, is_given: bool) -> None:
        self._env, self._mode, self._is_given = env, mode, is_given
        # In next-step mode, the envs whose last step ended their episode.
        self._due = np.zeros(count, bool)
        # For ale-py, the frame at which each env's game began.
        self._began = np.zeros(count, np.int64) if layers.has_from(env, "ale_py") else None
        self._is_envpool = layers.has_from(env, "envpool")
        core = layers.wrappers_of(env)[-1]
        # Without shared memory, `reset` doesn't call off this env's pending autoreset.
        self._stays_due = isinstance(core, AsyncVectorEnv) and not core.shared_memory

    def note_reset(self, chosen: Array, ids: Array, infos: Any) -> None:
        self._due[chosen] &= self._stays_due
        self._new_games(ids, infos)

    def in_step(self, ids: Array, acted: Array, ended: Array, infos: Any) -> tuple[Array, Array]:
        """The rows that are only a reset, and those that are an episode's last step with the next one's `obs`."""
        if self._mode is not AutoresetMode.SAME_STEP and rows.any_true(ended):
            self._check_mode(ids[ended], infos)
        only_reset, replaced = self._due[ids], ended & (self._mode is AutoresetMode.SAME_STEP)
        self._due[ids] = ended & (self._mode is AutoresetMode.NEXT_STEP)
        if (new := self._new_games(ids, infos)) is not None:
            only_reset, replaced = only_reset & new, replaced & new
        elif self._is_envpool and (elapsed := calls.column_of(infos, "elapsed_step")) is not None:
            new = elapsed == 0
        if new is not None and (unasked := ids[new & acted & ~only_reset & ~replaced]).size:
            raise UsageError(
                f"env {unasked[0]} answered an action with a reset that wasn't made through `record`. "
                "Wrap a pool before its first `reset`, and reset it only through the wrapper."
            )
        return only_reset, replaced

    def _check_mode(self, ended: Array, infos: Any) -> None:
        """Only an env that resets in the same step gives a final observation, or has set an ended length to 0."""
        if self._mode is None:
            lengths = layers.attribute(self._env, traits.EPISODE_LENGTHS)
            if finals.key_of(infos) is None and (lengths is None or to_array(lengths)[ended].any()):
                raise traits.unknown_mode(self._env)
            self._mode = AutoresetMode.SAME_STEP
        elif self._is_given and (key := finals.key_of(infos)):
            raise UsageError(f"autoreset is {self._mode.name}, but the info has {key!r}. Pass autoreset='same_step'.")

    def _new_games(self, ids: Array, infos: Any) -> Array | None:
        """With `life_loss_info`, ale-py reports a termination and plays on. Only its frame counts show that."""
        if self._began is None:
            return None
        total, in_game = (calls.column_of(infos, key) for key in ("frame_number", "episode_frame_number"))
        if total is None or in_game is None:
            return None
        new: Array = total - in_game != self._began[ids]
        self._began[ids] = total - in_game
        return new
