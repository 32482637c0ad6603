import copy
import pickle

import numpy as np
from conformance.driver import FRAME
from conformance.slot_driver import SlotDriver, flat_steps
from gymnasium import spaces

from stepwell.integrations import sb3


class Sb3(SlotDriver):
    row_by_row = True

    def make(self, capacity, **options):
        space = spaces.Box(0, 255, (FRAME,), np.uint8)
        return sb3.ReplayBuffer(capacity, space, spaces.Box(-1e9, 1e9, (1,)), "cpu", self.envs, **options)

    def add_rows(self, buffer, x, frame, ends):
        buffer.add(frame[0], frame[0], 0 * x.T, x[0], ends[0], [{}, {}])

    def edit_slot(self, buffer, row, env, y):
        buffer.actions[row, env] = y

    def read(self, buffer):
        rows = slice(buffer.size())
        return buffer.rewards[rows], buffer.actions[rows][..., 0], buffer.observations[rows]

    def sample(self, buffer):
        batch = buffer.sample(64)
        return flat_steps(batch.rewards, batch.actions, batch.observations)

    def clear(self, buffer):
        buffer.reset()

    def numbers(self, batch):
        return batch["reward"].tolist()


class Sb3ByReference(Sb3):
    def make(self, capacity, **options):
        return super().make(capacity, by_reference=True, **options)

    def ways_of_saving(self):
        return {
            "reference": lambda buffer, folder, store: pickle.loads(pickle.dumps(buffer)),
            "deepcopy": lambda buffer, folder, store: copy.deepcopy(buffer),
        }


DRIVERS = {"sb3": Sb3(), "sb3-by-reference": Sb3ByReference()}
