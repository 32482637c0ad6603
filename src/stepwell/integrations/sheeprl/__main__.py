"""Runs SheepRL's command line, with its off-policy algorithms on Stepwell's buffers."""

import sys

from sheeprl.cli import run
from sheeprl.data import buffers as stock

from stepwell.integrations import sheeprl as ours

# These keep one rollout, which they read whole and edit in place.
_ON_POLICY = ("a2c", "ppo", "ppo_recurrent")


def _plug_in() -> None:
    """Each algorithm's modules have bound the classes by name. The checkpoint callback keeps the base classes."""
    for path, module in list(sys.modules.items()):
        if path.startswith("sheeprl.algos.") and path.split(".")[2] not in _ON_POLICY:
            for name in ours.__all__:
                if vars(module).get(name) is getattr(stock, name):
                    setattr(module, name, getattr(ours, name))


if __name__ == "__main__":
    _plug_in()
    run()
