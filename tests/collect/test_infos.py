"""The `info` guard."""

import multiprocessing
import threading
import warnings
from functools import partial

import numpy as np
import psutil
import pytest
import torch
from collect.envs import Telling, play


class Holder:
    def __init__(self, value):
        self.value = value


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)


def told(start, tell, steps=3, **options):
    """The infos of each step, and the warnings."""
    envs = start([partial(Telling, tell, 100)] * 2, **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        infos = [result[-1] for result in play(envs, steps)][1:]
    return infos, [str(warning.message) for warning in caught]


def test_arrays_and_tensors_cross_by_value_at_any_size(start):
    def tell(env):
        return {
            "array": np.full(300_000, env.t),
            "deep": {"tensor": torch.from_numpy(np.full(300_000, env.t))},
            "learned": torch.ones(2, requires_grad=True) * env.t,
            "brain": torch.full((2,), env.t, dtype=torch.bfloat16),
            "view": torch.from_numpy(np.arange(1_000_000))[5:7],
            "small": Holder(torch.tensor([env.t]).share_memory_()),
        }

    before = psutil.Process().num_fds()
    infos, warned = told(start, tell, steps=12, workers=1, info_limit="2 kb")
    assert not warned
    assert psutil.Process().num_fds() <= before + 6
    for t, info in enumerate(infos, 1):
        assert (info["array"] == t).all() and info["array"].shape == (2, 300_000)
        assert (info["deep"]["tensor"][1].numpy() == t).all()
        assert info["learned"][0].tolist() == info["brain"][0].tolist() == [t, t]
        assert info["brain"][0].dtype == torch.bfloat16
        assert (info["view"][0].tolist(), info["view"][0].untyped_storage().nbytes()) == ([5, 6], 16)
        assert info["small"][0].value.item() == t and not info["small"][0].value.is_shared()


def looped(_):
    loop = {}
    loop["again"] = loop
    return loop


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda _: Holder(np.zeros(100_000)), "Holder of 800 kB, over info_limit (64 kB)"),
        (lambda _: [torch.zeros(1) for _ in range(500)], "list of 20"),
        (lambda _: "x" * 70_000, "str of 70 kB"),
        (lambda _: np.array([b"x" * 70_000], object), "ndarray of 70"),
        (lambda _: threading.Lock(), "lock that can't be pickled"),
        (lambda _: Holder(multiprocessing.Pipe()), "holds a descriptor"),
        (lambda _: Unloadable(), "Unloadable that can't be unpickled"),
    ],
)
def test_any_other_value_that_cant_cross_is_described_with_one_warning(start, make, words):
    infos, (warning,) = told(start, lambda env: {"outer": {"bad": make(env)}, "t": env.t}, workers=1)
    assert warning.startswith("env 0: info['outer']['bad'] is") and words in warning
    assert [info["t"][1] for info in infos] == [1, 2, 3]
    assert all(text.startswith("<") and len(text) < 200 for info in infos for text in info["outer"]["bad"])


def test_a_dict_that_holds_itself_is_described(start):
    infos, (warning,) = told(start, lambda env: {"loop": looped(env)})
    assert "info['loop']['again']" in warning
    assert infos[0]["loop"]["again"][0] == "<dict that holds itself>"


def test_a_value_crosses_again_once_it_is_small(start):
    infos, _ = told(start, lambda env: {"log": [env.t] * (50_000 if env.t == 2 else 1)})
    assert [type(info["log"][0]) for info in infos] == [list, str, list]


def test_endless_new_keys_dont_warn_for_ever(start):
    _, warned = told(start, lambda env: {env.t: threading.Lock()}, steps=50)
    assert len(warned) == 20


def test_values_that_differ_between_envs_are_all_kept(start):
    tells = [
        lambda _: {"number": 0, "shape": np.zeros(2), "kind": 1, "large": 2**70},
        lambda _: {"number": 0.5, "shape": np.ones(3), "kind": {"a": 1}, "rare": True},
    ]
    *_, (_, _, _, _, info) = play(start([partial(Telling, tell) for tell in tells]), 1)
    assert info["number"].tolist() == [0, 0.5]
    assert [part.tolist() for part in info["shape"]] == [[0, 0], [1, 1, 1]]
    assert (info["kind"].tolist(), info["large"][0]) == ([1, {"a": 1}], 2**70)
    assert info["rare"].tolist() == info["_rare"].tolist() == [False, True]
