"""A table's fields, and the letters that say how each is kept."""

import json
import math
from typing import NamedTuple

import numpy as np


class Field(NamedTuple):
    name: str
    shape: list
    dtype: str
    mutable: bool

    @property
    def ragged(self):
        return self.dtype in ("str", "bytes") or None in self.shape

    @property
    def numpy_dtype(self):
        """NumPy has no bfloat16, so that is read as its bits."""
        return np.dtype("uint16" if self.dtype == "bfloat16" else self.dtype)

    @property
    def size(self):
        return self.size_from(0)

    def size_from(self, axis):
        return math.prod(self.shape[axis:]) * self.numpy_dtype.itemsize

    def value(self, data):
        if self.dtype == "bytes":
            return data
        if self.dtype == "str":
            return data.decode("utf-8", "surrogatepass")
        return np.frombuffer(data, self.numpy_dtype).reshape([-1 if size is None else size for size in self.shape])


def parse(text):
    return {entry[0]: Field(*entry) for entry in json.loads(text or "[]")}


def successor(name):
    return f"next_{name}"


def _pairs(fields):
    """The name of each `X` that has a partner, and that partner's."""
    pairs = {}
    for name in sorted(fields.keys() - {"reward"}, key=len):
        field, other = fields[name], fields.get(successor(name))
        if other and (other.shape, other.dtype) == (field.shape, field.dtype) and name not in pairs.values():
            pairs[name] = other.name
    return pairs


def _letter(field, fields, pairs):
    if field.mutable:
        return "M"
    if field.ragged:
        return "R"
    beside_mutable = any(fields[name].mutable for pair in pairs.items() if field.name in pair for name in pair)
    if field.name == "reward" or beside_mutable or field.size == 0:
        return "I"
    if field.size >= 256:
        return "P" if field.name in pairs else "F"
    return "C" if field.name in pairs else "I"


def new_letters(fields):
    """How a new table keeps these fields."""
    pairs = _pairs(fields)
    return "".join(_letter(field, fields, pairs) for field in fields.values())


def format1_letters(fields):
    return new_letters(fields).replace("P", "F")
