"""A table's fields as a whole: declaring them, fixing them from a first step, and cleaning later steps."""

import json
import math
from collections.abc import Callable, Mapping, Sized
from typing import Any, TypeVar

from stepwell._errors import USE_A_NEW_TABLE, FieldError
from stepwell._schema import convert
from stepwell._schema.field import MAX_STEP_BYTES, Field, dtype_name, fixed_size, is_ragged
from stepwell._schema.names import MAX_FIELDS, check_names, flatten, some

Fields = Mapping[str, Field]
T = TypeVar("T")


def to_text(fields: Fields) -> str:
    rows = [[name, field.shape, dtype_name(field), field.mutable] for name, field in fields.items()]
    return json.dumps(rows, separators=(",", ":"))


def from_text(text: str) -> dict[str, Field]:
    fields = {name: Field(shape, dtype, mutable) for name, shape, dtype, mutable in json.loads(text)}
    return _checked(flatten(fields, "the catalog"), "the catalog")


def declare(declared: object, where: str) -> dict[str, Field]:
    fields = flatten(declared, where)
    for name, field in fields.items():
        if not isinstance(field, Field):
            raise FieldError(f"{where}, field {name!r}: expected a stepwell.Field(shape, dtype), got {field!r:.60}.")
    return _checked(fields, where)


def merge(stored: Fields, declared: Fields, fixed: bool, where: str) -> dict[str, Field]:
    for name, field in declared.items():
        if stored.get(name, None if fixed else field) != field:
            has = f"has {name!r} as {stored[name]}" if name in stored else f"has no field {name!r}"
            raise FieldError(f"{where} {has}, so it can't be declared as {field}. {USE_A_NEW_TABLE}.")
    return _checked({**stored, **declared}, where)


def infer(step: Mapping[str, Any], declared: Fields, batched: bool, where: str) -> dict[str, Field]:
    """The fields that a first, flattened step fixes."""
    if not step:
        raise FieldError(f"{where}: a step needs at least one field.")
    fields = {
        name: declared.get(name) or _at(where, name, convert.infer, name, value, batched)
        for name, value in step.items()
    }
    return _checked({**fields, **declared}, where)


def clean(step: Mapping[str, Any], fields: Fields, batched: bool, where: str) -> tuple[Any, ...]:
    """A flattened step as the native module takes it: an array for each field, or a list of bytes."""
    if step.keys() != fields.keys():
        missing, extra = [name for name in fields if name not in step], [name for name in step if name not in fields]
        faults = [f"{fault} {some(names)}" for fault, names in (("lacks", missing), ("has the extra", extra)) if names]
        raise FieldError(f"{where}: the step {' and '.join(faults)}. Every step must have exactly {some(fields)}.")
    columns = tuple(_at(where, name, _column, step[name], field, batched) for name, field in fields.items())
    if batched and len({len(column) for column in columns}) > 1:
        counts = ", ".join(f"{len(column)} in {name!r}" for name, column in zip(fields, columns, strict=True))
        raise FieldError(f"{where}: expected the same number of rows in each field, got {counts:.300}.")
    return columns


def clean_update(values: object, fields: Fields, shape: tuple[int, ...], where: str) -> dict[str, convert.Array]:
    """Values for mutable fields, with the ids' axes made one."""
    columns = {}
    for name, value in flatten(values, where).items():
        if name not in fields or not fields[name].mutable:
            mutable = some(name for name, field in fields.items() if field.mutable)
            raise FieldError(
                f"{where}, field {name!r}: only fields declared as Field(..., mutable=True) can be updated: {mutable}."
            )
        array = _at(where, name, convert.to_array, value)
        if array.shape != (expected := (*shape, *fields[name].shape)):
            raise FieldError(
                f"{where}, field {name!r}: expected a value for each of {shape} ids, which makes "
                f"{dtype_name(fields[name])} {expected}, got {array.dtype} {array.shape}."
            )
        array = _at(where, name, convert.cast, array, fields[name])
        columns[name] = array.reshape(math.prod(shape), *array.shape[len(shape) :])
    if not columns:
        raise FieldError(f"{where}: expected a dict with at least one mutable field, got an empty one.")
    return columns


def _column(value: Any, field: Field, batched: bool) -> Any:
    if not is_ragged(field):
        return convert.to_fixed(value, field, batched)
    if not batched:
        return [convert.to_bytes(value, field)]
    if isinstance(value, str | bytes | bytearray) or not isinstance(value, Sized) or getattr(value, "ndim", 1) == 0:
        raise FieldError(f"expected a list with a value for each step, got {type(value).__name__}.")
    return [convert.to_bytes(row, field) for row in value]  # type: ignore[attr-defined]


def _at(where: str, name: str, function: Callable[..., T], *arguments: Any) -> T:
    try:
        return function(*arguments)
    except FieldError as error:
        raise FieldError(f"{where}, field {name!r}: {error}") from None


def _checked(fields: dict[str, Field], where: str) -> dict[str, Field]:
    check_names(fields, where)
    size = sum(map(fixed_size, fields.values()))
    if size > MAX_STEP_BYTES or len(fields) > MAX_FIELDS:
        raise FieldError(
            f"{where}: a step of {len(fields)} fields and {size:,} bytes is past the limit of "
            f"{MAX_FIELDS} fields and {MAX_STEP_BYTES >> 20} MiB."
        )
    return fields
