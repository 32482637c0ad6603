"""Reads and writes the arrays of an `.npz` file some rows at a time, which `np.load` and `np.savez` can't."""

import contextlib
import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from stepwell._os.mounts import temporary_folder
from stepwell._schema.convert import Array


def write(archive: zipfile.ZipFile, key: str, shape: tuple[Any, ...], dtype: Any, pieces: Iterable[Any]) -> None:
    """`pieces` hold its bytes, in C order."""
    with archive.open(key + ".npy", "w", force_zip64=True) as member:
        npy.write_array_header_1_0(member, {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape})
        for piece in pieces:
            member.write(piece)


class Rows:
    """One array, read from its first row to its last. Anything wrong with it raises `ValueError`."""

    def __init__(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo, closing: contextlib.ExitStack) -> None:
        self.key, self._closing, self._done = info.filename.removesuffix(".npy"), closing, 0
        self._archive, self._info = archive, info
        self._file: IO[bytes] = closing.enter_context(archive.open(info))
        read_header = npy.read_array_header_1_0 if npy.read_magic(self._file) == (1, 0) else npy.read_array_header_2_0
        self.shape, self._fortran, self.dtype = read_header(self._file)
        if self.dtype.hasobject:
            raise ValueError(
                f"{self.key!r} holds pickled Python objects, which Stepwell never loads. "
                "Save it as an array of numbers or text, with a key such as 'obs/pixels' for each part of a dict"
            )
        self.size = math.prod(self.shape) * self.dtype.itemsize
        if min(self.shape, default=0) < 0 or self._file.tell() + self.size != info.file_size:
            raise ValueError(f"{self.key!r} has {info.file_size:,} bytes, which isn't {self.dtype} {self.shape}")

    def again(self, closing: contextlib.ExitStack) -> "Rows":
        """Another reader of the same array, at its first row."""
        return Rows(self._archive, self._info, closing)

    def read(self, count: int) -> Array:
        if not 0 <= count <= self.shape[0] - self._done:
            raise ValueError(f"{self.key!r} has {self.shape[0]:,} rows, which doesn't fit the other arrays")
        shape, start = (count, *self.shape[1:]), self._done
        self._done += count
        if self._fortran and 0 not in shape:
            return self._read_across(start, count)
        return np.ndarray(shape, self.dtype, self._file.read(math.prod(shape) * self.dtype.itemsize))

    def _read_across(self, start: int, count: int) -> Array:
        """A transposed array has each row spread over all its bytes, so it is unpacked first."""
        if not start:
            unpacked = self._closing.enter_context(tempfile.TemporaryFile(dir=temporary_folder()))  # noqa: SIM115
            shutil.copyfileobj(self._file, unpacked)
            self._file = unpacked
        runs = []
        for column in range(math.prod(self.shape[1:])):
            self._file.seek((column * self.shape[0] + start) * self.dtype.itemsize)
            runs.append(self._file.read(count * self.dtype.itemsize))
        return np.ndarray((count, *self.shape[1:]), self.dtype, b"".join(runs), order="F")
