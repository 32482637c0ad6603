"""Reads an `.npz` file that we wrote."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from stepwell._exchange import npz_keys
from stepwell._exchange.arrays.npy import NpyColumn, Rows
from stepwell._exchange.arrays.npz import NpzFile
from stepwell._exchange.source import Piece, Request, Source
from stepwell._schema import arguments, bfloat16, convert, labels, names, schema
from stepwell._schema.field import MAX_STEP_BYTES, is_ragged, is_text
from stepwell._tables.copying import Places

_MAX_DESCRIPTION = 4 << 20
_PLACES = [npz_keys.OURS + name for name in Places._fields]


def survey(file: NpzFile, request: Request) -> Source:
    request.account.note("It is an export of Stepwell's, and says itself where episodes end.")
    return _OwnNpz(file, request).source()


class _OwnNpz:
    def __init__(self, file: NpzFile, request: Request) -> None:
        self._file, self._facts = file, _description(file)
        self._fields = schema.from_text(json.dumps(self._facts["fields"]))
        self._names = request.naming.fields_of(self._fields, as_they_are=True)
        self._has_labels = self._facts["version"] == npz_keys.VERSION_WITH_LABELS
        self._is_prioritized = self._facts["alpha"] is not None
        self._columns: dict[str, NpyColumn] = {}
        self._readers: dict[str, Rows] = {}
        self._steps = self._find_columns()

    def source(self) -> Source:
        capacity, alpha = self._facts["capacity"], self._facts["alpha"]
        ragged = (self._columns[npz_keys.key_of(name)].size for name in self._names if is_ragged(self._fields[name]))
        return Source(
            fields={new_name: self._fields[name] for name, new_name in self._names.items()},
            steps=self._steps,
            pieces=self._pieces,
            name=self._facts["name"],
            capacity=None if capacity is None else arguments.whole(capacity, "capacity", max(1, self._steps)),
            alpha=None if alpha is None else arguments.real(alpha, "alpha", arguments.MAX_ALPHA),
            ragged_bytes=sum(ragged) // max(1, self._steps),
        )

    def _find_columns(self) -> int:
        """Returns the number of steps."""
        ragged = [npz_keys.key_of(name) for name, field in self._fields.items() if is_ragged(field)]
        fixed = [key for key in map(npz_keys.key_of, self._fields) if key not in ragged]
        counts = [*_PLACES, *(npz_keys.LENGTHS + key for key in ragged)]
        if self._has_labels:
            counts.append(npz_keys.LABEL_LENGTHS)
            ragged.append(npz_keys.LABELS)
        if self._is_prioritized:
            fixed.append(npz_keys.PRIORITY)
        per_step = counts + fixed
        expected = per_step + ragged
        if lacking := set(expected) - set(self._file.keys):
            raise ValueError(f"it lacks {names.some(lacking)}")
        if added := set(self._file.keys) - {npz_keys.TABLE, *expected}:
            raise ValueError(f"its description lacks {names.some(added)}. Remove its {npz_keys.OURS!r} keys too")
        self._columns = {key: _column(self._file, key) for key in expected}
        if any(self._columns[key].dtype != np.int64 or len(self._columns[key].shape) != 1 for key in counts):
            raise ValueError(f"its arrays under {npz_keys.OURS!r} must be flat and int64")
        if len({self._columns[key].shape[:1] for key in per_step}) != 1:
            shapes = ", ".join(f"{key!r} {self._columns[key].shape}" for key in per_step)
            raise ValueError(f"each array needs a row for each step, but it has {shapes}")
        return self._columns[_PLACES[0]].rows

    def _pieces(self, at_once: int) -> Iterator[Piece]:
        with contextlib.ExitStack() as closing:
            self._readers = {key: closing.enter_context(column.reader()) for key, column in self._columns.items()}
            for done in range(0, self._steps, at_once):
                count = min(at_once, self._steps - done)
                yield Piece(
                    {new_name: self._read(name, count) for name, new_name in self._names.items()},
                    Places(*(self._readers[key].read(count) for key in _PLACES)),
                    self._readers[npz_keys.PRIORITY].read(count) if self._is_prioritized else None,
                    self._read_labels(count) if self._has_labels else None,
                )

    def _read(self, name: str, count: int) -> Any:
        field, key = self._fields[name], npz_keys.key_of(name)

        def read(count: int) -> convert.Array:
            """An `.npy` file can say only that a bfloat16 has two bytes."""
            array = self._readers[key].read(count)
            return array.view(field.dtype) if bfloat16.is_it(field.dtype) and array.dtype == "V2" else array

        if not is_ragged(field):
            return read(count)
        lengths = self._readers[npz_keys.LENGTHS + key].read(count).tolist()
        if min(lengths) < 0 or max(lengths) * self._columns[key].row_bytes > MAX_STEP_BYTES:
            raise ValueError(f"the lengths of {key!r} are out of range")
        values = np.split(read(sum(lengths)), np.cumsum(lengths[:-1], dtype=np.int64))
        return [convert.from_bytes(bytearray(value), field) for value in values] if is_text(field) else values

    def _read_labels(self, count: int) -> list[bytes]:
        sizes, text = self._readers[npz_keys.LABEL_LENGTHS].read(count).tolist(), self._readers[npz_keys.LABELS]
        if not 0 <= min(sizes) <= max(sizes) <= labels.MAX_LABEL_BYTES:
            raise ValueError("the lengths of its labels are out of range")
        return [labels.checked_text(text.read(size).tobytes(), "the file") if size else b"" for size in sizes]


def _column(file: NpzFile, key: str) -> NpyColumn:
    try:
        return file.column(key)
    except ValueError as fault:
        raise ValueError(f"{key!r} {fault}") from None


def _description(file: NpzFile) -> dict[str, Any]:
    column = _column(file, npz_keys.TABLE)
    if column.size > _MAX_DESCRIPTION:
        raise ValueError("its table's description is too long")
    facts = dict(json.loads(b"".join(block.tobytes() for block in column.blocks(1))))
    if facts["version"] not in (npz_keys.VERSION, npz_keys.VERSION_WITH_LABELS):
        raise ValueError(f"it has version {facts['version']!r} of our layout. Upgrade Stepwell to read it")
    return facts
