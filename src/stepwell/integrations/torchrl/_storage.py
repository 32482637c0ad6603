"""The storage. TorchRL's writer and sampler go on choosing the slots."""

from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map
from torchrl.data.replay_buffers import storages as stock
from torchrl.data.replay_buffers.storages.tensor import _flip_list

from stepwell._errors import UsageError
from stepwell._schema import arguments
from stepwell._schema.convert import Array
from stepwell._schema.flags import flag
from stepwell._slots.ring import Ring
from stepwell._slots.saving import on_loan
from stepwell._slots.stores import StoreLike
from stepwell.integrations._refusals import BadState, Unsupported
from stepwell.integrations.torchrl import _checkpoints, _form, _leaves, _steps, _writers
from stepwell.integrations.torchrl._checkpoints import Checkpointer
from stepwell.integrations.torchrl._views import View, pick

# TorchRL's other options, with the values that ask for what a Storage does anyway.
_AS_IT_IS = {
    "shared_init": (False, True),
    "existsok": (False, True),
    "auto_cleanup": (None, True),
    "cleanup_memmap": (True,),
    "compilable": (False,),
    "consolidated": (False,),
}


class Storage(stock.TensorStorage):
    """Stands in for `LazyTensorStorage` and `LazyMemmapStorage`, with one dimension and a round-robin writer.

    Args:
        scratch_dir: The storages with the same directory share a store there.
        device: Where the tensors that it returns are.
        store: A `stepwell.Store` or its path, in place of `scratch_dir` or the temporary one.
        name: Keeps the steps in the table of that name, and resumes it if it exists.
    """

    _default_checkpointer = Checkpointer
    _generator: Any = None
    shared_init = True  # Any process can write the first step.

    def __init__(
        self,
        max_size: int,
        *,
        scratch_dir: Any = None,
        device: Any = "cpu",
        ndim: int = 1,
        store: StoreLike = None,
        name: str | None = None,
        **others: Any,
    ) -> None:
        if ndim != 1:
            raise Unsupported(f"Storage has one dimension, got ndim={ndim}. Extend it with `data.reshape(-1)`.")
        for option, value in others.items():
            if value not in _AS_IT_IS.get(option, ()):
                raise Unsupported(f"Storage doesn't support {option}={value!r:.60}.")
        if device == "auto":
            raise Unsupported("Storage doesn't support device='auto'. Name the device that samples should be on.")
        # Not the parent's constructor, which expects tensors that hold everything.
        stock.Storage.__init__(self, arguments.whole(max_size, "max_size", 1))
        self.device = torch.empty(0, device=device or "cpu").device
        self._held = Ring.open(self.max_size, store=store, directory=scratch_dir, name=name, shared=True)
        self._find_seam()

    @property
    def _ring(self) -> Ring:
        """Saved storages have it under the other name."""
        return self._held

    @property
    def initialized(self) -> bool:
        return "form" in self._ring.notes

    @property
    def shape(self) -> torch.Size | None:
        return torch.Size([len(self)]) if self.initialized else None

    @property
    def _total_shape(self) -> torch.Size | None:
        return torch.Size([self.max_size]) if self.initialized else None

    @property
    def _storage(self) -> Any:
        return self._view(range(len(self))) if self.initialized else None

    @property
    def _len(self) -> int:
        return self._ring.size

    @_len.setter
    def _len(self, length: int) -> None:
        if length != self._len:
            raise Unsupported("can't assign to a Storage's length: it follows from the steps that were added.")

    @property
    def checkpointer(self) -> Checkpointer:
        return Checkpointer()

    @checkpointer.setter
    def checkpointer(self, checkpointer: Any) -> None:
        if not isinstance(checkpointer, Checkpointer | None):
            raise Unsupported(f"Storage writes its own checkpoints, and can't use {type(checkpointer).__name__}.")
        self._checkpointer = Checkpointer()

    @property
    def _rng(self) -> Any:
        return self._generator

    @_rng.setter
    def _rng(self, generator: Any) -> None:
        """A buffer sets this once it has its writer and its sampler. `attach` comes before either."""
        self._generator = generator
        for buffer in self._attached_entities[-1:]:
            _writers.meet(buffer, self._ring)

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        """Appends at the writer's cursor, or with `set_cursor=False` edits steps in place."""
        set_cursor = flag(set_cursor, "set_cursor")
        ring, slots = self._ring, self._slots(cursor, appending=set_cursor)
        try:
            form, tensors = _form.take_apart(_stacked(data) if slots.ndim else data, batched=bool(slots.ndim))
            if not set_cursor:
                _steps.overwrite(ring, slots.reshape(-1), form, tensors)
            elif np.array_equal(slots.reshape(-1), (ring.cursor + np.arange(slots.size)) % self.max_size):
                _steps.append(ring, form, tensors, slots.size)
                self._set_last_cursor(cursor if isinstance(cursor, torch.Tensor) else ring.slots(ring.span()[1] - 1))
            else:
                raise Unsupported(
                    f"Storage is for round-robin writes: expected index {ring.cursor}, got {cursor!s:.60}. "
                    "If the last write was interrupted, repeat this one: a round-robin writer is now back in step."
                )
        except BaseException:
            if set_cursor and slots.size:
                _writers.rewind(self._attached_entities, ring, (int(slots.flat[-1]) + 1) % self.max_size, slots.size)
            raise
        self._bump_mutation_revision()

    def get(self, index: Any) -> Any:
        """New tensors. A slice or a key gives views instead, which are read when they are used."""
        ring = self._ring
        _steps.form_of(ring)
        index, filled = index[0] if isinstance(index, tuple) and len(index) == 1 else index, range(ring.size)
        if isinstance(index, slice):
            return self._view(filled[index])
        if (slots := pick(filled, index)) is not None:
            return _steps.read(ring, slots, self.device)
        view = self._view(filled)
        return tree_map(lambda leaf: leaf[index], view) if isinstance(view, dict | list | tuple) else view[index]

    def state_dict(self) -> dict[str, Any]:
        return _checkpoints.to_state(self._ring)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._adopt(_checkpoints.from_state(state_dict, self._ring))

    def __repr__(self) -> str:
        return f"Storage(len={len(self)}, max_size={self.max_size}, table={self._ring.table.name!r})"

    def __getstate__(self) -> dict[str, Any]:
        """A process that is being started gets the same table. Any other pickle has a copy of the steps."""
        ring = on_loan(self._ring) if get_spawning_popen() else self._ring
        state: dict[str, Any] = stock.Storage.__getstate__(self) | {"_held": ring, "_generator": None}
        return state

    def _empty(self) -> None:
        self._ring.clear()
        self._find_seam()
        self._bump_mutation_revision()

    def _conditional_patch_leaf(self, key: Any) -> Any:
        """`update_if_present` looks at slots that may hold no step yet, so this has them all."""
        leaf = super()._conditional_patch_leaf(key)
        return View.of(self, leaf._leaf, range(self.max_size)) if isinstance(leaf, View) else leaf  # noqa: SLF001

    def _content_devices(self) -> Any:
        return {self.device}

    def _share_memory_(self) -> None:
        """Every process sees the table already."""

    def _fork_safe(self) -> bool:
        return True

    def _view(self, slots: range) -> Any:
        def column(leaf: _leaves.Form) -> Any:
            if _leaves.is_text(leaf):
                return _steps.read(self._ring, np.array(slots, int), self.device, leaf)
            return View.of(self, leaf, slots)

        return _form.put_together(_steps.form_of(self._ring), column, (len(slots),), self.device)

    def _slots(self, index: Any, appending: bool) -> Array:
        index = index[0] if isinstance(index, tuple) and len(index) == 1 else index
        count = self.max_size if appending else len(self)
        if isinstance(index, slice):
            return np.arange(*index.indices(count))
        if (slots := pick(range(count), index)) is None or slots.ndim > 1:
            raise Unsupported(f"Storage is written at an int, a slice or a flat list of ints, got {index!r:.60}.")
        return slots

    def _adopt(self, loaded: Ring) -> None:
        if (loaded.capacity, loaded.notes["shared"]) != (self.max_size, True):
            raise UsageError(f"expected a saved Storage with max_size {self.max_size}, got one of {loaded.capacity}.")
        self._ring.replace(loaded)
        self._find_seam()
        self._bump_mutation_revision()

    def _find_seam(self) -> None:
        """Tells the samplers where the newest step meets the oldest."""
        ring = self._ring
        self._set_last_cursor((ring.cursor - 1) % self.max_size if ring.added else None)


def _stacked(data: Any) -> Any:
    """As in TorchRL, a list has an item for each step."""
    try:
        return _flip_list(data) if isinstance(data, list) else data
    except (RuntimeError, TypeError, ValueError) as error:
        raise BadState(
            f"Stacking the elements of the list resulted in an error ({error!s:.200}). For one tree, pass a tuple."
        ) from None
