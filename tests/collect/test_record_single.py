"""`record` on one env."""

import gymnasium
import numpy as np
import pytest
import torch
from collect.envs import Counting, Echo, Telling
from gymnasium import spaces

import stepwell


def run(env, steps):
    env.reset(seed=0)
    for action in range(steps):
        if any(env.step(action)[2:4]):
            env.reset()


def shapes(table):
    return [(len(episode), episode.finished) for episode in table.episodes()]


def test_steps_are_stored_as_they_were_though_the_env_reuses_its_arrays(table):
    run(stepwell.record(Counting(length=3), table, info=["t", "nested"]), 7)
    steps = table.get(table.ids)
    assert steps["obs"].tolist() == [[0, step // 3, step % 3] for step in range(7)]
    assert steps["next_obs"].tolist() == steps["nested"]["where"].tolist() == (steps["obs"] + [0, 0, 1]).tolist()
    assert steps["action"].tolist() == list(range(7))
    assert steps["reward"].dtype == np.float32 and (steps["reward"] == steps["t"] + steps["action"] / 1024).all()
    assert (steps["terminated"].nonzero()[0].tolist(), steps["truncated"].nonzero()[0].tolist()) == ([2], [5])
    assert shapes(table) == [(3, True), (3, True), (1, False)]


def test_a_reset_cuts_and_two_recorders_and_the_caller_dont_mix(table):
    first, second = stepwell.record(Counting(1), table), stepwell.record(Counting(2), table)
    run(first, 2)
    run(second, 1)
    table.add(dict(table.get(0)))
    first.step(0)
    run(first, 1)
    assert shapes(table) == [(3, False), (1, False), (1, False), (1, False)]


def test_attached_fields_are_copied_and_go_to_one_step(table):
    env, state = stepwell.record(Counting(), table), torch.zeros(2, requires_grad=True)
    env.reset()
    env.attach(logp=-0.5, state={"h": state})
    state.data += 1
    env.step(0)
    assert (table.get(0)["logp"], table.get(0)["state"]["h"].tolist()) == (-0.5, [0, 0])
    with pytest.raises(stepwell.FieldError, match="lacks 'logp'"):
        env.step(0)
    with pytest.raises(stepwell.FieldError, match="already has 'reward'"):
        env.attach(reward=1)


def test_a_transform_edits_in_place_or_skips_and_cuts(table):
    def transform(step, info):
        step["obs"] *= 10
        step["next_obs"] *= 10
        return None if info["t"] == 3 else {"obs": step["obs"], "next_obs": step["next_obs"]}

    run(stepwell.record(Counting(length=5), table, transform=transform), 5)
    assert table.get(table.ids)["obs"][:, 2].tolist() == [0, 10, 30, 40]
    assert shapes(table) == [(2, False), (2, True)]


def test_after_an_error_in_step_no_stale_observation_is_stored(table):
    env = stepwell.record(Telling(lambda env: {"ratio": 1 / (env.t - 2)}, length=9), table)
    with pytest.raises(ZeroDivisionError):
        run(env, 2)
    env.step(0)
    env.step(0)
    steps = table.get(table.ids)
    assert (steps["obs"][:, 2].tolist(), steps["next_obs"][:, 2].tolist()) == ([0, 3], [1, 4])
    assert shapes(table) == [(1, False), (1, False)]


def test_tuples_text_and_sequences_become_fields(store):
    space = spaces.Tuple((spaces.Text(4), spaces.Sequence(spaces.Discrete(3))))
    ragged = stepwell.Field((None,), np.int64)
    table = store.table("replay", fields={f"{name}/1": ragged for name in ("obs", "action", "next_obs")})
    env = stepwell.record(Echo(space), table)
    env.reset(seed=0)
    env.step(("ab", (1, 2)))
    env.step(("c", ()))
    step = table.get(1)
    assert (step["obs"]["0"], step["obs"]["1"].tolist(), step["next_obs"]["1"].tolist()) == ("ab", [1, 2], [])


def test_misuse_is_named(store, table):
    for call, words in [
        (lambda: stepwell.record("CartPole-v1", table), "got str"),
        (lambda: stepwell.record(Counting(), store), "expected a table"),
        (lambda: stepwell.record(Counting(), table, transform="clip"), "transform"),
        (lambda: stepwell.record(Counting(), table, info="obs"), "already has 'obs'"),
        (lambda: stepwell.record(gymnasium.make("CartPole-v1"), table).step(0), "needs `reset`"),
        (lambda: run(stepwell.record(Counting(), table, info="lives"), 1), "no 'lives', only 't'"),
    ]:
        with pytest.raises(stepwell.StepwellError, match=words):
            call()
    assert len(table) == 0


def test_a_first_action_of_whole_numbers_makes_a_float_field(table):
    env = stepwell.record(gymnasium.make("Pendulum-v1"), table)
    env.reset()
    for action in ([0], [0.5]):
        env.step(action)
    assert table.get([0, 1])["action"].tolist() == [[0], [0.5]]


def test_the_step_in_which_gymnasiums_autoreset_only_resets_is_left_out(table):
    env = stepwell.record(gymnasium.wrappers.Autoreset(Counting(length=2)), table)
    env.reset()
    for _ in range(7):
        env.step(0)
    assert table.get(table.ids)["obs"][:, 1:].tolist() == [[0, 0], [0, 1], [1, 0], [1, 1], [2, 0]]
