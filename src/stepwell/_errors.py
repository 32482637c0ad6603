"""The errors, and the one way that Stepwell warns."""

import contextlib
import errno
import os
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import NamedTuple

from stepwell import _native

USE_A_NEW_TABLE = "Use a new table, such as `store.copy_table` makes"
# No store's path begins like this, since those are absolute.
_TEMPORARY_MARK = b"temporary:"


class StepwellError(Exception):
    """The base of every error that Stepwell raises.

    Each error is also a `ValueError`, a `KeyError`, an `OSError` or another of Python's own, where one fits.

    Examples:
        >>> import stepwell
        >>> try:
        ...     stepwell.open().tables["replay"]
        ... except stepwell.StepwellError as error:
        ...     isinstance(error, KeyError)
        True
    """


class FieldError(StepwellError, ValueError):
    """A step, an update or a declaration doesn't fit the table's fields, or a call names an unknown field.

    It is also a `ValueError`.

    Examples:
        >>> import stepwell
        >>> table = stepwell.open().table("replay")
        >>> id = table.add({"obs": 10, "reward": 1})
        >>> table.add({"obs": 11})
        Traceback (most recent call last):
        stepwell.FieldError: table 'replay': the step lacks 'reward'. Every step must have exactly 'obs', 'reward'.
    """


class NotEnoughData(StepwellError, ValueError):
    """There is nothing to draw: a table or view is empty, or none of its steps qualifies yet.

    It is also a `ValueError`.

    Examples:
        >>> import stepwell
        >>> stepwell.open().table("replay").sample(32)
        Traceback (most recent call last):
        stepwell.NotEnoughData: table 'replay' is empty. Add steps before sampling.
    """


class FileError(StepwellError, OSError):
    """The operating system refused something, or a path isn't what it must be."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.errno = code

    def __reduce__(self) -> tuple[type, tuple[str, int | None]]:
        return type(self), (str(self), self.errno)


class StoreFull(FileError):
    """The disk budget is used up and nothing may be evicted, or the disk itself is full.

    It is also an `OSError`. The steps that were stored before stay readable, and the same handle works again once there
    is room.

    Args:
        message: What ran out, and what to do about it.
        code: The error's `errno`.

    Examples:
        >>> import numpy as np, stepwell
        >>> table = stepwell.open(disk="1MB").table("replay")  # with no capacity, it is never evicted from
        >>> try:
        ...     ids = table.extend({"noise": np.random.default_rng(0).random((1000, 1000))})
        ... except stepwell.StoreFull:
        ...     len(table)
        0
    """

    _is_over_budget = False  # whether a tape couldn't grow within `disk`

    def __init__(self, message: str, code: int | None = errno.ENOSPC) -> None:
        super().__init__(message, code)


class Damaged(FileError):
    """Stored bytes aren't the ones that were written."""


class AlreadyExists(FileError, FileExistsError):
    pass


class NotFound(FileError, FileNotFoundError):
    pass


class UsageError(StepwellError, ValueError):
    """A bad argument, or a call that the store's state doesn't allow."""


class Gone(UsageError):
    """The store was closed, or the table dropped. A handle that finds a successor goes on with that."""


class NotSharded(StepwellError, AttributeError):
    """A sharded table lacks that call."""


class NotOnView(StepwellError, AttributeError):
    """A view lacks that call, and its table has it."""


class Timeout(StepwellError, TimeoutError):
    pass


class BadIndex(StepwellError, IndexError):
    pass


class Missing(StepwellError, KeyError):
    """No such id or table."""

    def __str__(self) -> str:
        return str(self.args[0])


class Location(NamedTuple):
    """Where a store lies. As text, it is how errors name the store."""

    path: str  # for a temporary store, the folder of its nameless files
    temporary: bool

    def __str__(self) -> str:
        return f"the temporary store in {self.path!r}" if self.temporary else f"store {self.path!r}"

    @property
    def advice_if_full(self) -> str:
        """A sentence to append to an error, or nothing for a store whose user has chosen its path."""
        return " To put the store on another disk, give it a path, or set TMPDIR." if self.temporary else ""

    def to_bytes(self) -> bytes:
        """For the native module, which hands them back with each failure."""
        return (_TEMPORARY_MARK if self.temporary else b"") + os.fsencode(self.path)

    @classmethod
    def from_bytes(cls, raw: bytes) -> "Location":
        return cls(os.fsdecode(raw.removeprefix(_TEMPORARY_MARK)), raw.startswith(_TEMPORARY_MARK))


