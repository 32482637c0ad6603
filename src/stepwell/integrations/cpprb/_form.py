"""What `env_dict` and `next_of` declare, and how a call to `add` becomes columns of that form."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from stepwell._errors import FieldError, Missing
from stepwell._pickles import pickled_as
from stepwell._schema.convert import Array
from stepwell._schema.field import Field, is_ragged
from stepwell._schema.names import as_names, some
from stepwell.integrations._casting import numbers

Columns = dict[str, Array]


@pickled_as("CpprbForm")
class Form:
    """`fields` are all that a sample has. `successors` maps each `next_X` that `next_of` adds to its X."""

    def __init__(self, env_dict: Any, next_of: Any, default_dtype: Any) -> None:
        if not isinstance(env_dict, Mapping) or not env_dict:
            raise FieldError(f"env_dict: expected a dict such as {{'obs': {{'shape': 4}}}}, got {env_dict!r:.60}.")
        self.fields = {name: _field(name, spec, default_dtype or np.float32) for name, spec in env_dict.items()}
        self._counted = list(self.fields)[-1]
        self.successors = {f"next_{name}": name for name in self.known(next_of, "next_of")}
        self.fields |= {successor: self.fields[name] for successor, name in self.successors.items()}

    def known(self, names: Any, option: str) -> tuple[str, ...]:
        """The names of fields that an option gives."""
        clean = () if names is None or names is False else as_names(names, option)
        if unknown := [name for name in clean if name not in self.fields]:
            raise FieldError(f"{option} names {some(unknown)}, but env_dict has {some(self.fields)}.")
        return clean

    def columns(self, values: Mapping[str, Any]) -> Columns:
        """`[N, ...]` for each field. As in cpprb, the last declared field tells N, and a single row is repeated."""
        if not values.keys() >= self.fields.keys():
            raise Missing(f"the step lacks {some(self.fields.keys() - values.keys())}. It needs {some(self.fields)}.")
        columns = {name: _rows(name, values[name], field) for name, field in self.fields.items()}
        count = len(columns[self._counted])
        for name, column in columns.items():
            if len(column) != count:
                columns[name] = self._stretched(name, columns, count)
        return columns

    def _stretched(self, name: str, columns: Columns, count: int) -> Array:
        column = columns[name]
        if name in self.successors and len(column):
            return np.concatenate([columns[self.successors[name]][1:], column[-1:]])[:count]
        if len(column) != 1:
            raise FieldError(f"got {count} steps of {self._counted!r}, but {len(column)} of {name!r}.")
        return np.broadcast_to(column, (count, *column.shape[1:]))


def count_rows(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def check_keys(given: Any, allowed: Collection[str], what: str) -> None:
    if not isinstance(given, Mapping) or given.keys() - allowed:
        raise FieldError(f"{what}: expected a dict with keys among {some(allowed)}, got {given!r:.80}.")


def _field(name: Any, spec: Any, default_dtype: Any) -> Field:
    # cpprb leaves "add_shape" in the dicts that it is given.
    check_keys(spec, ("shape", "dtype", "add_shape"), f"env_dict[{name!r}]")
    try:
        field = Field(spec.get("shape", 1), spec.get("dtype", default_dtype))
    except FieldError as error:
        raise FieldError(f"env_dict[{name!r}]: {error}") from None
    if is_ragged(field) or 0 in field.shape:
        raise FieldError(f"env_dict[{name!r}]: expected numbers of a fixed shape that isn't empty, got {field}.")
    return field


def _rows(name: str, value: Any, field: Any) -> Array:
    array = numbers(value, name, field.dtype)
    try:
        return array.reshape(-1, *field.shape)
    except ValueError:
        raise FieldError(f"field {name!r}: expected steps of shape {field.shape}, got {array.shape}.") from None
