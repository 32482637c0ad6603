"""Context managers that clean up wherever a KeyboardInterrupt falls.

A `finally` block, a `@contextmanager` and an `ExitStack` can each be interrupted before they have cleaned up. These are
native, and each must be made in its own `with` statement.
"""

import threading

from stepwell._native import Finally as Finally


def holding(lock: "threading.RLock") -> Finally:
    return Finally(lock.release, lock.acquire)
