"""LeRobot folders, as its versions write them and as people leave them."""

import json
import shutil
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import lerobot_files as files
from support.lerobot_files import LENGTHS, TASKS, TOP, change_info, change_table, frame_of, steps_shown, write_video

import stepwell
from stepwell.integrations.lerobot.__main__ import app

pytestmark = pytest.mark.filterwarnings("error")
STEPS = list(range(sum(LENGTHS)))
V2_FIRST, V2_LAST = "data/chunk-000/episode_000000.parquet", "data/chunk-001/episode_000002.parquet"
V2_VIDEO = f"videos/chunk-001/{TOP}/episode_000002.mp4"
V3_FIRST, V3_LAST = "data/chunk-000/file-000.parquet", "data/chunk-000/file-001.parquet"
V3_VIDEO, V3_EPISODES = f"videos/{TOP}/chunk-000/file-000.mp4", "meta/episodes/chunk-000/file-000.parquet"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return files.write_v2(tmp_path_factory.mktemp("v2")), files.write_v3(tmp_path_factory.mktemp("v3"))


@pytest.fixture
def v2(originals, tmp_path):
    return shutil.copytree(originals[0], tmp_path / "v2 [*] {0}")


@pytest.fixture
def v3(originals, tmp_path):
    return shutil.copytree(originals[1], tmp_path / "v3 [*] {0}")


def read(table):
    return table.get(list(table.ids))


def assert_whole(table):
    steps = read(table)
    assert steps_shown(steps[TOP]) == steps["index"].tolist() == STEPS
    assert steps["observation.state"].tolist() == [[index, -index, 0.5] for index in STEPS]
    assert steps["action"].tolist() == [[index + 0.25, 1] for index in STEPS]
    assert [(len(episode), episode.finished) for episode in table.episodes()] == [(each, True) for each in LENGTHS]


def assert_refused(root, store, cause, **options):
    with pytest.raises(stepwell.StepwellError, match=cause):
        stepwell.import_table(root, store, **options)
    assert not store.tables


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_steps_frames_episodes_and_tasks_arrive(version, request, path, ram):
    with stepwell.open(path, ram=ram) as store:
        table = stepwell.import_table(request.getfixturevalue(version), store)
        assert_whole(table)
        assert table.fields[TOP] == stepwell.Field((32, 48, 3), "uint8") and "task" not in table.fields
        assert (table.fields["action"].dtype, table.fields["next.done"].dtype) == (np.float32, np.bool_)
        assert [episode.labels for episode in table.episodes()] == [{"task": TASKS[index]} for index in (0, 1, 0)]


def test_an_episode_with_several_tasks_gives_each_step_its_own(v3, store):
    change_table(v3 / V3_LAST, task_index=[1] * 3 + [0] * 5)
    table = stepwell.import_table(v3, store)
    assert read(table)["task"] == [TASKS[index] for index in [0] * 5 + [1] * 4 + [0] * 5]
    assert table.episodes()[2].labels == {"task": TASKS[1], "tasks": [TASKS[1], TASKS[0]]}


def test_a_skipped_video_need_not_be_there(v2, store):
    (v2 / V2_VIDEO).unlink()
    assert_refused(v2, store, f"lacks the file .*episode_000002.mp4.*--skip {TOP}")
    table = stepwell.import_table(v2, store, skip=[TOP, "timestamp"], rename={"observation.state": "obs"})
    assert TOP not in table.fields and read(table)["obs"][:, 0].tolist() == STEPS


def test_columns_of_every_kind(v2, store):
    (v2 / "outside parquet.png").write_bytes(files.as_image(frame_of(3))["bytes"])
    for path in v2.glob("data/*/*"):
        indexes = pq.read_table(path)["index"].to_pylist()
        change_table(
            path,
            wrist=[files.as_image(frame_of(i)) if i != 3 else {"path": "outside parquet.png"} for i in indexes],
            depth=[files.as_image(np.full((4, 6), 4000 * i, np.uint16)) for i in indexes],
            grid=[[[i, 1], [2, 3], [4, 5]] for i in indexes],
            points=[[[i, 0.5]] * (1 + i % 3) for i in indexes],
            note=[f"step {i}" for i in indexes],
            events=[[{"role": "user", "at": i}] for i in indexes],
            force=pa.array([i + 0.1 for i in indexes], pa.float32() if 0 in indexes else pa.float64()),
        )
    change_info(v2, features={"points": {"dtype": "float64", "shape": [None, 2]}})
    steps = read(stepwell.import_table(v2, store))
    assert np.array_equal(steps["wrist"], [frame_of(index) for index in STEPS])
    assert steps["depth"].dtype == np.uint16 and steps["depth"][:, 3, 5, 0].tolist() == [4000 * i for i in STEPS]
    assert steps["grid"][7].tolist() == [[7, 1], [2, 3], [4, 5]]
    assert [each.tolist() for each in steps["points"]] == [[[i, 0.5]] * (1 + i % 3) for i in STEPS]
    assert (steps["note"][9], json.loads(steps["events"][9])) == ("step 9", [{"role": "user", "at": 9}])
    assert steps["force"][9] == 9.1


