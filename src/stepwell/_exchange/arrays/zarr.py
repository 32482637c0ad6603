"""A Zarr group, in a folder or a zip file, as a container.

The metadata is read here first, because Zarr would use any codec that it names, and one of those unpickles.
"""

import bisect
import contextlib
import math
import posixpath
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import zarr

from stepwell._exchange.arrays.chunked import Chunked, check_chunk_size
from stepwell._exchange.arrays.column import Column, Pickled
from stepwell._exchange.arrays.folders import ZARR_ARRAY, ZARR_NODE, zarr_top
from stepwell._exchange.source import Request, inside, read_json

_ATTRIBUTES = ".zattrs"
_OBJECT_CODECS = {"pickle", "json", "json2", "msgpack", "msgpack2", "vlen-array", "vlen-bytes"}
_PLAIN_CODECS = {
    *("blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd", "pcodec", "zfpy"),
    *("adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"),
    *("bitround", "bytes", "delta", "fixedscaleoffset", "packbits", "quantize", "shuffle", "transpose"),
    *("sharding_indexed", "vlen-utf8"),
}
_IMAGE_CODECS = "imagecodecs_"


@contextlib.contextmanager
def open_zarr(path: Path, request: Request) -> Iterator["ZarrGroup"]:
    if path.is_dir():
        yield ZarrGroup(str(path), dict(_sizes_of_files(path)), lambda name: (path / name).open("rb"), request)
        return
    with zipfile.ZipFile(path) as archive, zarr.storage.ZipStore(str(path), mode="r") as store:
        sizes = {info.filename: info.file_size for info in archive.infolist() if not info.is_dir()}
        yield ZarrGroup(store, sizes, archive.open, request)


def _sizes_of_files(root: Path) -> Iterator[tuple[str, int]]:
    for path in root.rglob("*"):
        if path.is_symlink():
            inside(root, path.relative_to(root))
        if path.is_file():
            yield path.relative_to(root).as_posix(), path.stat().st_size


class ZarrGroup:
    def __init__(self, store: Any, sizes: dict[str, int], open_file: Callable[[str], IO[bytes]], request: Request):
        self._store, self._sizes, self._open_file, self._request = store, sizes, open_file, request
        self._top, self._names = zarr_top(sizes) or "", sorted(sizes)
        arrays = (name for name in self._names if name.startswith(self._top) and self._is_array(name))
        self.keys = list(dict.fromkeys(posixpath.dirname(name).removeprefix(self._top) for name in arrays))

    def column(self, key: str) -> Column:
        version_2, version_3 = self._metadata(key, ZARR_ARRAY), self._metadata(key, ZARR_NODE)
        _check_codecs(version_2)
        _check_codecs(version_3)
        array = zarr.open_array(store=self._store, path=self._top + key, mode="r")
        check_chunk_size(array.chunks, array.dtype, self._request)
        outermost_codec = version_2.get("compressor") or version_3.get("codecs", [])[-1:]
        self._check_chunks(key, array, is_blosc=list(_codec_names(outermost_codec)) == ["blosc"])
        column = Chunked(array, array.chunks)
        if array.dtype.kind in "OT":
            column.dtype = np.dtype(str)
        return column

    def attributes(self, group: str) -> dict[str, Any]:
        return dict(self._metadata(group, _ATTRIBUTES) or self._metadata(group, ZARR_NODE).get("attributes", {}))

    def _check_chunks(self, key: str, array: Any, *, is_blosc: bool) -> None:
        """Given a chunk that is cut short, Blosc reads on past its end, and returns whatever lies there."""
        first, last = (bisect.bisect(self._names, self._top + key + end) for end in ("/", "/\U0010ffff"))
        chunks = [name for name in self._names[first:last] if posixpath.basename(name)[0] in "c0123456789"]
        if len(chunks) < array.nchunks and not getattr(array, "shards", None):
            # Zarr writes no chunk that is all fill value, as many of a flag's or a sparse reward's are.
            say = self._request.account.doubt if math.prod(array.shape[1:]) > 1 else self._request.account.note
            say(f"{key!r} lacks the files of some chunks. Zarr reads those as the fill value, {array.fill_value}.")
        for name in chunks if is_blosc else ():
            with self._open_file(name) as file:
                stated_size = int.from_bytes(file.read(16)[12:], "little")
            if stated_size != self._sizes[name] or not stated_size:
                raise ValueError(f"is damaged or cut short, in {name!r}")

    def _is_array(self, name: str) -> bool:
        file = posixpath.basename(name)
        return file == ZARR_ARRAY or (file == ZARR_NODE and self._json(name).get("node_type") == "array")

    def _metadata(self, key: str, file: str) -> dict[str, Any]:
        name = posixpath.join(self._top, key, file)
        return self._json(name) if name in self._sizes else {}

    def _json(self, name: str) -> dict[str, Any]:
        with self._open_file(name) as file:
            return read_json(file, name)


def _check_codecs(metadata: dict[str, Any]) -> None:
    codecs = set(_codec_names([metadata.get(key) for key in ("compressor", "filters", "codecs")]))
    if codecs & _OBJECT_CODECS or ("O" in str(metadata.get("dtype")) and "vlen-utf8" not in codecs):
        raise Pickled("holds pickled Python objects")
    for codec in codecs - _PLAIN_CODECS:
        if not codec.startswith(_IMAGE_CODECS):
            raise ValueError(f"has the codec {codec!r:.60}, which isn't known to be safe to run")
        try:
            from imagecodecs.numcodecs import register_codecs
        except ImportError as error:
            raise ValueError(f"has the codec {codec!r:.60}, which needs the package `imagecodecs` ({error})") from None
        register_codecs(verbose=False)


def _codec_names(tree: Any) -> Iterator[str]:
    """Codecs may hold others, as a shard's does."""
    if isinstance(tree, dict):
        yield from (str(tree[key]).removeprefix("numcodecs.") for key in ("id", "name") if key in tree)
        tree = list(tree.values())
    for part in tree if isinstance(tree, list) else ():
        yield from _codec_names(part)
