"""The entry point for recording, which imports Gymnasium only when it is called."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from stepwell._collect.recording.sink import Sink, Transform
from stepwell._errors import UsageError
from stepwell._schema import names


def record(
    env: Any,
    table: Sink | Callable[[Any], Sink],
    *,
    info: str | Sequence[str] = (),
    transform: Transform | None = None,
) -> Any:
    """Wraps a Gymnasium `Env` or `VectorEnv`, or a PettingZoo parallel env, so that its steps are added to `table`.

    A step has `obs, action, reward, next_obs, terminated, truncated`, and for PettingZoo `agent`. Each env or
    agent writes a stream of its own, which a `reset` in mid-episode cuts. `env.attach(**fields)` adds policy
    outputs to the next step.

    Args:
        table: For PettingZoo, it may be a function that gives an agent's table.
        info: Keys of the step's `info` to store as fields of the same names.
        transform: Called as `transform(step, info)` for each env or agent. Returns the step to store, or None
            to skip it and cut.
    """
    import gymnasium

    from stepwell._collect.recording.single import RecordedEnv
    from stepwell._collect.recording.steps import Recipe, writable
    from stepwell._collect.recording.vector import RecordedVectorEnv

    if transform is not None and not callable(transform):
        raise UsageError(f"transform: expected a function of (step, info), got {type(transform).__name__}.")
    keys = names.as_names(info, "info")
    if isinstance(env, gymnasium.Env):
        return RecordedEnv(env, writable(table), Recipe(keys, transform))
    if isinstance(env, gymnasium.vector.VectorEnv):
        return RecordedVectorEnv(env, writable(table), Recipe(keys, transform))
    pettingzoo = sys.modules.get("pettingzoo")
    if pettingzoo and isinstance(env, pettingzoo.ParallelEnv):
        from stepwell._collect.recording.agents import RecordedParallelEnv

        return RecordedParallelEnv(env, table if callable(table) else writable(table), Recipe(keys, transform, "agent"))
    turn_based = pettingzoo and isinstance(env, pettingzoo.AECEnv)
    raise UsageError(
        f"expected a Gymnasium Env or VectorEnv, or a PettingZoo ParallelEnv, got {type(env).__name__}. "
        + ("Make it with `parallel_env()`." if turn_based else "For another kind of env, call `table.add` yourself.")
    )
