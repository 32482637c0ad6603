"""Readings of this process that are cheap enough to take at every line."""

import ctypes
import os
import resource
from collections.abc import Callable

from . import devices

Gauge = Callable[[], int]

# PyDLL keeps the GIL, so that a reading doesn't hand the processor to another thread. Nor do these calls raise.
_libc = ctypes.PyDLL(None)
_PAGE = resource.getpagesize()


class _Heap(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t if hasattr(_libc, "mallinfo2") else ctypes.c_uint)
        for name in ("arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "used", "free", "top")
    )


_mallinfo = getattr(_libc, "mallinfo2", None) or getattr(_libc, "mallinfo", None)
if _mallinfo:
    _mallinfo.restype = _Heap


def heap() -> int:
    """The live bytes of glibc's allocator."""
    info = _mallinfo() if _mallinfo else _Heap()
    return int(info.used + info.hblkhd)


def heap_free() -> int:
    return int(_mallinfo().free) if _mallinfo else 0


def trim() -> int:
    """Has the allocator give back its free pages, and returns how many bytes those were."""
    before = resident()
    _libc.malloc_trim(0)
    return max(before - resident(), 0)


def _words(path: bytes, size: int = 1024) -> list[bytes]:
    buffer = ctypes.create_string_buffer(size)
    descriptor = _libc.open(path, os.O_RDONLY | os.O_CLOEXEC)
    if descriptor < 0:
        return []
    try:
        content = b""
        while (count := _libc.read(descriptor, buffer, size)) > 0:
            content += buffer.raw[:count]
        return content.split()
    finally:
        _libc.close(descriptor)


def _number(path: bytes, index: int) -> int:
    words = _words(path)
    return int(words[index]) if words else 0


def resident() -> int:
    return _number(b"/proc/self/statm", 1) * _PAGE


def size() -> int:
    return _number(b"/proc/self/statm", 0) * _PAGE


def faults(who: int = 1) -> int:
    """The pages that this thread (RUSAGE_THREAD) has touched for the first time."""
    return resource.getrusage(who).ru_minflt


def descriptors() -> int:
    # Since Linux 6.2 the folder's size is the count.
    try:
        return os.stat("/proc/self/fd").st_size or len(os.listdir("/proc/self/fd"))
    except OSError as error:
        if error.errno is None:  # It came from one of the job's signal handlers.
            raise
        return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


BY_TOPIC: dict[str, dict[str, Gauge]] = {
    "memory": {"heap": heap, "resident": resident, "size": size, "faults": faults},
    "gpu": {"gpu": devices.live},
    "copying": {"faults": faults},
    "descriptors": {"descriptors": descriptors},
    "mappings": {"size": size},
    # `num_threads` is counted from the end, since the process's name before it may hold spaces.
    "threads": {"threads": lambda: _number(b"/proc/self/stat", -33)},
    "processes": {"processes": lambda: len(_words(b"/proc/thread-self/children", 4096))},
    # `wchar`, the bytes that this thread has written.
    "disk": {"disk": lambda: _number(b"/proc/thread-self/io", 3)},
}
