"""A chunk of one agent's episode as a table's rows, and a row's parts back again.

| Field | Holds |
|---|---|
| `obs`, `action`, `reward`, `next_obs`, `terminated`, `truncated` | The transition. |
| `outputs` | The extra model outputs that the table's first chunk had. |
| `other_outputs` | A packed object that stands in for `outputs`, in a chunk that has different ones. |
| `next_info` | A packed object, or nothing for an empty info. |
| `track` | The id of the first step of the step's `Track`, or `ERASED`. |
| `header` | In that first step, the track's `Header`, packed. |
| `env_steps` | The length of the whole episode with this chunk, in the env's steps. |
"""

from typing import Any, NamedTuple

import numpy as np

from stepwell._errors import FieldError
from stepwell._schema.field import Field
from stepwell._slots import objects
from stepwell._slots.ring import Ring
from stepwell.integrations._casting import numbers
from stepwell.integrations.rllib import _trees

ERASED = -1
DECLARED = {
    **dict.fromkeys(("terminated", "truncated"), Field((), bool, mutable=True)),
    **dict.fromkeys(("header", "next_info", "other_outputs"), Field((), bytes)),
    "track": Field((), np.int64, mutable=True),
}

Rows = dict[str, Any]


class Header(NamedTuple):
    """It is stored as a plain tuple, in this order."""

    episode_number: int  # counts episodes in the order of their arrival
    episode_id: Any
    agent_id: Any
    module_id: Any
    agent_episode_id: Any
    t_started: int
    first_info: Any


def of_chunk(chunk: Any, ring: Ring) -> Rows:
    """All fields but `track`, `header` and `env_steps`."""
    count = len(chunk)
    observations = _trees.columns(chunk.observations, "obs", count + 1)
    is_last = np.arange(count) == count - 1
    return {
        **{name: values[:-1] for name, values in observations.items()},
        **{f"next_{name}": values[1:] for name, values in observations.items()},
        **_trees.columns(chunk.actions, "action", count),
        "reward": numbers(chunk.get_rewards(), "reward", np.float64),
        "terminated": is_last & bool(chunk.is_terminated),
        "truncated": is_last & bool(chunk.is_truncated),
        "next_info": [_packed_info(info, ring) for info in chunk.get_infos()[1:]],
        **_outputs(chunk, ring),
    }


def _packed_info(info: Any, ring: Ring) -> bytes:
    is_empty = info is None or (isinstance(info, dict) and not info)
    return b"" if is_empty else objects.pack(info, ring, "infos")


def _outputs(chunk: Any, ring: Ring) -> Rows:
    """The chunk's model outputs go into the `outputs` fields if they fit those, and otherwise into `other_outputs`."""
    count, outputs, fields = len(chunk), chunk.extra_model_outputs, ring.table.fields
    stored: dict[str, Any] = {name: fields[name] for name in _trees.under("outputs", fields)}
    if (given := _as_numbers(outputs, count)) is not None:
        is_first_chunk = "reward" not in fields
        if is_first_chunk or stored == {name: Field(array.shape[1:], array.dtype) for name, array in given.items()}:
            return given | {"other_outputs": [b""] * count}
    by_step = ({key: each.get(t) for key, each in outputs.items() if len(each) == count} for t in range(count))
    others = [objects.pack(each, ring, "extra_model_outputs") for each in by_step]
    blanks = {name: np.zeros((count, *field.shape), field.dtype) for name, field in stored.items()}
    return blanks | {"other_outputs": others}


def _as_numbers(outputs: Any, count: int) -> Rows | None:
    """An array `[count, ...]` of numbers for each field, or None if the outputs don't have that form."""
    arrays: Rows = {}
    try:
        for name, buffer in _trees.leaves(outputs, "outputs") if outputs else ():
            arrays |= _trees.columns(buffer, name, count)
    except FieldError:
        return None
    return arrays if all(array.dtype.kind in "biufc" and len(array) == count for array in arrays.values()) else None
