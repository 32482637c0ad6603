"""What a slice of a storage holds. Samplers take `storage[:]` to reach one column, so it must read nothing yet."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from stepwell._errors import BadIndex
from stepwell._schema import convert
from stepwell._schema.convert import Array
from stepwell._slots.ring import Ring
from stepwell.integrations.torchrl import _leaves, _steps

# The properties and methods that need no values.
_PROPERTIES = "shape ndim dtype device layout names requires_grad grad_fn is_cpu is_cuda is_meta is_nested is_sparse"
_METHODS = "__len__ dim ndimension size numel nelement element_size is_floating_point is_complex"
_METADATA = frozenset([*_PROPERTIES.split(), *_METHODS.split(), "nbytes"])


class Owner(Protocol):
    """What a view needs of its storage."""

    device: torch.device

    @property
    def _ring(self) -> Ring: ...
    def _bump_mutation_revision(self) -> None: ...


def pick(slots: range, index: Any) -> Array | None:
    """The slots at an integer index, or at an array of them. None for any other kind of index."""
    if isinstance(index, slice | str | tuple) or index is None or index is ...:
        return None
    at = convert.to_array(index)
    if at.dtype.kind not in "iu":
        return None
    at, count = at.astype(np.int64, copy=False), len(slots)
    if at.size and not -count <= at.min() <= at.max() < count:
        raise BadIndex(f"index {at.max() if at.max() >= count else at.min()} is out of bounds for {count} steps.")
    return np.asarray(slots.start + at % max(count, 1) * slots.step)


class View(torch.Tensor):
    """A tensor whose values are one field of some slots.

    Indexing reads only the rows that it names, and any other operation reads them all. Assignment and in-place
    operations write through. Results are plain tensors of their own, except for slices along the first axis.
    """

    _owner: Owner
    _leaf: _leaves.Form
    _slots: range

    @classmethod
    def of(cls, owner: Owner, leaf: _leaves.Form, slots: range) -> View:
        shape = (len(slots), *leaf["shape"])
        view: View = cls._make_wrapper_subclass(cls, shape, dtype=_leaves.dtype_of(leaf), device=owner.device)
        view._owner, view._leaf, view._slots = owner, leaf, slots
        return view

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name in _METADATA:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs or {})
        return _on_values(func, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return _on_values(func, args, kwargs or {})

    def __getitem__(self, index: Any) -> Any:
        first, *rest = index if isinstance(index, tuple) and index else (index,)
        if isinstance(first, slice) and not rest:
            return View.of(self._owner, self._leaf, self._slots[first])
        slots, index = self._narrow(first, rest)
        return self._read(slots)[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        first, *rest = index if isinstance(index, tuple) and index else (index,)
        slots, index = self._narrow(first, rest)
        values = self._read(slots)
        values[index] = value
        self._write(slots, values)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._read(_array(self._slots)).__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def _narrow(self, first: Any, rest: list[Any]) -> tuple[Array, tuple[Any, ...]]:
        """The slots that an index touches, and the index that picks the same from just those."""
        if isinstance(first, slice):
            return _array(self._slots[first]), (slice(None), *rest)
        if (picked := pick(self._slots, first)) is None:
            return _array(self._slots), (first, *rest)
        slots, places = np.unique(picked, return_inverse=True)
        return slots, (torch.from_numpy(places.reshape(picked.shape)) if picked.ndim else 0, *rest)

    def _read(self, slots: Array) -> torch.Tensor:
        name = self._leaf["field"]
        # An inference tensor wouldn't count its edits.
        with torch.inference_mode(False):
            return _leaves.to_tensor(self._leaf, self._owner._ring.read(slots, [name])[name], self._owner.device)  # noqa: SLF001

    def _write(self, slots: Array, values: torch.Tensor) -> None:
        _steps.edit(self._owner._ring, slots, {self._leaf["field"]: _leaves.to_array(self._leaf, values)})  # noqa: SLF001
        self._owner._bump_mutation_revision()


def _on_values(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Runs it on plain tensors, and writes back those that it changes."""
    read: list[tuple[View, torch.Tensor, int]] = []

    def values_of(view: View) -> torch.Tensor:
        values = view._read(_array(view._slots))  # noqa: SLF001
        read.append((view, values, values._version))
        return values

    args, kwargs = tree_map_only(View, values_of, (args, kwargs))
    result = func(*args, **kwargs)
    for view, values, version in read:
        if values._version != version:
            view._write(_array(view._slots), values)  # noqa: SLF001
            result = view if result is values else result
    return result


def _array(slots: range) -> Array:
    return np.arange(slots.start, slots.stop, slots.step)
