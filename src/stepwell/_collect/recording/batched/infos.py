"""Each step's own `info`, also where the env has gone on to its next episode."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from stepwell._collect import vector_infos
from stepwell._collect.recording.batched import finals, rows
from stepwell._collect.vector_infos import Info
from stepwell._errors import FieldError, UsageError
from stepwell._schema.convert import Array, to_array


def keys_of(infos: Any) -> set[Any]:
    each = infos if vector_infos.has_rows(infos) else [infos]
    return {key for info in each for key in info}


def overwritten(key: str) -> UsageError:
    return UsageError(
        f"the env resets in the same step and gives no 'final_info', so the last info[{key!r}] of an episode may be "
        "the next episode's. Make the env in next-step mode, or store the value from before each step with `attach`."
    )


class _Partial(dict[Any, Any]):
    """An `info` without the keys that a reset has overwritten."""

    def __init__(self, info: Info, lost: Collection[Any]) -> None:
        super().__init__((key, value) for key, value in info.items() if key not in lost)
        self._lost = lost

    def __missing__(self, key: Any) -> Any:
        raise overwritten(key) if key in self._lost else KeyError(key)


class StepInfos:
    """The infos of one result.

    Args:
        replaced: The rows whose env has reset in this step.
        reset_keys: The keys that the env's `reset` gives.
    """

    def __init__(self, infos: Any, replaced: Array, reset_keys: Collection[Any]) -> None:
        self._infos, self._replaced, self._reset_keys, self._count = infos, replaced, reset_keys, len(replaced)

    def of_row(self, row: int, wanted: Collection[str]) -> Info:
        info = vector_infos.of_env(self._infos, row, self._count)
        if not self._replaced[row]:
            return self._final_of_running(row) | info
        if info.get("final_info") is not None:
            return dict(info["final_info"])
        for key in wanted:
            if key in self._reset_keys:
                raise overwritten(key)
        return _Partial({key: value for key, value in info.items() if key not in finals.KEYS}, self._reset_keys)

    def _final_of_running(self, row: int) -> Info:
        """When ManiSkill resets some envs, all envs' infos move to 'final_info'. Gymnasium's masks hide the others'."""
        final = self._infos.get("final_info") if isinstance(self._infos, Mapping) else None
        return vector_infos.of_env(final, row, self._count) if isinstance(final, Mapping) else {}

    def columns(self, keys: Collection[str], real: Array) -> dict[str, Any] | None:
        """What `of_row` would give for the real rows, as arrays. None if that takes a look at each row."""
        if keys and not isinstance(self._infos, Mapping):
            return None
        found = {key: self._column(key, real) for key in keys}
        return None if any(column is None for column in found.values()) else found

    def _column(self, key: str, real: Array) -> Any:
        final, in_final = self._infos.get("final_info"), real & self._replaced
        if not isinstance(final, Mapping):
            is_own = not in_final.any() or (final is None and key not in self._reset_keys)
            return self._arrays(self._infos, key, real) if is_own else None
        if (in_final & ~self._having(self._infos, "final_info")).any():
            return None
        in_final |= real & ~self._having(self._infos, key)
        if not in_final.any() or not (real & ~in_final).any():
            return self._arrays(final if in_final.any() else self._infos, key, real)
        running, ended = self._arrays(self._infos, key, real & ~in_final), self._arrays(final, key, in_final)
        if running is None or ended is None or rows.columns(running).keys() != rows.columns(ended).keys():
            return None
        at = np.flatnonzero(in_final)
        return rows.put(rows.some(running, np.arange(self._count)), at, rows.some(ended, at), f"info[{key!r}]")

    def _having(self, infos: Mapping[Any, Any], key: Any) -> Array:
        mask = infos.get(f"_{key}")
        return np.full(self._count, key in infos) if mask is None or key not in infos else to_array(mask).astype(bool)

    def _arrays(self, infos: Mapping[Any, Any], key: Any, needed: Array) -> Any:
        """None unless all the needed rows have it, as numbers."""
        if (needed & ~self._having(infos, key)).any():
            return None
        if isinstance(value := infos[key], Mapping):
            parts = {name: self._arrays(value, name, needed) for name in value if not vector_infos.is_mask(name, value)}
            return None if any(part is None for part in parts.values()) else parts
        try:
            array = to_array(value)
        except FieldError:
            return None
        if array.dtype.kind in "SU":
            return None
        return array if array.shape[:1] == (self._count,) else np.repeat(array[None], self._count, axis=0)
