"""Where the episodes are in a ring to which they were added one after the other."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell._slots.ring import Ring
from stepwell.integrations.sheeprl._common import Arrays

_AT_ONCE = 1 << 14


class Index:
    """The first id and the length of each whole, finished episode. It is read from the table, and never saved."""

    def __init__(self, ring: Ring) -> None:
        self._ring, self._stop = ring, 0
        self.starts, self.lengths = np.empty((2, 0), np.int64)
        self.evicted = 0  # episodes, since it was made

    def current(self) -> "Index":
        live = self._ring.table.ids
        if live.stop != self._stop:
            for start in range(max(live.start, self._stop), live.stop, _AT_ONCE):
                self._scan(range(start, min(start + _AT_ONCE, live.stop)))
            gone = int(np.searchsorted(self.starts, live.start))
            self.starts, self.lengths = self.starts[gone:], self.lengths[gone:]
            self._stop, self.evicted = live.stop, self.evicted + gone
        return self

    def _scan(self, ids: range) -> None:
        batch = self._ring.table.get(ids, fields=("terminated", "truncated"))
        last = batch["terminated"].reshape(-1).astype(bool) | batch["truncated"].reshape(-1).astype(bool)
        self.starts = np.concatenate([self.starts, (batch.ids - batch.t)[last]])
        self.lengths = np.concatenate([self.lengths, batch.t[last] + 1])


class StoredEpisodes(Sequence[Arrays]):
    """Oldest first. Each is read when it is asked for, as read-only arrays `[length, ...]`."""

    def __init__(self, ring: Ring, index: Index) -> None:
        self._ring, self._starts, self._lengths = ring, index.starts, index.lengths

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return [self[i] for i in range(len(self))[at]]
        arrays = self._ring.get(self._starts[at] + np.arange(self._lengths[at]))
        for array in arrays.values():
            array.flags.writeable = False
        return arrays
