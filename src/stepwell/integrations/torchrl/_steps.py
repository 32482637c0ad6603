"""The steps behind a storage: tensors in and out of a ring, in the form that its notes hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from stepwell._api.handles import handle_of
from stepwell._errors import FieldError, warn
from stepwell._schema import schema
from stepwell._schema.convert import Array
from stepwell._schema.field import Field
from stepwell._schema.names import some
from stepwell._slots.ring import Ring
from stepwell._tables.table_handle import provisional
from stepwell.integrations._refusals import BadState
from stepwell.integrations.torchrl import _form, _leaves
from stepwell.integrations.torchrl._form import Tensors
from stepwell.integrations.torchrl._leaves import Form


def form_of(ring: Ring) -> Form:
    if "form" not in ring.notes:
        raise BadState("Cannot get elements out of a non-initialized storage. Add steps first.")
    form: Form = ring.notes["form"]
    return form


def read(ring: Ring, slots: Array, device: torch.device, part: Form | None = None) -> Any:
    """Whole steps, or one part of their form."""
    form = part or form_of(ring)
    columns = _read(ring, slots.reshape(-1), [leaf["field"] for leaf in _form.leaves(form)])

    def value(leaf: Form) -> Any:
        column = columns[leaf["field"]]
        if _leaves.is_text(leaf):
            return _leaves.to_texts(column, slots.shape)
        return _leaves.to_tensor(leaf, column.reshape(slots.shape + column.shape[1:]), device)

    return _form.put_together(form, value, slots.shape, device)


def _read(ring: Ring, slots: Array, names: list[str]) -> Mapping[str, Any]:
    return ring.read(slots, names) if len(slots) else _zeros({name: ring.table.fields[name] for name in names}, 0)


def append(ring: Ring, given: Form, tensors: Tensors, count: int) -> None:
    """Keys that are new, as a policy's outputs are after the random frames, come with these steps or not at all."""
    table = handle_of(ring.writable)
    if given == ring.notes.get("form"):
        ring.extend(_all_columns(ring, given, tensors, count))
        return
    with ring.locked:
        form, new = _widened(ring, given)
        columns = _all_columns(ring, form, tensors, count)
        if new and table.span()[1]:
            ring.rebuild(new, lambda slots: _zeros(new, len(slots)), {"form": form}, columns)
            return
        with provisional([table]):
            table.declare(schema.declare(new, table.where))
            ring.note(form=form)
            ring.extend(columns)


def edit(ring: Ring, slots: Array, columns: Mapping[str, Array]) -> None:
    """Writes only the fields that differ, since one that is edited is stored uncompressed from then on."""
    before = _read(ring, slots, list(columns))
    if changed := {name: after for name, after in columns.items() if _bits(after) != _bits(before[name])}:
        ring.write(slots, changed)


def _bits(column: Any) -> Any:
    return column if isinstance(column, list) else column.tobytes()


def overwrite(ring: Ring, slots: Array, given: Form, tensors: Tensors) -> None:
    form_of(ring)
    with handle_of(ring.writable).store.locked:
        form, new = _widened(ring, given)
        columns = _columns(form, tensors)
        if new:
            ring.rebuild(new, lambda slots: _zeros(new, len(slots)), {"form": form})
        edit(ring, slots, columns)


def _columns(form: Form, tensors: Tensors) -> dict[str, Array]:
    if not tensors:
        raise FieldError("expected data with at least one tensor, got none.")
    leaves = (leaf for leaf in _form.leaves(form) if leaf["field"] in tensors)
    return {leaf["field"]: _leaves.to_array(leaf, tensors[leaf["field"]]) for leaf in leaves}


def _all_columns(ring: Ring, form: Form, tensors: Tensors, count: int) -> dict[str, Array]:
    columns, fields = _columns(form, tensors), ring.table.fields
    if missing := {name: fields[name] for name in fields if name not in columns}:
        warn(f"these steps lack {some(missing)}, which earlier ones had. They are stored as zeros.")
    return columns | _zeros(missing, count)


def _widened(ring: Ring, given: Form) -> tuple[Form, dict[str, Field]]:
    """The stored form with the keys that only `given` has, and the fields for those."""
    form, fields = _form.merge(ring.notes.get("form", given), given), ring.table.fields
    return form, {leaf["field"]: _leaves.field_of(leaf) for leaf in _form.leaves(form) if leaf["field"] not in fields}


def _zeros(fields: Mapping[str, Any], count: int) -> dict[str, Any]:
    return {
        name: [""] * count if field.dtype is str else np.zeros((count, *field.shape), field.dtype)
        for name, field in fields.items()
    }
