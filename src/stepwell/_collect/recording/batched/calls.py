"""Reads the arguments and the results of `reset` and `step`, in each library's spelling."""

import contextlib
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from stepwell._collect import vector_infos
from stepwell._collect.recording import layers, steps
from stepwell._collect.recording.batched import rows
from stepwell._collect.workers.failures import Refused
from stepwell._errors import FieldError, UsageError
from stepwell._schema import arguments
from stepwell._schema.convert import Array, to_array, to_numbers

_ID_NAMES = ("env_id", "env_ids", "env_idx")
# Where an env that returns one `done` says that it was a timeout: in Gym and SB3, in Brax, and in Isaac Gym.
_TIMEOUT_KEYS = ("TimeLimit.truncated", "truncation", "time_outs")


class Result(NamedTuple):
    """Of a step. `obs` is a copy."""

    obs: Any
    reward: Array
    terminated: Array
    truncated: Array
    infos: Any


class Choice(NamedTuple):
    """The envs that a `reset` asks for, or None for all. An env may ignore a choice that is only in `options`."""

    ids: Array | None
    is_sure: bool


def read_choice(env: Any, count: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Choice:
    given = _named(env, args) | kwargs
    for name in _ID_NAMES:
        if given.get(name) is not None:
            return Choice(as_ids(given[name], count, name), is_sure=True)
    options = given.get("options") or {}
    # Gymnasium's vector envs, ours and ale-py's have this attribute. They follow a mask, and no other option.
    follows_mask = layers.attribute(env, "autoreset_mode") is not None
    if options.get("reset_mask") is not None:
        return Choice(np.flatnonzero(to_array(options["reset_mask"])), follows_mask)
    for name in () if follows_mask else _ID_NAMES:
        if options.get(name) is not None:
            return Choice(as_ids(options[name], count, name), layers.has_from(env, "mani_skill"))
    return Choice(None, is_sure=True)


def _named(env: Any, args: tuple[Any, ...]) -> dict[str, Any]:
    """The first argument of `reset` is the seed in Isaac Lab, and the envs in EnvPool."""
    for layer in layers.all_of(env) if args else ():
        with contextlib.suppress(TypeError, ValueError):
            signature = inspect.signature(layer.reset)
            if not any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values()):
                return dict(signature.bind_partial(*args).arguments)
    return {}


def as_ids(value: Any, count: int, name: str) -> Array:
    """Takes whatever can index an array of the envs."""
    try:
        index = value if isinstance(value, slice) else to_array(value)
        if not isinstance(index, slice) and index.dtype != bool:
            index = arguments.ids(index, name)
        return np.arange(count)[index].reshape(-1)
    except (IndexError, FieldError):
        raise Refused(f"{name}: expected some of the {count} envs, got {value!r:.60}.") from None


def read_reset(result: Any) -> tuple[Any, Any]:
    """Under the older API it returns the observations alone."""
    if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | list | tuple | None):
        return result[0], {} if result[1] is None else result[1]
    return result, {}


def read_step(result: Any, space: Any) -> Result:
    if not isinstance(result, tuple | list) or len(result) not in (4, 5):
        raise UsageError(f"expected `step` to return (obs, reward, terminated, truncated, info), got {result!r:.60}.")
    obs, rewards, *flags, infos = result
    infos = {} if infos is None else infos
    if not vector_infos.has_rows(rewards):
        raise FieldError(f"the env has `num_envs`, so expected a reward for each env, got {rewards!r:.60}.")
    ends = [_flags(flag, len(rewards)) for flag in flags]
    if len(ends) == 1:
        timeouts = _timeouts(ends[0], infos)
        ends = [ends[0] & ~timeouts, timeouts]
    obs = steps.snapshot(obs, space)
    if wrong := rows.misfit(obs, len(rewards), "obs"):
        raise FieldError(f"the result of `step`, field {wrong}.")
    return Result(obs, to_array(rewards), ends[0], ends[1], infos)


def _flags(values: Any, count: int) -> Array:
    """Gymnasium's `TimeLimit` puts one flag in the place of a batched env's."""
    if type(values) is np.ndarray and values.dtype == bool and values.shape == (count,):
        return values.copy()
    flags = to_numbers(values).astype(bool)
    if flags.ndim and flags.size != count:
        raise FieldError(f"expected an end flag for each of {count} envs, got shape {flags.shape}.")
    return flags.reshape(count) if flags.ndim else np.full(count, flags)


def _timeouts(done: Array, infos: Any) -> Array:
    timeouts = np.zeros_like(done)
    for row in np.flatnonzero(done).tolist():
        info = vector_infos.of_env(infos, row, len(done))
        if (key := next((key for key in _TIMEOUT_KEYS if key in info), None)) is None:
            raise UsageError(
                "the env returns one `done`, and its info has no 'TimeLimit.truncated' to tell a timeout from a "
                "termination. Record an env that returns both flags, such as the one that this wraps."
            )
        timeouts[row] = steps.as_flag(info[key], key)
    return timeouts


def column_of(infos: Any, key: str) -> Array | None:
    """The whole numbers that every env has under this key, if they do."""
    with contextlib.suppress(LookupError, TypeError, FieldError):
        column = to_array([info[key] for info in infos] if vector_infos.has_rows(infos) else infos[key])
        if column.ndim == 1 and column.dtype.kind in "iu":
            return column.astype(np.int64)
    return None
