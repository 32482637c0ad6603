"""An episode's last observation, where the env has already replaced it with the next episode's first."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorObservationWrapper

from stepwell._collect import vector_infos
from stepwell._collect.recording import layers, steps
from stepwell._collect.recording.batched import rows
from stepwell._errors import FieldError, warn
from stepwell._schema.convert import Array, to_array

# In Gymnasium and Isaac Lab; in ManiSkill and Gymnasium before 1.0; and in SB3 and SuperSuit.
KEYS = ("final_obs", "final_observation", "terminal_observation")
_PLAIN_STEPS = (gymnasium.ObservationWrapper.step, VectorObservationWrapper.step)


def key_of(infos: Any) -> str | None:
    each = infos if vector_infos.has_rows(infos) else [infos]
    return next((key for key in KEYS if any(info.get(key) is not None for info in each)), None)


class Finals:
    def __init__(self, env: Any, space: Any) -> None:
        self._space, self._has_warned = space, False
        *wrappers, core = layers.wrappers_of(env)
        self._sync_env = core if isinstance(core, SyncVectorEnv) else None
        # Such a wrapper changes what the policy sees, and leaves the final observation as it was.
        self._spoiler = next((type(layer).__name__ for layer in wrappers if type(layer).step in _PLAIN_STEPS), None)
        names = ("observation_space", "single_observation_space")
        self._is_doubtful = any(layers.attribute(env, name) != getattr(core, name, None) for name in names)

    def warn_of_wrappers(self) -> None:
        if self._is_doubtful and not self._spoiler:
            warn("a wrapper changes the observations. In same-step mode it must change infos['final_obs'] too.")

    def restore(self, batch: steps.Step, infos: Any, replaced: Array) -> Array:
        """Puts them in `next_obs`, or `obs` where there is none. Returns the rows that can't be stored for lack of one.

        Nothing is bootstrapped from a terminal observation, so only a truncated step needs its own.
        """
        next_obs, count = steps.snapshot(batch["next_obs"]), len(replaced)
        key = None if self._spoiler else key_of(infos)
        column, has = (None, np.zeros(count, bool)) if key is None else _column(infos, key, count)
        if (found := np.flatnonzero(replaced & has)).size:
            values = self._read(column, found, count, next_obs, f"infos[{key!r}]")
            if self._sync_env is not None and _is_by_env(column):
                self._warn_of_reuse(column, found, batch["obs"])
            next_obs = rows.put(next_obs, found, values, f"infos[{key!r}]", widen=False)
        if (missing := np.flatnonzero(replaced & ~has)).size:
            self._warn_of_missing()
            next_obs = rows.put(next_obs, missing, rows.some(batch["obs"], missing), "obs", widen=False)
        batch["next_obs"] = next_obs
        lacking: Array = replaced & ~has & ~batch["terminated"]
        return lacking

    def _read(self, column: Any, found: Array, count: int, like: Any, name: str) -> Any:
        if _is_by_env(column):
            try:
                return rows.stack([steps.snapshot(column[row], self._space) for row in found], like)
            except (LookupError, ValueError):
                raise FieldError(f"{name} doesn't have the keys and shapes of the observations.") from None
        batch = steps.snapshot(column, self._space)
        if wrong := rows.misfit(batch, count, name):
            raise FieldError(f"the final observations, {wrong}.")
        return rows.some(batch, found)

    def _warn_of_reuse(self, column: Any, found: Array, obs: Any) -> None:
        """SyncVectorEnv doesn't copy a final observation before the reset, which may write into the same array."""
        after_reset = getattr(self._sync_env, "_env_obs", ())
        if len(after_reset) != len(column):
            return
        for row in found:
            reused = _shared_arrays(column[row], after_reset[row])
            before = rows.columns(rows.one(obs, row)).values() if reused else ()
            # An array that is the same as before the step may be a constant.
            if not all(any(np.array_equal(array, old) for old in before) for array in reused):
                self._sync_env = None
                warn(
                    f"env {row} returned the same array from `step` and `reset`, and SyncVectorEnv doesn't copy it in "
                    "between. So an episode's last `next_obs` is the next episode's first observation. Return a copy "
                    "from the env, or use stepwell.VectorEnv."
                )
                return

    def _warn_of_missing(self) -> None:
        if self._has_warned:
            return
        self._has_warned = True
        cause = f"{self._spoiler} doesn't change the" if self._spoiler else "the env gives no"
        warn(
            f"{cause} final observation of an episode that it resets in the same step. So a truncated step is left "
            "out and its episode cut, and a terminated step is stored with `next_obs` equal to `obs`."
        )


def _shared_arrays(one: Any, other: Any) -> list[Array]:
    """The arrays that are the very same object in two observations."""
    if isinstance(one, dict) and isinstance(other, dict):
        return [array for key in one for array in _shared_arrays(one[key], other.get(key))]
    if isinstance(one, tuple) and isinstance(other, tuple):
        return [array for pair in zip(one, other, strict=False) for array in _shared_arrays(*pair)]
    return [one] if one is other and isinstance(one, np.ndarray) else []


def _column(infos: Any, key: str, count: int) -> tuple[Any, Array]:
    """The values, and which rows have one."""
    if vector_infos.has_rows(infos):
        column, mask = [info.get(key) for info in infos], None
    else:
        column, mask = infos[key], infos.get(f"_{key}")
    has = np.ones(count, bool) if mask is None else to_array(mask).astype(bool)
    if _is_by_env(column):
        if len(column) != count:
            raise FieldError(f"expected infos[{key!r}] to have a row for each of {count} envs, got {len(column)}.")
        has &= np.array([value is not None for value in column])
    return column, has


def _is_by_env(column: Any) -> bool:
    """Whether it lists what single envs gave. A simulator gives a batch in the form of its observations."""
    return isinstance(column, list) or (isinstance(column, np.ndarray) and column.dtype == object)
