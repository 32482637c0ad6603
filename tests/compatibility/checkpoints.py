"""What the saved handles and checkpoints hold. Every later version must load them, so they may never change.

`python tests/compatibility/checkpoints.py FOLDER` saves them with the Stepwell that is installed. It uses only public
calls, so it runs under every release.
"""

import pickle
import shutil
import sys
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from tensordict import TensorDict
from torchrl.data import TensorDictReplayBuffer

import stepwell
from stepwell.integrations import cpprb, sb3, sheeprl, torchrl

# Handles name their store by its path. A test swaps this one for a temporary folder's, which is just as long.
ROOT = Path("/tmp/stepwell-saved-00000000")
CAPACITY, STEPS, ENVS = 24, 30, 2


def frame(t):
    pixels = np.zeros((16, 20), np.uint8)
    pixels[t % 16] = t
    return pixels


def ends(t):
    return t % 7 == 6


class Sb3:
    ways = ("pickle", "reference", "name")

    def __init__(self, is_dict):
        self.is_dict = is_dict

    def make(self, by_reference=False, **where):
        space = spaces.Box(0, 255, (16, 20), np.uint8)
        space = spaces.Dict({"pixels": space}) if self.is_dict else space
        options = {"n_envs": ENVS, "n_steps": 3, "gamma": 0.5, "by_reference": by_reference}
        return sb3.ReplayBuffer(CAPACITY * ENVS, space, spaces.Discrete(99), "cpu", **options, **where)

    def add(self, buffer, t):
        obs, next_obs = (np.stack([frame(at), frame(at + 50)]) for at in (t, t + 1))
        if self.is_dict:
            obs, next_obs = {"pixels": obs}, {"pixels": next_obs}
        buffer.add(obs, next_obs, np.array([t, 0]), np.array([t, -t]), np.array([ends(t), False]), [{}, {}])

    def read(self, buffer):
        frames = buffer.next_observations["pixels"] if self.is_dict else buffer.next_observations
        return [buffer.pos, *map(np.array, (frames, buffer.actions, buffer.rewards, buffer.dones))]


class Cpprb:
    def __init__(self, kind, ways, **options):
        self.kind, self.ways, self.options = kind, ways, options

    def make(self, by_reference=False, **where):
        fields = {"obs": {"shape": (16, 20), "dtype": np.uint8}, "rew": {}, "done": {}}
        return self.kind(CAPACITY, fields, next_of="obs", **self.options, **where)

    def add(self, buffer, t):
        priority = {"priorities": t + 1} if hasattr(buffer, "get_max_priority") else {}
        buffer.add(obs=frame(t), next_obs=frame(t + 1), rew=t, done=ends(t), **priority)
        if ends(t):
            buffer.on_episode_end()

    def read(self, buffer):
        np.random.seed(0)
        return [buffer.get_next_index(), *buffer.get_all_transitions().values(), *buffer.sample(16).values()]


class SheepRL:
    ways = ("pickle", "reference", "name")

    def __init__(self, kind):
        self.kind = kind

    def make(self, by_reference=False, **where):
        if by_reference:
            where = {"memmap": True, "memmap_dir": where["store"].with_name("memmap")}
        sizes = (CAPACITY, 2, ENVS) if self.kind is sheeprl.EpisodeBuffer else (CAPACITY, ENVS)
        return self.kind(*sizes, **where)

    def add(self, buffer, t):
        flags = {"terminated": np.full((1, ENVS, 1), ends(t)), "truncated": np.zeros((1, ENVS, 1), bool)}
        buffer.add({"observations": np.stack([frame(t), frame(t + 50)])[None], **flags})

    def read(self, buffer):
        if self.kind is sheeprl.EpisodeBuffer:
            return [episode["observations"] for episode in buffer.buffer]
        rings = buffer.buffer if self.kind is sheeprl.EnvIndependentReplayBuffer else [buffer]
        return [np.array(ring[key]) for ring in rings for key in ("observations", "terminated")]


