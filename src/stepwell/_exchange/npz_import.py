"""An `.npz` file as a table: one that we wrote, or any whose arrays have a row for each step."""

import contextlib
import json
import lzma
import tokenize
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stepwell._api.handles import handle_of
from stepwell._api.store import Store
from stepwell._errors import StepwellError, UsageError, os_errors, warn
from stepwell._exchange import exporting, importing, npy, npz_keys
from stepwell._exchange.jumps import JumpFinder
from stepwell._schema import arguments, bfloat16, convert, labels, names, schema
from stepwell._schema.field import MAX_STEP_BYTES, Field, is_ragged, is_text
from stepwell._tables.copying import FINISHES_EPISODE, Places, StepWriter

_MAX_ARRAYS = 2 * names.MAX_FIELDS + 16
_MAX_DESCRIPTION = 4 << 20
# What zipfile, its codecs, NumPy's header parser and our own reading raise on bytes that make no sense.
_MALFORMED = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError),
    *(tokenize.TokenError, SyntaxError, ValueError, TypeError, LookupError, OverflowError),
)


@contextlib.contextmanager
def open_npz(path: Path) -> Iterator["NpzFile"]:
    """Checks all that can be checked without reading the steps."""
    with contextlib.ExitStack() as closing:
        with _reading(path):
            archive = closing.enter_context(zipfile.ZipFile(path))
            members = [info for info in archive.infolist() if not info.is_dir()]
            if len(members) > _MAX_ARRAYS:
                raise ValueError(f"it has {len(members):,} arrays, past the limit of {names.MAX_FIELDS} fields")
            if strays := [info.filename for info in members if not info.filename.endswith(".npy")]:
                raise ValueError(f"it holds {names.some(strays)}, and an .npz file holds only .npy arrays")
            file = NpzFile(path, [npy.Rows(archive, info, closing) for info in members])
        yield file


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    with os_errors("read", str(path)):
        try:
            yield
        except _MALFORMED as error:
            if isinstance(error, StepwellError):
                raise
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or "it is cut short"
            raise UsageError(f"can't import {str(path)!r} as .npz: {cause.rstrip('.'):.400}.") from None


