"""All that a table holds, as plain values that compare bit for bit."""

import numpy as np

from stepwell._schema.names import flatten


def bits(value):
    if isinstance(value, list):
        return [bits(item) for item in value]
    return value if isinstance(value, str | bytes) else (value.dtype.str, value.shape, value.tobytes())


def columns(batch):
    return {name: bits(value) for name, value in flatten(batch, "").items()}


def by_episode(table):
    def describe(episode):
        batch = episode.read()
        priorities = None if table.alpha is None else table.priorities(batch.ids).tolist()
        return episode.finished, episode.whole, batch.t.tolist(), priorities, columns(batch)

    return [describe(episode) for episode in table.episodes()]


def in_order(table):
    """With the steps that follow each one in its stream, within its episode."""
    windows = table.get(table.ids, length=3, fields=())
    return columns(table.get(table.ids)), np.where(windows.mask, windows.ids - table.ids.start, -1).tolist()


def options(table):
    return dict(table.fields), table.capacity, table.alpha


def files_of(path):
    """A store's files as they are, with the times of their last changes."""
    return {file.name: (file.stat().st_mtime_ns, file.stat().st_ctime_ns, file.read_bytes()) for file in path.iterdir()}