# For the read-only stores that are open, by path: tells whether a writer on another host has changed one.
changed_elsewhere: dict[str, Callable[[], bool]] = {}


def damaged(path: str, what: str) -> FileError:
    if (has_changed := changed_elsewhere.get(path)) and has_changed():
        return written_elsewhere(path)
    return Damaged(f"store {path!r} is damaged: {what}. `stepwell check --repair` keeps what is sound.", errno.EIO)


def written_elsewhere(path: str) -> FileError:
    return FileError(
        f"store {path!r} is being written on another host, and has changed while it was read here. "
        "Open it again, read it on that host, or read a snapshot of it.",
        errno.EBUSY,
    )


def taken_over(path: str) -> FileError:
    return FileError(
        f"store {path!r} has been opened for writing on another host, so this process may no longer use it. What it "
        "had flushed is in the store. One host at a time can write: give each job a store of its own.",
        errno.EBUSY,
    )


def beyond_repair(path: str, what: str) -> Damaged:
    return Damaged(f"store {path!r} is damaged beyond repair: {what}.", errno.EIO)


def from_os(code: int | None, action: str, target: str | Location) -> FileError:
    """`target` is the path or the store that the action was for."""
    if isinstance(target, Location):
        path, name, advice = target.path, str(target), target.advice_if_full
    else:
        path, name, advice = target, repr(target), ""
    failure = f"can't {action} {name}: {os.strerror(code) if code else 'unknown error'}."
    if code not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return FileError(failure, code)
    sizes = ""
    with contextlib.suppress(OSError):
        space = shutil.disk_usage(path)
        sizes = f" Its filesystem has {space.free:,} of {space.total:,} bytes free."
    return StoreFull(f"{failure}{sizes} Make room and try again.{advice}", code)


@contextlib.contextmanager
def os_errors(action: str, target: str | Location) -> Iterator[None]:
    """Turns the system's errors into ours."""
    try:
        yield
    except OSError as error:
        if isinstance(error, StepwellError):
            raise
        raise from_os(error.errno, action, target) from error


def closed(store: Location) -> UsageError:
    if store.temporary:
        return Gone(f"{store} is closed. To keep a store and open it again, give it a path.")
    return Gone(f"{store} is closed. Open it again with stepwell.open.")


def from_native(kind: str, number: int, what: str, raw_location: bytes, table: str) -> StepwellError:
    """Words a `Failure` of the native module."""
    store = Location.from_bytes(raw_location)
    path = store.path
    match kind:
        case "io":
            return from_os(number, what, store)
        case "damage":
            return damaged(path, f"in table {table!r}{f', at step {number}' if number >= 0 else ''}, {what}")
        case "damaged message":
            return Damaged(f"frames were damaged on their way between two processes: {what}.", errno.EIO)
        case "missing" if number == -1:
            return Missing(f"table {table!r} has no step -1, which marks padding. Leave it out, as in `ids[ids >= 0]`.")
        case "missing":
            return Missing(f"table {table!r} has no step {number}: it was evicted or never added. See `table.ids`.")
        case "deleted":
            return Missing(f"table {table!r} has no step {number}: its episode was deleted.")
        case "closed":
            return closed(store)
        case "dropped":
            return Gone(f"table {table!r} was dropped from {store}.")
        case "repeat":
            return UsageError(f"table {table!r}: row {number} repeats a stream. Use `extend` for steps of one stream.")
        case "streams":
            return UsageError(
                f"table {table!r}: `ram` has no room for more than its {number:,} open streams. Raise `ram`, "
                "or use str or tuple keys, which are forgotten when their episodes end."
            )
        case "nested":
            return UsageError(
                f"{store} was called from a signal handler or a finalizer, in the middle of a change. "
                "Only `flush` and `close` work there: set a flag, and make the call from your loop."
            )
        case "taken over":
            return taken_over(path)
        case "overlay":
            return UsageError(
                f"{store} is read-only here, and `ram` has no room to finish what its writer left undone. "
                "Raise `ram`, or open the store once for writing."
            )
        case "no locks":
            return FileError(
                f"can't lock {path!r}: its filesystem has no file locks ({os.strerror(number)}). Put the store on the "
                "node's own disk, or have Lustre mounted with `flock` or `localflock`, or NFS with `local_lock=all`.",
                number,
            )
    return StepwellError(f"{store}: unexpected {kind} failure.")


def warn(message: str) -> None:
    """Warns at the line that called into Stepwell."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "stepwell":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


_native.set_error_factory(from_native)
