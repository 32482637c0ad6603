"""What this process has worked out about a table's steps. It can be dropped at any time, and is used under the lock."""

from stepwell import _native
from stepwell._engine.open_table import OpenTable
from stepwell._read.request import Window
from stepwell._read.stream_starts import Starts, StreamStarts


class TableCache:
    def __init__(self) -> None:
        self.stream_starts = StreamStarts()
        self.window_indexes: dict[Window, _native.WindowIndex] = {}  # the most recently used last


def cache_of(table: OpenTable) -> TableCache:
    cache: TableCache = table.sampling or TableCache()
    table.sampling = cache
    return cache


def stream_starts(table: OpenTable) -> Starts:
    return cache_of(table).stream_starts.find(table)
