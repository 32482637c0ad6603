"""Starts and stops a table's shards."""

import os
import uuid
from typing import Any, NamedTuple

import numpy as np
import ray

from stepwell._errors import UsageError
from stepwell._schema import arguments, schema
from stepwell._tables.store_handle import clean_budgets
from stepwell.integrations.ray import _placement
from stepwell.integrations.ray._messages import Settings
from stepwell.integrations.ray._placement import Place
from stepwell.integrations.ray._shard import Shard
from stepwell.integrations.ray._shards import Shards, Unavailable

MAX_SHARDS = 4096
# Seconds that opening, flushing or closing a store may take: they wait for the disk.
DISK_TIMEOUT = 300.0


class Plan(NamedTuple):
    """All that a handle carries."""

    uid: str
    name: str
    actors: list[Any]
    places: list[Place]
    timeout: float
    capacity: int | None = None
    alpha: float | None = None
    declared: str = "[]"
    fields: str | None = None

    def connect(self) -> Shards:
        return Shards(f"table {self.name!r}", self.actors, self.places, self.timeout)


def start(
    name: Any,
    path: Any,
    count: Any,
    ram: Any,
    disk: Any,
    capacity: Any,
    alpha: Any,
    fields: Any,
    seed: Any,
    timeout: Any,
) -> Plan:
    """Checks all arguments before anything is started."""
    name = arguments.table_name(name)
    arguments.path(path)
    # Links and `~` are each node's own, so they aren't resolved here.
    path = os.fsdecode(path) if os.fsdecode(path).startswith("~") else os.path.abspath(os.fsdecode(path))
    count = None if count is None else arguments.whole(count, "shards", 1, MAX_SHARDS)
    capacity = None if capacity is None else arguments.whole(capacity, "capacity", count or 1)
    alpha = None if alpha is None else arguments.real(alpha, "alpha", arguments.MAX_ALPHA)
    declared = schema.to_text(schema.declare({} if fields is None else fields, f"table {name!r}"))
    settings = Settings(name, "", *clean_budgets(ram, disk), None, alpha, declared)
    if not (timeout := arguments.real(timeout, "timeout", 1e6)):
        raise UsageError("timeout: expected a number of seconds above 0.")
    if not ray.is_initialized():
        raise UsageError("Ray isn't running. Call ray.init() before making a ShardedTable.")

    places = _placement.place(name, path, count)
    capacity = capacity and arguments.whole(capacity, "capacity", len(places))
    actor: Any = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(Shard)
    plan = Plan(uuid.uuid4().hex, name, [], places, timeout)
    try:
        for index, place in enumerate(places):
            share = capacity and len(range(index, capacity, len(places)))
            own_seed = None if seed is None else int(np.random.default_rng([seed, index + 1]).integers(2**63))
            own = settings._replace(folder=place.folder, capacity=share, seed=own_seed)
            plan.actors.append(actor.options(**place.options()).remote(own))
        return _described(plan)
    except BaseException:
        kill(plan)
        raise


def stop(plan: Plan, shards: Shards) -> None:
    try:
        closing = [actor.close.remote() for index, actor in enumerate(plan.actors) if not shards.is_down(index)]
        # A shard that is restarting would keep the caller waiting, and its store needs no closing.
        ray.wait(closing, num_returns=len(closing), timeout=plan.timeout)
    finally:
        kill(plan)


def kill(plan: Plan) -> None:
    for actor in plan.actors:
        ray.kill(actor)


def _described(plan: Plan) -> Plan:
    """On a table that exists, options left out have their stored values."""
    answers = plan.connect().ask("describe", dict.fromkeys(range(len(plan.actors)), ()), DISK_TIMEOUT)
    if len(answers) < len(plan.actors):
        raise Unavailable(f"table {plan.name!r}: only {len(answers)} of its {len(plan.actors)} shards have started.")
    capacities, alphas, declared, fields = zip(*answers.values(), strict=True)
    if len(set(alphas)) > 1 or len({capacity is None for capacity in capacities}) > 1 or len(set(fields) - {None}) > 1:
        raise UsageError(
            f"the shards of table {plan.name!r} differ in `alpha`, `capacity` or their fields. "
            "If one is new, give the options that the table was made with."
        )
    return plan._replace(
        capacity=capacities[0] and sum(capacities),
        alpha=alphas[0],
        declared=max(declared, key=len),
        fields=next(filter(None, fields), None),
    )
