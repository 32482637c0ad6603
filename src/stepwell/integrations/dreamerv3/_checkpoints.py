"""DreamerV3's way to save: the steps stay in a directory, and the checkpoint itself holds nothing.

A table's notes say when it was saved, for which directory, and whose steps it has been given.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any

from stepwell._api.handles import handle_of
from stepwell._api.store import open as open_store
from stepwell._api.table import Table
from stepwell._schema import arguments
from stepwell._slots.ring import Ring
from stepwell._slots.stores import FOLDER
from stepwell.integrations._refusals import Unsupported
from stepwell.integrations.dreamerv3 import _saved


def local_path(directory: Any) -> str | None:
    """DreamerV3's own paths are known by their text."""
    if directory is None or not str(directory):
        return None
    if "://" in str(directory):
        raise Unsupported(f"`directory` must be on a local disk, got {str(directory)!r}. Choose a local logdir.")
    return arguments.path(str(directory) if hasattr(directory, "glob") else directory)


def save(ring: Ring, directory: str | None) -> None:
    store = ring.handle.store
    if directory is not None and store.temporary:
        raise Unsupported(
            f"can't save for {directory!r} from a temporary store. Give the buffer a `store=` with a path."
        )
    if directory is not None:
        notes = {"saved_at": time.time_ns(), "saved_for": _as_noted(ring, directory)}
        handle_of(ring.writable).set_notes(notes, keep_for_good=True)
        # Others can find the table from now on, so its next write says who is writing.
        ring.forget_claim()
        ring.note()
    if not store.temporary:
        store.flush()


def to_resume(ring: Ring, directory: str) -> Ring | None:
    """The saved table that can take the place of this one, if this one is fresh and empty."""
    if ring.handle.owner is None or ring.added:
        return None
    table = _saved.newest_table(ring.store, _as_noted(ring, directory), named_too=False)
    return None if table is None else Ring.of(table)


def steps_to_copy(ring: Ring, directory: str, length: int, amount: int | None) -> _saved.Source:
    """Those that were saved for the directory, unless the ring has had them."""
    with _saved_table(ring, directory) as table:
        if table is not None:
            source = Ring.of(table)
            token, stop = source.notes["token"], table.ids.stop
            if token != ring.notes["token"]:
                yield from _saved.steps_of_table(source, length, amount, _loaded(ring).get(token, 0))
                ring.note(loaded={**_loaded(ring), token: stop})
        elif chunks := [
            chunk for chunk in _saved.chunks_in(directory) if chunk.name > _loaded(ring).get(directory, "")
        ]:
            yield from _saved.steps_of_chunks(chunks, length, amount)
            ring.note(loaded={**_loaded(ring), directory: chunks[-1].name})


@contextlib.contextmanager
def _saved_table(ring: Ring, directory: str) -> Iterator[Table | None]:
    """From the ring's store, or else from the directory's own."""
    noted, path = _as_noted(ring, directory), os.path.join(directory, FOLDER)
    if noted is None and ring.notes["name"] == ring.table.name and ring.added:
        yield ring.table
    elif (table := _saved.newest_table(ring.store, noted, named_too=noted is not None)) is not None:
        yield table
    elif noted is not None and os.path.isdir(path):
        with open_store(path, ram=ring.handle.store.ram, readonly=True) as store:
            yield _saved.newest_table(store, None, named_too=True)
    else:
        yield None


def _loaded(ring: Ring) -> Any:
    """How far each source has been copied: a table's next id by its token, and a directory's newest chunk."""
    return ring.notes.get("loaded", {})


def _as_noted(ring: Ring, directory: str) -> str | None:
    """None if the store lies in it, so that the two can be moved or copied together."""
    return None if ring.handle.store.path == os.path.realpath(os.path.join(directory, FOLDER)) else directory
