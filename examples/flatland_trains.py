"""Flatland's trains, which arrive at different times, recorded with a stream for each `(env, agent)`.

    pip install ".[flatland]" && pip install --no-deps flatland-rl
    python examples/flatland_trains.py

Flatland has an API of its own, so this calls `table.add` itself. The steps of all trains in all envs
interleave in one table. A train's stream keeps its journey together, and is forgotten when that ends.
"""

import argparse
import json

import numpy as np
from flatland.envs.line_generators import sparse_line_generator
from flatland.envs.observations import GlobalObsForRailEnv
from flatland.envs.rail_env import RailEnv
from flatland.envs.rail_env_action import RailEnvActions
from flatland.envs.rail_generators import sparse_rail_generator
from flatland.envs.step_utils.states import TrainState

import stepwell

MOVES = (RailEnvActions.MOVE_FORWARD, RailEnvActions.MOVE_LEFT, RailEnvActions.MOVE_RIGHT)


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--envs", type=int, default=4)
    parser.add_argument("--trains", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=10, help="how many episodes each env plays")
    parser.add_argument("--store", help="a folder; by default the store is temporary")
    return parser.parse_args()


def make_env(trains: int) -> RailEnv:
    generators = {"rail_generator": sparse_rail_generator(max_num_cities=2), "line_generator": sparse_line_generator()}
    return RailEnv(30, 30, number_of_agents=trains, obs_builder_object=GlobalObsForRailEnv(), **generators)


def steer(env: RailEnv, agent: int) -> int:
    """Takes the shortest way, whoever else is on it."""
    train = env.agents[agent]

    def distance_after(move: RailEnvActions) -> float:
        outcome = env.rail.apply_action_independent(move, train.current_configuration or train.initial_configuration)
        if outcome is None:
            return np.inf
        (cell, direction), _ = outcome
        return env.distance_map.get()[(agent, *cell, direction)]

    return min(MOVES, key=distance_after).value


def views(observations: dict, agents) -> dict[int, dict[str, np.ndarray]]:
    """Copies, since Flatland reuses its arrays."""
    names = ("rails", "trains", "targets")
    return {
        agent: {name: grid.astype(np.float32) for name, grid in zip(names, observations[agent], strict=True)}
        for agent in agents
    }


def play(envs: list[RailEnv], table: stepwell.Table, rng: np.random.Generator) -> int:
    """One episode in each env, side by side. Returns how many trains arrived."""
    running, arrivals = {}, 0
    for index, env in enumerate(envs):
        observations, _ = env.reset(random_seed=int(rng.integers(1, 2**31)))
        running[index] = views(observations, env.get_agent_handles())
    while any(running.values()):
        for index, before in running.items():
            if not before:
                continue
            actions = {agent: steer(envs[index], agent) for agent in before}
            observations, rewards, dones, info = envs[index].step(actions)
            after = views(observations, before)
            for agent in before:
                # Flatland's `done` is an arrival or the time limit, and only the first is a true ending.
                arrived = info["state"][agent] == TrainState.DONE
                step = {"obs": before[agent], "action": actions[agent], "reward": float(rewards[agent])}
                step |= {"next_obs": after[agent], "terminated": arrived, "truncated": dones[agent] and not arrived}
                table.add(step | {"env": index, "agent": agent}, stream=(index, agent))
                arrivals += arrived
            running[index] = {agent: view for agent, view in after.items() if not dones[agent]}
    return arrivals


def main() -> None:
    args = parse_args()
    rng, envs = np.random.default_rng(args.seed), [make_env(args.trains) for _ in range(args.envs)]
    with stepwell.open(args.store, ram="256MB", seed=args.seed) as store:
        table = store.table("trains", capacity=1_000_000)
        arrivals = sum(play(envs, table, rng) for _ in range(args.rounds))

        journeys = []
        for episode in table.episodes():
            steps = episode.read(fields=["env", "agent", "terminated", "obs/trains", "next_obs/trains"])
            trains = sorted(set(zip(steps["env"].tolist(), steps["agent"].tolist(), strict=True)))
            joined = np.array_equal(steps["obs"]["trains"][1:], steps["next_obs"]["trains"][:-1])
            arrived = bool(steps["terminated"][-1])
            journeys.append({"trains": trains, "steps": len(episode), "arrived": arrived, "joined": joined})
        batch, usage = table.sample(32, n_step=3), store.usage()

    lengths = [journey["steps"] for journey in journeys]
    print(f"{len(journeys)} journeys of {min(lengths)} to {max(lengths)} steps; {arrivals} trains arrived")
    print(f"{usage.steps:,} steps: {usage.raw_bytes / 1e6:.0f} MB raw, {usage.disk_bytes / 1e6:.1f} MB on disk")
    print(f"a batch of 3-step transitions has rails of shape {batch['obs']['rails'].shape}")
    print(json.dumps({"arrivals": arrivals, "journeys": journeys}))


if __name__ == "__main__":
    main()
