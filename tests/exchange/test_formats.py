"""HDF5 and Zarr, and what all formats share: budgets, resizing and refusals."""

import json
import os
import pickle
import shutil
import sys

import h5py
import numpy as np
import pytest
import zarr
from support import trajectories
from support.commands import rss_rise
from support.contents import bits, by_episode, options
from support.trajectories import LENGTHS, check, episode_arrays, flat, last_rows, save_hdf5, save_npz, save_zarr

import stepwell
from stepwell import Field

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def save_zarr_3(path, arrays):
    return save_zarr(path, arrays, 3)


def save_zipped_zarr(path, arrays):
    return shutil.make_archive(path, "zip", save_zarr(path, arrays))


def save_zipped_zarr_folder(path, arrays):
    return shutil.make_archive(path, "zip", path.parent, save_zarr(path, arrays).name)


@pytest.mark.parametrize(
    "save", [trajectories.save_npy_files, save_hdf5, save_zarr, save_zarr_3, save_zipped_zarr, save_zipped_zarr_folder]
)
def test_every_format_has_the_same_rules(save, store, tmp_path):
    arrays = {f"data/{key}": array for key, array in flat().items()} | {"meta/episode_ends": np.cumsum(LENGTHS)}
    table = stepwell.import_table(save(tmp_path / "a", arrays | {"meta/seed": np.arange(4)}), store)
    check(table)
    assert [episode.labels for episode in table.episodes()] == [{"seed": seed} for seed in range(4)]
    arrays = {f"{key}s": array.reshape(2, 5, *array.shape[1:]) for key, array in flat(lengths=[5, 5]).items()}
    renames = {"obss": "obs", "next_obss": "next_obs"}
    check(stepwell.import_table(save(tmp_path / "b", arrays), store, "b", episodes="axis", rename=renames), [5, 5])


def test_a_file_is_known_by_what_it_holds(store, tmp_path):
    path = save_hdf5(tmp_path / "a", flat() | {"timeouts": last_rows(), "metadata/policy": np.ones(2)})
    with pytest.warns(UserWarning, match="left out 'metadata/policy'"):
        check(stepwell.import_table(str(path.rename(tmp_path / "misnamed.npz")), store))


def robomimic(path, lengths):
    with h5py.File(path, "w") as file:
        for number, length in enumerate(lengths):
            arrays, demo = episode_arrays(number, length), file.create_group(f"data/demo_{number}")
            demo.update({"obs/eef": arrays["obs"], "next_obs/eef": arrays["next_obs"], "actions": arrays["action"]})
            demo.update({"rewards": arrays["reward"], "dones": np.arange(length) >= length - 2})
            demo.create_dataset("say", data=["é"] * length, dtype=h5py.string_dtype())
            demo.attrs.update(num_samples=length, model_file="<mujoco/>" * (10_000 if number == 1 else 1))
        file["mask/train"], file["mask/valid"] = np.array([b"demo_0", b"demo_10"]), np.array([b"demo_1"])
    return path


def test_robomimics_demos_come_with_their_masks(store, tmp_path):
    with pytest.warns(UserWarning, match="left out 'model_file'"):
        table = stepwell.import_table(robomimic(tmp_path / "a.hdf5", LENGTHS * 3), store)
    check(table, LENGTHS * 3, obs="obs/eef", next_obs="next_obs/eef")
    assert table.get([0])["say"] == ["é"] and "terminated" not in table.fields
    assert [episode.id for episode in table.select_episodes({"split": "train"}).episodes()] == [0, 10]
    assert [table.episode(id).labels for id in (1, 2)] == [
        {"valid": True, "split": "valid"},
        {"model_file": "<mujoco/>"},
    ]


def test_a_folder_with_an_hdf5_file_for_each_episode(store, tmp_path):
    for number, length in enumerate(LENGTHS):
        (tmp_path / f"episode_{number}").mkdir()
        save_hdf5(tmp_path / f"episode_{number}" / "trajectory", episode_arrays(number, length))
    check(stepwell.import_table(tmp_path, store))


def test_an_export_has_robomimics_layout(store, tmp_path):
    table = store.table("t")
    for number, length in enumerate(LENGTHS):
        steps = episode_arrays(number, length) | {"terminated": np.arange(length) == length - 1}
        table.add_episode(steps, labels={"success": number > 0, "split": "valid" if number == 3 else "train"})
    stepwell.export_table(table.select_episodes({"success": True}), tmp_path / "a.hdf5", env="Lift-v0")
    with h5py.File(tmp_path / "a.hdf5") as file:
        data, expected = file["data"], episode_arrays(1, 7)
        assert (data.attrs["total"], json.loads(data.attrs["env_args"])["env_name"]) == (13, "Lift-v0")
        assert [demo.attrs["num_samples"] for demo in data.values()] == LENGTHS[1:]
        keys = ("obs/flat", "next_obs/flat", "actions", "rewards")
        assert [bits(data["demo_0"][key][()]) for key in keys] == bits(list(expected.values()))
        assert data["demo_0/dones"][()].tolist() == [False] * 6 + [True]
        assert file["mask/train"][()].tolist() == [b"demo_0", b"demo_1"]
    with pytest.raises(FileExistsError):
        stepwell.export_table(table, tmp_path / "a.hdf5")


