"""`VectorEnv` beside `SyncVectorEnv`, and its API."""

import copy
import pickle
import subprocess
import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from collect.envs import MODES, Counting, Echo, Telling, counting, play
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import vector as wrappers

import stepwell
from stepwell._collect.presets import make_env
from stepwell._os.cgroups import usable_cores

BOX = spaces.Box(-1, 1, (2, 3), np.float32)
SPACES = {
    "dict": spaces.Dict(
        pixels=spaces.Box(0, 255, (8, 8, 3), np.uint8),
        inner=spaces.Dict(
            half=spaces.Box(0, 1, (), np.float16), pair=spaces.Tuple((spaces.Discrete(5, start=-2), BOX))
        ),
        bits=spaces.MultiBinary((2, 3)),
        choices=spaces.MultiDiscrete([3, 4]),
        empty=spaces.Box(0, 1, (0,)),
    ),
    "text": spaces.Text(9),
    "variable": spaces.Dict(
        fixed=BOX,
        words=spaces.Tuple((spaces.Text(5), spaces.Discrete(3))),
        sequence=spaces.Sequence(BOX),
        stacked=spaces.Sequence(BOX, stack=True),
        graph=spaces.Graph(BOX, spaces.Discrete(3)),
        either=spaces.OneOf((spaces.Discrete(2), BOX)),
    ),
}
ENVS = {
    "CartPole": partial(gymnasium.make, "CartPole-v1"),
    "Pendulum": partial(gymnasium.make, "Pendulum-v1", max_episode_steps=17),
    "Blackjack": partial(gymnasium.make, "Blackjack-v1"),
    **{name: lambda space=space: Echo(copy.deepcopy(space)) for name, space in SPACES.items()},
}


def assert_same_play(ours, theirs, steps):
    """All results are held until the end, so one that changes later fails too."""
    results, expected = list(play(ours, steps)), [copy.deepcopy(result) for result in play(theirs, steps)]
    for result, wanted in zip(results, expected, strict=True):
        assert data_equivalence(result, wanted, exact=True), (result, wanted)
    assert any((result[2] | result[3]).any() for result in results if len(result) == 5)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ENVS)
def test_it_equals_sync_vector_env_step_for_step(start, name, mode):
    ours, theirs = start([ENVS[name]] * 5, autoreset_mode=mode), SyncVectorEnv([ENVS[name]] * 5, autoreset_mode=mode)
    for attribute in ("single_observation_space", "observation_space", "action_space", "metadata", "render_mode"):
        assert getattr(ours, attribute) == getattr(theirs, attribute)
    assert_same_play(ours, theirs, 60)


@pytest.mark.parametrize("mode", MODES)
def test_it_equals_sync_vector_env_on_atari(start, mode):
    env_fns = [
        lambda limit=limit: gymnasium.wrappers.TimeLimit(make_env("ALE/Pong-v5", False), limit) for limit in (13, 20)
    ]
    assert_same_play(start(env_fns, autoreset_mode=mode), SyncVectorEnv(env_fns, autoreset_mode=mode), 45)


@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.NormalizeObservation,
        wrappers.NormalizeReward,
        wrappers.ClipAction,
        wrappers.FlattenObservation,
        wrappers.DictInfoToList,
        lambda envs: wrappers.RescaleAction(envs, -1, 1),
        lambda envs: wrappers.DtypeObservation(envs, np.float64),
    ],
)
def test_gymnasiums_wrappers_work_on_it(start, wrap):
    env_fns = [ENVS["Pendulum"]] * 3
    assert_same_play(wrap(start(env_fns)), wrap(SyncVectorEnv(env_fns)), 40)


@pytest.mark.parametrize("mode", MODES[:2])
def test_episode_statistics_count_the_true_steps(start, mode):
    envs = wrappers.RecordEpisodeStatistics(start(counting(3, 7), autoreset_mode=mode))
    list(play(envs, 30))
    assert set(envs.length_queue) == {3, 7}


def test_a_final_observation_survives_an_env_that_reuses_its_array(start):
    *_, (obs, _, _, _, infos) = play(start(counting(2, 9), autoreset_mode="same_step"), 2)
    assert obs.tolist() == [[0, 1, 0], [1, 0, 2]]
    assert infos["final_obs"][0].tolist() == infos["final_info"]["nested"]["where"][0].tolist() == [0, 0, 2]
    assert (infos["t"].tolist(), infos["_final_obs"].tolist()) == ([0, 2], [True, False])


@pytest.mark.parametrize("spell", [np.asarray, np.ndarray.tolist, torch.tensor, np.float32, np.asfortranarray])
def test_an_env_gets_its_action_unrounded_in_any_spelling(start, spell):
    def make():
        env = Echo(BOX)
        env.step = lambda action: (action, 0, False, False, {"got": action})
        return env

    envs, actions = start([make] * 3), spell(np.random.default_rng(0).uniform(-1, 1, (3, 2, 3)))
    envs.reset()
    assert np.array_equal(envs.step(actions)[4]["got"], np.asarray(actions))


def test_calls_attributes_and_rendering(start):
    make = partial(gymnasium.make, "CartPole-v1", render_mode="rgb_array")
    envs, theirs = start([make] * 3, context=None), SyncVectorEnv([make] * 3)
    envs.set_attr("gravity", [1.0, 2.0, 3.0])
    envs.set_attr("length", 0.7)
    theirs.set_attr("length", 0.7)
    assert (envs.get_attr("gravity"), envs.call("get_wrapper_attr", name="length")) == ((1, 2, 3), (0.7,) * 3)
    envs.reset(seed=np.int32(4))
    theirs.reset(seed=4)
    assert envs.np_random_seed == (4, 5, 6)
    assert np.array_equal(envs.render(), theirs.render())
    with pytest.raises(AttributeError, match=r"env \d raised an exception in `nothing`"):
        envs.get_attr("nothing")
    assert envs.step([0, 1, 0])[1].tolist() == [1, 1, 1]


