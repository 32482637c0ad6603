"""Which env each row of a call belongs to. A pool takes and returns any of its envs, in any order."""

from typing import Any

import numpy as np

from stepwell._collect.recording import layers
from stepwell._collect.recording.batched import calls
from stepwell._collect.workers.failures import Refused
from stepwell._errors import UsageError
from stepwell._schema.convert import Array


class Order:
    """Ids are an array. Where they are all the envs in order, they are the very array `everyone`."""

    def __init__(self, env: Any, count: int) -> None:
        self.everyone = self.last = np.arange(count)
        self.is_pool = any(hasattr(layer, "recv") for layer in layers.all_of(env))
        self._is_envpool = layers.has_from(env, "envpool")
        # The envs whose result has been asked for, and hasn't come.
        self.busy = np.zeros(count, bool)

    def of_actions(self, env_id: Any) -> Array:
        """Without `env_id`, EnvPool sends them to all envs, and ale-py to those that it returned last."""
        if env_id is None:
            ids = self.everyone if self._is_envpool else self.last
        else:
            ids = self._simplest(calls.as_ids(env_id, len(self.everyone), "env_id"))
        self.require_idle(ids, "take an action. Send actions only to the envs of the last result's info['env_id']")
        return ids

    def require_idle(self, ids: Array, to: str) -> None:
        """A pool would queue both requests, and nothing in its results says which one each answers."""
        if self.is_pool and (busy := ids[self.busy[ids]]).size:
            raise Refused(f"env {busy[0]} has a result on its way, so it can't be recorded if it is to {to}.")

    def of_result(self, infos: Any, rows: int, asked: Array | None = None) -> Array:
        if (named := self._named(infos, rows)) is not None:
            self.last = self._simplest(named)
        elif rows == len(self.everyone):
            self.last = self.everyone
        elif asked is not None and rows == len(asked):
            self.last = asked
        else:
            raise UsageError(
                f"the env has num_envs={len(self.everyone)}, but returned {rows} rows with no info['env_id'] to say "
                "whose they are. Record before the wrapper that changes them."
            )
        return self.last

    def _named(self, infos: Any, rows: int) -> Array | None:
        """Where an env's infos are merged from those of single envs, 'env_id' is their own, and may mean anything."""
        is_merged = not isinstance(infos, dict) or "_env_id" in infos
        if is_merged and rows == len(self.everyone) and not self.is_pool:
            return None
        if not is_merged and "env_id" not in infos:
            return None
        ids = calls.column_of(infos, "env_id")
        if ids is None or len(ids) != rows or ids.min() < 0 or ids.max() >= len(self.everyone):
            return None
        return ids if np.bincount(ids).max() == 1 else None

    def _simplest(self, ids: Array) -> Array:
        return self.everyone if np.array_equal(ids, self.everyone) else ids
