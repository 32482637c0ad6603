"""Nested observations, actions and model outputs, and the fields that hold their leaves.

A field's name spells the way to its leaf, so a table needs nothing else to give the nesting back: `obs/goal/(0)` is
`obs["goal"][0]` of a tuple, `[0]` that of a list, and `<0>` a dict's int key. An empty dict, tuple or list has
no leaf, so it gets a placeholder field, such as `obs/goal/{}`.
"""

import functools
import numbers
import urllib.parse
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from stepwell._errors import FieldError
from stepwell._schema.convert import Array, to_array

# Gives the value at a row of some columns.
Builder = Callable[[Mapping[str, Any], Any], Any]
# By the last part of a placeholder field's name. No key is spelled like these, since brackets in keys are quoted.
_EMPTY_KINDS = {"{}": dict, "()": tuple, "[]": list}


def leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each leaf with its field's name. A list of scalars is one leaf, and a tensor becomes an array."""
    if isinstance(value, Mapping | tuple | list) and not value:
        brackets = "{}" if isinstance(value, Mapping) else "()" if isinstance(value, tuple) else "[]"
        yield f"{name}/{brackets}", False
    elif isinstance(value, Mapping):
        for key, part in value.items():
            yield from leaves(part, f"{name}/{_spell(key, name)}")
    elif isinstance(value, tuple) or (isinstance(value, list) and not all(map(np.isscalar, value))):
        for index, part in enumerate(value):
            yield from leaves(part, f"{name}/({index})" if isinstance(value, tuple) else f"{name}/[{index}]")
    else:
        yield name, to_array(value) if hasattr(value, "detach") else value


def columns(buffer: Any, name: str, count: int) -> dict[str, Array]:
    """The `count` items of an `InfiniteLookbackBuffer` after its lookback, as arrays `[count, ...]` by field."""
    if buffer.finalized:
        return {
            field: np.full(count, leaf) if _empty_kind(field) else np.asarray(leaf)[buffer.lookback :]
            for field, leaf in leaves(buffer.data, name)
        }
    items = [dict(leaves(item, name)) for item in buffer.data[buffer.lookback :]]
    if any(item.keys() != items[0].keys() for item in items):
        raise FieldError(f"field {name!r}: expected the same nesting in each step of an episode.")
    return {field: _stack([item[field] for item in items], field) for field in (items[0] if items else ())}


def under(name: str, fields: Any) -> list[str]:
    return [field for field in fields if field == name or field.startswith(f"{name}/")]


@functools.lru_cache(256)
def builder(name: str, fields: tuple[str, ...]) -> Builder:
    """For the tree whose leaves are those of `fields` that lie under `name`."""
    if name in fields:
        return lambda columns, row: columns[name][row]
    keys = dict.fromkeys(field[len(name) + 1 :].partition("/")[0] for field in under(name, fields))
    if empty := _empty_kind(next(iter(keys), "")):
        return lambda columns, row: empty()
    parts = {_read(key): builder(f"{name}/{key}", fields) for key in keys}
    if kind := {"(": tuple, "[": list}.get(next(iter(keys), "")[:1]):
        return lambda columns, row: kind(parts[index](columns, row) for index in range(len(parts)))
    return lambda columns, row: {key: part(columns, row) for key, part in parts.items()}


def _empty_kind(field: str) -> type | None:
    """`dict`, `tuple` or `list` for a placeholder field, and None for any other."""
    return _EMPTY_KINDS.get(field.rpartition("/")[2])


def _spell(key: Any, name: str) -> str:
    if isinstance(key, str):
        return urllib.parse.quote(key, safe=" ")
    if isinstance(key, numbers.Integral):
        return f"<{int(key)}>"
    raise FieldError(f"field {name!r}: expected a dict's keys to be str or int, got {key!r:.60}.")


def _read(key: str) -> str | int:
    return int(key[1:-1]) if key[0] in "([<" else urllib.parse.unquote(key)


def _stack(values: Sequence[Any], field: str) -> Array:
    try:
        return np.array(values)
    except ValueError:
        shapes = sorted({getattr(value, "shape", ()) for value in values})
        raise FieldError(f"field {field!r}: expected the same shape in each step, got {shapes}.") from None
