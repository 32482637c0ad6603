"""A copy of a data set that LeRobot recorded gives the items that LeRobot's own reader gives."""

import doctest
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torchvision.transforms import v2

import stepwell
from stepwell.integrations.lerobot import register

LAUNCHER, LENGTHS = "stepwell.integrations.lerobot", (5, 4, 10, 5)
TOP, WRIST, DEPTH, RANGE = (f"observation.images.{name}" for name in ("top", "wrist", "depth", "range"))
CAMERA = {"shape": (64, 96, 3), "names": ["height", "width", "channels"]}
DEPTH_CAMERA = CAMERA | {"shape": (64, 96, 1), "info": {"is_depth_map": True}}
FOR_ACT = {
    TOP: CAMERA | {"dtype": "video"},
    WRIST: CAMERA | {"dtype": "image"},
    "observation.state": {"dtype": "float32", "shape": (3,), "names": None},
    "action": {"dtype": "float32", "shape": (2,), "names": None},
}
EVERY_KIND = FOR_ACT | {
    DEPTH: DEPTH_CAMERA | {"dtype": "video"},
    RANGE: DEPTH_CAMERA | {"dtype": "image"},
    "actions": {"dtype": "uint8", "shape": (4,), "names": None},
    "pose": {"dtype": "float64", "shape": (2, 3), "names": None},
    "reward": {"dtype": "float32", "shape": (1,), "names": None},
    "terminated": {"dtype": "bool", "shape": (1,), "names": None},
    "note": {"dtype": "string", "shape": (1,), "names": None},
}
WINDOWS = {"action": range(10), "reward": [-1, 0, 5], "pose": [3], "terminated": [0, 1], "index": [-20, 20]}


def seconds(offsets):
    return {key: [offset / 30 for offset in each] for key, each in offsets.items()}


def value_of(key, feature, random):
    if feature["dtype"] in ("video", "image"):
        top, dtype = (5000, np.uint16) if key in (DEPTH, RANGE) else (256, np.uint8)
        return random.integers(top, size=(8, 12, feature["shape"][2]), dtype=dtype).repeat(8, 0).repeat(8, 1)
    if feature["dtype"] == "string":
        return f"note {random.integers(100)}"
    return (random.random(feature["shape"]) * 200).round(0 if key == "actions" else 12).astype(feature["dtype"])


def record(root, features):
    data, random = LeRobotDataset.create("local/demos", 30, features, root=root), np.random.default_rng(0)
    for length in LENGTHS:
        for t in range(length):
            step = {key: value_of(key, feature, random) for key, feature in features.items()}
            data.add_frame(step | {"task": f"task {length % 3} {t // 9}"})
        data.save_episode(parallel_encoding=False)
    data.finalize()
    return root


def copy(source, target, *options):
    return subprocess.run(
        [sys.executable, "-m", LAUNCHER, "copy", source, target, *options], capture_output=True, text=True
    )


def with_copy(folder, features):
    result = copy(record(folder / "original", features), folder / "copy")
    assert result.returncode == 0 and "warning" not in result.stderr, result.stderr
    register()
    return folder / "original", folder / "copy"


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    return with_copy(tmp_path_factory.mktemp("every kind"), EVERY_KIND)


@pytest.fixture(scope="module")
def act_roots(tmp_path_factory):
    return with_copy(tmp_path_factory.mktemp("for act"), FOR_ACT)


def assert_equal(ours, stock):
    assert ours.keys() == stock.keys()
    for key, value in stock.items():
        if isinstance(value, torch.Tensor):
            torch.testing.assert_close(ours[key], value, rtol=0, atol=0, msg=lambda text, key=key: f"{key}: {text}")
        else:
            assert ours[key] == value, key


