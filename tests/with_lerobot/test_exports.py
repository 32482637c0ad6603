"""LeRobot opens what `export_table` writes, and trains on it."""

import numpy as np
import pytest
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from support.lerobot_files import frame_of, steps_shown

import stepwell
from stepwell._exchange.writers.lerobot import files

pytestmark = pytest.mark.filterwarnings("ignore:table 'demos'")


def add_episodes(table, fields):
    for first, stop in ((0, 6), (6, 7), (7, 16)):
        steps = {name: [value(index) for index in range(first, stop)] for name, value in fields.items()}
        table.add_episode(steps, labels={"task": f"task {first}"})
    return table


@pytest.mark.parametrize("backend", ["torchcodec", "pyav"])
@pytest.mark.parametrize(("fps", "video_mb"), [(30, 200), (29.97, 200), (12.5, 1e-6)])
def test_every_kind_of_field_arrives(store, tmp_path, monkeypatch, fps, video_mb, backend):
    monkeypatch.setattr(files, "VIDEO_MB", video_mb)
    arrays = {
        "action": lambda index: np.int32(index),
        "obs/state": lambda index: np.float32([index, 0.5]),
        "one": lambda index: np.float16([index]),
        "pose": lambda index: np.arange(6.0).reshape(2, 3) + index,
        "stack": lambda index: np.full((4, 16, 16), index, np.uint8),
        "truncated": lambda index: index == 15,
        "obs/depth": lambda index: np.full((16, 20), 4000 * index, np.uint16),
        "obs/metres": lambda index: np.full((1, 16, 20), index / 8, np.float32),
    }
    others = {
        "obs/top": frame_of,
        "obs/odd": lambda index: frame_of(index)[:31, :45].transpose(2, 0, 1),
        "info/note": str,
    }
    stepwell.export_table(add_episodes(store.table("demos"), arrays | others), f"lerobot:{tmp_path}/out", fps=fps)

    data = LeRobotDataset("local/demos", tmp_path / "out", video_backend=backend, return_uint8=True)
    keys = ["action", "observation.state", "one", "pose", "stack", "next.truncated"]
    keys += ["observation.images.depth", "observation.images.metres"]
    assert (len(data), data.num_episodes, data.fps) == (16, 3, fps)
    for index in reversed(range(16)):
        item = data[index]
        assert (item["task"], item["info.note"]) == (f"task {0 if index < 6 else min(index, 7)}", str(index))
        for key, value in zip(keys, arrays.values(), strict=True):
            assert np.array_equal(item[key].squeeze(), np.squeeze(value(index))), key
            assert (item[key].numpy() >= data.meta.stats[key]["min"]).all(), key
        for key in ("observation.images.top", "observation.images.odd"):
            assert steps_shown(item[key].movedim(0, -1).numpy()[None]) == [index]


def test_the_trainer_takes_an_export(store, train, tmp_path):
    fields = {
        "obs/top": frame_of,
        "obs/state": lambda index: np.float32([index, -index]),
        "action": lambda index: np.float32([index, 1 / (1 + index)]),
    }
    stepwell.export_table(add_episodes(store.table("demos"), fields), f"lerobot:{tmp_path}/out", fps=30)
    losses = train(
        ["lerobot.scripts.lerobot_train"],
        tmp_path / "out",
        tmp_path / "run",
        "--num_workers=0",
        "--dataset.use_imagenet_stats=false",
    )
    assert len(losses) == 3 and np.isfinite(losses).all()
