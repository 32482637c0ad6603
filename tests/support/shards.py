"""Reads a sharded table's stores straight from this machine's disk."""

from pathlib import Path

import stepwell


def stored(table, fields=None):
    """Every episode's steps, and whether it is finished. `len` waits for this process's writes."""
    len(table)
    for place in table._plan.places:
        with stepwell.open(Path(place.folder) / "store", readonly=True) as store:
            for episode in store.tables[table.name].episodes():
                yield episode.read(fields=fields), episode.finished
