"""A batch is a column with a row for each env, or a dict of batches."""

from typing import Any

import numpy as np

from stepwell._collect import vector_infos
from stepwell._errors import FieldError
from stepwell._schema.convert import Array


def columns(batch: Any, name: str = "") -> dict[str, Any]:
    if not isinstance(batch, dict):
        return {name: batch}
    found: dict[str, Any] = {}
    for key, part in batch.items():
        found |= columns(part, f"{name}/{key}" if name else str(key))
    return found


def any_true(mask: Array) -> bool:
    """For the code that runs at every step: with a few envs, `mask.any()` takes several times as long."""
    return bool(np.count_nonzero(mask))


def are_arrays(batch: Any) -> bool:
    return all(map(are_arrays, batch.values())) if isinstance(batch, dict) else isinstance(batch, np.ndarray)


def misfit(batch: Any, count: int, name: str = "") -> str | None:
    """Describes the first column that doesn't have `count` rows."""
    for path, column in columns(batch, name).items():
        if not (has_rows := vector_infos.has_rows(column)) or len(column) != count:
            got = f"{len(column)} rows" if has_rows else f"{column!r:.60}"
            return f"{path!r}: expected a row for each of {count} envs, got {got}"
    return None


def count_of(batch: Any, what: str) -> int:
    first: Any = next(iter(columns(batch).values()), None)
    if not vector_infos.has_rows(first) or misfit(batch, count := len(first)):
        raise FieldError(f"the env has `num_envs`, so expected {what} to have a row for each env, got {batch!r:.60}.")
    return count


def differ(batch: Any, other: Any) -> Array:
    """For each row, whether any of its numbers do."""
    pairs = zip(columns(batch).values(), columns(other).values(), strict=True)
    unequal = [(a != b).reshape(len(a), -1).any(axis=1) for a, b in pairs if isinstance(a, np.ndarray)]
    return np.asarray(np.any(unequal, axis=0))


def one(batch: Any, row: int) -> Any:
    return {key: one(part, row) for key, part in batch.items()} if isinstance(batch, dict) else batch[row]


def some(batch: Any, rows: Array) -> Any:
    """A new batch."""
    if isinstance(batch, dict):
        return {key: some(part, rows) for key, part in batch.items()}
    return batch[rows] if isinstance(batch, np.ndarray) else [batch[row] for row in rows]


def stack(values: list[Any], like: Any) -> Any:
    """Values straight from single envs, as a batch in the form of `like`."""
    if isinstance(like, dict):
        return {key: stack([value[key] for value in values], part) for key, part in like.items()}
    return np.stack(values) if isinstance(like, np.ndarray) else values


def blank(like: Any, count: int) -> Any:
    if isinstance(like, dict):
        return {key: blank(part, count) for key, part in like.items()}
    return np.zeros((count, *like.shape[1:]), like.dtype) if isinstance(like, np.ndarray) else [like[0]] * count


def put(batch: Any, rows: Array, values: Any, name: str, widen: bool = True) -> Any:
    """Sets some rows, in place where it can, and returns the batch. Without `widen`, the values take its dtypes."""
    if isinstance(batch, dict):
        if not isinstance(values, dict) or batch.keys() - values.keys():
            raise FieldError(f"expected {name} to have the keys {list(batch)}, got {values!r:.60}.")
        return {key: put(part, rows, values[key], f"{name}[{key!r}]", widen) for key, part in batch.items()}
    if not isinstance(batch, np.ndarray):
        changed = dict(zip(rows.tolist(), values, strict=True))
        return [changed.get(row, value) for row, value in enumerate(batch)]
    if (values := np.asarray(values)).shape[1:] != batch.shape[1:]:
        raise FieldError(f"expected {name} of shape {batch.shape[1:]} for each env, got {values.shape[1:]}.")
    if widen and values.dtype != batch.dtype:
        batch = batch.astype(np.result_type(batch, values), copy=False)
    batch[rows] = values
    return batch
