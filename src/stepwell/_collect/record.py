"""The entry point for recording, which imports Gymnasium only when it is called."""

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from stepwell._collect.recording.sink import Sink, Transform
from stepwell._errors import UsageError
from stepwell._schema import names

if TYPE_CHECKING:
    from stepwell._collect.recording.steps import Recipe


def record(
    env: Any,
    table: Sink | Callable[[Any], Sink],
    *,
    info: str | Sequence[str] = (),
    transform: Transform | None = None,
    autoreset: Any = None,
) -> Any:
    """Wraps a Gymnasium or PettingZoo env, or a batched env with `num_envs`, so that its steps are added to `table`.

    A step has `obs, action, reward, next_obs, terminated, truncated`, and for PettingZoo `agent`. Each env or
    agent writes a stream of its own, which a `reset` in mid-episode cuts. `env.attach(**fields)` adds policy
    outputs to the next step.

    Args:
        table: For PettingZoo, it may be a function that gives an agent's table.
        info: Keys of the step's `info` to store as fields of the same names.
        transform: Called as `transform(step, info)` for each env or agent. Returns the step to store, or None
            to skip it and cut.
        autoreset: For a batched env that doesn't say how it resets: "next_step", "same_step", "disabled", or an
            `AutoresetMode`.
    """
    import gymnasium

    from stepwell._collect.recording.batched import traits
    from stepwell._collect.recording.single import RecordedEnv
    from stepwell._collect.recording.steps import Recipe, writable

    if transform is not None and not callable(transform):
        raise UsageError(f"transform: expected a function of (step, info), got {type(transform).__name__}.")
    keys, pettingzoo = names.as_names(info, "info"), sys.modules.get("pettingzoo")
    has_agents = pettingzoo and isinstance(env, pettingzoo.ParallelEnv | pettingzoo.AECEnv)
    if not has_agents and traits.is_batched(env, autoreset):
        return _record_batched(env, writable(table), Recipe(keys, transform), autoreset)
    if not (has_agents or isinstance(env, gymnasium.Env)):
        raise UsageError(
            f"expected a Gymnasium or PettingZoo env, or a batched env with `num_envs`, got {type(env).__name__}. "
            "For another kind of env, call `table.add` yourself."
        )
    if autoreset is not None:
        raise UsageError(f"`autoreset=` is for a batched env, but {type(env).__name__} has no `num_envs`.")
    if has_agents:
        return _record_agents(env, table if callable(table) else writable(table), Recipe(keys, transform, "agent"))
    return RecordedEnv(env, writable(table), Recipe(keys, transform))


def _record_batched(env: Any, table: Sink, recipe: "Recipe", autoreset: Any) -> Any:
    from stepwell._collect.recording.batched import wrappers
    from stepwell._collect.recording.batched.recorder import Recorder

    recorder = Recorder(env, table, recipe, autoreset)
    if (sb3 := sys.modules.get("stable_baselines3.common.vec_env")) and isinstance(env, sb3.VecEnv):
        from stepwell._collect.recording.batched.sb3 import RecordedVecEnv

        return RecordedVecEnv(env, recorder)
    return wrappers.wrap(env, recorder)


def _record_agents(env: Any, table: Sink | Callable[[Any], Sink], recipe: "Recipe") -> Any:
    from pettingzoo import AECEnv

    from stepwell._collect.recording.agents import RecordedParallelEnv
    from stepwell._collect.recording.turns import RecordedTurnEnv

    return (RecordedTurnEnv if isinstance(env, AECEnv) else RecordedParallelEnv)(env, table, recipe)
