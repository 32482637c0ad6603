"""DreamerV3's replay buffer, on disk. `python -m stepwell.integrations.dreamerv3` trains with it plugged in.

It stands in for `embodied.replay.Replay`, and needs nothing of DreamerV3 itself.
"""

from stepwell.integrations.dreamerv3._replay import Replay

__all__ = ["Replay"]

Replay.__module__ = __name__
