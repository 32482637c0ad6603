"""The doctor's probe, which lives inside each Python process of the job.

Until it is asked, it is one sleeping thread that `threading` doesn't know of: no descriptor, no signal handler, no
tracing. The doctor asks with the file PID.ask, and the probe answers with PID.told.
The folder PID.importing tells of warm-up, and PID.gpu gives the frameworks' own counts of GPU memory.
As the process ends, it may write PID.exit and PID.last.
"""

import _signal  # type: ignore[import-not-found]
import atexit
import os
import sys
from _thread import RLock, allocate_lock, get_native_id, start_new_thread
from time import monotonic, sleep

from . import devices

_POLL, _MANY_MODULES = 0.25, 10
_GPU_SECONDS = 1.0
_SECONDS_TO_END = 2.0
_folder = ""
_examined = 0
_gpu_due = 0.0
# Held while the probe imports: a child forked in the middle of an import would inherit that module's lock.
_loading = RLock()
# The thread sleeps on this lock, and ends when it is released.
_asleep = allocate_lock()
# The thread's id. It is None until the thread begins to run, and 0 if there is no thread.
_thread_id: int | None = 0


def start(folder: str) -> None:
    global _folder
    _folder = folder
    if sys.version_info >= (3, 12):
        import warnings

        # Python would count the probe's thread, and warn a job that has no other.
        warnings.filterwarnings("ignore", r"This process \(pid=\d+\) is multi-threaded", DeprecationWarning)
    # These run last to first.
    atexit.register(_end_thread)
    atexit.register(_at_exit)
    os.register_at_fork(before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_in_child)
    _start_thread()


def tell(suffix: str, facts: object) -> None:
    """Writes a Python literal, which needs no import."""
    path = f"{_folder}/{os.getpid()}.{suffix}"
    with open(f"{path}.part", "wb") as file:
        file.write(ascii(facts).encode())
    os.replace(f"{path}.part", path)


def is_asked() -> bool:
    """Also keeps the GPU's counts coming, since every wait of the probe asks this."""
    _tell_gpu()
    return os.access(f"{_folder}/{os.getpid()}.ask", os.F_OK)


def _start_thread() -> None:
    global _asleep, _thread_id
    _asleep, _thread_id = allocate_lock(), None
    _asleep.acquire()
    # The thread inherits this mask, so that the job's signals never land on it.
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    try:
        start_new_thread(_listen, (f"{_folder}/{os.getpid()}.ask",))
    except (RuntimeError, MemoryError):
        _thread_id = 0
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


def _end_thread() -> None:
    """Waits until the thread is gone.

    Python ends a thread that wakes during its teardown with `pthread_exit`. For that glibc loads a library, and aborts
    the process if it has no descriptor or memory to do so.
    """
    try:
        if _asleep.locked():
            _asleep.release()
        deadline = monotonic() + _SECONDS_TO_END
        while _has_thread() and monotonic() < deadline:
            _cancel()
            sleep(0.001)
    except Exception:
        pass


def _has_thread() -> bool:
    return _thread_id is None or os.access(f"/proc/self/task/{_thread_id}", os.F_OK)


def _listen(question: str, exists=os.access) -> None:  # type: ignore[no-untyped-def]
    global _thread_id
    _thread_id = get_native_id()
    hooked, modules = False, len(sys.modules)
    try:
        while exists(_folder, os.F_OK) and not _asleep.acquire(timeout=_POLL):
            hooked = hooked or _hook_worker()
            if len(sys.modules) >= modules + _MANY_MODULES:
                modules = len(sys.modules)
                _note_imports()
            if is_asked():
                modules -= len(sys.modules)
                _answer(question)
                modules += len(sys.modules)
    except BaseException:
        pass


def _tell_gpu() -> None:
    """Unasked, since a leak inside an allocator's pool doesn't show from outside."""
    global _gpu_due
    if monotonic() >= _gpu_due:
        _gpu_due = monotonic() + _GPU_SECONDS
        # JAX takes a lock to answer, which a child that was forked meanwhile would inherit.
        with _loading:
            usages = devices.usages()
        if usages:
            try:  # noqa: SIM105 (contextlib may not be loaded)
                tell("gpu", {"totals": [sum(column) for column in zip(*usages, strict=True)]})
            except OSError:
                pass


def _note_imports() -> None:
    """A folder, since making one takes no descriptor."""
    try:  # noqa: SIM105 (contextlib may not be loaded)
        os.mkdir(f"{_folder}/{os.getpid()}.importing")
    except OSError:
        pass


def _answer(question: str) -> None:
    global _examined
    _examined = os.getpid()
    try:
        with open(question) as file:
            words = file.read().split()
        os.unlink(question)
        with _loading:
            from . import burst
        burst.run(words)
    except (OSError, MemoryError):
        # The process may have run out of the very thing that leaks.
        sleep(1)


def _hook_worker() -> bool:
    """A worker of `multiprocessing` skips `atexit`, but runs its finalizers while its exception is in flight."""
    util = sys.modules.get("multiprocessing.util")
    if getattr(sys.modules.get("multiprocessing.process"), "_parent_process", None) is None or util is None:
        return False
    util.Finalize(None, _at_exit, exitpriority=1 << 30)
    return True


def _cancel() -> None:
    if cancel := getattr(sys.modules.get(f"{__name__}.burst"), "cancel", None):
        cancel()


def _in_child() -> None:
    _loading._at_fork_reinit()  # type: ignore[attr-defined]
    _cancel()
    _start_thread()


def _at_exit() -> None:
    try:
        _cancel()
        error = sys.exc_info()[1] or getattr(sys, "last_value", None)
        if isinstance(error, Exception):
            # The thread might take the one descriptor that the last words need.
            _end_thread()
            _free_a_descriptor()
            from . import last_words

            last_words.say(error)
        # Taking a large process down is slow enough to look as if its growth had stopped.
        if _examined == os.getpid():
            tell("exit", {"exiting": True})
    except Exception:
        pass


def _free_a_descriptor() -> None:
    """A process that is dying for want of descriptors can do without its input."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError:
        os.close(0)
