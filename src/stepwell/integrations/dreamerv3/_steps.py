"""DreamerV3's steps in a table. A worker's steps are one endless episode, so that windows run across its own."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from stepwell._errors import FieldError, StoreFull, warn
from stepwell._schema import bfloat16, names, pieces
from stepwell._schema.convert import Array
from stepwell._schema.field import fixed_size
from stepwell._slots.ring import Ring
from stepwell._tables.table_handle import Key
from stepwell.integrations._casting import fit, numbers
from stepwell.integrations._refusals import BadState
from stepwell.integrations.dreamerv3._packing import FORMS, Form, forms_for

# Under this, a key such as `terminated` means nothing to the table.
_PREFIX = "step/"
# The fewest numbers in a key that is packed. A misfit costs a rewrite, and a smaller key that is never updated may
# well be an observation that fits only for a time, such as counts below 257.
_PACKED_AT_ONCE, _PACKED_IF_UPDATED = 1024, 64
# A rewrite before this only corrects what the first steps suggested.
_WARN_FROM_STEPS = 1000


def as_arrays(step: Mapping[str, Any]) -> dict[str, Array]:
    return {
        key: np.asarray(value) if bfloat16.is_it(getattr(value, "dtype", None)) else numbers(value, key)
        for key, value in step.items()
    }


class Steps:
    """Each key is kept in the smallest form that fits its values.

    The table is rewritten when a value needs a larger form, and when a key's first update makes it mutable.
    The caller has the ring's lock.
    """

    def __init__(self, ring: Ring) -> None:
        self.ring = ring
        self._fields: Mapping[str, Any] | None = None
        self._forms: dict[str, Form] = {}

    @property
    def forms(self) -> dict[str, Form]:
        """By key. There are none before the first step."""
        if (fields := self.ring.handle.fields) is not self._fields:
            stored: Mapping[str, Any] = fields
            forms = {name.removeprefix(_PREFIX): Form(field.shape, field.dtype) for name, field in stored.items()}
            for key, (name, shape) in self.ring.notes["forms"].items() if forms else ():
                forms[key] = FORMS[name](tuple(shape), np.dtype(np.float32))
            self._fields, self._forms = fields, forms
        return self._forms

    def checked(self, values: Mapping[str, Array], axes: tuple[int, ...]) -> dict[str, Array]:
        """In their keys' dtypes, with `axes` in front of their keys' shapes."""
        forms = self.forms
        if unknown := values.keys() - forms.keys():
            raise FieldError(f"got the unknown keys {names.some(sorted(unknown))}. The steps have {names.some(forms)}.")
        # One step's value may be broadcast, as in DreamerV3. Rows of them would be spread along the wrong axes.
        for key, array in values.items() if axes else ():
            if array.shape != (shape := (*axes, *forms[key].shape)):
                raise FieldError(f"key {key!r}: expected shape {shape}, got {array.shape}.")
        return {key: fit(key, array, axes, forms[key]) for key, array in values.items()}

    def add(self, step: Mapping[str, Array], stream: Key) -> int:
        if self.forms:
            step = self.checked(step, ())
            if missing := self.forms.keys() - step.keys():
                raise FieldError(f"the step lacks {names.some(sorted(missing))}, which the earlier steps have.")
            self._make_fit(step)
        forms = self.forms or self._first_forms(step)
        return self.ring.handle.add({_PREFIX + key: form.pack(step[key]) for key, form in forms.items()}, stream, None)

    def read(self, ids: Array, keys: Iterable[str] | None = None, length: int | None = None) -> dict[str, Array]:
        """With `length`, the window that starts at each id, and its steps' ids as "stepid"."""
        forms = self.forms if keys is None else {key: self.forms[key] for key in keys}
        batch: Any = self.ring.table.get(ids, length=length, fields=[_PREFIX + key for key in forms])
        if length and not batch.mask.all():
            raise BadState(f"{self.ring.handle.where} has lost steps of a window. Call `load` to go on without them.")
        values = {key: form.unpack(batch[_PREFIX + key]) for key, form in forms.items()}
        return {**values, "stepid": batch.ids} if length else values

    def write(self, ids: Array, values: Mapping[str, Array]) -> None:
        """For `checked` values, and ids `[B, T]` that are -1 where there is no step. A row at a time is packed."""
        fields = self.ring.handle.fields
        if fixed := {key: self._smallest_form(key, values[key]) for key in values if not fields[_PREFIX + key].mutable}:
            self._rewrite(fixed, fixed.keys(), f"this is the first update of {names.some(fixed)}")
        self._make_fit(values)
        forms = self.forms
        for row, row_ids in enumerate(ids):
            self.ring.table.update(row_ids, {_PREFIX + key: forms[key].pack(values[key][row]) for key in values})

    def in_pieces(self, ids: range) -> Iterator[Array]:
        """As many at a time as the RAM budget allows a read of."""
        step_bytes = sum(math.prod(form.shape) * form.dtype.itemsize for form in self.forms.values())
        return pieces.of_range(ids, max(1, self.ring.handle.store.piece_bytes // (step_bytes + 64)))

    def _first_forms(self, step: Mapping[str, Array]) -> dict[str, Form]:
        forms = {key: _fitting(array.shape, array, _PACKED_AT_ONCE)[0] for key, array in step.items()}
        self.ring.note(forms=_as_note(forms))
        return forms

    def _smallest_form(self, key: str, values: Array) -> Form:
        """That fits these values and all that are stored."""
        forms = _fitting(self.forms[key].shape, values, _PACKED_IF_UPDATED)
        for ids in self.in_pieces(self.ring.table.ids):
            if len(forms) == 1:
                break
            stored = self.read(ids, [key])[key]
            forms = [form for form in forms if form.fits(stored)]
        return forms[0]

    def _make_fit(self, values: Mapping[str, Array]) -> None:
        forms, fields = self.forms, self.ring.handle.fields
        larger = {
            key: _fitting(forms[key].shape, array)[0] for key, array in values.items() if not forms[key].fits(array)
        }
        if not larger:
            return
        why = " and ".join(f"{key!r} got values that aren't {forms[key].name}" for key in larger)
        self._rewrite(larger, {key for key in larger if fields[_PREFIX + key].mutable}, why)
        if len(self.ring.table) >= _WARN_FROM_STEPS:
            warn(f"{self.ring.handle.where} was rewritten, and takes more space from now on: {why}. None was rounded.")

    def _rewrite(self, changed: dict[str, Form], mutable: Collection[str], why: str) -> None:
        def repacked(ids: Array) -> dict[str, Array]:
            return {_PREFIX + key: changed[key].pack(values) for key, values in self.read(ids, changed).items()}

        fields = {_PREFIX + key: form.field(key in mutable) for key, form in changed.items()}
        try:
            self.ring.rebuild(fields, repacked, {"forms": _as_note(self.forms | changed)})
        except StoreFull as error:
            table, location = self.ring.table, self.ring.handle.store.location
            size = table.usage().disk_bytes + 2 * len(table) * sum(map(fixed_size, fields.values()))
            raise StoreFull(
                f"{self.ring.handle.where} must be rewritten, because {why}, and {location} has no room for a second "
                f"copy of up to {size:,} bytes. No step was changed. Raise `disk` or STEPWELL_DISK by that much, or "
                f"if the disk itself is full, make room.{location.advice_if_full}",
                error.errno,
            ) from error


def _fitting(shape: tuple[int, ...], values: Array, least_size: int = 1) -> list[Form]:
    """The forms for steps of that shape that fit the values, the smallest first."""
    forms = forms_for(shape, values.dtype)
    return [form for form in forms if form.fits(values)] if math.prod(shape) >= least_size else forms[-1:]


def _as_note(forms: Mapping[str, Form]) -> dict[str, Any]:
    return {key: [form.name, list(form.shape)] for key, form in forms.items() if type(form) is not Form}