def test_a_masked_reset_leaves_the_other_envs_and_the_callers_options(start):
    envs, options = start(counting(9, 9, 9)), {"reset_mask": [False, True, False], "level": 2}
    list(play(envs, 2))
    obs, infos = envs.reset(options=options)
    assert (obs.tolist(), infos["_t"].tolist()) == ([[0, 0, 2], [1, 1, 0], [2, 0, 2]], [False, True, False])
    assert envs.get_attr("options") == (None, {"level": 2}, None)
    assert "reset_mask" in options


def test_a_reset_calls_off_a_pending_autoreset(start):
    envs = start(counting(1))
    list(play(envs, 1))
    envs.reset()
    assert envs.step([0])[0].tolist() == [[0, 1, 1]]


def test_step_wait_can_give_up_and_be_called_again(start, tmp_path):
    def tell(_):
        while not (tmp_path / "go").exists():
            pass
        return {}

    envs = start([partial(Telling, tell)])
    envs.reset()
    envs.step_async([0])
    with pytest.raises(TimeoutError, match="still pending"):
        envs.step_wait(timeout=0.01)
    with pytest.raises(gymnasium.error.AlreadyPendingCallError, match="Call `step_wait` first"):
        envs.reset()
    (tmp_path / "go").touch()
    assert envs.step_wait(timeout=60)[0].tolist() == [[0, 0, 1]]


def test_a_refused_call_changes_nothing(start):
    envs = start(counting(1, 9), autoreset_mode="Disabled")
    with pytest.raises(gymnasium.error.ResetNeeded, match="haven't been reset"):
        envs.step([0, 0])
    envs.reset()
    for call, words in [
        (lambda: envs.step([0]), "each of 2 envs, got 1"),
        (lambda: envs.step(0), "each of 2 envs, got 0"),
        (lambda: envs.step(["a", "b"]), "Discrete"),
        (envs.step_wait, "needs a `step_async`"),
        (lambda: envs.reset(seed=[1]), "one for each of 2"),
        (lambda: envs.reset(seed=-1), "seed"),
        (lambda: envs.reset(options={"reset_mask": [0, 1]}), "expected bools"),
        (lambda: envs.reset(options={"reset_mask": [False, False]}), "at least one"),
        (lambda: envs.reset(options={"levels": (level for level in "ab")}), "can't be pickled"),
        (lambda: envs.set_attr("length", [1]), "each of 2"),
        (lambda: envs.call("step", 0), "its own `step`"),
        (lambda: pickle.dumps(envs), "owns processes"),
    ]:
        with pytest.raises(stepwell.StepwellError, match=words):
            call()
    assert envs.step([0, 0])[0].tolist() == [[0, 0, 1], [1, 0, 1]]
    with pytest.raises(stepwell.StepwellError, match="ended in env 0"):
        envs.step([0, 0])
    envs.close()
    with pytest.raises(gymnasium.error.ClosedEnvironmentError):
        envs.reset()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"env_fns": []}, "list of functions"),
        ({"env_fns": Counting}, "list of functions"),
        ({"env_fns": [Counting()]}, "list of functions"),
        ({"env_fns": [dict]}, "to return a gymnasium.Env, got dict"),
        ({"env_fns": [Counting, ENVS["CartPole"]]}, "env 1 has the observation space"),
        ({"env_fns": [partial(Counting, (name for name in "ab"))], "context": None}, r"env_fns\[0\] can't be pickled"),
        ({"workers": 0}, "workers"),
        ({"autoreset_mode": "never"}, "NextStep"),
        ({"on_failure": "ignore"}, "'restart'"),
        ({"timeout": 0}, "timeout"),
        ({"info_limit": "lots"}, "info_limit"),
        ({"worker_ram": "1 mb"}, "a new worker already takes"),
        ({"context": "thread"}, "forkserver"),
    ],
)
def test_bad_options_are_named(start, options, words):
    with pytest.raises(stepwell.StepwellError, match=words):
        start(**{"env_fns": [Counting]} | options)


@pytest.mark.parametrize("obs", [7, np.zeros(4, np.int64), np.full(3, 0.5)])
def test_an_observation_outside_its_shape_or_dtype_is_an_error(start, obs):
    def make():
        env = Counting()
        env.reset = lambda **_: (obs, {})
        return env

    with pytest.raises(stepwell.StepwellError, match=r"(?s)env 1 raised.*expected int64 \(3,\)"):
        start([Counting, make]).reset()


def test_workers_default_to_the_usable_cores(start):
    assert len(set(start(counting(*[1] * 4), workers=None).call("pid"))) == min(4, usable_cores())
    assert len(set(start(counting(1, 1), workers=9).call("pid"))) == 2


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ({"cpu/a/cpu.cfs_quota_us": "50000\n", "cpu/a/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/a/cpu.cfs_quota_us": "-1\n", "cpu/a/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": "3:cpu,cpuacct:/a\n0::/a/b\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores


def test_gymnasium_is_imported_only_with_vector_env():
    code = "import sys, stepwell; print('gymnasium' in sys.modules, stepwell.VectorEnv, 'gymnasium' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True) == "False <class 'stepwell.VectorEnv'> True\n"
    )
