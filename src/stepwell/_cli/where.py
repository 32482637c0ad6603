"""The option `--where`, which picks episodes by their labels."""

import json
from typing import Annotated, Any

import typer

from stepwell._errors import UsageError

Where = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Only the episodes with this label. VALUE is JSON, or else text."),
]

_PYTHON = {"True": True, "False": False, "None": None}


def labels_of(where: list[str] | None) -> dict[str, Any]:
    labels = {}
    for key, equals, value in (each.partition("=") for each in where or ()):
        if not equals:
            raise UsageError(f"--where: expected KEY=VALUE, such as success=true, got {key!r:.60}.")
        if key in labels:
            raise UsageError(f"--where: {key!r:.60} is given twice, but a label has only one value.")
        labels[key] = _value(value)
    return labels


def _value(text: str) -> Any:
    try:
        return _PYTHON[text] if text in _PYTHON else json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text
