"""What `load` can find in a directory: a table that `save` has kept, or the chunks of DreamerV3's own buffer."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from stepwell._api.handles import handle_of
from stepwell._api.store import Store
from stepwell._api.table import Table
from stepwell._errors import warn
from stepwell._schema.convert import Array
from stepwell._slots.ring import Ring
from stepwell.integrations.dreamerv3._steps import Steps
from stepwell.integrations.dreamerv3._windows import Windows

# Steps in their order, each with a name for its stream.
Source = Iterator[tuple[str, dict[str, Array]]]


def newest_table(store: Store, directory: str | None, *, named_too: bool) -> Table | None:
    """The last that was saved for that directory, which is None for the one that the store lies in."""
    saved = []
    for table in store.tables.values():
        handle = handle_of(table)
        notes = handle.notes or {}
        # A copy has its original's notes, and an owner until it is saved itself.
        is_saved = "saved_at" in notes and handle.owner is None and notes["saved_for"] == directory
        if is_saved and (named_too or notes["name"] != table.name):
            saved.append((notes["saved_at"], table.name))
    return store.tables[max(saved)[1]] if saved else None


def steps_of_table(ring: Ring, length: int, amount: int | None, start: int) -> Source:
    """Those of its newest `amount` windows and a few more, from the id `start` on."""
    steps, stop = Steps(ring), ring.table.ids.stop
    first = Windows.of_table(ring.table, length, amount).oldest_needed(stop)
    for ids in steps.in_pieces(range(max(start, first), stop)):
        values, episodes = steps.read(ids), ring.table.get(ids, fields=[next(iter(ring.table.fields))]).episode
        for row, episode in enumerate(np.asarray(episodes).tolist()):
            yield str(episode), {key: array[row] for key, array in values.items()}


def chunks_in(directory: str) -> list[Path]:
    """Oldest first. A chunk's name is its time, its id, the id of its worker's next chunk, and its number of steps."""
    names = os.listdir(directory) if os.path.isdir(directory) else []
    parts = {name: name.removesuffix(".npz").split("-") for name in names if name.endswith(".npz")}
    return [Path(directory, name) for name in sorted(parts) if len(parts[name]) == 4 and parts[name][3].isdecimal()]


def steps_of_chunks(chunks: list[Path], length: int, amount: int | None) -> Source:
    """Those of the newest chunks that hold `amount` windows. One chunk at a time is in RAM."""
    streams: dict[str, str] = {}  # by the id of the chunk that would go on with each
    for chunk in _newest(chunks, length, amount):
        _, id, successor, steps = chunk.stem.split("-")
        if (values := _read_chunk(chunk)) is None:
            continue
        stream = streams[successor] = streams.pop(id, id)
        for row in range(int(steps)):
            yield stream, {key: array[row] for key, array in values.items()}


def _newest(chunks: list[Path], length: int, amount: int | None) -> list[Path]:
    steps_from: dict[str, int] = {}  # a chunk's and its successors'
    windows = 0
    for taken, chunk in enumerate(reversed(chunks), 1):
        _, id, successor, steps = chunk.stem.split("-")
        steps_from[id] = int(steps) + steps_from.get(successor, 0)
        windows += min(int(steps), max(0, steps_from[id] - length + 1))
        if amount and windows >= amount:
            return chunks[-taken:]
    return chunks


def _read_chunk(chunk: Path) -> dict[str, Array] | None:
    """A kill during DreamerV3's `save` can leave one cut short."""
    try:
        with chunk.open("rb") as file, np.load(file) as arrays:
            return {key: arrays[key] for key in arrays if key != "stepid"}
    except (EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        warn(f"DreamerV3's chunk {str(chunk)!r} is damaged, and its steps are left out: {error}.")
        return None
