"""Records a Gymnasium vector env, in any autoreset mode."""

import uuid
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from stepwell._collect import spaces, vector_infos
from stepwell._collect.recording import steps
from stepwell._collect.recording.sink import Sink
from stepwell._collect.vector_infos import RESTARTED
from stepwell._collect.workers.failures import Refused
from stepwell._errors import FieldError, UsageError, warn
from stepwell._schema import names
from stepwell._schema.arguments import OwnStream
from stepwell._schema.convert import Array, to_array

_PASSED_ON = frozenset(("call", "get_attr", "set_attr", "restarts"))


class RecordedVectorEnv(gymnasium.vector.VectorWrapper):
    def __init__(self, env: Any, table: Sink, recipe: steps.Recipe) -> None:
        super().__init__(env)
        self._table, self._recipe, self._mode = table, recipe, _mode_of(env)
        changed = env.single_observation_space != env.unwrapped.single_observation_space
        if changed and self._mode is AutoresetMode.SAME_STEP:
            warn("a wrapper changes the observations. In same-step mode it must change infos['final_obs'] too.")
        name = uuid.uuid4().hex
        self._streams = [OwnStream(f"{name}{index}") for index in range(self.num_envs)]
        both = (*spaces.leaves(self.single_observation_space), *spaces.leaves(self.single_action_space))
        self._in_one_call = recipe.is_plain and all(spaces.is_fixed(leaf) for _, leaf in both)
        self._obs: Any = None
        self._pending: steps.Step = {}
        self._attached: steps.Step = {}
        # Whether each env's last step ended its episode; and whether its next step can't be stored.
        self._ended, self._skipped = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, bool)

    def attach(self, **fields: Any) -> None:
        """Adds these fields, each with a row for each env, to the next step."""
        self._recipe.refuse_taken(fields)
        copies = steps.snapshot(fields)
        for name, column in names.flatten(copies, "attach").items():
            if not (rows := vector_infos.has_rows(column)) or len(column) != self.num_envs:
                got = f"{len(column)} rows" if rows else f"{column!r:.60}"
                raise FieldError(f"attach, field {name!r}: expected a row for each of {self.num_envs} envs, got {got}.")
        self._attached |= copies

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        mask = (options or {}).get("reset_mask")  # Gymnasium's vector envs take it out of the dict.
        obs, infos = self._attempt(self.env.reset, seed=seed, options=options)
        chosen = np.ones(self.num_envs, bool) if mask is None else to_array(mask).astype(bool)
        self._cut(np.flatnonzero(chosen & ~self._ended))
        self._ended[chosen] = False
        if not _resets_twice(self.env.unwrapped):
            self._skipped[chosen] = False
        self._obs = steps.snapshot(obs, self.single_observation_space)
        if chosen.all():
            self._attached = {}
        return obs, infos

    def step(self, actions: Any) -> Any:
        begun = self._begin(actions)
        result = self._attempt(self.env.step, actions)
        self._attached = {}
        return self._finish(begun, result)

    def step_async(self, actions: Any) -> None:
        begun = self._begin(actions)
        self._attempt(self._inner("step_async"), actions)
        self._pending, self._attached = begun, {}

    def step_wait(self, *args: Any, **kwargs: Any) -> Any:
        return self._finish(self._pending, self._attempt(self._inner("step_wait"), *args, **kwargs))

    def close(self, **kwargs: Any) -> None:
        self._cut(range(self.num_envs))
        self.env.close(**kwargs)

    def __enter__(self) -> "RecordedVectorEnv":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name not in _PASSED_ON:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.env.unwrapped, name)

    def _inner(self, name: str) -> Any:
        if not hasattr(self.env, name):
            raise UsageError(f"{type(self.env).__name__} has no `{name}`. Use `step`.")
        return getattr(self.env, name)

    def _attempt(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return call(*args, **kwargs)
        except Refused:
            raise
        except BaseException:
            self._lose_track()
            raise

    def _begin(self, actions: Any) -> steps.Step:
        if self._obs is None:
            raise UsageError("a recorded env needs `reset` before `step`, also if it was reset before it was wrapped.")
        return {"obs": self._obs, "action": steps.snapshot(actions, self.single_action_space)} | self._attached

    def _finish(self, begun: steps.Step, result: Any) -> Any:
        real, self._skipped = ~self._skipped, np.ones(self.num_envs, bool)
        try:
            obs, rewards, terminated, truncated, infos = result
            self._obs = steps.snapshot(obs, self.single_observation_space)
            ends = {"terminated": _flags(terminated), "truncated": _flags(truncated)}
            self._ended = ends["terminated"] | ends["truncated"]
            self._skipped = self._ended & (self._mode is AutoresetMode.NEXT_STEP)
            self._store(begun | {"reward": to_array(rewards), "next_obs": self._obs} | ends, infos, real)
        except BaseException:
            self._cut(range(self.num_envs))
            raise
        return result

    def _store(self, batch: steps.Step, infos: Any, real: Array) -> None:
        if not isinstance(infos, dict) or RESTARTED in infos:
            broken = [index for index in range(self.num_envs) if vector_infos.of_env(infos, index).get(RESTARTED)]
            real[broken] = False
            self._cut(broken)
        # In same-step mode an env that has ended shows its next episode, and has the last one's end in `infos`.
        replaced = real & self._ended & (self._mode is AutoresetMode.SAME_STEP)
        if not self._in_one_call:
            return self._add_each(batch, infos, real, replaced)
        if replaced.any():
            batch["next_obs"] = steps.snapshot(batch["next_obs"])
            for index in np.flatnonzero(replaced):
                batch["next_obs"] = _with_row(batch["next_obs"], index, self._final(infos, index)[0])
        if real.any():
            batch["reward"] = batch["reward"].astype(np.float32) if self._has_float32_reward() else batch["reward"]
            self._table.add_batch(batch, streams=self._streams, mask=real)

    def _add_each(self, batch: steps.Step, infos: Any, real: Array, replaced: Array) -> None:
        finished = {}
        for index in np.flatnonzero(real).tolist():
            step = steps.row(batch, index)
            step |= steps.transition(*(step[name] for name in steps.RECORDED))
            if replaced[index]:
                step["next_obs"], info = self._final(infos, index)
            else:
                info = vector_infos.of_env(infos, index)
            finished[index] = self._recipe.finish(step, info, f"env {index}")
        for index, kept in finished.items():
            steps.add(self._table, self._streams[index], kept, self._ended[index])

    def _final(self, infos: Any, index: Any) -> tuple[Any, dict[str, Any]]:
        info = vector_infos.of_env(infos, index)
        if info.get("final_obs") is None:
            raise UsageError(
                f"env {index} ended its episode in same-step mode, but its info has no 'final_obs'. "
                "Record before the wrapper that removes it, or correct metadata['autoreset_mode']."
            )
        final = steps.snapshot(info.pop("final_obs"), self.single_observation_space)
        return _like(final, steps.row(self._obs, index)), info.get("final_info", info)

    def _has_float32_reward(self) -> bool:
        field = self._table.fields.get("reward")
        return field is None or field.dtype == np.float32

    def _lose_track(self) -> None:
        """After an error the envs may have moved or not, so the next step has no `obs` to store."""
        self._skipped[:], self._attached = True, {}
        self._cut(range(self.num_envs))

    def _cut(self, envs: Iterable[Any]) -> None:
        steps.cut_quietly(self._table, [self._streams[index] for index in envs])


def _mode_of(env: Any) -> AutoresetMode:
    """Before Gymnasium 1.4, vector envs of one class of env share their metadata, so the attribute comes first."""
    own = getattr(env.unwrapped, "autoreset_mode", None) if env.metadata is env.unwrapped.metadata else None
    try:
        return AutoresetMode(own or env.metadata["autoreset_mode"])
    except (KeyError, ValueError):
        raise UsageError(
            f"can't tell how {type(env.unwrapped).__name__} resets its envs. Set its metadata['autoreset_mode']."
        ) from None


def _resets_twice(env: Any) -> bool:
    """Without shared memory, `reset` doesn't call off this env's pending autoreset."""
    return isinstance(env, AsyncVectorEnv) and not env.shared_memory


def _flags(values: Any) -> Array:
    return to_array(values).astype(bool, copy=False)


def _like(final: Any, usual: Any) -> Any:
    """A final observation comes straight from the env. This gives it the dtypes of a batched one."""
    if isinstance(usual, dict):
        return {key: _like(final[key], part) for key, part in usual.items()}
    return np.asarray(final).astype(usual.dtype, copy=False) if isinstance(usual, np.ndarray | np.generic) else final


def _with_row(batch: Any, index: Any, value: Any) -> Any:
    if isinstance(batch, dict):
        return {key: _with_row(part, index, value[key]) for key, part in batch.items()}
    if value.shape != batch.shape[1:]:
        raise FieldError(f"env {index}: expected 'final_obs' of shape {batch.shape[1:]}, got {value.shape}.")
    batch[index] = value
    return batch
