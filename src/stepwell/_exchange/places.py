"""Where each step stands in its stream and its episode: all that a table knows of it besides its fields."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stepwell._api.table import Table
from stepwell._engine.layout import FINISHES
from stepwell._engine.open_table import BACK, EPISODE, FLAGS, T
from stepwell._schema.convert import Array

# The bits of `Places.end`.
FINISHES_EPISODE, ENDS_STREAM = 1, 2


class Places(NamedTuple):
    """An array each, with an item for each step. A stream is numbered by the row of its first step."""

    stream: Array
    episode: Array
    t: Array
    end: Array

    @classmethod
    def in_one_stream(cls, count: int) -> "Places":
        return cls(*np.zeros((4, count), np.int64))


def places(table: Table, ids: range, at_once: int) -> Iterator[Places]:
    backing = table._open()
    streams: dict[int, int] = {}  # by the id of their newest step so far
    for start in ids[::at_once]:
        run = np.arange(start, min(start + at_once, ids.stop))
        with backing.engine.locked:
            headers, links = backing.headers(start, start + len(run)), backing.links(start, start + len(run))
        goes_on = (links > 0) & (run + links < ids.stop)
        stream = []
        for id, back, more in zip(run.tolist(), headers[:, BACK].tolist(), goes_on.tolist(), strict=True):
            stream.append(streams.pop(id - back, id - ids.start))
            if more:
                streams[id] = stream[-1]
        end = (headers[:, FLAGS] & FINISHES > 0) * FINISHES_EPISODE + ~goes_on * ENDS_STREAM
        yield Places(np.array(stream), headers[:, EPISODE], headers[:, T], end)
