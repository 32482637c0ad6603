"""The options of a fleet, checked."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from gymnasium.vector import AutoresetMode

from stepwell._errors import UsageError
from stepwell._os.sizes import parse_size
from stepwell._schema import arguments

EnvFn = Callable[[], Any]
_LONGEST_TIMEOUT = 1e6


@dataclass(frozen=True)
class Settings:
    count: int
    mode: AutoresetMode
    info_limit: int
    restarts: bool
    timeout: float | None
    worker_ram: int | None

    @classmethod
    def parse(cls, count: int, mode: Any, info_limit: Any, on_failure: Any, timeout: Any, ram: Any) -> "Settings":
        if on_failure not in ("raise", "restart"):
            raise UsageError(f"on_failure: expected 'raise' or 'restart', got {on_failure!r:.60}.")
        if (seconds := as_seconds(timeout)) == 0:
            raise UsageError("timeout: expected a positive number of seconds, or None, got 0.")
        worker_ram = None if ram is None else parse_size(ram, "worker_ram")
        limit = parse_size(info_limit, "info_limit")
        return cls(count, as_mode(mode), limit, on_failure == "restart", seconds, worker_ram)


def as_seconds(timeout: Any) -> float | None:
    return None if timeout in (None, float("inf")) else arguments.real(timeout, "timeout", _LONGEST_TIMEOUT)


def as_mode(mode: Any, option: str = "autoreset_mode") -> AutoresetMode:
    for known in AutoresetMode:
        if mode is known or (isinstance(mode, str) and re.sub("[-_ ]", "", mode).lower() == known.value.lower()):
            return known
    names = [known.value for known in AutoresetMode]
    raise UsageError(f"{option}: expected an AutoresetMode or one of {names}, got {mode!r:.60}.")


def as_functions(env_fns: Any) -> list[EnvFn]:
    functions = list(env_fns) if isinstance(env_fns, Iterable) else []
    if not functions or not all(map(callable, functions)):
        raise UsageError(
            "env_fns: expected a list of functions that each make an env, such as "
            f"[lambda: gymnasium.make('CartPole-v1')] * 8, got {env_fns!r:.80}."
        )
    return functions
