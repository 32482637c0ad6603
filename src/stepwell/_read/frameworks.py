"""Has torch and JAX treat a batch's attributes as they treat its fields. It imports neither before the user has."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

ATTRIBUTES = ("ids", "source", "episode", "t", "weights", "discount", "mask", "is_first", "is_last", "is_pad")
COLLATE_MODULE = "torch.utils.data._utils.collate"
_modules_seen = 0


def register(batch_type: type) -> None:
    """With each framework that has been imported since the last call."""
    global _modules_seen
    if (count := len(sys.modules)) == _modules_seen:
        return
    is_settled = True
    for name, register_with in list(_waiting.items()):
        if getattr(getattr(module := sys.modules.get(name), "__spec__", None), "_initializing", False):
            is_settled = False
        elif module:
            # Another thread may have done it meanwhile.
            with contextlib.suppress(ValueError):
                register_with(module, batch_type)
            _waiting.pop(name, None)
    if is_settled:
        _modules_seen = count


def stack_attributes(stacked: Any, rows: Sequence[Any]) -> None:
    """Gives a batch that torch has collated those attributes that all of its rows have."""
    collate = sys.modules[COLLATE_MODULE].default_collate
    for name in ATTRIBUTES:
        values = [getattr(row, name, None) for row in rows]
        setattr(stacked, name, None if any(value is None for value in values) else collate(values))
    # No table drew a batch whose rows come from several, or have their anchors in different places.
    kinds = {(getattr(row, "_origin", None), getattr(row, "_burn_in", 0)) for row in rows}
    origin, burn_in = kinds.pop() if len(kinds) == 1 else ((), 0)
    vars(stacked).update(_origin=origin, _burn_in=burn_in)


def _make(batch_type: type, fields: Any, attributes: Iterable[tuple[str, Any]], burn_in: int) -> Any:
    batch = batch_type(fields)
    vars(batch).update(attributes, _burn_in=burn_in)
    return batch


def _register_collate(module: Any, batch_type: type) -> None:
    def collate(rows: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
        stacked = batch_type(module.collate([dict(row) for row in rows], collate_fn_map=collate_fn_map))
        stack_attributes(stacked, rows)
        return stacked

    module.default_collate_fn_map.setdefault(batch_type, collate)


def _register_torch_pytree(module: Any, batch_type: type) -> None:
    def flatten(batch: Any) -> tuple[list[Any], Any]:
        # To torch, None is a leaf.
        present = tuple(name for name in ATTRIBUTES if getattr(batch, name) is not None)
        return [dict(batch), *(getattr(batch, name) for name in present)], (present, batch._burn_in)  # noqa: SLF001

    def flatten_with_keys(batch: Any) -> tuple[list[Any], Any]:
        children, context = flatten(batch)
        return list(zip(map(module.GetAttrKey, ("fields", *context[0])), children, strict=True)), context

    def unflatten(children: Iterable[Any], context: Any) -> Any:
        fields, *values = children
        return _make(batch_type, fields, zip(context[0], values, strict=True), context[1])

    module.register_pytree_node(batch_type, flatten, unflatten, flatten_with_keys_fn=flatten_with_keys)


def _register_jax_pytree(jax: Any, batch_type: type) -> None:
    def flatten(batch: Any) -> tuple[tuple[Any, ...], int]:
        values = (getattr(batch, name) for name in ATTRIBUTES)
        return (dict(batch), *(WideIds.if_needed(value) for value in values)), batch._burn_in  # noqa: SLF001

    def unflatten(burn_in: int, children: tuple[Any, ...]) -> Any:
        values = (value.joined_if_known() if isinstance(value, WideIds) else value for value in children[1:])
        return _make(batch_type, children[0], zip(ATTRIBUTES, values, strict=True), burn_in)

    jax.tree_util.register_pytree_node(WideIds, lambda ids: (ids.halves, None), lambda _, halves: WideIds(*halves))
    jax.tree_util.register_pytree_node(batch_type, flatten, unflatten)


class WideIds:
    """Ids past 2**31 on their way through JAX, whose integers have 32 bits. Inside `jit` they can only be passed on."""

    def __init__(self, high: Any, low: Any) -> None:
        self.halves = high, low

    def __repr__(self) -> str:
        return "<ids past 2**31: turn on jax_enable_x64 to compute with them under a JAX transformation>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        high, low = (np.asarray(half, np.int64) for half in self.halves)
        return np.asarray(high * 2**31 + low, dtype)

    @classmethod
    def if_needed(cls, value: Any) -> Any:
        is_int64 = isinstance(value, np.ndarray | np.generic) and value.dtype == np.int64
        is_wide = is_int64 and np.max(value, initial=0) >= 2**31
        if not is_wide or sys.modules["jax"].config.jax_enable_x64:
            return value
        return cls(*(np.asarray(half, np.int32) for half in np.divmod(value, 2**31)))

    def joined_if_known(self) -> Any:
        jax, high = sys.modules["jax"], self.halves[0]
        is_known = isinstance(high, np.ndarray | np.generic | jax.Array) and not isinstance(high, jax.core.Tracer)
        return np.asarray(self) if is_known else self


_waiting: dict[str, Callable[[Any, type], None]] = {
    COLLATE_MODULE: _register_collate,
    "torch.utils._pytree": _register_torch_pytree,
    "jax": _register_jax_pytree,
}
