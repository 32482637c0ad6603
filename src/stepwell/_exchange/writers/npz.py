"""A table as an `.npz` file, with a row for each step in the order of ids."""

import json
import math
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stepwell._api.handles import handle_of
from stepwell._api.view import StepsOfTable, table_of
from stepwell._exchange import exporting, npz_keys
from stepwell._exchange.arrays import npy
from stepwell._os import atomic
from stepwell._schema import convert, schema
from stepwell._schema.field import is_ragged, is_text
from stepwell._tables import labelling
from stepwell._tables.copying import PlaceReader, Places

_PLACES_AT_ONCE, _LABELS_AT_ONCE = 1024, 128


def export_npz(table: StepsOfTable, path: Path, progress: exporting.Progress) -> int:
    """Returns the number of steps."""
    with (
        atomic.whole_file(path, replace=False) as file,
        exporting.held_still(table, path.parent) as still,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        export = _Export(still, archive, path.parent, progress)
        export.write_description()
        for name in still.fields:
            export.write_field(name)
        return len(export.steps)


class _Export:
    def __init__(
        self, source: StepsOfTable, archive: zipfile.ZipFile, scratch: Path, progress: exporting.Progress
    ) -> None:
        self._scratch = scratch
        self._table, self._archive, self._progress = table_of(source), archive, progress
        self.steps = exporting.steps_of(source)
        self._at_once, usage = exporting.steps_at_once(source), self._table.usage()
        self._written, self._total = 0, max(1, usage.raw_bytes * len(self.steps) // max(1, usage.steps))

    def write_description(self) -> None:
        table, shape, has_labels = self._table, (len(self.steps),), labelling.has_any(handle_of(self._table))
        version = npz_keys.VERSION_WITH_LABELS if has_labels else npz_keys.VERSION
        facts = {"version": version, "name": table.name, "capacity": table.capacity, "alpha": table.alpha}
        text = json.dumps(facts | {"fields": json.loads(schema.to_text(table.fields))}).encode()
        npy.write(self._archive, npz_keys.TABLE, (1,), f"S{len(text)}", [text])
        for index, name in enumerate(Places._fields):
            places = self._place_reader()
            pieces = (places.read(ids)[index].tobytes() for ids in self.steps.pieces(_PLACES_AT_ONCE))
            npy.write(self._archive, npz_keys.OURS + name, shape, np.int64, pieces)
        if table.alpha is not None:
            pieces = (table.priorities(ids).tobytes() for ids in self._runs())
            npy.write(self._archive, npz_keys.PRIORITY, shape, np.float64, pieces)
        if has_labels:
            self._write_labels()

    def _write_labels(self) -> None:
        """Their lengths and their text come from one reading, since a label may change at any time."""
        places = self._place_reader()

        def lengths() -> Iterator[bytes]:
            for ids in self.steps.pieces(_LABELS_AT_ONCE):
                places.read(ids)
                texts.writelines(labels := places.labels(len(ids)))
                yield np.array([len(text) for text in labels], np.int64).tobytes()

        with tempfile.TemporaryFile(dir=self._scratch) as texts:
            npy.write(self._archive, npz_keys.LABEL_LENGTHS, (len(self.steps),), np.int64, lengths())
            size = texts.tell()
            texts.seek(0)
            npy.write(self._archive, npz_keys.LABELS, (size,), np.uint8, iter(lambda: texts.read(1 << 16), b""))

    def _place_reader(self) -> PlaceReader:
        return PlaceReader(handle_of(self._table), self.steps.span, self.steps.contains)

    def write_field(self, name: str) -> None:
        field, key, rows = self._table.fields[name], npz_keys.key_of(name), len(self.steps)
        if not is_ragged(field):
            pieces = (column.tobytes() for column in self._columns(name))
            return npy.write(self._archive, key, (rows, *field.shape), field.dtype, map(self._count, pieces))
        dtype, row_shape = np.dtype(np.uint8 if is_text(field) else field.dtype), field.shape[1:]
        row_size, totals = math.prod(filter(None, row_shape)) * dtype.itemsize, [0]

        def lengths() -> Iterator[bytes]:
            for column in self._columns(name):
                counts = np.array([len(convert.to_bytes(value, field)) // row_size for value in column], np.int64)
                totals[0] += int(counts.sum())
                yield counts.tobytes()

        npy.write(self._archive, npz_keys.LENGTHS + key, (rows,), np.int64, lengths())
        joined = (b"".join(convert.to_bytes(value, field) for value in column) for column in self._columns(name))
        return npy.write(self._archive, key, (totals[0], *row_shape), dtype, map(self._count, joined))

    def _runs(self) -> Iterator[convert.Array]:
        return self.steps.pieces(self._at_once)

    def _columns(self, name: str) -> Iterator[Any]:
        return (self._table.get(ids, fields=name)[name] for ids in self._runs())

    def _count(self, piece: bytes) -> bytes:
        self._written += len(piece)
        self._progress(self._written / self._total)
        return piece
