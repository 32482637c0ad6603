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
    """All but the last three fields."""
    count, observations = len(chunk), _trees.columns(chunk.observations, "obs")
    is_last = np.arange(count) == count - 1
    return {
        **{name: values[:-1] for name, values in observations.items()},
        **{f"next_{name}": values[1:] for name, values in observations.items()},
        **_trees.columns(chunk.actions, "action"),
        "reward": numbers(chunk.get_rewards(), "reward", np.float64),
        "terminated": is_last & bool(chunk.is_terminated),
        "truncated": is_last & bool(chunk.is_truncated),
        "next_info": [objects.pack(info, ring, "infos") if len(info or ()) else b"" for info in chunk.get_infos()[1:]],
        **_outputs(chunk, ring),
    }


def _outputs(chunk: Any, ring: Ring) -> Rows:
    count, outputs, fields = len(chunk), chunk.extra_model_outputs, ring.table.fields
    given = {
        field: values
        for name, buffer in _trees.leaves(outputs, "outputs")
        for field, values in _trees.columns(buffer, name).items()
    }
    stored: dict[str, Any] = {name: fields[name] for name in _trees.under("outputs", fields)}
    are_numbers = all(values.dtype.kind in "biufc" and len(values) == count for values in given.values())
    if are_numbers and ("reward" not in fields or stored == {n: Field(v.shape[1:], v.dtype) for n, v in given.items()}):
        return given | {"other_outputs": [b""] * count}
    by_step = ({key: each.get(t) for key, each in outputs.items() if len(each) == count} for t in range(count))
    others = [objects.pack(each, ring, "extra_model_outputs") for each in by_step]
    blanks = {name: np.zeros((count, *field.shape), field.dtype) for name, field in stored.items()}
    return blanks | {"other_outputs": others}
