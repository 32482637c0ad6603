"""A table's space on disk, by field."""

import contextlib
from collections import Counter

from stepwell._api import episodes, store
from stepwell._api.handles import handle_of
from stepwell._api.table import Table
from stepwell._errors import StepwellError
from stepwell._exchange.exporting import steps_at_once
from stepwell._os.sizes import show_size
from stepwell._report.page import Html, tag
from stepwell._report.page import table as html_table
from stepwell._schema import convert
from stepwell._schema.field import dtype_name, fixed_size, is_ragged
from stepwell._tables.store_handle import MIN_RAM
from stepwell._tables.usage import Space, space_of

_TRIAL_STEPS = 200
_OTHER = "links, checksums and room to grow"


def render(table: Table) -> list[Html]:
    usage, space = table.usage(), space_of(handle_of(table))
    steps = max(1, usage.steps)
    raw_ragged, weights = _trial(table, space)
    scale = space.blob_bytes / (sum(weights.values()) or 1)
    stored = {name: space.fixed[name] * steps + weights[name] * scale for name in table.fields}
    rows = []
    for name, field in table.fields.items():
        raw = show_size(raw_ragged[name] * steps if is_ragged(field) else fixed_size(field) * steps)
        rows.append([name, f"{dtype_name(field)} {field.shape}", raw, *_cells(stored[name], steps, usage.disk_bytes)])
    rest = usage.disk_bytes - sum(stored.values())
    if table.alpha is not None:
        rows.append([tag("em", "priorities"), "", "", *_cells(16 * steps, steps, usage.disk_bytes)])
        rest -= 16 * steps
    rows.append([tag("em", _OTHER), "", "", *_cells(max(0, rest), steps, usage.disk_bytes)])
    notes = ["A field shares its bytes with its next_ field."] * bool(space.pairs)
    notes += ["The split among large fields is estimated from the newest steps."] * (len(space.on_blobs) > 1)
    return [
        tag("h3", "Space by field"),
        html_table(["Field", "Type", "Raw", "On disk", "A step", "Share"], rows),
        tag("p", " ".join(notes), class_="dim"),
    ]


def _cells(size: float, steps: int, total: int) -> list[object]:
    share = min(1, size / max(1, total))
    return [show_size(size), show_size(size / steps), Html(tag("meter", value=f"{share:.3f}") + f" {share:.0%}")]


def _trial(table: Table, space: Space) -> tuple[Counter[str], Counter[str]]:
    """A step's raw size in each ragged field, and each field's weight on the blob tape, which they all share."""
    raw, weights = Counter[str](), Counter(dict.fromkeys(space.on_blobs, 1))
    for name in table.fields:
        with contextlib.suppress(StepwellError):
            if is_ragged(field := table.fields[name]):
                ids = table.ids[-min(_TRIAL_STEPS, steps_at_once(table)) :]
                sizes = [len(convert.to_bytes(value, field)) for value in table.get(ids, fields=name)[name]]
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
