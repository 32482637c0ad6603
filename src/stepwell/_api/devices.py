"""Moves what a loader has drawn to a torch device."""

import contextlib
import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stepwell._errors import UsageError
from stepwell._read.batch import Batch, mapped, meet_frameworks
from stepwell._schema import bfloat16

_CAPTURE_MODE_THREAD_LOCAL = 1


class Mover:
    """`send` runs on the loader's thread, and `receive` on the consumer's. This one leaves values as they are."""

    def start(self) -> None:
        """On the loader's thread, before its first draw."""

    def send(self, value: Any) -> Any:
        return value

    def receive(self, sent: Any) -> Any:
        return sent


def mover_to(name: Any) -> Mover:
    if name is None:
        return Mover()
    import torch

    meet_frameworks()
    try:
        device = torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise UsageError(f"device: torch can't use {name!r:.60}: {error}") from None
    return _CudaMover(device) if device.type == "cuda" else _TorchMover(device)


class _TorchMover(Mover):
    def __init__(self, device: Any) -> None:
        self._device = device

    def send(self, value: Any) -> Any:
        return _map_tensors(value, lambda tensor: tensor.to(self._device))


class _InFlight(NamedTuple):
    value: Any
    tensors: list[Any]
    copied: Any  # an event


class _CudaMover(Mover):
    """Copies on a stream of its own. The consumer's current stream waits for the copy, and no thread does."""

    def __init__(self, device: Any) -> None:
        import torch

        self._cuda: Any = torch.cuda
        self._device = device
        # Streams come from a pool for each priority, and graphs are captured on one of the ordinary priority.
        self._stream = self._cuda.Stream(device, priority=-1)

    def start(self) -> None:
        """By default, an allocation in any thread breaks a graph that another thread is capturing."""
        with contextlib.suppress(OSError):  # ROCm has no such library
            mode = ctypes.c_int(_CAPTURE_MODE_THREAD_LOCAL)
            ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))

    def send(self, value: Any) -> _InFlight:
        tensors = []

        def copy(tensor: Any) -> Any:
            if tensor.is_cuda:
                # The draw has made it, on this thread's own stream.
                self._stream.wait_stream(self._cuda.current_stream(tensor.device))
            with self._cuda.stream(self._stream):
                tensors.append((tensor.pin_memory() if tensor.is_cpu else tensor).to(self._device, non_blocking=True))
            return tensors[-1]

        moved = _map_tensors(value, copy)
        return _InFlight(moved, tensors, self._stream.record_event())

    def receive(self, sent: _InFlight) -> Any:
        stream = self._cuda.current_stream(self._device)
        stream.wait_event(sent.copied)
        for tensor in sent.tensors:
            # Or its memory could go to a later copy while this stream still reads it.
            tensor.record_stream(stream)
        return sent.value


def _map_tensors(value: Any, change: Callable[[Any], Any]) -> Any:
    """Arrays become tensors first."""
    import torch

    if isinstance(value, Batch):
        return mapped(value, lambda part: _map_tensors(part, change))
    if isinstance(value, dict):
        return {key: _map_tensors(part, change) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_tensors(part, change) for part in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):  # a named tuple
        return value._make(_map_tensors(part, change) for part in value)
    return change(bfloat16.to_torch(value)) if isinstance(value, np.ndarray | torch.Tensor) else value
