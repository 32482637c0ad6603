"""`on_failure="restart"` and `worker_ram`."""

import os
import signal
from functools import partial

import gymnasium
import numpy as np
import pytest
from collect.envs import MODES, Counting, Echo, Faulty, counting, is_running, play, wait_until
from gymnasium.vector import AutoresetMode
from support import STRESS

import stepwell

pytestmark = pytest.mark.filterwarnings("ignore:restarting")


def kill(envs, index):
    os.kill(pid := envs.call("pid")[index], signal.SIGKILL)
    wait_until(lambda: not is_running(pid))


def assert_unspliced(table, lengths):
    """Returns the episodes that were cut."""
    cut = []
    for episode in table.episodes():
        steps = episode.read()
        name, number, _ = steps["obs"][0]
        assert steps["obs"].tolist() == [[name, number, t] for t in range(len(episode))]
        assert steps["next_obs"].tolist() == [[name, number, t + 1] for t in range(len(episode))]
        assert episode.finished == (len(episode) == lengths[name]) == (steps["terminated"] | steps["truncated"]).any()
        cut += [] if episode.finished else [episode]
    return cut


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("how", ["raise", "kill"])
def test_a_restart_truncates_the_workers_envs_at_their_last_observation(start, tmp_path, mode, how):
    env_fns = [partial(Counting, 0), partial(Faulty, 1, how=how, once=tmp_path / "once"), partial(Counting, 2)]
    envs = start(env_fns, autoreset_mode=mode, on_failure="restart")
    with pytest.warns(UserWarning, match="restarting envs 0, 1 after failure 1: env 1 .* in step 3"):
        _, _, _, (obs, rewards, terminated, truncated, infos), (then, *_), *_ = play(envs, 4)
    if mode is AutoresetMode.SAME_STEP:
        obs, then = np.stack([*infos["final_obs"][:2], obs[2]]), obs
    assert obs.tolist() == [[0, 0, 2], [1, 0, 2], [2, 0, 3]]
    assert truncated.tolist() == infos["worker_restarted"].tolist() == [True, True, False]
    assert not terminated.any() and rewards[:2].tolist() == [0, 0]
    assert then[:2, 2].tolist() == [0, 0]
    assert envs.restarts == 1


def test_a_hung_worker_is_replaced(start, tmp_path):
    envs = start([partial(Faulty, how="hang", once=tmp_path / "once")], on_failure="restart", timeout=1)
    assert [result[0][0, 2] for result in play(envs, 6)] == [0, 1, 2, 2, 0, 1, 2]


def test_an_env_that_was_due_for_its_reset_loses_nothing(start):
    envs = start(counting(2, 9), workers=1, on_failure="restart")
    list(play(envs, 2))
    kill(envs, 0)
    obs, _, _, truncated, infos = envs.step([0, 0])
    assert obs[:, 2].tolist() == [0, 2]
    assert truncated.tolist() == infos["worker_restarted"].tolist() == [False, True]


@pytest.mark.parametrize(
    "call", [lambda envs: envs.call("pid"), lambda envs: envs.reset(options={"reset_mask": [True, False]})]
)
def test_a_death_found_between_steps_is_told_at_the_next_step(start, call):
    envs = start(counting(9, 9), workers=1, on_failure="restart")
    list(play(envs, 2))
    kill(envs, 0)
    call(envs)
    obs, _, _, truncated, infos = envs.step([0, 0])
    assert (obs[1].tolist(), truncated[1], infos["worker_restarted"][1]) == ([1, 0, 2], True, True)


def test_an_observation_of_variable_size_is_kept_too(start):
    class Words(Echo):
        pid = Counting.pid

    envs = start([partial(Words, gymnasium.spaces.Text(20))] * 2, on_failure="restart")
    before, _ = envs.reset(seed=0)
    kill(envs, 1)
    assert envs.step(("a", "b"))[0] == ("a", before[1])


def test_a_new_env_gets_its_attributes_and_a_new_but_repeatable_seed(start):
    def seeds():
        envs = start(counting(9, 9), workers=1, on_failure="restart")
        envs.set_attr("length", [3, 4])
        envs.reset(seed=7)
        found = list(envs.np_random_seed)
        for _ in range(2):
            kill(envs, 0)
            found += envs.np_random_seed
        assert envs.get_attr("length") == (3, 4)
        return found

    first = seeds()
    assert len(set(first)) == 6 and first == seeds()


@pytest.mark.parametrize("mode", MODES)
def test_restarts_that_get_nowhere_are_capped(start, mode):
    envs = start([partial(Faulty, how="kill", at=2)], on_failure="restart", autoreset_mode=mode)
    with pytest.raises(stepwell.StepwellError, match=r"gave up after 5 restarts in a row.*killed by SIGKILL"):
        list(play(envs, 100))
    assert envs.restarts == 5


def test_a_constructor_that_has_begun_to_fail_is_capped(start, tmp_path):
    (tmp_path / "licence").touch()
    envs = start([lambda: Counting((tmp_path / "licence").stat().st_size)], on_failure="restart")
    envs.reset()
    (tmp_path / "licence").unlink()
    kill(envs, 0)
    with pytest.raises(FileNotFoundError, match=r"gave up.*in its constructor"):
        envs.step([0])
    (tmp_path / "licence").touch()
    assert envs.reset()[0].tolist() == [[0, 0, 0]]


@pytest.mark.parametrize("mode", MODES if STRESS else [AutoresetMode.NEXT_STEP])
def test_collection_goes_on_from_a_simulator_that_leaks_and_crashes(start, table, mode):
    lengths = (7, 30, 11)
    env_fns = [partial(Faulty, 0, 7, "abort", at=500, leak=1_000_000), *counting(*lengths)[1:]]
    envs = stepwell.record(start(env_fns, autoreset_mode=mode, on_failure="restart"), table)
    results = list(play(envs, 4100))
    assert envs.restarts == (7 if mode is AutoresetMode.NEXT_STEP else 8)
    broken = sum(result[-1].get("worker_restarted", np.zeros(1)).sum() for result in results)
    assert envs.restarts <= len(assert_unspliced(table, lengths)) <= broken + 3
    assert len(table) > 3 * 3600


@pytest.mark.parametrize("mode", MODES)
def test_a_worker_over_its_ram_is_replaced_without_cutting_an_episode(start, table, mode):
    lengths = (3, 8)
    env_fns = [partial(Faulty, name, length, leak=10_000_000) for name, length in enumerate(lengths)]
    limit = start(env_fns, workers=1).call("rss")[0] + 100_000_000
    envs = stepwell.record(start(env_fns, workers=1, autoreset_mode=mode, worker_ram=limit), table)
    readings, pids = [], set()
    for _ in play(envs, 72):
        readings += envs.call("rss")
        pids.update(envs.call("pid"))
    assert 2 <= envs.restarts == len(pids) - 1
    assert max(readings) < limit + 35_000_000
    assert len(assert_unspliced(table, lengths)) <= 2
    assert len(table) == (54 + 64 if mode is AutoresetMode.NEXT_STEP else 2 * 72)
    assert set(filter(is_running, pids)) == set(envs.call("pid"))
