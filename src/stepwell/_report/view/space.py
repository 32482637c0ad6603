"""A table's space on disk, by field."""

from stepwell._api.handles import handle_of
from stepwell._api.table import Table
from stepwell._os.sizes import show_size
from stepwell._report.field_sizes import field_sizes
from stepwell._report.page import Html, tag
from stepwell._report.page import table as html_table
from stepwell._schema.field import dtype_name
from stepwell._tables.usage import space_of

_OTHER = "links, checksums and room to grow"


def render(table: Table) -> list[Html]:
    usage, space = table.usage(), space_of(handle_of(table))
    steps, sizes, rows = max(1, usage.steps), field_sizes(table), []
    for name, field in table.fields.items():
        raw, stored = sizes[name]
        rows.append(
            [name, f"{dtype_name(field)} {field.shape}", show_size(raw), *_cells(stored, steps, usage.disk_bytes)]
        )
    rest = usage.disk_bytes - sum(size.disk_bytes for size in sizes.values())
    if table.alpha is not None:
        rows.append([tag("em", "priorities"), "", "", *_cells(16 * steps, steps, usage.disk_bytes)])
        rest -= 16 * steps
    rows.append([tag("em", _OTHER), "", "", *_cells(max(0, rest), steps, usage.disk_bytes)])
    notes = ["A field shares its bytes with its next_ field."] if space.pairs else []
    if len(space.on_blobs) > 1:
        notes.append("The split among large fields is estimated from the newest steps.")
    return [
        tag("h3", "Space by field"),
        html_table(["Field", "Type", "Raw", "On disk", "A step", "Share"], rows),
        tag("p", " ".join(notes), class_="dim"),
    ]


def _cells(size: float, steps: int, total: int) -> list[object]:
    share = min(1, size / max(1, total))
    return [show_size(size), show_size(size / steps), Html(tag("meter", value=f"{share:.3f}") + f" {share:.0%}")]
