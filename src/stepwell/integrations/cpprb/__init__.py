"""cpprb's replay buffers, on disk. It doesn't need cpprb.

>>> from stepwell.integrations.cpprb import ReplayBuffer
>>> buffer = ReplayBuffer(1000, {"obs": {"shape": 3}, "rew": {}})
>>> buffer.add(obs=[1, 2, 3], rew=0.5)
0
>>> buffer.sample(32)["rew"].shape
(32, 1)
"""

from typing import NoReturn

from stepwell.integrations._refusals import Unsupported
from stepwell.integrations.cpprb._plain import ReplayBuffer
from stepwell.integrations.cpprb._prioritized import PrioritizedReplayBuffer
from stepwell.integrations.cpprb._shared import MPPrioritizedReplayBuffer, MPReplayBuffer

__all__ = ["MPPrioritizedReplayBuffer", "MPReplayBuffer", "PrioritizedReplayBuffer", "ReplayBuffer"]

for _name in __all__:
    globals()[_name].__module__ = __name__

_HELPERS = ("LaBERlazy", "LaBERmax", "LaBERmean", "create_before_add_func", "create_env_dict")
_OTHERS = ("HindsightReplayBuffer", "ReverseReplayBuffer", "SelectiveReplayBuffer", "create_buffer", "train")


def __getattr__(name: str) -> NoReturn:
    if name in _HELPERS:
        raise Unsupported(f"import {name} from cpprb itself: it works with these buffers.")
    if name in _OTHERS:
        raise Unsupported(f"Stepwell has no drop-in for cpprb's {name}. It has {', '.join(__all__)}.")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
