"""Recording a batched simulator."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import gymnasium
import torch
from gymnasium.vector import AutoresetMode

import stepwell
from benchmarks.measure import Row, in_turns, scratch, show

ENVS, EPISODE = 4096, 500


class Simulator(gymnasium.vector.VectorEnv):
    """A legged robot's sizes, in CPU tensors. It replays prepared values, so that only the recording is timed.

    The episodes are staggered, so about 8 end in each step.
    """

    num_envs = ENVS
    single_observation_space = gymnasium.spaces.Box(-9, 9, (48,))
    single_action_space = gymnasium.spaces.Box(-1, 1, (12,))

    def __init__(self, mode: AutoresetMode) -> None:
        self.metadata, self._time = {"autoreset_mode": mode}, torch.arange(ENVS)
        self._values = itertools.cycle([(torch.randn(ENVS, 48), torch.randn(ENVS, 20)) for _ in range(7)])

    def reset(self, **_: Any) -> Any:
        obs, privileged = next(self._values)
        return obs, {"privileged": privileged}

    def step(self, actions: Any) -> Any:
        self._time += 1
        (obs, info), over = self.reset(), self._time % EPISODE == 0
        if self.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP:
            final_obs, final_info = self.reset()
            info |= {"final_observation": final_obs, "final_info": final_info}
            info |= {"_final_observation": over, "_final_info": over}
        return obs, torch.ones(ENVS), torch.zeros_like(over), over, info


def _seconds_a_step(mode: AutoresetMode) -> dict[str, float]:
    ways = {"plain": {}, "info": {"info": "privileged"}, "transform": {"transform": lambda step, _: step}}
    calls, actions = {}, torch.rand(ENVS, 12)
    with scratch() as folder, stepwell.open(folder / "store") as store:
        for name, options in ways.items():
            envs = stepwell.record(Simulator(mode), store.table(name, capacity=200_000), **options)
            envs.reset()
            calls[name] = functools.partial(envs.step, actions)
        return in_turns(calls, 10)


def run() -> Iterator[Row]:
    for mode, name in (AutoresetMode.NEXT_STEP, "next-step"), (AutoresetMode.SAME_STEP, "same-step"):
        seconds = _seconds_a_step(mode)
        total, each = show(seconds["transform"], "s"), show(seconds["transform"] / ENVS, "s")
        print(f"  {name}, with a `transform` that changes nothing: {total} a step, {each} an env", flush=True)
        yield Row(f"`record` of 4,096 envs with `info=`, {name}", seconds["info"], "without", seconds["plain"], 1 / 1.5)
