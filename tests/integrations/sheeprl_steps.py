import numpy as np
from support.steps import assert_same


def steps(rng, count, n_envs, flags=bool, ends=0.08):
    shape = (count, n_envs)
    data = {"rgb": rng.integers(256, size=(*shape, 3, 10, 10), dtype=np.uint8), "rewards": rng.normal(size=(*shape, 1))}
    return data | {key: (rng.random((*shape, 1)) < ends).astype(flags) for key in ("terminated", "truncated")}


def assert_equal(got, wanted):
    assert list(got) == list(wanted)
    assert_same(got, wanted)


def sample(buffer, **options):
    np.random.seed(0)
    return buffer.sample(5, sequence_length=3, **options)
