"""`record` on batched simulators, against each one's own log of its steps."""

import warnings

import gymnasium
import numpy as np
import pytest
import torch
from collect.envs import Counting, counting
from collect.simulators import STATE, Brax, CpuGym, IsaacLab, ManiSkill, ManiSkillVector
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import stepwell

NAMES = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
BOTH_WAYS = pytest.mark.parametrize("transform", [None, lambda step, _: step], ids=["batched", "env by env"])


def run(envs, count, steps=13, reset=None):
    envs.reset()
    for turn in range(steps):
        result = envs.step(torch.arange(count)[:, None] / 8 + turn / 64)
        if reset and (over := result[2] | result[3]).any():
            reset(over)


def stored(table):
    steps = table.get(table.ids)
    columns = (steps[name]["policy"] if isinstance(steps[name], dict) else steps[name] for name in NAMES)
    return list(zip(*(column.tolist() for column in columns), strict=True))


def without_finals(log):
    return [(obs, a, r, obs if end else after, end, False) for obs, a, r, after, end, timeout in log if not timeout]


def assert_episodes_are_the_envs(table):
    firsts = []
    for episode in table.episodes():
        steps = episode.read()
        obs = steps["obs"]["policy"] if isinstance(steps["obs"], dict) else steps["obs"]
        assert obs.tolist() == [[*obs[0, :2], t] for t in range(len(obs))]
        assert episode.finished == (len(obs) == obs[0, 0] + 2)
        firsts.append(tuple(obs[0]))
    assert len(set(firsts)) == len(firsts) > 1


@BOTH_WAYS
@pytest.mark.parametrize("count", [1, 3])
def test_isaac_lab_with_final_observations(table, count, transform):
    sim = IsaacLab(count, compute_final_obs=True)
    envs = stepwell.record(gymnasium.wrappers.OrderEnforcing(sim), table, info="t", transform=transform)
    run(envs, count)
    assert stored(table) == sim.world.log
    assert table.get(table.ids)["t"].tolist() == [step[3][2] for step in sim.world.log]
    assert_episodes_are_the_envs(table)
    assert isinstance(envs, gymnasium.Env) and (envs.unwrapped, envs.num_envs, envs.device) == (sim, count, "cpu")


@BOTH_WAYS
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(("kind", "autoreset"), [(IsaacLab, None), (Brax, "same-step")])
def test_without_a_final_observation_a_timeout_cuts(table, kind, autoreset, count, transform):
    sim = kind(count)
    with pytest.warns(UserWarning, match="gives no final observation") as caught:
        run(stepwell.record(sim, table, transform=transform, autoreset=autoreset), count)
    assert len(caught) == 1 and stored(table) == without_finals(sim.world.log) != sim.world.log
    assert_episodes_are_the_envs(table)


def test_a_final_observation_that_a_wrapper_left_unchanged_is_not_stored(table):
    sim = IsaacLab(2, compute_final_obs=True)
    doubled = gymnasium.wrappers.TransformObservation(sim, lambda obs: {"policy": 2 * obs["policy"]}, None)
    with pytest.warns(UserWarning, match="TransformObservation doesn't change the final observation"):
        run(stepwell.record(doubled, table), 2)
    assert [step[3] for step in stored(table)] == [[2 * x for x in step[3]] for step in without_finals(sim.world.log)]


@pytest.mark.parametrize(
    "options", [{"info": "privileged"}, {"transform": lambda step, info: step | {"state": info["privileged"]}}]
)
def test_an_info_that_the_reset_overwrote_is_refused(table, options):
    with pytest.raises(stepwell.StepwellError, match=r"info\['privileged'\] of an episode may be the next"):
        run(stepwell.record(IsaacLab(2, compute_final_obs=True), table, **options), 2)
    assert len(table) == 2


@BOTH_WAYS
@pytest.mark.parametrize("count", [1, 3])
def test_maniskills_vector_env_gives_each_step_its_own_info(table, count, transform):
    sim = ManiSkillVector(count)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        run(stepwell.record(sim, table, info=["elapsed_steps", "episode"], transform=transform), count)
    steps = table.get(table.ids)
    assert stored(table) == sim.world.log and steps["elapsed_steps"].dtype == np.int32
    assert steps["elapsed_steps"].tolist() == steps["episode"]["length"].tolist() == steps["next_obs"][:, 2].tolist()
    assert_episodes_are_the_envs(table)


@pytest.mark.parametrize("spell", [lambda over: over.nonzero()[:, 0], lambda over: over.nonzero()[:, 0].tolist()])
@pytest.mark.parametrize("make", [ManiSkill, lambda count: ManiSkillVector(count, auto_reset=False)])
def test_maniskills_partial_resets_leave_the_other_episodes_whole(table, make, spell):
    envs = stepwell.record(sim := make(3), table)
    run(envs, 3, reset=lambda over: envs.reset(options={"env_idx": spell(over)}))
    assert stored(table) == sim.world.log
    assert_episodes_are_the_envs(table)


