"""Between an `info` for each env, and Gymnasium's one dict of arrays, where `_key` masks `key`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stepwell._schema.convert import Array

Info = dict[Any, Any]

# The `info` key of a step that never happened: it only reports that the env's worker was replaced.
RESTARTED = "worker_restarted"


def merge(infos: Mapping[int, Info], count: int) -> Info:
    """As Gymnasium does it, but values that differ in type or shape widen the array, not get cut to the first's."""
    if not infos:
        return {}
    columns: dict[Any, dict[int, Any]] = {}
    for index in sorted(infos):
        for key, value in infos[index].items():
            columns.setdefault(key, {})[index] = value
    merged: Info = {}
    for key, column in columns.items():
        mask = np.zeros(count, bool)
        mask[list(column)] = True
        nested = key != "final_obs" and all(isinstance(value, dict) for value in column.values())
        merged[key], merged[f"_{key}"] = merge(column, count) if nested else _array(key, column, count), mask
    return merged


def of_env(infos: Any, index: int, count: int) -> Info:
    """One env's part. A key without a mask counts for every env, and so does all of a value without `count` rows."""
    if has_rows(infos):
        return dict(infos[index] or {})
    own = {}
    for key, column in infos.items():
        mask = infos.get(f"_{key}")
        if is_mask(key, infos) or not (mask is None or mask[index]):
            continue
        if isinstance(column, Mapping):
            own[key] = of_env(column, index, count)
        else:
            own[key] = column[index] if has_rows(column) and len(column) == count else column
    return own


def is_mask(key: Any, infos: Mapping[Any, Any]) -> bool:
    return isinstance(key, str) and key.startswith("_") and key[1:] in infos


def has_rows(column: Any) -> bool:
    return isinstance(column, list | tuple) or (getattr(column, "ndim", 0) > 0 and not isinstance(column, Mapping))


def _array(key: Any, column: dict[int, Any], count: int) -> Array:
    form = None if key == "final_obs" else _common_form(list(column.values()))
    array = np.full(count, None, object) if form is None else np.zeros((count, *form[0]), form[1])
    for index, value in column.items():
        array[index] = value
    return array


def _common_form(values: list[Any]) -> tuple[tuple[int, ...], Any] | None:
    """The shape and dtype that hold them all, if there are any."""
    forms = set(map(_form, values))
    if len(forms) == 1 or None in forms:
        return None if None in forms else forms.pop()
    shapes, dtypes = zip(*filter(None, forms), strict=True)
    kinds = {np.dtype(dtype).kind for dtype in dtypes}
    if len(set(shapes)) > 1 or not (len(kinds) == 1 or kinds <= set("biufc")):
        return None
    return shapes[0], np.result_type(*dtypes)


def _form(value: Any) -> tuple[tuple[int, ...], Any] | None:
    kind = type(value)
    if kind is float or kind is bool or (kind is int and -(2**63) <= value < 2**63) or isinstance(value, np.number):
        return (), kind
    return (value.shape, value.dtype) if isinstance(value, np.ndarray) else None
