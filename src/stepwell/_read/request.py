"""What a read asks for, and the limits on that."""

from typing import NamedTuple

MAX_BATCH = 1 << 30
MAX_WINDOW = 1 << 24

# Names of fields, or of dicts of them. None stands for all.
Wanted = tuple[str, ...] | None


class Window(NamedTuple):
    burn_in: int
    length: int
    stride: int
    pad: bool
    across_episodes: bool
    edge: bool = False  # padding repeats the nearest step
