"""Envs whose every value says where it came from, and envs that fail on cue."""

import ctypes
import mmap
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import psutil
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

MODES = list(AutoresetMode)
LOCK = threading.Lock()


class Counting(gymnasium.Env):
    """Observes (name, episode, t), and reuses one array and one dict. Odd episodes are truncated."""

    observation_space = spaces.Box(0, 2**40, (3,), np.int64)
    action_space = spaces.Discrete(1000)

    def __init__(self, name=0, length=5, reuse=True):
        self.name, self.length, self.reuse, self.episode, self.steps = name, length, reuse, -1, 0
        self._obs, self._info = np.zeros(3, np.int64), {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.t, self.options = self.episode + 1, 0, options
        return self._show()

    def step(self, action):
        self.t, self.steps = self.t + 1, self.steps + 1
        obs, info = self._show()
        ends, odd = self.t >= self.length, self.episode % 2 == 1
        return obs, self.t + action / 1024, ends and not odd, ends and odd, info

    def pid(self):
        return os.getpid()

    def _show(self):
        self._obs[:] = self.name, self.episode, self.t
        self._info.update(t=self.t, nested={"where": self._obs})
        return (self._obs, self._info) if self.reuse else (self._obs.copy(), {"t": self.t})


gymnasium.register("Counting-v0", Counting)


def counting(*lengths, **options):
    return [partial(Counting, name, length, **options) for name, length in enumerate(lengths)]


class Echo(gymnasium.Env):
    """Observes its action, in any space."""

    def __init__(self, space):
        self.observation_space = self.action_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**30)))
        return self.observation_space.sample(), {}

    def step(self, action):
        return action, self.np_random.random(), self.np_random.random() < 0.3, False, {"draw": self.np_random.random()}


class Telling(Counting):
    def __init__(self, tell, length=5):
        super().__init__(length=length)
        self.tell = tell

    def step(self, action):
        return *super().step(action)[:4], self.tell(self)


class TwoGoals(gymnasium.Wrapper):
    """Its reward is a vector."""

    def __init__(self, make, spell=np.array):
        super().__init__(make())
        self.spell = spell

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs, self.spell([reward, -2 * reward]), *rest


def strike(how):
    match how:
        case "raise":
            raise ZeroDivisionError("the simulator diverged")
        case "abort":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.abort()
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "exit":
            sys.exit(3)
        case "hang":
            ctypes.PyDLL(None).sleep(600)  # With the GIL held.
            time.sleep(600)


class Faulty(Counting):
    """Fails in `where`, at its `at`-th step. With `once`, a path, only the first env to get there fails."""

    def __init__(self, name=0, length=5, how=None, where="step", at=3, once=None, leak=0):
        super().__init__(name, length)
        self.how, self.where, self.at, self.once, self.leak, self.kept = how, where, at, once, leak, []
        self.maybe("constructor")

    def maybe(self, where):
        if where == self.where and not (self.once and Path(self.once).exists()):
            if self.once:
                Path(self.once).touch()
            strike(self.how)

    def reset(self, **arguments):
        if self.leak:
            # Fresh pages: malloc would first reuse what the parent had freed, which is already in the RSS.
            self.kept.append(pages := mmap.mmap(-1, self.leak, flags=mmap.MAP_PRIVATE))
            np.frombuffer(pages, np.uint8).fill(1)
        if self.steps >= self.at:
            self.maybe("reset")
        return super().reset(**arguments)

    def step(self, action):
        if self.steps + 1 == self.at:
            self.maybe("step")
        return super().step(action)

    def close(self):
        self.maybe("close")

    def rss(self):
        return psutil.Process().memory_info().rss


class Parenting(Faulty):
    """Has a child that ignores SIGTERM, in a session of its own."""

    def __init__(self, **options):
        super().__init__(**options)
        self.child = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600"], start_new_session=True)

    def child_pid(self):
        return self.child.pid


def play(envs, steps, seed=0):
    """Yields the result of each reset and step. Where autoreset is disabled, it resets the envs that have ended."""
    envs.action_space.seed(seed)
    yield envs.reset(seed=seed)
    for _ in range(steps):
        yield (result := envs.step(envs.action_space.sample()))
        if envs.metadata["autoreset_mode"] is AutoresetMode.DISABLED and (ended := result[2] | result[3]).any():
            yield envs.reset(options={"reset_mask": ended})


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition):
    """The deadline is only for a hang."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