def test_a_depth_video_keeps_its_12_bits(v3, store):
    codes = np.random.default_rng(0).integers(4096, size=(len(STEPS), 32, 48), dtype=np.uint16)
    write_video(v3 / V3_VIDEO, codes, "libx265", ("gray12le",) * 2, {"x265-params": "lossless=1:log-level=none"})
    assert np.array_equal(read(stepwell.import_table(v3, store))[TOP][..., 0], np.roll(codes, -LENGTHS[2], axis=0))


def test_frames_are_matched_by_time_and_not_by_count(v2, store):
    change_table(v2 / V2_LAST, timestamp=[0.001, 0.099, 0.3, 0.4, 0.7, 0.8, 0.9, 1.11])
    write_video(v2 / V2_VIDEO, [frame_of(index) for index in (6, 7, 0, 8, 9, 0, 0, 10, 11, 12, 0, 13, 0)])
    assert_whole(stepwell.import_table(v2, store))


def test_a_wall_clocks_times_do_if_there_is_a_frame_for_each_step(v2, store):
    change_table(v2 / V2_LAST, timestamp=np.arange(8) / 7)
    with pytest.warns(UserWarning, match="taken in order"):
        assert_whole(stepwell.import_table(v2, store))
    write_video(v2 / V2_VIDEO, [frame_of(index) for index in range(12)])
    with pytest.raises(ValueError, match=r"no frame for the step at 0\.1429 s"):
        stepwell.import_table(v2, store, "longer")


@pytest.mark.parametrize("times", [[0] * 8, np.arange(8)[::-1] / 10, [np.nan] * 8])
def test_steps_whose_times_do_not_rise_are_refused(v2, v3, store, times):
    for root, file in ((v2, V2_LAST), (v3, V3_LAST)):
        change_table(root / file, timestamp=np.array(times, np.float32))
        assert_refused(root, store, f"mp4.*--skip {TOP}")


def test_a_step_never_gets_a_frame_of_the_next_episode(v3, store):
    change_table(v3 / V3_LAST, timestamp=np.arange(1, 9) / 10)
    assert_refused(v3, store, "0.8000 s, is outside its episode's part")


def test_a_short_video_is_refused(v2, store):
    write_video(v2 / V2_VIDEO, [frame_of(index) for index in range(6, 13)])
    assert_refused(v2, store, "ends before the step at 0.7000 s")


@pytest.mark.parametrize("index_first", [False, True])
def test_a_cut_video_is_refused(v2, store, index_first):
    noise = np.random.default_rng(0).integers(256, size=(8, 32, 48, 3), dtype=np.uint8)
    write_video(v2 / V2_VIDEO, noise, mp4_options={"movflags": "faststart"} if index_first else None)
    (v2 / V2_VIDEO).write_bytes((v2 / V2_VIDEO).read_bytes()[: -40 if index_first else -1200])
    assert_refused(v2, store, f"episode_000002.mp4' is cut short.*--skip {TOP}")


def test_a_playlist_is_not_followed(v2, store, monkeypatch):
    (v2 / V2_VIDEO).rename(v2.parent / "private.mp4")
    monkeypatch.chdir(v2.parent)
    (v2 / V2_VIDEO).write_text("ffconcat version 1.0\nfile private.mp4\n")
    assert_refused(v2, store, "no MP4")


