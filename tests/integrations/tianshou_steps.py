"""Seeded steps for Tianshou's buffers, and a strict comparison of what they give."""

import numpy as np
import torch
from tianshou import data as stock
from tianshou.data import Batch
from tianshou.data.buffer import manager
from tianshou.data.utils import segtree

from stepwell.integrations import tianshou

ENVS, SIZE = 3, 30
KINDS = ["ReplayBuffer", "VectorReplayBuffer", "PrioritizedReplayBuffer", "PrioritizedVectorReplayBuffer"]


def run_without_numba():
    """Compiling Tianshou's few loops takes many times as long as all these tests do."""
    for module in manager, segtree:
        for name, value in list(vars(module).items()):
            setattr(module, name, getattr(value, "py_func", value))


def make(module, kind, **options):
    options |= {"buffer_num": ENVS} if "Vector" in kind else {}
    options |= {"alpha": 0.6, "beta": 0.4} if "Prioritized" in kind else {}
    return getattr(module, kind)(SIZE, **options)


def pair(kind, **options):
    return make(tianshou, kind, **options), make(stock, kind, **options)


def steps(rng, count, late=False):
    """With `late`, `info` and `policy` have keys that the first steps lack."""

    def observation():
        return Batch(pixels=rng.integers(256, size=(count, 2, 300), dtype=np.uint8), state=rng.random((count, 2, 3)))

    info, policy = Batch(lives=rng.integers(5, size=count), nothing=Batch()), Batch()
    if late:
        info.episode = Batch(score=rng.random(count).astype(np.float32))
        info["level name"] = np.array(["cave" * rng.integers(1, 40) for _ in range(count)], object)
        policy.hidden_state = torch.tensor(rng.random((count, 4)))
    flags = {"terminated": rng.random(count) < 0.15, "truncated": rng.random(count) < 0.05}
    outcome = {"act": rng.integers(4, size=count), "rew": rng.random(count).astype(np.float32), **flags}
    return Batch(obs=observation(), obs_next=observation(), info=info, policy=policy, **outcome)


def feed(buffers, rng, calls, late=False):
    """Some envs take a step, in any order, as with an async collector."""
    envs = getattr(buffers[0], "buffer_num", 1)
    for _ in range(calls):
        ids = rng.permutation(envs)[: rng.integers(1, envs + 1)]
        batch = steps(rng, len(ids), late and rng.random() < 0.5)
        first, *others = (buffer.add(batch, ids) for buffer in buffers)
        for other in others:
            assert_same(first, other)


def assert_same(ours, theirs):
    if isinstance(theirs, Batch):
        assert isinstance(ours, Batch) and set(ours.keys()) == set(theirs.keys())
        ours, theirs = tuple(ours[key] for key in theirs.get_keys()), tuple(theirs.values())
    if isinstance(theirs, tuple):
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other)
        return
    assert isinstance(ours, torch.Tensor) == isinstance(theirs, torch.Tensor)
    np.testing.assert_array_equal(np.asarray(ours), np.asarray(theirs), strict=True)


def assert_alike(ours, theirs):
    held = theirs.sample_indices(0)
    assert len(ours) == len(theirs)
    assert_same(ours.sample_indices(0), held)
    assert_same((ours.prev(held), ours.next(held)), (theirs.prev(held), theirs.next(held)))
    assert_same(ours.unfinished_index(), theirs.unfinished_index())
    for index in held, held[-1], slice(None):
        assert_same(ours[index], theirs[index])
    assert_same(draw(ours), draw(theirs))


def draw(buffer):
    np.random.seed(len(buffer))
    return buffer.sample(16)
