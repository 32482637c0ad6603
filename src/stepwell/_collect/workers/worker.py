"""The trainer's handle on one worker."""

import contextlib
import os
import pickle
import select
import signal
import socket
import struct
import time
import weakref

from stepwell._collect.workers import channel, failures, keeper
from stepwell._collect.workers.block import nameless_file
from stepwell._collect.workers.failures import WorkerError, WorkerTimeout
from stepwell._collect.workers.launch import Launcher
from stepwell._collect.workers.notes import BEGAN, ENDED, ENV, MEMORY, NO_ENV, NOTES_SIZE, PEAK, PID, STATUS
from stepwell._collect.workers.serving import SHOW_STACK, Reply
from stepwell._os.sizes import show_size

# Starting an interpreter, importing and unpickling aren't the env's doing, and get at least this long.
_LOADING_SECONDS = 60.0
_KEEPER_SECONDS = 5.0
_links: weakref.WeakSet[socket.socket] = weakref.WeakSet()


class Worker:
    """Attributes:
    envs: The envs that it holds, in order.
    owes: Whether a request awaits its reply.
    changing: Whether it is gaining or losing envs. After an interrupt, `envs` may then be wrong.
    usable: False once it has failed, or an interrupt has cut a message short.
    full: Its memory, if that has passed `worker_ram`.
    """

    def __init__(self, launcher: Launcher, block_fd: int, timeout: float | None, group: int) -> None:
        self.envs: list[int] = []
        self.group, self.owes, self.changing, self.usable, self.full = group, False, True, True, 0
        self._timeout, self._asked, self._answered, self._stopped = timeout, 0.0, False, False
        with contextlib.ExitStack() as undo:
            self._notes = nameless_file("notes")
            undo.callback(os.close, self._notes)
            os.write(self._notes, struct.pack("8q", 0, NO_ENV, *[0] * 6))
            self.link, far = socket.socketpair()
            undo.callback(self.link.close)
            _links.add(self.link)
            with far:
                self.link.settimeout(timeout and max(timeout, _LOADING_SECONDS))
                socket.send_fds(self.link, [b"."], [self._notes, block_fd])
                self._process = launcher.start(far)
            undo.pop_all()

    def send(self, request: bytes) -> None:
        """A dead worker shows when its reply is due."""
        self.usable, self.owes = False, True
        try:  # noqa: SIM105
            channel.send(self.link, request)
        except (ConnectionError, TimeoutError):
            pass
        self.usable, self._asked = True, time.monotonic()

    def receive(self, doing: str) -> Reply | WorkerError:
        self.usable = False
        try:
            message = channel.receive(self.link)
        except (EOFError, ConnectionError):
            return self.died(doing)
        except TimeoutError:
            return self.hung(doing)
        self.owes, self.usable, self._answered = False, True, True
        reply: Reply = pickle.loads(message) if message else {}
        if "raised" in reply:
            env, kind, trace = reply["raised"]
            return failures.also_of_kind(kind, f"{self._report('raised an exception', doing, env)}\n{trace}")
        self.full = reply.get("full", self.full)
        return reply

    def is_overdue(self) -> bool:
        """`timeout` is for one call of one env, however many share the worker."""
        if self._timeout is None:
            return False
        notes = self._read_notes()
        loading = not self._answered or (notes[ENV] != NO_ENV and not notes[BEGAN])
        allowed = max(self._timeout, _LOADING_SECONDS) if loading else self._timeout
        return time.monotonic() > max(self._asked, notes[BEGAN] / 1e9) + allowed

    def has_exited(self) -> bool:
        return self._process.exit_code() is not None

    def died(self, doing: str) -> WorkerError:
        code = self._end(patience=1.0)
        notes = self._read_notes()
        code = os.waitstatus_to_exitcode(notes[STATUS]) if notes[ENDED] else code
        message = self._report(failures.show_exit(code), doing, notes[ENV])
        if code == -signal.SIGKILL:
            message += " The out-of-memory killer sends this signal; for an env that leaks, see `worker_ram`."
        return WorkerError(message + self._stack())

    def hung(self, doing: str, seconds: float | None = None) -> WorkerError:
        notes = self._read_notes()
        if notes[PID] and notes[ENV] != NO_ENV and not notes[ENDED]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(notes[PID], SHOW_STACK)
            time.sleep(0.1)
        self._end(patience=0)
        what = f"timed out after {seconds or self._timeout:g} s"
        return WorkerTimeout(self._report(what, doing, notes[ENV]) + self._stack())

    def dismiss(self) -> None:
        """The worker reads the end of its socket, closes any envs that it still has, and exits."""
        self.usable = False
        with contextlib.suppress(OSError):
            self.link.shutdown(socket.SHUT_WR)

    def close(self, patience: float) -> None:
        if self._notes >= 0:
            self._end(patience)
            notes, self._notes = self._notes, -1
            os.close(notes)

    def _end(self, patience: float) -> int | None:
        """Returns the keeper's exit code, once it and all below it are gone."""
        if self._stopped:
            return None
        self.dismiss()
        if not self._wait_for_hangup(patience) and not self.has_exited():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._process.pid, keeper.KILL_WORKER)
            self._wait_for_hangup(_KEEPER_SECONDS)
        # This finds something only if the keeper was itself killed, or is stuck.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        code = self._process.exit_code(wait=_KEEPER_SECONDS)
        self._stopped, self.owes = True, False
        self._process.release()
        self.link.close()
        return code

    def _wait_for_hangup(self, seconds: float) -> bool:
        """The keeper holds the far end, so that closes last."""
        deadline, poll = time.monotonic() + seconds, select.poll()
        poll.register(self.link, select.POLLIN)
        with contextlib.suppress(ConnectionError):
            while True:
                if not poll.poll(max(0.0, deadline - time.monotonic()) * 1000):
                    return False
                if not self.link.recv(1 << 16):
                    break
        return True

    def _read_notes(self) -> tuple[int, ...]:
        return struct.unpack("8q", os.pread(self._notes, NOTES_SIZE, 0))

    def _stack(self) -> str:
        return failures.show_stack(os.pread(self._notes, 1 << 14, NOTES_SIZE).decode(errors="replace"))

    def _report(self, what: str, doing: str, env: int) -> str:
        notes, envs = self._read_notes(), failures.show_envs(self.envs)
        who = f"the worker of {envs}" if env == NO_ENV else f"env {env}"
        memory = f"was {show_size(notes[MEMORY])}" if notes[MEMORY] else "is missing"
        peak = f", and its peak {show_size(max(notes[PEAK], notes[MEMORY]))}" if notes[PEAK] else ""
        worker = f"pid {notes[PID] or self._process.pid}, {envs}"
        return f"{who} {what} {doing}. The last memory reading of its worker ({worker}) {memory}{peak}."


def _forget_links() -> None:
    """A forked child mustn't talk to its parent's workers, or keep their sockets open."""
    for link in _links:
        link.close()


os.register_at_fork(after_in_child=_forget_links)
