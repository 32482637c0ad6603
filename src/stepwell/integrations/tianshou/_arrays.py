"""A buffer's arrays by key, and what stands in for the `Batch` that holds them. Assignments write through."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from tianshou.data import Batch

from stepwell._errors import Missing, UsageError
from stepwell._schema import arguments
from stepwell._schema.convert import Array
from stepwell._slots.ring import check_slots
from stepwell.integrations._refusals import Unsupported
from stepwell.integrations.tianshou import _keys, _leaves
from stepwell.integrations.tianshou._columns import KeyColumn, Mirror
from stepwell.integrations.tianshou._leaves import EMPTY, Leaf
from stepwell.integrations.tianshou._steps import Steps


class Arrays:
    """The arrays of some slots: those of all envs, or of one. Its indices count from the first of them."""

    def __init__(self, steps: Steps, slots: range) -> None:
        self.steps, self.slots = steps, slots

    def names(self, parent: str = "") -> list[str]:
        """The flat names under `parent`, or all of them."""
        leaves = self.steps.leaves
        return [name for name in leaves if _keys.is_under(name, parent)] if parent else list(leaves)

    def clean(self, index: Any) -> Array:
        """Any index of an array's first axis, as numbers that aren't negative."""
        size = len(self.slots)
        if isinstance(index, slice) or index is ...:
            return np.arange(size)[index]
        if (mask := np.asarray(index)).dtype == bool and mask.shape == (size,):
            return np.flatnonzero(mask)
        indices = arguments.ids(index, "the buffer", what="indices")
        check_slots(indices, size)
        return np.asarray(indices % size)

    def gather(self, *groups: tuple[Sequence[str], Array]) -> list[dict[str, Any]]:
        """For each group of names, the values at its indices. A step is read once, however many stacks it is in."""
        leaves = self.steps.leaves
        names = list({name: None for group, _ in groups for name in group if leaves[name] != EMPTY})
        flat = np.concatenate([indices.ravel() for _, indices in groups])
        unique, places = np.unique(flat, return_inverse=True)
        rows = self.steps.read(unique + self.slots.start, names)
        results = []
        for group, indices in groups:
            own, places = places[: indices.size].reshape(indices.shape), places[indices.size :]
            results.append({n: leaves[n].as_added(rows[n].take(own, axis=0)) if n in rows else Batch() for n in group})
        return results

    def at(self, name: str) -> Any:
        """The array of that name, or the `Batch` of those under it."""
        steps = self.steps
        if name == "reward" and steps.shown_reward is not None:
            return steps.shown_reward
        if name in steps.in_ram:
            return Mirror.of(KeyColumn(steps, self.slots, name), steps.in_ram[name][self.slots.start : self.slots.stop])
        if steps.leaves.get(name, EMPTY) != EMPTY:
            return KeyColumn(steps, self.slots, name)
        if name and not self.names(name):
            raise Missing(f"the buffer has no key {_keys.spelled(name)!r}" + ("." if steps.leaves else " yet."))
        return Branch.of(self, name)

    def replace(self, parent: str, value: Any) -> None:
        """As assigning to that key of Tianshou's `_meta` does, or with no name, to all of it."""
        has_keys = _keys.is_branch(value) and _keys.items_of(value)
        values = dict(_keys.flatten(value, parent)) if has_keys else {parent: value}
        if gone := [n for n in self.names(parent) if self.steps.leaves[n] != EMPTY and not _is_array(values.get(n))]:
            raise Unsupported(f"can't remove the key {_keys.spelled(gone[0])!r} from a buffer.")
        if not self.steps.leaves:
            raise Unsupported("can't assign arrays to a buffer that has no steps. Use `from_data`, `update` or `add`.")
        arrays = {name: self._whole(name, each) for name, each in values.items() if self._is_other(name, each)}
        for name, array in arrays.items():
            self._replace_array(name, array)

    def _is_other(self, name: str, value: Any) -> bool:
        """Whether `value` is an array, and not just this buffer's own one of that name."""
        column = value.column if isinstance(value, Mirror) else value
        own = self.steps, self.slots, name
        return not _keys.is_branch(value) and not (isinstance(column, KeyColumn) and column.source == own)

    def _whole(self, name: str, value: Any) -> Any:
        """Checks that `value` has a row for every step. It may lack the empty slots' rows, as CQL's returns do."""
        array = value if hasattr(value, "detach") else np.asarray(value)
        if (
            not array.ndim
            or len(array) > len(self.slots)
            or self.steps.is_live(np.array(self.slots[len(array) :], int)).any()
        ):
            raise UsageError(f"key {_keys.spelled(name)!r}: expected {len(self.slots)} rows, got shape {array.shape}.")
        return array

    def _replace_array(self, name: str, array: Any) -> None:
        steps, leaf, indices = self.steps, Leaf.of(array), np.arange(len(array))
        values, old = leaf.fit(name, array, len(array)), steps.leaves.get(name, EMPTY)
        if old == EMPTY:
            steps.edit(indices + self.slots.start, name, values, _leaves.merged(steps.leaves, {name: leaf}))
        elif old == leaf or (name in steps.in_ram and old.shape == leaf.shape):
            KeyColumn(steps, self.slots, name).write(indices, old.fit(name, values, len(values)))
        elif len(steps.tables) == 1 and name not in steps.in_ram:
            steps.recast(name, leaf, values)
        else:
            raise Unsupported(
                f"can't change the shape or dtype of key {_keys.spelled(name)!r} in this buffer: "
                f"expected {old.dtype} {old.shape}, got {leaf.dtype} {leaf.shape}."
            )


