"""One engine for each store in each process, however often it is opened, unpickled or forked."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import errno
import functools
import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from stepwell._engine import durability, opening
from stepwell._engine.engine import Engine
from stepwell._engine.files import DATA, Files
from stepwell._engine.opening import Options
from stepwell._errors import AlreadyExists, StepwellError
from stepwell._os.guards import Finally, holding
from stepwell._read.rng import Rng

# Held while a store is opened or closed, and so across a fork.
lock: Any = threading.RLock()
_open: dict[tuple[int, int], Shared] = {}


class Shared:
    """An open store, and its users. Each handle is one, under a token of its own."""

    engine: Engine

    def __init__(self, files: Files, options: Options) -> None:
        self.handles: weakref.WeakSet[Any] = weakref.WeakSet()
        self._users: set[object] = set()
        self._rngs: weakref.WeakSet[Rng] = weakref.WeakSet()
        self._rng: Rng | None = None
        opening.open_engine(files, options, self._adopt)

    @property
    def is_open(self) -> bool:
        """An interrupt can leave one listed whose opening was undone."""
        return _open.get(self.engine.identity) is self and bool(self.engine.files.fds)

    def join(self, path: str, options: Options) -> None:
        """Another `open` in this process. Of two RAM budgets the smaller holds, which keeps both promises."""
        engine = self.engine
        if not options.resume:
            raise AlreadyExists(f"{engine.files.path!r} already holds a store, and resume=False.", errno.EEXIST)
        if engine.files.readonly and not options.readonly:
            return self._reopen_for_writing(path, options)
        if options.disk and not options.readonly:
            opening.begin_writing(engine, options.disk)
        if options.ram:
            with engine.locked:
                engine.budget.lower(options.ram)

    def rng(self, seed: int | None, origin: tuple[int, ...] = ()) -> Rng:
        """The handles that have no seed of their own share the first one's stream.

        Args:
            origin: Tells an unpickled reader from all that had its number before it.
        """
        if self._rng and seed is None:
            return self._rng
        rng = Rng(seed, (*self._place, *origin))
        self._rngs.add(rng)
        if self._rng is None:
            self._rng = rng
            if self._saved_state and not origin:
                rng.resume(self._saved_state)
        return rng

    def retain(self, handle: object, user: object) -> None:
        self._users.add(user)
        self.handles.add(handle)

    def release(self, user: object, flush: bool) -> None:
        """Closes the engine with its last user. It can be called again, if it was interrupted."""
        if self.engine.session.in_use_by_this_thread() or lock._is_owned():
            # A signal handler has cut into a call, which must finish first.
            later(functools.partial(self.release, user, flush))
            return durability.flush(self.engine) if flush else None
        with holding(lock):
            self._users.discard(user)
            if self.is_open and not self._users:
                self.close()
            elif self.is_open and flush:
                durability.flush(self.engine)

    def release_collected(self, user: object) -> None:
        """Like `release`, for a finalizer: it doesn't flush, and never waits."""
        release = functools.partial(self.release, user, flush=False)
        if not (registry_is_free() and (not self.is_open or is_free(self.engine))):
            return later(release)
        with contextlib.suppress(StepwellError):
            release()

    def close(self) -> None:
        """Under the registry's lock."""
        with Finally(self._forget):
            opening.leave(self.engine)

    def before_fork(self) -> None:
        for rng in self._rngs:
            rng.before_fork()
        self.engine.session.before_fork()

    def after_fork(self) -> None:
        for rng in self._rngs:
            rng.after_fork()
        try:
            self.engine.after_fork()
        except StepwellError:
            # With no descriptor to spare, the child can't become a user of its own.
            with contextlib.suppress(StepwellError):
                self._forget()

    def _reopen_for_writing(self, path: str, options: Options) -> None:
        """A read-only engine can't become a writer. Its handles find the new one when they are next used."""
        reader = self.engine
        options = replace(options, ram=min(options.ram or reader.budget.ram, reader.budget.ram))
        with Finally(lambda: None if self.engine is reader else reader.close()):
            opening.open_engine(Files(path), options, self._adopt)

    def _adopt(self, engine: Engine, ticket: int) -> None:
        settings = engine.catalog.settings
        self._place = (settings.runs, ticket, int(not engine.files.readonly))
        self._saved_state = None if ticket else engine.sampler or settings.sampler
        engine.shared, self.engine = True, engine
        _open[engine.identity] = self

    def _forget(self) -> None:
        if _open.get(self.engine.identity) is self:
            del _open[self.engine.identity]
        self.engine.close()


def at_path(path: str) -> Shared | None:
    try:
        facts = os.stat(os.path.join(path, DATA))
    except OSError:
        return None
    shared = _open.get((facts.st_dev, facts.st_ino))
    return shared if shared and shared.is_open else None


def with_uuid(uuid: bytes) -> Shared | None:
    """An open store with that UUID, even if it has been moved."""
    return next((shared for shared in _all() if shared.engine.files.uuid == uuid), None)


def _all() -> list[Shared]:
    return [shared for shared in list(_open.values()) if shared.is_open]


def in_use_by_this_thread() -> bool:
    """Whether a finalizer or a signal handler has cut into a call that holds some store's lock."""
    return any(shared.engine.session.in_use_by_this_thread() for shared in _all())


# A finalizer can run in any thread, between any two bytecodes. So it waits for nothing: it does its job at once if
# these say that it can, and otherwise `later`.


def registry_is_free() -> bool:
    if lock._is_owned():
        return False
    with Finally(lock.release, functools.partial(lock.acquire, False)) as free:
        return free


def is_free(engine: Engine) -> bool:
    if engine.session.in_use_by_this_thread():
        return False
    try:
        with engine.session.locked_if_free() as free:
            return free
    except StepwellError:
        return True


def later(job: Callable[[], object]) -> None:
    """Runs the job on a new thread. If the process exits first, `_close_all` closes the stores."""

    def run() -> None:
        with contextlib.suppress(StepwellError):
            job()

    # `threading` would wait for the thread to start. An exiting interpreter starts none.
    with contextlib.suppress(RuntimeError):
        _thread.start_new_thread(run, ())


@atexit.register
def _close_all() -> None:
    with holding(lock), contextlib.ExitStack() as closing:
        for shared in _all():
            closing.callback(shared.close)


def _before_fork() -> None:
    lock.acquire()
    for shared in _all():
        shared.before_fork()


def _after_fork() -> None:
    for shared in _all():
        shared.after_fork()
    lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=lock.release, after_in_child=_after_fork)
