"""Many envs that step together: which calls may follow which, and what each returns."""

import enum
import os
import pickle
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from stepwell._collect.workers import failures, pickling
from stepwell._collect.workers.infos import Info
from stepwell._collect.workers.launch import Launcher
from stepwell._collect.workers.pool import Pool
from stepwell._collect.workers.settings import EnvFn, Settings
from stepwell._collect.workers.supervisor import News, Supervisor
from stepwell._errors import FieldError, UsageError
from stepwell._os.cgroups import usable_cores
from stepwell._os.sizes import show_size
from stepwell._schema import arguments
from stepwell._schema.convert import Array
from stepwell._tables import sharing


class _State(enum.Enum):
    NEW = "the envs haven't been reset yet"
    BROKEN = "an error or an interrupt cut the last call short"
    READY = "the envs can step"
    STEPPING = "a step is pending"


class Fleet:
    """For one thread at a time. All that it returns is the caller's own.

    Its state is BROKEN during each call, so that one cut short is never taken for done.
    """

    def __init__(self, env_fns: Sequence[EnvFn], settings: Settings, workers: Any = None, context: Any = None) -> None:
        self.count, self._settings, self._state = settings.count, settings, _State.NEW
        self._reward_shape: tuple[int, ...] = ()
        self.workers = min(self.count, usable_cores() if workers is None else arguments.whole(workers, "workers", 1))
        self._pool = Pool(Launcher(env_fns, context), self.workers, settings)
        self._finalizer = weakref.finalize(self, _close_collected, self._pool)
        try:
            self.observation_space, self.action_space, self.metadata, self.render_mode = self._make_envs()
            self._block = self._pool.share(self.observation_space, self.action_space)
        except BaseException:
            self.close()
            raise
        self._supervisor = Supervisor(self._pool, self._block, settings)

    @property
    def restarts(self) -> int:
        return self._pool.started - self.workers

    def reset(self, requests: Mapping[int, dict[str, Any]]) -> tuple[Any, dict[int, Info]]:
        """Resets these envs, each with its own keyword arguments. Returns all observations, and their infos."""
        self._require("reset", any_state=len(requests) == self.count)
        _pickle(list(requests.values()), "the options of `reset`")
        self._begin()
        news = self._supervisor.reset(requests)
        observations, self._state = self._supervisor.observe(), _State.READY
        return observations, {index: info for index, info in news.infos.items() if index in requests}

    def step_async(self, actions: Any) -> None:
        self._require("step")
        if self._settings.mode is AutoresetMode.DISABLED and self._supervisor.ended.any():
            envs = failures.show_envs(np.flatnonzero(self._supervisor.ended).tolist())
            raise failures.ResetNeeded(
                f"autoreset is disabled, and the episode has ended in {envs}. "
                "Call `reset(options={'reset_mask': terminated | truncated})` first."
            )
        loose = self._block.actions.write(actions)
        self._begin()
        self._supervisor.start_step(loose)
        self._state = _State.STEPPING

    def step_wait(self, timeout: float | None = None) -> tuple[Any, Array, Array, Array, News]:
        """After `timeout` seconds it raises, and the step is still pending."""
        self._require_open()
        if self._state is not _State.STEPPING:
            raise failures.NothingPending("`step_wait` needs a `step_async` before it.", "step")
        if timeout is not None and not self._pool.are_ready(timeout):
            step = self._supervisor.steps
            raise failures.StillPending(f"step {step:,} isn't done after {timeout:g} s. It is still pending.")
        self._begin()
        news, block = self._supervisor.finish_step(), self._block
        rewards = self._rewards(news.rewards)
        observations, self._state = self._supervisor.observe(), _State.READY
        return observations, rewards, block.terminated.copy(), block.truncated.copy(), news

    def apply(self, calls: Mapping[int, Callable[[Any], Any]], name: str, remember: bool = False) -> dict[int, Any]:
        """Runs each function on its env. With `remember`, the latest of each `name` runs on its replacements too."""
        self._require(name, any_state=True)
        pickled = {index: _pickle(call, f"the arguments of `{name}`") for index, call in calls.items()}
        state = self._begin()
        if self._pool.vacant:
            self._require(name)
        results, raised = self._supervisor.apply(pickled, name)
        self._state = state
        if raised:
            raise raised[0]
        for index in pickled if remember else ():
            self._pool.remembered[index].pop(name, None)
            self._pool.remembered[index][name] = pickled[index]
        return {index: pickle.loads(results[index]) for index in calls}

    def close(self, timeout: float | None = None) -> None:
        """`timeout` is how long the envs may take to close; with 0 they are killed."""
        self._pool.close(timeout)
        self._finalizer.detach()

    def _make_envs(self) -> Any:
        replies, failed = self._pool.fill("in its constructor")
        for error in failed.values():
            raise error
        traits = {index: pickle.loads(data) for reply in replies for index, data in reply["results"].items()}
        for index in range(1, self.count):
            for name, first, other in zip(("observation", "action"), traits[0], traits[index], strict=False):
                if other != first:
                    raise failures.SpacesDiffer(f"env {index} has the {name} space {other}, but env 0 has {first}.")
        if full := max(worker.full for worker in self._pool.workers):
            limit = show_size(self._settings.worker_ram or 0)
            raise UsageError(f"worker_ram is {limit}, but a new worker already takes {show_size(full)}. Raise it.")
        return traits[0]

    def _rewards(self, vectors: dict[int, Array]) -> Array:
        """The first vector fixes their shape, which then also holds in a step that only resets envs."""
        if not (vectors or self._reward_shape):
            return self._block.rewards.copy()
        shape = self._reward_shape = self._reward_shape or vectors[min(vectors)].shape
        rewards = np.empty((self.count, *shape))
        rewards.T[...] = self._block.rewards
        for index, vector in vectors.items():
            if vector.shape != shape:
                raise FieldError(f"env {index} gave a reward of shape {vector.shape}, but the first one had {shape}.")
            rewards[index] = vector
        return rewards

    def _begin(self) -> _State:
        state, self._state = self._state, _State.BROKEN
        if state is _State.BROKEN:
            self._pool.settle()
        return state

    def _require(self, name: str, any_state: bool = False) -> None:
        self._require_open()
        if self._state is _State.STEPPING:
            raise failures.StepPending(f"`{name}` was called while a step is pending. Call `step_wait` first.", "step")
        if self._state is not _State.READY and not any_state:
            raise failures.ResetNeeded(f"{self._state.value}. Call `reset`, for all envs, first.")

    def _require_open(self) -> None:
        if self._pool.closed:
            raise failures.Closed("the vector env is closed.")
        if os.getpid() != self._pool.pid:
            raise UsageError(f"the vector env belongs to process {self._pool.pid}. Make a new one after a fork.")


def _pickle(value: Any, what: str) -> bytes:
    try:
        return pickling.dumps(value, to_trainer=False)
    except Exception as error:
        raise UsageError(f"{what} can't be pickled ({type(error).__name__}: {error}).") from error


def _close_collected(pool: Pool) -> None:
    """A finalizer may cut into a call that holds a store's lock, which an env may need in order to close."""
    if sharing.in_use_by_this_thread():
        sharing.later(pool.close)
    else:
        pool.close()
