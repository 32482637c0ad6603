"""What a slice of a storage holds. Samplers take `storage[:]` to reach one column, so it must read nothing yet."""

from __future__ import annotations

from typing import Any, Protocol

import torch
from torch.utils._pytree import tree_map_only

from stepwell._schema.convert import Array
from stepwell._slots.ring import Ring
from stepwell.integrations.torchrl import _leaves, _steps
from stepwell.integrations.torchrl._grid import Grid, as_tuple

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


class View(torch.Tensor):
    """A tensor whose values are one field of some slots.

    Indexing reads only the steps that it names, and any other operation reads them all. Assignment and in-place
    operations write through. Results are plain tensors of their own, except for slices and transposes of the
    storage's axes.
    """

    _owner: Owner
    _leaf: _leaves.Form
    _grid: Grid

    @classmethod
    def of(cls, owner: Owner, leaf: _leaves.Form, grid: Grid) -> View:
        shape = (*grid.shape, *leaf["shape"])
        view: View = cls._make_wrapper_subclass(cls, shape, dtype=_leaves.dtype_of(leaf), device=owner.device)
        view._owner, view._leaf, view._grid = owner, leaf, grid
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
        if (part := self._grid.sliced(as_tuple(index))) is not None:
            return View.of(self._owner, self._leaf, part)
        slots, index = self._grid.narrowed(as_tuple(index))
        return self._read(slots)[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        slots, index = self._grid.narrowed(as_tuple(index))
        values = self._read(slots)
        values[index] = value
        self._write(slots, values)

    def transpose(self, dim0: Any, dim1: Any) -> torch.Tensor:
        """A buffer with `ndim=2` transposes all that is indexed, also on the way to an assignment."""
        if not {dim0, dim1} <= set(range(len(self._grid.axes))):
            return super().transpose(dim0, dim1)
        return View.of(self._owner, self._leaf, self._grid.transposed(dim0, dim1))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._read(self._grid.slots()).__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def _read(self, slots: Array) -> torch.Tensor:
        name = self._leaf["field"]
        # An inference tensor wouldn't count its edits.
        with torch.inference_mode(False):
            return _leaves.to_tensor(self._leaf, self._owner._ring.read(slots, [name])[name], self._owner.device)  # noqa: SLF001

    def _write(self, slots: Array, values: torch.Tensor) -> None:
        column = _leaves.to_array(self._leaf, values.reshape(slots.size, *self._leaf["shape"]))
        _steps.edit(self._owner._ring, slots.reshape(-1), {self._leaf["field"]: column})  # noqa: SLF001
        self._owner._bump_mutation_revision()


def _on_values(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Runs it on plain tensors, and writes back those that it changes."""
    read: list[tuple[View, torch.Tensor, int]] = []

    def values_of(view: View) -> torch.Tensor:
        values = view._read(view._grid.slots())  # noqa: SLF001
        read.append((view, values, values._version))
        return values

    args, kwargs = tree_map_only(View, values_of, (args, kwargs))
    result = func(*args, **kwargs)
    for view, values, version in read:
        if values._version != version:
            view._write(view._grid.slots(), values)  # noqa: SLF001
            result = view if result is values else result
    return result
