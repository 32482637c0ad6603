"""Each library at its default settings, behind the same few calls.

`native(steps)` puts steps into the form that the library takes, which is never timed.
"""

import contextlib
import importlib
import importlib.util
import sys
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cpprb
import gymnasium
import numpy as np
import stable_baselines3.common.buffers
import torch
import torchrl.data
from tensordict import TensorDict

import stepwell
from benchmarks.data import Recording, Step, rows


class Buffer:
    """`example` has a leading axis of steps."""

    buffer: Any

    def fill(self, chunks: Iterable[Step]) -> Any:
        for chunk in chunks:
            self.extend(chunk)
        return self

    def extend(self, steps: Step) -> None:
        for index in range(len(steps["reward"])):
            self.add(self.native(rows(steps, slice(index, index + 1))))

    def native(self, step: Step) -> Any:
        """From a batch of one step."""
        return rows(step, 0)

    def add(self, step: Any) -> Any:
        return self.buffer.add(step)

    def sample(self, size: int) -> Any:
        return self.buffer.sample(size)


class Stepwell(Buffer):
    def __init__(self, path: Path, capacity: int | None, alpha: float | None = None, **options: Any) -> None:
        self.store = stepwell.open(path, **options)
        self.buffer = self.store.table("replay", capacity=capacity, alpha=alpha)

    def extend(self, steps: Step) -> None:
        self.buffer.extend(steps)


def ten_times_ram(path: Path, chunks: list[Step], ram: int = 64_000_000) -> Stepwell:
    buffer = Stepwell(path, None, ram=ram)
    while buffer.store.usage().disk_bytes < 10 * ram:
        buffer.fill(chunks)
    buffer.store.flush()
    # Filling can take minutes, and some kernels drop the pages that have lain idle meanwhile.
    with (path / "stepwell.data").open("rb") as file:
        while file.read(1 << 20):
            pass
    return buffer


class NumPyRing(Buffer):
    """Holds each frame once, and stacks them by fancy indexing. It has the recording, so there is nothing to add."""

    def __init__(self, recording: Recording, steps: int) -> None:
        rounds = -(-steps // len(recording))
        columns = {
            name: np.tile(getattr(recording, name), rounds) for name in ("action", "reward", "terminated", "truncated")
        }
        stacks = np.concatenate([recording.stacks + index * len(recording.frames) for index in range(rounds)])
        self._ring = Recording(
            np.concatenate([recording.frames] * rounds), stacks, **columns, arrange=recording.arrange
        )
        self._steps, self._random = steps, np.random.default_rng(0)

    def sample(self, size: int) -> Any:
        return self._ring.rows(self._random.integers(self._steps, size=size))


class StableBaselines(Buffer):
    def __init__(self, example: Step, capacity: int, envs: int = 1) -> None:
        obs, action = example["obs"][0], example["action"][0]
        observations = gymnasium.spaces.Box(0, 255, obs.shape, obs.dtype)
        actions = gymnasium.spaces.Box(-1, 1, action.shape) if action.shape else gymnasium.spaces.Discrete(18)
        self.buffer = stable_baselines3.common.buffers.ReplayBuffer(capacity, observations, actions, "cpu", n_envs=envs)

    def native(self, step: Step) -> Any:
        infos = [{"TimeLimit.truncated": bool(flag)} for flag in step["truncated"]]
        done = step["terminated"] | step["truncated"]
        return step["obs"], step["next_obs"], step["action"], step["reward"], done, infos

    def add(self, step: Any) -> None:
        self.buffer.add(*step)


class Cpprb(Buffer):
    """`shared` turns on `next_of` and, if frames are `stacked` on the first axis, `stack_compress`.

    That wants the stack on the last axis.
    """

    def __init__(
        self, example: Step, capacity: int, shared: bool = False, stacked: bool = True, kind: Any = cpprb.ReplayBuffer
    ) -> None:
        self._shared, self._stacked = shared, shared and stacked and example["obs"].ndim >= 4
        step = self.native(rows(example, slice(1)))
        spec = {name: {"shape": np.shape(value) or 1, "dtype": value.dtype} for name, value in step.items()}
        options = {"next_of": "obs"} | ({"stack_compress": "obs"} if self._stacked else {}) if shared else {}
        self.buffer = kind(capacity, {k: v for k, v in spec.items() if not (shared and k == "next_obs")}, **options)

    def native(self, step: Step) -> Any:
        step = rows(step, 0)
        if self._stacked:
            step |= {name: np.ascontiguousarray(np.moveaxis(step[name], 0, -1)) for name in ("obs", "next_obs")}
        return step

    def extend(self, steps: Step) -> None:
        super().extend(steps) if self._shared else self.buffer.add(**steps)

    def add(self, step: Any) -> None:
        self.buffer.add(**step)
        if self._shared and (step["terminated"] or step["truncated"]):
            self.buffer.on_episode_end()


class TorchRL(Buffer):
    def __init__(self, capacity: int, folder: Path | None = None, **options: Any) -> None:
        data = torchrl.data
        storage = data.LazyMemmapStorage(capacity, scratch_dir=folder) if folder else data.LazyTensorStorage(capacity)
        self.buffer = data.ReplayBuffer(storage=storage, **options)

    def native(self, step: Step) -> Any:
        return self._tensors(step)[0]

    def extend(self, steps: Step) -> None:
        self.buffer.extend(self._tensors(steps))

    def _tensors(self, steps: Step) -> TensorDict:
        return TensorDict({name: torch.from_numpy(value) for name, value in steps.items()}, len(steps["reward"]))


class SheepRL(Buffer):
    def __init__(self, capacity: int, kind: str = "ReplayBuffer") -> None:
        self.buffer = getattr(_sheeprl_buffers(), kind)(capacity)

    def native(self, step: Step) -> Any:
        return {name: value.reshape(len(value), 1, *(value.shape[1:] or (1,))) for name, value in step.items()}

    def extend(self, steps: Step) -> None:
        self.buffer.add(self.native(steps))


def _sheeprl_buffers() -> types.ModuleType:
    """SheepRL's own buffer module. Importing its package would import every algorithm, and Lightning and Hydra."""
    if "sheeprl" not in sys.modules:
        sys.modules["sheeprl"] = importlib.util.module_from_spec(importlib.util.find_spec("sheeprl"))
        # Only `sample_tensors`, which no benchmark calls, uses anything from this module.
        utilities = sys.modules["sheeprl.utils.utils"] = types.ModuleType("sheeprl.utils.utils")
        utilities.NUMPY_TO_TORCH_DTYPE_DICT = {}
    return importlib.import_module("sheeprl.data.buffers")


@contextlib.contextmanager
def everyone(folder: Path, example: Step, capacity: int, stacked: bool = True) -> Any:
    """Empty buffers of every library, by name."""
    ours = Stepwell(folder / "stepwell", capacity)
    with ours.store:
        yield {
            "Stepwell": ours,
            "SB3": StableBaselines(example, capacity),
            "cpprb": Cpprb(example, capacity),
            "cpprb, deduplicated": Cpprb(example, capacity, shared=True, stacked=stacked),
            "TorchRL": TorchRL(capacity),
            "TorchRL, memmap": TorchRL(capacity, folder / "torchrl"),
            "SheepRL": SheepRL(capacity),
        }
