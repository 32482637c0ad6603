"""SB3's vector env API over a fleet of workers.

What the workers run are local functions, which travel by value. A global one would have them import torch.
"""

from collections.abc import Callable, Iterable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common import vec_env as stock

from stepwell._collect import spaces
from stepwell._collect.workers import settings
from stepwell._collect.workers.failures import Refused, WrongType
from stepwell._collect.workers.fleet import Fleet
from stepwell._errors import warn
from stepwell._schema import arguments
from stepwell._schema.convert import Array


class VecEnv(stock.VecEnv):
    """Stands in for `SubprocVecEnv`. `start_method` is `stepwell.VectorEnv`'s `context`, and the rest are the same."""

    def __init__(
        self,
        env_fns: Iterable[Callable[[], gymnasium.Env[Any, Any]]],
        start_method: Any = None,
        *,
        workers: int | None = None,
        info_limit: int | str = "64KB",
        on_failure: str = "raise",
        timeout: float | None = None,
        worker_ram: int | str | None = None,
    ) -> None:
        functions, mode = settings.as_functions(env_fns), AutoresetMode.SAME_STEP
        options = settings.Settings.parse(len(functions), mode, info_limit, on_failure, timeout, worker_ram)
        self._fleet = fleet = Fleet(functions, options, workers, start_method)
        try:
            super().__init__(fleet.count, fleet.observation_space, fleet.action_space)
        except BaseException:
            self.close()
            raise

    @property
    def restarts(self) -> int:
        """How many workers have been replaced, after a failure or for `worker_ram`."""
        return self._fleet.restarts

    def reset(self) -> Any:
        requests = (
            {"seed": seed, "options": options} if options else {"seed": seed}
            for seed, options in zip(self._seeds, self._options, strict=True)
        )
        observations, infos = self._fleet.reset(dict(enumerate(requests)))
        self.reset_infos = [infos.get(index, {}) for index in range(self.num_envs)]
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: Any) -> None:
        """Takes an action for each env, also where the space is a Dict or a Tuple."""
        space = self.action_space
        if not spaces.is_fixed(space):
            try:
                actions = spaces.build(space, (_column(actions, *leaf) for leaf in spaces.leaves(space)))
            except (LookupError, TypeError, ValueError):
                raise WrongType(f"expected a value of {space} for each env, got {actions!r:.80}.") from None
        self._fleet.step_async(actions)

    def step_wait(self) -> tuple[Any, Array, Array, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, news = self._fleet.step_wait()
        infos = [news.infos.get(index, {}) for index in range(self.num_envs)]
        for index, (observation, info) in news.finals.items():
            self.reset_infos[index], infos[index] = infos[index], info | {"terminal_observation": observation}
        for info, timeout in zip(infos, (truncated & ~terminated).tolist(), strict=True):
            info["TimeLimit.truncated"] = timeout
        return observations, rewards, terminated | truncated, infos

    def close(self) -> None:
        self._fleet.close()

    def get_images(self) -> list[Any]:
        if self.render_mode != "rgb_array":
            warn(f"The render mode is {self.render_mode}, but images need `rgb_array`.")
            return [None] * self.num_envs
        return self.env_method("render")

    def has_attr(self, attr_name: str) -> bool:
        return all(self._apply(lambda env: env.has_wrapper_attr(attr_name), None, f"has_attr({attr_name!r})"))

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return self._apply(lambda env: env.get_wrapper_attr(attr_name), indices, f"get_attr({attr_name!r})")

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        """As in SB3, on the outermost wrapper. A replaced env gets it again."""
        self._apply(lambda env: setattr(env, attr_name, value), indices, f"set_attr({attr_name!r})", remember=True)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        return self._apply(lambda env: env.get_wrapper_attr(method_name)(*args, **kwargs), indices, method_name)

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        def is_wrapped(env: Any) -> bool:
            while isinstance(env, gymnasium.Wrapper) and not isinstance(env, wrapper_class):
                env = env.env
            return isinstance(env, gymnasium.Wrapper)

        return self._apply(is_wrapped, indices, "env_is_wrapped")

    def __reduce__(self) -> Any:
        raise WrongType("a VecEnv owns processes, so it can't be pickled or copied. Pass its `env_fns` instead.")

    def _apply(self, call: Callable[[Any], Any], indices: Any, name: str, remember: bool = False) -> list[Any]:
        count = self.num_envs
        given = np.arange(count) if indices is None else arguments.ids(indices, "indices").reshape(-1)
        if ((given < -count) | (given >= count)).any():
            raise Refused(f"indices: expected some of the {count} envs, got {indices!r:.60}.")
        chosen = (given % count).tolist()
        results = self._fleet.apply(dict.fromkeys(chosen, call), name, remember)
        return [results[index] for index in chosen]


def _column(actions: Any, path: spaces.Path, leaf: spaces.Space) -> Any:
    values = [spaces.pick(action, path) for action in actions]
    return values if spaces.is_fixed(leaf) else spaces.stack(leaf, values)
