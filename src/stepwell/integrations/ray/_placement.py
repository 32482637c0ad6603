"""Which node each shard runs on: the one whose disk holds it, or for a new shard the one with the fewest."""

import collections
import os
import re
import urllib.parse
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from stepwell._errors import UsageError, os_errors, warn
from stepwell._tables.store_handle import identity_at
from stepwell.integrations.ray._shard import STORE

_MAX_STEM = 200


class Place(NamedTuple):
    folder: str
    node: str  # its id, which a node loses when it restarts
    address: str
    resource: str | None  # that only this node has, and has again when it is back

    def options(self) -> dict[str, Any]:
        if not self.resource:
            return _on(self.node)
        # With no strategy, the placement group of a Tune trial would capture the shard, and it lacks that resource.
        return {"resources": {self.resource: 1e-4}, "scheduling_strategy": "DEFAULT"}


def place(name: str, path: str, shards: int | None) -> list[Place]:
    stem = urllib.parse.quote(name, safe="")
    if len(stem) > _MAX_STEM:
        raise UsageError(f"a sharded table's name is part of its folders' names, and {name!r:.60} is too long for one.")
    nodes = sorted((node for node in ray.nodes() if node["Alive"]), key=_order)  # type: ignore[no-untyped-call]
    # A head without CPUs is meant to be left alone.
    working = [node for node in nodes if node["Resources"].get("CPU")] or nodes
    survey: Any = ray.remote(_survey)
    found = ray.get([survey.options(**_on(node["NodeID"]), num_cpus=0).remote(path, stem) for node in nodes])
    counts = {count for folders in found for _, count in folders}
    shards = shards or min(counts, default=len(working))
    if counts - {shards}:
        raise UsageError(
            f"table {name!r} in {path!r} has {min(counts - {shards})} shards, which can't become {shards}. "
            "Leave `shards` out, or use a new name."
        )
    folders = [os.path.join(path, f"{stem}.{index}-of-{shards}") for index in range(shards)]
    holders = []
    for index, folder in enumerate(folders):
        copies = [(node, own[index, shards]) for node, own in zip(nodes, found, strict=True) if (index, shards) in own]
        if len({identity for _, identity in copies}) > 1:
            addresses = " and ".join(node["NodeManagerAddress"] for node, _ in copies)
            raise UsageError(f"{addresses} hold different stores in {folder!r}. Move all but one of them away.")
        holders.append([node for node, _ in copies if node in working] or [node for node, _ in copies])
    if counts and (lost := [index for index, own in enumerate(holders) if not own]):
        warn(f"table {name!r}: no live node has shard {', '.join(map(str, lost))} in {path!r}, so it starts empty.")
    chosen = _spread([own or working for own in holders])
    return [
        Place(folder, node["NodeID"], node["NodeManagerAddress"], _own_resource(node, nodes))
        for folder, node in zip(folders, chosen, strict=True)
    ]


def nearby(places: list[Place]) -> list[int]:
    """The shards on this process's node."""
    me = ray.get_runtime_context().get_node_id()
    mine: Any = next((node["Resources"] for node in ray.nodes() if node["NodeID"] == me), {})  # type: ignore[no-untyped-call]
    return [index for index, place in enumerate(places) if place.node == me or place.resource in mine]


def _on(node: str) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def _order(node: dict[str, Any]) -> tuple[Any, ...]:
    return node["NodeManagerAddress"], sorted(name for name in node["Resources"] if name.startswith("node:"))


def _survey(path: str, stem: str) -> dict[tuple[int, int], bytes]:
    """On each node: the identity of each shard's store, by the shard's index and the number of shards."""
    path, found = os.path.expanduser(path), {}
    with os_errors("read", path):
        for folder in os.listdir(path) if os.path.exists(path) else ():
            match = re.fullmatch(re.escape(stem) + r"\.([0-9]+)-of-([0-9]+)", folder)
            if match and (identity := identity_at(os.path.join(path, folder, STORE))) is not None:
                found[int(match[1]), int(match[2])] = identity
    return found


def _spread(candidates: list[list[dict[str, Any]]]) -> list[dict[str, Any]]:
    """The shards with the least choice choose first."""
    load: collections.Counter[str] = collections.Counter()
    chosen = {}
    for index in sorted(range(len(candidates)), key=lambda index: len(candidates[index])):
        chosen[index] = min(candidates[index], key=lambda node: load[node["NodeID"]])
        load[chosen[index]["NodeID"]] += 1
    return [chosen[index] for index in range(len(candidates))]


def _own_resource(node: dict[str, Any], nodes: list[dict[str, Any]]) -> str | None:
    """Ray gives each node `node:ADDRESS`. A name that the user gave comes first."""
    others = {name for other in nodes if other is not node for name in other["Resources"]}
    own = [name for name in node["Resources"] if name.startswith("node:") and name not in others]
    return min(own, key=lambda name: name == f"node:{node['NodeManagerAddress']}", default=None)
