"""`record` on PettingZoo parallel envs."""

import gc
import sys
from collections import defaultdict

import numpy as np
import psutil
import pytest
from collect.games import Scripted
from pettingzoo import make
from pettingzoo.test import parallel_api_test

import stepwell


def run(env, steps):
    env.reset()
    for _ in range(steps):
        env.step(dict.fromkeys(env.agents, 0))


def lives(table):
    found = defaultdict(list)
    for episode in table.episodes():
        steps = episode.read()
        (agent,) = set(steps["agent"])
        found[agent].append((steps["obs"].tolist(), steps["next_obs"].tolist(), episode.finished))
    return found


@pytest.fixture
def battle(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    return make("parallel", "butterfly/knights_archers_zombies-v11", spawn_delay=2)


def test_agents_that_finish_at_different_times_are_read_back_one_by_one(store, battle):
    env = stepwell.record(battle, lambda agent: store.table(agent.partition("_")[0]))
    rng, expected = np.random.default_rng(0), defaultdict(list)
    observations, _ = env.reset(seed=0)
    while env.agents:
        before = {agent: observations[agent].copy() for agent in env.agents}
        actions = {agent: int(rng.integers(6)) for agent in env.agents}
        env.attach(logp={agent: -action / 2 for agent, action in actions.items()})
        observations, rewards, terminations, truncations, _ = env.step(actions)
        for agent, action in actions.items():
            ends = terminations[agent], truncations[agent]
            expected[agent].append(
                (before[agent], action, rewards[agent], observations[agent].copy(), *ends, -action / 2)
            )
    assert len(expected) == 4 and len({len(steps) for steps in expected.values()}) > 1

    for kind in ("archer", "knight"):
        for episode in store.tables[kind].episodes():
            steps = episode.read()
            (agent,) = set(steps["agent"])
            assert agent.startswith(kind) and episode.finished
            names = "obs", "action", "reward", "next_obs", "terminated", "truncated", "logp"
            for name, column in zip(names, zip(*expected.pop(agent), strict=True), strict=True):
                assert np.array_equal(steps[name], column)
    assert not expected


def test_the_wrapper_passes_pettingzoos_api_test(table, battle):
    parallel_api_test(stepwell.record(battle, table), num_cycles=20)
    assert len(table.episodes()) == 8


def test_agents_join_vanish_and_return(table):
    script = {
        "steady": ["on", "on", "on", "on", "times out"],
        "late": [None, None, "on", "on", "dies"],
        "reborn": ["on", "dies", "dies", "on", "dies"],
        "vanishing": ["on", "on", None, "on", "leaves"],
        "ghost": ["on", "on", "dies unseen", None, None],
        "lost": ["on", "on", "times out unseen", None, None],
    }
    run(stepwell.record(Scripted(lambda t: {name: words[t] for name, words in script.items() if words[t]}), table), 4)
    assert lives(table) == {
        "steady": [([0, 1, 2, 3], [1, 2, 3, 4], True)],
        "late": [([2, 3], [3, 4], True)],
        "reborn": [([0], [1], True), ([3], [4], True)],
        "vanishing": [([0], [1], False), ([3], [4], False)],
        "ghost": [([0, 1], [1, 1], True)],
        "lost": [([0], [1], False)],
    }


def test_a_reset_a_missing_action_and_a_transform_cut(table):
    def transform(step, info):
        return None if (step["agent"], step["obs"], info["word"]) == (1, 3, "on") else step

    env = stepwell.record(Scripted(lambda t: {0: "on", 1: "on"}), table, info="word", transform=transform)
    run(env, 1)
    env.step({1: 0})
    for _ in range(3):
        env.step({0: 0, 1: 0})
    run(env, 1)
    assert {agent: [life[0] for life in found] for agent, found in lives(table).items()} == {
        0: [[0], [2, 3, 4], [5]],
        1: [[0, 1, 2], [4], [5]],
    }
    assert table.get(0)["word"] == "on"


def test_misuse_is_named(store, table, battle):
    env = stepwell.record(Scripted(lambda t: {"a": "on", "b": "on"}), table)
    for call, words in [
        (lambda: env.step({}), "needs `reset`"),
        (lambda: env.attach(logp=0.5), "a dict by agent"),
        (lambda: env.attach(agent={}), "already has 'agent'"),
        (lambda: (env.reset(), env.attach(logp={"a": 0}), env.step({"a": 0, "b": 0})), "no value for agent 'b'"),
        (lambda: stepwell.record(battle, table, autoreset="same_step"), "for a batched env"),
        (lambda: stepwell.record(battle, lambda agent: agent).reset(), "expected a table"),
    ]:
        with pytest.raises(stepwell.StepwellError, match=words):
            call()
    assert env.t == len(table) == 0


def test_a_hundred_thousand_episodes_with_new_names_cost_nothing(path):
    def script(t):
        """Each step, 20 agents finish or vanish, and 20 new ones begin."""
        old = {f"{t}/{n}": "dies" if n % 2 else "leaves" for n in range(20) if t}
        return old | {f"{t + 1}/{n}": "on" for n in range(20)}

    def readings():
        gc.collect()
        return np.array([sys.getallocatedblocks(), psutil.Process().memory_info().rss])

    # With this little RAM, the store would refuse streams that were never forgotten.
    with stepwell.open(path, ram="6MB") as store:
        env = stepwell.record(Scripted(script), table := store.table("replay", capacity=1000))
        run(env, 500)
        before = readings()
        run(env, 4500)
        assert table.episodes()[-1].id == 100_000 - 1
        assert (readings() - before < [1000, 2_000_000]).all()
