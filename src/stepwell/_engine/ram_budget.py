"""Shares out `ram`. What the catalog, scratch space and window indexes don't take is mapped."""

import os

from stepwell import _native
from stepwell._errors import UsageError
from stepwell._os.cgroups import memory_limit
from stepwell._os.sizes import show_size

MIN_RAM = 4_000_000
# Write buffers, read windows, the decoder's cache, and the code that runs them.
_FIXED = 2 << 20
# Touching a page can map its whole folio, which may reach this far past the end of what we use.
_FOLIO = 2 << 20
# The read cache of a store that is mostly mapped needs to hold only its bases.
_BASES = 32 << 20
_MAX_HELPERS = 7


def default_ram() -> int:
    return max(MIN_RAM, min(1 << 30, memory_limit() // 4))


class RamBudget:
    """In sixteenths of `ram`: the encoders' cache gets 2, streams 1, and idle outputs and reading threads share 5."""

    def __init__(self, ram: int, session: _native.Session) -> None:
        self.ram, self._session = ram, session
        self._charges: dict[object, int] = {}
        self._charged = self._applied = 0
        self._has_frames = self._is_outgrown = False
        self._apply()

    @staticmethod
    def mapping_size(ram: int) -> int:
        return max(0, ram // 2 - _FIXED - _FOLIO) >> 16 << 16

    @property
    def used(self) -> int:
        return min(self.ram, _FIXED + self._charged + self._session.used_memory())

    @property
    def piece_bytes(self) -> int:
        """How much of a table a long job may hold at a time."""
        return min(4 << 20, self.ram // 64)

    def lower(self, ram: int) -> None:
        self.ram = min(self.ram, ram)
        self._apply()

    def follow(self, data_bytes: int, has_frames: bool) -> None:
        """Where there are frames, the read cache gets a part of what would be mapped."""
        facts = self._has_frames or has_frames, data_bytes > 2 * self.ram
        if facts != (self._has_frames, self._is_outgrown):
            self._has_frames, self._is_outgrown = facts
            self._apply()

    def charged(self, name: object) -> int:
        return self._charges.get(name, 0)

    def fits(self, more: int) -> bool:
        return more <= self._flexible()

    def require(self, more: int, what: str) -> None:
        """Refuses, naming the least `ram` that would do, unless there is room for `more` bytes."""
        if more > 0 and not self.fits(more):
            least = -(-(_FIXED + self._charged + more) * 16 // 13 // 10**6) * 10**6
            raise UsageError(
                f"{what} needs more than ram={show_size(self.ram)!r}. The minimum is ram='{least // 10**6}MB'."
            )

    def charge(self, name: object, size: int) -> None:
        """Sets what `name` takes."""
        self._charged += size - self._charges.pop(name, 0)
        if size:
            self._charges[name] = size
        if abs(self._charged - self._applied) > 64 << 10:
            self._apply()

    def _flexible(self) -> int:
        return self.ram * 13 // 16 - _FIXED - self._charged

    def _apply(self) -> None:
        self._applied = self._charged
        flexible = max(0, self._flexible())
        # Each thread that reads beside the first has scratch space of its own. The helpers for long reads are such.
        per_thread = _FIXED // 2 + self.charged("scratch")
        helpers = min(_MAX_HELPERS, (os.cpu_count() or 1) - 1, flexible // 8 // per_thread)
        flexible -= helpers * per_thread
        outputs = min(flexible, self.ram * 5 // 16)
        mapped = max(0, flexible - outputs - _FOLIO)
        read_cache = min(mapped // 2, _BASES) if self._has_frames else 0
        # Of a store that is far larger, few reads would find their bytes in the mapping anyway.
        if self._has_frames and self._is_outgrown:
            read_cache = mapped * 7 // 8
        more_threads = min(max(4, os.cpu_count() or 1), outputs // 4 // per_thread)
        self._session.set_limits(
            mapped=mapped - read_cache,
            encoders=self.ram // 8,
            read_cache=read_cache,
            streams=self.ram // 16,
            outputs=outputs - more_threads * per_thread,
            gatherers=1 + more_threads,
            helpers=helpers,
        )
