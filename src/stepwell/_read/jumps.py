"""Warns of reads that jumps have spoilt. A jump is a step whose X isn't the previous step's next_X."""

from collections.abc import Sequence

import numpy as np

from stepwell._engine.open_table import OpenTable
from stepwell._errors import warn
from stepwell._schema.convert import Array


def warn_if_crossed(tables: Sequence[OpenTable], sources: Array | None, windows: Array, jump: int) -> None:
    """Each row of `windows` has the ids that were read for one sample, in any order, and -1 for padding.

    `jump` is a jump that some read has met, or -1. That may have been an earlier read, or at a window's first step.
    """
    if jump < 0 or all(table.warned_of_jump for table in tables):
        return
    crosses = (windows == jump).any(axis=1) & ((windows >= 0) & (windows < jump)).any(axis=1)
    for row in np.flatnonzero(crosses)[:1]:
        table = tables[0 if sources is None else sources[row]]
        if not table.warned_of_jump:
            table.warned_of_jump = True
            warn(
                f"{table.where}: a window runs across a jump inside an episode. At step {jump}, a field X isn't the "
                "previous step's next_X, as after a reset that no flag announced. Set `truncated` on the step "
                "before such a reset, or call `end_episode`; and give each env its own stream."
            )


def warn_of_idle_n_step(tables: Sequence[OpenTable]) -> None:
    if all(table.warned_of_n_step for table in tables):
        return
    for table in tables:
        table.warned_of_n_step = True
    where = tables[0].where if len(tables) == 1 else "the mixture"
    warn(
        f"{where}: `n_step` stops after one step in most rows, since a field next_X isn't the following step's X. "
        "Give each env its own stream, and store the very value of next_X as the next X."
    )