@pytest.mark.parametrize("target", ["a.npz", "a.hdf5", "minari:a-v0"])
def test_an_export_of_the_newest_steps_has_just_those(target, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    for n in range(10):
        step = {"obs": n, "next_obs": n + 2, "action": 0, "reward": 0, "terminated": False, "truncated": False}
        store.table("t").add(step, stream=n % 2)
    stepwell.export_table(store.tables["t"].newest(5), target)
    episodes = [episode.read() for episode in stepwell.import_table(target, store, "copy").episodes()]
    found = sorted((episode["obs"].tolist(), episode.t.tolist()) for episode in episodes)
    assert found == [([5, 7, 9], [2, 3, 4]), ([6, 8], [3, 4])]


def test_a_table_with_no_obs_or_reward_is_exported_too(store, tmp_path):
    store.table("t").add_episode({"img": np.ones((3, 16, 16, 3), "u1"), "state": np.ones((3, 2)), "action": [1, 2, 3]})
    stepwell.export_table(store.tables["t"], tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5") as file:
        assert (list(file["data/demo_0"]), list(file["data/demo_0/obs"])) == (["actions", "obs"], ["img", "state"])
    assert by_episode(stepwell.import_table(tmp_path / "a.h5", store, "copy")) == by_episode(store.tables["t"])


def test_a_round_trip_through_hdf5_keeps_every_bit(store, tmp_path):
    rng = np.random.default_rng(0)
    fields = {"points": Field((None, 2), "int16"), "state": Field(3, "bfloat16", mutable=True)}
    table = store.table("t", capacity=100, alpha=0.5, fields=fields)
    for n in range(130):
        step = {"points": rng.integers(9, size=(rng.integers(3), 2)), "state": rng.random(3), "../text": "é" * (n % 3)}
        step |= {
            "obs": {"pixels": rng.integers(9, size=(16, 16))},
            "blob": rng.bytes(n % 3),
            "nothing": np.zeros((0, 2)),
        }
        table.add(step | {"terminated": rng.random() < 0.1, "metadata": {"n": n}}, stream=n % 3, priority=rng.random())
    table.label(table.episodes()[1], {"a/b": True, "nested": {"x": [1, 2]}})
    stepwell.export_table(table, tmp_path / "a.hdf5")
    with pytest.warns(UserWarning, match="--episodes is ignored"):
        copy = stepwell.import_table(tmp_path / "a.hdf5", stepwell.open(), episodes="ends:terminated")
    assert (copy.name, options(copy), by_episode(copy)) == ("t", options(table), by_episode(table))
    assert [episode.labels for episode in copy.episodes()] == [episode.labels for episode in table.episodes()]


@pytest.mark.parametrize(
    ("target", "arguments", "cause"),
    [
        ("a.csv", {}, "expected a file such as"),
        ("a.npz", {"fps": 30}, "--fps"),
        ("lerobot:a", {}, "--fps"),
        ("a.npz", {"env": "CartPole-v1"}, "--env is for"),
        ("a.hdf5", {"env": 3}, "env: expected a Gymnasium env or its id"),
        ("a.hdf5", {}, "can't hold the text"),
    ],
)
def test_a_refused_export_leaves_nothing(target, arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with stepwell.open() as store, pytest.raises(stepwell.StepwellError, match=cause):
        store.table("t").add({"say": "a\0b"})
        stepwell.export_table(store.tables["t"], target, **arguments)
    assert not os.listdir()


def link_out(file, secret):
    file["extra"] = h5py.ExternalLink(secret, "/obs")


def link_out_by_a_soft_link(file, secret):
    file["extra/door"], file["extra/x"] = h5py.ExternalLink(secret, "/"), h5py.SoftLink("door/obs")


def store_outside(file, secret):
    file.create_dataset("extra", (17,), "u1", external=[(secret, 0, 17)])


def map_outside(file, secret):
    layout = h5py.VirtualLayout((17, 3), "f4")
    layout[:] = h5py.VirtualSource(secret, "obs", (17, 3))
    file.create_virtual_dataset("extra", layout)


@pytest.mark.parametrize("spoil", [link_out, link_out_by_a_soft_link, store_outside, map_outside])
def test_nothing_outside_an_hdf5_file_is_read(spoil, store, tmp_path):
    secret, path = (save_hdf5(tmp_path / name, flat() | {"dones": last_rows()}) for name in ("secret", "a"))
    with h5py.File(path, "a") as file:
        spoil(file, str(secret))
    with pytest.raises(ValueError, match=r"outside the file.*--skip extra"):
        stepwell.import_table(path, store)
    check(stepwell.import_table(path, store, skip="extra"))


def test_a_soft_link_is_followed_and_a_loop_is_refused(store, tmp_path):
    with h5py.File(path := save_hdf5(tmp_path / "a", flat() | {"dones": last_rows()}), "a") as file:
        file["alias"] = h5py.SoftLink("/obs")
    check(stepwell.import_table(path, store), obs="alias")
    with h5py.File(path, "a") as file:
        file["up"] = file["/"]
    with pytest.raises(ValueError, match="form a loop"):
        stepwell.import_table(path, store, "looped")


class Explodes:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("change", [{"compressor": {"id": "pickle"}}, {"dtype": "|O", "filters": [{"id": "pickle"}]}])
def test_a_zarr_array_is_never_unpickled(change, store, tmp_path):
    path = save_zarr(tmp_path / "a", flat() | {"dones": last_rows(), "extra": np.ones(17)})
    metadata = path / "extra" / ".zarray"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"compressor": None} | change))
    (path / "extra" / "0").write_bytes(pickle.dumps(Explodes(tmp_path / "ran")))
    with pytest.warns(UserWarning, match="left out 'extra', which holds pickled"):
        check(stepwell.import_table(path, store))
    assert not (tmp_path / "ran").exists()