@pytest.mark.parametrize("backend", ["torchcodec", "pyav"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"return_uint8": True, "depth_output_unit": "m"},
        {"delta_timestamps": seconds(WINDOWS | dict.fromkeys([TOP, WRIST, DEPTH, RANGE], (-2, 0, 1)))},
        {"delta_timestamps": seconds(dict.fromkeys([TOP, WRIST, DEPTH, RANGE], (-1,))), "return_uint8": True},
        {"delta_timestamps": seconds(WINDOWS | {TOP: [0, 3]}), "episodes": [3, 0, 2]},
        {"delta_timestamps": seconds({TOP: [-1, 0]}), "image_transforms": v2.RandomCrop(40), "episodes": [2]},
    ],
)
def test_items_equal_lerobots_own(roots, options, backend):
    stock, ours = (LeRobotDataset("local/demos", root, video_backend=backend, **options) for root in roots)
    for name in ("num_frames", "num_episodes", "episodes", "absolute_to_relative_idx", "features"):
        assert getattr(ours, name) == getattr(stock, name)
    order, batches = [*np.random.default_rng(0).permutation(len(stock)).tolist(), 0, 0, -1], []
    for data in (ours, stock):
        torch.manual_seed(0)
        batches.append([*data.__getitems__(order), data[1]])
    for pair in zip(*batches, strict=True):
        assert_equal(*pair)
    with pytest.raises(IndexError):
        ours[len(stock)]


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_a_loaders_workers_read_it(roots, start):
    stock, ours = (LeRobotDataset("local/demos", root, delta_timestamps=seconds(WINDOWS)) for root in roots)
    loader = torch.utils.data.DataLoader(ours, 5, num_workers=1, multiprocessing_context=start)
    for pair in zip(loader, torch.utils.data.DataLoader(stock, 5), strict=True):
        assert_equal(*pair)


def test_the_trainer_has_the_same_losses_on_the_copy(act_roots, train, tmp_path):
    stock = train(["lerobot.scripts.lerobot_train"], act_roots[0], tmp_path / "stock", "--num_workers=1")
    ours = train(
        [LAUNCHER, "train"],
        act_roots[1],
        tmp_path / "ours",
        "--num_workers=1",
        '--dataset.storage_options={"ram": "64MB"}',
    )
    assert len(ours) == 3 and np.isfinite(ours).all() and ours == stock


def test_a_resized_copy_states_its_size(roots, tmp_path):
    assert copy(roots[0], tmp_path / "small", "--resize", "32x48", "--ram", "32MB", "--disk", "50MB").returncode == 0
    stock, small = LeRobotDataset("local/demos", roots[0]), LeRobotDataset("local/demos", tmp_path / "small")
    assert small.features[TOP]["shape"] == (32, 48, 3) and small.features[DEPTH]["shape"] == (32, 48, 1)
    for key in (WRIST, DEPTH):
        assert torch.equal(small[9][key][:, 1::4, 1::4], stock[9][key][:, 3::8, 3::8])


def test_a_data_set_that_disagrees_with_its_metadata_is_not_copied(roots, tmp_path):
    source = shutil.copytree(roots[0], tmp_path / "source")
    info = json.loads((source / "meta/info.json").read_text())
    (source / "meta/info.json").write_text(json.dumps(info | {"total_frames": 99}))
    assert "have 24 steps in 4 episodes" in copy(source, tmp_path / "copy").stderr
    assert "exists already" in copy(roots[0], source).stderr
    assert "disk" in copy(roots[0], tmp_path / "copy", "--disk", "100kB").stderr
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_a_copy_that_was_edited_is_refused(roots, tmp_path):
    with stepwell.open(shutil.copytree(roots[1], tmp_path / "copy") / "store") as store:
        store.tables["steps"].delete_episodes([1])
    with pytest.raises(ValueError, match="has 20 steps, but its metadata has 24"):
        LeRobotDataset("local/demos", tmp_path / "copy")


def test_the_example_of_register_runs(roots, tmp_path, monkeypatch):
    """`make docs` has no LeRobot, so it skips most of the example's lines."""
    (tmp_path / "so101_fast").symlink_to(roots[1])
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(register.__doc__.replace("# doctest: +SKIP", ""), {}, "", None, 0)
    assert doctest.DocTestRunner().run(example) == (0, 5)
