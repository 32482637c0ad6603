"""The steps behind a storage: tensors in and out of a ring, in the form that its notes hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from stepwell._errors import FieldError, warn
from stepwell._schema import schema
from stepwell._schema.convert import Array
from stepwell._schema.names import some
from stepwell._slots.ring import Ring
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
    columns, fields = _columns(ring, given, tensors, count), ring.table.fields
    if missing := {name: fields[name] for name in fields if name not in columns}:
        warn(f"these steps lack {some(missing)}, which earlier ones had. They are stored as zeros.")
    ring.writable.extend(columns | _zeros(missing, count))


def edit(ring: Ring, slots: Array, columns: Mapping[str, Array]) -> None:
    """Writes only the fields that differ, since one that is edited is stored uncompressed from then on."""
    before = _read(ring, slots, list(columns))
    if changed := {name: after for name, after in columns.items() if _bits(after) != _bits(before[name])}:
        ring.write(slots, changed)


def _bits(column: Any) -> Any:
    return column if isinstance(column, list) else column.tobytes()


def overwrite(ring: Ring, slots: Array, given: Form, tensors: Tensors) -> None:
    edit(ring, slots, _columns(ring, given, tensors, len(slots)))


def _columns(ring: Ring, given: Form, tensors: Tensors, count: int) -> dict[str, Array]:
    if not tensors:
        raise FieldError("expected data with at least one tensor, got none.")
    for name, tensor in tensors.items():
        if len(tensor) != count:
            raise FieldError(f"{name}: expected {count} steps, one for each index, got {len(tensor)}.")
    form = given if given == ring.notes.get("form") else _widen(ring, given)
    leaves = (leaf for leaf in _form.leaves(form) if leaf["field"] in tensors)
    return {leaf["field"]: _leaves.to_array(leaf, tensors[leaf["field"]]) for leaf in leaves}


def _widen(ring: Ring, given: Form) -> Form:
    """Adds the keys that are new, as a policy's outputs are after the random frames. Earlier steps get zeros."""
    table = ring.writable
    with ring.locked:
        form = _form.merge(ring.notes.get("form", given), given)
        new = {
            leaf["field"]: _leaves.field_of(leaf) for leaf in _form.leaves(form) if leaf["field"] not in table.fields
        }
        if new and table.fields:
            ring.rebuild(new, lambda slots: _zeros(new, len(slots)))
        elif new:
            ring.handle.declare(schema.declare(new, ring.handle.where))
        ring.note(form=form)
    return form


def _zeros(fields: Mapping[str, Any], count: int) -> dict[str, Any]:
    return {
        name: [""] * count if field.dtype is str else np.zeros((count, *field.shape), field.dtype)
        for name, field in fields.items()
    }
