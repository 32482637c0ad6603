"""Smaller forms for float32 values. Whether one fits is decided from the bits, so none ever rounds."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from stepwell._schema import bfloat16
from stepwell._schema.convert import Array
from stepwell._schema.field import Field

_ONE = np.float32(1).view(np.uint32)


@dataclass(frozen=True)
class Form:
    """Keeps a key's values as they are. `shape` and `dtype` are one step's, and arrays may have more axes in front."""

    name: ClassVar[str] = "plain"
    shape: tuple[int, ...]
    dtype: Any

    def field(self, mutable: bool = False) -> Field:
        return Field(self.shape, self.dtype, mutable)

    def fits(self, values: Array) -> bool:
        return True

    def pack(self, values: Array) -> Array:
        return values

    def unpack(self, packed: Array) -> Array:
        return packed


class Bfloat16(Form):
    """Keeps the upper half of each number, where the lower half is zero."""

    name = "bfloat16"

    def field(self, mutable: bool = False) -> Field:
        return Field(self.shape, "bfloat16", mutable)

    def fits(self, values: Array) -> bool:
        return not int(np.bitwise_or.reduce(values.view(np.uint32), axis=None)) & 0xFFFF

    def pack(self, values: Array) -> Array:
        # A cast in this direction would change the bits of a NaN.
        halves = np.empty(values.shape, np.uint16)
        np.right_shift(values.view(np.uint32), 16, out=halves, casting="unsafe")
        return halves.view(bfloat16.dtype())

    def unpack(self, packed: Array) -> Array:
        return packed.astype(np.float32)


class OneHot(Form):
    """Keeps the place of the one 1.0 among the last axis's zeros. A row of only zeros has the place past its end."""

    name = "one-hot"

    def field(self, mutable: bool = False) -> Field:
        return Field(self.shape[:-1], np.min_scalar_type(self.shape[-1]), mutable)

    def fits(self, values: Array) -> bool:
        bits = values.view(np.uint32)
        return bool(np.count_nonzero(bits != 0) == np.count_nonzero((bits == _ONE).any(-1)))

    def pack(self, values: Array) -> Array:
        is_hot = values != 0
        places: Array = np.where(is_hot.any(-1), is_hot.argmax(-1), self.shape[-1])
        return places.astype(self.field().dtype)

    def unpack(self, packed: Array) -> Array:
        classes, places = self.shape[-1], packed.reshape(-1)
        values, rows = np.zeros((len(places), classes), np.float32), np.flatnonzero(places < classes)
        values.reshape(-1)[rows * classes + places[rows]] = 1
        return values.reshape(*packed.shape, classes)


FORMS = {form.name: form for form in (OneHot, Bfloat16, Form)}


def forms_for(shape: tuple[int, ...], dtype: Any) -> list[Form]:
    """From the smallest to the plain one. Each holds all that those before it do."""
    if dtype != np.float32 or not shape:
        return [Form(shape, dtype)]
    return [form(shape, dtype) for form in FORMS.values()]
