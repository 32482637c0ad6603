"""How a table's fields lie in a Minari episode.

Minari keeps T + 1 observations and infos for T steps. So `obs` and `next_obs` are its observations, and `info/X`
and `next_info/X` are its info X. Any other field goes among the infos too, after a first row of zeros.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from stepwell._errors import FieldError
from stepwell._schema.field import MAX_STEP_BYTES, Field

PER_STEP = ("action", "reward", "terminated", "truncated")


def is_under(name: str, top: str) -> bool:
    return name.partition("/")[0] == top


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, value in flat.items():
        *branches, leaf = name.split("/")
        branch = tree
        for part in branches:
            branch = branch.setdefault(part, {})
        branch[leaf] = value
    return tree


def space_of(tree: Field | dict[str, Any]) -> spaces.Space[Any]:
    """The widest space of these fields: a table doesn't know its env's bounds."""
    if isinstance(tree, dict):
        return spaces.Dict([(name, space_of(part)) for name, part in tree.items()])
    if tree.dtype is str:
        return spaces.Text(MAX_STEP_BYTES, min_length=0)
    kind, shape = tree.dtype.kind, [length or 0 for length in tree.shape]
    if kind in "iu":
        return spaces.Box(np.iinfo(tree.dtype).min, np.iinfo(tree.dtype).max, shape, tree.dtype)
    return spaces.Box(0, 1, shape, tree.dtype) if kind == "b" else spaces.Box(-np.inf, np.inf, shape, tree.dtype)


def arrange(tree: Any, space: spaces.Space[Any], name: str) -> Any:
    """A tree of columns, with a tuple wherever the space has one."""
    parts: dict[str, Any] | None = None
    if isinstance(space, spaces.Dict | spaces.Tuple):
        pairs = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        parts = {str(key): part for key, part in pairs}
    if isinstance(tree, dict) and parts is not None and tree.keys() == parts.keys():
        arranged = {key: arrange(tree[key], part, f"{name}/{key}") for key, part in parts.items()}
        return arranged if isinstance(space, spaces.Dict) else tuple(arranged.values())
    if parts is None and not isinstance(tree, dict) and getattr(tree, "shape", ())[1:] == (space.shape or ()):
        return tree
    raise FieldError(f"field {name!r} doesn't fit the space {space!s:.200}. Give the space of what was stored.")
