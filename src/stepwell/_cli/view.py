"""`stepwell view`."""

from pathlib import Path
from typing import Annotated

import typer

import stepwell
from stepwell._cli.progress import progress_bar
from stepwell._cli.where import Where, labels_of
from stepwell._os.atomic import whole_file
from stepwell._os.sizes import show_size
from stepwell._report.view import render


def view(
    store: Annotated[Path, typer.Argument(help="The store's folder. It may be in use.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The page to write.")] = Path("report.html"),
    table: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Show this table in detail. By default the largest.")
    ] = None,
    where: Where = None,
    ram: Annotated[str, typer.Option(metavar="SIZE", help="The RAM budget. More allows more frames.")] = "256MB",
) -> None:
    """Write one self-contained page: returns, lengths, labels, priorities, space by field, and episodes that play."""
    with (
        stepwell.open(store, ram=ram, readonly=True) as opened,
        whole_file(output.expanduser(), replace=output.suffix.lower() in (".html", ".htm")) as file,
        progress_bar("Reading") as progress,
    ):
        size = file.write(
            render(opened, str(store), table or [], progress, labels_of(where)).encode("utf-8", "replace")
        )
    print(f"Wrote {str(output)!r} ({show_size(size)}).")
