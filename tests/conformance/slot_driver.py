"""A driver for a drop-in that is one ring of rows, whose every slot a model can predict."""

import abc

import numpy as np
from conformance.driver import Driver, Steps


class SlotDriver(Driver):
    """Its arrays are `[rows, envs]`."""

    row_by_row = False  # it takes one row in a call
    ends_episodes = can_clear = True

    @abc.abstractmethod
    def add_rows(self, buffer, x, frame, ends): ...

    @abc.abstractmethod
    def read(self, buffer):
        """`x`, `y` and the frames, by slot."""

    def edit_slot(self, buffer, row, env, y):
        raise NotImplementedError

    def tables(self, buffer):
        return [buffer._ring.table]

    def numbers(self, batch):
        """The `x` in a batch that was read from one of its tables."""
        return batch["x"].ravel().tolist()

    def add(self, buffer, x, frame, ends):
        self.add_rows(buffer, x[None], frame[None], ends[None])

    def held(self, buffer):
        return flat_steps(*self.read(buffer))

    def edit(self, buffer, x, y):
        ((row, env),) = np.argwhere(self.read(buffer)[0] == x).tolist()
        self.edit_slot(buffer, row, env, y)


def flat_steps(x, y, frame):
    x, y, frame = map(np.asarray, (x, y, frame))
    return Steps(x.ravel(), y.ravel(), frame.reshape(x.size, -1))
