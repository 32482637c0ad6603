"""The `info` guard: arrays cross at any size, and what else is too large or unpicklable becomes a description."""

import contextlib
import math
import pickle
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stepwell._collect.workers import pickling
from stepwell._errors import warn
from stepwell._os.sizes import show_size

Info = dict[Any, Any]

_NUMBERS = frozenset((int, float, bool, type(None), *(np.dtype(code).type for code in "?bhilqBHILQefd")))
# About what a tensor costs beyond its data, both in torch's pickle and in memory.
_TENSOR_OVERHEAD = 400
_MAX_WARNINGS = 20


@dataclass
class PickledInfo:
    """What an `info` still lacks when it arrives. Pickle keeps `holder` the same dict as in the `info`."""

    holder: Info
    key: Any
    env: int
    name: str
    kind: str
    data: bytes | None = None
    fault: str = ""


@dataclass
class Packer:
    """The worker's half. It copies at once, since an env may reuse its dict and arrays in `reset`."""

    limit: int
    pickles: list[PickledInfo] = field(default_factory=list)
    _measured: set[str] = field(default_factory=set)

    def pack(self, info: Info, env: int, path: str = "info", outer: tuple[int, ...] = ()) -> Info:
        packed = dict(info)
        for key, value in packed.items():
            if type(value) in _NUMBERS or (type(value) is str and 4 * len(value) <= self.limit):
                continue
            if type(value) is np.ndarray and not value.dtype.hasobject:
                packed[key] = value.copy()
            elif isinstance(value, dict) and id(value) not in outer:
                packed[key] = self.pack(value, env, f"{path}[{key!r}]", (*outer, id(value)))
            else:
                packed[key] = None
                self.pickles.append(PickledInfo(packed, key, env, f"{path}[{key!r}]", type(value).__name__))
                self._fill(self.pickles[-1], value)
        return packed

    def _fill(self, info: PickledInfo, value: Any) -> None:
        try:
            if isinstance(value, dict):
                info.fault = "that holds itself"
            elif _is_array(value) or _size(value, self.limit) <= self.limit:
                info.data = pickling.dumps(value, to_trainer=True)
            else:
                info.fault = f"{self._size_once(info.name, value)}over info_limit ({show_size(self.limit)})"
        except Exception as error:
            info.fault = f"that can't be pickled ({type(error).__name__}: {error!s:.100})"

    def _size_once(self, name: str, value: Any) -> str:
        """For the warning. Later steps stop at the limit, so that a growing value doesn't slow them."""
        if name in self._measured or len(self._measured) >= _MAX_WARNINGS:
            return ""
        self._measured.add(name)
        return f"of {show_size(_size(value, math.inf))}, "


class Unpacker:
    """The trainer's half. It warns once for each key."""

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def unpack(self, info: PickledInfo) -> None:
        if info.data is not None:
            try:
                info.holder[info.key] = pickle.loads(info.data)
                return
            except Exception as error:
                info.fault = f"that can't be unpickled ({type(error).__name__}: {error!s:.100})"
        info.holder[info.key] = f"<{info.kind} {info.fault}>"
        if info.name not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(info.name)
            warn(
                f"env {info.env}: {info.name} is a value of type {info.kind} {info.fault}. Such values arrive "
                "as a short description. Put only what you need in `info`: arrays and tensors cross at any size."
            )


def _is_array(value: Any) -> bool:
    return not value.dtype.hasobject if isinstance(value, np.ndarray) else hasattr(type(value), "__dlpack__")


class _Enough(BaseException):
    """Not an `Exception`, which a value's own pickling code might catch."""


class _Tally:
    def __init__(self, limit: float) -> None:
        self.size, self._limit = 0, limit

    def add(self, size: int) -> None:
        self.size += size
        if self.size > self._limit:
            raise _Enough

    def write(self, data: Any) -> None:
        self.add(memoryview(data).nbytes)


class _Measurer(pickling.Pickler):
    def __init__(self, tally: _Tally) -> None:
        super().__init__(tally, to_trainer=True)
        self._tally = tally

    def reducer_override(self, value: Any) -> Any:
        if not pickling.is_tensor(value):
            return super().reducer_override(value)
        self._tally.add(value.numel() * value.element_size() + _TENSOR_OVERHEAD)
        return int, ()


def _size(value: Any, limit: float) -> int:
    """The pickled size, or some size past `limit`."""
    tally = _Tally(limit)
    with contextlib.suppress(_Enough):
        _Measurer(tally).dump(value)
    return tally.size
