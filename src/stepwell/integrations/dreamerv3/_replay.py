"""The buffer."""

import math
import os
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from stepwell._errors import FieldError, UsageError
from stepwell._schema import arguments
from stepwell._schema.convert import Array
from stepwell._schema.flags import flag
from stepwell._slots import resuming
from stepwell._slots.ring import Ring
from stepwell._slots.stores import StoreLike
from stepwell.integrations._refusals import Unsupported
from stepwell.integrations.dreamerv3 import _checkpoints
from stepwell.integrations.dreamerv3._contents import TOKEN_BYTES, Contents
from stepwell.integrations.dreamerv3._saved import Source
from stepwell.integrations.dreamerv3._steps import as_arrays

_MODES = ("train", "report", "eval")
# How many steps `capacity` windows take depends on the workers, so the buffer evicts, and never its ring.
_ENDLESS = 2**48
_POLL_SECONDS = 0.01


class Replay:
    """Stands in for DreamerV3's `embodied.replay.Replay`. It doesn't need DreamerV3.

    Any thread may call any method, and the calls take turns.

    Args:
        length: How many steps a window has.
        capacity: How many windows the buffer keeps. Without a capacity it grows until the disk budget is used up.
        directory: Where `save` keeps the steps, and where `load` finds them.
        chunksize: Is accepted for DreamerV3's sake. There are no chunks, and only `stats` counts as if there were.
        online: Whether training takes each new step once, before it takes random windows.
        selector: Must be None, since windows are drawn uniformly.
        save_wait: Is accepted for DreamerV3's sake. `save` always waits.
        name: Any name but the default, "unnamed", keeps the steps in the table of that name, which stays after the run.
            The same name resumes it, without a `load`.
        seed: Makes the draws repeatable. Under one seed they are the same windows as DreamerV3's own buffer draws.
        store: The `stepwell.Store` to keep the steps in, or its path. The default is the store in `directory`, or else
            the process's temporary store.

    Raises:
        ValueError: An argument is invalid, or the table `name` exists and was made with other arguments.
        NotImplementedError: A `selector` is given.

    Examples:
        >>> import numpy as np
        >>> from stepwell.integrations.dreamerv3 import Replay
        >>> replay = Replay(length=8, capacity=1000)
        >>> for t in range(10):
        ...     replay.add({"image": np.zeros((64, 64, 3), np.uint8), "is_first": t == 0})
        >>> len(replay), replay.sample(4)["image"].shape
        (3, (4, 8, 64, 64, 3))
    """

    def __init__(
        self,
        length: int,
        capacity: int | None = None,
        directory: Any = None,
        chunksize: int = 1024,
        online: bool = False,
        selector: Any = None,
        save_wait: bool = False,
        name: str | None = "unnamed",
        seed: Any = 0,
        *,
        store: StoreLike = None,
    ) -> None:
        if selector is not None:
            raise Unsupported(
                "`selector` isn't supported: windows are drawn uniformly. Leave replay.fracs.uniform at 1."
            )
        self.length = arguments.whole(length, "length", 1)
        self.capacity = arguments.whole(capacity, "capacity", 1) if capacity else None
        self.chunksize, self.online = arguments.whole(chunksize, "chunksize", 1), flag(online, "online")
        self.directory, self.save_wait, self.name = _checkpoints.local_path(directory), save_wait, name
        self.metrics = {"inserts": 0, "samples": 0, "updates": 0}
        self._rng = np.random.Generator(np.random.PCG64(seed))
        self._use(self._open(store, None if name == "unnamed" else name))

    def __len__(self) -> int:
        with self._ring.locked:
            return len(self._contents.windows)

    def add(self, step: Mapping[str, Any], worker: Any = 0) -> None:
        """Copies one step of this worker into the buffer, leaving out its keys under `log/`."""
        if not isinstance(step, Mapping) or not all(isinstance(key, str) for key in step):
            raise FieldError(f"expected a step as a dict with str keys, got {step!r:.60}.")
        arrays = as_arrays({key: value for key, value in step.items() if key != "stepid" and key[:4] != "log/"})
        with self._ring.locked:
            self.metrics["inserts"] += self._contents.add(arrays, arguments.stream(worker), self.online)

    def sample(self, batch: int, mode: str = "train") -> dict[str, Array]:
        """Draws windows shaped `[batch, length, ...]`, each from one worker. It waits until there is a window."""
        count = arguments.whole(batch, "batch", 1)
        if mode not in _MODES:
            raise UsageError(f"mode: expected one of {_MODES}, got {mode!r:.60}.")
        while True:
            with self._ring.locked:
                if self._contents.windows:
                    data = self._contents.sample(count, self._rng, takes_fresh=mode == "train")
                    self.metrics["samples"] += count if mode == "train" else 0
                    return _with_ends_marked(data)
            time.sleep(_POLL_SECONDS)

    def update(self, data: Mapping[str, Any]) -> None:
        """Writes values `[B, T, ...]` back, from the first `stepid` of each row on. Evicted rows are left out."""
        if "stepid" not in data:
            raise FieldError("an update needs the key 'stepid', as `sample` gave it.")
        if data.get("priority") is not None:
            raise Unsupported("`priority` isn't supported: windows are drawn uniformly. Leave it out of the update.")
        values = as_arrays({key: value for key, value in data.items() if key != "priority"})
        stepids = values.pop("stepid")
        with self._ring.locked:
            self._contents.update(stepids, values)
            self.metrics["updates"] += math.prod(stepids.shape[:2])

    def stats(self) -> dict[str, float]:
        """Returns DreamerV3's figures. The counts are those since the last call, and `ram_gb` is the whole store's."""
        with self._ring.locked:
            windows, counts = self._contents.windows, self.metrics
            self.metrics = dict.fromkeys(counts, 0)
            return {
                "items": len(windows),
                "chunks": math.ceil(len(self._ring.table) / self.chunksize),
                "streams": len(windows.workers),
                "ram_gb": self._ring.store.usage().ram_bytes / 2**30,
                **counts,
                "replay_ratio": self.length * counts["samples"] / counts["inserts"] if counts["inserts"] else math.nan,
            }

    def save(self) -> None:
        """Makes the steps safe from a power loss. With a directory, the table stays from now on, for `load`."""
        _checkpoints.save(self._ring, self.directory)

    def load(self, data: Any = None, directory: Any = None, amount: int | None = None) -> None:
        """Goes on with the table that was saved last for its own directory, or copies the steps of another directory.

        Args:
            data: What `save` returned, which is nothing.
            directory: Where the steps were saved. The default is the buffer's own directory.
            amount: About how many of the newest windows to take. The default is `capacity`.
        """
        directory = _checkpoints.local_path(directory) or self.directory
        amount = arguments.whole(amount, "amount", 1) if amount and amount != math.inf else None
        if directory is None:
            return
        with self._ring.locked:
            if directory == self.directory and not amount and (ring := _checkpoints.to_resume(self._ring, directory)):
                return self._use(ring)
        self._copy(_checkpoints.steps_to_copy(self._ring, directory, self.length, amount or self.capacity))

    def __getstate__(self) -> dict[str, Any]:
        with self._ring.locked:
            state, contents = dict(vars(self)), self._contents
            del state["_contents"]
            rng = self._rng.bit_generator.state
            return state | {"_rng": rng, "queue": list(contents.queue), "inserted": contents.inserted}

    def __setstate__(self, state: dict[str, Any]) -> None:
        queue, inserted = state.pop("queue"), state.pop("inserted")
        vars(self).update(state, _rng=np.random.Generator(np.random.PCG64()))
        self._rng.bit_generator.state = state["_rng"]
        self._use(self._ring)
        self._contents.queue.extend(queue)
        self._contents.inserted = inserted

    def _open(self, store: StoreLike, name: str | None) -> Ring:
        ring = Ring.open(_ENDLESS, store=store, directory=self.directory, name=name)
        form = {"length": self.length, "capacity": self.capacity}
        with ring.locked:
            if "token" not in ring.notes:
                ring.note(token=os.urandom(TOKEN_BYTES).hex(), name=name, form=form)
        if ring.notes["form"] != form:
            raise resuming.refusal(ring.handle.where, f"it has {ring.notes['form']}, and this buffer {form}")
        return ring

    def _copy(self, steps: Source) -> None:
        """Into streams that no worker has."""
        prefix, streams = os.urandom(6).hex(), set()
        for name, step in steps:
            streams.add(stream := arguments.stream((prefix, name)))
            with self._ring.locked:
                self._contents.add(step, stream, online=False)
        with self._ring.locked:
            self._contents.end(streams)

    def _use(self, ring: Ring) -> None:
        self._ring, self._contents = ring, Contents(ring, self.length, self.capacity)


def _with_ends_marked(data: dict[str, Array]) -> dict[str, Array]:
    """A window opens an episode, and an episode that was abandoned ends before the next one."""
    if "is_first" in data:
        data["is_first"][:, 0] = True
        if "is_last" in data:
            data["is_last"][:, :-1][data["is_first"][:, 1:] != 0] = True
    return data
