"""The command line: arguments in, public calls out."""

import sys

import typer

from stepwell._cli.check import check
from stepwell._cli.doctor import SETTINGS, doctor
from stepwell._cli.info import info
from stepwell._cli.record import record
from stepwell._errors import StepwellError

app = typer.Typer(
    help="A replay store on disk that keeps to fixed budgets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (record, info, check):
    app.command()(command)
app.command(context_settings=SETTINGS)(doctor)


def main() -> None:
    try:
        app(prog_name="stepwell")
    except StepwellError as error:
        sys.exit(f"stepwell: {error}")
