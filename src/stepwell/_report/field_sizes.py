"""How many bytes each of a table's fields has, raw and on disk."""

import contextlib
from collections import Counter
from typing import NamedTuple

from stepwell._api import episodes, store
from stepwell._api.handles import handle_of
from stepwell._api.table import Table
from stepwell._errors import StepwellError
from stepwell._exchange.exporting import steps_at_once
from stepwell._schema import convert
from stepwell._schema.field import fixed_size, is_ragged
from stepwell._tables.store_handle import MIN_RAM
from stepwell._tables.usage import Space, space_of

_TRIAL_STEPS = 200


class FieldSize(NamedTuple):
    raw_bytes: int
    disk_bytes: int


def field_sizes(table: Table) -> dict[str, FieldSize]:
    """What X and next_X share counts for one of them. The split between several large fields is estimated."""
    # Deleted steps keep their space on disk until they are evicted.
    space, steps_on_disk = space_of(handle_of(table)), len(table.ids)
    raw_ragged, weights = _trial(table, space)
    scale = space.blob_bytes / (sum(weights.values()) or 1)
    return {
        name: FieldSize(
            raw_bytes=(raw_ragged[name] if is_ragged(field) else fixed_size(field)) * len(table),
            disk_bytes=round(space.fixed.get(name, 0) * steps_on_disk + weights[name] * scale),
        )
        for name, field in table.fields.items()
    }


def _trial(table: Table, space: Space) -> tuple[Counter[str], Counter[str]]:
    """A step's raw size in each ragged field, and each field's weight on the blob tape, which they all share."""
    raw, weights = Counter[str](), Counter(dict.fromkeys(space.on_blobs, 1))
    for name in table.fields:
        with contextlib.suppress(StepwellError):
            if is_ragged(field := table.fields[name]):
                ids = table.ids[-min(_TRIAL_STEPS, steps_at_once(table)) :]
                values = table.get(ids, fields=name, missing="skip")[name]
                sizes = [len(convert.to_bytes(value, field)) for value in values]
                raw[name] = sum(sizes) // max(1, len(sizes))
            if name in space.on_blobs and len(space.on_blobs) > 1:
                weights[name] = _encoded_size(table, [name, *filter(None, [space.pairs.get(name)])])
    return raw, weights


def _encoded_size(table: Table, names: list[str]) -> int:
    """Encodes a few episodes' first steps again, without the other fields."""
    with store.open(ram=MIN_RAM + 12 * fixed_size(table.fields[names[0]])) as scratch:
        trial = scratch.table("trial", fields={name: table.fields[name] for name in names})
        for episode in reversed(table.episodes()[-20:]):
            for piece in episodes.pieces(episode, names, min(_TRIAL_STEPS, steps_at_once(table))):
                if len(trial) >= _TRIAL_STEPS:
                    break
                trial.extend(piece)
        return space_of(handle_of(trial)).blob_bytes // max(1, len(trial))
