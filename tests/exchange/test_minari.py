import json

import gymnasium as gym
import minari
import numpy as np
import pytest
from support.commands import command
from support.contents import bits, by_episode, options

import stepwell
from stepwell.integrations.minari import from_minari, to_minari

pytestmark = pytest.mark.filterwarnings("ignore:.* is set to None", "ignore:env_spec is None")


@pytest.fixture(autouse=True)
def datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    return tmp_path / "datasets"


def play(env, steps):
    env.action_space.seed(0)
    env.reset(seed=0)
    for _ in range(steps):
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()


def test_rendered_frames_make_the_round_trip_without_jpeg(tmp_path):
    command("record", "CartPole-v1", tmp_path / "a", "--steps", 40, "--pixels")
    command("export", tmp_path / "a", "minari:cartpole/random-v0")
    command("import", "minari:cartpole/random-v0", tmp_path / "b")
    with stepwell.open(tmp_path / "a") as a, stepwell.open(tmp_path / "b") as b:
        assert by_episode(b.tables["replay"]) == by_episode(a.tables["replay"])
        ours, theirs = a.tables["replay"].episodes()[0].read(), minari.load_dataset("cartpole/random-v0")[0]
        assert bits(theirs.observations[1:]) == bits(ours["next_obs"])


def test_the_command_takes_the_spaces_from_an_env(tmp_path):
    command("record", "CartPole-v1", tmp_path / "a", "--steps", 40)
    command("export", tmp_path / "a", "minari:random-v0", "--env", "CartPole-v1")
    assert minari.load_dataset("random-v0").action_space == gym.spaces.Discrete(2)


def test_what_minari_has_no_place_for_comes_back_too(store):
    rng = np.random.default_rng(0)
    table = store.table("t", capacity=150, alpha=0.7, fields={"state": stepwell.Field(2, "float16", mutable=True)})
    last = {}
    for n in range(200):
        stream = int(rng.integers(3))
        obs = last[stream] if stream in last and rng.random() < 0.9 else {"x": rng.random(2), "say": f"é{n}"}
        last[stream] = {"x": np.frombuffer(rng.bytes(16)), "say": str(n)}
        step = {"obs": obs, "next_obs": last[stream], "action": {"a": n, "b": rng.random(1) < 0.5}, "reward": 0.5}
        step |= {"terminated": rng.random() < 0.1, "truncated": False, "state": rng.random(2), "who": {"name": "x"}}
        table.add(step | {"info": {"n": n}, "next_info": {"n": n + 1}}, stream=stream, priority=rng.random())
        if (chance := rng.random()) < 0.1:
            (table.end_episode if chance < 0.05 else table.cut)(stream)
    dataset = to_minari(table, "odd-v0")
    assert dataset.total_steps == 150 and dataset.total_episodes > len(table.episodes())
    copy = from_minari("odd-v0", store, "copy")
    assert (options(copy), by_episode(copy)) == (options(table), by_episode(table))


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
@pytest.mark.parametrize("env_id", ["Blackjack-v1", "Taxi-v4"])
def test_minaris_own_dataset_makes_the_round_trip(env_id, data_format, store):
    env = minari.DataCollector(gym.make(env_id, max_episode_steps=9), record_infos=True, data_format=data_format)
    play(env, 40)
    original = env.create_dataset("theirs-v0")
    table = from_minari(original, store)
    assert [len(episode) for episode in table.episodes()] == [len(episode) for episode in original]
    copy = to_minari(table, "ours-v0", env=env_id)
    assert copy.recover_environment().spec.id == env_id
    for ours, theirs in zip(copy, original, strict=True):
        for name in ("observations", "actions", "rewards", "terminations", "truncations", "infos"):
            np.testing.assert_equal(getattr(ours, name), getattr(theirs, name))


class Sparse(gym.Env):
    """As in MiniGrid, its reward is the int 0 until the goal is first reached."""

    action_space = gym.spaces.MultiBinary(2)
    observation_space = gym.spaces.Dict(
        pixels=gym.spaces.Box(0, 255, (32, 40, 3), np.uint8),
        pair=gym.spaces.Tuple((gym.spaces.Discrete(3), gym.spaces.Box(0, 1, (2, 2)))),
        mission=gym.spaces.Text(9),
    )

    def __init__(self, zero):
        self.zero, self.episodes, self.t = zero, 0, 0

    def info(self):
        return {"v": np.full((2, 1), self.t), "deep": {"t": self.t}, "say": f"é{self.t}"}

    def reset(self, seed=None, options=None):
        self.observation_space.seed(self.episodes)
        self.episodes, self.t = self.episodes + 1, 0
        return self.observation_space.sample(), self.info()

    def step(self, action):
        self.t += 1
        reward = 0.9 if self.t == 4 and self.episodes > 1 else self.zero
        return self.observation_space.sample(), reward, self.t == 4, False, self.info()


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_changing_dtypes_jpegs_and_nested_infos_come_as_minari_reads_them(data_format, store):
    # Minari itself can't save rewards of two dtypes in Arrow.
    env = minari.DataCollector(Sparse(0 if data_format == "hdf5" else 0.0), record_infos=True, data_format=data_format)
    play(env, 10)
    dataset = env.create_dataset("sparse-v0")
    episodes = stepwell.import_table("minari:sparse-v0", store).episodes()
    assert [(len(episode), episode.finished) for episode in episodes] == [(4, True), (4, True), (2, True)]
    for episode in episodes:
        ours, theirs, t = episode.read(), dataset[episode.id], np.arange(len(episode))
        assert bits(ours["next_obs/pixels"]) == bits(theirs.observations["pixels"][1:])
        assert bits(ours["obs/pair/1"]) == bits(theirs.observations["pair"][1][:-1])
        assert ours["obs/mission"] == theirs.observations["mission"][:-1]
        assert (ours["reward"].tolist(), bits(ours["action"])) == (theirs.rewards.tolist(), bits(theirs.actions))
        assert (ours["next_info/deep/t"].tolist(), ours["info/say"]) == ((t + 1).tolist(), [f"é{n}" for n in t])
        assert ours["info/v"].tolist() == [[[n], [n]] for n in t]
    chosen = from_minari(minari.MinariDataset(dataset.storage, np.array([1])), store, "one")
    assert by_episode(chosen) == by_episode(store.tables["replay"])[1:2]


