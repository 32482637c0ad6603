"""The spread of rewards, actions and priorities."""

import contextlib
from collections import defaultdict

import numpy as np

from stepwell._api.handles import handle_of
from stepwell._api.view import StepsOfTable, fixed_steps
from stepwell._errors import Missing
from stepwell._report.histogram import histogram
from stepwell._report.page import Html, tag
from stepwell._schema.convert import Array
from stepwell._schema.field import fixed_size

_MAX_STEPS = 20_000
_MAX_PLOTS = 12
_MAX_COMPONENTS = 8


def render(table: StepsOfTable) -> list[Html]:
    names = [
        name
        for name, field in table.fields.items()
        if name.partition("/")[0] in ("reward", "action") and fixed_size(field) and field.dtype.kind != "c"
    ]
    names.sort(key=lambda name: not name.startswith("reward"))
    samples = _sample(table, names[:_MAX_PLOTS])
    if not samples:
        return []
    count = len(next(iter(samples.values())))
    note = f"Of all {count:,} steps." if count >= len(table) else f"Of {count:,} steps, drawn uniformly."
    plots = (histogram(title, values) for title, values in samples.items())
    return [tag("div", *plots, class_="grid"), tag("p", note, class_="dim")]


def _sample(table: StepsOfTable, names: list[str]) -> dict[str, Array]:
    ids, piece = fixed_steps(table, may_be_empty=True), handle_of(table).store.piece_bytes
    most = min(_MAX_STEPS, piece // 32)
    rows = np.arange(len(ids)) if len(ids) <= most else np.sort(np.random.default_rng(0).integers(len(ids), size=most))
    at_once = max(1, min(1000, piece // (64 + sum(fixed_size(table.fields[name]) for name in names))))
    found: dict[str, list[Array]] = defaultdict(list)
    for start in range(0, len(rows), at_once):
        with contextlib.suppress(Missing):
            # A writer moves the ring on meanwhile.
            moved = handle_of(table).span()[0] - ids.span.start if len(ids) == len(ids.span) else 0
            for title, values in _read(table, ids.at(rows[start : start + at_once]) + moved, names).items():
                found[title].append(values)
    return {title: np.concatenate(parts) for title, parts in found.items()}


def _read(table: StepsOfTable, ids: Array, names: list[str]) -> dict[str, Array]:
    batch, columns = table.get(ids, fields=names), dict[str, Array]()
    for name in names:
        flat = batch[name].reshape(len(ids), -1)
        for index in range(min(flat.shape[1], _MAX_COMPONENTS, _MAX_PLOTS - len(columns))):
            columns[f"{name}[{index}]" if flat.shape[1] > 1 else name] = flat[:, index].copy()
    handle = handle_of(table)
    return columns | ({} if handle.alpha is None else {"priority": handle.priorities(ids)})
