"""What all the tables of one open store share in one process: its files, lock, catalog and RAM budget."""

import weakref
from collections.abc import Callable, Iterable

from stepwell import _native
from stepwell._engine.catalog import Catalog
from stepwell._engine.files import PAGE, Files
from stepwell._engine.journal import Journal
from stepwell._engine.layout import Layout
from stepwell._engine.ram_budget import RamBudget
from stepwell._engine.space import Piece
from stepwell._errors import damaged
from stepwell._os import mounts

# On these, blocks are reserved and then written through the mapping. Elsewhere reserving promises nothing.
_RESERVING = {"ext4", "xfs", "tmpfs", "overlay"}
# Only these never need a new block to write to one that is reserved. XFS does if a copy shares it.
_OVERWRITING = {"ext4", "tmpfs"}


class OpenStore:
    """Every use of `catalog` or `journal` is inside `with store.locked` or `with store.changing`.

    Both take the store's lock and catch up with the other processes. `locked` may be entered again, as
    by a signal handler; `changing` may not.

    Args:
        follow: Is told the ids of the tables whose entries have changed, or None for all.
    """

    def __init__(self, files: Files, ram: int, follow: Callable[[set[int] | None], None]) -> None:
        self.files, self.identity = files, files.identity()
        filesystem = mounts.filesystem(files.path)
        self.reserves, self.is_local = filesystem in _RESERVING, filesystem in mounts.LOCAL
        if filesystem not in _OVERWRITING and not files.readonly:
            _native.catch_write_faults()
        self.warned_of_eviction = False
        # What discards and drops have freed: the pieces whose blocks are still to be returned, and whether any ever.
        self.let_go: list[Piece] = []
        self.has_let_go = False
        self.has_heads = files.size(files.heads) >= PAGE  # a read-only store can do without
        self.session = _native.Session(
            files.location.to_bytes(),
            data=files.data,
            heads=files.heads if self.has_heads else -1,
            locks=files.locks,
            mapped=RamBudget.mapping_size(ram),
            mapped_writes=self.reserves and not files.readonly,
            readonly=files.readonly,
            engine=weakref.proxy(self),
        )
        self.budget = RamBudget(ram, self.session)
        self.journal = Journal(files, self.session, follow)

    @property
    def locked(self) -> _native.Section:
        return self.session.locked()

    @property
    def changing(self) -> _native.Section:
        return self.session.changing()

    @property
    def catalog(self) -> Catalog:
        return self.journal.catalog

    def check_length(self, salvage: bool = False) -> list[str]:
        """Returns what a repair must make do with."""
        catalog, size = self.catalog, self.files.size(self.files.data)
        if catalog.space.length > catalog.settings.disk:
            raise damaged(self.files.path, "its catalog names more space than its budget")
        if size >= catalog.settings.length:
            return []
        problem = f"its data file has {size:,} bytes, not {catalog.settings.length:,}"
        if not salvage:
            raise damaged(self.files.path, problem)
        return [problem]

    def require_ram(self, layout: Layout, where: str, more: int = 0) -> None:
        more += max(0, layout.working_bytes - self.budget.charged("scratch"))
        tables = len(self.catalog.entries)
        self.budget.require(more, f"{where}, with steps of {layout.step_bytes:,} bytes, as one of {tables:,} tables,")


def lock_all(stores: Iterable[OpenStore]) -> _native.Section:
    """In an order that all processes share."""
    return _native.lock_all([store.session for store in sorted(set(stores), key=lambda store: store.identity)])
