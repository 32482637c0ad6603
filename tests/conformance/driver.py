"""What the conformance suite needs in order to drive a drop-in through its framework's own interface.

A step has a number `x`, from 1 up, a frame that follows from it, and a `y` that starts at 0 and gets edited.
"""

import abc
import copy
import pickle
from typing import NamedTuple

import numpy as np

FRAME = 6000


def frames(x):
    """Noise, so that each takes room."""
    rows = [np.random.default_rng(int(number)).integers(256, size=FRAME, dtype=np.uint8) for number in np.ravel(x)]
    return np.reshape(rows, (*np.shape(x), FRAME)).astype(np.uint8)


class Steps(NamedTuple):
    """Flat arrays, in any order."""

    x: np.ndarray
    y: np.ndarray
    frame: np.ndarray


class Driver(abc.ABC):
    """It keeps nothing itself, so any of its calls may get a buffer that was loaded or resumed in another process."""

    envs = 2
    slack = 0  # how many steps more or fewer than its capacity a full buffer may hold, as when it evicts whole episodes
    can_edit = True
    keeps_only_finished = False  # whether `held` lacks the steps of a running episode

    @abc.abstractmethod
    def make(self, capacity, **options):
        """`capacity` counts the steps of all envs. `options` are `store=` and `name=`."""

    @abc.abstractmethod
    def add(self, buffer, x, frame, ends):
        """One step for each env, in one call where the framework has one. `ends` says whose episodes terminate."""

    @abc.abstractmethod
    def held(self, buffer):
        """The `Steps` that it holds."""

    @abc.abstractmethod
    def sample(self, buffer):
        """The `Steps` of a batch that is drawn as the framework's learners draw one."""

    def edit(self, buffer, x, y):
        """Sets `y` of the step numbered `x`."""
        raise NotImplementedError

    def ways_of_saving(self):
        """By name, functions `(buffer, folder, store)` that save the buffer and return one that is loaded from that."""
        return {
            "pickle": lambda buffer, folder, store: pickle.loads(pickle.dumps(buffer)),
            "deepcopy": lambda buffer, folder, store: copy.deepcopy(buffer),
        }
