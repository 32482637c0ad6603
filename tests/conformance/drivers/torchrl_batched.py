import torch
from conformance.drivers.torchrl import TorchRl
from tensordict import TensorDict
from torchrl.data import ReplayBuffer

from stepwell.integrations import torchrl


class TorchRlBatched(TorchRl):
    """The buffer takes and gives `[envs, time]`, as a batched collector does. Its storage is `[time, envs]`."""

    envs = 2

    def make(self, capacity, **options):
        return ReplayBuffer(storage=torchrl.Storage(capacity, ndim=2, **options))

    def add_rows(self, buffer, x, frame, ends):
        columns = {"x": x, "y": 0 * x, "frame": frame}
        steps = TensorDict({key: torch.as_tensor(column) for key, column in columns.items()}, x.shape)
        buffer.extend(steps.transpose(0, 1))

    def edit_slot(self, buffer, row, env, y):
        step = buffer[env, row]
        step["y"] = torch.tensor(y)
        buffer[env, row] = step

    def read(self, buffer):
        steps = buffer.storage[torch.arange(buffer.storage.shape[0])]
        return [steps[key].numpy() for key in ("x", "y", "frame")]


DRIVERS = {"torchrl-batched": TorchRlBatched()}
