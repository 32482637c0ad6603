"""The steps behind a storage: tensors in and out of a ring, in the form that its notes hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from stepwell._errors import FieldError, warn
from stepwell._fields.convert import Array
from stepwell._fields.names import some
from stepwell.integrations._refusals import BadState
from stepwell.integrations._ring import Ring
from stepwell.integrations.torchrl import _form
from stepwell.integrations.torchrl._form import Form, Tensors


def form_of(ring: Ring) -> Form:
    if "form" not in ring.notes:
        raise BadState("Cannot get elements out of a non-initialized storage. Add steps first.")
    form: Form = ring.notes["form"]
    return form


def read(ring: Ring, slots: Array, device: torch.device) -> Any:
    form, arrays = form_of(ring), ring.read(slots)
    return _form.put_together(form, lambda at: _form.to_tensor(at, arrays[at["field"]], device), slots.shape, device)


def append(ring: Ring, given: Form, tensors: Tensors, count: int) -> None:
    columns, fields = _columns(ring, given, tensors, count), ring.table.fields
    if missing := {name: fields[name] for name in fields if name not in columns}:
        warn(f"these steps lack {some(missing)}, which earlier ones had. They are stored as zeros.")
    ring.writable.extend(columns | _zeros(missing, count))


def edit(ring: Ring, slots: Array, columns: Mapping[str, Array]) -> None:
    """Writes only the fields that differ, since one that is edited is stored uncompressed from then on."""
    before = ring.read(slots, list(columns))
    if changed := {name: after for name, after in columns.items() if after.tobytes() != before[name].tobytes()}:
        ring.write(slots, changed)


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
    return {leaf["field"]: _form.to_array(leaf, tensors[leaf["field"]]) for leaf in leaves}


def _widen(ring: Ring, given: Form) -> Form:
    """Adds the keys that are new, as a policy's outputs are after the random frames. Earlier steps get zeros."""
    table = ring.writable
    with table._backing.engine.locked:
        form = _form.merge(ring.notes.get("form", given), given)
        new = {leaf["field"]: _form.field_of(leaf) for leaf in _form.leaves(form) if leaf["field"] not in table.fields}
        if new and table.fields:
            ring.rebuild(new, lambda slots: _zeros(new, len(slots)))
        elif new:
            table._store.table(table.name, fields=new)
        ring.note(form=form)
    return form


def _zeros(fields: Mapping[str, Any], count: int) -> dict[str, Array]:
    return {name: np.zeros((count, *field.shape), field.dtype) for name, field in fields.items()}
