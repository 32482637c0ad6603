"""All that format 2 brought is still read from the saved stores and exports."""

import shutil

import numpy as np
import pytest
from compatibility import contents, features
from compatibility.features import CUT, DELETED, EPISODE_STEPS, LABELS
from format import reader
from format.bodies import CODECS
from format.pictures import PIXELS
from support.contents import columns

import stepwell


@pytest.fixture
def saved(format2, path, ram):
    with stepwell.open(shutil.copytree(format2 / "features", path), ram=ram) as store:
        assert store.check() == []
        yield store


def assert_holds_the_demos(table):
    for episode, number in zip(table.episodes(), LABELS, strict=True):
        steps = episode.read()
        assert columns(steps) == columns(features.episode(number))
        assert (episode.labels, episode.finished) == (LABELS[number], number != CUT)
        assert table.priorities(steps.ids).tolist() == (steps["action"] + 1).tolist()


def test_the_saved_films_use_every_codec_and_kind_of_pixel(format2):
    films = reader.read(format2 / "films").values()
    for table in films:
        assert all(features.digest(step) == step["digest"] for step in map(table.step, table.ids))
    assert {name for table in films for name in table.met["codecs"]} == {codec.__name__ for codec in CODECS.values()}
    assert {name for table in films for name in table.met["pixels"]} == set(PIXELS)


def test_the_saved_labels_and_deletions_are_as_the_format_says(format2):
    demos = reader.read(format2 / "features")["demos"]
    assert demos.deleted == {DELETED}
    assert {number: demos.labels[number] for number in LABELS} == LABELS


def test_saved_frames_decode(format2, ram):
    with stepwell.open(format2 / "films", ram=ram, readonly=True) as store:
        steps = [table.get(id) for table in store.tables.values() for id in table.ids]
    assert len(steps) == 13 * features.FILM_STEPS
    assert all(features.digest(step) == step["digest"] for step in steps)


def test_saved_bfloat16_keeps_its_bits(saved):
    got, wanted = saved.tables["halves"].get([0, 1, 2])["x"], features.halves()["x"]
    assert (got.dtype, got.tobytes()) == (wanted.dtype, wanted.tobytes())


def test_saved_labels_deletions_and_cuts_hold(saved):
    demos = saved.tables["demos"]
    assert_holds_the_demos(demos)
    assert (demos.ids, len(demos)) == (range(4 * EPISODE_STEPS), 3 * EPISODE_STEPS)
    with pytest.raises(KeyError, match="deleted"):
        demos.get(DELETED * EPISODE_STEPS)
    assert demos.add_episode(features.episode(4), labels={"task": "push"}).id == 4
    assert [episode.id for episode in demos.select_episodes({"task": "push"}).episodes()] == [2, 4]


def test_a_store_that_was_upgraded_has_steps_of_both_formats_and_goes_on(format2, path, ram):
    with stepwell.open(shutil.copytree(format2 / "upgraded", path), ram=ram) as store:
        table, stop = store.tables["replay"], contents.STEPS + features.STEPS_AFTER_THE_UPGRADE
        assert store.check() == [] and table.ids == range(stop - contents.CAPACITY, stop)
        assert table.episode(table.get(149).episode).labels == {"format": 1}
        for id in range(stop, stop + 2):
            assert table.add(contents.step(id), priority=id % 5) == id
        for id in table.ids:
            assert columns(table.get(id)) == columns(contents.step(id) | {"terminated": np.bool_(id % 31 == 30)})
        assert table.priorities(table.ids).tolist() == [id % 5 for id in table.ids]


@pytest.mark.parametrize("name", ["demos.npz", "demos.hdf5", "minari/demos-v0"])
def test_a_saved_export_imports_whole(format2, name, store):
    assert_holds_the_demos(stepwell.import_table(format2 / "exports" / name, store))


def test_a_saved_lerobot_export_imports(format2, store):
    table = stepwell.import_table(format2 / "exports/lerobot", store)
    for episode, number in zip(table.episodes(), LABELS, strict=True):
        assert episode.read()["action"].tolist() == features.episode(number)["action"].tolist()
        assert episode.labels["task"] == LABELS[number]["task"]
