"""What the writing calls return, before a shard has given out the ids."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from stepwell._schema.convert import Array
from stepwell.integrations.ray._pending import Acknowledgement


class Ids(NDArrayOperatorsMixin):
    """The ids of steps on their way. Any use, as an int or an array, waits until the steps are acknowledged."""

    def __init__(self, shape: tuple[int, ...], wait: Callable[[list[Acknowledgement]], None]) -> None:
        self._shape, self._wait = shape, wait
        # Rows of the call, their write's acknowledgement, and where in the write they begin.
        self._pieces: list[tuple[Any, Acknowledgement, int]] = []

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        self._wait([ack for _, ack, _ in self._pieces])
        ids = np.full(self._shape or 1, -1, np.int64)
        for rows, ack, start in self._pieces:
            ids[rows] = ack.ids[start : start + len(rows)]  # type: ignore[index]
        return ids.reshape(self._shape).astype(dtype or np.int64)

    def __array_ufunc__(self, ufunc: Any, method: str, /, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(out, Ids) for out in options.get("out", ())):
            return NotImplemented
        return getattr(ufunc, method)(*(np.asarray(x) if isinstance(x, Ids) else x for x in inputs), **options)

    def __index__(self) -> int:
        return self.__array__().__index__()

    def __format__(self, spec: str) -> str:
        return format(self.__array__(), spec)

    def __bool__(self) -> bool:
        return bool(self.__array__())

    def __hash__(self) -> int:
        return hash(self.__index__())

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self._shape))

    def __iter__(self) -> Iterator[Any]:
        return iter(self.__array__())

    def __getitem__(self, index: Any) -> Any:
        return self.__array__()[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self.__array__(), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return (np.array, (self.__array__(),)) if self._shape else (int, (self.__index__(),))

    def __repr__(self) -> str:
        waiting = any(ack.ids is None for _, ack, _ in self._pieces)
        return "<ids of steps on their way>" if waiting else str(self.__array__())


def add_piece(ids: Ids, piece: tuple[Any, Acknowledgement, int]) -> None:
    ids._pieces.append(piece)  # noqa: SLF001