def test_a_missing_chunk_gets_a_warning(store, tmp_path):
    path = save_zarr(tmp_path / "a", flat("obs", "action") | {"dones": last_rows()})
    (path / "action" / "1.0").unlink()
    with pytest.warns(UserWarning, match="'action' lacks the files of some chunks"):
        stepwell.import_table(path, store)


def test_a_missing_image_codec_names_its_package(store, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecodecs.numcodecs", None)
    metadata = (path := save_zarr(tmp_path / "a", flat())) / "obs" / ".zarray"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"compressor": {"id": "imagecodecs_jpeg2k"}}))
    with pytest.raises(ValueError, match="needs the package `imagecodecs`"):
        stepwell.import_table(path, store)


def test_an_import_that_skips_every_field_is_refused(store, tmp_path):
    store.table("t").add({"x": 1})
    stepwell.export_table(store.tables["t"], tmp_path / "a.npz")
    with pytest.raises(ValueError, match="leave no field"):
        stepwell.import_table(tmp_path / "a.npz", store, "copy", skip="x")
    assert list(store.tables) == ["t"]


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-9])


def lead_outside(path):
    (path / "obs" / "0.0").rename(path.parent / "moved")
    (path / "obs" / "0.0").symlink_to(path.parent / "moved")


def use_unknown_codec(path):
    metadata = path / "obs" / ".zarray"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"filters": [{"id": "eval"}]}))


