"""Checks the arguments of the constructors and of `add`."""

from collections.abc import Mapping
from typing import Any

from tianshou.data import Batch

from stepwell._errors import BadIndex, FieldError
from stepwell._schema import arguments
from stepwell._schema.flags import flag
from stepwell.integrations._casting import numbers
from stepwell.integrations.tianshou import _keys
from stepwell.integrations.tianshou._leaves import Rows, as_one_row

_REQUIRED = ("obs", "act", "rew", "terminated", "truncated")


def checked_options(
    stack_num: int = 1,
    ignore_obs_next: bool = False,
    save_only_last_obs: bool = False,
    sample_avail: bool = False,
    random_seed: int = 42,
    **others: Any,
) -> dict[str, Any]:
    """Tianshou's constructors ignore other arguments."""
    return {
        "stack_num": arguments.whole(stack_num, "stack_num", 1),
        "ignore_obs_next": flag(ignore_obs_next, "ignore_obs_next"),
        "save_only_last_obs": flag(save_only_last_obs, "save_only_last_obs"),
        "sample_avail": flag(sample_avail, "sample_avail"),
        "random_seed": random_seed,
    }


def keys_of(batch: Any) -> Mapping[str, Any]:
    if not _keys.is_branch(batch):
        raise FieldError(f"expected a Batch, got {type(batch).__name__}.")
    return vars(Batch(batch) if isinstance(batch, dict) else batch)


def step_values(batch: Mapping[str, Any], count: int, *, is_stacked: bool, last_frame: bool) -> dict[str, Any]:
    """What is to be stored, by flat name, as `[count, ...]`."""
    if missing := [key for key in _REQUIRED if key not in batch]:
        raise FieldError(f"expected a Batch with the keys {', '.join(_REQUIRED)}, got one without {missing}.")
    values = {name: value if is_stacked else as_one_row(value) for name, value in _keys.flatten(batch)}
    for name, value in values.items() if last_frame else ():
        if _keys.path_of(name)[0] in ("obs", "obs_next") and not _keys.is_branch(value):
            values[name] = _last_frame(name, value)
    return values | _outcomes(values, count)


def env_numbers(buffer_ids: Any, count: int) -> list[int]:
    if buffer_ids is None:
        return list(range(count))
    ids = arguments.ids(buffer_ids, "the buffer", what="buffer_ids")
    numbers: list[int] = ids.ravel().tolist()
    if ids.ndim != 1 or not numbers or not -count <= min(numbers) <= max(numbers) < count:
        raise BadIndex(f"buffer_ids: expected a list of numbers below {count}, got {buffer_ids!r:.60}.")
    return [number % count for number in numbers]


def _last_frame(name: str, value: Any) -> Any:
    if getattr(value, "ndim", 0) < 2:
        raise FieldError(f"key {_keys.spelled(name)!r}: save_only_last_obs expects a stack of frames in each step.")
    return value[:, -1]


def _outcomes(values: Mapping[str, Any], count: int) -> Rows:
    """The rewards and the end flags."""
    rows = {name: numbers(values.get(name), _keys.spelled(name)) for name in ("reward", "terminated", "truncated")}
    for name, array in rows.items():
        if array.shape[:1] != (count,) or (name != "reward" and array.size != count):
            raise FieldError(f"key {_keys.spelled(name)!r}: expected one for each of {count} envs, got {array.shape}.")
    flags = {name: rows[name].reshape(count).astype(bool) for name in ("terminated", "truncated")}
    return rows | flags | {"done": flags["terminated"] | flags["truncated"]}
