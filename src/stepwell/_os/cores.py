"""How many cores a process should keep busy."""

import sys

from stepwell._os.cgroups import usable_cores


def own_cores() -> int:
    """The usable cores, of which each of a `DataLoader`'s workers has only a share."""
    # Another thread may be halfway through importing it.
    get_worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    worker = get_worker_info() if get_worker_info else None
    # The process that trains needs one too.
    return max(1, usable_cores() // (worker.num_workers + 1 if worker else 1))
