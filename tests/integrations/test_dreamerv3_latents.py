"""Latents take little space, and whatever they hold comes back bit for bit."""

import copy

import numpy as np
import pytest
from support.dreamer import assert_same_bits, fill, latents, step
from support.steps import allocated

import stepwell
from stepwell.integrations.dreamerv3 import Replay

SIZE = 1024
# As bits, with the dtypes that then hold the dense latent and the one-hot one.
MISFITS = {
    "-0.0": (0x80000000, "bfloat16", "bfloat16"),
    "a second 1.0": (0x3F800000, "bfloat16", "bfloat16"),
    "a signalling NaN": (0x7F810000, "bfloat16", "bfloat16"),
    "a NaN with a payload": (0x7FC00001, "float32", "float32"),
    "a denormal": (0x00000001, "float32", "float32"),
    "0.1": (0x3DCCCCCD, "float32", "float32"),
}


def dtypes(store):
    (table,) = store.tables.values()
    return tuple(table.fields[f"step/dyn/{key}"].dtype.name for key in ("deter", "stoch"))


def with_misfit(values, bits):
    for key in "dyn/deter", "dyn/stoch":
        values[key].reshape(-1)[:2].view(np.uint32)[:] = bits
    return values


def write_back(replay, values):
    """To a buffer of one window. Returns what it should then give."""
    batch = replay.sample(1)
    replay.update({"stepid": batch["stepid"], **values})
    return batch | values


@pytest.mark.parametrize("misfit", MISFITS)
@pytest.mark.parametrize("comes_with", ["an add", "the first update", "a later update"])
def test_a_value_that_does_not_fit_comes_back_exactly(misfit, comes_with, store):
    bits, *expected_dtypes = MISFITS[misfit]
    replay, random = fill(Replay(3, 1, store=store), range(3), size=SIZE), np.random.default_rng(0)
    if comes_with != "the first update":
        expected = write_back(replay, latents(random, 1, 3, size=SIZE))
    assert dtypes(store) == ("bfloat16", "uint8")
    if comes_with == "an add":
        replay.add(last := with_misfit(step(0, 3, SIZE), bits))
        batch = replay.sample(1)
        for key in "dyn/deter", "dyn/stoch":
            assert batch[key].tobytes() == expected[key][:, 1:].tobytes() + last[key].tobytes()
    else:
        expected = write_back(replay, with_misfit(latents(random, 1, 3, size=SIZE), bits))
        assert_same_bits(replay.sample(1), expected)
    assert dtypes(store) == tuple(expected_dtypes)
    assert_same_bits(copy.deepcopy(replay).sample(1), replay.sample(1))


def test_the_first_update_minds_the_values_that_it_leaves(store):
    replay, first = Replay(2, store=store), with_misfit(step(0, 0), MISFITS["0.1"][0])
    replay.add(first)
    stepids = fill(replay, [1]).sample(1)["stepid"]
    replay.update({"stepid": stepids[:, 1:], **latents(np.random.default_rng(0), 1, 1)})
    assert replay.sample(1)["dyn/stoch"][0, 0].tobytes() == first["dyn/stoch"].tobytes()


def test_every_bfloat16_and_every_place_of_a_one_hot_row_come_back(store):
    every = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)
    values = {
        "dyn/deter": every[::-1],
        "dyn/stoch": np.eye(257, 256, dtype=np.float32),
        "w": every.astype(">f4")[:2000],
    }
    (replay := Replay(1, store=store)).add(values)
    assert dtypes(store) == ("bfloat16", "uint16")
    values["w"] = every[:2000]
    assert_same_bits({key: replay.sample(1)[key][0, 0] for key in values}, values)


def test_a_late_rewrite_warns_or_without_room_is_refused_with_the_cure(path):
    with stepwell.open(path, disk="3MB") as store:
        replay, one_hot = Replay(1, online=True, store=store), np.eye(32, dtype=np.float32)
        for _ in range(1000):
            replay.add({"stoch": one_hot})
        stepid = replay.sample(1)["stepid"]
        replay.update({"stepid": stepid, "stoch": one_hot[::-1][None, None]})
        with pytest.raises(stepwell.StoreFull, match=r"'stoch' got values that aren't one-hot.*STEPWELL_DISK"):
            replay.add({"stoch": one_hot / 2})
        assert len(replay) == 1000 and (replay.sample(5)["stoch"] == one_hot).all()
        with stepwell.open(path, disk="30MB"), pytest.warns(UserWarning, match="None was rounded"):
            replay.add({"stoch": one_hot / 2})
        assert (replay.sample(995)["stoch"][-1] == one_hot / 2).all()


def test_it_goes_round_in_less_disk_than_its_steps_take_raw(path):
    raw = 400 * sum(np.asarray(value).nbytes for value in step(0, 0, 4096).values())
    with stepwell.open(path, disk=raw) as store:
        replay, values = Replay(5, 400, online=True, store=store), latents(np.random.default_rng(0), 8, 5, size=4096)
        for start in range(0, 600, 20):
            fill(replay, range(start, start + 20), workers=2, size=4096)
            replay.update({"stepid": replay.sample(8)["stepid"], **values})
        assert len(replay) == 400 and allocated(path) <= raw
