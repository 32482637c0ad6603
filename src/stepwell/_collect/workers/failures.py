"""The errors of a vector env, and the words for what happened to a worker."""

import multiprocessing
import pickle
import signal
from collections.abc import Sequence
from typing import Any

from gymnasium import error as gymnasium_error

from stepwell._errors import StepwellError, UsageError


class WorkerError(StepwellError, RuntimeError):
    """An env raised, or its worker died or hung."""

    def __str__(self) -> str:
        return str(self.args[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerError, (str(self),)


class WorkerTimeout(WorkerError, TimeoutError):
    pass


class Refused(UsageError):
    """The call changed nothing."""


class StillPending(Refused, TimeoutError, multiprocessing.TimeoutError):
    pass


# Misuse raises what Gymnasium's vector envs raise, so that code written for them catches it.
class ResetNeeded(Refused, gymnasium_error.ResetNeeded):
    pass


class StepPending(gymnasium_error.AlreadyPendingCallError, Refused):
    pass


class NothingPending(gymnasium_error.NoAsyncCallError, Refused):
    pass


class Closed(Refused, gymnasium_error.ClosedEnvironmentError):
    pass


class SpacesDiffer(Refused, RuntimeError):
    pass


class WrongType(Refused, TypeError):
    pass


def also_of_kind(pickled_kind: bytes, message: str) -> WorkerError:
    """An error that the caller's `except` for the env's own exception catches too."""
    try:
        kind = pickle.loads(pickled_kind)
        both = type("WorkerError", (WorkerError, kind), {"__module__": __name__})
        error: WorkerError = kind.__new__(both)
        error.args = (message,)
    except Exception:
        return WorkerError(message)
    return error


def show_envs(envs: Sequence[int]) -> str:
    if len(envs) > 4 and list(envs) == list(range(envs[0], envs[-1] + 1)):
        return f"envs {envs[0]} to {envs[-1]}"
    return f"env{'s' * (len(envs) != 1)} {', '.join(map(str, envs))}"


def show_exit(code: int | None) -> str:
    if code is None:
        return "stopped answering"
    if code >= 0:
        return f"exited with code {code}"
    names = {int(number): number.name for number in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"


def show_stack(dump: str) -> str:
    """The env's part of what `faulthandler` wrote."""
    frames = []
    for line in dump.splitlines():
        if "workers/serving.py" in line:
            break
        if line.startswith("  File "):
            frames.append(line)
    own = frames and "workers/channel.py" in frames[0]
    return "\n".join(["\nIts stack (most recent call last):", *reversed(frames)]) if frames and not own else ""
