"""What reading returns."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from stepwell._errors import FieldError, UsageError
from stepwell._read.frameworks import ATTRIBUTES, COLLATE_MODULE, register, stack_attributes
from stepwell._schema import bfloat16

_CONVERTED = ("episode", "t", "weights", "discount", "mask", "is_first", "is_last", "is_pad")


class Batch(dict[str, Any]):
    """A dict of the fields, nested as they were added. `batch["a/b"]` is `batch["a"]["b"]`.

    An attribute that doesn't apply to the call that made the batch is None.

    Attributes:
        ids, episode, t: Each step's id, its episode's id and its place in that episode; -1 in padding.
        weights: `[B]` importance weights, the largest scaled to 1; ones when uniform.
        discount: For transitions, `gamma ** k` for the k steps taken, and 0 after `terminated`.
        mask, is_first, is_last: For sequences, a real step; the first and the last of an episode.
        is_pad: With `offsets`, a `[B, len(offsets)]` mask for each of their names, true where the nearest step repeats.
        source: Each row's table, as an index into its mixture.
    """

    ids: Any = None
    episode: Any = None
    t: Any = None
    weights: Any = None
    discount: Any = None
    mask: Any = None
    is_first: Any = None
    is_last: Any = None
    is_pad: Any = None
    source: Any = None
    _burn_in: int = 0
    _origin: tuple[int, ...] | None = None  # the uids of the tables that it was drawn from, if known

    def __missing__(self, name: str) -> Any:
        if not isinstance(name, str) or "/" not in name:
            raise KeyError(name)
        value: Any = self
        for part in name.split("/"):
            if not isinstance(value, dict) or part not in value:
                raise KeyError(name)
            value = value[part]
        return value

    def __contains__(self, name: object) -> bool:
        return dict.__contains__(self, name) or self.get(name, self) is not self

    def get(self, name: Any, default: Any = None, /) -> Any:
        try:
            return self[name]
        except KeyError:
            return default

    def copy(self) -> Batch:
        made = type(self)(self)
        vars(made).update(vars(self))
        return made

    def __copy__(self) -> Batch:
        made = self.copy()
        # Where torch was imported after the last read, its collate function takes a batch for a plain mapping, and
        # fills a copy of the first.
        caller = sys._getframe(1).f_back
        if caller and caller.f_globals.get("__name__") == COLLATE_MODULE and caller.f_code.co_name == "collate":
            stack_attributes(made, caller.f_locals["batch"])
        meet_frameworks()
        return made

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        meet_frameworks()

    def torch(self, device: Any = None) -> Batch:
        """The batch as tensors, which on the CPU share its memory. `ids`, `source` and text stay as they are."""
        import torch  # noqa: F401

        meet_frameworks()
        return mapped(self, lambda array: bfloat16.to_torch(array, device))

    def jax(self) -> Batch:
        """The batch as JAX arrays, in a registered pytree. `ids`, `source` and text stay as they are."""
        import jax  # noqa: F401

        meet_frameworks()
        return mapped(self, _to_jax)


meet_frameworks = functools.partial(register, Batch)


def mapped(batch: Batch, convert: Callable[[Any], Any], attributes: tuple[str, ...] = _CONVERTED) -> Batch:
    made = Batch(_map_arrays(dict(batch), convert))
    vars(made).update(vars(batch))
    vars(made).update({name: _map_arrays(getattr(batch, name), convert) for name in attributes})
    return made


def only_row(batch: Batch) -> Batch:
    """Drops a batch axis of length 1."""
    return _each_column(batch, lambda column: column[0])


def with_leading_axes(batch: Batch, shape: tuple[int, ...]) -> Batch:
    """Splits the batch axis."""
    return _each_column(batch, lambda column: unflattened(column, shape))


def unflattened(column: Any, shape: tuple[int, ...]) -> Any:
    """Splits the first axis of an array, or of a ragged field's list."""
    if not isinstance(column, list):
        return column.reshape(*shape, *column.shape[1:])
    if len(shape) == 1:
        return column
    size = math.prod(shape[1:])
    return [unflattened(column[row * size : (row + 1) * size], shape[1:]) for row in range(shape[0])]


def _each_column(batch: Batch, change: Callable[[Any], Any]) -> Batch:
    def changed(value: Any) -> Any:
        return {name: changed(part) for name, part in value.items()} if isinstance(value, dict) else change(value)

    made = Batch(changed(batch))
    vars(made).update(vars(batch))
    vars(made).update({name: changed(value) for name in ATTRIBUTES if (value := getattr(batch, name)) is not None})
    return made


def check_origin(batch: Batch, origin: tuple[int, ...], where: str) -> None:
    if batch._origin not in (None, origin):
        raise UsageError(f"{where} didn't draw this batch, so its ids name other steps. Nothing was changed.")


def anchors(batch: Batch) -> Any:
    """The id that names each row: for a window, the first step after burn-in."""
    return batch.ids[..., batch._burn_in] if batch.mask is not None and np.ndim(batch.ids) > 1 else batch.ids


def put(batch: Batch, name: str, value: Any) -> None:
    """Sets a field by its flat name."""
    *branches, leaf = name.split("/")
    node: dict[str, Any] = batch
    for branch in branches:
        node = node.setdefault(branch, {})
    node[leaf] = value


def _map_arrays(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {name: _map_arrays(part, convert) for name, part in value.items()}
    if isinstance(value, list):
        return [_map_arrays(part, convert) for part in value]
    if value is None or isinstance(value, str | bytes):
        return value
    return convert(np.asarray(value) if isinstance(value, np.generic) else value)


def _to_jax(array: Any) -> Any:
    import jax.numpy as jnp

    converted = jnp.asarray(array)
    if converted.dtype != array.dtype and array.dtype.kind in "iu" and not np.array_equal(converted, array):
        raise FieldError(
            f"the batch has {array.dtype} {array.shape} values that JAX would wrap to {converted.dtype}. "
            "Turn on `jax_enable_x64`, or leave the field out with `fields=`."
        )
    return converted
