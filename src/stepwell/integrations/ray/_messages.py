"""What a client and a shard say to each other."""

from typing import Any, NamedTuple

from stepwell._read.request import Offsets, Seed, Window, window_ahead
from stepwell._schema.convert import Array
from stepwell.integrations.ray._wire import Column

# A shard cuts the episodes of a writer that it hasn't heard from for this many seconds.
LEASE = 120.0

# Before the names of `is_pad`, among the attributes of a draw.
IS_PAD = "is_pad:"

# An operation is a kind, its streams, and the row of its message where it stops.
RUN, ACROSS, END, CUT = range(4)
Operation = tuple[int, Any, int]


class Settings(NamedTuple):
    """Of one shard."""

    name: str
    folder: str
    ram: int | None = None
    disk: int | None = None
    capacity: int | None = None
    alpha: float | None = None
    declared: str = "[]"
    seed: int | None = None


class Write(NamedTuple):
    """A writer numbers its messages to a shard, and sends the next only when this one is acknowledged."""

    writer: str
    number: int
    fields: str
    operations: list[Operation]
    columns: dict[str, Column]
    priorities: Array | None  # a negative one stands for the largest so far, which is at least its magnitude


class Query(NamedTuple):
    fields: tuple[str, ...] | None
    n_step: int = 1
    gamma: float = 0.99
    window: Window | None = None
    first_only: tuple[str, ...] = ()
    seed: Seed | None = None
    offsets: Offsets | None = None

    @property
    def anchors(self) -> Window | None:
        """What a step must be able to anchor, to be drawn."""
        return window_ahead(self.offsets) if self.offsets else self.window


class Drawn(NamedTuple):
    """Independent draws from one shard."""

    mass: float  # of all that the shard could have drawn
    columns: dict[str, Column]
    attributes: dict[str, Column]  # of the batch, with the shard's own ids; "log_mass"; and those of `is_pad`
    excuse: str = ""  # for a mass of 0


class Reply(NamedTuple):
    value: Any
    top_priority: float  # the largest that the shard has heard of, from any shard
    next_id: int
    warnings: list[str]
