"""Whether a stored table is the one that a buffer asks for."""

from collections.abc import Mapping
from typing import Any

from stepwell._errors import UsageError
from stepwell._schema import schema
from stepwell._schema.field import Field
from stepwell._tables.table_handle import TableHandle


def check_form(
    table: TableHandle, capacity: int, fields: schema.Fields, alpha: float | None, notes: Mapping[str, Any]
) -> None:
    stored = table.notes
    if stored is None:
        raise UsageError(f"{table.where} wasn't made by a drop-in buffer. Choose another `name`.")
    has = _form(table.capacity, table.alpha, stored, table.fields if fields else {})
    for what, wanted in _form(capacity, alpha, notes, fields).items():
        if has[what] != wanted:
            raise refusal(table.where, f"it has {what} {has[what]}, and this buffer {wanted}")


def refusal(where: str, difference: str) -> UsageError:
    return UsageError(
        f"can't resume {where}: {difference}. Pass the arguments that it was made with, or choose another `name`."
    )


def _form(capacity: int | None, alpha: float | None, notes: Mapping[str, Any], fields: schema.Fields) -> dict[str, Any]:
    shapes = {name: Field(field.shape, field.dtype) for name, field in fields.items()}
    return {"envs": notes["width"], "size": capacity, "alpha": alpha, "sharing": notes["shared"], "fields": shapes}
