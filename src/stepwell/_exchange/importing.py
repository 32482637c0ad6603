"""The importer: it takes any reader's steps into a table that appears whole or not at all."""

import contextlib
import dataclasses
import errno
import logging
import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from stepwell._api import store as stores
from stepwell._api.handles import handle_of
from stepwell._api.store import Store
from stepwell._api.table import Table
from stepwell._errors import NotFound, StoreFull, UsageError, warn
from stepwell._exchange import formats, minari_ids, resizing
from stepwell._exchange.exporting import Progress
from stepwell._exchange.naming import Naming
from stepwell._exchange.options import Options
from stepwell._exchange.readers import minari
from stepwell._exchange.room import Room
from stepwell._exchange.source import USUAL_NAME, Account, Piece, Request, Source
from stepwell._schema import arguments, names, schema
from stepwell._schema.field import fixed_size
from stepwell._tables import drafts
from stepwell._tables.copying import StepWriter
from stepwell._tables.store_handle import StoreHandle

_DRAFT_PREFIX = "unfinished import "
# What a step brings besides its fields: its place, and the indices by which it is read.
_STEP_OVERHEAD = 256


def import_table(
    source: str | os.PathLike[str],
    store: Store | str | os.PathLike[str],
    name: str | None = None,
    *,
    episodes: str | None = None,
    rename: Mapping[str, str] | None = None,
    skip: str | Iterable[str] = (),
    resize: str | int | tuple[int, int] | None = None,
    infos: bool = True,
) -> Table:
    """Makes a new table from a file or a data set, as `stepwell import` does.

    The source is read a piece at a time, within the store's `ram`. Nothing is unpickled, run or downloaded. The table
    appears only when it is complete. What the import leaves out or has to guess is a warning, and how it read the
    source is logged to the logger "stepwell" at level INFO.

    Args:
        source: The path of an `.npz`, HDF5 or Zarr file, of a folder with such a file for each episode, or of a LeRobot
            or Minari folder. Or "minari:ID" for a local Minari dataset.
        store: The store to add the table to. If it is a path, that store is opened with the default budgets.
        name: The name of the new table. The default is the name that it was exported with, or else "replay".
        episodes: Says where episodes end, if the import can't tell. "ends:KEY" and "starts:KEY" name an array of flags
            or of row numbers, "lengths:KEY" one of episode lengths, and "number:KEY" one of each step's episode. "axis"
            is for arrays shaped `[episodes, T, ...]`, "axis:KEY" also names their true lengths, and "flat" is for
            arrays that only look so.
        rename: New names for keys or groups of keys, such as `{"dones": "terminated"}`.
        skip: A key or a group of keys to leave out, or a list of them.
        resize: A new height and width for the frames, such as `(96, 128)` or "96x128".
        infos: With False, everything under `info` or `infos` is left out.

    Returns:
        The new table.

    Raises:
        FileNotFoundError: There is no such file, folder or Minari dataset.
        FileExistsError: The store has a table of that name already.
        ValueError: The source is of no known format, its arrays disagree, `rename` or `skip` names a key that it lacks,
            or the extra that its format needs isn't installed.
        StoreFull: The steps won't fit the store's disk budget. An import evicts nothing to find room.

    Examples:
        >>> import numpy as np, stepwell, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     np.savez(f"{folder}/demos.npz", obs=[0, 1, 2, 3], actions=[1, 0, 1, 1], dones=[0, 1, 0, 1])
        ...     table = stepwell.import_table(f"{folder}/demos.npz", stepwell.open(), rename={"dones": "terminated"})
        >>> len(table.episodes()), sorted(table.fields)
        (2, ['action', 'obs', 'terminated'])
    """
    options, found = Options.of(episodes, rename, skip, resize, infos), find_source(source)
    table, account = run_import(found, store if isinstance(store, Store) else stores.open(store), name, options)
    for sentence in account.notes:
        logging.getLogger("stepwell").info("%s: %s", found.path, sentence)
    return table


