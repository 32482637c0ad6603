"""The `info` dicts that a hindsight buffer keeps for `compute_reward`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stepwell._errors import FieldError
from stepwell._schema.convert import Array
from stepwell._slots import objects
from stepwell._slots.ring import Ring

INFO = "info"


def pack(infos: Any, envs: int, ring: Ring) -> list[bytes]:
    given = [] if isinstance(infos, Mapping) or not np.iterable(infos) else list(infos)
    if len(given) != envs or not all(isinstance(info, Mapping) for info in given):
        raise FieldError(f"infos: expected a dict for each of {envs} envs, got {infos!r:.60}.")
    return [objects.pack(info, ring, "infos") for info in given]


def read(ring: Ring, ids: Array) -> Array:
    """An array of new dicts, which are empty where the id is -1 or none were kept."""
    kept = (ids >= 0) & (INFO in ring.table.fields)
    packed = iter(ring.table.get(ids[kept], fields=(INFO,))[INFO] if kept.any() else ())
    infos: Any = (objects.unpack(next(packed), ring) if is_kept else {} for is_kept in kept.tolist())
    return np.fromiter(infos, object, len(ids))