@pytest.mark.parametrize(
    ("reset", "lengths"),
    [
        (lambda envs: envs.reset(env_ids=torch.tensor([1])), [2, 1, 2, 1]),
        (lambda envs: envs.reset(0, [1]), [2, 1, 2, 1]),
        (lambda envs: envs.reset(1), [1] * 6),
        (lambda envs: envs.reset(options={"reset_mask": np.array([False, True, False])}), [1] * 6),
    ],
    ids=["by name", "by position", "a seed", "a mask that it ignores"],
)
def test_a_reset_cuts_the_envs_that_it_has_reset(table, reset, lengths):
    envs = stepwell.record(sim := IsaacLab(3, compute_final_obs=True), table)
    run(envs, 3, steps=1)
    reset(envs)
    envs.step(torch.zeros(3, 1))
    assert stored(table) == sim.world.log and [len(episode) for episode in table.episodes()] == lengths


def test_an_option_that_gymnasium_only_passes_on_resets_all_envs(table):
    envs = stepwell.record(SyncVectorEnv(counting(9, 9)), table)
    for options in (None, {"env_idx": [0]}):
        envs.reset(options=options)
        envs.step([0, 0])
    assert len(table.episodes()) == 4


@pytest.mark.parametrize("wrap", [lambda env: env, CpuGym], ids=["a batch of one", "made plain"])
def test_one_maniskill_env_is_stored_without_a_batch_axis(table, wrap):
    env = stepwell.record(wrap(sim := ManiSkill(1)), table)
    env.reset()
    for _ in range(7):
        if any(env.step(np.array([0.5], np.float32))[2:4]):
            env.reset()
    assert stored(table) == sim.world.log


def test_a_batch_of_one_with_plain_spaces_needs_autoreset(table):
    sim = ManiSkill(1)
    sim.observation_space = STATE
    with pytest.raises(stepwell.StepwellError, match="autoreset="):
        run(stepwell.record(sim, table), 1)
    sim.world.log.clear()
    run(stepwell.record(sim, table, autoreset=AutoresetMode.DISABLED), 1, steps=2)
    assert stored(table) == sim.world.log
    sim.metadata = {"autoreset_mode": AutoresetMode.DISABLED}
    run(stepwell.record(sim, table), 1, steps=2)
    assert stored(table) == sim.world.log


def test_a_mode_that_nothing_shows_is_never_guessed(table):
    class Resetting(gymnasium.Wrapper):
        pass

    for env in (Brax(2), Resetting(ManiSkill(2))):
        with pytest.raises(stepwell.StepwellError, match="Pass autoreset='same_step' if"):
            stepwell.record(env, table)
    sim = IsaacLab(2)
    del sim.episode_length_buf
    with pytest.raises(stepwell.StepwellError, match="Pass autoreset='same_step' if"):
        run(stepwell.record(sim, table), 2)
    assert stored(table) == sim.world.log[:2]


def test_misuse_is_named(table):
    silent = IsaacLab(2, compute_final_obs=True)
    for call, words in [
        (lambda: stepwell.record(Brax(2), table, autoreset=True), "autoreset: expected an AutoresetMode"),
        (lambda: stepwell.record(Counting(), table, autoreset="same_step"), "has no `num_envs`"),
        (lambda: stepwell.record(SyncVectorEnv(counting(2)), table, autoreset="SameStep"), "is NEXT_STEP"),
        (lambda: run(stepwell.record(silent, table, autoreset="next_step"), 2), "the info has 'final_obs'"),
        (lambda: run(stepwell.record(IsaacLab(2), table), 3), "a row for each of 2 envs, got 3 rows"),
        (lambda: stepwell.record(IsaacLab(2), table).reset(env_ids=[2]), "expected some of the 2 envs"),
        (lambda: stepwell.record(IsaacLab(2), table).step(torch.zeros(2, 1)), "needs `reset`"),
    ]:
        with pytest.raises(stepwell.StepwellError, match=words):
            call()
    with pytest.raises(AttributeError, match="without being recorded"):
        stepwell.record(IsaacLab(2), table).reset_to(0, [0])


@pytest.mark.parametrize(
    "make",
    [lambda: ManiSkillVector(3), lambda: SyncVectorEnv(counting(1, 2, 3, reuse=False), autoreset_mode="SameStep")],
)
def test_info_takes_one_call_of_the_table(table, monkeypatch, make):
    monkeypatch.delattr(stepwell.Table, "add")
    sim = make()
    envs = stepwell.record(sim, table, info="t" if isinstance(sim, SyncVectorEnv) else "episode")
    envs.reset()
    for _ in range(7):
        envs.step(np.zeros(3, int) if isinstance(sim, SyncVectorEnv) else torch.zeros(3, 1))
    assert len(table) == 21
