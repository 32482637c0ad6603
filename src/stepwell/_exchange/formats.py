"""Tells what a source is from what it holds, and hands it to its reader."""

import contextlib
import dataclasses
import errno
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from stepwell._errors import NotFound, UsageError
from stepwell._exchange import npz_keys
from stepwell._exchange.arrays import folders
from stepwell._exchange.arrays.column import Container
from stepwell._exchange.arrays.npz import NpyFolder, NpzFile
from stepwell._exchange.extras import needing
from stepwell._exchange.readers import arrays, minari, own_npz
from stepwell._exchange.source import LFS_POINTER, Request, Source, reading

NPZ, HDF5, ZARR, MINARI, LEROBOT = ".npz", "HDF5", "Zarr", "a Minari dataset", "a LeRobot data set"
EPISODE_FILES, NPY_FILES = "a folder of episodes", "a folder of .npy arrays"
_EXTRAS = {HDF5: "hdf5", ZARR: "zarr", MINARI: "minari", LEROBOT: "lerobot"}
_EPISODE_SUFFIXES = (".npz", ".h5", ".hdf5", ".hdf", ".zarr")
_KNOWN = "Stepwell imports .npz, HDF5, Zarr, Minari, LeRobot, and a folder with a file for each episode"
# HDF5's signature comes after a user block, if there is one.
_HDF5_SIGNATURE, _HDF5_OFFSETS = b"\x89HDF\r\n\x1a\n", (0, 512, 1024, 2048, 4096)
_OTHER_FILES = {
    LFS_POINTER: "It is a Git LFS pointer: `git lfs pull` fetches the file.",
    b"\x80": "It looks like a pickle, which Stepwell never loads.",
    b"\x93NUMPY": "It is one .npy array: import the folder that holds it and the others.",
}


@dataclasses.dataclass(frozen=True)
class Found:
    """A source whose kind is known, but which hasn't been opened."""

    path: Path
    kind: str
    files: Sequence[Path] = ()
    title: str | None = None  # how errors name it, if not by its path
    loaded: minari.Loaded | None = None

    @contextlib.contextmanager
    def wording_errors(self) -> Iterator[None]:
        """Turns an error of the reader, or a missing library, into an error that names the source."""
        extra = needing(_EXTRAS[self.kind]) if self.kind in _EXTRAS else contextlib.nullcontext()
        with reading(self.path, self.kind, self.title), extra:
            yield

    @contextlib.contextmanager
    def open(self, request: Request) -> Iterator[Source]:
        if self.kind == LEROBOT:
            from stepwell._exchange.readers import lerobot

            yield lerobot.survey(self.path, request)
        elif self.kind == MINARI:
            with minari.open_minari(self.files[0], request, self.loaded) as source:
                yield source
        elif self.kind == EPISODE_FILES:
            yield arrays.survey_files(self.path, list(self.files), _open_container, request)
        elif self.kind == NPY_FILES:
            yield arrays.survey_file(NpyFolder(self.path, list(self.files)), request)
        else:
            with _open_container(self.path, request) as file:
                if isinstance(file, NpzFile) and npz_keys.TABLE in file.keys:
                    yield own_npz.survey(file, request)
                else:
                    yield arrays.survey_file(file, request)


def find(path: Path) -> Found:
    with reading(path, "a data set"):
        if not path.exists():
            raise NotFound(f"can't import {str(path)!r}: there is no such file or folder.", errno.ENOENT)
        if (path / "meta" / "info.json").exists():
            return Found(path, LEROBOT)
        if data := minari.data_folder(path):
            return Found(path, MINARI, [data])
        return _find_in_folder(path) if path.is_dir() and not _is_zarr(path) else Found(path, _kind_of_file(path))


def _is_zarr(folder: Path) -> bool:
    """A copy may have lost the outermost hidden file."""
    markers = (folders.ZARR_GROUP, folders.ZARR_NODE, f"meta/episode_ends/{folders.ZARR_ARRAY}")
    return any((folder / name).exists() for name in markers)


def _find_in_folder(folder: Path) -> Found:
    """Files in the folder itself hide those further down."""
    if inner := next(folder.glob("*/meta/info.json"), None):
        raise UsageError(f"can't import {str(folder)!r}: name one data set in it, such as {str(inner.parents[1])!r}.")
    for pattern in ("*", "*/*", "*/*/*"):
        if files := folders.files_in(folder, _EPISODE_SUFFIXES, pattern):
            return Found(folder, EPISODE_FILES, files)
        if folders.files_in(folder, [".npy"], pattern):
            return Found(folder, NPY_FILES, folders.files_in(folder, [".npy"], "**/*"))
    raise UsageError(f"can't import {str(folder)!r}: it holds no file of a known format. {_KNOWN}.")


def _kind_of_file(path: Path) -> str:
    if path.is_dir():
        return ZARR
    if not path.is_file():
        raise UsageError(f"can't import {str(path)!r}: it isn't a plain file.")
    with path.open("rb") as file:
        head = file.read(_HDF5_OFFSETS[-1] + len(_HDF5_SIGNATURE))
    if head.startswith(b"PK"):
        return _kind_of_zip(path)
    if any(head.startswith(_HDF5_SIGNATURE, offset) for offset in _HDF5_OFFSETS):
        return HDF5
    hint = next((hint for start, hint in _OTHER_FILES.items() if head.startswith(start)), f"{_KNOWN}.")
    cause = "its format is unknown: it is not a zip file, as an .npz is, nor HDF5" if head else "it is empty"
    raise UsageError(f"can't import {str(path)!r}: {cause}. {hint}")


def _kind_of_zip(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            return NPZ if folders.zarr_top(archive.namelist()) is None else ZARR
    except zipfile.BadZipFile as error:
        raise UsageError(f"can't import {str(path)!r}: it is cut short or damaged ({error}).") from None


@contextlib.contextmanager
def _open_container(path: Path, request: Request) -> Iterator[Container]:
    kind = _kind_of_file(path)
    if kind == NPZ:
        with zipfile.ZipFile(path) as archive:
            yield NpzFile(archive)
        return
    with needing(_EXTRAS[kind]), _opener_of(kind)(path, request) as container:
        yield container


def _opener_of(kind: str) -> arrays.Opener:
    if kind == HDF5:
        from stepwell._exchange.arrays.hdf5 import open_hdf5

        return open_hdf5
    from stepwell._exchange.arrays.zarr import open_zarr

    return open_zarr
