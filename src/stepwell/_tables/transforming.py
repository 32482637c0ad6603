"""Makes a new table from some of another's steps, with fields that a function may change on the way."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from stepwell._engine.layout import END_FLAGS, is_flag
from stepwell._errors import FieldError, StoreFull, warn
from stepwell._os.sizes import show_size
from stepwell._read.batch import Batch, put
from stepwell._read.subsets import FixedSteps
from stepwell._schema import names, schema
from stepwell._schema.convert import Array
from stepwell._schema.field import Field, is_ragged
from stepwell._tables import copying, drafts, labelling, usage
from stepwell._tables.adding import warn_of_unlike_successors
from stepwell._tables.store_handle import StoreHandle
from stepwell._tables.table_handle import TableHandle

Transform = Callable[[Batch], Mapping[str, Any]]


class NewTable(NamedTuple):
    name: str
    declared: schema.Fields
    capacity: int | None
    alpha: float | None


def copy_table(
    source: TableHandle, steps: FixedSteps, store: StoreHandle, new: NewTable, transform: Transform | None
) -> None:
    """The steps keep their order. Those that are evicted or deleted meanwhile are left out."""
    if len(steps) > (new.capacity or len(steps)):
        warn(f"table {new.name!r} has capacity={new.capacity:,}, so it keeps only the newest of {len(steps):,} steps.")
    declared = new.declared if transform else {**source.fields, **new.declared}
    with drafts.new_table(store, "unfinished copy ", new.name, new.capacity, declared, new.alpha) as draft:
        reader, writer = copying.PlaceReader(source, steps.span, steps.contains), copying.StepWriter(draft, draft.where)
        fields, new_ends = None if transform else declared, _NewEnds(source)
        successors = _SuccessorCheck(source, draft.where)
        for ids in reader.with_room_for_labels(steps.pieces(usage.steps_at_once(source))):
            if (piece := copying.read_piece(source, reader, ids)) is None:
                continue
            if transform:
                fields, columns = _transformed(piece, transform, source.fields, new.declared, fields, draft.where)
                successors.look_at(piece, dict(zip(fields, columns, strict=True)))
            else:
                columns = schema.clean(piece.steps, declared, True, draft.where)
            if not writer.count:
                warn_of_unlike_successors(fields or declared, draft.where)
            draft.fix_fields(fields or declared)
            piece = new_ends.applied(piece, draft.fields, columns)
            try:
                writer.add_columns(columns, piece.places, None if new.alpha is None else piece.priorities, piece.labels)
            except StoreFull as error:
                if not error._is_over_budget:
                    raise
                raise _over_budget(source, draft, min(len(steps), new.capacity or len(steps))) from None
        writer.cut_all()
        if len(range(*draft.span())) < min(writer.count, new.capacity or writer.count):
            raise StoreFull(f"{draft.where} doesn't fit: the disk budget evicted some of it meanwhile. Raise `disk`.")


def _over_budget(source: TableHandle, draft: TableHandle, steps: int) -> StoreFull:
    """The engine's own error would tell only what the next few steps need."""
    so_far, whole_store = usage.of_table(draft), usage.of_store(draft.store)
    sample = so_far if so_far.steps > steps // 10 else usage.of_table(source)
    size = sample.disk_bytes * steps // max(1, sample.steps)
    enough = max(whole_store.disk_bytes - so_far.disk_bytes + size, whole_store.disk_budget) * 9 // 8
    return StoreFull(
        f"{draft.store.location} has no room for {draft.where}, whose {steps:,} steps would take about "
        f"{show_size(size)}. A copy evicts nothing. Raise `disk` from {whole_store.disk_budget:,} to about "
        f"disk={enough:,}, or copy into another store."
    )


