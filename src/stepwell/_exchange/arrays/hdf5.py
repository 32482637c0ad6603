"""An HDF5 file as a container. It reads nothing but that one file."""

import contextlib
import functools
import math
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from stepwell._exchange.arrays.chunked import Chunked, check_chunk_size
from stepwell._exchange.arrays.column import Block, Column
from stepwell._exchange.source import Request
from stepwell._schema import names

_MAX_LINKS = 2_000_000
_METADATA_CACHE_BYTES = 1 << 17
_ROWS_MEASURED = 4


@contextlib.contextmanager
def open_hdf5(path: Path, request: Request) -> Iterator["Hdf5File"]:
    with h5py.File(path, "r", locking="best-effort") as file:
        keep_cache_small(file)
        yield Hdf5File(file, request)


def keep_cache_small(file: h5py.File) -> None:
    """By default HDF5 keeps up to 32 MB of metadata, which takes ten times that in memory."""
    config = file.id.get_mdc_config()
    config.set_initial_size = True
    config.initial_size = config.min_size = config.max_size = _METADATA_CACHE_BYTES
    file.id.set_mdc_config(config)


class Hdf5File:
    def __init__(self, file: h5py.File, request: Request) -> None:
        self._file, self._request, self._links = file, request, 0
        self._faults: dict[str, str] = {}
        self.keys = list(self._walk(file, ""))

    def column(self, key: str) -> Column:
        if key in self._faults:
            raise ValueError(self._faults[key])
        dataset = self._file[key]
        if dataset.is_virtual or dataset.external:
            raise ValueError("keeps its values outside the file, and an import reads nothing else")
        if dataset.shape is None:
            raise ValueError("has no shape")
        if dataset.chunks:
            check_chunk_size(dataset.chunks, dataset.dtype, self._request)
            _require_filters(dataset)
            dataset = _caching_one_chunk(dataset)
        if h5py.check_string_dtype(dataset.dtype):
            return _Text(dataset)
        return _Ragged(dataset) if h5py.check_vlen_dtype(dataset.dtype) else Chunked(dataset, dataset.chunks)

    def attributes(self, group: str) -> dict[str, Any]:
        return dict(self._file[group or "/"].attrs)

    def _walk(self, group: h5py.Group, prefix: str) -> Iterator[str]:
        if prefix.count("/") > 2 * names.MAX_DEPTH:
            raise ValueError(
                f"{prefix:.80} is past the limit of {2 * names.MAX_DEPTH} levels, or its links form a loop"
            )
        for name in group:
            self._links += 1
            if self._links > _MAX_LINKS:
                raise ValueError(f"it is past the limit of {_MAX_LINKS:,} arrays and groups")
            if fault := self._fault_of(group, name, 0):
                self._faults[prefix + name] = fault
                yield prefix + name
            elif (kind := group.get(name, getclass=True)) is h5py.Group:
                yield from self._walk(group[name], f"{prefix}{name}/")
            elif kind is h5py.Dataset:
                yield prefix + name

    def _fault_of(self, group: h5py.Group, name: str, depth: int) -> str | None:
        """Why a link mustn't be followed. A soft link is checked part by part, as any part may lead elsewhere."""
        link = group.get(name, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            return f"is a link that leads outside the file, to {link.filename!r:.200}"
        if link is None or depth > names.MAX_DEPTH:
            return "is a link that leads nowhere"
        if isinstance(link, h5py.SoftLink):
            reached = self._file if posixpath.isabs(link.path) else group
            for part in (part for part in link.path.split("/") if part not in ("", ".")):
                if fault := self._fault_of(reached, part, depth + 1):
                    return fault
                reached = reached[part]
        return None


def _caching_one_chunk(dataset: h5py.Dataset) -> h5py.Dataset:
    """With less, HDF5 reads a chunk's elements one by one. More would only cost memory, as reads follow the chunks."""
    access, file, name = h5py.h5p.create(h5py.h5p.DATASET_ACCESS), dataset.file, dataset.name.encode()
    access.set_chunk_cache(1, math.prod(dataset.chunks) * dataset.id.get_type().get_size(), 1.0)
    dataset.id.close()
    return h5py.Dataset(h5py.h5d.open(file.id, name, access), readonly=True)


def _require_filters(dataset: h5py.Dataset) -> None:
    properties = dataset.id.get_create_plist()
    for code, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            raise ValueError(
                f"needs the HDF5 filter {name.decode(errors='replace')!r:.40} ({code}). "
                "`import hdf5plugin` before `stepwell.import_table` adds the usual ones"
            )


class _Ragged(Chunked):
    def __init__(self, dataset: h5py.Dataset) -> None:
        super().__init__(dataset, dataset.chunks)
        self.dtype = h5py.check_vlen_dtype(dataset.dtype)
        if len(self.shape) != 1:
            raise ValueError(f"has arrays of differing lengths in the shape {self.shape}, which no field can hold")
        self.shape = (self.rows, None)

    @functools.cached_property
    def row_bytes(self) -> int:
        return max((int(row.nbytes) for row in self._array[:_ROWS_MEASURED]), default=0)

    def blocks(self, rows: int) -> Iterator[Block]:
        return (list(self._array[start : start + rows]) for start in range(0, self.rows, rows))


class _Text(Chunked):
    """HDF5's text of a fixed length is bytes, as in NumPy. That of any length is `str`."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        super().__init__(dataset, dataset.chunks)
        if self.dtype.hasobject:
            self._array, self.dtype = dataset.asstr("utf-8"), np.dtype(str)

    @functools.cached_property
    def row_bytes(self) -> int:
        first: Block = next(self.blocks(1), np.zeros(0))
        return max((4 * len(text) for text in first.flat), default=0)
