"""`record` on turn-based PettingZoo games."""

from collections import defaultdict

import numpy as np
import pytest
from collect.games import Scripted
from pettingzoo import make
from pettingzoo.test import api_test
from pettingzoo.utils import BaseWrapper, parallel_to_aec

import stepwell


def plain(obs):
    return {key: plain(part) for key, part in obs.items()} if isinstance(obs, dict) else np.asarray(obs).tolist()


def by_agent(table):
    found = defaultdict(list)
    for episode in table.episodes():
        steps = [table.get(id) for id in episode.read().ids]
        moves = [(plain(s["obs"]), s["action"], s["reward"], plain(s["next_obs"])) for s in steps]
        found[steps[0]["agent"]].append((moves, episode.finished))
    return found


def play(env, rng):
    """Plays a game, and adds up for itself the rewards that each step hands to each player."""
    env.reset(seed=0)
    moves, open_moves = defaultdict(list), {}
    for agent in env.agent_iter():
        obs, _, terminated, truncated, _ = env.last()
        if agent in open_moves:
            moves[agent].append((*open_moves.pop(agent), plain(obs)))
        if terminated or truncated:
            env.step(None)
            continue
        action = rng.choice(np.flatnonzero(obs["action_mask"]) if isinstance(obs, dict) else 3)
        open_moves[agent] = [plain(obs), action, 0]
        env.step(action)
        for other, move in open_moves.items():
            move[2] += env.rewards[other]
    return moves


@pytest.mark.parametrize("name", ["classic/tictactoe-v3", "classic/connect_four-v3", "classic/rps-v2"])
def test_each_players_moves_get_the_rewards_until_its_next_turn(table, name):
    env, twin, expected = stepwell.record(make("aec", name), table), make("aec", name), defaultdict(list)
    for seed in range(3):
        play(env, np.random.default_rng(seed))
        for agent, moves in play(twin, np.random.default_rng(seed)).items():
            expected[agent].append((moves, True))
    assert by_agent(table) == expected and {-1, 1} < set(table.get(table.ids)["reward"])


@pytest.mark.filterwarnings("ignore")
def test_it_passes_pettingzoos_own_test(table):
    api_test(stepwell.record(make("aec", "classic/tictactoe-v3"), table), num_cycles=20)
    assert any(episode.finished for episode in table.episodes())


@pytest.mark.parametrize(
    ("cells", "rewards", "finished"),
    [([0, 3, 1, 4, 2], [[0, 0, 1], [0, -1]], True), ([0, 0], [[0], [-1]], True), ([0, 3, 1, 4], [[0], [0]], False)],
    ids=["a win", "an illegal move", "left halfway"],
)
def test_a_loop_that_never_looks_and_skips_the_last_turns(store, cells, rewards, finished):
    env = stepwell.record(make("aec", "classic/tictactoe-v3"), store.table)
    env.reset()
    for cell in cells:
        env.attach(cell=cell)
        env.step(cell)
    env.reset()
    for table, expected in zip(store.tables.values(), rewards, strict=True):
        (episode,) = table.episodes()
        steps = episode.read()
        assert (steps["reward"].tolist(), episode.finished) == (expected, finished)
        assert (steps["cell"] == steps["action"]).all()


def test_the_stored_observation_is_the_one_that_the_player_saw(table):
    class Noisy(BaseWrapper):
        looks = 0

        def observe(self, agent):
            self.looks += 1
            return self.looks

    env, seen = stepwell.record(Noisy(make("aec", "classic/rps-v2")), table), []
    env.reset()
    for turn in range(6):
        seen.append(env.observe(env.agent_selection) if turn % 3 else env.last()[0])
        env.step(0)
    steps = table.get(table.ids)
    assert (steps["obs"].tolist(), steps["next_obs"].tolist()) == (seen[:4], seen[2:])


def test_players_leave_and_join_with_their_own_infos(table):
    script = {"early": ["on", "on", "dies"], "steady": ["on"] * 4 + ["times out"], "late": [None, None, "on", "dies"]}
    game = Scripted(lambda t: {agent: words[t] for agent, words in script.items() if words[t:] and words[t]})
    game.metadata, game.render_mode, game.possible_agents = {}, None, list(script)
    env = stepwell.record(parallel_to_aec(game), table, info="word")
    with pytest.raises(stepwell.StepwellError, match="needs `reset`"):
        env.step(0)
    env.reset()
    for _ in env.agent_iter():
        env.step(None if any(env.last()[2:4]) else 0)
    episodes = [episode.read() for episode in table.episodes() if episode.finished]
    assert {steps["agent"][0]: steps["word"] for steps in episodes} == {
        agent: list(filter(None, words))[1:] for agent, words in script.items()
    }
