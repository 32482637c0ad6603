"""The keys of a Tianshou `Batch`, and the flat names under which a table has them."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

from tianshou.data import Batch

_NAMES = {"obs_next": "next_obs", "act": "action", "rew": "reward"} | {
    key: key for key in ("obs", "terminated", "truncated", "done", "info", "policy")
}
_KEYS = {name: key for key, name in _NAMES.items()}
# A user's own keys lie under this name, so that they can't be taken for any other.
_EXTRA = "extra"
_EMPTY_KEY = "%"

FLAGS = ("terminated", "truncated", "done")
# Tianshou's algorithms read these as whole NumPy arrays.
IN_RAM = ("reward", *FLAGS)


@functools.lru_cache(maxsize=4096)
def name_of(key: str, parent: str = "") -> str:
    part = quote(key, safe=" ") or _EMPTY_KEY
    return f"{parent}/{part}" if parent else _NAMES.get(key, f"{_EXTRA}/{part}")


@functools.lru_cache(maxsize=4096)
def path_of(name: str) -> tuple[str, ...]:
    first, *rest = name.split("/")
    keys = tuple("" if part == _EMPTY_KEY else unquote(part) for part in rest)
    return keys if first == _EXTRA else (_KEYS[first], *keys)


def spelled(name: str) -> str:
    """As a user of Tianshou would write it."""
    return ".".join(path_of(name))


def is_under(name: str, parent: str) -> bool:
    return not parent or name == parent or name.startswith(parent + "/")


def is_branch(value: Any) -> bool:
    # `Batch` is a protocol's subclass, for which `isinstance` is slow.
    return isinstance(value, dict) or Batch in type(value).__mro__


def items_of(branch: Any) -> Mapping[str, Any]:
    return branch if isinstance(branch, dict) else vars(branch)


def flatten(branch: Any, parent: str = "") -> Iterator[tuple[str, Any]]:
    """Each value with its name. A `Batch` with no keys counts as a value."""
    for key, value in items_of(branch).items():
        if is_branch(value) and items_of(value):
            yield from flatten(value, name_of(key, parent))
        else:
            yield name_of(key, parent), value


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """By top-level key, with a `Batch` for each that has keys of its own."""
    root: dict[str, Any] = {}
    for name, value in flat.items():
        *parents, last = path_of(name)
        branch = root
        for key in parents:
            if key not in branch:
                branch[key] = Batch()
            branch = vars(branch[key])
        branch[last] = value
    return root
