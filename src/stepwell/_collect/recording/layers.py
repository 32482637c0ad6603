"""Looks through an env's wrappers, without importing the libraries that they come from."""

from typing import Any

import gymnasium

_WRAPPERS = (gymnasium.Wrapper, gymnasium.vector.VectorWrapper)


def wrappers_of(env: Any) -> list[Any]:
    """The env, and what its Gymnasium wrappers wrap, from the outside in. The last one decides how episodes reset."""
    found = [env]
    while isinstance(found[-1], _WRAPPERS):
        found.append(found[-1].env)
    return found


def all_of(env: Any) -> list[Any]:
    """The same, but also through other libraries' wrappers."""
    found: list[Any] = []
    while env is not None and not any(env is layer for layer in found):
        found.append(env)
        held = (getattr(env, "__dict__", {}).get(name) for name in ("env", "_env", "venv"))
        env = next((inner for inner in held if hasattr(inner, "step")), getattr(env, "unwrapped", None))
    return found


def attribute(env: Any, name: str) -> Any:
    """Of the outermost layer that has it, or None. Gymnasium's wrappers don't pass attributes on."""
    values = (getattr(layer, name, None) for layer in wrappers_of(env))
    return next((value for value in values if value is not None), None)


def is_from(layer: Any, *packages: str) -> bool:
    """Whether its class, or one that it inherits from, belongs to one of these packages."""
    prefixes = tuple(f"{package}." for package in packages)
    return any(f"{kind.__module__}.".startswith(prefixes) for kind in type(layer).__mro__)


def has_from(env: Any, *packages: str) -> bool:
    return any(is_from(layer, *packages) for layer in all_of(env))
