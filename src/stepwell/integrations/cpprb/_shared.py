"""The buffers that processes share. Under any start method, a worker that is passed one uses the same table."""

import os
from typing import Any

from stepwell._errors import UsageError
from stepwell._slots.saving import on_loan
from stepwell.integrations._refusals import Unsupported
from stepwell.integrations.cpprb._form import Columns
from stepwell.integrations.cpprb._plain import ReplayBuffer
from stepwell.integrations.cpprb._prioritized import PrioritizedReplayBuffer


class MPReplayBuffer(ReplayBuffer):
    """As `cpprb.MPReplayBuffer`. It works with every `ctx` and `backend`, and needs neither."""

    _shared = True

    def __init__(
        self,
        size: int,
        env_dict: Any = None,
        *,
        logger: Any = None,
        ctx: Any = None,
        backend: str = "sharedctypes",
        **kwargs: Any,
    ) -> None:
        if backend not in ("sharedctypes", "SharedMemory"):
            raise UsageError(f"backend: expected 'sharedctypes' or 'SharedMemory', got {backend!r:.60}.")
        if kwargs.get("Nstep"):
            raise Unsupported(
                f"{type(self).__name__} has no Nstep, and cpprb's ignores it. Give it to each worker's own buffer."
            )
        super().__init__(size, env_dict, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ring": on_loan(self._ring)}


class MPPrioritizedReplayBuffer(MPReplayBuffer, PrioritizedReplayBuffer):
    """As `cpprb.MPPrioritizedReplayBuffer`: it always skips the slots written since the last sample."""

    _sampler: int | None = None  # the process that `_sampled_below` is from

    def sample(self, batch_size: int, beta: float = 0.4) -> Columns:
        if self._sampler != os.getpid():
            self._ring.note(sampled=True)
            self._sampler = os.getpid()
        return super().sample(batch_size, beta)

    def _first_stale_id(self) -> int:
        """If only other processes sample, there is no telling."""
        return 2**62 if self._sampler != os.getpid() and self._ring.notes.get("sampled") else self._sampled_below
