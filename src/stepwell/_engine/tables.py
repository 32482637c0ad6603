"""Creates, changes and drops a store's tables."""

from collections.abc import Mapping
from typing import Any

from stepwell import _native
from stepwell._engine import reclaim
from stepwell._engine.catalog import Checkpoint, Entry, Seal, random_number
from stepwell._engine.engine import BACKING_BYTES, ENTRY_BYTES, Engine
from stepwell._engine.layout import layout_of
from stepwell._engine.open_table import Backing
from stepwell._errors import UsageError
from stepwell._schema import schema
from stepwell._schema.field import Field


def create(
    engine: Engine, name: str, capacity: int | None, declared: Mapping[str, Field], alpha: float | None, **more: Any
) -> int:
    """Under the lock. `more` sets other values of its entry. Returns the new table's slot."""
    slot = vacant_slot(engine)
    engine.volume.restore(slot, Checkpoint())
    entry = Entry(name, random_number(7), capacity, alpha, schema.to_text(declared), salts=[(0, random_number(4))])
    engine.log.commit(["table", slot, entry.dump() | more])
    return slot


def vacant_slot(engine: Engine) -> int:
    """Under the lock. Makes sure that the budgets have room for one more table."""
    slot = engine.catalog.free_slot()
    if slot >= _native.MAX_TABLES:
        raise UsageError(f"store {engine.files.path!r} has reached the limit of {_native.MAX_TABLES:,} tables.")
    engine.budget.require(ENTRY_BYTES + BACKING_BYTES, f"a store of {len(engine.catalog.entries) + 1:,} tables")
    engine.log.make_room_for_head(slot)
    return slot


def changes(backing: Backing, capacity: int | None, declared: Mapping[str, Field], alpha: float | None) -> list[object]:
    """Under the lock. The operations that give an existing table these options."""
    entry, values = backing.entry, dict[str, object]()
    if alpha is not None and alpha != entry.alpha:
        raise UsageError(f"{backing.where} has alpha={entry.alpha}, which can't become {alpha}. Use a new table.")
    stored = backing.layout.fields or schema.from_text(entry.declared)
    if (merged := schema.merge(stored, declared, bool(entry.fields), backing.where)) != stored:
        values["declared"] = schema.to_text(merged)
    if capacity in (None, entry.capacity):
        return [["set", backing.slot, values]] if values else []
    first, next_id = backing.ring.span()
    if capacity is not None and next_id - first > capacity:
        raise UsageError(
            f"{backing.where} holds {next_id - first:,} steps, so capacity={capacity:,} would drop some. "
            f"Call table.discard(before={next_id - capacity}) first, if that is what you want."
        )
    # Steps that the old capacity evicted must not come back.
    return [*reclaim.trim(backing, first)[0], ["set", backing.slot, values | {"capacity": capacity}]]


def fix_fields(backing: Backing, declared: str, fields: Mapping[str, Field]) -> bool:
    """Returns False if another writer has fixed or declared fields since `declared` was read."""
    text = schema.to_text(fields)
    with backing.engine.changing:
        backing.ring.span()
        if backing.entry.fields or backing.entry.declared != declared:
            return False
        layout = layout_of(text, backing.entry.alpha)
        backing.engine.require_ram(layout, backing.where)
        backing.engine.log.commit(["set", backing.slot, {"fields": text}])
    return True


def unfix_fields(backing: Backing) -> None:
    """Takes back `fix_fields` if no step was added after all."""
    with backing.engine.changing:
        if backing.ring.span()[1] == 0:
            emptied = [["keep", backing.slot, tape, 0, 0] for tape in backing.entry.tapes]
            backing.engine.log.commit(["set", backing.slot, {"fields": None, "seals": [Seal()]}], *emptied, urgent=True)


def drop(engine: Engine, slot: int) -> None:
    """Under the lock."""
    engine.log.commit(["drop", slot], urgent=True)
    engine.volume.touch(slot, False)
    reclaim.return_blocks(engine)
