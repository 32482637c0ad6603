"""What an HDF5 or a Minari export notes beside its arrays, so that it comes back as it was."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from stepwell._api.table import Table
from stepwell._exchange.layout.parts import Place
from stepwell._exchange.source import Piece, Request, Source
from stepwell._schema import arguments, schema
from stepwell._schema.field import Field
from stepwell._tables.copying import ENDS_STREAM, FINISHES_EPISODE

# The key of the notes, in a data set's metadata and in an episode's.
NOTES = "stepwell"
VERSION = 1
PRIORITY = "_stepwell_priority"
# How an episode ends. Minari has to split some, whose first part "joins" the next.
_ENDS = {"joins": 0, "finished": FINISHES_EPISODE, "cut": ENDS_STREAM}


def of_table(table: Table) -> dict[str, Any]:
    fields = json.loads(schema.to_text(table.fields))
    return {"version": VERSION, "capacity": table.capacity, "alpha": table.alpha, "fields": fields}


def fields_in(notes: dict[str, Any]) -> dict[str, Field]:
    if notes["version"] != VERSION:
        raise ValueError(f"it has version {notes['version']!r:.20} of our notes. Upgrade Stepwell to read it")
    return schema.from_text(json.dumps(notes["fields"]))


def of_episode(metadata: Mapping[str, Any], *, is_finished: bool = True) -> tuple[Place, dict[str, Any]]:
    """Its place and its labels. `is_finished` is for an episode that has no notes."""
    facts = {"t": 0, "end": "finished" if is_finished else "cut", "labels": {}} | json.loads(metadata.get(NOTES, "{}"))
    return Place(arguments.whole(facts["t"], "t", 0), _ENDS[facts["end"]]), dict(facts["labels"])


def restore(source: Source, notes: dict[str, Any], request: Request) -> Source:
    """Gives a source the declared fields, the options and the priorities of the table that it was made from."""
    declared = {request.naming.name_of(name, name): field for name, field in fields_in(notes).items()}
    fields = {name: declared.get(name, field) for name, field in source.fields.items() if name != PRIORITY}
    request.account.note("It is an export of Stepwell's, and says itself where episodes end.")

    def pieces(at_once: int) -> Iterator[Piece]:
        for piece in source.pieces(at_once):
            steps = {name: _unflattened(piece.steps[name], field) for name, field in fields.items()}
            yield piece._replace(steps=steps, priorities=piece.steps.get(PRIORITY))

    # It may have been added to since.
    capacity = notes["capacity"] and max(source.steps, arguments.whole(notes["capacity"], "capacity", 1))
    alpha = notes["alpha"] and arguments.real(notes["alpha"], "alpha", arguments.MAX_ALPHA)
    return Source(fields, source.steps, pieces, notes.get("name", source.name), capacity, alpha, source.ragged_bytes)


def _unflattened(values: Any, field: Field) -> Any:
    """HDF5 holds a ragged value, or bytes, as a flat array."""
    if field.dtype is bytes:
        return [bytes(value) for value in values]
    return [value.reshape(-1, *field.shape[1:]) for value in values] if None in field.shape else values