class TorchRL:
    ways = ("pickle", "dumps", "state_dict", "name")

    def make(self, by_reference=False, **where):
        return TensorDictReplayBuffer(storage=torchrl.Storage(CAPACITY, **where))

    def add(self, buffer, t):
        later = {"pixels": torch.from_numpy(frame(t + 1)), "done": torch.tensor([ends(t)])}
        buffer.add(TensorDict({"pixels": torch.from_numpy(frame(t)), "next": later}, []))

    def read(self, buffer):
        steps = buffer.storage.get(torch.arange(len(buffer)))
        return [steps[key].numpy() for key in ("pixels", ("next", "pixels"), ("next", "done"))]


DROP_INS = {
    "sb3": Sb3(is_dict=False),
    "sb3-dict": Sb3(is_dict=True),
    "cpprb": Cpprb(cpprb.ReplayBuffer, ("pickle", "name", "transitions")),
    "cpprb-nstep": Cpprb(cpprb.ReplayBuffer, ("pickle",), Nstep={"size": 2, "rew": "rew"}),
    "cpprb-prioritized": Cpprb(cpprb.PrioritizedReplayBuffer, ("pickle", "name")),
    "cpprb-mp": Cpprb(cpprb.MPReplayBuffer, ("loan",)),
    "cpprb-mp-prioritized": Cpprb(cpprb.MPPrioritizedReplayBuffer, ("loan",)),
    **{f"sheeprl-{name}": SheepRL(getattr(sheeprl, name)) for name in sheeprl.__all__},
    "torchrl": TorchRL(),
}
SAVED = [(name, way) for name, drop_in in DROP_INS.items() for way in drop_in.ways]


def filled(drop_in, **options):
    buffer = drop_in.make(**options)
    for t in range(STEPS):
        drop_in.add(buffer, t)
    return buffer


def save(name, way, root):
    drop_in, file, store = DROP_INS[name], root / f"{name}.{way}", root / "buffers"
    if way in ("name", "loan"):
        buffer = filled(drop_in, store=store, name=f"{name}.{way}")
    else:
        buffer = filled(drop_in, by_reference=way == "reference", store=store)
    if way == "dumps":
        buffer.dumps(file)
    elif way == "state_dict":
        torch.save(buffer.state_dict(), file)
    elif way == "transitions":
        buffer.save_transitions(f"{file}.npz")
    elif way != "name":
        file.write_bytes(pickle.dumps(buffer))


def load(name, way, root):
    drop_in, file = DROP_INS[name], root / f"{name}.{way}"
    if way == "name":
        return drop_in.make(store=root / "buffers", name=file.name)
    if way in ("pickle", "reference", "loan"):
        return pickle.loads(file.read_bytes())
    buffer = drop_in.make()
    if way == "dumps":
        buffer.loads(file)
    elif way == "state_dict":
        buffer.load_state_dict(torch.load(file, weights_only=False))
    else:
        buffer.load_transitions(f"{file}.npz")
    return buffer


def handles(store):
    """Everything of the core that can end up in a user's checkpoint."""
    table = store.table("replay", alpha=1)
    table.extend({"x": np.arange(10), "terminated": np.arange(10) % 5 == 4})
    return {
        "store": store,
        "tables": store.tables,
        "table": table,
        "mixture": stepwell.Mixture([table], exact=True),
        "episodes": table.episodes(),
        "episode": table.episodes()[1],
        "batch": table.sample_sequences(3, 2, burn_in=1),
        "usages": (store.usage(), table.usage()),
        "field": stepwell.Field((None, 2), "int8"),
        "guard": stepwell.Guard(at=0.5, ram="1TB"),
        "error": stepwell.StoreFull("full"),
        "env": stepwell.record(gymnasium.make("CartPole-v1"), store.table("recorded")),
    }


def save_all(root):
    with stepwell.open(root / "handles", disk="10MB", seed=0) as store:
        (root / "handles.pickle").write_bytes(pickle.dumps(handles(store)))
    with stepwell.open(root / "buffers", disk="10MB"), stepwell.open(root / "memmap/buffers.stepwell", disk="10MB"):
        for name, way in SAVED:
            save(name, way, root)


if __name__ == "__main__":
    warnings.simplefilter("error", UserWarning)
    ROOT.mkdir()
    save_all(ROOT)
    shutil.move(ROOT, sys.argv[1])
