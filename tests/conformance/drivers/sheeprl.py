import numpy as np
from conformance.driver import Driver
from conformance.slot_driver import SlotDriver, flat_steps
from sheeprl.data import SequentialReplayBuffer

from stepwell.integrations import sheeprl


def rows_of(x, frame, ends):
    flags = {"terminated": ends[..., None], "truncated": np.zeros((*x.shape, 1), bool)}
    return {"x": x[..., None], "y": 0 * x[..., None], "frame": frame, **flags}


def steps_of(batch):
    return flat_steps(batch["x"], batch["y"], batch["frame"])


class SheepRl(SlotDriver):
    can_clear = False

    def make(self, capacity, **options):
        return sheeprl.ReplayBuffer(capacity // self.envs, self.envs, **options)

    def add_rows(self, buffer, x, frame, ends):
        buffer.add(rows_of(x, frame, ends))

    def edit_slot(self, buffer, row, env, y):
        buffer["y"][row, env] = y

    def read(self, buffer):
        rows = slice(None if buffer.full else buffer._pos)
        return buffer["x"][rows][..., 0], buffer["y"][rows][..., 0], buffer["frame"][rows]

    def sample(self, buffer):
        return steps_of(buffer.sample(64))


class Independent(SheepRl):
    def make(self, capacity, **options):
        rows = capacity // self.envs
        return sheeprl.EnvIndependentReplayBuffer(rows, self.envs, buffer_cls=SequentialReplayBuffer, **options)

    def edit_slot(self, buffer, row, env, y):
        super().edit_slot(buffer.buffer[env], row, 0, y)

    def read(self, buffer):
        return [np.concatenate(parts, 1) for parts in zip(*map(super().read, buffer.buffer), strict=True)]

    def sample(self, buffer):
        return steps_of(buffer.sample(32, sequence_length=2))

    def tables(self, buffer):
        return [each._ring.table for each in buffer.buffer]


class Episodes(Driver):
    envs, slack, can_edit, keeps_only_finished = 1, 5, False, True

    def make(self, capacity, **options):
        return sheeprl.EpisodeBuffer(capacity, 1, self.envs, obs_keys=["frame"], **options)

    def add(self, buffer, x, frame, ends):
        buffer.add(rows_of(x[None], frame[None], ends[None]))

    def held(self, buffer):
        return steps_of({key: np.concatenate([each[key] for each in buffer.buffer]) for key in ("x", "y", "frame")})

    def sample(self, buffer):
        return steps_of(buffer.sample(32, sequence_length=2))


DRIVERS = {"sheeprl": SheepRl(), "sheeprl-independent": Independent(), "sheeprl-episodes": Episodes()}
