"""The long way into a table: for its first step, and for input that needs converting or refusing."""

from collections.abc import Callable
from typing import Any, TypeVar

from stepwell._engine import tables
from stepwell._engine.layout import is_flag
from stepwell._engine.open_table import OpenTable
from stepwell._errors import UsageError, warn
from stepwell._schema import schema
from stepwell._schema.names import flatten

Result = TypeVar("Result")


def add_cleaned(
    table: OpenTable,
    steps: Any,
    write: Callable[[tuple[Any, ...]], Result | None],
    per_row: dict[str, Any] | None = None,
) -> Result:
    """`write` takes clean columns. `per_row`, for many steps, names the other arguments that have an item each."""
    flat, batched, where = flatten(steps, table.where), per_row is not None, table.where
    while True:
        table.native.span()
        fixed, declared = table.layout.fields, table.entry.declared
        fields = fixed or schema.infer(flat, schema.from_text(declared), batched, where)
        columns = schema.clean(flat, fields, batched, where)
        for name, items in (per_row or {}).items():
            if items is not None and len(items) != len(columns[0]):
                raise UsageError(f"{where}: got {len(columns[0])} steps, but {len(items)} items in `{name}`.")
        if not fixed and not table.entry.pinned:
            warn_of_idle_flags(fields, where)
        if not fixed and not tables.fix_fields(table, declared, fields):
            continue
        try:
            result = write(columns)
        finally:
            if not fixed:
                tables.unfix_fields(table)
        # None: another writer's first step failed, and took the fields back.
        if result is not None:
            return result
        if table.layout.fields is fixed:
            raise UsageError(f"{where}: can't read these arrays' memory. Pass plain NumPy arrays.")


def warn_of_idle_flags(fields: schema.Fields, where: str) -> None:
    if "terminated" not in fields and (done := min(fields.keys() & {"done", "dones"}, default=None)):
        warn(f"{where} has `{done}`, which ends no episode. Add `terminated` and `truncated`, or call `end_episode`.")
    for flag in ("terminated", "truncated"):
        if any(name.partition("/")[0] == flag for name in fields) and not is_flag(fields.get(flag)):
            warn(f"{where}: `{flag}` isn't one number, so it ends no episode. Give each env or agent its own stream.")
