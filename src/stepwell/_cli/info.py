"""`stepwell info`."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated, Any

import typer

import stepwell
from stepwell._api.handles import handle_of
from stepwell._os.sizes import show_size
from stepwell._report.field_sizes import field_sizes
from stepwell._schema.field import dtype_name
from stepwell._tables import labelling


def info(
    store: Annotated[Path, typer.Argument(help="The store's folder. It may be in use.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show a store's tables, fields, steps, episodes, labels and sizes."""
    with stepwell.open(store, readonly=True) as opened:
        usage = opened.usage()
        facts = {"path": str(store), **_sizes(usage), "disk_budget": usage.disk_budget}
        facts["tables"] = {name: _describe(table) for name, table in opened.tables.items()}
    print(json.dumps(facts, indent=2) if as_json else _as_text(facts))


def _sizes(usage: Any) -> dict[str, Any]:
    sizes = {name: getattr(usage, name) for name in ("steps", "episodes", "raw_bytes", "disk_bytes")}
    return sizes | {"compression": usage.raw_bytes / usage.disk_bytes if usage.raw_bytes else None}


def _describe(table: stepwell.Table) -> dict[str, Any]:
    fields = {
        name: dataclasses.asdict(table.fields[name]) | {"dtype": dtype_name(table.fields[name])} | size._asdict()
        for name, size in field_sizes(table).items()
    }
    ids = table.ids
    options = {"ids": [ids.start, ids.stop], "capacity": table.capacity, "alpha": table.alpha}
    return _sizes(table.usage()) | options | {"fields": fields, "labels": labelling.keys(handle_of(table))}


def _as_text(facts: dict[str, Any]) -> str:
    lines = [f"store {facts['path']!r}: {_summary(facts)}; budget {show_size(facts['disk_budget'])}"]
    for name, table in facts["tables"].items():
        options = "".join(
            f"; {option} {table[option]:,}" for option in ("capacity", "alpha") if table[option] is not None
        )
        lines += ["", f"table {name!r}: {_summary(table)}{options}"]
        lines += _aligned([_field_cells(name, field, table["steps"]) for name, field in table["fields"].items()])
        if table["labels"]:
            counts = (f"{_printable(key)} ({count:,})" for key, count in table["labels"].items())
            lines.append(f"  labels, with how many episodes have each: {', '.join(counts)}")
    return "\n".join(lines)


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def _field_cells(name: str, field: dict[str, Any], steps: int) -> list[str]:
    return [
        _printable(name),
        f"{field['dtype']} {tuple(field['shape'])}{' mutable' * field['mutable']}",
        f"{show_size(field['raw_bytes'])} raw",
        f"{show_size(field['disk_bytes'])} on disk",
        f"{show_size(field['disk_bytes'] / max(1, steps))} a step",
    ]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _summary(sizes: dict[str, Any]) -> str:
    ratio = f" (compression {sizes['compression']:.3g}x)" if sizes["compression"] else ""
    return (
        f"{sizes['steps']:,} steps in {sizes['episodes']:,} episodes, "
        f"{show_size(sizes['raw_bytes'])} raw, {show_size(sizes['disk_bytes'])} on disk{ratio}"
    )
