"""One way to drive each drop-in. A step has a number `x`, a frame that follows from it, and a `y` that gets edited."""

import numpy as np
import torch
from gymnasium import spaces
from sheeprl.data import SequentialReplayBuffer
from tensordict import TensorDict
from torchrl.data import ReplayBuffer

from stepwell.integrations import cpprb, sb3, sheeprl, torchrl

ROWS, FRAME = 8, 6000


def frames(x):
    """Noise, so that each takes room."""
    rows = [np.random.default_rng(number).integers(256, size=FRAME, dtype=np.uint8) for number in np.ravel(x)]
    return np.reshape(rows, (*np.shape(x), FRAME))


class Driver:
    """Arrays are `[rows, envs]`."""

    envs = 2
    row_by_row = False  # it takes one row in a call
    ends_episodes = can_edit = can_clear = True

    def tables(self, buffer):
        return [buffer._ring.table]

    def numbers(self, batch):
        return batch["x"].ravel().tolist()


class Sb3(Driver):
    row_by_row = True

    def make(self, **options):
        space = spaces.Box(0, 255, (FRAME,), np.uint8)
        return sb3.ReplayBuffer(ROWS * 2, space, spaces.Box(-1e9, 1e9, (1,)), "cpu", 2, **options)

    def add(self, buffer, x, frame, ends):
        buffer.add(frame[0], frame[0], 0 * x.T, x[0], ends[0], [{}, {}])

    def edit(self, buffer, row, env, y):
        buffer.actions[row, env] = y

    def read(self, buffer):
        rows = slice(buffer.size())
        return buffer.rewards[rows], buffer.actions[rows][..., 0], buffer.observations[rows]

    def clear(self, buffer):
        buffer.reset()

    def numbers(self, batch):
        return batch["reward"].tolist()


class Cpprb(Driver):
    envs, can_edit = 1, False

    def make(self, **options):
        fields = {"x": {}, "y": {}, "frame": {"shape": FRAME, "dtype": np.uint8}}
        return cpprb.PrioritizedReplayBuffer(ROWS, fields, **options)

    def add(self, buffer, x, frame, ends):
        buffer.add(x=x, y=0 * x, frame=frame[:, 0])
        if ends[-1, 0]:
            buffer.on_episode_end()

    def read(self, buffer):
        steps = buffer.get_all_transitions()
        return steps["x"], steps["y"], steps["frame"][:, None]

    def clear(self, buffer):
        buffer.clear()


class SheepRl(Driver):
    can_clear = False

    def make(self, **options):
        return sheeprl.ReplayBuffer(ROWS, 2, **options)

    def add(self, buffer, x, frame, ends):
        flags = {"terminated": ends[..., None], "truncated": np.zeros((*x.shape, 1), bool)}
        buffer.add({"x": x[..., None], "y": 0 * x[..., None], "frame": frame, **flags})

    def edit(self, buffer, row, env, y):
        buffer["y"][row, env] = y

    def read(self, buffer):
        rows = slice(None if buffer.full else buffer._pos)
        return buffer["x"][rows][..., 0], buffer["y"][rows][..., 0], buffer["frame"][rows]


class SheepRlIndependent(SheepRl):
    def make(self, **options):
        return sheeprl.EnvIndependentReplayBuffer(ROWS, 2, buffer_cls=SequentialReplayBuffer, **options)

    def edit(self, buffer, row, env, y):
        super().edit(buffer.buffer[env], row, 0, y)

    def read(self, buffer):
        return [np.concatenate(parts, 1) for parts in zip(*map(super().read, buffer.buffer), strict=True)]

    def tables(self, buffer):
        return [each._ring.table for each in buffer.buffer]


class TorchRl(Driver):
    envs, ends_episodes = 1, False

    def make(self, **options):
        return ReplayBuffer(storage=torchrl.Storage(ROWS, **options))

    def add(self, buffer, x, frame, ends):
        columns = {"x": x[:, 0], "y": 0 * x[:, 0], "frame": frame[:, 0]}
        buffer.extend(TensorDict({key: torch.as_tensor(column) for key, column in columns.items()}, [len(x)]))

    def edit(self, buffer, row, env, y):
        step = buffer[row]
        step["y"] = torch.tensor(y)
        buffer[row] = step

    def read(self, buffer):
        steps = buffer[torch.arange(len(buffer))]
        return [steps[key].numpy()[:, None] for key in ("x", "y", "frame")]

    def clear(self, buffer):
        buffer.empty()

    def tables(self, buffer):
        return [buffer.storage._ring.table]

    def numbers(self, batch):
        return batch["data/x"].tolist()


DRIVERS = {driver.__name__: driver() for driver in (Sb3, Cpprb, SheepRl, SheepRlIndependent, TorchRl)}
