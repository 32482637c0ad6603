"""`stepwell doctor`."""

import contextlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from stepwell._doctor.diagnose.report import Report
from stepwell._doctor.record.log import Log
from stepwell._doctor.run import session
from stepwell._doctor.run.messages import say
from stepwell._doctor.run.replay import replay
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
    log_file: Annotated[
        Path | None, typer.Option("--log", metavar="FILE", help="Append all that the doctor sees to this file.")
    ] = None,
    replay_file: Annotated[
        Path | None, typer.Option("--replay", metavar="FILE", help="Make the report from such a log instead.")
    ] = None,
) -> None:
    """Watch a job's processes, name what grows, and forecast the crash. Exits with the job's exit code."""
    if [bool(command), pid is not None, replay_file is not None].count(True) != 1:
        raise UsageError(
            "doctor: expected either a command, as in `stepwell doctor -- python train.py`, or --pid, or --replay."
        )
    if restart and not command:
        raise UsageError("doctor: --restart needs the job's command. It can't go with --pid or --replay.")
    if log_file and replay_file:
        raise UsageError("doctor: --log writes a log and --replay reads one. Give only one of them.")
    files = [path.expanduser().resolve() for path in (json_file, html_file) if path]
    if (log_path := log_file or replay_file) and log_path.expanduser().resolve() in files:
        raise UsageError(f"doctor: a report would overwrite the log {str(log_path)!r}. Give it another name.")
    if len(files) == 2 and files[0] == files[1] and json_file and not json_file.is_relative_to("/dev"):
        raise UsageError(f"doctor: --json and --html both name {str(json_file)!r}. Give each its own file.")
    outputs = [_Output(json_file, "--json", _as_json, 1)] if json_file else []
    outputs += [_Output(html_file, "--html", render, 30)] if html_file else []

    def show(report: Report, is_final: bool = False) -> None:
        for output in outputs:
            output.update(report, is_final)

    if replay_file:
        report = replay(replay_file.expanduser())
    else:
        with contextlib.closing(Log(log_file.expanduser())) if log_file else contextlib.nullcontext() as log:
            report = (
                session.attach(pid, show, log) if pid else session.run(command or [], show, restart=restart, log=log)
            )
    say(report.as_text())
    show(report, is_final=True)
    raise typer.Exit(0 if replay_file else report.exit_code or 0)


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

    def update(self, report: Report, is_final: bool) -> None:
        gist = (report.verdict, len(report.findings))
        is_due = gist != self._gist or time.monotonic() - self._written >= self._seconds
        if is_final or (is_due and not self._is_stream):
            self._written, self._gist = time.monotonic(), gist
            try:
                self._write(self._render(report).encode(errors="backslashreplace"))
            except Exception as error:
                if is_final:
                    say(f"can't write {str(self._path)!r}: {error}")

    def _write(self, content: bytes) -> None:
        if self._is_stream:
            with self._path.open("ab") as stream:
                stream.write(content)
        else:
            atomic.write(self._path, content)
