"""The envs that `stepwell record` makes from an id."""

import importlib.util
from typing import Any

import gymnasium

from stepwell._errors import UsageError


def make_env(env_id: str, pixels: bool) -> gymnasium.Env[Any, Any]:
    """An ALE game gets the standard preprocessing and a stack of 4. With `pixels`, others show what they render."""
    if has_atari := importlib.util.find_spec("ale_py") is not None:
        import ale_py

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    try:
        with gymnasium.make(env_id) as env:
            is_atari, modes = type(env.unwrapped).__name__ == "AtariEnv", env.metadata.get("render_modes", ())
        if is_atari:
            env = gymnasium.wrappers.AtariPreprocessing(gymnasium.make(env_id, frameskip=1))
            return gymnasium.wrappers.FrameStackObservation(env, 4)
        if not pixels:
            return gymnasium.make(env_id)
        if "rgb_array" not in modes:
            raise UsageError(f"--pixels needs the render mode 'rgb_array', but {env_id!r} has only {list(modes)}.")
        return gymnasium.wrappers.AddRenderObservation(gymnasium.make(env_id, render_mode="rgb_array"))
    except (gymnasium.error.Error, ImportError) as error:
        advice = "" if has_atari else " For Atari games, install Stepwell's `atari` extra."
        raise UsageError(f"can't make env {env_id!r}: {error}{advice}") from None
