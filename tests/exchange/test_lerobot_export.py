"""Exports to LeRobot 3, read with PyArrow and PyAV. `make lerobot` opens some with LeRobot itself."""

import json
import os

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from support.lerobot_files import TOP, frame_of, steps_shown, write_v2

import stepwell
from stepwell._exchange.writers.lerobot import export_lerobot, files

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "out:{0}%d"


def export(source, folder, fps=10, progress=lambda share: None):
    """Gives the warnings."""
    with pytest.warns(UserWarning) as warned:
        assert export_lerobot(source, folder, fps, progress) == len(source)
    return " ".join(str(each.message) for each in warned)


def rows(folder, part="data"):
    return [row for path in sorted(folder.glob(f"{part}/*/*")) for row in pq.read_table(path).to_pylist()]


def frames(folder, key):
    with next(folder.glob(f"videos/{key}/*/*")).open("rb") as file, av.open(file) as video:
        return np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])


def test_interleaved_streams_come_episode_by_episode_under_lerobots_names(store, folder):
    table = store.table("replay", alpha=0.5)
    for index in range(8):
        obs = {"top": np.moveaxis(frame_of(index), -1, 0), "state": np.float32([index, 1])}
        step = {"obs": obs, "next_obs": obs, "action": index, "reward": 0.5, "terminated": index == 3}
        table.add(step | {"info": {"note": f"ü{index}", "blob": b"x"}}, stream=index % 2)
    table.label(1, {"task": "push", "success": True})
    warned, order = export(table, folder, 12.5), [0, 2, 4, 6, 1, 3, 5, 7]

    assert steps_shown(frames(folder, "observation.images.top")) == [row["action"] for row in rows(folder)] == order
    fields = {"observation.state": [3, 1], "action": 3, "next.reward": 0.5, "next.done": True, "info.note": "ü3"}
    places = {"timestamp": np.float32(0.08), "frame_index": 1, "episode_index": 1, "index": 5, "task_index": 1}
    assert rows(folder)[5] == fields | places
    records = [
        (each["tasks"], each["length"], each[f"videos/{TOP}/from_timestamp"]) for each in rows(folder, "meta/episodes")
    ]
    assert records == [(["replay"], 4, 0), (["push"], 2, 0.32), (["replay"], 2, 0.48)]
    for loss in ("'next_obs/top' is left out", "'info/blob' is left out", "is lossy", "'success'", "priorities"):
        assert loss in warned
    stats = json.loads((folder / "meta/stats.json").read_text())
    assert np.allclose(stats[TOP]["mean"], np.array([[[62]], [[200]], [[60]]]) / 255)
    assert (stats["observation.state"]["max"], stats["action"]["q50"], stats["action"]["count"]) == ([7, 1], [3.5], [8])


@pytest.mark.parametrize("shape", [(17, 21), (1, 16, 20), (16, 20, 1)])
def test_grey_frames_become_video(store, folder, shape):
    table = store.table("replay")
    table.extend({"obs": [np.full(shape, level, np.uint8) for level in (10, 120, 250)]})
    export(table, folder)
    video = frames(folder, "observation.image")
    assert video.shape == (3, *(side for side in shape if side > 1), 3)
    assert np.abs(video.T.astype(int) - (10, 120, 250)).max() <= 3


def test_all_but_video_comes_back_exactly(store, folder):
    random, table = np.random.default_rng(0), store.table("replay")
    steps = {
        "millimetres": random.integers(2**16, size=(4, 16, 20, 1), dtype=np.uint16),
        "metres": random.random((4, 16, 20, 1), np.float32),
        "stack": random.integers(256, size=(4, 4, 16, 16), dtype=np.uint8),
        "pose": random.random((4, 4, 4)),
    }
    table.add_episode(steps | {"task": ["a", "a", "b", "a"]})
    assert "'stack' is written as numbers" in export(table, folder)
    back = stepwell.import_table(folder, store, "back").get(range(4))
    for name, values in steps.items():
        assert back[name].dtype == values.dtype and np.array_equal(back[name], values)
    assert back["task"] == ["a", "a", "b", "a"]


def test_a_data_set_keeps_its_names_through_many_files(store, folder, tmp_path, monkeypatch):
    first = stepwell.import_table(write_v2(tmp_path / "v2"), store)
    monkeypatch.setattr(files, "VIDEO_MB", 0)
    monkeypatch.setattr(files, "DATA_MB", 0)
    monkeypatch.setattr(files, "FILES_IN_CHUNK", 2)
    monkeypatch.setattr(type(store._handle), "piece_bytes", 1)
    assert "new values" not in export(first, folder)
    assert (folder / f"videos/{TOP}/chunk-001/file-000.mp4").exists() and len(list(folder.glob("data/*/*"))) == 3
    second = stepwell.import_table(folder, store, "second")
    assert [(len(each), each.labels) for each in second.episodes()] == [
        (len(each), each.labels) for each in first.episodes()
    ]
    before, after = first.get(range(14)), second.get(range(14))
    assert before.keys() == after.keys() and steps_shown(after[TOP]) == list(range(14))
    assert all(np.array_equal(before[name], after[name]) for name in before if name != TOP)


def test_a_view_gives_only_its_steps(store, folder):
    table = store.table("replay")
    for first in (0, 4, 8):
        table.add_episode({"action": range(first, first + 4), "index": range(first, first + 4)})
    assert "'index' got new values" in export(table.newest(6), folder)
    assert [(row["action"], row["frame_index"]) for row in rows(folder)] == [
        (6, 0),
        (7, 1),
        (8, 0),
        (9, 1),
        (10, 2),
        (11, 3),
    ]


def test_a_refused_or_failed_export_leaves_nothing(store, folder, tmp_path):
    def fail_at_the_end(share):
        if share > 0.99:
            raise KeyboardInterrupt

    table, clashing = store.table("replay"), store.table("clashing")
    table.add({"obs": frame_of(0)})
    clashing.add({"reward": 1, "next.reward": 2})
    with pytest.raises(KeyboardInterrupt):
        export_lerobot(table, folder, 10, fail_at_the_end)
    with pytest.raises(stepwell.FieldError, match=r"would both be LeRobot's 'next\.reward'"):
        export_lerobot(clashing, folder, 10, print)
    with pytest.raises(stepwell.NotEnoughData):
        export_lerobot(table.select_episodes({"task": "none"}), folder, 10, print)
    with pytest.raises(ValueError, match="fps"):
        export_lerobot(table, folder, float("nan"), print)
    assert os.listdir(tmp_path) == ["store"]
    folder.mkdir()
    with pytest.raises(FileExistsError):
        export_lerobot(table, folder, 10, print)


def test_a_table_may_grow_while_it_is_exported(store, folder):
    table, shares = store.table("replay"), []
    table.add({"action": 0})

    def add_a_step(share):
        shares.append(share)
        table.add({"action": len(table)})

    assert export_lerobot(table, folder, 10, add_a_step) == 2
    assert [row["action"] for row in rows(folder)] == [0, 1] and max(shares) == 1


def test_floats_get_no_dictionary_which_would_take_several_times_their_memory(store, folder):
    table = store.table("replay")
    table.add({"action": np.zeros(2, "float32"), "obs": {"grid.a": np.zeros((2, 2), "uint8")}})
    export(table, folder)
    group = pq.read_metadata(folder / "data/chunk-000/file-000.parquet").row_group(0).to_dict()
    has_one = {
        column["path_in_schema"].partition(".list")[0]: column["has_dictionary_page"] for column in group["columns"]
    }
    assert has_one["observation.grid.a"] and not has_one["action"]
