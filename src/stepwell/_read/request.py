"""What a read asks for, and the limits on that."""

from typing import NamedTuple

MAX_BATCH = 1 << 30
MAX_WINDOW = 1 << 24
MAX_OFFSETS = 1 << 16

# Names of fields, or of dicts of them. None stands for all.
Wanted = tuple[str, ...] | None
# Such names, each with the distances of the steps to read it at.
Offsets = tuple[tuple[str, tuple[int, ...]], ...]
Seed = tuple[int, ...]


class Window(NamedTuple):
    burn_in: int
    length: int
    stride: int
    pad: bool
    across_episodes: bool
    edge: bool = False  # padding repeats the nearest step


# Every step can anchor it.
ANY_STEP = Window(burn_in=0, length=1, stride=1, pad=True, across_episodes=False)


def window_ahead(offsets: Offsets) -> Window | None:
    """What a step must be able to anchor, to be drawn with these offsets."""
    farthest = max((max(distances) for _, distances in offsets), default=0)
    return ANY_STEP._replace(length=farthest + 1) if farthest > 0 else None


class Rule(NamedTuple):
    """Which of a table's steps a view has. They must meet each part."""

    labels: tuple[tuple[str, str], ...] = ()  # keys, and their values as JSON
    episodes: bytes | None = None  # their ids as int64, in order
    newest: int | None = None

    def __str__(self) -> str:
        parts = [f"{key}={value:.60}" for key, value in self.labels]
        parts += [] if self.episodes is None else [f"{len(self.episodes) // 8:,} listed episodes"]
        parts += [] if self.newest is None else [f"the newest {self.newest:,} steps"]
        return ", ".join(parts) or "all steps"


ALL_STEPS = Rule()
