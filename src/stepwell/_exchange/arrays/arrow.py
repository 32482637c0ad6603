"""The Arrow or Parquet files of one Minari episode, as columns. Minari writes an episode as one batch."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset

from stepwell._exchange.arrays.column import Block, Column, InMemory


class ArrowEpisode:
    """A struct is a group. Minari flattens each row of an array, and `shapes` says what they were, by key."""

    def __init__(self, files: list[Path], data_format: str, shapes: dict[str, tuple[int, ...]]) -> None:
        table = pyarrow.dataset.dataset([str(file) for file in files], format=data_format).to_table(use_threads=False)
        self._shapes, self._leaves = shapes, dict[str, tuple[pa.Field, pa.Array]]()
        for field, values in zip(table.schema, table.columns, strict=True):
            # Only observations and infos have a last row that isn't padding.
            rows = len(values) if field.name in ("observations", "infos") else len(values) - 1
            self._collect(field.name, field, values.combine_chunks()[:rows])
        self.keys = list(self._leaves)

    def column(self, key: str) -> Column:
        field, values = self._leaves[key]
        if values.null_count:
            raise ValueError("has no value at some steps")
        if pa.types.is_binary(field.type) or pa.types.is_string(field.type):
            return _Text(values)
        if not pa.types.is_fixed_size_list(field.type):
            return InMemory(_plain(values))
        stated = (field.metadata or {}).get(b"shape")
        shape = self._shapes.get(key, (-1,)) if stated is None else [int(n) for n in stated.split(b",") if n]
        return InMemory(_plain(values.flatten()).reshape(len(values), *shape))

    def attributes(self, group: str) -> dict[str, Any]:
        return {}

    def _collect(self, key: str, field: pa.Field, values: pa.Array) -> None:
        if not pa.types.is_struct(field.type):
            self._leaves[key] = field, values
            return
        for inner, inner_values in zip(field.type, values.flatten(), strict=True):
            self._collect(f"{key}/{inner.name}", inner, inner_values)


def _plain(values: pa.Array) -> Any:
    return np.array(values.to_pylist()) if pa.types.is_nested(values.type) else values.to_numpy(zero_copy_only=False)


class _Text(Column):
    def __init__(self, values: pa.Array) -> None:
        self._values, self.shape = values, (len(values),)
        self.dtype = np.dtype(str if pa.types.is_string(values.type) else bytes)

    @property
    def row_bytes(self) -> int:
        return int(self._values.nbytes) // max(1, self.rows)

    def blocks(self, rows: int) -> Iterator[Block]:
        return (self._values[start : start + rows].to_pylist() for start in range(0, self.rows, rows))
