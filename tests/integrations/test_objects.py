import collections
import copy
import enum
import os
import pickle

import numpy as np
import pytest

import stepwell
from stepwell._slots.objects import pack, unpack
from stepwell._slots.ring import Ring

PLAIN = [
    *(None, True, 2**80, -0.0, float("inf"), "é\0\udc80", b"\0\x80", [], ["array", 1], (1, [2.5]), {3}, frozenset("a")),
    *(1 - 2j, {"a": {"b": ()}}, {1: "x", (2, 3): None}, collections.OrderedDict(b=1, a=2)),
    *(np.float32("nan"), np.float64(1), np.bool_(True), np.str_("hi"), np.array(5), np.zeros((0, 2), ">i2")),
    *(np.arange(6).reshape(2, 3).T.copy(), np.array([{"a": 1}, None, [1, 2]], object)),
]


class Mode(enum.IntEnum):
    EASY = 1


class Explodes:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_plain_data_comes_back_as_it_was_without_a_pickle(store):
    ring = Ring.open(1, store=store, name="replay")
    for value in PLAIN:
        again = unpack(pack(value, ring, "info"), ring)
        assert (type(again), repr(again)) == (type(value), repr(value))


def test_another_object_is_kept_only_in_a_fresh_table(store):
    fresh, named = Ring.open(1, store=store), Ring.open(1, store=store, name="replay")
    assert unpack(pack({"mode": Mode.EASY}, fresh, "info"), fresh)["mode"] is Mode.EASY
    with pytest.raises(stepwell.FieldError, match=r"info: a buffer with `name=`.*got a Mode"):
        pack({"mode": Mode.EASY}, named, "info")


@pytest.mark.parametrize("name", ["replay", "buffer-0123456789ab"])
def test_a_pickle_that_is_found_in_a_named_table_is_never_loaded(name, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ring = Ring.open(1, store=store, name=name)
    for each in (ring, copy.deepcopy(ring)):
        with pytest.raises(stepwell.StepwellError, match="never loads"):
            unpack(pickle.dumps(Explodes()), each)
    assert not os.path.exists("ran")
