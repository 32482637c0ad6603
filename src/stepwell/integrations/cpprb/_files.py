"""The `.npz` files of `save_transitions`. They hold pickles, so only load those that you trust."""

import pickle
import zipfile
import zlib
from typing import Any

import numpy as np

from stepwell._errors import NotFound, UsageError, os_errors
from stepwell.integrations.cpprb._form import Columns

_VERSION = 1
_NOT_OURS = (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error, pickle.UnpicklingError)


def write(file: Any, columns: Columns, nstep: bool) -> None:
    entries: Any = {"safe": True, "version": _VERSION, "data": columns, "Nstep": nstep, "cache": None, "next_of": None}
    with os_errors("write", str(file)):
        np.savez_compressed(file, **entries)


def read(file: Any, nstep: bool) -> Columns:
    entries = _entries(file)
    if entries["version"] != _VERSION:
        raise UsageError(f"{file!r} has cpprb's format version {entries['version']}, and only {_VERSION} is known.")
    if bool(entries["Nstep"]) != nstep:
        raise UsageError(f"{file!r} and this buffer mismatch: only {'the buffer' if nstep else 'the file'} has Nstep.")
    columns: Columns = entries["data"]
    if entries["safe"]:
        return columns
    # The short form finds a successor in the next slot, and lists the steps for which that, or their stack, is wrong.
    names = () if entries["next_of"] is None else entries["next_of"]
    columns |= {f"next_{name}": np.roll(columns[name], -1, axis=0) for name in names}
    for slot, values in entries["cache"].items():
        for name, value in values.items():
            columns[name][slot] = value
    return columns


def _entries(file: Any) -> dict[str, Any]:
    with os_errors("read", str(file)):
        try:
            with np.load(file, allow_pickle=True) as saved:
                return {name: saved[name][()] for name in ("safe", "version", "data", "Nstep", "cache", "next_of")}
        except FileNotFoundError as error:
            raise NotFound(f"there is no file {file!r}. Saving adds '.npz' to a name.", error.errno) from None
        except _NOT_OURS as error:
            raise UsageError(f"{file!r} isn't a whole file from `save_transitions` ({error!r:.80}).") from error
