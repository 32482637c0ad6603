import numpy as np
from conformance.driver import FRAME
from conformance.slot_driver import SlotDriver, flat_steps

from stepwell.integrations import cpprb


class Cpprb(SlotDriver):
    envs, can_edit = 1, False

    def __init__(self, kind):
        self._kind = kind

    def make(self, capacity, **options):
        return self._kind(capacity, {"x": {}, "y": {}, "frame": {"shape": FRAME, "dtype": np.uint8}}, **options)

    def add_rows(self, buffer, x, frame, ends):
        buffer.add(x=x, y=0 * x, frame=frame[:, 0])
        if ends[-1, 0]:
            buffer.on_episode_end()

    def read(self, buffer):
        steps = buffer.get_all_transitions()
        return steps["x"], steps["y"], steps["frame"][:, None]

    def sample(self, buffer):
        batch = buffer.sample(64)
        return flat_steps(batch["x"], batch["y"], batch["frame"])

    def clear(self, buffer):
        buffer.clear()

    def ways_of_saving(self):
        return super().ways_of_saving() | {"save_transitions": self._through_a_file}

    def _through_a_file(self, buffer, folder, store):
        buffer.save_transitions(folder / "steps.npz")
        loaded = self.make(buffer.get_buffer_size(), store=store)
        loaded.load_transitions(folder / "steps.npz")
        return loaded


DRIVERS = {"cpprb": Cpprb(cpprb.ReplayBuffer), "cpprb-prioritized": Cpprb(cpprb.PrioritizedReplayBuffer)}
