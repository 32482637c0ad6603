"""`save` and `load`, as DreamerV3's checkpoints call them."""

import copy
import gc
import multiprocessing
import os
import shutil
import signal

import numpy as np
import pytest
from support.dreamer import fill, step

import stepwell
from stepwell.integrations.dreamerv3 import Replay


def starts(replay):
    batch = replay.sample(1000, "eval")
    assert (np.diff(batch["t"]) == 1).all()
    return sorted(set(batch["t"][:, 0].tolist()))


def loaded(directory, length=3, capacity=50, **options):
    replay = Replay(length, capacity, directory, **options)
    replay.load(None)
    return replay


def saved(directory, turns, **options):
    replay = fill(Replay(3, 50, directory, **options), turns)
    assert replay.save() is None
    return replay


@pytest.mark.filterwarnings("ignore:.*fork")
def test_load_finds_the_steps_that_were_added_between_the_save_and_a_kill(tmp_path):
    def run():
        fill(saved(tmp_path, []), range(6))
        os.kill(os.getpid(), signal.SIGKILL)

    (child := multiprocessing.get_context("fork").Process(target=run)).start()
    child.join()
    replay = Replay(3, 50, tmp_path)
    assert (child.exitcode, len(replay)) == (-signal.SIGKILL, 0)
    replay.load()
    assert starts(fill(replay, range(6, 10))) == [0, 1, 2, 3, 6, 7]
    gc.collect()
    with stepwell.open(tmp_path / "buffers.stepwell") as store:
        assert len(store.tables) == 1


def test_the_last_save_counts_and_length_and_capacity_may_change(tmp_path):
    saved(tmp_path, range(100, 110))
    twin = fill(copy.deepcopy(saved(tmp_path, range(10))), range(50, 55))
    assert starts(loaded(tmp_path, length=5, capacity=4)) == [2, 3, 4, 5]
    assert len(twin) == 11


def test_a_copy_of_the_run_goes_on_in_the_copy(tmp_path):
    original = saved(tmp_path / "a", range(5))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert starts(fill(loaded(tmp_path / "b"), range(10, 13))) == [0, 1, 2, 10]
    assert starts(original) == [0, 1, 2]


def test_buffers_that_share_a_store_are_told_apart_by_their_directories(tmp_path, store):
    saved(tmp_path / "train", range(4), store=store), saved(tmp_path / "eval", range(10, 14), store=store)
    assert [starts(loaded(tmp_path / name, store=store)) for name in ("train", "eval")] == [[0, 1], [10, 11]]
    assert len(loaded(tmp_path / "other", store=store)) == 0


def test_another_directory_is_copied_once_and_stays_as_it_is(tmp_path):
    source, replay = saved(tmp_path / "a", range(5)), fill(Replay(3, 50, tmp_path / "b"), range(20, 23))
    for _ in range(2):
        replay.load(directory=tmp_path / "a")
    assert (starts(fill(replay, [23])), len(replay), replay.stats()["streams"]) == ([0, 1, 2, 20, 21], 5, 1)
    assert starts(source) == [0, 1, 2]


def test_amount_takes_about_so_many_of_the_newest(tmp_path):
    saved(tmp_path, range(52))
    (replay := Replay(3, 50, tmp_path)).load(amount=5)
    assert starts(replay)[-5:] == list(range(45, 50)) and len(replay) < 25


def write_chunk(folder, name, turns):
    rows = [step(0, t) | {"stepid": np.zeros(20, np.uint8)} for t in turns]
    np.savez_compressed(
        path := folder / f"{name}-{len(rows)}.npz", **{key: [row[key] for row in rows] for key in rows[0]}
    )
    return path


def test_a_run_of_dreamers_own_buffer_goes_on_from_its_chunks(tmp_path):
    write_chunk(tmp_path, "T1-a-b", range(3)), write_chunk(tmp_path, "T2-x-y", range(20, 23))
    write_chunk(tmp_path, "T3-b-c", range(3, 5)), write_chunk(tmp_path, "T5-d-e", range(7, 10))
    os.truncate(write_chunk(tmp_path, "T4-c-d", range(5, 7)), 100)
    with pytest.warns(UserWarning, match="T4-c-d-2.npz.* is damaged"):
        replay = loaded(tmp_path)
    replay.load(replay.save())
    assert starts(replay) == starts(loaded(tmp_path)) == [0, 1, 2, 7, 20] and len(replay) == 5
