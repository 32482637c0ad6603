"""The storage. TorchRL's writer and sampler go on choosing the slots."""

from multiprocessing.context import get_spawning_popen
from typing import Any

import torch
from torch.utils._pytree import tree_map
from torchrl.data.replay_buffers import storages as stock

from stepwell._errors import UsageError
from stepwell._schema import arguments
from stepwell._schema.flags import flag
from stepwell._slots.ring import Ring
from stepwell._slots.saving import on_loan
from stepwell._slots.stores import StoreLike
from stepwell.integrations._refusals import Unsupported
from stepwell.integrations.torchrl import _checkpoints, _form, _leaves, _shape, _steps, _writers, _writing
from stepwell.integrations.torchrl._checkpoints import Checkpointer
from stepwell.integrations.torchrl._grid import Grid, as_tuple
from stepwell.integrations.torchrl._views import View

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
    """Stands in for TorchRL's `LazyTensorStorage` and `LazyMemmapStorage`, under a round-robin writer.

    Args:
        max_size: How many steps it holds, over all envs.
        scratch_dir: A directory. The storages that are given the same one share a store there.
        device: The device of the tensors that it returns.
        ndim: With 2, the storage is shaped `[time, envs]` and each env is a stream. The first steps say how many envs
            there are.
        store: The `stepwell.Store` to keep the steps in, or its path. The default is the store in `scratch_dir`, or
            else the process's temporary store.
        name: Keeps the steps in the table of this name, which stays after the run, and resumes that table if it exists.
            Without a name the storage gets a fresh table, which goes away with it.
        **others: TorchRL's other options. Each is accepted only with a value that asks for what this storage does
            anyway.

    Raises:
        ValueError: An argument is invalid, or the table `name` exists and was made with other arguments.
        NotImplementedError: `device` is "auto", or another option has a value that isn't supported.

    Examples:
        >>> import torch
        >>> from tensordict import TensorDict
        >>> from torchrl.data import TensorDictReplayBuffer
        >>> from stepwell.integrations.torchrl import Storage
        >>> buffer = TensorDictReplayBuffer(storage=Storage(1000), batch_size=32)
        >>> slots = buffer.extend(TensorDict({"observation": torch.zeros(10, 4)}, [10]))
        >>> buffer.sample()["observation"].shape
        torch.Size([32, 4])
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
        for option, value in others.items():
            if value not in _AS_IT_IS.get(option, ()):
                raise Unsupported(f"Storage doesn't support {option}={value!r:.60}.")
        if device == "auto":
            raise Unsupported("Storage doesn't support device='auto'. Name the device that samples should be on.")
        # Not the parent's constructor, which expects tensors that hold everything.
        stock.Storage.__init__(self, arguments.whole(max_size, "max_size", 1))
        self.device = torch.empty(0, device=device or "cpu").device
        self.ndim = arguments.whole(ndim, "ndim", 1)
        self._held = _shape.open_ring(self._asked_size, self.ndim, store, scratch_dir, name)
        self._find_seam()

    @property
    def _ring(self) -> Ring:
        """The ring, in its table's current shape. The attribute is called `_held` because saved storages have that."""
        return self._held if self.ndim == 1 else self._held.catch_up()

    @property
    def max_size(self) -> int:
        """How many steps it holds, rounded up to whole rows once it is known how many envs there are."""
        return self._ring.capacity if self.ndim > 1 and self.initialized else self._asked_size

    @max_size.setter
    def max_size(self, size: int) -> None:
        if "_held" in vars(self) and size != self.max_size:
            raise Unsupported("can't assign to a Storage's max_size. Make another, and copy the steps into it.")
        self.__dict__["max_size"] = size

    @property
    def _asked_size(self) -> int:
        size: int = vars(self)["max_size"]
        return size

    @property
    def initialized(self) -> bool:
        """Whether a first step has fixed what the storage holds."""
        return "form" in self._ring.notes

    @property
    def shape(self) -> torch.Size | None:
        """The shape of the part that is filled, or None before the first step."""
        return _shape.filled(self._ring) if self.initialized else None

    @property
    def _total_shape(self) -> torch.Size | None:
        return _shape.total(self._ring) if self.initialized else None

    @property
    def _storage(self) -> Any:
        return self._view(self._filled()) if self.initialized else None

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
        if flag(set_cursor, "set_cursor"):
            _writing.append(self._ring, cursor, data, self._asked_size, self.ndim, self._attached_entities)
            self._set_last_cursor(cursor if isinstance(cursor, torch.Tensor) else _shape.newest_row(self._ring))
        else:
            _writing.edit(self._ring, self._filled(), cursor, data)
        self._bump_mutation_revision()

    def get(self, index: Any) -> Any:
        """Reads steps as new tensors. A slice or a key gives views instead, which are read when they are used."""
        filled, items = self._filled(), as_tuple(index)
        if (part := filled.sliced(items)) is not None:
            return self._view(part)
        if (slots := filled.at(items)) is not None:
            return _steps.read(self._ring, slots, self.device)
        view, index = self._view(filled), items[0] if len(items) == 1 else index
        return tree_map(lambda leaf: leaf[index], view) if isinstance(view, dict | list | tuple) else view[index]

    def flatten(self) -> Any:
        """Returns a storage of one dimension, over views of the steps that this one has now."""
        return self if self.ndim == 1 else stock.TensorStorage(self._view(Grid.of((self._ring.size,))))

    def state_dict(self) -> dict[str, Any]:
        """Returns a snapshot of the steps, for `load_state_dict`."""
        return _checkpoints.to_state(self._ring)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Replaces the steps by those of a snapshot."""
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
        every_slot = Grid.of(_shape.total(self._ring))
        return View.of(self, leaf._leaf, every_slot) if isinstance(leaf, View) else leaf  # noqa: SLF001

    def _content_devices(self) -> Any:
        return {self.device}

    def _share_memory_(self) -> None:
        """Every process sees the table already."""

    def _fork_safe(self) -> bool:
        return True

    def _filled(self) -> Grid:
        _steps.form_of(self._ring)
        return Grid.of(_shape.filled(self._ring))

    def _view(self, grid: Grid) -> Any:
        def column(leaf: _leaves.Form) -> Any:
            if _leaves.is_text(leaf):
                return _steps.read(self._ring, grid.slots(), self.device, leaf)
            return View.of(self, leaf, grid)

        return _form.put_together(_steps.form_of(self._ring), column, grid.shape, self.device)

    def _adopt(self, loaded: Ring) -> None:
        if difference := _shape.mismatch(loaded.handle, self._asked_size, self.ndim):
            raise UsageError(f"can't load this checkpoint: {difference}")
        self._ring.replace(loaded)
        self._find_seam()
        self._bump_mutation_revision()

    def _find_seam(self) -> None:
        """Tells the samplers where the newest step meets the oldest."""
        self._set_last_cursor(_shape.newest_row(self._ring))
