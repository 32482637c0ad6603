"""The arguments of the methods by which RLlib's buffers log their metrics."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from ray.rllib.core import DEFAULT_AGENT_ID, DEFAULT_MODULE_ID

from stepwell.integrations.rllib._drawing import Draw, Pick
from stepwell.integrations.rllib._episodes import Change


def of_add(added: Change, evicted: Change) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    for verb, change in ("added", added), ("evicted", evicted):
        metrics |= {f"num_episodes_{verb}": change.episodes, f"num_env_steps_{verb}": change.env_steps}
        # An agent that got steps and lost none is listed among the evictions too, with 0.
        pairs = dict.fromkeys([*change.steps, *added.steps])
        for noun, counts in ("episodes", change.tracks), ("steps", change.steps):
            by_agent, by_module = Counter[Any](), Counter[Any]()
            for agent, module in pairs:
                agent_key, module_key = _keys(agent, module)
                by_agent[agent_key] += counts[agent, module]
                by_module[module_key] += counts[agent, module]
            metrics |= {f"agent_to_num_{noun}_{verb}": by_agent, f"module_to_num_{noun}_{verb}": by_module}
    return metrics


def of_sample(draws: Sequence[tuple[Draw, Sequence[Pick]]], batch_size: int, has_n_steps: bool) -> dict[str, Any]:
    """Each draw is of one module, and counts as `batch_size` steps."""
    by_agent, by_module, redrawn = defaultdict[Any, list[Pick]](list), {}, Counter[Any]()
    for draw, picks in draws:
        by_module[module := _keys(None, draw.steps.module)[1]] = picks
        redrawn[module] = draw.redrawn
        for pick in picks:
            by_agent[_keys(pick.track.agent_id, draw.steps.module)[0]].append(pick)
    everything = [pick for _, picks in draws for pick in picks]
    is_single_agent = draws[0][0].steps.module is None
    metrics: dict[str, Any] = {
        "num_env_steps_sampled": batch_size * len(draws),
        "num_episodes_per_sample": len({pick.track.episode_id for pick in everything}),
        "num_env_steps_per_sample": len({(pick.track.episode_id, pick.at) for pick in everything}),
        "sampled_n_step": _mean_length(everything) if has_n_steps else None,
        "num_resamples": redrawn.total(),
        "module_to_num_steps_sampled": dict.fromkeys(by_module, batch_size),
        "module_to_num_resamples": redrawn,
        "agent_to_num_steps_sampled": {key: batch_size if is_single_agent else len(by_agent[key]) for key in by_agent},
        "agent_to_num_resamples": dict.fromkeys(by_agent, redrawn.total() if is_single_agent else 0),
    }
    for kind, groups in ("agent", by_agent), ("module", by_module):
        metrics[f"{kind}_to_num_episodes_per_sample"] = {k: len({p.track for p in v}) for k, v in groups.items()}
        metrics[f"{kind}_to_num_steps_per_sample"] = {k: len({p.id for p in v}) for k, v in groups.items()}
        metrics[f"{kind}_to_sampled_n_step"] = {k: _mean_length(v) for k, v in groups.items()}
    return metrics


def _keys(agent: Any, module: Any) -> tuple[Any, Any]:
    """RLlib can't checkpoint metrics whose keys aren't text, and agents are often numbered."""
    return (DEFAULT_AGENT_ID, DEFAULT_MODULE_ID) if module is None else (str(agent), str(module))


def _mean_length(picks: Sequence[Pick]) -> float:
    return sum(pick.length for pick in picks) / len(picks)
