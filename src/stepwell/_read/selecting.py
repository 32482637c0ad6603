"""Which tables can be read together. Those whose floats differ in width are read apart, and their rows put together."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stepwell._engine.open_table import OpenTable
from stepwell._errors import FieldError
from stepwell._read.batch import Batch, put
from stepwell._read.frameworks import ATTRIBUTES
from stepwell._read.outputs import Query, Selection, form_of
from stepwell._read.request import Window
from stepwell._schema import bfloat16, convert, names
from stepwell._schema.convert import Array
from stepwell._schema.field import Field, is_text

Form = dict[str, Field]


def select(tables: Sequence[OpenTable], ready: Sequence[OpenTable], query: Query) -> "Selection | MixedSelection":
    """`ready` are those of the tables that have had a step."""
    forms = {layout: form_of(table, query) for layout, table in {table.layout: table for table in ready}.items()}
    first, groups = forms[ready[0].layout], dict[str, list[OpenTable]]()
    keys = {layout: str(sorted(form.items())) for layout, form in forms.items()}
    for table in ready:
        groups.setdefault(keys[table.layout], []).append(table)
    for group in groups.values():
        _check_agreement(ready[0], first, group[0], forms[group[0].layout])
    if len(groups) == 1:
        return Selection(tables, ready, query)
    return MixedSelection(tables, list(groups.values()), query, first)


class MixedSelection:
    """As `Selection`. Each group's tables agree, and all rows get the dtypes of the first group, which has `form`."""

    def __init__(self, tables: Sequence[OpenTable], groups: list[list[OpenTable]], query: Query, form: Form) -> None:
        self._selections = [Selection(tables, group, query) for group in groups]
        numbers = {table: number for number, group in enumerate(groups) for table in group}
        self._group_of = np.array([numbers.get(table, 0) for table in tables])
        self._form, self.names = form, list(form)

    @property
    def jump(self) -> int:
        return max(selection.jump for selection in self._selections)

    @property
    def mostly_stops_at_once(self) -> bool:
        return any(selection.mostly_stops_at_once for selection in self._selections)

    def transitions(self, ids: Array, sources: Any, n_step: int, gamma: float | None) -> Batch | None:
        return self._read(sources, lambda part, rows: part.transitions(ids[rows], sources[rows], n_step, gamma))

    def sequences(self, ids: Array, sources: Any, window: Window) -> Batch | None:
        return self._read(sources, lambda part, rows: part.sequences(ids[rows], sources[rows], window))

    def check_size(self, steps: int) -> None:
        self._selections[0].check_size(steps)

    def _read(self, sources: Array, read: Callable[[Selection, Array], Batch | None]) -> Batch | None:
        groups, parts = self._group_of[sources], []
        for number, selection in enumerate(self._selections):
            if (part := read(selection, np.flatnonzero(groups == number))) is None:
                return None
            parts.append(part)
        # For each row, its place among the parts' rows.
        places = groups.argsort(kind="stable").argsort()
        batch = Batch()
        vars(batch).update(vars(parts[0]))
        for name in names.flatten(parts[0], "the batch"):
            put(batch, name, self._join(name, [part[name] for part in parts], places))
        for name in ATTRIBUTES:
            columns = [getattr(part, name) for part in parts]
            is_known = all(column is not None for column in columns)
            setattr(batch, name, np.concatenate(columns, dtype=columns[0].dtype)[places] if is_known else None)
        return batch

    def _join(self, name: str, columns: list[Any], places: Array) -> Any:
        if isinstance(columns[0], list):
            rows = [row for column in columns for row in column]
            return [_cast(name, rows[place], self._form[name]) for place in places.tolist()]
        field = Field(self._form[name].shape, columns[0].dtype)
        return np.concatenate([_cast(name, column, field) for column in columns])[places]


def _cast(name: str, value: Any, field: Field) -> Any:
    if isinstance(value, list):
        return [_cast(name, part, field) for part in value]
    try:
        return value if is_text(field) else convert.cast(value, field)
    except FieldError as error:
        cause = str(error).partition(" Declare")[0]
        raise FieldError(f"the mixture's field {name!r}: {cause} Put the table with the wider dtype first.") from None


def _check_agreement(one: OpenTable, ours: Form, other: OpenTable, theirs: Form) -> None:
    for name in ours | theirs:
        if name not in ours or name not in theirs or _but_for_width(ours[name]) != _but_for_width(theirs[name]):
            raise FieldError(
                f"the tables of a mixture must agree on field {name!r}: {one.where} has {ours.get(name, 'none')}, "
                f"and {other.where} has {theirs.get(name, 'none')}. Name the fields that they share in `fields=`."
            )


def _but_for_width(field: Field) -> str:
    """What two fields must have in common to be mixed: floats only their shape, and others their dtype too."""
    is_float = not is_text(field) and bfloat16.kind_of(field.dtype) == "f"
    return str(field.shape if is_float else field)
