"""Draws a batch from all shards as if they were one table.

Each row has a random point, which picks a shard in proportion to the shards' total masses. The masses come with the
rows, so the first request goes by the previous ones. The same points then pick again by the true masses, and a shard
that turns out to owe more rows is asked for them. Draws within a shard are independent of each other and of the
points, so the batch is exact, and while the masses change slowly it takes one round trip. A draw with a seed must not
depend on earlier ones, so its first request asks only for the masses.
"""

from typing import Any

import numpy as np

from stepwell._errors import NotEnoughData
from stepwell._read.batch import Batch, put
from stepwell._read.rng import SeedWatch, seeded
from stepwell._read.samplers.base import weights
from stepwell._schema.convert import Array
from stepwell.integrations.ray import _wire
from stepwell.integrations.ray._messages import IS_PAD, Drawn, Query
from stepwell.integrations.ray._shards import Shards

_MAX_SHAPES = 8


class Drawer:
    def __init__(self, shards: Shards, seed: int | None) -> None:
        self._shards, self._generator = shards, np.random.default_rng(seed)
        self._masses: dict[object, Array] = {}
        self._seeds = SeedWatch()

    def draw(self, query: Query, count: int, beta: float) -> Batch:
        if query.seed:
            self._seeds.note(query.seed)
        shards, points = self._shards, (seeded(query.seed) if query.seed else self._generator).random(count)

        def guess(live: list[int]) -> dict[int, tuple[Any, ...]]:
            masses = np.zeros(len(shards))
            masses[live] = 0 if query.seed else self._masses.get(query.anchors, masses)[live]
            return self._requests(query, live, np.bincount(_pick(points, masses), minlength=len(shards)))

        drawn: dict[int, Drawn] = shards.insist("draw", guess)
        masses = np.array([drawn[shard].mass if shard in drawn else 0 for shard in range(len(shards))], float)
        if len(self._masses) > _MAX_SHAPES:
            self._masses.clear()
        self._masses[query.anchors] = masses.copy()
        parts, held = [], np.zeros(len(shards), np.int64)
        while True:
            for shard, part in drawn.items():
                if part.attributes:
                    parts.append((shard, part, held[shard]))
                    held[shard] += len(part.attributes["ids"])
            if not masses.any():
                raise self._nothing(drawn)
            sources = _pick(points, masses)
            owed = np.bincount(sources, minlength=len(shards)) - held
            if not (debtors := np.flatnonzero(owed > 0).tolist()):
                return self._assemble(parts, sources, query, beta)
            drawn = shards.ask("draw", self._requests(query, debtors, owed))
            masses[[shard for shard in debtors if shard not in drawn or not drawn[shard].mass]] = 0

    def _requests(self, query: Query, shards: list[int], counts: Array) -> dict[int, tuple[Any, ...]]:
        def own(shard: int) -> Query:
            return query._replace(seed=(int(seeded((*query.seed, shard)).integers(2**63)),)) if query.seed else query

        return {shard: (own(shard), int(counts[shard]), shard not in self._shards.nearby) for shard in shards}

    def _assemble(self, parts: list[tuple[int, Drawn, int]], sources: Array, query: Query, beta: float) -> Batch:
        columns, attributes = [], []
        for shard, part, start in parts:
            if len(rows := np.flatnonzero(sources == shard)[start : start + len(part.attributes["ids"])]):
                columns.append((part.columns, rows))
                attributes.append((part.attributes, rows))
        batch, values = Batch(), _wire.unpack(attributes, len(sources))
        for name, column in _wire.unpack(columns, len(sources)).items():
            put(batch, name, column)
        for name in "ids", "episode":
            own = values[name]
            values[name] = np.where(
                own < 0, -1, own * len(self._shards) + (sources[:, None] if query.window else sources)
            )
        # The table's size and total mass are the same for every row, and cancel.
        batch.weights = weights(values.pop("log_mass", np.zeros(len(sources))), beta)
        if query.offsets is not None:
            batch.is_pad = {name: values.pop(IS_PAD + name) for name, _ in query.offsets}
        vars(batch).update(values, _burn_in=query.window.burn_in if query.window else 0)
        return batch

    def _nothing(self, drawn: dict[int, Drawn]) -> NotEnoughData:
        down = "".join(f" Shard {shard} is down." for shard in self._shards.down()[:8])
        excuse = max((part.excuse for part in drawn.values()), key=len, default="")
        return NotEnoughData(f"no shard of {self._shards.where} has anything to draw.{down} {excuse}".strip())


def _pick(points: Array, masses: Array) -> Array:
    """Never a shard of mass 0; and none at all if all are."""
    if not len(candidates := np.flatnonzero(masses)):
        return candidates
    bounds = np.cumsum(masses[candidates] / masses.max())
    return candidates[bounds[:-1].searchsorted(points * bounds[-1], side="right")]  # type: ignore[no-any-return]
