"""Moves one table's encoded bytes between stores, without decoding them. All under the lock."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from stepwell._engine import durability, kinds, reclaim, tables
from stepwell._engine.catalog import Catalog, Checkpoint, Entry, Seal, random_number
from stepwell._engine.engine import Engine
from stepwell._engine.layout import EPISODE_SIZE, Tape, layout_of
from stepwell._engine.open_table import OpenTable
from stepwell._engine.space import GRAIN, Piece, round_up
from stepwell._errors import StoreFull
from stepwell._schema import schema

_CHUNK = 256 << 10


class EncodedTable(NamedTuple):
    """What a table is, apart from its bytes. Those are the `tapes` one after the other."""

    values: dict[str, Any]  # of its catalog entry, as plain lists and numbers
    tapes: list[tuple[int, int, int]]  # a tape, its first address and its size
    flushes: int  # of its store: no mutable field has a later stamp


def describe(table: OpenTable) -> EncodedTable:
    table.native.settle(priorities=True)
    # The table as it would be with all its dead and unused space given back.
    head, model = table.head(), Catalog()
    model.apply([["table", table.table_id, table.entry.dump()], *reclaim.trim(table, 0)[0]])
    entry, ends = model.entries[table.table_id], table.ends(head)
    tapes = [
        (tape, extents.start, max(0, min(round_up(ends.get(Tape(tape), 0)), extents.end) - extents.start))
        for tape, extents in entry.tapes.items()
    ]
    # Rows of a refused append may lie just past the head, and be copied with it.
    entry.salts = entry.salted(head.next)
    plain = {"flushed": head.dump(), "seals": [list(seal) for seal in entry.seals], "tapes": []}
    plain |= {"kinds": list(entry.kinds)} if entry.kinds else {}
    return EncodedTable(entry.dump() | plain, tapes, table.store.catalog.settings.flushes + 1)


def blank(like: OpenTable, fields: str, first: int, episode: int, notes: dict[str, Any]) -> EncodedTable:
    """An empty table with those fields, whose first step and first episode will have these ids. Its bytes are zeros."""
    entry = Entry(
        like.entry.name, 0, like.entry.capacity, like.entry.alpha, fields, fields, first, episode, notes=notes
    )
    entry.flushed = Checkpoint(first, episodes=episode, top_priority=like.head().top_priority, summed=first)
    entry.salts, entry.seals = entry.salted(0), [Seal(first, first, 0)]
    entry.kinds = kinds.choose(schema.from_text(fields))
    layout = layout_of(fields, entry.kinds, entry.alpha)
    starts = {tape: layout.address(tape, first) for tape in layout.by_id} | {Tape.EPISODES: episode * EPISODE_SIZE}
    return EncodedTable(entry.dump(), [(tape, start // GRAIN * GRAIN, GRAIN) for tape, start in starts.items()], 0)


def read(table: OpenTable, description: EncodedTable) -> Iterator[bytes]:
    buffer = memoryview(bytearray(_CHUNK))
    for tape, start, size in description.tapes:
        for done in range(0, size, _CHUNK):
            table.native.read(tape, start + done, part := buffer[: size - done])
            yield bytes(part)


def write(engine: Engine, description: EncodedTable, chunks: Iterable[bytes], **more: Any) -> int:
    """Makes a new table, and returns its id. One record names it, once all of its bytes are durable."""
    values = {**description.values, **more, "uid": random_number(7)}
    values["tapes"] = [[tape, start] for tape, start, _ in description.tapes]
    entry = Entry(values["name"], 0)
    entry.set(values)
    engine.require_ram(layout_of(entry.fields, entry.kinds, entry.alpha), f"table {values['name']!r}")
    table_id = tables.vacant_id(engine)
    places = _place(engine, description)
    for _, offset, size in places:
        engine.files.allocate(offset, size, reserve=engine.reserves)
    _fill(engine, [(offset, size) for _, offset, size in places], iter(chunks))
    durability.flush_and_count(engine, description.flushes)
    engine.session.restore(table_id, Checkpoint(*values["flushed"]))
    engine.journal.commit(["table", table_id, values], *(["grow", table_id, *place] for place in places))
    return table_id


def _place(engine: Engine, description: EncodedTable) -> list[tuple[int, int, int]]:
    """A tape, an offset and a size for each piece of free space that it will take."""
    reclaim.settle(engine)
    space, places = engine.catalog.space, []
    used = space.used_length()
    free = [piece for piece in space.free if piece[0] < used]
    free = [*free, (used, max(engine.journal.data_limit(), space.length) - used)][::-1]
    _require(engine, sum(size for _, _, size in description.tapes), sum(size for _, size in free))
    for tape, _, left in description.tapes:
        while left:
            offset, size = free.pop()
            places.append((tape, offset, taken := min(size, left)))
            left -= taken
            free += [(offset + taken, size - taken)] if size > taken else []
    return places


def _require(engine: Engine, needed: int, available: int) -> None:
    if needed > available:
        disk = engine.catalog.settings.disk
        raise StoreFull(
            f"{engine.files.location} has no room for a copy of {needed:,} bytes: disk={disk:,} leaves "
            f"{available:,}. The minimum is about disk={math.ceil((disk + needed - available) * 1.02):,}."
            + engine.files.location.advice_if_full
        )


def _fill(engine: Engine, pieces: list[Piece], chunks: Iterator[bytes]) -> None:
    chunk = memoryview(b"")
    for offset, size in pieces:
        while size:
            chunk = chunk or memoryview(next(chunks))
            part, chunk = chunk[:size], chunk[size:]
            engine.files.write(engine.files.data, offset, part)
            offset, size = offset + len(part), size - len(part)
