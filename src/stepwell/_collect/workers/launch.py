"""Starts keepers: as fresh interpreters, or through a `multiprocessing` context."""

import contextlib
import dataclasses
import multiprocessing
import os
import pkgutil
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium

from stepwell._collect.workers import keeper, pickling
from stepwell._errors import UsageError


class Process:
    def __init__(self, started: Any) -> None:
        self._started = started
        self.pid: int = started.pid

    def exit_code(self, wait: float = 0) -> int | None:
        if isinstance(self._started, subprocess.Popen):
            with contextlib.suppress(subprocess.TimeoutExpired):
                return self._started.wait(wait)
            return None
        self._started.join(wait)
        code: int | None = self._started.exitcode
        return code

    def release(self) -> None:
        if not isinstance(self._started, subprocess.Popen) and self._started.exitcode is not None:
            self._started.close()


class Launcher:
    """The functions are pickled once, so that a later worker makes its envs as the first one did.

    A fresh interpreter inherits no locks, threads or GPU context, and doesn't run the main script again.
    """

    def __init__(self, env_fns: Sequence[Callable[[], Any]], context: Any) -> None:
        self._context = _as_context(context)
        forks = self._context is not None and self._context.get_start_method() == "fork"
        self._inherited = env_fns if forks else None
        self.specs = {} if forks else _registry()
        distinct = {} if forks else {id(make): index for index, make in reversed(list(enumerate(env_fns)))}
        pickled = {key: _pickle(env_fns[index], index) for key, index in distinct.items()}
        self.recipes = [pickled.get(id(make)) for make in env_fns]

    def start(self, link: socket.socket) -> Process:
        if self._context is not None:
            arguments = (link, os.getpid(), self._inherited)
            process = self._context.Process(target=keeper.run, args=arguments, name="stepwell-worker", daemon=True)
            process.start()
            return Process(process)
        command = [sys.executable, keeper.__file__, str(link.fileno()), str(os.getpid()), *map(str, sys.path)]
        # With these variables, a worker that imports MPI would take itself for one of the job's ranks.
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("OMPI_", "PMI_"))}
        return Process(subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[link.fileno()], env=variables))


def _as_context(context: Any) -> Any:
    methods = multiprocessing.get_all_start_methods()
    if context is None or isinstance(context, multiprocessing.context.BaseContext):
        return context
    if context not in methods:
        raise UsageError(f"context: expected None, one of {methods} or a multiprocessing context, got {context!r:.60}.")
    return multiprocessing.get_context(context)


def _pickle(make: Callable[[], Any], index: int) -> bytes:
    try:
        return pickling.dumps(make, to_trainer=False)
    except Exception as error:
        raise UsageError(
            f"env_fns[{index}] can't be pickled ({type(error).__name__}: {error}). Create what it refers to "
            "inside the function, or pass context='fork'."
        ) from error


def _registry() -> dict[str, bytes]:
    """The envs that this process has registered, since a worker hasn't run its imports."""
    specs = {}
    for id, spec in list(gymnasium.registry.items()):
        with contextlib.suppress(Exception):
            portable = dataclasses.replace(spec, entry_point=_portable(spec.entry_point))
            specs[id] = pickling.dumps(portable, to_trainer=False)
    return specs


def _portable(entry_point: Any) -> Any:
    """What the main script defines goes by value. The rest goes by name, to be imported only if it is made."""
    if isinstance(entry_point, str):
        return pkgutil.resolve_name(entry_point) if entry_point.startswith("__main__:") else entry_point
    module, name = getattr(entry_point, "__module__", "__main__"), getattr(entry_point, "__name__", "")
    importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is entry_point
    return f"{module}:{name}" if importable and entry_point else entry_point
