import torch
from conformance.slot_driver import SlotDriver, flat_steps
from tensordict import TensorDict
from torchrl.data import ReplayBuffer

from stepwell.integrations import torchrl


class TorchRl(SlotDriver):
    envs, ends_episodes = 1, False

    def make(self, capacity, **options):
        return ReplayBuffer(storage=torchrl.Storage(capacity, **options))

    def add_rows(self, buffer, x, frame, ends):
        columns = {"x": x[:, 0], "y": 0 * x[:, 0], "frame": frame[:, 0]}
        buffer.extend(TensorDict({key: torch.as_tensor(column) for key, column in columns.items()}, [len(x)]))

    def edit_slot(self, buffer, row, env, y):
        step = buffer[row]
        step["y"] = torch.tensor(y)
        buffer[row] = step

    def read(self, buffer):
        steps = buffer[torch.arange(len(buffer))]
        return [steps[key].numpy()[:, None] for key in ("x", "y", "frame")]

    def sample(self, buffer):
        batch = buffer.sample(64)
        return flat_steps(batch["x"], batch["y"], batch["frame"])

    def clear(self, buffer):
        buffer.empty()

    def tables(self, buffer):
        return [buffer.storage._ring.table]

    def numbers(self, batch):
        return batch["data/x"].tolist()

    def ways_of_saving(self):
        return super().ways_of_saving() | {"dumps": self._through_dumps, "state_dict": self._through_a_state_dict}

    def _through_dumps(self, buffer, folder, store):
        buffer.dumps(folder / "dumped")
        (loaded := self.make(buffer.storage.max_size, store=store)).loads(folder / "dumped")
        return loaded

    def _through_a_state_dict(self, buffer, folder, store):
        (loaded := self.make(buffer.storage.max_size, store=store)).load_state_dict(buffer.state_dict())
        return loaded


DRIVERS = {"torchrl": TorchRl()}
