"""The doctor's two ways of working: over a command that it starts, and beside a running process."""

import contextlib
import errno
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from shlex import join

from stepwell._doctor.diagnose.report import Report
from stepwell._doctor.observe import proc
from stepwell._doctor.observe.observer import Observer
from stepwell._doctor.observe.tree import Tree
from stepwell._doctor.record.log import Log
from stepwell._doctor.run import job, restarts
from stepwell._doctor.run.messages import say
from stepwell._doctor.run.watcher import Watcher
from stepwell._errors import UsageError

Show = Callable[[Report], None]
Watch = Callable[[int, Path | None], Watcher]
# How long a job has to exit after asking for a restart, and what is left of it to obey SIGTERM.
_EXIT_SECONDS, _TERM_SECONDS = 30.0, 5.0


def run(
    command: list[str], show: Show, *, restart: bool = False, log: Log | None = None, root: Path = Path("/")
) -> Report:
    """Calls `show` with the report so far, again and again."""
    proc.require_linux("stepwell doctor")
    signals, policy, earlier = job.Signals(), restarts.Policy(), None

    def watch(pid: int, folder: Path | None) -> Watcher:
        return Watcher(Observer(join(command), pid, folder, policy.restarts, root), log, show)

    with signals.caught(), _private_folder() as home:
        while True:
            report, request = _run_once(command, watch, signals, home, restart)
            refusal = request and not signals.was_told_to_end and policy.refusal(request, report.seconds)
            if request is None or signals.was_told_to_end or refusal:
                break
            for finding in report.findings[:1]:
                say(finding.summary)
            earlier = report.with_earlier(earlier)
            reason = f", before it runs out of {request.resource.replace('_', ' ')}" if request.resource else ""
            say(f"restart {policy.restarts} of the job{reason}.")
    if request:
        report.exit_code = report.exit_code or restarts.EXIT_CODE
    if policy.restarts:
        report.notes.append(f"Restarts: {policy.restarts}.")
    if refusal:
        report.notes.append(f"The job was not started again: {refusal}.")
    return report.with_earlier(earlier)


def attach(pid: int, show: Show, log: Log | None = None) -> Report:
    """Watches until the process ends, or the doctor is interrupted. It never signals the process."""
    proc.require_linux("stepwell doctor")
    if (found := proc.stat(pid)) is None or found.is_zombie:
        raise UsageError(f"--pid: no process {pid} is running.")
    stop, is_hidden = threading.Event(), not proc.count_mappings(pid)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    watcher = Watcher(Observer(f"pid {pid}: {join(proc.command(pid))}", pid, None), log, show)
    say(f"watching pid {pid}. Ctrl-C ends the watch, and leaves the process running.")
    while not stop.is_set() and (now := proc.stat(pid)) and not now.is_zombie and now.started == found.started:
        time.sleep(0.1)
    report = watcher.finish(None)
    report.exit_code = 0
    if is_hidden:
        report.notes.append("It is another user's process: its files and mappings can't be seen.")
    return report


def _run_once(
    command: list[str], watch: Watch, signals: job.Signals, home: Path | None, restart: bool
) -> tuple[Report, restarts.Request | None]:
    with _private_folder(home) if home else contextlib.nullcontext() as folder:
        if restart and folder:
            restarts.offer(folder)
        try:
            process = job.start(command, folder)
        except OSError as error:
            say(f"can't run {command[0]!r}: {error.strerror}.")
            raise SystemExit(127 if error.errno == errno.ENOENT else 126) from None
        watcher, tree = None, Tree(process.pid, folder)
        try:
            if folder:
                restarts.note_driver(folder, process.pid)
            watcher = watch(process.pid, folder)
        except Exception as error:
            say(f"can't watch the job, which runs on: {error!r}")
        code = signals.wait(process, _Deadline(folder if restart else None, tree))
        request = restarts.received(folder) if folder else None
        if request and request.will_exit and request.pid == process.pid and code > 0 and code != restarts.EXIT_CODE:
            say("the job asked for a restart, but failed on its way out. Its checkpoint may not be whole.")
            request = None
        report = watcher.finish(code, is_restarting=request is not None) if watcher else Report(join(command))
        report.exit_code = code if code >= 0 else 128 - code
        if request:
            _end(watcher.observer.tree if watcher else tree)
    return report, request


@contextlib.contextmanager
def _private_folder(parent: Path | None = None) -> Iterator[Path | None]:
    try:
        folder = tempfile.TemporaryDirectory(prefix="stepwell-doctor-", dir=parent, ignore_cleanup_errors=True)
    except OSError as error:
        say(f"watching from outside only, for want of a temporary folder: {error}")
        yield None
    else:
        with folder:
            yield Path(folder.name).absolute()


class _Deadline:
    """Ends a job that has asked for a restart and runs on, as when the call came from a worker or a thread."""

    def __init__(self, folder: Path | None, tree: Tree) -> None:
        self._folder, self._tree = folder, tree
        self._asked: float | None = None

    def __call__(self) -> None:
        request = restarts.received(self._folder) if self._folder else None
        if request:
            self._asked = self._asked or time.monotonic()
            if time.monotonic() - self._asked >= (_EXIT_SECONDS if request.will_exit else 0):
                _end(self._tree)


def _end(tree: Tree) -> None:
    """What is left of one run would take memory from the next."""
    deadline = time.monotonic() + _TERM_SECONDS
    tree.send(signal.SIGTERM)
    while tree.send(0) and time.monotonic() < deadline:
        time.sleep(0.05)
    tree.send(signal.SIGKILL)