def find_source(source: Any) -> formats.Found:
    if isinstance(source, str) and source.startswith(minari_ids.PREFIX):
        dataset_id = source.removeprefix(minari_ids.PREFIX)
        folder = minari_ids.folder_of(dataset_id)
        if not minari.data_folder(folder):
            advice = f"`minari download {dataset_id}` fetches a public one"
            raise NotFound(f"there is no Minari dataset at {str(folder)!r}. {advice}.", errno.ENOENT)
        return dataclasses.replace(formats.find(folder), title=f"Minari dataset {dataset_id!r}")
    if not isinstance(source, str | bytes | os.PathLike):
        raise UsageError(f"source: expected the path of a file or a folder, or 'minari:ID', got {source!r:.60}.")
    return formats.find(Path(os.fsdecode(source)).expanduser())


def run_import(
    found: formats.Found, store: Store, name: str | None, options: Options, progress: Progress = lambda share: None
) -> tuple[Table, Account]:
    job = _Import(found, handle_of(store), None if name is None else arguments.table_name(name), options)
    with job.open() as contents:
        return store.tables[job.write(contents, progress)], job.account


class _Import:
    def __init__(self, found: formats.Found, store: StoreHandle, name: str | None, options: Options) -> None:
        drafts.make_way(store, name)
        self._found, self._store, self._name, self._options = found, store, name, options
        self._where, self.account = repr(str(found.path)), Account()
        self._room = Room(store, self._where)

    @contextlib.contextmanager
    def open(self) -> Iterator[Source]:
        options, store = self._options, self._store
        naming = Naming(options.rename, options.skip, options.infos)
        request = Request(naming, options.episodes, store.ram, store.piece_bytes, self._require_room, self.account)
        with contextlib.ExitStack() as closing:
            with self._found.wording_errors():
                contents = closing.enter_context(self._found.open(request))
            naming.refuse_unused(self._where)
            if contents.steps and not contents.fields:
                raise UsageError(f"can't import {self._where}: --skip and --no-infos leave no field to store.")
            if options.episodes and contents.has_own_episodes:
                self.account.doubt("it says itself where its episodes end, so --episodes is ignored.")
            yield resizing.resized(contents, options.resize, self.account) if options.resize else contents

    def write(self, contents: Source, progress: Progress) -> str:
        """Returns the table's name."""
        name, fields = self._name or arguments.table_name(contents.name), schema.declare(contents.fields, self._where)
        new_table = drafts.new_table(self._store, _DRAFT_PREFIX, name, contents.capacity, fields, contents.alpha)
        with new_table as draft, contextlib.closing(self._pieces(contents)) as pieces:
            writer = StepWriter(draft, self._where)
            if contents.steps:
                draft.fix_fields(fields)
                self._room.require_rest(draft, 0, contents.steps)
            for piece in pieces:
                writer.add(*piece)
                self._room.require_rest(draft, writer.count, contents.steps)
                progress(writer.count / max(writer.count, contents.steps))
            writer.cut_all()
            _warn(self.account, self._where)
        return name

    def _require_room(self, steps: int) -> None:
        try:
            self._room.require_steps(steps)
        except StoreFull:
            # If this file has been imported before, more room isn't the cure.
            drafts.make_way(self._store, self._name or USUAL_NAME)
            raise

    def _pieces(self, contents: Source) -> Generator[Piece, None, None]:
        step_bytes = sum(map(fixed_size, contents.fields.values())) + contents.ragged_bytes + _STEP_OVERHEAD
        with self._found.wording_errors():
            yield from contents.pieces(max(1, self._store.piece_bytes // step_bytes))


def _warn(account: Account, where: str) -> None:
    """Before the table appears, so that where warnings are errors, none does."""
    for reason in dict.fromkeys(account.left_out.values()):
        keys = [key for key, its_reason in account.left_out.items() if its_reason == reason]
        warn(f"{where}: left out {names.some(keys)}, {'which' if len(keys) == 1 else 'each of which'} {reason}.")
    for sentence in account.doubts:
        warn(f"{where}: {sentence}")
