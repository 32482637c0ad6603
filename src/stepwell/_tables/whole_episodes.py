"""Adds an episode whole or not at all, together with its labels. All under the locks of its stores."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from stepwell._engine.layout import END_FLAGS, is_flag
from stepwell._errors import FieldError, UsageError
from stepwell._os.guards import Finally
from stepwell._schema import arguments, convert, names, pieces, schema
from stepwell._schema.convert import Array
from stepwell._schema.field import fixed_size
from stepwell._tables import adding, copying, episodes, labelling, usage
from stepwell._tables.table_handle import TableHandle

# The steps go in a piece at a time, but their ids, flags and priorities are held for the whole episode.
_BYTES_FOR_STEP, _BYTES_FOR_COPIED_STEP = 24, 64


class _Steps(NamedTuple):
    """An episode's steps, wherever they come from."""

    length: int
    first_piece: Mapping[str, Any]
    piece_at: Callable[[int], Mapping[str, Any]]  # the flat steps from that one on
    like: schema.Fields  # what a table with no steps takes for fields that it hasn't declared
    first_t: int = 0
    is_finished: bool = True


def add_steps(target: TableHandle, steps: Any, labels: bytes, priorities: Array | None) -> int:
    """Returns the episode's id. `labels` is JSON, or empty."""
    flat, where = names.flatten(steps, target.where), target.where
    fields = target.fields if target.field_texts()[1] else schema.infer(flat, target.fields, True, where)
    row_bytes = sum(map(fixed_size, fields.values())) + adding.scratch_for_rows(fields, flat)
    if parts := pieces.split(flat, row_bytes, target.store.piece_bytes):
        source = _Steps(parts.count, flat, lambda start: parts.take(parts.starting_at(start)), {})
    else:
        source = _Steps(len(schema.clean(flat, fields, True, where)[0]), flat, lambda start: flat, {})
    with _charged(target, source.length, _BYTES_FOR_STEP):
        _refuse_inner_ends(flat, fields, where)
        return _add(target, source, labels, priorities)


def add_copy(
    target: TableHandle, source: TableHandle, span: episodes.Span, labels: bytes, priorities: Array | None
) -> int:
    """Adds a copy of the source's steps in `span`, which keep their priorities unless others are given."""
    with _charged(target, span.length, _BYTES_FOR_COPIED_STEP):
        return _add_copy(target, source, span, labels, priorities)


def _charged(target: TableHandle, length: int, step_bytes: int) -> Finally:
    """Counts what a long episode holds towards `ram` for the time of a `with` block, or refuses it."""
    budget, size = target.store._engine.budget, length * step_bytes
    if size <= budget.piece_bytes:
        size = 0
    budget.require(size, f"{target.where}: adding an episode of {length:,} steps in one call")
    return Finally(lambda: budget.charge("long episode", 0), lambda: budget.charge("long episode", size))


def _add_copy(
    target: TableHandle, source: TableHandle, span: episodes.Span, labels: bytes, priorities: Array | None
) -> int:
    ids, at_once = episodes.ids_of(source, span), usage.steps_at_once(source)
    if priorities is None and source.alpha is not None and target.alpha is not None:
        priorities = arguments.priorities(source.priorities(ids), target.alpha, target.where)

    def piece_at(start: int) -> Mapping[str, Any]:
        return copying.read_fields(source, ids[start : start + at_once])

    # An update may have set a flag inside it, which only a mutable one can hold.
    fields = {**source.fields, **target.fields}
    flags = tuple(name for name in END_FLAGS if name in source.fields and not fields[name].mutable)
    flagged = source.get(ids, None, flags)
    _refuse_inner_ends(flagged, fields, target.where)
    first_t = int(flagged.t[0])
    return _add(
        target, _Steps(len(ids), piece_at(0), piece_at, source.fields, first_t, span.finished), labels, priorities
    )


def _refuse_inner_ends(flat: Mapping[str, Any], fields: schema.Fields, where: str) -> None:
    for name in END_FLAGS:
        if name in flat and is_flag(fields.get(name)):
            (column,) = schema.clean({name: flat[name]}, {name: fields[name]}, True, where)
            if len(ends := np.flatnonzero(convert.to_numbers(column)[:-1])):
                raise FieldError(
                    f"{where}: `{name}` ends the episode at step {ends[0]} of {len(column)}. Add each episode on its "
                    "own, or all with `extend`."
                )


def _add(target: TableHandle, steps: _Steps, labels: bytes, priorities: Array | None) -> int:
    table, policy, where = target._writable(), target.store.policy, target.where
    if not steps.length:
        raise UsageError(f"{where}: an episode needs at least one step.")
    if steps.length > (target.capacity or steps.length):
        raise UsageError(f"{where}: an episode of {steps.length:,} steps doesn't fit capacity={target.capacity:,}.")
    if priorities is not None and len(priorities) != steps.length:
        raise UsageError(f"{where}: got {steps.length} steps, but {len(priorities)} items in `priorities`.")
    if labels:
        labelling.tidy(target)
    key = arguments.stream(f"episode {os.urandom(8).hex()}")
    finishes = np.zeros(steps.length, bool)
    finishes[-1] = steps.is_finished

    def write_labels(next_id: int, blob: int, episode_count: int) -> int:
        head = table.head()._replace(next=next_id, blob=blob, episodes=episode_count)
        return labelling.write(target, head, episode_count - 1, labels, policy.evict) if labels else head.labels

    def prepare(fields: schema.Fields) -> Callable[[], bytearray | None]:
        def piece_at(start: int) -> tuple[tuple[Any, ...], Array | None]:
            columns = schema.clean(steps.piece_at(start), fields, True, where)
            return columns, None if priorities is None else priorities[start : start + len(columns[0])]

        options: dict[str, Any] = {"first_t": steps.first_t, "finishes": finishes, "count": steps.length}
        return lambda: table.native.add_many(
            piece_at, [key], True, None, None, policy, **options, write_labels=write_labels
        )

    adding.add_checked(table, steps.first_piece, True, prepare, like=steps.like)
    if not steps.is_finished:
        target.end(key, cut=True)
    return table.head().episodes - 1
