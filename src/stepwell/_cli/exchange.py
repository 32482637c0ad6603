"""`stepwell export` and `stepwell import`."""

from pathlib import Path
from typing import Annotated

import typer

import stepwell
from stepwell._cli.progress import progress_bar
from stepwell._cli.where import Where, labels_of
from stepwell._errors import UsageError
from stepwell._schema import names

Ram = Annotated[str, typer.Option(metavar="SIZE", help="The RAM budget.")]


def export(
    store: Annotated[Path, typer.Argument(help="The store's folder. It may be in use.")],
    to: Annotated[str, typer.Argument(help="A new FILE.npz, FILE.hdf5, minari:ID or lerobot:FOLDER.")],
    table: Annotated[str | None, typer.Option(metavar="NAME", help="Needed if the store has several.")] = None,
    env: Annotated[str | None, typer.Option(metavar="ID", help="The env, for Minari's spaces or robomimic.")] = None,
    fps: Annotated[float | None, typer.Option(help="Steps a second, which LeRobot needs.")] = None,
    where: Where = None,
    ram: Ram = "256MB",
) -> None:
    """Write a table as an .npz file, as robomimic's HDF5, or as a Minari or LeRobot data set."""
    from stepwell._exchange.targets import Target

    target = Target(to, env or None, fps)
    if env and target.is_minari:
        from stepwell._collect.presets import make_env

        target.env = make_env(env, False)
    with stepwell.open(store, ram=ram, readonly=True) as opened:
        if table is None and len(opened.tables) != 1:
            raise UsageError(f"choose a table with --table. The store has {names.some(opened.tables)}.")
        chosen = opened.tables[next(iter(opened.tables)) if table is None else table]
        source = chosen.select_episodes(labels_of(where)) if where else chosen
        with progress_bar("Exporting") as progress:
            steps = target.write(source, progress)
        print(f"Wrote {steps:,} steps of table {chosen.name!r} to {to!r}.")


def import_(
    source: Annotated[
        str, typer.Argument(help="An .npz, HDF5 or Zarr file, a folder of episodes, a LeRobot folder, or minari:ID.")
    ],
    store: Annotated[Path, typer.Argument(help="The store's folder, new or existing.")],
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help="The new table. By default the exported name, or replay.")
    ] = None,
    episodes: Annotated[
        str | None,
        typer.Option(metavar="HOW", help="ends:KEY, starts:KEY, lengths:KEY, number:KEY, axis, axis:KEY or flat."),
    ] = None,
    rename: Annotated[list[str] | None, typer.Option(metavar="OLD=NEW", help="Store a key under a new name.")] = None,
    skip: Annotated[list[str] | None, typer.Option(metavar="KEY", help="Leave out a key, or a group.")] = None,
    resize: Annotated[str | None, typer.Option(metavar="HxW", help="Resize frames, such as to 96x128.")] = None,
    infos: Annotated[bool, typer.Option(help="Whether to keep the infos.")] = True,
    ram: Ram = "256MB",
    disk: Annotated[str | None, typer.Option(metavar="SIZE", help="The disk budget, such as 20GB.")] = None,
) -> None:
    """Make a new table from an .npz, HDF5 or Zarr file, a folder of episodes, or a Minari or LeRobot data set."""
    from stepwell._exchange import importing
    from stepwell._exchange.options import Options

    options = Options.of(episodes, _renames(rename or []), skip, resize, infos)
    found = importing.find_source(source)
    with stepwell.open(store, ram=ram, disk=disk) as opened:
        with progress_bar("Importing") as progress:
            made, account = importing.run_import(found, opened, table or None, options, progress)
        usage, fields = made.usage(), names.some(made.fields)
        print(f"Read {source!r} as {found.kind}.", *account.notes, sep="\n")
        print(
            f"Made table {made.name!r} with {usage.steps:,} steps in {usage.episodes:,} episodes. Its fields: {fields}."
        )


def _renames(pairs: list[str]) -> dict[str, str]:
    renames: dict[str, str] = {}
    for pair in pairs:
        old, _, new = pair.partition("=")
        if not old or not new or renames.setdefault(old, new) != new:
            raise UsageError(
                f"--rename: expected OLD=NEW, once for each key, such as dones=terminated, got {pair!r:.60}."
            )
    return renames