class _SuccessorCheck:
    """Warns once for each pair of X and next_X of which a transform changes one, and passes the other on."""

    def __init__(self, source: TableHandle, where: str) -> None:
        pairs, self._where = usage.space_of(source).pairs, where
        self._pairs = {name: successor for name, successor in pairs.items() if not is_ragged(source.fields[name])}

    def look_at(self, piece: copying.Piece, stored: Mapping[str, Any]) -> None:
        def is_changed(name: str, rows: Array) -> bool:
            after, before = stored[name], piece.steps[name]
            return not isinstance(after, np.ndarray) or after[rows].tobytes() != before[rows].tobytes()

        # An episode's first X is no step's next_X, and its last next_X is no step's X.
        not_first, not_last = piece.places.t > 0, piece.places.end == 0
        for name, successor in list(self._pairs.items()):
            if not {name, successor} <= stored.keys():
                continue
            for changed, kept, rows in (name, successor, not_first), (successor, name, not_last):
                if is_changed(changed, rows) and not is_changed(kept, np.ones_like(rows)):
                    del self._pairs[name]
                    warn(
                        f"{self._where}: `transform` changes {changed!r} but not {kept!r}. Change both in the same "
                        "way, or else `n_step` may stop after one step, and windows run across jumps."
                    )


class _NewEnds:
    """A flag that the copy sets inside an episode ends it there. The rest is another episode, with the same labels."""

    def __init__(self, source: TableHandle) -> None:
        self._source = source
        self._split: set[int] = set()  # the episodes whose next step begins their rest

    def applied(self, piece: copying.Piece, fields: schema.Fields, columns: tuple[Any, ...]) -> copying.Piece:
        places, is_new_end = piece.places, np.zeros(len(piece.ids), bool)
        for (name, field), column in zip(fields.items(), columns, strict=True):
            if name in END_FLAGS and is_flag(field) and not field.mutable:
                is_new_end |= (column.reshape(-1) != 0) & (places.end & copying.FINISHES_EPISODE == 0)
        labels = piece.labels
        for row, episode in enumerate(places.episode.tolist() if self._split or is_new_end.any() else ()):
            if episode in self._split and labels:
                (labels[row],) = labelling.texts_of(self._source, [episode])
            self._split.discard(episode)
            if is_new_end[row] and not places.end[row]:
                self._split.add(episode)
        return piece._replace(places=places._replace(end=places.end | is_new_end * copying.FINISHES_EPISODE))


def _transformed(
    piece: copying.Piece,
    transform: Transform,
    before: schema.Fields,
    declared: schema.Fields,
    fields: schema.Fields | None,
    where: str,
) -> tuple[schema.Fields, tuple[Any, ...]]:
    """Transforms a piece, an episode at a time. Returns the fields, which the first result fixes, and the columns."""
    order = np.argsort(piece.places.episode, kind="stable")
    where, parts = f"{where}, from `transform`", []
    for rows in np.split(order, np.flatnonzero(np.diff(piece.places.episode[order])) + 1):
        result = names.flatten(transform(_batch_of(piece, rows)), where)
        fields = fields or schema.infer(result, {**_inherited(result, before, where), **declared}, True, where)
        parts.append(schema.clean(result, fields, True, where))
        if (count := len(parts[-1][0])) != len(rows):
            raise FieldError(f"{where}: expected {len(rows)} rows, one for each step that it was given, got {count}.")
        # The next call of `transform` may fill the same arrays again.
        parts[-1] = tuple(column.copy() for column in parts[-1])
    places = np.argsort(order)
    return fields or declared, tuple(_rows(_joined(columns), places) for columns in zip(*parts, strict=True))


def _inherited(result: Mapping[str, Any], before: schema.Fields, where: str) -> dict[str, Field]:
    """What the values can't say of themselves: that a field is ragged, or mutable."""
    found = {}
    for name in result.keys() & before.keys():
        value, field = result[name], before[name]
        first = value[0] if isinstance(value, list) and value else None
        if is_ragged(field) and isinstance(first, np.ndarray) and first.ndim:
            found[name] = Field((None, *first.shape[1:]), first.dtype)
        elif field.mutable and not is_ragged(inferred := schema.infer({name: value}, {}, True, where)[name]):
            found[name] = dataclasses.replace(inferred, mutable=True)
    return found


def _batch_of(piece: copying.Piece, rows: Array) -> Batch:
    batch = Batch()
    for name, column in piece.steps.items():
        put(batch, name, _rows(column, rows))
    batch.ids, batch.episode, batch.t = piece.ids[rows], piece.places.episode[rows], piece.places.t[rows]
    return batch


def _rows(column: Any, rows: Array) -> Any:
    return [column[row] for row in rows.tolist()] if isinstance(column, list) else column[rows]


def _joined(columns: tuple[Any, ...]) -> Any:
    return [row for column in columns for row in column] if isinstance(columns[0], list) else np.concatenate(columns)
