"""What all the tables of one open store share in one process: its files, lock, catalog and RAM budget."""

import os
import weakref
from collections.abc import Callable

from stepwell import _native
from stepwell._engine.catalog import Catalog
from stepwell._engine.files import Files
from stepwell._engine.journal import Journal
from stepwell._engine.layout import Layout
from stepwell._engine.ram_budget import RamBudget


class OpenStore:
    """Every use of `catalog` or `journal` is inside `with store.locked` or `with store.changing`.

    Both take the store's lock and catch up with the other processes. `locked` may be entered again, as
    by a signal handler; `changing` may not.

    Args:
        follow: Is told the ids of the tables whose entries have changed, or None for all.
    """

    def __init__(self, files: Files, ram: int, follow: Callable[[set[int] | None], None]) -> None:
        self.files = files
        self.reserves = files.reserves()
        self.warned_of_eviction = False
        self.session = _native.Session(
            os.fsencode(files.path),
            data=files.data,
            heads=files.heads,
            locks=files.locks,
            mapped=RamBudget.mapping_size(ram),
            mapped_writes=self.reserves and not files.frozen,
            frozen=files.frozen,
            engine=weakref.proxy(self),
        )
        self.locked, self.changing = self.session.section(change=False), self.session.section(change=True)
        self.budget = RamBudget(ram, self.session)
        self.journal = Journal(files, self.session, follow)

    @property
    def catalog(self) -> Catalog:
        return self.journal.catalog

    def require_ram(self, layout: Layout, where: str, more: int = 0) -> None:
        more += max(0, layout.working_bytes - self.budget.charged("scratch"))
        tables = len(self.catalog.entries)
        self.budget.require(more, f"{where}, with steps of {layout.step_bytes:,} bytes, as one of {tables:,} tables,")
