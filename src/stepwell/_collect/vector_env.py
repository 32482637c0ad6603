"""`stepwell.VectorEnv`: Gymnasium's API over a fleet of workers."""

import functools
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from stepwell._collect import vector_infos
from stepwell._collect.workers import settings
from stepwell._collect.workers.failures import Refused, WrongType
from stepwell._collect.workers.fleet import Fleet
from stepwell._schema import arguments
from stepwell._schema.convert import Array, to_array

Step = tuple[Any, Array, Array, Array, dict[str, Any]]


class VectorEnv(gymnasium.vector.VectorEnv):
    """Runs envs in worker processes, several to a worker, over shared memory.

    Args:
        env_fns: Functions that each make an env. All envs must have the same spaces.
        workers: How many processes hold envs. By default, one for each core that the job may use.
        autoreset_mode: As for Gymnasium's vector envs.
        info_limit: A value in `info` that pickles to more than this, or not at all, arrives as a short
            description. Arrays and tensors, also inside dicts, have no limit.
        on_failure: With "restart", a worker that dies, hangs or raises is replaced. Its running episodes end
            as truncated, with `info["worker_restarted"]`.
        timeout: The seconds that one env may take for one call, its constructor included.
        worker_ram: A worker that grows past this hands each env to a new worker as the env's episode ends.
        context: A `multiprocessing` start method or context. By default each worker is a fresh interpreter,
            which doesn't run the main script again.
    """

    __module__ = "stepwell"

    def __init__(
        self,
        env_fns: Iterable[Callable[[], gymnasium.Env[Any, Any]]],
        *,
        workers: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        info_limit: int | str = "64KB",
        on_failure: str = "raise",
        timeout: float | None = None,
        worker_ram: int | str | None = None,
        context: Any = None,
    ) -> None:
        functions = settings.as_functions(env_fns)
        options = settings.Settings.parse(len(functions), autoreset_mode, info_limit, on_failure, timeout, worker_ram)
        self._fleet = fleet = Fleet(functions, options, workers, context)
        self.num_envs, self.autoreset_mode, self.render_mode = fleet.count, options.mode, fleet.render_mode
        self.metadata = {**fleet.metadata, "autoreset_mode": options.mode}
        self.single_observation_space, self.single_action_space = fleet.observation_space, fleet.action_space
        self.observation_space = batch_space(fleet.observation_space, fleet.count)
        self.action_space = batch_space(fleet.action_space, fleet.count)

    @property
    def restarts(self) -> int:
        """How many workers have been replaced, after a failure or for `worker_ram`."""
        return self._fleet.restarts

    @property
    def np_random_seed(self) -> Any:
        return self.get_attr("np_random_seed")

    @property  # type: ignore[misc]
    def np_random(self) -> Any:
        return self.get_attr("np_random")

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """An int `seed` gives env i `seed + i`; a list has one for each env. `options["reset_mask"]` picks envs."""
        seeds, chosen = self._seeds(seed), list(range(self.num_envs))
        if options is not None and "reset_mask" in options:
            options = dict(options)
            chosen = self._chosen(options.pop("reset_mask"))
        observations, infos = self._fleet.reset({index: {"seed": seeds[index], "options": options} for index in chosen})
        return observations, vector_infos.merge(infos, self.num_envs)

    def step(self, actions: Any) -> Step:
        self._fleet.step_async(actions)
        return self.step_wait()

    def step_async(self, actions: Any) -> None:
        """Starts a step, and returns at once."""
        self._fleet.step_async(actions)

    def step_wait(self, timeout: float | None = None) -> Step:
        """Returns what `step` does. After `timeout` seconds it raises `TimeoutError`, and may be called again."""
        observations, rewards, terminated, truncated, news = self._fleet.step_wait(settings.as_seconds(timeout))
        for index, (observation, info) in news.finals.items():
            news.infos[index] = {"final_obs": observation, "final_info": info} | news.infos.get(index, {})
        return observations, rewards, terminated, truncated, vector_infos.merge(news.infos, self.num_envs)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Calls this method of each env, or reads this attribute if it isn't callable."""
        if name in ("reset", "step", "close"):
            raise Refused(f"`call({name!r})` would go around the vector env. Use its own `{name}`.")
        call = functools.partial(_call, name, args, kwargs)
        return tuple(self._fleet.apply(dict.fromkeys(range(self.num_envs), call), name).values())

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """A list or tuple has a value for each env; anything else goes to all. A replaced env gets it again."""
        values = values if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(values) != self.num_envs:
            raise Refused(f"set_attr({name!r}): expected a value for each of {self.num_envs} envs, got {len(values)}.")
        calls = {index: functools.partial(_set, name, value) for index, value in enumerate(values)}
        self._fleet.apply(calls, f"set_attr({name!r})", remember=True)

    def render(self) -> tuple[Any, ...]:
        return self.call("render")

    def close_extras(self, timeout: float | None = None, terminate: bool = False) -> None:
        """`close(timeout=...)` bounds the wait for the envs to close; `close(terminate=True)` doesn't wait."""
        if hasattr(self, "_fleet"):
            self._fleet.close(0 if terminate else settings.as_seconds(timeout))

    def __enter__(self) -> "VectorEnv":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise WrongType("a VectorEnv owns processes, so it can't be pickled or copied. Pass its `env_fns` instead.")

    def _seeds(self, seed: Any) -> list[int | None]:
        seed = seed.tolist() if hasattr(seed, "tolist") else seed
        if seed is None or not isinstance(seed, Iterable):
            return [None if seed is None else _as_seed(seed) + index for index in range(self.num_envs)]
        if len(seeds := list(seed)) != self.num_envs:
            raise Refused(f"seed: expected an int, or one for each of {self.num_envs} envs, got {len(seeds)}.")
        return [None if each is None else _as_seed(each) for each in seeds]

    def _chosen(self, mask: Any) -> list[int]:
        array, name = to_array(mask), "options['reset_mask']"
        if array.dtype != bool:
            raise WrongType(f"{name}: expected bools, got {array.dtype}.")
        if array.shape != (self.num_envs,) or not array.any():
            raise Refused(f"{name}: expected {self.num_envs} bools, at least one of them true, got {array!s:.80}.")
        return [int(index) for index in np.flatnonzero(array)]


def _as_seed(seed: Any) -> int:
    return int(seed) if isinstance(seed, numbers.Integral) and int(seed) >= 0 else arguments.whole(seed, "seed", 0)


def _call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], env: gymnasium.Env[Any, Any]) -> Any:
    found = env.get_wrapper_attr(name)
    return found(*args, **kwargs) if callable(found) else found


def _set(name: str, value: Any, env: gymnasium.Env[Any, Any]) -> None:
    env.set_wrapper_attr(name, value)
