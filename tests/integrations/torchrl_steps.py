"""Steps as a collector gives them, and a buffer on our storage beside one on TorchRL's."""

import torch
from tensordict import TensorDict, is_tensor_collection
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer

from stepwell.integrations.torchrl import Storage


def steps(start, count):
    """Episodes of 9 steps."""
    t = torch.arange(start, start + count)
    done, frame = (t % 9 == 8)[:, None], torch.arange(400).reshape(20, 20)
    later = {
        "pixels": (frame + t[:, None, None] + 1).byte(),
        "done": done,
        "terminated": done,
        "reward": t[:, None] / 7,
    }
    data = {
        "t": t,
        "pixels": (frame + t[:, None, None]).byte(),
        "action": torch.stack([t / 3, -t / 5], 1),
        "half": (t / 11).bfloat16(),
        "agents": TensorDict({"place": t[:, None, None].expand(-1, 3, 2).double()}, [count, 3]),
        "collector": {"traj_ids": t // 9},
        "next": later,
    }
    return TensorDict(data, [count])


def pair(kind=TensorDictReplayBuffer, sampler=lambda: None, store=None, name=None, **options):
    storages = Storage(40, store=store, name=name), LazyTensorStorage(40)
    return [kind(storage=storage, sampler=sampler(), **options) for storage in storages]


def assert_same(got, wanted):
    if is_tensor_collection(wanted):
        assert (type(got), got.batch_size, got.device) == (type(wanted), wanted.batch_size, wanted.device)
        got, wanted = dict(got.items()), dict(wanted.items())
    if isinstance(wanted, torch.Tensor):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        assert torch.equal(got, wanted)
    else:
        assert (type(got), len(got)) == (type(wanted), len(wanted))
        for key in wanted if isinstance(wanted, dict) else range(len(wanted)):
            assert_same(got[key], wanted[key])


def assert_same_draws(buffer, model):
    def draw(each, seed):
        torch.manual_seed(seed)
        return each.sample(12)

    for seed in range(3):
        assert_same(draw(buffer, seed), draw(model, seed))


def write_twice(buffer, pipe):
    for start in (0, 20):
        pipe.recv()
        buffer.extend(steps(start, 10))
        pipe.send(len(buffer))


def batched_steps(start, count):
    """`[3, count]`, as a collector on three envs gives them. Their episodes end at different times."""
    data = torch.stack([steps(start + 1000 * env, count) for env in range(3)]).contiguous()
    return data.refine_names(None, "time")


def write_batched(buffer):
    buffer.extend(batched_steps(0, 15))
