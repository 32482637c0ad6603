"""Pickling by value. `multiprocessing`'s pickler is never used: torch teaches it to send descriptors."""

import io
import sys
import weakref
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

# A class from a script or a notebook travels by value. It returns as a reference to the original, because
# cloudpickle would replace the original's methods with copies that see other globals.
_lent: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_borrowed: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any, to_trainer: bool) -> None:
        super().__init__(file)
        self._to_trainer = to_trainer

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Connection):
            # Its number would arrive, and close some other file when it is collected.
            raise TypeError("a Connection holds a descriptor")
        if is_tensor(value):
            return _reduce_tensor(value)
        return self._reduce_class(value) if isinstance(value, type) else super().reducer_override(value)

    def _reduce_class(self, cls: type) -> Any:
        if self._to_trainer and cls in _borrowed:
            return _original, (_borrowed[cls],)
        if self._to_trainer and getattr(sys.modules.get(cls.__module__), cls.__qualname__, None) is cls:
            return NotImplemented
        reduced = super().reducer_override(cls)
        if reduced is NotImplemented or self._to_trainer:
            return reduced
        _lent[id(cls)] = cls
        return (_borrow, (id(cls), *reduced[:2]), *reduced[2:])


def dumps(value: Any, *, to_trainer: bool) -> bytes:
    file = io.BytesIO()
    Pickler(file, to_trainer).dump(value)
    return file.getvalue()


def is_tensor(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("torch"), "Tensor", None)


def _reduce_tensor(tensor: Any) -> Any:
    """Torch's own pickle is slow, and takes along the whole storage of a view."""
    try:
        return _tensor, (tensor.detach().numpy(), tensor.requires_grad)
    except (TypeError, RuntimeError):
        return tensor.detach().clone().requires_grad_(tensor.requires_grad).__reduce_ex__(4)


def _tensor(array: Any, requires_grad: bool) -> Any:
    import torch

    return torch.from_numpy(array).requires_grad_(requires_grad)


def _borrow(token: int, make: Any, arguments: tuple[Any, ...]) -> type:
    cls: type = make(*arguments)
    _borrowed[cls] = token
    return cls


def _original(token: int) -> type:
    return _lent[token]
