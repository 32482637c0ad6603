"""`stepwell check`."""

from pathlib import Path
from typing import Annotated

import typer

import stepwell
from stepwell._api.store import open_for_repair
from stepwell._errors import Damaged


def check(
    store: Annotated[Path, typer.Argument(help="The store's folder. It may be in use.")],
    repair: Annotated[bool, typer.Option("--repair", help="Keep all that is sound, and say what was lost.")] = False,
) -> None:
    """Verify every checksum and link. Exits with 1 if it finds damage, also if it then repairs it."""
    try:
        with stepwell.open(store, readonly=True) as opened:
            problems = opened.check()
    except Damaged as error:
        if not repair:
            raise
        problems = [str(error)]
    if problems and repair:
        with open_for_repair(store) as opened:
            # Some are mended by opening for writing.
            problems = opened.check(repair=True) or problems
    verdict = "The store was repaired." if repair else "Run again with --repair to keep all that is sound."
    print("\n".join([*problems, verdict]) if problems else "No damage found.")
    raise typer.Exit(1 if problems else 0)
