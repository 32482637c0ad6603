"""Refuses an import as soon as it is clear that it won't fit the disk budget."""

from stepwell._errors import StoreFull
from stepwell._os.sizes import show_size
from stepwell._tables import usage
from stepwell._tables.store_handle import StoreHandle
from stepwell._tables.table_handle import TableHandle

# Frames are judged once the import has used this share of the room, and may then still shrink by this factor.
_TRIAL_SHARE, _HOPED_FOR_GAIN = 0.1, 2


class Room:
    def __init__(self, store: StoreHandle, where: str) -> None:
        used = usage.of_store(store)
        self._where, self._budget, self._free = where, used.disk_budget, used.disk_budget - used.disk_bytes

    def require_steps(self, steps: int) -> None:
        """Whatever their fields are."""
        self._require(steps * usage.LEAST_ROW_BYTES, f"{steps:,} steps need at least")

    def require_rest(self, table: TableHandle, done: int, steps: int) -> None:
        """Rows have a fixed size. What is compressed is judged by the steps so far."""
        space = usage.space_of(table)
        self._require(steps * space.row_bytes, f"{steps:,} steps need at least")
        if done and done * space.row_bytes + space.blob_bytes > self._free * _TRIAL_SHARE:
            rest = space.blob_bytes / done * (steps - done)
            least = steps * space.row_bytes + space.blob_bytes + rest / _HOPED_FOR_GAIN
            if least > self._free:
                self._require(steps * space.row_bytes + space.blob_bytes + rest, f"{steps:,} steps would take about")

    def _require(self, size: float, claim: str) -> None:
        if size > self._free:
            raise StoreFull(
                f"can't import {self._where}: {claim} {show_size(size)}, but the store has {show_size(self._free)} "
                f"left of its disk budget of {show_size(self._budget)}. Raise --disk, or use --resize or --skip."
            )
