"""The episodes of a hindsight buffer, found from its table. In a row of `envs` steps, a stream's ids are `envs` apart.

A table cuts its streams when it is loaded, and SB3's episodes may go on. So each step says in the field `STEP` how far
into its episode it is, and one episode here can be several of the table's.
"""

import numpy as np

from stepwell._schema.convert import Array
from stepwell._slots.ring import Ring

STEP = "episode_step"


def read(ring: Ring, ids: Array, name: str) -> Array:
    """One field, without the checks of a user's arguments, which would take as long as the read."""
    values: Array = ring.handle.get(ids, None, (name,))[name]
    return values


def steps_before(ring: Ring, ids: Array) -> Array:
    """How many steps precede each in its episode."""
    return read(ring, ids, STEP)


def last_ids(ring: Ring, ids: Array, envs: int) -> Array:
    """The newest step of each one's episode."""
    last: Array = ids + ring.handle.remaining(ids) * envs
    stop, unsure = ring.span()[1], np.arange(len(ids))
    # Where the env's next step doesn't begin an episode, ours goes on through the table's next one.
    while len(unsure := unsure[last[unsure] + envs < stop]):
        unsure = unsure[steps_before(ring, last[unsure] + envs) > 0]
        if len(unsure):
            last[unsure] += (1 + ring.handle.remaining(last[unsure] + envs)) * envs
    return last


def first_ids(ring: Ring, envs: int, known: Array | None = None) -> Array:
    """Where each env's oldest episode that has lost no step begins. That is past the newest row if it has none.

    `known` is an earlier result, which holds until its steps are overwritten.
    """
    (base, stop), oldest = ring.span(), ring.handle.span()[0]
    if known is not None and min(known.tolist()) >= oldest:
        return known
    first = oldest + (base + np.arange(envs) - oldest) % envs
    if len(partial := np.flatnonzero(first < stop)) and oldest > base:
        partial = partial[steps_before(ring, first[partial]) > 0]
        first[partial] = last_ids(ring, first[partial], envs) + envs
    return first


def whole_rows(ring: Ring, first: Array, running: Array) -> tuple[Array, Array]:
    """For each env, the row of its `first_ids`, and how many rows from there on belong to finished episodes.

    Rows count from the buffer's first, without wrapping. `running` is the length of each env's unfinished episode.
    """
    (base, stop), envs = ring.span(), len(running)
    rows = (first - base) // envs
    return rows, np.maximum((stop - base) // envs - running - rows, 0)


def slots_at(ranks: Array, first: Array, counts: Array, rows: int) -> Array:
    """Returns `sorted(slots)[ranks]` for the slots of the rows that `whole_rows` gave, without listing them all."""
    # Each env's rows begin and end at an edge. So in the band between two edges, every row has the same envs.
    edges = np.array(sorted({0, rows, *(first % rows).tolist(), *((first + counts) % rows).tolist()}))
    has_env = (edges[:-1, None] - first) % rows < counts
    widths = has_env.sum(axis=1)
    sizes = widths * (edges[1:] - edges[:-1])
    ends = sizes.cumsum()
    band = ends.searchsorted(ranks, "right")
    row, place = np.divmod(ranks - (ends - sizes)[band], widths[band])
    env = has_env.nonzero()[1][(widths.cumsum() - widths)[band] + place]
    slots: Array = (edges[band] + row) * len(first) + env
    return slots


def start_rows(ring: Ring, ids: Array, envs: int) -> Array:
    """SB3's `ep_start`: the row in which each one's episode began, or 0 for an id of -1."""
    rows, live = np.zeros(len(ids), np.int64), ids >= 0
    if live.any():
        rows[live] = ring.slots(ids[live] - steps_before(ring, ids[live]) * envs) // envs
    return rows


def lengths(ring: Ring, ids: Array, running: Array) -> Array:
    """SB3's `ep_length`: the length of each one's episode, or 0 if that can't be sampled."""
    envs = len(running)
    first, counts = whole_rows(ring, first_ids(ring, envs), running)
    row, env = np.divmod(ids - ring.span()[0], envs)
    found, whole = np.zeros(len(ids), np.int64), (ids >= 0) & (first[env] <= row) & (row < (first + counts)[env])
    if whole.any():
        found[whole] = steps_before(ring, last_ids(ring, ids[whole], envs)) + 1
    return found
