"""A PettingZoo env whose agents come and go on cue."""

from gymnasium import spaces
from pettingzoo import ParallelEnv

SPACE = spaces.Discrete(10**9)


class Scripted(ParallelEnv):
    """`script(t)` gives a word for each agent at step t. Everyone observes t."""

    def __init__(self, script):
        self.script, self.t = script, 0

    def observation_space(self, agent):
        return SPACE

    action_space = observation_space

    def reset(self, seed=None, options=None):
        observations, *_, infos = self._show()
        return observations, infos

    def step(self, actions):
        self.t += 1
        return self._show()

    def _show(self):
        words = self.script(self.t)
        self.agents = [agent for agent, word in words.items() if word == "on"]
        observations = {agent: self.t for agent, word in words.items() if "unseen" not in word}
        flags = ({agent: ending in word for agent, word in words.items()} for ending in ("dies", "times out"))
        return observations, dict.fromkeys(words, 1), *flags, {agent: {"word": word} for agent, word in words.items()}
