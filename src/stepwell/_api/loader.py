"""Draws batches ahead on a thread."""

from __future__ import annotations

import collections
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from stepwell._errors import UsageError
from stepwell._read.batch import Batch, mapped
from stepwell._schema import arguments

Item = TypeVar("Item")


class Loader(Generic[Item]):
    """An endless iterator over `draw()`, which it calls ahead on a thread; and a context manager that stops it.

    An error in `draw` surfaces at `next()`, in its turn. The call after that draws again.

    Args:
        draw: Such as `lambda: table.sample(256)`.
        prefetch: How many results are kept ready.
        device: Turns them into tensors on this torch device, through pinned memory for CUDA.
    """

    def __init__(self, draw: Callable[[], Item], *, prefetch: int = 2, device: Any = None) -> None:
        if not callable(draw):
            raise UsageError(f"expected a function such as `lambda: table.sample(256)`, got {type(draw).__name__}.")
        prefetch = arguments.whole(prefetch, "prefetch", 1)
        self._worker = _Worker(draw if device is None else _on_device(draw, device), prefetch)
        # The thread knows only the worker, so a loader that is dropped still stops it.
        self._stop = weakref.finalize(self, self._worker.stop)

    def __iter__(self) -> Loader[Item]:
        return self

    def __next__(self) -> Item:
        return self._worker.take()  # type: ignore[no-any-return]

    def __enter__(self) -> Loader[Item]:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Waits for the draw in progress, and ends the iteration."""
        self._stop()


class _Worker:
    def __init__(self, draw: Callable[[], Any], prefetch: int) -> None:
        self._draw, self._prefetch = draw, prefetch
        self._ready: collections.deque[tuple[Any, BaseException | None]] = collections.deque()
        self._changed = threading.Condition()
        self._stopped = self._paused = False
        self._pid = os.getpid()
        self._thread = threading.Thread(target=self._run, name="stepwell-loader", daemon=True)
        self._thread.start()

    def take(self) -> Any:
        if os.getpid() != self._pid:
            raise UsageError("a Loader's thread doesn't survive a fork. Make the Loader in the process that uses it.")
        with self._changed:
            if not self._ready:
                self._paused = False
                self._changed.notify_all()
            self._changed.wait_for(lambda: self._ready or self._stopped)
            item, error = (None, StopIteration()) if self._stopped else self._ready.popleft()
            self._changed.notify_all()
        if error:
            raise error
        return item

    def stop(self) -> None:
        if os.getpid() != self._pid:
            return
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        if threading.current_thread() is not self._thread:
            self._thread.join()
        self._ready.clear()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._stopped or not (self._paused or len(self._ready) >= self._prefetch)
                )
                if self._stopped:
                    return
            self._deliver()

    def _deliver(self) -> None:
        try:
            result: tuple[Any, BaseException | None] = (self._draw(), None)
        except BaseException as error:
            result = (None, error)
        with self._changed:
            self._ready.append(result)
            self._paused = result[1] is not None
            self._changed.notify_all()


def _on_device(draw: Callable[[], Any], name: Any) -> Callable[[], Any]:
    import torch

    try:
        device = torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise UsageError(f"device: torch can't use {name!r:.60}: {error}") from None

    def move(value: Any) -> Any:
        if isinstance(value, Batch):
            return mapped(value, move)
        if isinstance(value, dict):
            return {key: move(part) for key, part in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(move, value))
        if not isinstance(value, np.ndarray | torch.Tensor):
            return value
        tensor = torch.as_tensor(value)
        return (tensor.pin_memory() if device.type == "cuda" and tensor.is_cpu else tensor).to(device)

    return lambda: move(draw())
