"""What an export or an import must keep apart, and in order."""

import h5py
import numpy as np
import pytest

import stepwell

TARGETS = ["steps.npz", "steps.hdf5", "minari:steps-v0"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))


def transitions(obs, terminated):
    obs, zeros = np.array(obs), np.zeros(len(obs))
    flags = {"terminated": np.array(terminated), "truncated": zeros != 0}
    return {"obs": obs, "next_obs": obs + 1, "action": zeros, "reward": zeros, **flags}


def add_two_envs(table):
    for t in range(6):
        table.add_batch(transitions([t, 100 + t], [t % 2 == 1, t % 3 == 2]))


def neighbours(table):
    """The pairs of steps that follow each other in a stream."""
    windows = table.sample_sequences(2000, 2, across_episodes=True, pad=False, seed=0)
    return set(map(tuple, windows["obs"].tolist()))


@pytest.mark.parametrize("target", TARGETS)
def test_a_round_trip_neither_joins_streams_nor_breaks_them(store, target):
    add_two_envs(table := store.table("replay"))
    for start in (200, 300):
        table.add_episode(transitions([start, start + 1, start + 5], [False, False, True]))
    stepwell.export_table(table, target)
    with pytest.warns(UserWarning, match="jump"):
        assert neighbours(stepwell.import_table(target, store, "back")) == neighbours(table)


@pytest.mark.parametrize("target", TARGETS)
def test_a_stream_breaks_where_a_view_leaves_out_an_episode(store, target):
    add_two_envs(table := store.table("replay"))
    stepwell.export_table(table.select_episodes(lambda episode: episode.read()["obs"][0] != 2), target)
    assert neighbours(stepwell.import_table(target, store, "back")) == neighbours(table) - {(1, 2), (2, 3), (3, 4)}


def test_a_stream_breaks_where_a_demo_was_removed_from_the_file(store):
    add_two_envs(table := store.table("replay"))
    stepwell.export_table(table, "steps.hdf5")
    with h5py.File("steps.hdf5", "r+") as file:
        del file["data/demo_2"]
    assert neighbours(stepwell.import_table("steps.hdf5", store, "back")) == neighbours(table) - {
        (1, 2),
        (2, 3),
        (3, 4),
    }


@pytest.mark.parametrize("target", TARGETS)
def test_a_round_trip_keeps_the_order_of_the_fields(store, target):
    obs = {"wrist": [1.0], "arm": [2.0], "top": [3.0]}
    (table := store.table("replay")).add_episode(transitions([0], [True]) | {"obs": obs, "next_obs": obs})
    stepwell.export_table(table, target)
    back = stepwell.import_table(target, store, "back")
    assert list(back.fields) == list(table.fields) and list(back.get([0])["obs"]) == list(obs)


def test_a_vector_rollout_with_one_more_observation_gives_each_env_its_own_successors(store):
    obs, dones = np.arange(5)[:, None] + [0, 100, 200], np.zeros((4, 3), bool)
    dones[1, 1] = True
    np.savez("rollout.npz", obs=obs, actions=np.zeros((4, 3)), dones=dones)
    with pytest.warns(UserWarning, match="the next episode's first"):
        table = stepwell.import_table("rollout.npz", store, episodes="ends:dones")
    episodes = [episode.read() for episode in table.episodes()]
    assert [steps["obs"].tolist() for steps in episodes] == [[0, 1, 2, 3], [100, 101], [200, 201, 202, 203], [102, 103]]
    assert all((steps["next_obs"] == steps["obs"] + 1).all() for steps in episodes)
