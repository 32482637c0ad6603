"""One engine for each store in each process, however often it is opened, unpickled or forked."""

from __future__ import annotations

import contextlib
import errno
import os
import threading
import weakref
from typing import Any

from stepwell._engine import durability, opening
from stepwell._engine.files import DATA, Files
from stepwell._engine.opening import Options
from stepwell._errors import AlreadyExists, StepwellError
from stepwell._read.rng import Rng

# Held while a store is opened or closed, and so across a fork.
lock = threading.RLock()
_open: dict[tuple[int, int], Shared] = {}


class Shared:
    """An open store, and the count of its handles."""

    def __init__(self, files: Files, options: Options, seed: int | None) -> None:
        self.engine, ticket = opening.open_engine(files, options)
        self.engine.shared = True
        self.identity = files.identity()
        self.writing = not options.readonly
        self.handles: weakref.WeakSet[Any] = weakref.WeakSet()
        self._users = 0
        settings = self.engine.catalog.settings
        self.rng = Rng(seed, (settings.runs, ticket, int(self.writing)))
        if (saved := self.engine.sampler or settings.sampler) and not ticket:
            self.rng.resume(saved)
        _open[self.identity] = self

    def join(self, options: Options) -> None:
        """Another `open` in this process. Of two RAM budgets the smaller holds, which keeps both promises."""
        if not options.resume:
            raise AlreadyExists(f"{self.engine.files.path!r} already holds a store, and resume=False.", errno.EEXIST)
        if not options.readonly and (not self.writing or options.disk):
            opening.begin_writing(self.engine, options.disk)
            self.writing = True
        if options.ram:
            with self.engine.locked:
                self.engine.budget.lower(options.ram)

    def retain(self, handle: object) -> None:
        self._users += 1
        self.handles.add(handle)

    def release(self, flush: bool) -> None:
        """Closes the engine with its last handle."""
        if self.engine.session.in_use_by_this_thread():
            # A signal handler or a finalizer has cut into a call, which must finish first.
            threading.Thread(target=self.release, args=(flush,), name="stepwell-close").start()
            return durability.flush(self.engine) if flush else None
        with lock:
            self._users -= 1
            if _open.get(self.identity) is not self:
                return None
            try:
                if flush:
                    durability.flush(self.engine)
            finally:
                if not self._users:
                    del _open[self.identity]
                    opening.close_engine(self.engine)


def at_path(path: str) -> Shared | None:
    try:
        facts = os.stat(os.path.join(path, DATA))
    except OSError:
        return None
    return _open.get((facts.st_dev, facts.st_ino))


def temporary(uuid: bytes) -> Shared | None:
    return next((shared for shared in _open.values() if shared.engine.files.uuid == uuid), None)


def _before_fork() -> None:
    lock.acquire()
    for shared in _open.values():
        shared.rng.before_fork()
        shared.engine.session.before_fork()


def _after_fork() -> None:
    for identity, shared in list(_open.items()):
        shared.rng.after_fork()
        try:
            shared.engine.after_fork()
        except StepwellError:
            # With no descriptor to spare, the child can't become a user of its own.
            del _open[identity]
            with contextlib.suppress(StepwellError):
                shared.engine.close()
    lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=lock.release, after_in_child=_after_fork)