class NpzFile:
    def __init__(self, path: Path, arrays: list[npy.Rows]) -> None:
        self._path, self._where = path, repr(str(path))
        self.name, self._options = "replay", dict[str, Any]()
        self._fields: dict[str, Field] = {}
        self._columns: dict[str, npy.Rows] = {}
        self._lengths: dict[str, npy.Rows] = {}
        self._places: list[npy.Rows] = []
        self._priorities: npy.Rows | None = None
        self._labels: tuple[npy.Rows, npy.Rows] | None = None  # their lengths, and their text
        by_key = {array.key: array for array in arrays}
        if len(by_key) < len(arrays):
            raise ValueError(f"it has {Counter(array.key for array in arrays).most_common(1)[0][0]!r} twice")
        per_step = self._describe_ours(by_key) if npz_keys.TABLE in by_key else self._describe_foreign(arrays)
        if len({array.shape[:1] for array in per_step}) != 1:
            counts = ", ".join(f"{array.key!r} {array.shape}" for array in per_step)
            raise ValueError(f"each array needs a row for each step, but it has {counts}")
        self.steps = per_step[0].shape[0]
        self._step_bytes = sum(array.size for array in arrays) // max(1, self.steps)
        schema.declare(self._fields, self._where)

    def add_to(self, store: Store, name: str, progress: exporting.Progress) -> None:
        at_once = max(1, handle_of(store).piece_bytes // (self._step_bytes + 256))
        with importing.new_table(store, name, self._fields, self._where, **self._options) as importer:
            jump_finder = None if self._places else self._foreign_jump_finder(at_once)
            for done in range(0, self.steps, at_once):
                count = min(at_once, self.steps - done)
                with _reading(self._path):
                    steps = {name: self._read(name, count) for name in self._fields}
                    places = Places(*(rows.read(count) for rows in self._places)) if self._places else None
                    priorities = self._priorities.read(count) if self._priorities else None
                    texts = self._read_labels(count, *self._labels) if self._labels else None
                if places is None:
                    _add_foreign(importer, steps, count, jump_finder)
                else:
                    importer.add(steps, places, priorities, texts)
                progress((done + count) / self.steps)

    def _foreign_jump_finder(self, at_once: int) -> JumpFinder | None:
        """Jumps end episodes only if most rows follow on. Otherwise `next_obs` was made in some other way."""
        counter = JumpFinder(self._fields)
        with _reading(self._path), contextlib.ExitStack() as closing:
            columns = {name: self._columns[name].again(closing) for name in counter.fields}
            for done in range(0, self.steps if columns else 0, at_once):
                counter.find({name: rows.read(min(at_once, self.steps - done)) for name, rows in columns.items()})
        if 0 < counter.jumps <= counter.joints:
            warn(
                f"{self._where}: in {counter.jumps:,} places that no flag marks, `{counter.fields[0]}` isn't the "
                f"previous row's `next_{counter.fields[0]}`. An episode ends at each of these jumps."
            )
            return JumpFinder(self._fields)
        if not {"terminated", "truncated"} & self._fields.keys():
            warn(f"{self._where} has no `terminated`, `truncated`, `terminals` or `timeouts`, so it is one episode.")
        return None

    def _read(self, name: str, count: int) -> Any:
        field, rows = self._fields[name], self._columns[name]

        def read(count: int) -> convert.Array:
            """An `.npy` file can say only that a bfloat16 has two bytes."""
            array = rows.read(count)
            return array.view(field.dtype) if bfloat16.is_it(field.dtype) and array.dtype == "V2" else array

        if name not in self._lengths:
            return read(count).tolist() if is_text(field) else read(count)
        lengths = self._lengths[name].read(count).tolist()
        if min(lengths) < 0 or max(lengths) * rows.size > MAX_STEP_BYTES * rows.shape[0]:
            raise ValueError(f"the lengths of {rows.key!r} are out of range")
        values = np.split(read(sum(lengths)), np.cumsum(lengths[:-1], dtype=np.int64))
        return [convert.from_bytes(bytearray(value), field) for value in values] if is_text(field) else values

    def _read_labels(self, count: int, lengths: npy.Rows, text: npy.Rows) -> list[bytes]:
        sizes = lengths.read(count).tolist()
        if not 0 <= min(sizes) <= max(sizes) <= labels.MAX_LABEL_BYTES:
            raise ValueError("the lengths of its labels are out of range")
        return [labels.checked_text(text.read(size).tobytes(), self._where) if size else b"" for size in sizes]

    def _describe_ours(self, arrays: dict[str, npy.Rows]) -> list[npy.Rows]:
        """Returns the arrays that have a row for each step."""
        if arrays[npz_keys.TABLE].size > _MAX_DESCRIPTION:
            raise ValueError("its table's description is too long")
        facts = json.loads(arrays[npz_keys.TABLE].read(1).tobytes())
        if facts["version"] not in (npz_keys.VERSION, npz_keys.VERSION_WITH_LABELS):
            raise ValueError(f"it has version {facts['version']!r} of our layout. Upgrade Stepwell to read it")
        self.name, self._fields = facts["name"], schema.from_text(json.dumps(facts["fields"]))
        self._columns = {name: arrays[npz_keys.key_of(name)] for name in self._fields}
        ragged = (name for name, field in self._fields.items() if is_ragged(field))
        self._lengths = {name: arrays[npz_keys.LENGTHS + npz_keys.key_of(name)] for name in ragged}
        self._places = [arrays[npz_keys.OURS + name] for name in Places._fields]
        counts = [*self._places, *self._lengths.values()]
        if facts["version"] == npz_keys.VERSION_WITH_LABELS:
            self._labels = arrays[npz_keys.LABEL_LENGTHS], arrays[npz_keys.LABELS]
            counts.append(self._labels[0])
        if any(array.dtype != np.int64 or len(array.shape) != 1 for array in counts):
            raise ValueError(f"its arrays under {npz_keys.OURS!r} must be flat and int64")
        if facts["capacity"] is not None:
            self._options["capacity"] = arguments.whole(facts["capacity"], "capacity", max(1, counts[0].shape[0]))
        if facts["alpha"] is not None:
            self._options["alpha"] = arguments.real(facts["alpha"], "alpha", arguments.MAX_ALPHA)
            counts.append(arrays[npz_keys.PRIORITY])
            self._priorities = counts[-1]
        known = {npz_keys.TABLE, *(array.key for array in (*counts, *self._columns.values(), *(self._labels or ())))}
        if added := arrays.keys() - known:
            raise ValueError(f"its description lacks {names.some(added)}. Remove its {npz_keys.OURS!r} keys too")
        return counts + [array for name, array in self._columns.items() if name not in self._lengths]

    def _describe_foreign(self, arrays: list[npy.Rows]) -> list[npy.Rows]:
        """Returns the arrays that have a row for each step."""
        skipped = [array.key for array in arrays if not array.shape or array.key.startswith("metadata/")]
        for array in (array for array in arrays if array.key not in skipped):
            if (name := npz_keys.field_of(array.key)) in self._columns:
                raise ValueError(f"{self._columns[name].key!r} and {array.key!r} would both be the field {name!r}")
            self._columns[name], self._fields[name] = array, _field_of(array)
        if not any(array.size for array in self._columns.values()):
            raise ValueError("it holds no steps")
        if skipped:
            warn(f"{self._where}: left out {names.some(skipped)}, which isn't an array of steps.")
        return list(self._columns.values())


def _add_foreign(importer: StepWriter, steps: dict[str, Any], count: int, jump_finder: JumpFinder | None) -> None:
    places = Places.in_one_stream(count)
    if jump_finder:
        jumps = jump_finder.find(steps)
        if jumps[0]:
            importer.finish(stream=0)
        places.end[:-1] = np.where(jumps[1:], FINISHES_EPISODE, 0)
    importer.add(steps, places, by_flags=True)


def _field_of(array: npy.Rows) -> Field:
    try:
        if array.dtype.itemsize > MAX_STEP_BYTES:
            raise ValueError(f"{array.dtype} is past the limit of {MAX_STEP_BYTES >> 20} MiB a step")
        return Field(array.shape[1:], array.dtype)
    except ValueError as error:
        raise ValueError(f"{array.key!r}: {error}") from None
