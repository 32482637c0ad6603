"""Creates, changes and drops a store's tables."""

from collections.abc import Mapping
from typing import Any

from stepwell import _native
from stepwell._engine import kinds, reclaim, upgrading
from stepwell._engine.catalog import LINEAGE, Checkpoint, Entry, Seal, random_number
from stepwell._engine.engine import ENTRY_BYTES, OPEN_TABLE_BYTES, Engine
from stepwell._engine.layout import layout_of
from stepwell._engine.open_table import OpenTable
from stepwell._errors import USE_A_NEW_TABLE, UsageError
from stepwell._schema import schema
from stepwell._schema.field import Field


def create(
    engine: Engine, name: str, capacity: int | None, declared: Mapping[str, Field], alpha: float | None, **more: Any
) -> int:
    """Under the lock. `more` sets other values of its entry. Returns the new table's id."""
    upgrading.upgrade(engine)
    table_id = vacant_id(engine)
    engine.session.restore(table_id, Checkpoint())
    entry = Entry(name, random_number(7), capacity, alpha, schema.to_text(declared), salts=[(0, random_number(4))])
    engine.journal.commit(["table", table_id, entry.dump() | more])
    return table_id


def vacant_id(engine: Engine) -> int:
    """Under the lock. Makes sure that the budgets have room for one more table."""
    table_id = engine.catalog.free_id()
    if table_id >= _native.MAX_TABLES:
        raise UsageError(f"{engine.files.location} has reached the limit of {_native.MAX_TABLES:,} tables.")
    engine.budget.require(ENTRY_BYTES + OPEN_TABLE_BYTES, f"a store of {len(engine.catalog.entries) + 1:,} tables")
    engine.journal.make_room_for_head(table_id)
    return table_id


def changes(table: OpenTable, capacity: int | None, declared: Mapping[str, Field], alpha: float | None) -> list[object]:
    """Under the lock. The operations that give an existing table these options."""
    entry, values = table.entry, dict[str, object]()
    if alpha is not None and alpha != entry.alpha:
        raise UsageError(f"{table.where} has alpha={entry.alpha}, which can't become {alpha}. {USE_A_NEW_TABLE}.")
    stored = table.layout.fields or schema.from_text(entry.declared)
    if (merged := schema.merge(stored, declared, bool(entry.fields), table.where)) != stored:
        values["declared"] = schema.to_text(merged)
    if capacity in (None, entry.capacity):
        return [["set", table.table_id, values]] if values else []
    first, next_id = table.native.span()
    if capacity is not None and next_id - first > capacity:
        raise UsageError(
            f"{table.where} holds {next_id - first:,} steps, so capacity={capacity:,} would drop some. "
            f"Call table.discard(before={next_id - capacity}) first, if that is what you want."
        )
    # Steps that the old capacity evicted must not come back.
    return [*reclaim.trim(table, first)[0], ["set", table.table_id, values | {"capacity": capacity}]]


def fix_fields(table: OpenTable, declared: str, fields: Mapping[str, Field]) -> None:
    """Does nothing if another writer has fixed or declared fields since `declared` was read."""
    text, stored = schema.to_text(fields), kinds.choose(fields)
    with table.store.changing:
        table.native.span()
        if table.entry.fields or table.entry.declared != declared:
            return
        layout = layout_of(text, stored, table.entry.alpha)
        table.store.require_ram(layout, table.where)
        table.store.journal.commit(["set", table.table_id, {"fields": text, "kinds": stored}])


def unfix_fields(table: OpenTable, **values: Any) -> None:
    """Takes back `fix_fields` if no step was added after all. Its entry then gets these values too."""
    with table.store.changing:
        if table.native.span()[1] == 0:
            emptied = [["keep", table.table_id, tape, 0, 0] for tape in table.entry.tapes]
            table.store.journal.commit(
                ["set", table.table_id, {"fields": None, "kinds": None, "seals": [Seal()], **values}],
                *emptied,
                urgent=True,
            )


def drop(engine: Engine, table_id: int) -> None:
    """Under the lock."""
    reclaim.commit_and_return(engine, [["drop", table_id]])
    engine.session.touch(table_id, False)


def replace(engine: Engine, old_id: int, new_id: int) -> None:
    """Under the lock. In one record, drops a table and puts one that is durable in its place. Both have notes."""
    old, new = engine.catalog.entries[old_id], engine.catalog.entries[new_id]
    values = {"owner": old.owner, "notes": {**(new.notes or {}), LINEAGE: old.lineage}}
    reclaim.commit_and_return(engine, [["drop", old_id], ["rename", new_id, old.name], ["set", new_id, values]])
    engine.session.touch(old_id, False)


def clear(table: OpenTable, notes: dict[str, Any]) -> None:
    """Under the lock. In one record, drops all steps and sets the notes. Forgets the largest priority."""
    store, head = table.store, table.head()
    dropping = reclaim.trim(table, head.next)[0] if table.size() else []
    store.journal.commit(*dropping, ["set", table.table_id, {"notes": notes}], urgent=True)
    store.session.restore(table.table_id, head._replace(top_priority=0.0))
    store.session.touch(table.table_id, True)
