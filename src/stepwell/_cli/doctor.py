"""`stepwell doctor`."""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from stepwell._doctor.diagnose.report import Report
from stepwell._doctor.run import session
from stepwell._errors import UsageError
from stepwell._os import atomic
from stepwell._report.doctor import render

# Everything from the command's name on is the job's, with or without `--`.
SETTINGS = {"allow_interspersed_args": False}


def doctor(
    command: Annotated[list[str] | None, typer.Argument(help="The job, such as: -- python train.py")] = None,
    json_file: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", help="Write the findings as JSON.")
    ] = None,
    html_file: Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Write a page with plots.")] = None,
    restart: Annotated[bool, typer.Option("--restart", help="Start the job again when its Guard asks.")] = False,
    pid: Annotated[int | None, typer.Option(min=1, help="Watch a running process instead, from outside.")] = None,
) -> None:
    """Watch a job's processes, name what grows, and forecast the crash. Exits with the job's exit code."""
    if bool(command) == (pid is not None):
        raise UsageError("doctor: expected either a command, as in `stepwell doctor -- python train.py`, or --pid.")
    if restart and pid is not None:
        raise UsageError("doctor: --restart needs the job's command. It can't restart a process given by --pid.")
    outputs = [_Output(json_file, "--json", _as_json, 1)] if json_file else []
    outputs += [_Output(html_file, "--html", render, 30)] if html_file else []

    def show(report: Report) -> None:
        for output in outputs:
            output.update(report)

    report = session.attach(pid, show) if pid else session.run(command or [], show, restart=restart)
    session.say(report.as_text())
    show(report)
    raise typer.Exit(report.exit_code or 0)


def _as_json(report: Report) -> str:
    return json.dumps(report.as_json(), indent=2) + "\n"


class _Output:
    """A report file. It is renewed while the job runs, in case the doctor is killed along with it."""

    def __init__(self, path: Path, option: str, render: Callable[[Report], str], seconds: float) -> None:
        self._render, self._seconds = render, seconds
        self._written, self._gist = time.monotonic(), ("stable", 0)
        path = path.expanduser()
        # Such as /dev/stdout, which can't be replaced.
        self._is_stream = path.exists() and (not path.is_file() or path.is_relative_to("/dev"))
        self._path = path if self._is_stream else path.resolve()
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"{option}: can't make the folder of {str(path)!r}: {error.strerror}.") from None
        if path.is_dir() or not os.access(self._path if self._is_stream else self._path.parent, os.W_OK):
            raise UsageError(f"{option}: expected a file that can be written, got {str(path)!r}.")

    def update(self, report: Report) -> None:
        is_final, gist = report.exit_code is not None, (report.verdict, len(report.findings))
        is_due = gist != self._gist or time.monotonic() - self._written >= self._seconds
        if is_final or (is_due and not self._is_stream):
            self._written, self._gist = time.monotonic(), gist
            try:
                self._write(self._render(report).encode(errors="backslashreplace"))
            except Exception as error:
                if is_final:
                    session.say(f"can't write {str(self._path)!r}: {error}")

    def _write(self, content: bytes) -> None:
        if self._is_stream:
            with self._path.open("ab") as stream:
                stream.write(content)
        else:
            atomic.write(self._path, content)
