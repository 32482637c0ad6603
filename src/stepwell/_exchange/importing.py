"""Builds a table that appears whole or not at all."""

import contextlib
from collections.abc import Iterator
from typing import Protocol

from stepwell._api.handles import handle_of
from stepwell._api.store import Store
from stepwell._exchange.exporting import Progress
from stepwell._schema import arguments, schema
from stepwell._tables import drafts
from stepwell._tables.copying import StepWriter


class Source(Protocol):
    """A file or a dataset that has been opened."""

    name: str

    def add_to(self, store: Store, name: str, progress: Progress) -> None: ...


@contextlib.contextmanager
def new_table(
    store: Store, name: str, fields: schema.Fields, where: str, capacity: int | None = None, alpha: float | None = None
) -> Iterator[StepWriter]:
    """The table takes its name once all of it is durable."""
    name, declared = arguments.table_name(name), schema.declare(fields, where)
    with drafts.new_table(handle_of(store), "unfinished import ", name, capacity, declared, alpha) as draft:
        writer = StepWriter(draft, where)
        yield writer
        writer.cut_all()
