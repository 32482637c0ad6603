"""Seeded chunks of episodes, cut as RLlib's env runners cut them. An observation says whose it is, and of when."""

import itertools

import numpy as np
import tree
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

MODULES = {"a": "walkers", "b": "walkers", "c": "swimmers"}


def observation(number, t):
    return np.array([number, t], np.float32)


def nested(number, t):
    return {"where": observation(number, t), "a/b": (np.int8(t), {3: np.full((2, 2), number)})}


def outputs(number, t):
    return {"state_out": {"h": observation(-number, t)}, "logp": np.float32(t)}


def episode(number, length, observe=observation, **flags):
    """A whole one, whose reward at `t` is `t + 1`."""
    observations = [observe(number, t) for t in range(length + 1)]
    steps = {"actions": list(range(length)), "rewards": [t + 1.0 for t in range(length)]}
    return SingleAgentEpisode(f"e{number}", observations=observations, **steps, len_lookback_buffer=0, **flags)


def _handed_over(chunk, rng, to_numpy):
    successor = None if chunk.is_done else chunk.cut(len_lookback_buffer=int(rng.integers(1, 3)))
    return chunk.to_numpy() if to_numpy else chunk, successor


def _single_agent_env(numbers, rng, observe, to_numpy):
    for number in numbers:
        chunk, length, terminates = SingleAgentEpisode(f"e{number}"), rng.integers(1, 14), rng.random() < 0.6
        chunk.add_env_reset(observe(number, 0), {"t": 0})
        for t in range(1, length + 1):
            flags = {"terminated": t == length and terminates, "truncated": t == length and not terminates}
            step = observe(number, t), int(rng.integers(4)), rng.normal(), {"t": t} if t % 3 else {}
            chunk.add_env_step(*step, **flags, extra_model_outputs=outputs(number, t))
            if t == length or rng.random() < 0.4:
                done, chunk = _handed_over(chunk, rng, to_numpy)
                yield done


def _multi_agent_env(numbers, rng, to_numpy):
    """Agent "c" has another shape of observation, and "b" leaves early."""

    def observe(number, t, agents):
        return {agent: np.r_[number, t, [0] * (1 + list(MODULES).index(agent) // 2)].astype("f4") for agent in agents}

    for number in numbers:
        chunk = MultiAgentEpisode(f"e{number}", agent_module_ids=dict(MODULES))
        chunk.add_env_reset(observations=observe(number, 0, MODULES))
        for t in range(1, (length := rng.integers(4, 12)) + 1):
            agents = [agent for agent in MODULES if agent != "b" or t <= 3]
            ends = {agent: t == (3 if agent == "b" else length) for agent in agents} | {"__all__": t == length}
            actions, rewards = dict.fromkeys(agents, t), {agent: rng.normal() for agent in agents}
            chunk.add_env_step(observe(number, t, agents), actions, rewards, terminateds=ends)
            if t == length or rng.random() < 0.4:
                done, chunk = _handed_over(chunk, rng, to_numpy)
                yield done


def rollouts(count, envs=1, *, multi_agent=False, observe=observation, to_numpy=True):
    """For each of `count` adds, a chunk of each env."""
    numbers, rng = itertools.count(1), np.random.default_rng(0)
    sources = [
        _multi_agent_env(numbers, rng, to_numpy) if multi_agent else _single_agent_env(numbers, rng, observe, to_numpy)
        for _ in range(envs)
    ]
    return [[next(source) for source in sources] for _ in range(count)]


def plain(value):
    return tree.map_structure(lambda leaf: np.asarray(leaf).tolist(), value)


def contents(sampled):
    """All that a learner reads of a `SingleAgentEpisode`, with its lookback."""

    def items(buffer):
        return [plain(buffer.get(t, neg_index_as_lookback=True)) for t in range(-buffer.lookback, len(buffer))]

    parts = {name: items(getattr(sampled, name)) for name in ("observations", "actions", "rewards", "infos")}
    parts |= {name: items(buffer)[-len(sampled) :] for name, buffer in sampled.extra_model_outputs.items()}
    names = ("t_started", "is_terminated", "is_truncated", "agent_id", "module_id", "multi_agent_episode_id")
    return parts | {name: getattr(sampled, name) for name in names}
