import numpy as np
from conformance.driver import Driver, Steps

from stepwell.integrations.dreamerv3 import Replay

LENGTH = 2


def steps_of(batch):
    return Steps(batch["x"].ravel(), batch["y"].ravel(), batch["frame"].reshape(batch["x"].size, -1))


def through_its_directory(buffer, folder, store):
    buffer.directory = str(folder / "replay")
    data = buffer.save()
    loaded = Replay(LENGTH, buffer.capacity, folder / "replay", store=store)
    loaded.load(data)
    return loaded


def from_another_directory(buffer, folder, store):
    buffer.directory = str(folder / "replay")
    buffer.save()
    loaded = Replay(LENGTH, buffer.capacity, store=store)
    loaded.load(directory=folder / "replay")
    return loaded


class Dreamer(Driver):
    """A call adds one step, so one env makes a refused row a refused call. Capacity counts windows, not steps."""

    envs, slack = 1, 2 * (LENGTH - 1)

    def make(self, capacity, **options):
        return Replay(LENGTH, capacity, **options)

    def add(self, buffer, x, frame, ends):
        buffer.add({"x": x[0], "y": 0, "frame": frame[0], "is_last": ends[0]})

    def every_window(self, buffer):
        """Only sampling reads, so this draws until it has seen them all."""
        windows = {}
        while len(windows) < len(buffer):
            batch = buffer.sample(256, "eval")
            windows |= {x: {key: batch[key][row] for key in batch} for row, x in enumerate(batch["x"][:, 0])}
        return {key: np.concatenate([window[key] for window in windows.values()]) for key in batch}

    def held(self, buffer):
        steps = steps_of(self.every_window(buffer))
        _, once = np.unique(steps.x, return_index=True)
        return Steps(*(array[once] for array in steps))

    def sample(self, buffer):
        return steps_of(buffer.sample(16))

    def edit(self, buffer, x, y):
        steps = self.every_window(buffer)
        buffer.update({"stepid": steps["stepid"][steps["x"] == x][None, :1], "y": np.array([[y]])})

    def ways_of_saving(self):
        return super().ways_of_saving() | {"directory": through_its_directory, "elsewhere": from_another_directory}


DRIVERS = {"dreamerv3": Dreamer()}