def step(**more):
    return {"obs": 0, "next_obs": 1, "action": 0, "reward": 0, "terminated": True, "truncated": False} | more


@pytest.mark.parametrize(
    ("added", "arguments", "cause"),
    [
        ({"obs": 0}, {}, "lacks 'next_obs', 'action'"),
        (step(next_obs=0.5), {}, "'obs' has no match"),
        (step(blob=b"x"), {}, "no type for 'blob'"),
        (step(info={".": 1}), {}, "no place for the field 'info/.'"),
        (step(say="a\0b"), {}, "Minari refused"),
        (step(), {"env": "CartPole-v1"}, "doesn't fit the space"),
        (step(), {"jpeg_encoding": True}, "lossless"),
        (step(), {"dataset_id": "../up-v0"}, "expected a Minari id"),
    ],
)
def test_a_refused_export_leaves_no_dataset(added, arguments, cause, store, tmp_path):
    store.table("t").add(added)
    with pytest.raises(stepwell.StepwellError, match=cause):
        to_minari(store.tables["t"], **{"dataset_id": "t-v0"} | arguments)
    assert not list(tmp_path.rglob("*-v0"))


def test_a_dataset_has_its_id_only_once_it_is_complete(store, monkeypatch):
    (table := store.table("replay")).add(step())
    ids_meanwhile, create = [], minari.create_dataset_from_buffers

    def create_and_look(*arguments, **options):
        dataset = create(*arguments, **options)
        ids_meanwhile.extend(minari.list_local_datasets())
        return dataset

    monkeypatch.setattr(minari, "create_dataset_from_buffers", create_and_look)
    dataset = to_minari(table, "lab/steps-v3")
    assert len(ids_meanwhile) == 1 and ids_meanwhile[0].startswith("lab/unfinished-")
    assert list(minari.list_local_datasets()) == [dataset.id] == ["lab/steps-v3"]
    assert minari.load_dataset("lab/steps-v3").total_steps == dataset.total_steps == 1


def test_an_existing_dataset_is_kept(store):
    store.table("t").add(step())
    to_minari(store.tables["t"], "t-v0")
    with pytest.raises(FileExistsError):
        to_minari(store.tables["t"], "t-v0")
    assert minari.load_dataset("t-v0").total_steps == 1


def test_a_bad_dataset_leaves_no_table_and_runs_nothing(store, datasets):
    store.table("t").add(step())
    data = datasets / "t-v0" / "data"
    to_minari(store.tables["t"], "t-v0", env=None)
    (data / "main_data.hdf5").write_bytes((data / "main_data.hdf5").read_bytes()[:2000])
    with pytest.raises(stepwell.StepwellError, match=r"can't import Minari dataset 't-v0'.*truncated"):
        from_minari("t-v0", store)
    spec = gym.envs.registration.EnvSpec("X-v0", "os:mkdir", kwargs={"path": str(datasets / "ran")})
    (data / "metadata.json").write_text(json.dumps({"env_spec": spec.to_json(), "data_format": "hdf5"}))
    with pytest.raises(stepwell.StepwellError, match="would run the env"):
        from_minari(data.parent, store)
    with pytest.raises(FileNotFoundError, match="minari download"):
        from_minari("absent-v0", store)
    assert list(store.tables) == ["t"] and not (datasets / "ran").exists()


def test_infos_that_change_can_be_left_out(store):
    space, flags = gym.spaces.Discrete(2), {"rewards": [0.0], "terminations": [True], "truncations": [False]}
    buffers = [
        minari.data_collector.EpisodeBuffer(observations=[0, 1], actions=[0], infos={key: [1, 2]}, **flags)
        for key in "ab"
    ]
    minari.create_dataset_from_buffers("t-v0", buffers, observation_space=space, action_space=space)
    with pytest.raises(stepwell.StepwellError, match="episode 1: 'info/a' isn't in every episode"):
        from_minari("t-v0", store)
    assert len(from_minari("t-v0", store, infos=False)) == 2 and list(store.tables) == ["replay"]


def test_an_imported_table_goes_by_its_name_and_mixes_with_recorded_steps(store):
    def play(env):
        env.reset(seed=0)
        while not any(env.step(0)[2:4]):
            pass
        return env

    demos = from_minari(play(minari.DataCollector(gym.make("CartPole-v1"))).create_dataset("demo-v0"), store, "demos")
    with pytest.raises(stepwell.StepwellError, match="table 'demos' has no field 'nope'"):
        demos.sample(1, fields="nope")
    play(stepwell.record(gym.make("CartPole-v1"), online := store.table("online")))
    batch = stepwell.Mixture([demos, online], exact=True).sample(64)
    assert batch.source.sum() == 32 and np.array_equal(batch["obs"], demos.get(batch.ids)["obs"])


def test_a_wrong_store_or_folder_is_named(store, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"store: expected a store, such as stepwell\.open"):
        from_minari("cartpole/random-v0", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    for folder in (str(tmp_path / "absent"), "~/absent"):
        with pytest.raises(FileNotFoundError, match="absent': there is no such file or folder"):
            from_minari(folder, store)
