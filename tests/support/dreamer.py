"""Steps like DreamerV3's, which say whose they are."""

import numpy as np


def as_bfloat16(values):
    return (values.astype(np.float32).view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)


def latents(random, *axes, size=128):
    one_hot = np.eye(8, dtype=np.float32)[random.integers(8, size=(*axes, size // 8))]
    return {"dyn/deter": as_bfloat16(random.normal(size=(*axes, size))), "dyn/stoch": one_hot}


def step(worker, t, size=128):
    """Its episodes have 7 steps, and only every other one is seen to end."""
    random = np.random.default_rng([worker, t])
    flags = {"is_first": t % 7 == 0, "is_last": t % 14 == 6}
    image = random.integers(256, size=(10, 10, 3), dtype=np.uint8)
    return {"worker": worker, "t": t, "image": image, "reward": t / 3, **flags, **latents(random, size=size)}


def fill(replay, turns, workers=1, size=128):
    for t in turns:
        for worker in range(workers):
            replay.add(step(worker, t, size), worker)
    return replay


def assert_same_bits(batch, expected, but=()):
    assert batch.keys() == expected.keys()
    for key in batch.keys() - set(but):
        got, wanted = batch[key], expected[key]
        assert (got.dtype, got.shape, got.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes()), key
