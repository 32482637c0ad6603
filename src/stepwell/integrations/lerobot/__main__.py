"""Makes a Stepwell copy of a LeRobot data set, and runs LeRobot's trainer so that it can read one."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from stepwell._errors import StepwellError
from stepwell._exchange.extras import needing
from stepwell._os.sizes import show_size
from stepwell.integrations.lerobot import register

app = typer.Typer(help=__doc__, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.command()
def copy(
    source: Annotated[Path, typer.Argument(help="The folder of a LeRobot 3 data set.")],
    target: Annotated[Path, typer.Argument(help="A new folder.")],
    resize: Annotated[str | None, typer.Option(metavar="HxW", help="The size of the copy's frames.")] = None,
    ram: Annotated[str, typer.Option(metavar="SIZE", help="The RAM budget while copying.")] = "256MB",
    disk: Annotated[str | None, typer.Option(metavar="SIZE", help="The disk budget, such as 200GB.")] = None,
) -> None:
    """Decode a data set once, into a copy that is larger and faster to train on."""
    with needing("lerobot"):
        from stepwell.integrations.lerobot._copy import bytes_in, make_copy

    warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
    source, target = source.expanduser(), target.expanduser()
    with Progress(console=Console(stderr=True)) as bar:
        task = bar.add_task("Copying", total=1)
        steps = make_copy(source, target, resize, ram, disk, lambda share: bar.update(task, completed=share))
    before, after = bytes_in(source), bytes_in(target)
    print(f"Copied {steps:,} steps to {str(target)!r}: {show_size(after)}, {after / before:.1f} times the original.")


@app.command(add_help_option=False, context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def train(context: typer.Context) -> None:
    """Run lerobot-train with these arguments. Give the copy as --dataset.root."""
    # First, since it says what to install if LeRobot is missing.
    register()
    from lerobot.scripts.lerobot_train import main

    sys.argv[1:] = context.args
    main()


if __name__ == "__main__":
    try:
        app(prog_name="python -m stepwell.integrations.lerobot")
    except StepwellError as error:
        sys.exit(f"stepwell: {error}")
