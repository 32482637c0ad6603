"""What an HDF5 or a Minari export notes beside its arrays, so that it comes back as it was."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from stepwell._api.handles import handle_of
from stepwell._api.table import Table
from stepwell._api.view import StepsOfTable
from stepwell._exchange.layout.parts import Place
from stepwell._exchange.source import Piece, Request, Source
from stepwell._read.subsets import FixedSteps
from stepwell._schema import arguments, schema
from stepwell._schema.field import Field
from stepwell._tables.copying import ENDS_STREAM, FINISHES_EPISODE, next_in_stream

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


def for_episode(
    source: StepsOfTable, exported: FixedSteps, ids: tuple[int, int], first_t: int, end: str, labels: dict[str, Any]
) -> str:
    """The notes of an episode, or of a part of one. `ids` are those of its first and its last step."""
    next_id = None if end == "cut" else next_in_stream(handle_of(source), ids[1])
    if next_id is not None and not exported.contains(np.array([next_id]))[0]:
        next_id = None
    return json.dumps({"t": first_t, "end": end, "labels": labels, "first_id": ids[0], "next_id": next_id})


def of_episode(metadata: Mapping[str, Any], *, is_finished: bool = True) -> tuple[Place, dict[str, Any]]:
    """Its place and its labels. `is_finished` is for an episode that has no notes."""
    facts = {"t": 0, "end": "finished" if is_finished else "cut", "labels": {}} | json.loads(metadata.get(NOTES, "{}"))
    place = Place(arguments.whole(facts["t"], "t", 0), _ENDS[facts["end"]])
    if "first_id" in facts:
        place = place._replace(first_id=arguments.whole(facts["first_id"], "first_id", 0))
        if facts["next_id"] is None:
            place = place._replace(end=place.end | ENDS_STREAM)
        else:
            place = place._replace(next_id=arguments.whole(facts["next_id"], "next_id", 0))
    return place, dict(facts["labels"])


def restore(source: Source, notes: dict[str, Any], request: Request) -> Source:
    """Gives a source the declared fields, the options and the priorities of the table that it was made from."""
    declared = {request.naming.name_of(name, name): field for name, field in fields_in(notes).items()}
    # In the table's order, which HDF5 doesn't keep. Fields that were added to the file since come last.
    fields = {name: field for name, field in declared.items() if name in source.fields}
    fields |= {name: field for name, field in source.fields.items() if name not in declared and name != PRIORITY}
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