@pytest.mark.parametrize(
    ("save", "spoil", "cause"),
    [
        (save_npz, cut_short, "cut short"),
        (save_hdf5, cut_short, "truncated file"),
        (trajectories.save_npy_files, lambda path: cut_short(path / "obs.npy"), "'obs' has 323 bytes"),
        (save_zarr, lambda path: cut_short(path / "obs" / "5.0"), "'obs' is damaged or cut short"),
        (save_zarr, lambda path: cut_short(path / "obs" / ".zarray"), "isn't a JSON object"),
        (save_zarr, lead_outside, "leads outside it"),
        (save_zarr, use_unknown_codec, "the codec 'eval'"),
        (save_hdf5, lambda path: path.write_text("t,obs\n0,1\n"), "format is unknown"),
        (save_hdf5, lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (save_hdf5, lambda path: path.unlink(), "no such file"),
        (save_hdf5, lambda path: (path.unlink(), path.mkdir()), "no file of a known format"),
    ],
)
def test_a_bad_source_is_refused_and_leaves_no_table(save, spoil, cause, store, tmp_path):
    spoil(path := save(tmp_path / "a", flat() | {"dones": last_rows()}))
    with pytest.raises(stepwell.StepwellError, match=cause):
        stepwell.import_table(path, store)
    assert not store.tables


@pytest.mark.parametrize("shape", [(10**15,), (20_000, 30)])
def test_too_many_steps_for_the_disk_are_refused_before_any_is_added(shape, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("actions", shape, "f4", chunks=True)
        file.create_dataset("terminals", shape[:1], bool, chunks=True)
    with stepwell.open(disk="2MB") as store, pytest.raises(stepwell.StoreFull, match=r"need at least.*--disk"):
        stepwell.import_table(tmp_path / "a.h5", store)


def test_frames_are_refused_early_only_if_they_would_not_fit_compressed(tmp_path):
    noise, dones = np.random.default_rng(0).integers(256, size=(600, 128, 128), dtype=np.uint8), np.ones(600, bool)
    np.savez(tmp_path / "noise.npz", obs=noise, dones=dones)
    np.savez(tmp_path / "blank.npz", obs=0 * noise, dones=dones)
    with stepwell.open(disk="3MB", ram="16MB") as store:
        with pytest.raises(stepwell.StoreFull, match=r"600 steps would take about 9\.\d+ MB.*--resize"):
            stepwell.import_table(tmp_path / "noise.npz", store)
        assert len(stepwell.import_table(tmp_path / "blank.npz", store)) == 600


@pytest.mark.parametrize("size", [(16, 24), "16x24", "16 X 24", [16, 24]])
def test_frames_are_resized_in_any_layout(size, store, tmp_path):
    small = np.zeros((3, 16, 24, 3), np.uint8)
    small[:, 8:, :, 0], small[:, :, 12:, 1], small[1, ..., 2] = 200, 100, 50
    large, depth = small.repeat(4, 1).repeat(2, 2), np.uint16(300) * small[..., 0]
    arrays = {
        "last": large,
        "first": large.transpose(0, 3, 1, 2),
        "scaled": large / np.float32(255),
        "dones": [0, 0, 1],
    }
    path = save_npz(tmp_path / "a", arrays | {"depth": depth.repeat(4, 1).repeat(2, 2), "state": np.ones((3, 4, 4))})
    batch = stepwell.import_table(path, store, resize=size).get(range(3))
    away_from_edges = np.ix_(range(3), [0, 6, 9, 15], [0, 10, 13, 23])
    assert (batch["last"][away_from_edges] == small[away_from_edges]).all() and 0 < batch["last"][0, 7, 0, 0] < 100
    assert bits(batch["first"]) == bits(batch["last"].transpose(0, 3, 1, 2))
    assert np.abs(batch["scaled"] * 255 - batch["last"]).max() <= 1
    assert (bits(batch["depth"]), batch["state"].shape) == (bits(depth), (3, 4, 4))


def test_long_episodes_stream_within_the_ram_budget(tmp_path):
    frames = np.random.default_rng(0).integers(2, size=(2, 2000, 100, 100), dtype=np.uint8)
    for name, steps in (("small", 2), ("big", 2000)):
        (tmp_path / name).mkdir()
        with h5py.File(tmp_path / name / "0.h5", "w") as file:
            file.update(obs=frames[0, :steps], action=np.ones(steps - 1))
        group = zarr.open_group(tmp_path / name / "1.zarr", mode="w")
        group.create_array("obs", data=frames[1, :steps], chunks=(50, 100, 100), compressors=None)
        group.create_array("action", data=np.ones(steps - 1))
    for verb, source, to in [("import", "", ".store"), ("export", ".store", ".hdf5")]:
        runs = (
            [verb, tmp_path / (size + source), tmp_path / (size + to), "--ram", "12MB"] for size in ("small", "big")
        )
        assert rss_rise(*runs) < 12e6


def test_the_report_names_attributes_that_belong_to_no_episode(store, tmp_path, caplog):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file["data/demo_0/actions"] = [1, 2]
        file["data"].attrs["problem_info"] = "open the drawer"
    with caplog.at_level("INFO", "stepwell"):
        stepwell.import_table(tmp_path / "a.hdf5", store)
    assert "are left out: 'problem_info'" in caplog.text


def test_fields_that_would_share_a_key_in_hdf5_are_named(store, tmp_path):
    store.table("t").add({"obs": 1, "action": 1, "actions": 2})
    with pytest.raises(stepwell.FieldError, match="'action' and 'actions' would have the same key"):
        stepwell.export_table(store.tables["t"], tmp_path / "a.hdf5")


@pytest.mark.parametrize(("target", "fps"), [("a.npz", None), ("a.hdf5", None), ("lerobot:a", 30)])
def test_an_export_of_an_empty_view_blames_the_view(target, fps, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = store.table("t")
    table.add_episode({"action": [1, 2]}, labels={"split": "train"})
    with pytest.raises(stepwell.NotEnoughData, match='split="trian" is empty'):
        stepwell.export_table(table.select_episodes({"split": "trian"}), target, fps=fps)
