"""The entry point for recording, which imports Gymnasium only when it is called."""

from collections.abc import Callable, Sequence
from typing import Any

from stepwell._errors import UsageError
from stepwell._fields import names
from stepwell._store.table import Table

Transform = Callable[[dict[str, Any], dict[str, Any]], dict[str, Any] | None]


def record(env: Any, table: Table, *, info: str | Sequence[str] = (), transform: Transform | None = None) -> Any:
    """Wraps a Gymnasium `Env`, so that each of its steps is added to `table`.

    A step has `obs, action, reward, next_obs, terminated, truncated`. The env writes a stream of its own,
    which a `reset` in mid-episode cuts. `env.attach(**fields)` adds policy outputs to the next step.

    Args:
        info: Keys of the step's `info` to store as fields of the same names.
        transform: Called as `transform(step, info)`. Returns the step to store, or None to skip it and cut.
    """
    import gymnasium

    from stepwell._collect.env import RecordedEnv

    if not isinstance(env, gymnasium.Env):
        raise UsageError(
            f"expected a gymnasium.Env, got {type(env).__name__}. For a vector env, use `table.add_batch`."
        )
    if not isinstance(table, Table):
        raise UsageError(f"expected a table, such as store.table('replay'), got {type(table).__name__}.")
    table._writable()
    return RecordedEnv(env, table, names.as_names(info, "info"), transform)
