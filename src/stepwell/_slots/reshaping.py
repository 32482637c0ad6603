"""For a buffer that learns how many envs it has only from its first steps."""

from stepwell._api.handles import handle_of
from stepwell._slots.ring import Ring
from stepwell._tables.table_handle import TableHandle


def reshape(ring: Ring, rows: int, width: int) -> None:
    """Under the lock, for a ring that has never had a step. Other processes have to `catch_up`."""
    table = handle_of(ring.writable)
    ring.note(width=width)
    TableHandle.get_or_create(table.store, table.name, rows * width, {}, None)
    catch_up(ring)


def catch_up(ring: Ring) -> Ring:
    """Has the ring take on the shape of its table, which may have been reshaped or replaced."""
    width, capacity = ring.notes["width"], ring.handle.capacity
    if capacity and (ring.capacity, len(ring._streams)) != (capacity, width):  # noqa: SLF001
        ring.capacity, ring._streams = capacity, list(range(width))  # noqa: SLF001
    return ring
