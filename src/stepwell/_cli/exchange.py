"""`stepwell export` and `stepwell import`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import stepwell
from stepwell._cli.progress import progress_bar
from stepwell._cli.where import Where, labels_of
from stepwell._errors import UsageError
from stepwell._exchange.importing import Source
from stepwell._exchange.npz_export import export_npz
from stepwell._exchange.npz_import import open_npz
from stepwell._schema import names

_MINARI = "minari:"
Ram = Annotated[str, typer.Option(metavar="SIZE", help="The RAM budget.")]


def export(
    store: Annotated[Path, typer.Argument(help="The store's folder. It may be in use.")],
    to: Annotated[str, typer.Argument(help="A new FILE.npz, or a new dataset as minari:ID.")],
    table: Annotated[str | None, typer.Option(metavar="NAME", help="Needed if the store has several.")] = None,
    env: Annotated[str | None, typer.Option(metavar="ID", help="For Minari: the env that gives the spaces.")] = None,
    where: Where = None,
    ram: Ram = "256MB",
) -> None:
    """Write a table as an .npz file or a Minari dataset."""
    if not to.startswith(_MINARI) and not to.lower().endswith(".npz"):
        raise UsageError(f"expected a file such as pong.npz, or a dataset such as minari:pong/random-v0, got {to!r}.")
    if env and not to.startswith(_MINARI):
        raise UsageError("--env is for a Minari dataset. An .npz file has no spaces.")
    with stepwell.open(store, ram=ram, readonly=True) as opened:
        if table is None and len(opened.tables) != 1:
            raise UsageError(f"choose a table with --table. The store has {names.some(opened.tables)}.")
        chosen = opened.tables[next(iter(opened.tables)) if table is None else table]
        source = chosen.select_episodes(labels_of(where)) if where else chosen
        with progress_bar("Exporting") as progress:
            if to.startswith(_MINARI):
                with _needing_minari():
                    from stepwell.integrations.minari._export import export_minari

                    steps = export_minari(source, to.removeprefix(_MINARI), _env_option(env), progress).total_steps
            else:
                steps = export_npz(source, Path(to).expanduser(), progress)
        print(f"Wrote {steps:,} steps of table {chosen.name!r} to {to!r}.")


def import_(
    source: Annotated[str, typer.Argument(help="An .npz file, a Minari dataset's folder, or minari:ID.")],
    store: Annotated[Path, typer.Argument(help="The store's folder, new or existing.")],
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help="The new table. By default the exported name, or replay.")
    ] = None,
    infos: Annotated[bool, typer.Option(help="Whether to keep a Minari dataset's infos.")] = True,
    ram: Ram = "256MB",
    disk: Annotated[str | None, typer.Option(metavar="SIZE", help="The disk budget, such as 20GB.")] = None,
) -> None:
    """Make a new table from an .npz file or a Minari dataset."""
    path = Path(source).expanduser()
    steps: Source
    with contextlib.ExitStack() as stack:
        if source.startswith(_MINARI) or path.is_dir():
            with _needing_minari():
                from stepwell.integrations.minari._import import MinariSource

                steps = MinariSource(path if path.is_dir() else source.removeprefix(_MINARI), infos)
        else:
            steps = stack.enter_context(open_npz(path))
        opened, name = stack.enter_context(stepwell.open(store, ram=ram, disk=disk)), table or steps.name
        with progress_bar("Importing") as progress:
            steps.add_to(opened, name, progress)
        usage, fields = opened.tables[name].usage(), names.some(opened.tables[name].fields)
    print(f"Made table {name!r} with {usage.steps:,} steps in {usage.episodes:,} episodes. Its fields: {fields}.")


def _env_option(env_id: str | None) -> dict[str, object]:
    from stepwell._collect.presets import make_env

    return {"env": make_env(env_id, False)} if env_id else {}


@contextlib.contextmanager
def _needing_minari() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UsageError(f"this needs Stepwell's `minari` extra: {error}.") from None