@pytest.mark.parametrize("file", [V2_VIDEO, V2_LAST, "meta/info.json", "meta/tasks.jsonl"])
def test_git_lfs_pointers_and_links_that_lead_outside_are_refused(v2, store, file):
    outside = (v2 / file).rename(v2.parent / "outside")
    (v2 / file).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
    assert_refused(v2, store, "Git LFS pointer. Run `git lfs pull`")
    (v2 / file).unlink()
    (v2 / file).symlink_to(outside)
    assert_refused(v2, store, "leads outside")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data_path": "../other/{episode_index}.parquet"}, "leads outside"),
        ({"video_path": "../{video_key}/{episode_index}.mp4"}, "leads outside"),
        ({"features": {"../../../camera": {"dtype": "video"}}}, "leads outside"),
        ({"data_path": "{episode_index.__class__}"}, "may hold only"),
        ({"video_path": "{episode_index:0999999999d}"}, "may hold only"),
        ({"video_path": "{video_key:>{episode_index}}"}, "may hold only"),
        ({"codebase_version": "v1.6"}, "version v1.6"),
        ({"storage_format": "lance"}, "storage_format is 'lance'"),
    ],
)
def test_bad_metadata_is_refused(v2, store, changes, cause):
    change_info(v2, **changes)
    assert_refused(v2, store, cause)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"action": [[1.0, 2.0, 3.0]] * 8}, r"'action' has the shape \(3,\), but \(2,\).*--skip action"),
        ({"action": [[1.0, 2.0]] * 6 + [[1.0], [1.0, 2.0, 3.0]]}, "'action' has lists of 1 and of 3 values"),
        ({"action": [[1.0, 2.0]] * 7 + [[1.0, None]]}, "'action' lacks a value"),
        ({"action": None}, "has no column 'action'"),
        ({"episode_index": [0] * 8}, "steps of episode 0 in more than one place"),
    ],
)
def test_columns_that_disagree_are_refused(v3, store, columns, cause):
    change_table(v3 / V3_LAST, **columns)
    assert_refused(v3, store, cause)


def test_a_cut_data_file_is_refused(v3, store):
    (v3 / V3_LAST).write_bytes((v3 / V3_LAST).read_bytes()[:-100])
    assert_refused(v3, store, "file-001.parquet' is cut short")


def test_missing_episodes_are_named(v2, store):
    (v2 / V2_FIRST).unlink()
    with pytest.warns(UserWarning) as warned:
        steps = read(stepwell.import_table(v2, store))
    assert "lists episode 0, but no data file" in " ".join(str(each.message) for each in warned)
    assert steps_shown(steps[TOP]) == steps["index"].tolist() == STEPS[LENGTHS[0] :]


def test_steps_whose_frames_have_no_record_are_left_out(v3, store):
    pq.write_table(pq.read_table(v3 / V3_EPISODES).take([0, 2]), v3 / V3_EPISODES)
    change_info(v3, total_episodes=2, total_frames=13)
    with pytest.warns(UserWarning, match="Episode 1 was left out"):
        steps = read(stepwell.import_table(v3, store))
    assert steps_shown(steps[TOP]) == steps["index"].tolist() == [index for index in STEPS if index != 5]


def test_of_the_episodes_that_are_not_listed_the_whole_ones_are_kept(v2, store):
    (v2 / "meta/episodes.jsonl").write_text('{"episode_index": 0}')
    shutil.copy(v2 / V2_LAST, v2 / "data/chunk-001/episode_000003.parquet")
    files.write_table(v2 / "data/chunk-009/episode_000019.parquet", pa.table({"other": [1]}))
    change_table(v2 / "data/chunk-001/episode_000003.parquet", episode_index=[3] * 8)
    with pytest.warns(UserWarning, match="Episode 3, 19 was left out"):
        assert_whole(stepwell.import_table(v2, store))


def test_files_under_other_names_are_found(v3, store):
    change_info(v3, features={TOP: {"dtype": "Image"}})
    (v3 / V3_EPISODES).rename(v3 / "meta/episodes/episodes.parquet")
    for number, file in enumerate((V3_FIRST, V3_LAST)):
        (v3 / file).rename(v3 / f"data/chunk-000/part_{number}.parquet")
    assert_whole(stepwell.import_table(v3, store))


def test_renamed_files_keep_their_own_videos(v2, store):
    change_table(v2 / V2_LAST, episode_index=[0] * 8)
    with pytest.warns(UserWarning, match="matched by the files' names"):
        assert_whole(stepwell.import_table(v2, store))


def test_empty_metadata_leaves_it_to_the_files(v2, store):
    for path in v2.glob("meta/*"):
        path.write_text("")
    for path in v2.glob("data/*/*"):
        change_table(path, task=lambda table: ["drive"] * len(table))
    with pytest.warns(UserWarning, match="lists no features"):
        assert_whole(table := stepwell.import_table(v2, store))
    assert table.episodes()[2].labels == {"task": "drive"}


def test_training_without_lerobot_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "lerobot", None)
    with pytest.raises(stepwell.StepwellError, match="needs LeRobot itself"):
        app(["train"], standalone_mode=False)
