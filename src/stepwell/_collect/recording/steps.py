"""What all recorders do to a step: copy it, complete it and add it."""

import contextlib
import copy
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from stepwell._collect.recording.sink import Sink, Transform
from stepwell._errors import FieldError, StepwellError, UsageError
from stepwell._pickles import pickled_as
from stepwell._schema import names
from stepwell._schema.arguments import OwnStream
from stepwell._schema.convert import Array, to_array, to_numbers

Step = dict[str, Any]

RECORDED = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
NEEDS_RESET = "a recorded env needs `reset` before `step`, also if it was reset before it was wrapped."
# For each of these spaces, the kinds of dtype that are copied as they are.
_ARRAY_SPACES: dict[type, str] = {spaces.Box: "f", spaces.Discrete: "iu", spaces.MultiDiscrete: "iu"}


@pickled_as("Recipe")
class Recipe:
    """The caller's `info` keys and `transform`."""

    def __init__(self, info: tuple[str, ...], transform: Transform | None, *reserved: str) -> None:
        self._info, self._transform, self._taken = info, transform, {*RECORDED, *reserved}
        self.refuse_taken(info)
        self._taken.update(info)

    @property
    def info_keys(self) -> tuple[str, ...]:
        return self._info

    @property
    def has_transform(self) -> bool:
        return self._transform is not None

    def refuse_taken(self, wanted: Iterable[str]) -> None:
        if clashes := sorted(self._taken.intersection(wanted)):
            raise FieldError(f"the recorded step already has {names.some(clashes)}. Use another name, or `transform`.")

    def finish(self, step: Step, info: dict[str, Any], who: str) -> Step | None:
        """The step to store, if any."""
        if missing := [key for key in self._info if key not in info]:
            raise FieldError(
                f"the info of {who} has no {names.some(missing)}{f', only {names.some(info)}' if info else ''}. "
                "For a key that comes and goes, use `transform`."
            )
        step |= {key: info[key] for key in self._info}
        if self._transform is None:
            return step
        # A transform may edit in place, while `next_obs` is needed again and `info` is the caller's.
        copies = {key: snapshot(step[key]) for key in ("next_obs", *self._info)}
        return self._transform(step | copies, info)


def transition(obs: Any, action: Any, reward: Any, next_obs: Any, terminated: Any, truncated: Any) -> Step:
    """As a Python number, the reward becomes float32 unless its field is declared."""
    reward = reward if type(reward) is float else to_array(reward).tolist()
    return dict(
        zip(
            RECORDED,
            (obs, action, reward, next_obs, as_flag(terminated, "terminated"), as_flag(truncated, "truncated")),
            strict=True,
        )
    )


def agent_field(agent: Any) -> int | str:
    return int(agent) if isinstance(agent, numbers.Integral) else str(agent)


def as_flag(value: Any, name: str) -> bool:
    """A list such as `[False]` is true to Python."""
    if value is True or value is False or value is None:
        return bool(value)
    array = to_numbers(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise FieldError(f"expected the env's `{name}` to be one bool, got {value!r:.60}.")
    return bool(array.item())


def add(table: Sink, stream: Any, step: Step | None, ends: bool) -> None:
    if step is None:
        return table.cut(stream)
    table.add(step, stream=stream)
    if ends:
        # A transform may have renamed the flags.
        table.end_episode(stream)


def cut_quietly(table: Sink, streams: Iterable[Any]) -> None:
    """For when another error is on its way, or the store may have been closed first."""
    with contextlib.suppress(StepwellError):
        for stream in streams:
            table.cut(stream)


def writable(table: Any) -> Sink:
    if not hasattr(type(table), "cut"):
        raise UsageError(f"expected a table, such as store.table('replay'), got {type(table).__name__}.")
    # No stream has this key, so only a table that can't be written to does anything.
    table.end_episode(OwnStream("none"))
    return table  # type: ignore[no-any-return]


def snapshot(value: Any, space: Any = None) -> Any:
    """A copy, since envs and policies reuse their arrays. A Tuple space becomes a dict with keys "0", "1" and so on.

    With a single env's space, it copies a batch just as well.
    """
    # The common case comes first, since checking a space's class is slow.
    if type(value) is np.ndarray and type(space) in _ARRAY_SPACES and value.dtype.kind in _ARRAY_SPACES[type(space)]:
        return value.copy()
    if isinstance(space, spaces.Tuple):
        return {str(index): snapshot(value[index], part) for index, part in enumerate(space)}
    if isinstance(value, Mapping):
        parts = space.spaces if isinstance(space, spaces.Dict) else {}
        return {key: snapshot(part, parts.get(key)) for key, part in value.items()}
    if isinstance(space, spaces.Box) and space.dtype.kind == "f" and (array := _whole_numbers(value)) is not None:
        # A first action of `[0]` must not make its field an integer.
        return exact if np.array_equal(exact := array.astype(space.dtype), array) else array.astype(np.float64)
    if isinstance(value, str | bytes | int | float | np.generic):
        return value
    if not isinstance(space, spaces.Sequence | spaces.Graph | spaces.OneOf | spaces.Text):
        with contextlib.suppress(FieldError):
            if (array := to_array(value)).dtype.kind not in "SU":
                return array.copy()
    # No one array holds it. A transform may yet make fields of it; otherwise the table says what is wrong.
    return copy.deepcopy(value)


def _whole_numbers(value: Any) -> Array | None:
    with contextlib.suppress(FieldError):
        if (array := to_array(value)).dtype.kind in "iu":
            return array
    return None
