"""A space as a list of leaves. Only `Dict` and `Tuple` have branches."""

from collections.abc import Iterator
from typing import Any

from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

Space = spaces.Space[Any]
Path = tuple[Any, ...]


def is_fixed(leaf: Space) -> bool:
    """Whether its values are arrays of one shape and dtype."""
    return isinstance(leaf, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)


def leaves(space: Space, path: Path = ()) -> list[tuple[Path, Space]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [(path, space)]
    parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
    return [leaf for key, part in parts for leaf in leaves(part, (*path, key))]


def pick(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def build(space: Space, values: Iterator[Any]) -> Any:
    """Puts together a value for each leaf."""
    if isinstance(space, spaces.Dict):
        return {key: build(part, values) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(build(part, values) for part in space.spaces)
    return next(values)


def stack(space: Space, values: list[Any]) -> Any:
    """A batch, laid out as Gymnasium does it."""
    empty: Any = create_empty_array(space, len(values))
    return concatenate(space, values, empty)


def show(name: str, path: Path) -> str:
    return name + "".join(f"[{key!r}]" for key in path)
