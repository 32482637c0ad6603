"""Splits a container into parts: a group for each episode, or else all of it as one."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from stepwell._exchange.arrays.column import Column, Container, Pickled
from stepwell._exchange.arrays.folders import natural_order
from stepwell._exchange.layout import vocabulary
from stepwell._exchange.source import Request
from stepwell._schema import names

_MAX_ARRAYS = 2 * names.MAX_FIELDS
_NUMBERED = re.compile(r"\D*\d+")
_NAMED_AS_EPISODE = re.compile(r"(.*[_ -])?(demo|ep|traj|rollout|trial|path|game)[a-z]*[_ -]?\d+|\d+", re.IGNORECASE)
_BY_SUFFIX, _MOST_LIKELY_AGENTS = "*_", 4
_NUMBER_AT_START = re.compile(r"((?:demo|ep|traj)[a-z]*_?\d+)_([^/]+)")
_NUMBER_AT_END = re.compile(r"(.+)_(\d+)")


class Place(NamedTuple):
    """Where an episode lies in its stream, as an export of ours has noted."""

    first_t: int
    end: int
    # Ids in the table that was exported: of its first step, and of the step that follows its last one in the stream.
    first_id: int | None = None
    next_id: int | None = None


@dataclasses.dataclass
class Part:
    """Arrays that belong together: a flat file's, or one episode's."""

    name: str  # empty for a flat file
    columns: dict[str, Column]
    labels: dict[str, Any] = dataclasses.field(default_factory=dict)
    usual_names: Mapping[str, str] = dataclasses.field(default_factory=dict)  # where the format has its own rule
    is_time_aligned: bool = False  # whether the format promises that each row of actions is a step
    is_finished: bool = True
    place: Place | None = None


def columns_of(
    container: Container, keys: Mapping[str, str], request: Request, usual_names: Mapping[str, str] | None = None
) -> dict[str, Column]:
    """`keys` leads from each key in the part to that in the container."""
    if len(keys) > _MAX_ARRAYS:
        raise ValueError(f"it has {len(keys):,} arrays, past the limit of {names.MAX_FIELDS} fields")
    columns = {}
    for key, whole_key in keys.items():
        is_skipped = request.naming.skips(key, (usual_names or {}).get(key))
        try:
            columns[key] = container.column(whole_key)
        except Pickled as fault:
            if not is_skipped:
                request.account.leave_out(key, str(fault))
        except ValueError as fault:
            if not is_skipped:
                raise ValueError(f"{whole_key!r} {str(fault).rstrip('.')}. `--skip {key}` leaves it out") from None
    return columns


class Groups(NamedTuple):
    episodes: dict[str, dict[str, str]]  # for each group, in order, its keys as `columns_of` takes them
    others: list[str]


def find_groups(container: Container, request: Request) -> Groups | None:
    for episodes in _groupings(container.keys):
        if _are_episodes(episodes, container, request):
            taken = {key for keys in episodes.values() for key in keys.values()}
            others = [key for key in container.keys if key not in taken]
            if not any(vocabulary.is_action(key) for key in others):
                return Groups({name: episodes[name] for name in sorted(episodes, key=natural_order)}, others)
    return None


def flat_keys(container: Container) -> dict[str, str]:
    """diffusion_policy's `data/` and `meta/` only sort the arrays, and aren't part of their names."""
    if "meta/episode_ends" not in container.keys:
        return {key: key for key in container.keys}
    short = {re.sub(r"^(data|meta)/", "", key): key for key in container.keys}
    return short if len(short) == len(container.keys) else {key: key for key in container.keys}


def _groupings(keys: Sequence[str]) -> Iterator[dict[str, dict[str, str]]]:
    """How the keys might fall into episodes: by groups at some depth, as `actions_7`, or as `ep7_actions`."""
    for depth in (1, 2, 3):
        groups: dict[str, dict[str, str]] = {}
        for key in keys:
            *group, rest = key.split("/", depth)
            if len(group) == depth and group[0] not in ("mask", "metadata"):
                groups.setdefault("/".join(group), {})[rest] = key
        numbered = {name: keys for name, keys in groups.items() if _NUMBERED.fullmatch(_last(name))}
        yield numbered or groups
    groups = {}
    for match in filter(None, map(_NUMBER_AT_END.fullmatch, keys)):
        groups.setdefault(_BY_SUFFIX + match[2], {})[match[1]] = match[0]
    yield groups
    groups = {}
    for match in filter(None, map(_NUMBER_AT_START.fullmatch, keys)):
        groups.setdefault(match[1], {})[match[2]] = match[0]
    yield groups


def _are_episodes(groups: dict[str, dict[str, str]], container: Container, request: Request) -> bool:
    if not groups or any(vocabulary.is_part_of_step(name) for name in groups):
        return False
    if all(_NAMED_AS_EPISODE.fullmatch(_last(name)) for name in groups) or "num_episodes" in container.keys:
        return True
    actions = [next((keys[key] for key in keys if vocabulary.is_action(key)), None) for keys in groups.values()]
    if len(groups) < 2 or None in actions:
        return False
    if len({container.column(key).rows for key in filter(None, actions)}) > 1:
        return True
    # Agents that act side by side have the same number of rows, but so may episodes.
    are_agents = any(vocabulary.is_agent(_last(name)) for name in groups)
    are_few = next(iter(groups)).startswith(_BY_SUFFIX) and len(groups) <= _MOST_LIKELY_AGENTS
    if are_agents or are_few or request.episodes or sum(map(len, groups.values())) < len(container.keys):
        return False
    request.account.doubt(
        f"{names.some(filter(None, actions))} are taken for the actions of {len(groups)} episodes. "
        "If they are those of agents, side by side, use --episodes flat."
    )
    return True


def _last(group: str) -> str:
    return group.rpartition("/")[2]
