"""`stepwell info`."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated, Any

import typer

import stepwell
from stepwell._os.sizes import show_size
from stepwell._schema.field import dtype_name


def info(
    store: Annotated[Path, typer.Argument(help="The store's folder. It may be in use.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show a store's tables, fields, steps, episodes and sizes."""
    with stepwell.open(store, readonly=True) as opened:
        usage = opened.usage()
        facts = {"path": str(store), **_sizes(usage), "disk_budget": usage.disk_budget}
        facts["tables"] = {name: _describe(table) for name, table in opened.tables.items()}
    print(json.dumps(facts, indent=2) if as_json else _as_text(facts))


def _sizes(usage: Any) -> dict[str, Any]:
    sizes = {name: getattr(usage, name) for name in ("steps", "episodes", "raw_bytes", "disk_bytes")}
    return sizes | {"compression": usage.raw_bytes / usage.disk_bytes if usage.raw_bytes else None}


def _describe(table: stepwell.Table) -> dict[str, Any]:
    fields = {name: dataclasses.asdict(field) | {"dtype": dtype_name(field)} for name, field in table.fields.items()}
    ids = table.ids
    options = {"ids": [ids.start, ids.stop], "capacity": table.capacity, "alpha": table.alpha}
    return _sizes(table.usage()) | options | {"fields": fields}


def _as_text(facts: dict[str, Any]) -> str:
    lines = [f"store {facts['path']!r}: {_summary(facts)}; budget {show_size(facts['disk_budget'])}"]
    for name, table in facts["tables"].items():
        options = "".join(
            f"; {option} {table[option]:,}" for option in ("capacity", "alpha") if table[option] is not None
        )
        lines += ["", f"table {name!r}: {_summary(table)}{options}"]
        names = [name if name.isprintable() else repr(name) for name in table["fields"]]
        for shown, field in zip(names, table["fields"].values(), strict=True):
            shape = tuple(field["shape"])
            lines.append(f"  {shown:{max(map(len, names))}}  {field['dtype']} {shape}{' mutable' * field['mutable']}")
    return "\n".join(lines)


def _summary(sizes: dict[str, Any]) -> str:
    ratio = f" (compression {sizes['compression']:.3g}x)" if sizes["compression"] else ""
    return (
        f"{sizes['steps']:,} steps in {sizes['episodes']:,} episodes, "
        f"{show_size(sizes['raw_bytes'])} raw, {show_size(sizes['disk_bytes'])} on disk{ratio}"
    )
