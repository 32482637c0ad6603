"""Tables to and from Minari's datasets, without its lossy image encoding. One episode is in memory at a time."""

from stepwell.integrations.minari._export import to_minari
from stepwell.integrations.minari._import import from_minari

__all__ = ["from_minari", "to_minari"]
