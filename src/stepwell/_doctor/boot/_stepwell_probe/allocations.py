"""Asks tracemalloc which lines' allocations stay."""

import _tracemalloc
import collections
import ctypes
from collections.abc import Callable
from time import monotonic
from typing import Any

from . import sites

_FRAMES = 24
_MAX_OVERHEAD = 4_000_000
_RAW_DOMAIN = 0
_api = ctypes.PyDLL(None)
_ours = False


def retained(seconds: float, wait: Callable[[float], None]) -> dict[str, float]:
    """Bytes a second for each site. What is live halfway is taken off, so that the batch in hand doesn't count."""
    if _tracemalloc.is_tracing():
        return {}
    try:
        _start()
        _wait_within_budget(seconds / 3, _MAX_OVERHEAD / 3, wait)
        began, before = monotonic(), _by_site()
        _wait_within_budget(seconds * 2 / 3, _MAX_OVERHEAD, wait)
        elapsed, after = monotonic() - began, _by_site()
    finally:
        stop()
    return {site: size / elapsed for site, size in (after - before).most_common(8)}


def stop() -> None:
    global _ours
    if _ours:
        _ours = False
        _tracemalloc.stop()


def _start() -> None:
    """Leaves the raw allocator unhooked.

    Its hook waits for the GIL, and before Python 3.12.9 a thread that is waiting there as tracing stops crashes.
    """
    global _ours
    raw = (ctypes.c_void_p * 5)()
    _api.PyMem_GetAllocator(_RAW_DOMAIN, raw)
    _ours = True
    _tracemalloc.start(_FRAMES)
    _api.PyMem_SetAllocator(_RAW_DOMAIN, raw)


def _wait_within_budget(seconds: float, overhead: float, wait: Callable[[float], None]) -> None:
    end = monotonic() + seconds
    while monotonic() < end and _tracemalloc.get_tracemalloc_memory() < overhead:
        wait(0.02)


def _by_site() -> collections.Counter[str]:
    stacks: collections.Counter[Any] = collections.Counter()
    for _, size, stack, *_ in _tracemalloc._get_traces():
        stacks[stack] += size
    sizes: collections.Counter[str] = collections.Counter()
    for stack, size in stacks.items():
        if site := sites.best(stack):
            sizes[site] += size
    return sizes
