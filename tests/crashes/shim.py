"""The Python side of `shim.c`, for a process that `apart` has started."""

import contextlib
import ctypes

_Hook = ctypes.CFUNCTYPE(ctypes.c_long, ctypes.c_char_p, ctypes.c_int, ctypes.c_long, ctypes.c_long)
_process = ctypes.PyDLL(None)


@contextlib.contextmanager
def hooked(hook):
    """Calls `hook(call, fd, offset, size)` before each call that changes a file.

    It returns None to let the call through, an errno to fail it, or minus the bytes that a write may take.
    """
    errors = []

    def guarded(call, *arguments):
        try:
            return hook(call.decode(), *arguments) or 0
        except BaseException as error:  # ctypes would only print it
            errors.append(error)
            return 0

    _process.set_hook(callback := _Hook(guarded))
    try:
        yield callback
    finally:
        _process.set_hook(None)
    if errors:
        raise errors[0]


def kill_after(seconds):
    assert _process.kill_after(ctypes.c_long(max(1, int(seconds * 1e9)))) == 0


def set_host(locks, own_cache=False):
    """Only processes with the same `locks` see each other's file locks. With -1, the filesystem has none."""
    _process.set_host(ctypes.c_long(locks), ctypes.c_int(own_cache))
