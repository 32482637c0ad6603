"""The arguments of `sample`, checked, and the steps that they ask for."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepwell._errors import UsageError
from stepwell._schema import arguments
from stepwell.integrations._refusals import Unsupported
from stepwell.integrations.rllib._drawing import Draw, Pick
from stepwell.integrations.rllib._steps import Steps


@dataclass
class Request:
    batch_size: int
    slice_length: int  # 0 for transitions
    n_steps: range
    beta: float
    gamma: float
    lookback: int
    min_length: int
    with_infos: bool
    with_outputs: bool

    def choose(self, steps: Steps, rng: np.random.Generator) -> tuple[Draw, list[Pick]]:
        if self.slice_length:
            return self._choose_slices(steps, rng)
        # As in RLlib, only the uniform single-agent buffer takes a window that its episode cuts short.
        takes_short = steps.module is None and steps.ring.table.alpha is None
        draw = Draw(steps, rng, self.n_steps, lambda n: self.min_length + 1 if takes_short else n)
        return draw, draw.picks(self.batch_size)

    def _choose_slices(self, steps: Steps, rng: np.random.Generator) -> tuple[Draw, list[Pick]]:
        """As in RLlib, the batch size counts their observations."""
        if self.n_steps != range(1, 2):
            raise UsageError("n_step: expected 1 with `batch_length_T`, as for a stateful module.")
        lengths = range(self.slice_length, self.slice_length + 1)
        draw = Draw(steps, rng, lengths, lambda _: self.min_length + 1, self.lookback)
        picks, room = list[Pick](), self.batch_size
        while room > 0:
            picks += (more := draw.picks(math.ceil(room / (self.slice_length + 1))))
            room -= sum(pick.length + 1 for pick in more)
        return draw, picks


def batch_size(num_items: Any, batch_size_B: Any, default: int) -> int:
    if num_items is not None and batch_size_B is not None:
        raise UsageError("expected either `num_items` or `batch_size_B`, got both.")
    return arguments.whole(num_items or batch_size_B or default, "the batch size", 1)


def n_steps(n_step: Any) -> range:
    """A pair is a range to draw from, without its end."""
    if not isinstance(n_step, tuple | list):
        only = arguments.whole(1 if n_step is None else n_step, "n_step", 1)
        return range(only, only + 1)
    if len(n_step) != 2:
        raise UsageError(f"n_step: expected a whole number or a pair of them, got {n_step!r:.60}.")
    low = arguments.whole(n_step[0], "n_step", 1)
    return range(low, arguments.whole(n_step[1], "n_step's end", low + 1))


def check_mode(replay_mode: Any) -> None:
    if replay_mode != "independent":
        raise Unsupported(f"replay_mode={replay_mode!r} isn't supported: each module's steps are drawn independently.")
