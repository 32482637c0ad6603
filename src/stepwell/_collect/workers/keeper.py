"""The keeper: a small process that forks a worker, outlives it, and ends all that it started.

A worker can't do this for itself: it may be killed, or hang with the GIL held. This file also runs as a
script, so that the keeper forks before anything large is imported.
"""

import contextlib
import ctypes
import math
import mmap
import os
import signal
import socket
import sys
import time
from typing import Any, NoReturn

from stepwell._collect.workers.notes import ENDED, NOTES_SIZE, PEAK, PID, STATUS

KILL_WORKER = signal.SIGHUP
_HANDLED = {KILL_WORKER, signal.SIGTERM, signal.SIGALRM}
_TICK = 0.5
_GRACE = 1.0
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def run(link: socket.socket, trainer: int, inherited: Any = None) -> None:
    """Returns only in the worker, once that has closed its envs."""
    # A Ctrl-C is the trainer's to handle. A handler, unlike SIG_IGN, doesn't pass to the programs that envs run.
    signal.signal(signal.SIGINT, lambda *_: None)
    os.setpgid(0, 0)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    signal.set_wakeup_fd(-1)
    link.settimeout(None)
    notes_fd, block_fd = socket.recv_fds(link, 1, 2)[1]
    for fd in (link.fileno(), notes_fd, block_fd):
        os.set_inheritable(fd, False)
    notes = memoryview(mmap.mmap(notes_fd, NOTES_SIZE)).cast("q")

    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)
    if worker := os.fork():
        _keep(worker, trainer, notes)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    notes[PID] = os.getpid()

    from stepwell._collect.workers.serving import serve

    serve(link, notes, notes_fd, block_fd, inherited)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _keep(worker: int, trainer: int, notes: memoryview) -> NoReturn:
    try:
        notes[STATUS], peak = _wait(worker, trainer)
        notes[PEAK], notes[ENDED] = peak * (1 if sys.platform == "darwin" else 1024), 1
        _sweep()
    finally:
        # Where orphans don't come to the keeper, this is what ends them.
        os.killpg(0, signal.SIGKILL)
        os._exit(1)


def _wait(worker: int, trainer: int) -> tuple[int, int]:
    """The worker's wait status and peak RSS. Without its trainer, it gets a moment to close its envs."""
    is_alive, deadline = _watch(trainer), math.inf

    def on_signal(number: int, _: object) -> None:
        nonlocal deadline
        if number == signal.SIGTERM or not is_alive():
            deadline = min(deadline, time.monotonic() + _GRACE)
        with contextlib.suppress(ProcessLookupError):
            if number == KILL_WORKER or time.monotonic() >= deadline:
                os.kill(worker, signal.SIGKILL)
            elif number == signal.SIGTERM:
                os.kill(worker, signal.SIGTERM)

    for number in _HANDLED:
        signal.signal(number, on_signal)
    signal.setitimer(signal.ITIMER_REAL, _TICK, _TICK)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _HANDLED)
    while (ended := os.wait3(0))[0] != worker:
        pass
    signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)
    return ended[1], ended[2].ru_maxrss


def _watch(pid: int) -> Any:
    """A pipe wouldn't do: the trainer's forked children would hold it open."""
    if os.getppid() == pid:
        return lambda: os.getppid() == pid
    import psutil

    def is_alive() -> bool:
        with contextlib.suppress(psutil.Error):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        return False

    return is_alive


def _sweep() -> None:
    """Ends the envs' processes. SIGTERM comes first, so that they can remove their files."""
    if not _has_children():
        return
    import psutil

    number = signal.SIGTERM
    while _has_children():
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)
        deadline, number = time.monotonic() + _GRACE, signal.SIGKILL
        while _has_children() and time.monotonic() < deadline:
            time.sleep(0.005)


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


if __name__ == "__main__":
    sys.path[:] = sys.argv[3:]
    run(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
