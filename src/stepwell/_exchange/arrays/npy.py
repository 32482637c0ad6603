"""Reads and writes `.npy` arrays some rows at a time, which `np.load` and `np.savez` can't."""

import contextlib
import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from stepwell._exchange.arrays.column import Block, Column, Pickled
from stepwell._os.mounts import temporary_folder
from stepwell._schema.convert import Array


def write(archive: zipfile.ZipFile, key: str, shape: tuple[Any, ...], dtype: Any, pieces: Iterable[Any]) -> None:
    """`pieces` hold its bytes, in C order."""
    with archive.open(key + ".npy", "w", force_zip64=True) as member:
        npy.write_array_header_1_0(member, {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape})
        for piece in pieces:
            member.write(piece)


class NpyColumn(Column):
    """It holds no file open between readings."""

    def __init__(self, open_file: Callable[[], IO[bytes]], file_size: int) -> None:
        self._open_file = open_file
        with open_file() as file:
            is_first_version = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            self.shape, self._is_transposed, self.dtype = read_header(file)
            self._header_size = file.tell()
        if self.dtype.hasobject:
            raise Pickled("holds pickled Python objects")
        self.size = math.prod(self.shape) * self.dtype.itemsize
        if min(self.shape, default=0) < 0 or self._header_size + self.size != file_size:
            raise ValueError(f"has {file_size:,} bytes, which isn't {self.dtype} {self.shape}")

    def blocks(self, rows: int) -> Iterator[Block]:
        return self._blocks((self.rows, *self.shape[1:]), rows)

    def inner_blocks(self, rows: int) -> Iterator[Block]:
        if self._is_transposed:
            return super().inner_blocks(rows)
        return self._blocks((self.shape[0] * self.shape[1], *self.shape[2:]), rows)

    @contextlib.contextmanager
    def reader(self, shape: tuple[int, ...] | None = None) -> Iterator["Rows"]:
        with self._open_file() as file:
            file.read(self._header_size)
            if not self._is_transposed or not self.size:
                yield Rows(file, shape or self.shape, self.dtype)
                return
            with tempfile.TemporaryFile(dir=temporary_folder()) as unpacked:
                shutil.copyfileobj(file, unpacked)
                yield _TransposedRows(unpacked, shape or self.shape, self.dtype)

    def _blocks(self, shape: tuple[int, ...], rows: int) -> Iterator[Array]:
        with self.reader(shape) as reader:
            for start in range(0, shape[0], rows):
                yield reader.read(min(rows, shape[0] - start))


class Rows:
    """Reads an array from its first row to its last."""

    def __init__(self, file: IO[bytes], shape: tuple[int, ...], dtype: Any) -> None:
        self._file, self._shape, self._dtype, self._done = file, shape, dtype, 0

    def read(self, count: int) -> Array:
        if not 0 <= count <= self._shape[0] - self._done:
            raise ValueError(f"an array has {self._shape[0]:,} rows, which doesn't fit the other arrays")
        rows = self._read((count, *self._shape[1:]))
        self._done += count
        return rows

    def _read(self, shape: tuple[int, ...]) -> Array:
        return np.ndarray(shape, self._dtype, self._file.read(math.prod(shape) * self._dtype.itemsize))


class _TransposedRows(Rows):
    """Each row is spread over all the array's bytes, so the file must be one that can seek."""

    def _read(self, shape: tuple[int, ...]) -> Array:
        runs = []
        for column in range(math.prod(shape[1:])):
            self._file.seek((column * self._shape[0] + self._done) * self._dtype.itemsize)
            runs.append(self._file.read(shape[0] * self._dtype.itemsize))
        return np.ndarray(shape, self._dtype, b"".join(runs), order="F")