class Branch(Batch):
    """A `Batch` of columns. A pickle or a copy of it is a plain `Batch` of arrays."""

    __slots__ = ("_arrays", "_name")

    @classmethod
    def of(cls, arrays: Arrays, name: str) -> "Branch":
        branch, depth = cls(), len(_keys.path_of(name)) if name else 0
        object.__setattr__(branch, "_arrays", arrays)
        object.__setattr__(branch, "_name", name)
        keys = {key: None for each in arrays.names(name) for key in _keys.path_of(each)[depth : depth + 1]}
        vars(branch).update({key: arrays.at(_keys.name_of(key, name)) for key in keys})
        return branch

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str | tuple) or not vars(self):
            return super().__getitem__(index)
        (values,) = self._arrays.gather((self._arrays.names(self._name), self._arrays.clean(index)))
        found = Batch()
        vars(found).update(_keys.nest(values))
        for key in _keys.path_of(self._name) if self._name else ():
            found = found[key]
        return found

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, str):
            return setattr(self, index, value)
        value = Batch(value) if isinstance(value, dict) else value
        if not _keys.is_branch(value) or vars(value).keys() - vars(self).keys():
            raise UsageError(f"expected a Batch with some of the keys {list(vars(self))}, got {value!r:.60}.")
        for key, part in vars(self).items():
            part[index] = value.get(key, Batch() if _keys.is_branch(part) else None if part.dtype == object else 0)

    def __setattr__(self, key: str, value: Any) -> None:
        name, steps = _keys.name_of(key, self._name), self._arrays.steps
        if name == "reward" and _is_stand_in(value, steps.in_ram.get(name)):
            steps.shown_reward = value
        else:
            self._arrays.replace(name, value)
            steps.shown_reward = None if name == "reward" else steps.shown_reward
        vars(self)[key] = self._arrays.at(name) if self._arrays.names(name) else value

    def items(self) -> Any:
        """`_meta` gives real arrays, since a stock buffer's `update` makes its own after their pattern."""
        return vars(self[:] if vars(self) and not self._name else self).items()

    def pop(self, key: str, default: Any = None) -> Any:
        raise Unsupported(f"can't remove the key {key!r} from a buffer.")

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return Batch, (dict(vars(self)),)


def _is_stand_in(value: Any, rewards: Array | None) -> bool:
    """While it works on one agent, a multi-agent algorithm swaps in an empty `Batch`, and then that agent's rewards."""
    if rewards is None:
        return False
    if _keys.is_branch(value):
        return not _keys.items_of(value)
    return isinstance(value, np.ndarray) and value.ndim < rewards.ndim and np.may_share_memory(value, rewards)


def _is_array(value: Any) -> bool:
    return value is not None and not _keys.is_branch(value)
