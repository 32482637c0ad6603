"""Frames are shared and patched, and still come back exactly."""

import subprocess
import sys

import numpy as np
import pytest
from support.steps import assert_same, atari, row

import stepwell
from stepwell import _native

LAYOUTS = {
    "first axis": lambda stacks: stacks,
    "last axis": lambda stacks: np.moveaxis(stacks, 1, -1),
    "newest first": lambda stacks: stacks[:, ::-1],
    "channels joined first": lambda stacks: stacks.reshape(len(stacks), 12, 28, 84),
    "channels joined last": lambda stacks: np.moveaxis(stacks.reshape(len(stacks), 12, 28, 84), 1, -1),
    "float32": lambda stacks: stacks.astype(np.float32),
}


def laid_out(steps, layout):
    return steps | {name: LAYOUTS[layout](steps[name]) for name in ("obs", "next_obs")}


def noise_stacks(lengths):
    random, stacks, ends = np.random.default_rng(0), [], []
    for length in lengths:
        frames = random.integers(0, 256, (length + 1, 84, 84), np.uint8)
        stacks += [frames[np.maximum(np.arange(t - 3, t + 2), 0)] for t in range(length)]
        ends += [False] * (length - 1) + [True]
    return {"obs": np.array(stacks)[:, :4], "next_obs": np.array(stacks)[:, 1:], "terminated": np.array(ends)}


@pytest.fixture
def portable():
    _native.use_vector_unit(False)
    yield
    _native.use_vector_unit(True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_stack_of_noise_costs_one_frame_a_step(store, layout):
    table, steps = store.table("replay"), laid_out(noise_stacks([200, 200]), layout)
    table.extend(steps)
    assert_same(table.get(table.ids), steps)
    assert table.usage().disk_bytes < 1.1 * steps["obs"].nbytes / 4


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_ring_that_wraps_through_stacks_keeps_every_live_one(path, ram, layout):
    steps = laid_out(noise_stacks([1, 2, 3, 4, 5, 6] * 6), layout)
    with stepwell.open(path, ram=ram) as store:
        table = store.table("replay", capacity=5)
        for index in range(len(steps["obs"])):
            table.add(row(steps, index))
            assert_same(table.get(table.ids), row(steps, table.ids))


@pytest.mark.parametrize("game", ["Pong", "MsPacman"])
def test_real_atari_shrinks_and_comes_back(path, ram, game):
    steps = atari(game, 600)
    with stepwell.open(path, ram=ram) as store:
        table = store.table("replay")
        for index in range(200):
            table.add_batch(row(steps, [index, 200 + index, 400 + index]))
        order = np.arange(600).reshape(3, 200).T.ravel()
        assert_same(table.get(table.ids), row(steps, order))
        for size in (1, 32, 300):
            batch = table.sample(size)
            assert_same(batch, row(steps, order[batch.ids]))
        usage = table.usage()
    assert usage.raw_bytes == sum(column.nbytes for column in steps.values())
    assert usage.disk_bytes < 600 * 84 * 84 / 8


@pytest.mark.parametrize("layout", ["first axis", "last axis"])
def test_the_portable_loops_read_and_write_the_same_format(store, layout, request):
    table, steps = store.table("replay"), laid_out(atari("MsPacman", 600), layout)
    table.extend(row(steps, slice(300)))
    request.getfixturevalue("portable")
    table.extend(row(steps, slice(300, None)))
    assert_same(table.get(table.ids), steps)
    _native.use_vector_unit(True)
    assert_same(table.get(table.ids), steps)


@pytest.mark.parametrize("layout, side", [("first axis", 83), ("newest first", 83), ("first axis", 84)])
def test_a_batch_that_bypasses_the_caches_is_exact_at_every_alignment(path, ram, layout, side):
    steps = laid_out(atari("MsPacman", 600), layout)
    steps |= {name: steps[name][..., :side, :side] for name in ("obs", "next_obs")}
    with stepwell.open(path, ram=ram) as store:
        table = store.table("replay")
        table.extend(steps)
        batch = table.sample(400)
        assert batch["obs"].nbytes > 10 << 20
        assert_same(batch, row(steps, batch.ids))
        windows = table.sample_sequences(20, 20, pad=False)
        assert_same(windows, row(steps, windows.ids))


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_frames_that_are_joined_on_the_last_axis_come_back_in_small_and_large_batches(store, count, channels, request):
    # With an odd number of pixels, only some of a batch's values are aligned for stores that bypass the caches.
    frames = np.random.default_rng(0).integers(0, 256, (8 + count, 45, 47, channels), np.uint8)
    stacks = np.concatenate([frames[age : age + 9] for age in range(count)], axis=-1)
    table, steps = store.table("replay"), {"obs": stacks[:-1], "next_obs": stacks[1:]}
    table.extend(steps)
    assert_same(table.get(table.ids), steps)
    batch = table.sample((7 << 20) // stacks[0].nbytes)
    assert_same(batch, row(steps, batch.ids))
    request.getfixturevalue("portable")
    assert_same(table.get(table.ids), steps)


CAMERA = """
import itertools, sys, numpy
frame = numpy.memmap(sys.argv[1], shape=(224, 224, 3))
print(flush=True)
for shade in itertools.cycle(range(256)):
    frame[::9, ::9] = shade
"""


def test_a_frame_that_changes_during_its_add_harms_no_other_step(store, tmp_path):
    table, shared = store.table("replay"), np.memmap(tmp_path / "frame", mode="w+", shape=(224, 224, 3))
    shared[:] = np.random.default_rng(0).integers(0, 256, shared.shape)
    with subprocess.Popen([sys.executable, "-c", CAMERA, tmp_path / "frame"], stdout=subprocess.PIPE) as camera:
        try:
            camera.stdout.readline()
            for _ in range(1500):
                table.add({"obs": shared})
                still = np.array(shared)
                assert np.array_equal(table.get([table.add({"obs": still})])["obs"][0], still)
        finally:
            camera.kill()
    assert not store.check()


def test_more_streams_than_the_encoder_cache_holds_still_share(path):
    steps = atari("Pong", 600)
    with stepwell.open(path, ram="4MB") as store:
        table, starts = store.table("replay"), np.arange(0, 300, 10)
        for index in range(100):
            table.add_batch(row(steps, starts + index))
        ids = np.arange(0, 3000, 7)
        assert_same(table.get(ids), row(steps, starts[ids % 30] + ids // 30))
        assert table.usage().disk_bytes < 3000 * 84 * 84 / 8
