"""The reading calls of Tianshou's buffers. Its own code draws the indices, so a seed gives the same batches."""

from typing import Any

import numpy as np
from tianshou import data as stock
from tianshou.data import Batch

from stepwell._errors import Missing, NotEnoughData
from stepwell._schema import arguments
from stepwell._schema.convert import Array
from stepwell.integrations._refusals import Unsupported
from stepwell.integrations.tianshou import _keys
from stepwell.integrations.tianshou._arrays import Arrays

_STACKED = ("obs", "obs_next", "info", "policy")


class Readable(stock.ReplayBuffer):
    _arrays: Arrays

    @property
    def _meta(self) -> Any:
        return self._arrays.at("") if "_arrays" in vars(self) else Batch()

    @_meta.setter
    def _meta(self, batch: Any) -> None:
        if "_arrays" in vars(self):
            self._arrays.replace("", batch)

    @property
    def _indices(self) -> Array:
        return np.arange(self.maxsize)

    @_indices.setter
    def _indices(self, indices: Array) -> None:
        """Tianshou's constructor would keep 8 bytes a slot here."""

    def __getattr__(self, key: str) -> Any:
        if "_arrays" in vars(self) and self._arrays.names(name := _keys.name_of(key)):
            return self._arrays.at(name)
        raise AttributeError(f"this {type(self).__name__} has no attribute or key {key!r}")

    def __getitem__(self, index: Any) -> Any:
        if "_arrays" not in vars(self) or not self._arrays.steps.leaves:
            raise Missing("the buffer has no key 'obs' yet. Add steps before reading.")
        if isinstance(index, slice):
            index = self.sample_indices(0) if index == slice(None) else np.arange(*index.indices(len(self)))
        arrays = self._arrays
        indices, names = arrays.clean(index), arrays.names()
        stacked = [name for name in names if _keys.path_of(name)[0] in _STACKED]
        others = [name for name in names if name not in stacked]
        if self._save_obs_next:
            groups = [(stacked, self._stacks(indices)), (others, indices)]
        else:
            # One walk back through the episodes finds the stacks of both `obs` and `obs_next`.
            stacks = self._stacks(np.array([indices, self.next(indices)]))
            groups = [(stacked, stacks[0, ...]), (others, indices), (arrays.names("obs"), stacks[1, ...])]
        at_stacks, at_indices, *at_next = map(_keys.nest, arrays.gather(*groups))
        values = {key: Batch() for key in _STACKED} | at_stacks | at_indices
        if arrays.steps.shown_reward is not None:
            values["rew"] = self.rew[indices]
        if at_next:
            values["obs_next"] = at_next[0]["obs"]
        return Batch(values)

    def get(self, index: Any, key: str, default_value: Any = None, stack_num: int | None = None) -> Any:
        """Reads one key at these indices, stacked as Tianshou's buffer stacks it."""
        if not (names := self._arrays.names(name := _keys.name_of(key))):
            return self._arrays.at(name) if default_value is None else default_value
        (values,) = self._arrays.gather((names, self._stacks(self._arrays.clean(index), stack_num)))
        return _keys.nest(values)[key]

    def sample_indices(self, batch_size: int | None) -> Array:
        """Draws indices as Tianshou's buffer does. A `batch_size` of 0 gives all of them."""
        batch_size = None if batch_size is None else arguments.whole(batch_size, "batch_size", -(2**62))
        if (batch_size or 0) > 0 and not len(self):
            raise NotEnoughData("the buffer is empty. Add steps before sampling.")
        indices = super().sample_indices(batch_size)
        return self._without_lost(indices, bool(batch_size)) if self._arrays.steps.has_lost else indices

    def prev(self, index: Any) -> Any:
        """Returns the step before each index in its episode, or the step itself if it is the oldest."""
        start, place, length = self._locate(index)
        before = (place - 1) % length
        return start + (before + self._is_last(start + before)) % length

    def next(self, index: Any) -> Any:
        """Returns the step after each index in its episode, or the step itself if it is the newest."""
        start, place, length = self._locate(index)
        return start + (place + ~self._is_last(start + place)) % length

    def unfinished_index(self) -> Array:
        """Returns the steps that don't end their episodes, but that no step follows."""
        steps, slots = self._arrays.steps, self._arrays.slots
        if not len(self):
            return np.array([], int)
        last = self.last_index[self._filled() > 0]
        if len(cuts := np.flatnonzero(steps.cut[slots.start : slots.stop])):
            last = np.union1d(last, cuts)
        return np.asarray(last[~steps.in_ram["done"][last + slots.start]])

    def hasnull(self) -> bool:
        """Returns whether any value is null. `add` checks each step, so this reads only edited or loaded ones."""
        return self._arrays.steps.has_null(self._arrays.slots)

    def set_array_at_key(self, seq: Any, key: str, index: Any = None, default_value: float | None = None) -> None:
        """Sets the values of one key, at `index` or for all steps."""
        if index is not None and self._arrays.names(name := _keys.name_of(key)):
            self._arrays.at(name)[index] = seq
            return
        # Tianshou's own code checks the arguments, and fills in the default.
        scratch = Batch(slots=self._indices)
        scratch.set_array_at_key(seq, "values_", index, default_value)
        self._meta[key] = scratch["values_"]

    def set_batch(self, batch: Any) -> None:
        """Replaces the values of the steps that it holds."""
        self._meta = batch

    def dropnull(self) -> None:
        """Raises `NotImplementedError`, since steps keep their slots."""
        raise Unsupported("dropnull isn't supported, since steps keep their slots. Assign other values to their keys.")

    def _filled(self) -> Array:
        """How many slots of each env are in use."""
        return np.array([self._size])

    def _locate(self, index: Any) -> tuple[Any, Any, Any]:
        """For each index: its env's first slot, its place after that, and the number of steps in that env."""
        if not self._arrays.steps.leaves:
            raise NotEnoughData("the buffer is empty. Add steps first.")
        size = self._arrays.steps.size
        env, place = np.divmod(arguments.ids(index, "the buffer", what="indices") % self.maxsize, size)
        return env * size, place, np.maximum(self._filled(), 1)[env]

    def _is_last(self, indices: Any) -> Any:
        steps, slots = self._arrays.steps, indices + self._arrays.slots.start
        is_last = steps.in_ram["done"][slots] | steps.cut[slots] | (indices == self.last_index[indices // steps.size])
        return is_last | ~steps.is_live(slots) if steps.has_lost else is_last

    def _stacks(self, indices: Array, depth: int | None = None) -> Array:
        """Adds a last axis with each index's stack, oldest step first. With a `depth` of 1 it adds no axis."""
        stack = [indices]
        for _ in range(1, self.stack_num if depth is None else arguments.whole(depth, "stack_num", 1)):
            stack.insert(0, self.prev(stack[0]))
        return np.stack(stack, axis=-1) if len(stack) > 1 else np.asarray(indices)

    def _without_lost(self, indices: Array, draw_again: bool) -> Array:
        """Leaves out, or draws again, the indices of the oldest steps if a power loss or a repair has taken those."""
        live = self._arrays.steps.is_live(indices + self._arrays.slots.start)
        if not draw_again or live.all():
            return np.asarray(indices[live])
        if not len(others := self.sample_indices(0)):
            raise NotEnoughData("the buffer lost all its steps in a crash or a repair. Add steps first.")
        return np.where(live, indices, self._random_state.choice(others, len(indices)))
